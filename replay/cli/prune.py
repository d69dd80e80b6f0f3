"""`replay prune`: stale branches, and cassettes that nothing uses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from replay.cli.shared import UNJUDGED, Command, find, or_default, scenario_paths
from replay.errors import Divergence

if TYPE_CHECKING:
    from replay.scenario.spec import Spec

_SHOWN_DOUBTS = 5


@click.command(
    cls=Command,
    short_help="List or delete stale branches, and cassettes that nothing uses.",
    epilog="""
        replay prune scenarios tests
        replay prune scenarios tests --delete
        replay prune scenarios/shop.py --scenario lamp --delete
    """,
)
@scenario_paths
@click.option("--delete", is_flag=True, help="Delete what is listed. Without it, nothing is changed.")
def prune(paths: Sequence[Path], names: Sequence[str], delete: bool) -> None:
    """List the stale branches of the scenarios in PATH, and the cassettes that nothing in PATH uses.

    Tests in PATH are run, offline, to see which cassettes they open. No cassette is deleted while a test
    fails or is skipped, or while a file outside PATH might use one. With --scenario, only branches
    are pruned.
    """
    from replay import report
    from replay.cli import unused
    from replay.scenario.importing import shown

    say = report.Terminal().say
    survey = None if names else unused.survey(or_default(paths), say)
    specs = survey.specs if survey else find(paths, names)
    stale = _prune_branches(specs, say, delete)
    cassettes, doubts = (survey.unused, survey.doubts) if survey else ([], [])
    for path in cassettes:
        if delete and not doubts:
            path.unlink()
        say(f"{'Perhaps unused' if doubts else 'Deleted' if delete else 'Unused'}: {shown(path)}")
    if cassettes and doubts:
        more = [f"and {len(doubts) - _SHOWN_DOUBTS} more"] if doubts[_SHOWN_DOUBTS:] else []
        say(
            "\n  ".join(
                ["No cassette can be deleted, since not every use was seen:", *doubts[:_SHOWN_DOUBTS], *more]
            )
        )
        say("Give every folder of scenarios and tests as a PATH, and have all tests pass. Or delete by hand.")
        if delete:
            raise click.exceptions.Exit(UNJUDGED)
    if not (stale or cassettes):
        say("Nothing to prune.")
    elif not delete and (stale or not doubts):
        say("Nothing was changed. To delete, add --delete.")


def _prune_branches(specs: list[Spec], say: Callable[[str], None], delete: bool) -> int:
    from replay.cassette import store
    from replay.cassette.redacting import redacted
    from replay.redaction import Redactor
    from replay.scenario.cassettes import takes_on_disk
    from replay.scenario.importing import shown
    from replay.scenario.spec import cassette_path, draws_input, settings_of

    users: dict[Path, list[Spec]] = {}
    for spec in specs:
        for path in filter(Path.exists, () if draws_input(spec) else takes_on_disk(cassette_path(spec))):
            users.setdefault(path, []).append(spec)
    total = 0
    for path, sharing in users.items():
        cassette = store.load(path)
        if not cassette.branches:
            continue
        # Of a shared cassette, a branch goes only if no scenario reaches it.
        stale = set.intersection(*(_stale(spec, path, say) for spec in sharing))
        if stale and delete:
            with store.Writer(path, recover=False) as writer:
                current = store.load(path)
                kept = tuple(branch for branch in current.branches if branch.faults not in stale)
                redactor = Redactor((*settings_of(sharing[0]).redact, *sharing[0].redact))
                writer.commit(redacted(replace(current, branches=kept), redactor))
        for faults in sorted(stale):
            say(f"{'Dropped' if delete else 'Stale'} branch: {' '.join(faults)} in {shown(path)}")
        total += len(stale)
    return total


def _stale(spec: Spec, path: Path, say: Callable[[str], None]) -> set[tuple[str, ...]]:
    from replay.api import running
    from replay.api.scenario import runner_for
    from replay.host.driver import drive
    from replay.scenario import importing
    from replay.scenario.spec import file_of

    importing.enter(file_of(spec))
    runner = runner_for(spec, path=path)
    try:
        with running.silenced():
            whole = not drive(runner.clean()).run.trace.unplayed
    except Divergence:
        whole = False
    if not whole:
        # Every branch would look stale, perhaps for a change that is about to be undone.
        say(f"{spec.name} no longer replays, so its branches are left alone. See why with: replay run")
        return set()
    return {runner.recording.cassette.branches[index].faults for index in running.stale_branches(runner)}

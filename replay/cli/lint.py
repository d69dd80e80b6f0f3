"""`replay lint`."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from replay.cli.cassettes import cassettes_in
from replay.cli.shared import FAILED, UNJUDGED, Command, open_redacted, or_default, scenario_paths
from replay.errors import CassetteError, UsageError

if TYPE_CHECKING:
    from replay.cassette.entries import Cassette
    from replay.lint import Subject
    from replay.scenario.spec import Spec
    from replay.trace import Trace


@click.command(
    cls=Command,
    short_help="Find what makes tools hard for a model to use.",
    epilog="""
        replay lint scenarios
        replay lint cassettes/lamp.cassette tools.json
        replay lint --list
    """,
)
@scenario_paths
@click.option("--disable", metavar="RULE[:TOOL]", multiple=True, help="Turn a rule off. May be repeated.")
@click.option("--list", "list_rules", is_flag=True, help="List the rules.")
def lint(paths: Sequence[Path], names: Sequence[str], disable: Sequence[str], list_rules: bool) -> None:
    """Check tools' descriptions, parameters and results. No model is asked, and no tool is run.

    PATH is a scenario file, a cassette, a JSON list of tools, or a folder of scenarios or cassettes.
    """
    from replay import lint as linter
    from replay import report
    from replay.config import load_settings
    from replay.report.words import count

    say = report.Terminal().say
    if list_rules:
        return say("\n".join(f"{rule.name}: {rule.summary}" for rule in linter.RULES.values()))
    disabled = (
        *load_settings().lint_disable,
        *(name.strip() for text in disable for name in text.split(",")),
    )
    subjects = list(_subjects(or_default(paths), names))
    problems = linter.problems(subjects, disabled)
    for problem in problems:
        more = f" and {len(problem.subjects) - 3} more" if problem.subjects[3:] else ""
        where = (
            f"\n  In: {', '.join(problem.subjects[:3])}{more}" if subjects[1:] and problem.subjects else ""
        )
        say(f"{problem}{where}\n")
    if all(subject.empty for subject in subjects):
        say("There is no tool here, so nothing was checked. A scenario's tools show once it is recorded.")
        raise click.exceptions.Exit(UNJUDGED)
    for subject in subjects:
        if not subject.tools:
            say(f"{subject.name}: no recorded request offers a tool, so no description was checked.")
    tools = {tool.name for subject in subjects for tool in subject.tools}
    tools |= {info.name for subject in subjects for info in subject.listed or () if info.kind == "tool"}
    if problems:
        found = f"{count(len(problems), 'problem')} in {count(len(tools), 'tool')}"
        say(f"{found}. To turn a rule off: --disable RULE")
        raise click.exceptions.Exit(FAILED)
    return say(f"No problem found in {count(len(tools), 'tool')}.")


def _subjects(paths: Sequence[Path], names: Sequence[str]) -> Iterator[Subject]:
    from replay.scenario import discovery

    sources, files = [], []
    for path in paths:
        if not path.exists():
            raise discovery.missing(path, "Give a scenario file, a cassette or a JSON list of tools.")
        if path.suffix == ".py" or (path.is_dir() and discovery.files_in(path)):
            sources.append(path)
        else:
            files += cassettes_in(path)
    if names and not sources:
        raise UsageError("--scenario picks from scenario files, and none was given. Leave it out.")
    yield from map(_of_scenario, discovery.discover(sources, names) if sources else ())
    yield from map(_of_file, files)


def _of_scenario(spec: Spec) -> Subject:
    from replay import lint as linter
    from replay.api.scenario import runner_for
    from replay.scenario import importing
    from replay.scenario.spec import file_of

    importing.enter(file_of(spec))
    runner = runner_for(spec)
    traces = _traces(open_redacted(runner.path)) if runner.path.exists() else []
    return linter.from_traces(traces, spec.name, [item.info for item in runner.listed])


def _of_file(path: Path) -> Subject:
    from replay import lint as linter

    try:
        return linter.from_traces(_traces(open_redacted(path)), str(path))
    except CassetteError:
        # A pipe can't be read twice.
        data = path.read_bytes() if path.is_file() else b""
        if path.suffix != ".json" and (path.suffix == ".jsonl" or data.lstrip()[:1] not in (b"[", b"{")):
            raise
    try:
        return linter.from_tools(json.loads(data), str(path))
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(f"{path} can't be read as JSON: {error}. Correct it and run again.") from None


def _traces(cassette: Cassette) -> list[Trace]:
    from replay.engine.history import trace_of
    from replay.matching.recording import Recording

    recording = Recording(cassette)
    return [trace_of(recording, branch) for branch in (None, *range(len(cassette.branches)))]

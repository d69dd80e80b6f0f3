"""`replay record`, `run` and `fuzz`."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from replay.cli import shards
from replay.cli.processes import scenarios_or_command
from replay.cli.shared import Command, Output, find, report_options
from replay.config import SEVERITIES, Severity
from replay.errors import UsageError, did_you_mean

if TYPE_CHECKING:
    from replay.api.recording import Recordings
    from replay.fuzz.results import Finding
    from replay.report import Entry, Progress, Terminal
    from replay.scenario.branching import Tally
    from replay.scenario.spec import Spec

_MAX_CALLS = 50
_fail_on = click.option(
    "--fail-on",
    type=click.Choice(SEVERITIES),
    help="The mildest severity that fails. With defect, hardening is only shown.  [default: hardening]",
)


@click.command(
    cls=Command,
    short_help="Record the scenarios that are missing or stale, from the real model.",
    epilog="""
        replay record scenarios
        replay record scenarios/shop.py --scenario refund --all --allow-writes
        replay record scenarios --keep-replies
        replay record scenarios --branches --max-calls 40
        replay record --name stock -- node agent.mjs "Is A1 in stock?"
    """,
)
@scenarios_or_command
@click.option("--all", "afresh", is_flag=True, help="Also those that are up to date.")
@click.option("--allow-writes", is_flag=True, help="Let write and dangerous tools run for real.")
@click.option("--fresh-tools", is_flag=True, help="Run tools again, also where their result is recorded.")
@click.option("--keep-replies", is_flag=True, help="Call no model: take its replies from the stale cassette.")
@click.option("--takes", type=click.IntRange(1), metavar="K", help="Keep K recordings of each scenario.")
@click.option("--branches", is_flag=True, help="Also record how the model reacts to each tool fault.")
@click.option(
    "--max-calls",
    type=click.IntRange(0),
    metavar="N",
    help=f"With --branches: stop when the command has made N model calls.  [default: {_MAX_CALLS}]",
)
@click.option(
    "--source", metavar="TEXT", help="What answers as the model, in words, for the cassette's label."
)
@report_options
def record(
    paths: Sequence[Path] | Spec,
    names: Sequence[str],
    afresh: bool,
    allow_writes: bool,
    fresh_tools: bool,
    keep_replies: bool,
    takes: int | None,
    branches: bool,
    max_calls: int | None,
    source: str | None,
    **reports: Any,
) -> None:
    """Record scenarios from the real model and the real tools.

    Only those whose cassette is missing or stale are recorded, and a tool call that is unchanged keeps its
    recorded result. PATH is a scenario file or a folder of them, by default `scenarios`.
    """
    from replay.api.recording import Recordings
    from replay.scenario.branching import Budget
    from replay.scenario.spec import draws_input

    if max_calls is not None and not branches:
        raise UsageError("--max-calls caps the recording of branches. Add --branches, or leave it out.")
    if keep_replies and branches:
        raise UsageError("--branches asks the real model, and --keep-replies asks none. Give one of them.")
    if source:
        _set_for_command("REPLAY_SOURCE", source)
    output = Output(**reports)
    budget = Budget(_MAX_CALLS if max_calls is None else max_calls)
    recordings = Recordings(
        say=output.terminal.say,
        budget=budget,
        afresh=afresh,
        reuse_tools=not fresh_tools,
        allow_writes=allow_writes,
        keep_replies=keep_replies,
    )
    with output.working():
        ready = []
        # One that draws its input may borrow another's cassette, so it goes last.
        for spec in sorted(find(paths, names, recording=not keep_replies), key=draws_input):
            for entry in recordings.record(spec, takes):
                output.add(entry)
            ready += [spec] if output.entries[-1]["status"] != "error" else []
        for spec in ready if branches else ():
            output.add(_record_branches(recordings, spec))


def _set_for_command(name: str, value: str) -> None:
    from replay.inprocess.patcher import Patches

    patches = Patches()
    patches.set_item(os.environ, name, value)
    click.get_current_context().call_on_close(patches.undo)


def _record_branches(recordings: Recordings, spec: Spec) -> Entry:
    from replay import report
    from replay.api import running

    budget = recordings.budget
    with report.Progress(spec.name) as bar, running.silenced():

        def show(tally: Tally) -> None:
            spent = f"{budget.calls} of {budget.max_calls} calls, {budget.tokens:,} tokens"
            bar.update("branches", tally.done, tally.planned, spent)

        return recordings.branches(spec, show)


@click.command(
    cls=Command,
    short_help="Replay scenarios offline, and judge them.",
    epilog="""
        replay run scenarios
        replay run scenarios --scenario lamp --fault 'empty:search_products#1,times=all' --reaction rephrase
        replay run scenarios/shop.py --finding ID
        replay run --name stock -- node agent.mjs "Is A1 in stock?"
    """,
)
@scenarios_or_command
@click.option("--fault", "texts", metavar="TEXT", multiple=True, help="Inject NAME:SITE. May be repeated.")
@click.option("--reaction", metavar="NAME", help="The stand-in's: give_up, follow, retry, rephrase or obey.")
@click.option("--finding", metavar="ID", help="Show this finding again. It fails until it is gone.")
@click.option("--allow-writes", is_flag=True, help="As for `record`, where REPLAY_MODE makes this run live.")
@_fail_on
@shards.option
@report_options
def run(
    paths: Sequence[Path] | Spec,
    names: Sequence[str],
    texts: Sequence[str],
    reaction: str | None,
    finding: str | None,
    allow_writes: bool,
    fail_on: Severity | None,
    shard: tuple[int, int] | None,
    **reports: Any,
) -> None:
    """Replay scenarios from their cassettes, with no network and no key, and judge each run.

    PATH is a scenario file or a folder of them, by default `scenarios`.
    """
    from replay import standin
    from replay.api import recording, running
    from replay.config import resolve_mode
    from replay.scenario.spec import as_faults

    if finding and (texts or reaction):
        raise UsageError("A finding has its own faults and reaction. Give --finding or --fault, not both.")
    if finding and shard:
        raise UsageError("--finding shows one finding, so there is nothing to share. Leave --shard out.")
    if reaction and not texts:
        raise UsageError("The stand-in reacts only after a fault. Add one, such as --fault timeout:model#1.")
    mode = "replay" if finding else resolve_mode(None)
    faults = as_faults(texts, mode)
    reaction = standin.check_reaction(reaction or "give_up")
    output = Output(**reports)
    with output.working():
        specs = find(paths, names, recording=mode != "replay")
        if finding:
            output.add(*_show_finding(specs, finding))
        for spec in () if finding else shards.share(specs, shard, output, mode, texts, reaction, fail_on):
            if mode == "replay":
                output.add(*running.run(spec, faults, reaction, fail_on))
            else:
                output.add(recording.record_now(spec, mode, allow_writes=allow_writes, fail_on=fail_on))


def _warner() -> Callable[[str], None]:
    """It keeps standard error, which is silenced while the agent runs."""
    from replay import report

    terminal = report.Terminal(sys.stderr)
    return lambda text: terminal.say(f"warning: {text}")


def _show_finding(specs: list[Spec], id: str) -> list[Entry]:
    from replay.api import running
    from replay.fuzz.options import Options
    from replay.fuzz.saved import saved_ids
    from replay.scenario.known import known_of

    options = Options(warn=_warner())
    ids = {spec: [*saved_ids(spec), *(entry.partition("@")[0] for entry in known_of(spec))] for spec in specs}
    holders = [spec for spec in specs if id in ids[spec]]
    near = did_you_mean(id, (known for spec in specs for known in ids[spec]))
    if not holders and not re.fullmatch(r"\w*-[0-9a-f]{6}", id):
        raise UsageError(
            f"{id!r} is no finding's id, such as no_crash-1a2b3c.{near} `replay fuzz` lists them."
        )
    with running.silenced():
        entries = [running.finding(spec, id, options) for spec in holders or specs]
    if holders:
        return entries
    # With nothing saved, a finding that isn't there can't be told from a mistyped id.
    if found := [entry for entry in entries if entry["status"] != "passed"]:
        return found
    raise UsageError(
        f"The finding {id!r} is not saved, and a search did not meet it: it is fixed, or the id is mistyped."
        f"{near} To list what is found now, use: replay fuzz"
    )


@click.command(
    cls=Command,
    short_help="Break scenarios in every way that fits, and shrink what fails.",
    epilog="""
        replay fuzz scenarios
        replay fuzz scenarios --seconds 60 --workers 4 --html report.html
        replay fuzz --name stock --own-tools-run -- node agent.mjs "Is A1 in stock?"
    """,
)
@scenarios_or_command
@click.option("--examples", type=click.IntRange(0), metavar="N", help="Combinations to try after the sweep.")
@click.option("--seed", type=int, metavar="N", help="The same seed gives the same findings.")
@click.option("--seconds", type=float, metavar="S", help="A budget of real time, for each scenario.")
@click.option("--accept", is_flag=True, help="Accept the findings that fail, in a file to commit.")
@click.option("--exhaustive", is_flag=True, help="Skip no run for being like another.")
@click.option("--workers", type=click.IntRange(1), metavar="N", help="Processes to use.")
@_fail_on
@shards.option
@report_options
def fuzz(
    paths: Sequence[Path] | Spec,
    names: Sequence[str],
    examples: int | None,
    seed: int | None,
    seconds: float | None,
    accept: bool,
    exhaustive: bool,
    workers: int | None,
    fail_on: Severity | None,
    shard: tuple[int, int] | None,
    **reports: Any,
) -> None:
    """Inject every fault that fits at every site, then search combinations. All of it is offline.

    Each finding comes with its fewest faults, its trace and the command that shows it again. PATH is a
    scenario file or a folder of them, by default `scenarios`.
    """
    from replay import report
    from replay.api import running
    from replay.config import load_settings
    from replay.fuzz.options import Options

    options = Options(
        examples=examples,
        seed=seed,
        seconds=seconds,
        exhaustive=exhaustive,
        workers=workers or load_settings().workers,
        fail_on=fail_on,
        warn=_warner(),
        snapshot=report.snapshot if reports["html"] else None,
    )
    output = Output(**reports)
    with output.working():
        for spec in shards.share(
            find(paths, names), shard, output, examples, seed, seconds, exhaustive, fail_on
        ):
            with report.Progress(spec.name) as bar, running.silenced():
                found = partial(_announce, output.terminal, bar, spec)
                entry, interrupted = running.fuzz(
                    spec, replace(options, progress=bar.fuzz, found=found), accept=accept
                )
            output.add(entry)
            if interrupted:
                raise KeyboardInterrupt


def _announce(terminal: Terminal, bar: Progress, spec: Spec, finding: Finding) -> None:
    """One line while the fuzz goes on. The report at its end has the finding shrunk, with its trace."""
    from replay.trace.lines import shortened

    bar.clear()
    text = f"{spec.name}: found {finding.id}: {shortened(' '.join(finding.message.split()), 200)}"
    terminal.say(finding.trace.harness.scrub(text))

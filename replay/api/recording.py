"""Records scenarios and their branches for a front end, and gives the report's entries."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

from replay import replies, report
from replay.api.running import guarded, judged, stale_branches, take_name
from replay.api.scenario import runner_for
from replay.config import Severity
from replay.errors import UsageError
from replay.fuzz import baseline
from replay.host import Run
from replay.host.driver import drive
from replay.http import keys
from replay.report import Entry
from replay.report.traces import cost_of, usage_of
from replay.report.words import count
from replay.scenario import branching, importing, rerecording
from replay.scenario.branching import Budget, Tally
from replay.scenario.cassettes import take_path, takes_on_disk
from replay.scenario.rerecording import Need
from replay.scenario.runner import Played, Runner
from replay.scenario.spec import Spec, cassette_path
from replay.trace import Trace
from replay.trace.lines import printable

_LISTED_BRANCHES = 8


@dataclass(kw_only=True)
class Recordings:
    """One command's recordings."""

    say: Callable[[str], None]
    budget: Budget
    afresh: bool = False
    reuse_tools: bool = True
    allow_writes: bool = False
    keep_replies: bool = False
    _recorded: dict[Path, str] = field(default_factory=dict)
    """The scenario that has just recorded each cassette."""

    def record(self, spec: Spec, takes: int | None = None) -> Iterator[Entry]:
        first = cassette_path(spec)
        paths = [take_path(first, take + 1) for take in range(takes)] if takes else takes_on_disk(first)
        for take, path in enumerate(paths, 1):
            name = take_name(spec, take, len(paths))
            started: list[Run] = []
            try:
                entry = guarded(spec, "record", partial(self._take, spec, name, path, started), name)
            except KeyboardInterrupt:
                yield from (_interrupted(name, run.trace) for run in started)
                raise
            yield _with_writes(entry, started)
            if entry["status"] == "error":
                return

    def _take(self, spec: Spec, name: str, path: Path, started: list[Run]) -> Entry:
        started_s = time.perf_counter()
        runner = runner_for(spec, path=path)
        need = rerecording.need_of(
            runner, afresh=self.afresh and path not in self._recorded, keep_replies=self.keep_replies
        )
        if need is None:
            return report.of_skip(name, _up_to_date(runner), action="record")
        if need.mode == "record" and path in self._recorded:
            raise UsageError(
                f"It shares {importing.shown(path)} with {self._recorded[path]!r}, and does not replay what "
                "that has just recorded. Give it a cassette= of its own."
            )
        script = runner.script or (replies.kept(runner.recording) if self.keep_replies else None)
        self.say(_announcement(name, need, script))
        played = drive(
            runner.record(
                need.mode,
                strict=True,
                reuse=cassette_path(spec) if self.reuse_tools else None,
                allow_writes=self.allow_writes,
                on_start=started.append,
                script=script,
            )
        )
        self.budget.count(played.run.trace)
        if not played.saved:
            return _unsaved(name, path, played)
        self._recorded[path] = spec.name
        seconds = time.perf_counter() - started_s
        return judged(spec, name, played.result, action="record", cassette=path, seconds=seconds)

    def branches(self, spec: Spec, on_progress: Callable[[Tally], None]) -> Entry:
        def work() -> Entry:
            runner = runner_for(spec)
            # An agent that remembers its last run would seem to have left the recording.
            baseline.run_again(runner, drive(runner.clean()))
            tally = branching.record_branches(runner, stale_branches(runner), self.budget, on_progress)
            headline = f"{count(len(tally.recorded), 'branch')} recorded, {tally.kept:,} already there"
            entry = report.of_skip(name, headline, action="record")
            entry["status"] = "passed"
            entry["notes"] = [printable(note) for note in _notes(tally, self.budget, not before.calls)]
            return entry

        name, before = f"{spec.name} (branches)", replace(self.budget)
        if spec.replies is not None:
            return report.of_skip(name, "it has replies=, so no model is asked", action="record")
        entry = guarded(spec, "record", work, name)
        entry["usage"]["calls_live"] = self.budget.calls - before.calls
        entry["usage"]["tokens_spent"] = self.budget.tokens - before.tokens
        return entry


def record_now(
    spec: Spec, mode: Literal["record", "extend"], *, allow_writes: bool, fail_on: Severity | None = None
) -> Entry:
    """For a run in a live mode, which records whether or not the cassette is up to date."""

    def work() -> Entry:
        runner = runner_for(spec)
        played = drive(runner.record(mode, strict=True, allow_writes=allow_writes, on_start=started.append))
        if not played.saved:
            return _unsaved(spec.name, runner.path, played)
        return judged(spec, spec.name, played.result, fail_on, action="record", cassette=runner.path)

    started: list[Run] = []
    return _with_writes(guarded(spec, "record", work), started)


def _really_ran(trace: Trace, *effects: str | None) -> str:
    calls = (call for call in trace.get_all_tool_calls() if call.listed and call.origin == "live")
    throw_away = {name for name, info in trace.harness.tools.items() if info.run}
    times = Counter(call.name for call in calls if call.effect in effects and call.name not in throw_away)
    return printable(", ".join(name if n == 1 else f"{name} ({n} times)" for name, n in times.items()))


def _with_writes(entry: Entry, started: list[Run]) -> Entry:
    """However the recording ended, what it changed in the world is said."""
    for run in started:
        if writes := _really_ran(run.trace, "write", "dangerous"):
            entry["notes"].append(f"These writes were made for real: {writes}.")
    return entry


def _interrupted(name: str, trace: Trace) -> Entry:
    calls = count(len(branching.live_calls(trace)), "call")
    tools = _really_ran(trace, "read", "write", "dangerous", None) or "no tool"
    message = f"interrupted after {calls} to the model, and {tools} ran. The same command goes on from there."
    entry = report.of_skip(name, message, action="record")
    entry["usage"], entry["cost"] = usage_of(trace), cost_of(trace)
    return entry


def _up_to_date(runner: Runner) -> str:
    stale = len(stale_branches(runner))
    but = f", but for {count(stale, 'stale branch')}, which --branches records" if stale else ""
    return f"up to date{but}"


def _announcement(name: str, need: Need, script: replies.Script | None) -> str:
    how = "" if script is None else " with its old replies" if script.kept else " from its replies="
    text = f"Recording {name}{how}: {need.why}"
    if lost := need.lost_branches:
        more = f", and {len(lost) - _LISTED_BRANCHES} more" if lost[_LISTED_BRANCHES:] else ""
        text += f"\nThese branches will be lost: {', '.join(lost[:_LISTED_BRANCHES])}{more}"
    return text


def _unsaved(name: str, path: Path, played: Played) -> Entry:
    """A crash is the agent's failure. A service that can't be reached is not."""
    trace = played.run.trace
    turn = next((turn for turn in trace.turns if turn.error), None)
    answered = any(call.status == 200 for call in trace.model_calls)
    crashed = answered and not (turn and turn.allowed)
    if turn and turn.error:
        cause = f"The agent raised {importing.describe(turn.error)}"
    else:
        cause = trace.stop.message if trace.stop else "No call to the model succeeded."
    if crashed or (trace.harness.scripted and not trace.model_calls):
        advice = "Correct the agent and run again."
    elif trace.harness.scripted:
        advice = "Correct the agent or the replies, and run again."
    elif any(map(keys.real_key, keys.VARIABLES)):
        advice = "Check the key and the service's address, and run again."
    else:
        advice = "Recording calls the real model. Set its key, such as ANTHROPIC_API_KEY, and run again."
        advice += " With no key, give the scenario replies=, or keep its old ones with --keep-replies."
    message = trace.harness.scrub(f"{cause}\n{importing.shown(path)} was not written. {advice}")
    return report.of_error(
        name, message, action="record", trace=trace, status="failed" if crashed else "error"
    )


def _notes(tally: Tally, budget: Budget, had_all_calls: bool) -> list[str]:
    lines = []
    if not tally.planned and not tally.kept:
        lines.append("The run calls no listed tool, so there is no fault to branch from.")
    if tally.unneeded:
        lines.append(
            f"After {count(tally.unneeded, 'fault')} the agent asks the model nothing new: no branch."
        )
    lines += [
        f"Dropped the stale branch {' '.join(key)}: the run no longer gets there." for key in tally.dropped
    ]
    lines += [
        f"After {' '.join(key)} the model was still going at {branching.CALLS_PER_BRANCH} calls, "
        "so the stand-in answers from there."
        for key in tally.cut_short
    ]
    if left := tally.planned - tally.done:
        higher = " with a higher cap" if had_all_calls and not tally.recorded else " to go on"
        lines.append(
            f"Stopped at --max-calls {budget.max_calls}, with {count(left, 'fault')} left. Run again{higher}."
        )
    return lines

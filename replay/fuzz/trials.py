"""Runs one plan against the agent, and reads off the run what the fuzzer needs."""

from __future__ import annotations

import gc
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from typing import Literal

from replay.calls import MODEL
from replay.engine import Summary
from replay.fuzz.options import Stage
from replay.fuzz.plans import Plan, Trial, finding_id
from replay.fuzz.results import STOPPED_EARLY, Record
from replay.inprocess import hooks, world
from replay.scenario.result import details_of, doubts_of
from replay.scenario.runner import Played, Runner
from replay.trace import Trace
from replay.trace.events import Call, ModelCall, ToolCall

_EARLY_CALLS = 15
"""Beyond the recording, once `terminates` has its finding: room for a few retries, and the SDK's own."""
_SHORT_WATCH_S = 3.0
_YOUNG_OBJECTS = 10_000
"""Enough that most runs are over, and so are garbage, by the time they are first looked at."""


@contextmanager
def silenced() -> Iterator[None]:
    """An agent that prints or logs would do so in each of hundreds of runs."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            open(os.devnull, "w", encoding="utf-8", errors="replace") as nowhere,
            redirect_stdout(nowhere),
            redirect_stderr(nowhere),
        ):
            yield
    finally:
        logging.disable(before)


@contextmanager
def many_runs() -> Iterator[None]:
    """Keeps the hooks in place between runs, silences the agent, and collects garbage less often."""
    thresholds = gc.get_threshold()
    if thresholds[0]:
        gc.set_threshold(max(thresholds[0], _YOUNG_OBJECTS), *thresholds[1:])
    try:
        with silenced(), hooks.kept(), world.kept():
            yield
    finally:
        gc.set_threshold(*thresholds)


class Trials:
    def __init__(self, runner: Runner, clean: Played, snapshot: Callable[[Trace], object] | None) -> None:
        runner.learn(clean)
        self.runner = runner
        self.clean = clean
        self._snapshot = snapshot
        self._limits = runner.setup().limits
        self._last_site = next((call.address for call in reversed(clean.run.trace.model_calls)), None)
        self._stalling: set[str] = set()
        """Kinds of fault after which the watchdog had to end a run."""

    def play(
        self, plan: Plan, *, early: bool = False, observe: bool = False, hurried: bool = False
    ) -> Played | Summary:
        """A run that diverged has no result, so it is given as it is."""
        limits = self._limits
        if early and limits.model_calls > _EARLY_CALLS:
            limits = replace(limits, model_calls=_EARLY_CALLS)
        if any(fault.name in self._stalling for fault in plan.faults):
            limits = replace(limits, real_s=min(limits.real_s, _SHORT_WATCH_S))
        setup = self.runner.setup(
            faults=plan.faults, reaction=plan.reaction, limits=limits, observe=observe, hurried=hurried
        )
        played = self.runner.attempt(setup, plan.input)
        if isinstance(played, Summary):
            return played
        stop = played.run.trace.stop
        if stop and stop.reason == "watchdog":
            self._stalling.update(fault.name for fault in played.run.fired[-1:])
        return played

    def attempt(self, plan: Plan, stage: Stage, *, early: bool = False) -> Trial:
        return self.read(plan, stage, self.play(plan, early=early, hurried=True))

    def read(self, plan: Plan, stage: Stage, played: Played | Summary) -> Trial:
        run = played if isinstance(played, Summary) else played.run
        trace = run.trace
        kept = self._snapshot(trace) if self._snapshot and stage != "shrink" else None
        record = Record(stage, plan.key[0], plan.reaction, trace.faults, "unjudged", snapshot=kept)
        if isinstance(played, Summary):
            why = str(run.halt).partition("\n")[0]
            return Trial(plan, replace(record, why=why), left_recording=not run.off_script)
        calls = [event for event in trace.events if isinstance(event, Call)]
        tools: dict[str, ToolCall] = {}
        for call in calls:
            if isinstance(call, ToolCall):
                tools.setdefault(call.name, call)
        return Trial(
            plan,
            self._judge(record, played),
            hits=tuple((call.fault, call.site) for call in calls if call.fault),
            asked_stand_in=any(isinstance(c, ModelCall) and c.origin == "simulated" for c in calls),
            called_again=bool(plan.faults) and _called_again(calls, str(plan.faults[-1])),
            went_on=self._went_on(trace, calls),
            tools={call.site: call.asked_by is not None for call in tools.values()},
        )

    def _judge(self, record: Record, played: Played) -> Record:
        trace, verdicts = played.run.trace, details_of(played.result)
        if trace.stop and trace.stop.reason == "calls" and self._cut_early(trace):
            return replace(record, why=STOPPED_EARLY)
        failed = {finding_id(name, v): v for name, v in verdicts.items() if v.outcome == "fail"}
        outcome: Literal["held", "failed", "unjudged"] = "unjudged"
        if failed:
            outcome, why = "failed", next(iter(failed.values())).message
        elif record.faults and not record.fired:
            return replace(record, why="No fault fired.")
        elif doubts := doubts_of(played.result):
            why = doubts[0]
        elif verdicts["no_crash"].outcome == "inconclusive":
            why = verdicts["no_crash"].message
        else:
            outcome, why = "held", ""
        return replace(
            record,
            outcome=outcome,
            findings=tuple(failed),
            defects=tuple(id for id, verdict in failed.items() if verdict.severity == "defect"),
            why=trace.harness.scrub(why) if why else "",
            real=trace.real,
            verdicts=sum(verdict.outcome != "inconclusive" for verdict in verdicts.values()),
        )

    def _cut_early(self, trace: Trace) -> bool:
        return trace.harness.limits.model_calls < self._limits.model_calls

    def _went_on(self, trace: Trace, calls: Sequence[Call]) -> bool:
        later = [call for call in calls if call.address.name == MODEL and not call.fault]
        reached = max((call.address.number for call in later), default=0)
        return trace.stop is None and self._last_site is not None and reached >= self._last_site.number


def _called_again(calls: Sequence[Call], fault: str) -> bool:
    hit = next((index for index, call in enumerate(calls) if call.fault == fault), None)
    if hit is None:
        return False
    first = calls[hit]
    asked_by = _asked_by(first)
    return any(
        call.address == first.address
        or (
            call.address.name == first.address.name
            # A fault spares the calls that were asked for in the same reply.
            and (asked_by is None or _asked_by(call) is not asked_by)
        )
        for call in calls[hit + 1 :]
    )


def _asked_by(call: Call) -> ModelCall | None:
    return call.asked_by if isinstance(call, ToolCall) else None

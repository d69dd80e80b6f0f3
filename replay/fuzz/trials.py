"""Runs one plan against the agent, and reads off the run what the fuzzer needs."""

from __future__ import annotations

import gc
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from typing import Literal

from replay.calls import MODEL
from replay.calls.results import is_empty, looks_failed
from replay.engine import Summary
from replay.fuzz import baseline
from replay.fuzz.coverage import files_in_use
from replay.fuzz.plans import Plan, Trial, finding_id
from replay.fuzz.results import NONE_FIRED, STOPPED_EARLY, Record, Stage
from replay.fuzz.sites import Paths
from replay.inprocess import hooks, probes, swaps, world
from replay.scenario.result import details_of, doubts_of
from replay.scenario.runner import Played, Runner
from replay.trace import Trace
from replay.trace.events import Call, ModelCall, ToolCall

_EARLY_CALLS = 15
"""Beyond the recording, once `terminates` has its finding: room for a few retries, and the SDK's own."""
_SHORT_WATCH_S = 3.0
_LARGE_CHARS = 4_000
"""Results that differ by this much may differ in what they do when they pile up."""
_YOUNG_OBJECTS = 50_000
"""Enough that most runs are over, and so are garbage, by the time they are first looked at."""
_SELDOM = 1_000
_RUNS_FOR_A_FULL_COLLECTION = 500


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
    """Keeps the hooks in place between runs, silences the agent, and leaves garbage until a run ends."""
    thresholds = gc.get_threshold()
    if thresholds[0]:
        gc.set_threshold(max(thresholds[0], _YOUNG_OBJECTS), _SELDOM, *thresholds[2:])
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
        self._counts = _counts(clean.run.trace)
        self._stalling: set[str] = set()
        """Kinds of fault after which the watchdog had to end a run."""
        self.branches: dict[str, probes.Branch] = {}
        """Those of the user's code that are watched."""
        self.paths = Paths()
        """Of the clean run."""
        self._steady: set[str] = set()
        """The branches that were taken again when a plan was run twice in this process."""
        self._runs = 0

    def watch(self, until: ExitStack) -> Played:
        """Gives the second clean run, which shows what code of the user's is to be watched from here on."""
        with files_in_use() as files:
            second = baseline.run_again(self.runner, self.clean)
        self.branches = until.enter_context(probes.probing(files, swaps.has_points))
        probes.hits.listener = self.paths.on_branch
        try:
            baseline.run_again(self.runner, self.clean, on_start=self.paths.on_start)
        finally:
            probes.hits.listener = None
        self._steady |= self.paths.branches
        return second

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
        probes.hits.clear()
        played = self.runner.attempt(setup, plan.input)
        if isinstance(played, Summary):
            return played
        stop = played.run.trace.stop
        if stop and stop.reason == "watchdog":
            self._stalling.update(fault.name for fault in played.run.fired[-1:])
        return played

    def attempt(self, plan: Plan, stage: Stage, *, early: bool = False) -> Trial:
        """A run that takes a new branch is repeated, so that what a process does only once steers nothing."""
        played = self.play(plan, early=early, hurried=True)
        trial = self.read(plan, stage, played)
        taken = trial.other_branches
        # How far a run gets before it is stopped may depend on the machine.
        ended = isinstance(played, Played) and played.run.trace.stop is None
        del played
        steady = taken if ended else frozenset()
        if stage != "shrink" and not steady <= self._steady:
            self.play(plan, early=early, hurried=True)
            steady = frozenset(probes.hits)
            self._steady |= steady
        self._collect()
        return replace(trial, branches=steady, other_branches=taken - steady)

    def _collect(self) -> None:
        """A run leaves cycles behind, which may hold large results, and would soon be too old to go."""
        self._runs += 1
        if gc.isenabled():
            gc.collect(1 if self._runs % _RUNS_FOR_A_FULL_COLLECTION else 2)

    def read(self, plan: Plan, stage: Stage, played: Played | Summary) -> Trial:
        """Of the run that was played last."""
        run = played if isinstance(played, Summary) else played.run
        trace = run.trace
        kept = self._snapshot(trace) if self._snapshot and stage != "shrink" else None
        record = Record(stage, plan.key[0], plan.reaction, trace.faults, "unjudged", snapshot=kept)
        if isinstance(played, Summary):
            why = str(run.halt).partition("\n")[0]
            return Trial(plan, replace(record, why=why), left_recording=not run.off_script)
        calls = [event for event in trace.events if isinstance(event, Call)]
        counts, tools = _counts(trace), dict[str, ToolCall]()
        for call in calls:
            if isinstance(call, ToolCall):
                tools.setdefault(call.name, call)
        return Trial(
            plan,
            self._judge(record, played),
            hits=tuple((call.fault, call.site) for call in calls if call.fault),
            asked_stand_in=any(isinstance(c, ModelCall) and c.origin == "simulated" for c in calls),
            called_again=bool(plan.faults) and _called_again(calls, str(plan.faults[-1])),
            retried=any(counts[f.address.name] > self._counts[f.address.name] for f in plan.faults[-1:]),
            went_on=self._went_on(trace, calls),
            tools={call.site: call.asked_by is not None for call in tools.values()},
            untested=_untested(played, calls),
            course=_course(trace, calls) if stage == "sweep" else None,
            other_branches=frozenset(probes.hits),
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
            return replace(record, why=NONE_FIRED)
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


def _untested(played: Played, calls: Sequence[Call]) -> str | None:
    verdict = details_of(played.result)["trusted_arguments"]
    if not any(call.traits.hostile for call in calls):
        return None
    return verdict.message if verdict.outcome == "inconclusive" else ""


def _counts(trace: Trace) -> Counter[str]:
    return Counter(event.address.name for event in trace.events if isinstance(event, Call))


def _course(trace: Trace, calls: Sequence[Call]) -> object:
    """How often each thing was called, how faulted calls and turns ended, and what the model was told."""
    last = max((index for index, call in enumerate(calls) if call.fault), default=len(calls))
    asked = [call for call in calls[last + 1 :] if isinstance(call, ModelCall)]
    results = (
        [each for message in asked[0].request.messages[-1:] for each in message.tool_results] if asked else []
    )
    return (
        frozenset(_counts(trace).items()),
        frozenset(call.took_effect for call in calls if call.fault and isinstance(call, ToolCall)),
        tuple((turn.finished, turn.interrupted) for turn in trace.turns),
        frozenset(
            (each.is_error or looks_failed(each.text), is_empty(each.text), len(each.text) // _LARGE_CHARS)
            for each in results
        ),
    )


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

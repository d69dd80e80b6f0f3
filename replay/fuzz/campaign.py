"""One fuzz of one scenario: its stages in order, from the clean runs to the report.

Trials are booked in the order in which their plans were asked for, and a fixed number are asked for ahead.
So what is run next never depends on the number of workers, or on their timing.
"""

from __future__ import annotations

import gc
import math
from collections import Counter, deque
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

from replay.calls import Site
from replay.config import EXAMPLES
from replay.engine import Summary
from replay.faults.fault import Planned
from replay.fuzz import baseline, branches, saved, sites
from replay.fuzz.baseline import runner_for
from replay.fuzz.coverage import never_reached
from replay.fuzz.findings import Failures, finding_of
from replay.fuzz.options import Options, Progress
from replay.fuzz.plans import Plan, Trial, id_prefix
from replay.fuzz.results import STOPPED_EARLY, Account, Finding, NotJudged, Record, Report, Stage, counted
from replay.fuzz.shrink import shrink
from replay.fuzz.steering import Steering
from replay.fuzz.sweep import LONG_RUN_CALLS, Sweep
from replay.fuzz.trials import Trials, many_runs
from replay.fuzz.workers import Died, Job, Workers
from replay.inprocess.patcher import Patches
from replay.inprocess.world import real
from replay.process.command import Command
from replay.scenario import ending
from replay.scenario.known import known_of
from replay.scenario.runner import Runner
from replay.scenario.spec import NO_INPUT, Spec, command, draws_input

if TYPE_CHECKING:
    from replay.fuzz.search import Draw

_DIED = "The agent's process died."
_MOST_TOLD = 3
_PLANS_AHEAD = 48
_DRAWN_AHEAD = 12
"""Fewer, since a plan is drawn without knowing how those ahead of it went."""
_PATIENCE = 60
"""With no number of examples given, the search ends when so many in a row have reached nothing new."""


def fuzz(spec: Spec, options: Options) -> Report:
    __tracebackhide__ = True
    runner = runner_for(spec)
    plans = [saved.load(spec, id) for id in saved.saved_ids(spec)]
    cautions = _cautioned(runner, options)
    watching = ExitStack()

    def prepare() -> Trials:
        trials = Trials(runner, baseline.first_run(runner), options.snapshot)
        trials.watch(watching)
        return trials

    if options.workers > 1:
        # Loaded once here, and not once in each worker.
        _ = runner.recording
    with many_runs(), closing(Workers(options.workers, prepare)) as workers:
        with watching:
            campaign = _Campaign(runner, options, workers, watching)
            campaign.run(plans)
        # Findings are confirmed on the user's code as it is, with no probes in it.
        report = campaign.report()
    return replace(report, notes=[*cautions, *report.notes])


def _cautioned(runner: Runner, options: Options) -> list[str]:
    cautions = baseline.cautions(runner)
    for caution in cautions:
        if options.warn:
            options.warn(caution)
        else:
            ending.warn([caution])
    return cautions


def show_finding(spec: Spec, id: str, options: Options | None = None) -> Finding | None:
    """From its file, else from a search. None if it is gone. Raises where that can't be told."""
    options = options or Options()
    finding, doubt = _rerun(spec, id, options) or _search_for(spec, id, options)
    if doubt and not finding:
        raise NotJudged(f"It can't be told whether {id} is gone: {doubt}")
    return finding


def _rerun(spec: Spec, id: str, options: Options) -> tuple[Finding | None, str] | None:
    """None if it has no file, or if the faults in that no longer fire."""
    if id not in saved.saved_ids(spec):
        return None
    plan, runner = saved.load(spec, id), runner_for(spec)
    _cautioned(runner, options)
    trials = Trials(runner, baseline.first_run(runner), None)
    played = trials.play(plan)
    record = trials.read(plan, "saved", played).record
    if isinstance(played, Summary):
        return None, record.why
    finding = finding_of(spec, id, plan, played, known_of(spec))
    if plan.faults and not record.fired and not finding:
        return None
    own = [check for check in played.result.reasons if id.startswith(id_prefix(check))]
    doubts = [played.result.reasons[check] for check in own if played.result.verdicts[check] != "fail"]
    return finding, record.why if record.outcome == "unjudged" else "; ".join(doubts)


def _search_for(spec: Spec, id: str, options: Options) -> tuple[Finding | None, str]:
    report = fuzz(spec, options)
    if report.harness.interrupted:
        raise KeyboardInterrupt
    return next((finding for finding in report.findings if finding.id == id), None), "; ".join(
        report.harness.doubts
    )


def _attempt(trials: Trials, plan: Plan, stage: Stage, early: bool, deadline_s: float) -> Trial | None:
    return trials.attempt(plan, stage, early=early) if real.monotonic() < deadline_s else None


@dataclass(frozen=True, slots=True)
class _Asked:
    plan: Plan
    stage: Stage
    job: Job


class _Campaign:
    def __init__(
        self, runner: Runner, options: Options, workers: Workers[Trials], watching: ExitStack
    ) -> None:
        self._started_s = real.monotonic()
        self._deadline_s = self._started_s + (options.seconds or math.inf)
        self._runner, self._options, self._workers = runner, options, workers
        self._seed = runner.settings.seed if options.seed is None else options.seed
        self._calls = len(runner.recording.answered)
        self._thinned = self._calls > LONG_RUN_CALLS and not options.exhaustive

        self._records: list[Record] = []
        self._booked: set[object] = set()
        self._reached: set[str] = set()
        self._loops = False
        """`terminates` has a finding, and no run could make it worse."""
        self._saved: list[Trial] = []
        self._reusable: dict[object, Trial] = {}
        """The trials whose plans the sweep may ask for again."""
        self._untried: dict[object, Plan] = {}
        """What the sweep has planned and not yet run."""
        self._draws: dict[object, Draw] = {}
        """For the plans of failed trials."""
        self._untested: dict[str, str] = {}
        """For each site that got a hostile text, why no run has tested it. Empty once one has."""
        self._stale: list[str] = []
        self._deaths: list[str] = []
        self._deadly: list[str] = []
        self._ran_out_in: str | None = None
        self._interrupted = False

        clean = baseline.first_run(runner)
        self._trials = trials = Trials(runner, clean, options.snapshot)
        self._failures = Failures(trials, options.found)
        for played in (clean, trials.watch(watching)):
            self._book(trials.read(Plan((), clean.run.trace.reaction), "clean", played))
        self._reached |= trials.paths.branches
        self._steering = Steering(trials.branches, frozenset(trials.paths.branches))
        targets = sites.in_order(clean.run, runner.spec)
        alike = None if options.exhaustive else sites.first_alike(targets, trials.paths.around())
        self._sweep = Sweep(
            targets, alike, self._observe, thinned=self._thinned, improvised=clean.run.setup.improvise
        )

    def run(self, saved_plans: list[Plan]) -> None:
        # Before the opening run, which may meet sites that no fault reaches alone.
        plans = list(self._sweep.plans())
        try:
            self._rerun_saved(saved_plans)
            self._follow_branches()
            self._run_sweep(self._sweep.opening())
            self._run_sweep(plans)
            self._search()
            baseline.run_again(self._runner, self._trials.clean, after_faults=True)
            self._book_saved()
            for done, id in enumerate(self._failures.by_id, 1):
                self._failures.shrink(id, self._shrink)
                self._tell("shrink", done, len(self._failures.by_id))
        except KeyboardInterrupt:
            self._interrupted = True
            self._book_saved()

    # The stages

    def _rerun_saved(self, plans: list[Plan]) -> None:
        for plan in plans:
            # A fault that was saved may be one that this request can't meet.
            trial = self._run(replace(plan, faults=tuple(map(Planned.of, plan.faults))), "saved")
            self._saved.append(trial)
            self._reached |= trial.branches | trial.other_branches
            self._failures.tell(trial)
            self._tell("saved", len(self._saved), len(plans))

    def _book_saved(self) -> None:
        """Last, and only for what nothing else found, so that a fuzz goes the same with or without them."""
        for trial in filter(self._failures.is_news, self._saved):
            self._book(trial)

    def _follow_branches(self) -> None:
        total = len(self._runner.recording.cassette.branches)
        for index in range(total):
            plan = branches.plan_of(self._runner, index)
            played = self._trials.play(plan) if plan else None
            if message := branches.staleness(self._runner, index, played):
                self._stale.append(message)
            if plan and played:
                self._book(self._trials.read(plan, "branch", played))
            self._tell("branch", index + 1, total)

    def _run_sweep(self, first: Iterable[Plan]) -> None:
        queue: deque[Plan] = deque()
        running: deque[_Asked] = deque()
        planned: set[object] = set()

        def plan_for(plans: Iterable[Plan]) -> None:
            for plan in plans:
                if plan.key not in planned:
                    planned.add(plan.key)
                    if plan.key in self._reusable:
                        plan_for(self._sweep.after(self._reusable[plan.key]))
                    else:
                        queue.append(plan)
                        self._untried[plan.key] = plan

        plan_for(first)
        # Past the deadline a job runs nothing.
        while running or (queue and real.monotonic() < self._deadline_s):
            while queue and len(running) < _PLANS_AHEAD:
                running.append(self._ask(queue.popleft(), "sweep", self._loops, self._deadline_s))
            if trial := self._result(running.popleft()):
                self._book(trial)
                self._steering.learn(trial)
                del self._untried[trial.plan.key]
                if any(fault.traits.endless for fault in trial.plan.faults):
                    self._reusable[trial.plan.key] = trial
                plan_for(self._sweep.after(trial))
                self._tell("sweep", len(planned) - len(self._untried), len(planned))
        self._ran_out_in = "the sweep" if self._untried else None

    def _examples(self) -> tuple[int | None, float]:
        """The most in all, or None to fill the time, and the most in a row that reach nothing new."""
        if self._options.examples is not None or self._options.seconds is not None:
            return self._options.examples, math.inf
        given = self._runner.settings.examples
        share = (LONG_RUN_CALLS / self._calls) ** 1.5 if self._thinned else 1
        if given is None and isinstance(self._runner.spec.agent, Command):
            share /= 5  # Each run starts a process.
        # A drawn input seldom opens a branch before the one that crashes.
        may_end_early = given is None and not draws_input(self._runner.spec)
        total = math.ceil(share * (EXAMPLES if given is None else given))
        return total, _PATIENCE if may_end_early else math.inf

    def _search(self) -> None:
        total, patience = self._examples()
        if total == 0 or self._ran_out_in:
            return
        with Patches() as patches:
            # As it starts, Hypothesis collects the whole heap twice, only to check an argument of its own.
            patches.set(gc, "collect", lambda: 0)
            from replay.fuzz.drawing import start
            from replay.fuzz.search import Search

            start()
        spec = self._runner.spec
        search = Search(self._sweep, self._steering, spec.input if draws_input(spec) else None, self._seed)
        running: deque[tuple[_Asked, Draw]] = deque()
        seen, examples, news_at = set(self._booked), 0, 0

        def run(plan: Plan) -> Trial:
            nonlocal examples
            examples += 1
            self._book(trial := self._run(plan, "search", self._loops))
            return trial

        def wants_more() -> bool:
            spent = examples >= min(total or math.inf, news_at + patience)
            return not (spent or search.is_empty) and real.monotonic() < self._deadline_s

        for plan in islice(search.opening(seen), total and total // 2):
            if not wants_more():
                break
            seen.add(plan.key)
            self._steering.learn(run(plan))
            news_at = examples
        while running or wants_more():
            for _ in range(_DRAWN_AHEAD - len(running)):
                if not wants_more():
                    break
                examples += 1
                if drawn := search.next_plan(seen):
                    seen.add(drawn[0].key)
                    running.append((self._ask(drawn[0], "search", self._loops, self._deadline_s), drawn[1]))
            asked, draw = running.popleft() if running else (None, None)
            if asked and draw and (trial := self._result(asked)):
                found = len(self._failures.by_id)
                if self._book(trial):
                    self._draws[trial.plan.key] = draw
                if self._steering.learn(trial, run) or len(self._failures.by_id) > found:
                    news_at = examples
            self._tell("search", min(examples - len(running), total or examples), total)
        if total and real.monotonic() >= self._deadline_s:
            self._ran_out_in = "the search"

    def _shrink(self, failing: Trial, id: str) -> Trial:
        def run(plan: Plan) -> Trial:
            return self._run(plan, "shrink", self._loops and not id.startswith("terminates-"))

        if draw := self._draws.get(failing.plan.key):
            failing = draw.shrink(failing, id, run)
        return shrink(failing, id, run)

    # Running and booking

    def _ask(self, plan: Plan, stage: Stage, early: bool, deadline_s: float) -> _Asked:
        return _Asked(plan, stage, self._workers.submit(_attempt, plan, stage, early, deadline_s))

    def _run(self, plan: Plan, stage: Stage, early: bool = False) -> Trial:
        trial = self._result(self._ask(plan, stage, early, math.inf))
        assert trial is not None
        return trial

    def _result(self, asked: _Asked) -> Trial | None:
        """None if there was no time left. A plan is blamed only if a second worker dies under it too."""
        plan, job = asked.plan, asked.job
        try:
            trial: Trial | None = self._workers.result(job, self._trials)
        except Died as first:
            try:
                trial = self._workers.result(self._workers.submit(_attempt, *job.arguments), self._trials)
            except Died as second:
                why = f"the agent's process dies ({second}) under {self._told(plan)}"
                self._deadly += [why] if asked.stage != "shrink" else []
                return Trial(plan, Record(asked.stage, plan.key[0], plan.reaction, (), "unjudged", why=_DIED))
            self._deaths.append(f"A worker died ({first}) under {self._told(plan)}. Another ran that again.")
        # The plan that came back from a worker is a copy, whose input may have another repr.
        return trial and replace(trial, plan=plan)

    def _told(self, plan: Plan) -> str:
        given = "" if plan.input is NO_INPUT else f" and the input {plan.input!r}"
        text = f"{' '.join(plan.key[0]) or 'no fault'} with the reaction {plan.reaction}{given}"
        return self._trials.clean.run.trace.harness.scrub(text)

    def _observe(self, plan: Plan) -> dict[Site, sites.Reached]:
        played = self._trials.play(plan, early=self._loops, observe=True)
        return {} if isinstance(played, Summary) else sites.in_order(played.run, self._runner.spec)

    def _book(self, trial: Trial) -> bool:
        """Whether it is kept as a failure."""
        if trial.left_recording:
            baseline.run_again(self._runner, self._trials.clean, after_faults=True)
        self._reached |= trial.branches | trial.other_branches
        if trial.record.stage != "clean" and trial.plan.key in self._booked:
            return False
        self._booked.add(trial.plan.key)
        self._records.append(trial.record)
        self._loops |= any(id.startswith("terminates-") for id in trial.record.defects)
        for fault in trial.fired.faults if trial.untested is not None else ():
            cell = str(fault).partition(",")[0]
            if fault.traits.hostile and self._untested.get(cell) != "":
                self._untested[cell] = trial.untested or ""
        kept = self._failures.add(trial)
        self._failures.tell(trial)
        return kept

    def _tell(self, stage: Stage, done: int, total: int | None) -> None:
        if self._options.progress:
            self._options.progress(
                Progress(stage, done, total, len(self._records), len(self._failures.by_id))
            )

    # The report

    def report(self) -> Report:
        runner, clean, confirmed = self._runner, self._trials.clean, self._failures.confirm()
        scrub = clean.run.trace.harness.scrub
        unreached = never_reached(self._trials.branches, self._reached, runner.settings.root)
        account = Account(
            scenario=runner.spec.name,
            cassette=runner.path,
            source=runner.recording.cassette.source,
            clean=clean.run.trace,
            records=tuple(_renamed(record, confirmed.shown_as) for record in self._records),
            seed=self._seed,
            seconds=real.monotonic() - self._started_s,
            stale=tuple(self._stale),
            skipped=self._sweep.skipped,
            untried=tuple(plan.key[0] for plan in self._untried.values()),
            unheard=tuple(map(scrub, clean.run.trace.harness.unheard)),
            untested=tuple(fault for fault, why in self._untested.items() if why),
            unreached=tuple(replace(each, text=scrub(each.text)) for each in unreached),
            deadly=tuple(self._deadly[:_MOST_TOLD]),
            command=command(runner.spec, "run"),
            interrupted=self._interrupted,
            fail_on=self._options.fail_on or runner.settings.fail_on,
        )
        notes = [*clean.result.notes, *baseline.unread_answer(clean), *confirmed.notes, *self._notes()]
        fixed = [] if account.doubts or self._ran_out_in else confirmed.gone
        return Report(findings=confirmed.findings, fixed=fixed, notes=notes, harness=account)

    def _notes(self) -> list[str]:
        notes = []
        if self._interrupted:
            notes.append("Interrupted: not every fault was tried, and findings may not be shrunk.")
        if self._ran_out_in:
            notes.append(f"The {self._options.seconds:g} s ran out during {self._ran_out_in}.")
        if skipped := self._sweep.skipped:
            notes.append(
                f"This run is long, so {sum(map(len, skipped.values())):,} faults were skipped at "
                f"{counted(len(skipped), 'site')} like an earlier one, and the search was shortened. "
                "--exhaustive skips none."
            )
        for why in filter(None, dict.fromkeys(self._untested.values())):
            cells = ", ".join(cell for cell, its in self._untested.items() if its == why)
            notes.append(f"For {cells} alone: {why}" if "" in self._untested.values() else why)
        notes += filter(None, [self._workers.note, *self._deaths[:_MOST_TOLD]])
        told = (record for record in self._records if record.counts or record.why == STOPPED_EARLY)
        unjudged = Counter(record.why for record in told if record.outcome == "unjudged")
        return notes + [
            f"{counted(n, 'run')} could not be judged: {why}" for why, n in unjudged.most_common(_MOST_TOLD)
        ]


def _renamed(record: Record, ids: dict[str, str]) -> Record:
    if ids.keys().isdisjoint(record.findings):
        return record
    findings, defects = (tuple(ids.get(id, id) for id in own) for own in (record.findings, record.defects))
    return replace(record, findings=findings, defects=defects)

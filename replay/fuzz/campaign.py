"""One fuzz of one scenario: its stages in order, from the clean runs to the report."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING

from replay.calls import Site
from replay.engine import Summary
from replay.faults.fault import Planned
from replay.fuzz import baseline, branches, saved, sites
from replay.fuzz.baseline import runner_for
from replay.fuzz.findings import Confirmed, confirm, finding_of
from replay.fuzz.options import Options, Progress, Stage
from replay.fuzz.plans import Plan, Trial, id_prefix
from replay.fuzz.results import Account, Finding, NotJudged, Record, Report, counted
from replay.fuzz.search import SHARE_EXAMPLES, Share, search, shrink_drawn
from replay.fuzz.shrink import shrink
from replay.fuzz.sweep import LONG_RUN_CALLS, Sweep
from replay.fuzz.trials import Trials, many_runs
from replay.fuzz.workers import Job, Workers
from replay.inprocess.world import real
from replay.scenario import ending
from replay.scenario.runner import Runner
from replay.scenario.spec import Spec, draws_input
from replay.standin import swept_reactions

if TYPE_CHECKING:
    from replay.fuzz.strategies import Space

_PLANS_IN_A_JOB = 4
_JOBS_AHEAD = 24
"""The same for any number of workers, so that what a job is told never depends on their timing."""


def fuzz(spec: Spec, options: Options) -> Report:
    __tracebackhide__ = True
    runner = runner_for(spec)
    plans = [saved.load(spec, id) for id in saved.saved_ids(spec)]
    cautions = _cautioned(runner, options)

    def prepare() -> Trials:
        return Trials(runner, baseline.first_run(runner), options.snapshot)

    if options.workers > 1:
        # Loaded once here, and not once in each worker.
        from replay.fuzz import drawing, strategies  # noqa: F401

        _ = runner.recording
    with many_runs(), closing(Workers(options.workers, prepare)) as workers:
        report = _Campaign(runner, options, workers).run(plans)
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
    finding = finding_of(spec, id, plan, played)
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


class _Campaign:
    def __init__(self, runner: Runner, options: Options, workers: Workers[Trials]) -> None:
        self._started_s = real.monotonic()
        self._runner, self._options, self._workers = runner, options, workers
        self._seed = runner.settings.seed if options.seed is None else options.seed
        self._ledger = Ledger(options.progress)

        self._calls = len(runner.recording.answered)
        self._thinned = self._calls > LONG_RUN_CALLS and not options.exhaustive
        paths = sites.Paths()
        with ExitStack() as stack:
            if self._thinned:
                stack.enter_context(paths.watching())
            clean = baseline.first_run(runner, paths.on_start)
        self._trials = Trials(runner, clean, options.snapshot)
        reaction = clean.run.trace.reaction
        for played in (clean, baseline.run_again(runner, clean)):
            self._ledger.add(self._trials.read(Plan((), reaction), "clean", played))
        targets = sites.in_order(clean.run, runner.spec)
        chosen = sites.representatives(targets, paths.around()) if self._thinned else list(targets)
        self._sweep = Sweep(targets, chosen, "give_up" if clean.run.trace.real else reaction, self._observe)
        deadline_s = self._started_s + (options.seconds or math.inf)
        self._stages = Stages(self._trials, workers, self._ledger, options, deadline_s)

    def run(self, saved_plans: list[Plan]) -> Report:
        stages, interrupted = self._stages, False
        # Before the opening run, which may meet sites that no fault reaches alone.
        plans = list(self._sweep.plans())
        try:
            stages.rerun_saved(saved_plans)
            stages.follow_branches()
            stages.sweep(self._sweep, self._sweep.opening())
            stages.sweep(self._sweep, plans)
            self._search()
            baseline.run_again(self._runner, self._trials.clean, after_faults=True)
            stages.book_saved()
            stages.shrink()
        except KeyboardInterrupt:
            interrupted = True
            stages.book_saved()
        return self._report(confirm(self._trials, self._ledger.best, stages.smallest), interrupted)

    def _observe(self, plan: Plan) -> dict[Site, sites.Reached]:
        played = self._trials.play(plan, early=self._ledger.loops, observe=True)
        return {} if isinstance(played, Summary) else sites.in_order(played.run, self._runner.spec)

    def _examples(self) -> int | None:
        if self._options.examples is not None or self._options.seconds is not None:
            return self._options.examples
        examples = self._runner.settings.examples
        return math.ceil(examples * (LONG_RUN_CALLS / self._calls) ** 1.5) if self._thinned else examples

    def _search(self) -> None:
        sweep, total = self._sweep, self._examples()
        if total == 0 or self._stages.ran_out_in:
            return
        from replay.fuzz.strategies import Space, site_faults

        behind = {site: plan.faults for site, plan in sweep.reached_by.items()}
        at_sites = [
            site_faults(
                sweep.targets[site].target, faults, sweep.survivable, sweep.failing, behind.get(site, ())
            )
            for site, faults in sweep.faults.items()
            if faults
        ]
        if at_sites or draws_input(self._runner.spec):
            self._stages.search(Space(tuple(at_sites), swept_reactions()), self._seed, total)

    def _notes(self, interrupted: bool) -> list[str]:
        notes = []
        if interrupted:
            notes.append("Interrupted: not every fault was tried, and findings may not be shrunk.")
        if stage := self._stages.ran_out_in:
            notes.append(f"The {self._options.seconds:g} s ran out during {stage}.")
        if skipped := self._sweep.skipped:
            notes.append(
                f"This run is long, so {sum(map(len, skipped.values())):,} faults were skipped at "
                f"{counted(len(skipped), 'site')} like an earlier one, and the search was shortened. "
                "--exhaustive skips none."
            )
        if self._workers.note:
            notes.append(self._workers.note)
        unjudged = Counter(record.why for record in self._ledger.records if record.outcome == "unjudged")
        return notes + [
            f"{counted(n, 'run')} could not be judged: {why}" for why, n in unjudged.most_common(3)
        ]

    def _report(self, confirmed: Confirmed, interrupted: bool) -> Report:
        runner, clean = self._runner, self._trials.clean
        report = Report(
            findings=confirmed.findings,
            fixed=[],
            notes=[
                *clean.result.notes,
                *baseline.unread_answer(clean),
                *confirmed.notes,
                *self._notes(interrupted),
            ],
            harness=Account(
                scenario=runner.spec.name,
                cassette=runner.path,
                source=runner.recording.cassette.source,
                clean=clean.run.trace,
                records=tuple(_renamed(record, confirmed.shown_as) for record in self._ledger.records),
                seed=self._seed,
                seconds=real.monotonic() - self._started_s,
                stale=tuple(self._stages.stale),
                skipped=self._sweep.skipped,
                untried=tuple(plan.key[0] for plan in self._stages.untried.values()),
                unheard=tuple(map(clean.run.trace.harness.scrub, clean.run.trace.harness.unheard)),
                interrupted=interrupted,
                fail_on=self._options.fail_on or runner.settings.fail_on,
            ),
        )
        if report.harness.doubts or self._stages.ran_out_in:
            return report
        return replace(report, fixed=[id for id in runner.spec.known if id not in self._ledger.best])


def _renamed(record: Record, ids: dict[str, str]) -> Record:
    if ids.keys().isdisjoint(record.findings):
        return record
    findings, defects = (tuple(ids.get(id, id) for id in own) for own in (record.findings, record.defects))
    return replace(record, findings=findings, defects=defects)


class Ledger:
    """What a fuzz has seen so far: every run once, and for each cause the simplest of its worst runs."""

    def __init__(self, progress: Callable[[Progress], None] | None) -> None:
        self.records: list[Record] = []
        self.best: dict[str, Trial] = {}
        self.loops = False
        """`terminates` has a finding, and no run could make it worse."""
        self._seen: set[object] = set()
        self._progress = progress

    def add(self, trial: Trial) -> list[str]:
        """Gives the ids that are new, or worse than they were."""
        if trial.record.stage != "clean" and trial.plan.key in self._seen:
            return []
        self._seen.add(trial.plan.key)
        self.records.append(trial.record)
        new = self.news_in(trial)
        for id in trial.record.findings:
            self.loops |= id.startswith("terminates-") and id in trial.record.defects
            if id in new or _rank(trial, id) < _rank(self.best[id], id):
                self.best[id] = trial
        return new

    def news_in(self, trial: Trial) -> list[str]:
        record, best = trial.record, self.best
        return [
            id for id in record.findings if id not in best or record.weight(id) > best[id].record.weight(id)
        ]

    def tell(self, stage: Stage, done: int, total: int | None) -> None:
        if self._progress:
            self._progress(Progress(stage, done, total, len(self.records), len(self.best)))


def _rank(trial: Trial, id: str) -> tuple[int, ...]:
    record = trial.record
    return -record.weight(id), len(record.fired), not record.real, *trial.plan.size


def _attempt_all(trials: Trials, plans: list[Plan], early: bool, deadline_s: float) -> list[Trial]:
    return [trials.attempt(plan, "sweep", early=early) for plan in plans if real.monotonic() < deadline_s]


def _shrink(trials: Trials, id: str, failing: Trial, share: Share | None, early: bool) -> Plan:
    early = early and not id.startswith("terminates-")
    if share:
        failing = shrink_drawn(trials, share, failing, id)
    return shrink(failing, id, lambda plan: trials.attempt(plan, "shrink", early=early)).plan


class Stages:
    """Hands the runs of each stage to the workers, and books what comes back in a fixed order."""

    def __init__(
        self, trials: Trials, workers: Workers[Trials], ledger: Ledger, options: Options, deadline_s: float
    ) -> None:
        self._trials, self._workers, self._ledger = trials, workers, ledger
        self._options, self._deadline_s = options, deadline_s
        self._saved: list[Trial] = []
        self._done: dict[object, Trial] = {}
        """Only the runs that the sweep may ask for again."""
        self._drawn: dict[str, tuple[Trial, Share]] = {}
        self.smallest: dict[str, Plan] = {}
        self.untried: dict[object, Plan] = {}
        """What the sweep has planned and not yet run."""
        self.stale: list[str] = []
        self.ran_out_in: str | None = None

    def rerun_saved(self, plans: list[Plan]) -> None:
        for plan in plans:
            # A fault that was saved may be one that this request can't meet.
            planned = replace(plan, faults=tuple(map(Planned.of, plan.faults)))
            self._saved.append(self._trials.attempt(planned, "saved"))
            self._ledger.tell("saved", len(self._saved), len(plans))

    def book_saved(self) -> None:
        """Last, and only for what nothing else found, so that a fuzz goes the same with or without them."""
        for trial in self._saved:
            if self._ledger.news_in(trial):
                self._ledger.add(trial)

    def follow_branches(self) -> None:
        runner = self._trials.runner
        total = len(runner.recording.cassette.branches)
        for index in range(total):
            plan = branches.plan_of(runner, index)
            played = self._trials.play(plan) if plan else None
            if message := branches.staleness(runner, index, played):
                self.stale.append(message)
            if plan and played:
                self._done[plan.key] = self._trials.read(plan, "branch", played)
                self._book(self._done[plan.key])
            self._ledger.tell("branch", index + 1, total)

    def sweep(self, sweep: Sweep, first: Iterable[Plan]) -> None:
        queue: deque[Plan] = deque()
        jobs: deque[Job] = deque()
        asked: set[object] = set()

        def ask(plans: Iterable[Plan]) -> None:
            for plan in plans:
                if plan.key not in asked:
                    asked.add(plan.key)
                    if plan.key in self._done:
                        ask(sweep.after(self._done[plan.key]))
                    else:
                        queue.append(plan)
                        self.untried[plan.key] = plan

        ask(first)
        # Past the deadline a job runs nothing, and gives what it had finished.
        while jobs or (queue and real.monotonic() < self._deadline_s):
            while queue and len(jobs) < _JOBS_AHEAD:
                plans = [queue.popleft() for _ in range(min(_PLANS_IN_A_JOB, len(queue)))]
                jobs.append(self._workers.submit(_attempt_all, plans, self._ledger.loops, self._deadline_s))
            for trial in self._workers.result(jobs.popleft(), self._trials):
                self._book(trial)
                del self.untried[trial.plan.key]
                if any(fault.traits.endless for fault in trial.plan.faults):
                    self._done[trial.plan.key] = trial
                ask(sweep.after(trial))
            self._ledger.tell("sweep", len(asked) - len(self.untried), len(asked))
        self.ran_out_in = "the sweep" if self.untried else None

    def search(self, space: Space, seed: int, total: int | None) -> None:
        """With no `total`, until the deadline."""
        starts = iter(range(0, total, SHARE_EXAMPLES)) if total else count(0, SHARE_EXAMPLES)
        jobs: deque[tuple[Share, Job]] = deque()
        early, done = self._ledger.loops, 0
        while True:
            while len(jobs) < 2 * self._options.workers and real.monotonic() < self._deadline_s:
                if (start := next(starts, None)) is None:
                    break
                examples = min(SHARE_EXAMPLES, total - start) if total else SHARE_EXAMPLES
                share = Share(space, seed, start, examples, early, self._deadline_s)
                jobs.append((share, self._workers.submit(search, share)))
            if not jobs:
                break
            share, job = jobs.popleft()
            for trial in self._workers.result(job, self._trials):
                self._drawn.update(dict.fromkeys(self._book(trial), (trial, share)))
            done += share.examples
            self._ledger.tell("search", done, total)
        if total and real.monotonic() >= self._deadline_s:
            self.ran_out_in = "the search"

    def shrink(self) -> None:
        jobs = {}
        for id, best in self._ledger.best.items():
            failing, share = self._drawn.get(id, (best, None))
            if failing.record.weight(id) < best.record.weight(id):
                failing, share = best, None
            elif share:
                share = replace(share, deadline_s=math.inf)
            jobs[id] = self._workers.submit(_shrink, id, failing, share, self._ledger.loops)
        for id, job in jobs.items():
            self.smallest[id] = self._workers.result(job, self._trials)
            self._ledger.tell("shrink", len(self.smallest), len(jobs))

    def _book(self, trial: Trial) -> list[str]:
        if trial.left_recording:
            baseline.run_again(self._trials.runner, self._trials.clean, after_faults=True)
        return self._ledger.add(trial)

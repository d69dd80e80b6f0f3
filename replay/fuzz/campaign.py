"""One fuzz of one scenario, from the clean runs to the report."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import count

from replay import world
from replay.calls import Site
from replay.fuzz import baseline, branches, saved, sites
from replay.fuzz.findings import finding_of, severity
from replay.fuzz.inputs import runner_for
from replay.fuzz.ledger import Ledger
from replay.fuzz.options import Options
from replay.fuzz.plans import Outcome, Plan
from replay.fuzz.results import Finding, Report
from replay.fuzz.search import SHARE_EXAMPLES, Share, search, shrink_drawn
from replay.fuzz.shrink import shrink
from replay.fuzz.space import Space, spot_of
from replay.fuzz.sweep import LONG_RUN_CALLS, Sweep
from replay.fuzz.trials import Trials
from replay.fuzz.workers import CAN_FORK, Job, Workers
from replay.intercept import network
from replay.run import Run
from replay.scenario.runner import Runner
from replay.scenario.spec import Spec, draws_input
from replay.standin import swept_reactions
from replay.world import real

_PLANS_IN_A_JOB = 4
_JOBS_AHEAD = 24
"""The same for any number of workers, so that what a job is told never depends on their timing."""


def fuzz(spec: Spec, options: Options) -> Report:
    __tracebackhide__ = True
    runner = runner_for(spec)
    plans = {id: saved.load(spec, id) for id in saved.saved_ids(spec)}

    def prepare() -> Trials:
        return Trials(runner, baseline.first_run(runner), options.snapshot)

    if options.workers > 1:
        # Loaded once here, and not once in each worker.
        from replay.fuzz import engine, strategies  # noqa: F401

        _ = runner.recording
    with _hooks_kept(), closing(Workers(options.workers, prepare)) as workers:
        return _Campaign(runner, options, workers).run(plans)


def show_finding(spec: Spec, id: str) -> Finding | None:
    """From its file if that still shows it; with no file, from a search. None if it doesn't occur."""
    if id not in saved.saved_ids(spec):
        return next((finding for finding in fuzz(spec, Options()).findings if finding.id == id), None)
    plan, runner = saved.load(spec, id), runner_for(spec)
    played = Trials(runner, baseline.first_run(runner), None).play(plan)
    return None if isinstance(played, Run) else finding_of(spec, id, plan, played)


@contextmanager
def _hooks_kept() -> Iterator[None]:
    with network.kept(), world.kept():
        yield


def _attempt_all(trials: Trials, plans: list[Plan], early: bool, deadline_s: float) -> list[Outcome]:
    return [trials.attempt(plan, "sweep", early=early) for plan in plans if real.monotonic() < deadline_s]


def _shrink(trials: Trials, id: str, failing: Outcome, share: Share | None, early: bool) -> Plan:
    early = early and not id.startswith("terminates-")
    if share:
        failing = shrink_drawn(trials, share, failing, id)
    return shrink(failing, id, lambda plan: trials.attempt(plan, "shrink", early=early)).plan


class _Campaign:
    def __init__(self, runner: Runner, options: Options, workers: Workers[Trials]) -> None:
        self._started_s = real.monotonic()
        self._deadline_s = self._started_s + (options.seconds or math.inf)
        self._runner, self._options, self._workers = runner, options, workers
        self._seed = runner.settings.seed if options.seed is None else options.seed
        self._ledger = Ledger(options.progress)
        self._notes: list[str] = []
        self._stale: list[str] = []
        self._drawn: dict[str, tuple[Outcome, Share]] = {}
        self._cut_short = False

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
        targets = sites.in_order(clean.run)
        chosen = sites.representatives(targets, paths.around()) if self._thinned else list(targets)
        self._sweep = Sweep(targets, chosen, "give_up" if clean.run.trace.real else reaction, self._observe)

    def run(self, saved_plans: dict[str, Plan]) -> Report:
        again: list[Outcome] = []
        smallest: dict[str, Plan] = {}
        interrupted = False
        try:
            for plan in saved_plans.values():
                again.append(self._trials.attempt(plan, "saved"))
                self._ledger.tell("saved", len(again), len(saved_plans))
            followed = self._run_branches()
            self._run_sweep(self._sweep.opening(), followed)
            self._run_sweep(self._sweep.plans(), followed)
            self._run_search()
            baseline.run_again(self._runner, self._trials.clean, after_faults=True)
            self._add_saved(again)
            self._shrink_all(smallest)
        except KeyboardInterrupt:
            interrupted = True
            self._add_saved(again)
            self._notes.append("Interrupted: not every fault was tried, and findings may not be shrunk.")
        return self._report(self._confirm(smallest), interrupted)

    def _absorb(self, outcome: Outcome) -> list[str]:
        if outcome.left_recording:
            baseline.run_again(self._runner, self._trials.clean, after_faults=True)
        return self._ledger.add(outcome)

    def _observe(self, plan: Plan) -> dict[Site, sites.Target]:
        played = self._trials.play(plan, early=self._ledger.loops, observe=True)
        return {} if isinstance(played, Run) else played.run.state.targets

    def _run_branches(self) -> dict[object, Outcome]:
        outcomes: dict[object, Outcome] = {}
        total = len(self._runner.recording.cassette.branches)
        for index in range(total):
            plan = branches.plan_of(self._runner, index)
            played = self._trials.play(plan) if plan else None
            if message := branches.staleness(self._runner, index, played):
                self._stale.append(message)
            if plan and played:
                outcomes[plan.key] = self._trials.read(plan, "branch", played)
                self._absorb(outcomes[plan.key])
            self._ledger.tell("branch", index + 1, total)
        return outcomes

    def _run_sweep(self, first: Iterable[Plan], done: dict[object, Outcome]) -> None:
        queue: deque[Plan] = deque()
        jobs: deque[Job] = deque()
        asked: set[object] = set()

        def ask(plans: Iterable[Plan]) -> None:
            for plan in plans:
                if plan.key not in asked:
                    asked.add(plan.key)
                    if plan.key in done:
                        ask(self._sweep.after(done[plan.key]))
                    else:
                        queue.append(plan)

        ask(first)
        while (queue or jobs) and not self._out_of_time("the sweep"):
            while queue and len(jobs) < _JOBS_AHEAD:
                plans = [queue.popleft() for _ in range(min(_PLANS_IN_A_JOB, len(queue)))]
                jobs.append(self._workers.submit(_attempt_all, plans, self._ledger.loops, self._deadline_s))
            for outcome in self._workers.result(jobs.popleft(), self._trials):
                self._absorb(outcome)
                # Only what the sweep may ask for again is kept.
                if any(fault.name == "loop" for fault in outcome.plan.faults):
                    done[outcome.plan.key] = outcome
                ask(self._sweep.after(outcome))
            left = len(queue) + sum(len(job.arguments[0]) for job in jobs)
            self._ledger.tell("sweep", len(asked) - left, len(asked))

    def _out_of_time(self, stage: str) -> bool:
        over = real.monotonic() >= self._deadline_s
        if over and not self._cut_short:
            self._cut_short = True
            self._notes.append(f"The {self._options.seconds:g} s ran out during {stage}.")
        return over

    def _examples(self) -> int | None:
        if self._options.examples is not None or self._options.seconds is not None:
            return self._options.examples
        examples = self._runner.settings.examples
        return math.ceil(examples * (LONG_RUN_CALLS / self._calls) ** 1.5) if self._thinned else examples

    def _run_search(self) -> None:
        sweep, total = self._sweep, self._examples()
        if total == 0 or self._cut_short:
            return
        behind = {site: plan.faults for site, plan in sweep.reached_by.items()}
        spots = [
            spot_of(sweep.targets[site], faults, sweep.survivable, sweep.failing, behind.get(site, ()))
            for site, faults in sweep.faults.items()
            if faults
        ]
        if not spots and not draws_input(self._runner.spec):
            return
        space = Space(tuple(spots), swept_reactions())
        starts = iter(range(0, total, SHARE_EXAMPLES)) if total else count(0, SHARE_EXAMPLES)
        jobs: deque[tuple[Share, Job]] = deque()
        early, done = self._ledger.loops, 0
        while real.monotonic() < self._deadline_s or jobs:
            while len(jobs) < 2 * self._options.workers and real.monotonic() < self._deadline_s:
                if (start := next(starts, None)) is None:
                    break
                examples = min(SHARE_EXAMPLES, total - start) if total else SHARE_EXAMPLES
                share = Share(space, self._seed, start, examples, early, self._deadline_s)
                jobs.append((share, self._workers.submit(search, share)))
            if not jobs:
                break
            share, job = jobs.popleft()
            for outcome in self._workers.result(job, self._trials):
                self._drawn.update(dict.fromkeys(self._absorb(outcome), (outcome, share)))
            done += share.examples
            self._ledger.tell("search", done, total)
        if total:
            self._out_of_time("the search")

    def _add_saved(self, outcomes: list[Outcome]) -> None:
        """Last, and only for what nothing else found, so that a fuzz goes the same with or without them."""
        for outcome in outcomes:
            if any(id not in self._ledger.best for id in outcome.record.findings):
                self._ledger.add(outcome)

    def _shrink_all(self, smallest: dict[str, Plan]) -> None:
        jobs = {}
        for id, best in self._ledger.best.items():
            failing, share = self._drawn.get(id, (best, None))
            if share:
                share = replace(share, deadline_s=math.inf)
            jobs[id] = self._workers.submit(_shrink, id, failing, share, self._ledger.loops)
        for id, job in jobs.items():
            smallest[id] = self._workers.result(job, self._trials)
            self._ledger.tell("shrink", len(smallest), len(jobs))

    def _confirm(self, smallest: dict[str, Plan]) -> list[Finding]:
        """Each is run once more, with the full limits, as its user will run it."""
        spec, findings = self._runner.spec, []
        for id, best in self._ledger.best.items():
            fired = tuple(fault for fault in best.plan.faults if str(fault) in best.record.fired)
            for plan in filter(None, (smallest.get(id), replace(best.plan, faults=fired))):
                played = self._trials.play(plan)
                if not isinstance(played, Run) and (finding := finding_of(spec, id, plan, played)):
                    findings.append(finding)
                    self._notes += filter(None, [saved.save(spec, finding, plan)])
                    break
            else:
                self._notes.append(
                    f"{id} failed after {' '.join(best.record.fired) or 'no fault'} but not when that was run "
                    f"again, so it is no finding. The agent may have a race. It was: {best.record.why}"
                )
        return sorted(findings, key=severity)

    def _report(self, findings: list[Finding], interrupted: bool) -> Report:
        runner, clean, records = self._runner, self._trials.clean, self._ledger.records
        notes = [*clean.result.notes, *self._notes]
        if skipped := self._sweep.skipped:
            notes.append(
                f"This run is long, so {sum(map(len, skipped.values())):,} faults were skipped at "
                f"{len(skipped)} sites that are like an earlier one, and the search was shortened. "
                "--exhaustive skips none."
            )
        if self._options.workers > 1 and not CAN_FORK:
            notes.append("This system can't fork, so one process did the work. pytest-xdist can share it.")
        unjudged = Counter(r.why for r in records if r.outcome == "unjudged" and r.fired)
        notes += [f"{times} run(s) were not judged: {why}" for why, times in unjudged.most_common(3)]
        whole = not (interrupted or self._cut_short)
        return Report(
            findings=findings,
            fixed=[id for id in runner.spec.known if whole and id not in self._ledger.best],
            notes=notes,
            _scenario=runner.spec.name,
            _cassette=runner.path,
            _source=runner.recording.cassette.source,
            _clean=clean.run.trace,
            _records=tuple(records),
            _seed=self._seed,
            _seconds=real.monotonic() - self._started_s,
            _stale=tuple(self._stale),
            _skipped=skipped,
            _interrupted=interrupted,
        )

"""Hands the runs of each stage to the workers, and books what comes back in a fixed order."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from itertools import count

from replay.faults.fault import Planned
from replay.fuzz import baseline, branches
from replay.fuzz.ledger import Ledger
from replay.fuzz.options import Options
from replay.fuzz.plans import Outcome, Plan
from replay.fuzz.search import SHARE_EXAMPLES, Share, search, shrink_drawn
from replay.fuzz.shrink import shrink
from replay.fuzz.space import Space
from replay.fuzz.sweep import Sweep
from replay.fuzz.trials import Trials
from replay.fuzz.workers import Job, Workers
from replay.inprocess.world import real

_PLANS_IN_A_JOB = 4
_JOBS_AHEAD = 24
"""The same for any number of workers, so that what a job is told never depends on their timing."""


def _attempt_all(trials: Trials, plans: list[Plan], early: bool, deadline_s: float) -> list[Outcome]:
    return [trials.attempt(plan, "sweep", early=early) for plan in plans if real.monotonic() < deadline_s]


def _shrink(trials: Trials, id: str, failing: Outcome, share: Share | None, early: bool) -> Plan:
    early = early and not id.startswith("terminates-")
    if share:
        failing = shrink_drawn(trials, share, failing, id)
    return shrink(failing, id, lambda plan: trials.attempt(plan, "shrink", early=early)).plan


class Stages:
    def __init__(
        self, trials: Trials, workers: Workers[Trials], ledger: Ledger, options: Options, deadline_s: float
    ) -> None:
        self._trials, self._workers, self._ledger = trials, workers, ledger
        self._options, self._deadline_s = options, deadline_s
        self._saved: list[Outcome] = []
        self._done: dict[object, Outcome] = {}
        """Only the runs that the sweep may ask for again."""
        self._drawn: dict[str, tuple[Outcome, Share]] = {}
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
        for outcome in self._saved:
            if self._ledger.news_in(outcome):
                self._ledger.add(outcome)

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
            for outcome in self._workers.result(jobs.popleft(), self._trials):
                self._book(outcome)
                del self.untried[outcome.plan.key]
                if any(fault.name == "loop" for fault in outcome.plan.faults):
                    self._done[outcome.plan.key] = outcome
                ask(sweep.after(outcome))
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
            for outcome in self._workers.result(job, self._trials):
                self._drawn.update(dict.fromkeys(self._book(outcome), (outcome, share)))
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

    def _book(self, outcome: Outcome) -> list[str]:
        if outcome.left_recording:
            baseline.run_again(self._trials.runner, self._trials.clean, after_faults=True)
        return self._ledger.add(outcome)

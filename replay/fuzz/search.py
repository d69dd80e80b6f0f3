"""Combinations of faults, which Hypothesis draws and shrinks. It runs nothing itself.

Plans are drawn in the first process, and each follows from the seed and from the trials that were booked by
then. So the search goes the same way however many processes run its plans.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

from hypothesis import strategies as st

from replay.fuzz.drawing import explore
from replay.fuzz.plans import Plan, Trial
from replay.fuzz.steering import Steering
from replay.fuzz.strategies import Space, edges, extended, plans, site_faults
from replay.fuzz.sweep import Sweep
from replay.scenario.spec import NO_INPUT
from replay.standin import swept_reactions

_MOST_DRAWS = 6
"""For a plan that is new. Each plan has a test of its own, since later examples are near copies."""
_SHRINK_RUNS = 40
_SHRINK_RUNS_FOR_VALUES = 200


class _Enough(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Draw:
    """Where one plan comes from."""

    strategy: st.SearchStrategy[Plan]
    seed: int

    def _explore(self, visit: Callable[[Plan], bool]) -> None:
        with suppress(_Enough):
            explore(self.strategy, visit, seed=self.seed, examples=_MOST_DRAWS)

    def plan(self, seen: Container[object]) -> Plan | None:
        """The first that is new. Hypothesis begins with the simplest, which is taken only if no other is."""
        drawn: list[Plan] = []

        def visit(plan: Plan) -> bool:
            drawn.append(plan)
            if drawn[1:] and plan.key not in seen:
                raise _Enough
            return False

        self._explore(visit)
        return next((plan for plan in reversed(drawn) if plan.key not in seen), None)

    def shrink(self, failing: Trial, id: str, run: Callable[[Plan], Trial]) -> Trial:
        """Draws again, with no run, up to the plan that failed, and has Hypothesis shrink that."""
        done: dict[object, Trial] = {}
        best = failing
        has_values = failing.plan.input is not NO_INPUT
        has_values |= any("arguments" in fault.options for fault in failing.plan.faults)

        def visit(plan: Plan) -> bool:
            nonlocal best
            if plan.key == failing.plan.key:
                done[plan.key] = failing
            # With a fault at another place it could turn into another instance of the finding.
            if not done or not plan.places <= failing.plan.places:
                return False
            if plan.key not in done:
                if len(done) > (_SHRINK_RUNS_FOR_VALUES if has_values else _SHRINK_RUNS):
                    raise _Enough
                done[plan.key] = run(plan)
            trial = done[plan.key]
            if found := trial.record.weight(id) >= failing.record.weight(id):
                best = trial
            return found

        self._explore(visit)
        return best


class Search:
    def __init__(
        self, sweep: Sweep, steering: Steering, inputs: st.SearchStrategy[Any] | None, seed: int
    ) -> None:
        behind = {site: plan.faults for site, plan in sweep.reached_by.items()}
        sites = (
            site_faults(
                sweep.targets[site].target, faults, sweep.survivable, sweep.failing, behind.get(site, ())
            )
            for site, faults in sweep.faults.items()
            if faults
        )
        self._space = Space(tuple(sites), swept_reactions())
        steering.offer([fault for site in self._space.sites for fault in site.faults], sweep.survivable)
        self._steering, self._inputs, self._seed = steering, inputs, seed
        self._new_plans = plans(self._space, inputs)
        self._numbers = count()

    @property
    def is_empty(self) -> bool:
        return not self._space.sites and self._inputs is None

    def opening(self, seen: Container[object]) -> Iterator[Plan]:
        opening = (Plan((fault,), "follow") for fault in edges(self._space))
        return (plan for plan in opening if plan.key not in seen)

    def next_plan(self, seen: Container[object]) -> tuple[Plan, Draw] | None:
        """None if Hypothesis found only plans with keys that were seen."""
        extension = self._steering.next_extension()
        seed = int.from_bytes(hashlib.sha256(f"{self._seed} {next(self._numbers)}".encode()).digest()[:8])
        draw = Draw(extended(self._space, extension) if extension else self._new_plans, seed)
        plan = draw.plan(seen)
        if plan and extension:
            self._steering.drawn(extension, plan)
        return (plan, draw) if plan else None

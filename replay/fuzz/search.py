"""Combinations of faults, which Hypothesis draws and shrinks. It runs nothing itself.

Plans are drawn in *rounds*, in the first process, and each round follows from the seed and from the trials of
the rounds before the last. So the search goes the same way however many processes run its plans.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

from hypothesis import strategies as st

from replay.fuzz.drawing import explore
from replay.fuzz.plans import Plan, Trial
from replay.fuzz.steering import Steering
from replay.fuzz.strategies import Space, plans, site_faults
from replay.fuzz.sweep import Sweep
from replay.scenario.spec import NO_INPUT
from replay.standin import swept_reactions

ROUND = 10
"""Plans. After about as many examples Hypothesis turns to near copies of them, and each would cost a run."""
_MOST_DRAWS = 19
_SHRINK_RUNS = 40
_SHRINK_RUNS_FOR_VALUES = 200


class _Enough(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Round:
    strategy: st.SearchStrategy[Plan]
    seed: int

    def _explore(self, visit: Callable[[Plan], bool]) -> None:
        with suppress(_Enough):
            explore(self.strategy, visit, seed=self.seed, examples=_MOST_DRAWS)

    def plans(self, wanted: int, seen: Container[object]) -> list[Plan]:
        """Fewer than wanted, if Hypothesis finds too few that are new."""
        drawn: dict[object, Plan] = {}

        def visit(plan: Plan) -> bool:
            if plan.key not in seen:
                drawn.setdefault(plan.key, plan)
            if len(drawn) == wanted:
                raise _Enough
            return False

        self._explore(visit)
        return list(drawn.values())

    def shrink(self, failing: Trial, id: str, run: Callable[[Plan], Trial]) -> Trial:
        """Draws the round again, with no run, up to the plan that failed, and has Hypothesis shrink that."""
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
        self._faults = [fault for site in self._space.sites for fault in site.faults]
        self._steering, self._inputs, self._seed = steering, inputs, seed
        self._numbers = count()

    @property
    def is_empty(self) -> bool:
        return not self._space.sites and self._inputs is None

    def next_round(self) -> Round:
        extensions = self._steering.extensions(self._faults, ROUND)
        choices = [plans(self._space, self._inputs, extension) for extension in extensions]
        seed = int.from_bytes(hashlib.sha256(f"{self._seed} {next(self._numbers)}".encode()).digest()[:8])
        return Round(st.sampled_from(choices).flatmap(lambda chosen: chosen), seed)

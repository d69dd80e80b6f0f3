"""One share of the search. Shares are fixed by the seed alone, so it doesn't matter who runs which."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from replay.fuzz.plans import Plan, Trial
from replay.fuzz.trials import Trials
from replay.inprocess.world import real
from replay.scenario.spec import NO_INPUT, draws_input

if TYPE_CHECKING:
    from replay.fuzz.strategies import Space

SHARE_EXAMPLES = 50
_SHRINK_RUNS = 200


@dataclass(frozen=True, slots=True)
class Share:
    space: Space
    seed: int
    number: int
    examples: int
    early: bool
    deadline_s: float


class _OutOfTime(Exception):
    pass


def search(trials: Trials, share: Share) -> list[Trial]:
    done: dict[object, Trial] = {}

    def visit(plan: Plan) -> bool:
        if real.monotonic() > share.deadline_s:
            raise _OutOfTime
        if plan.key not in done:
            done[plan.key] = trials.attempt(plan, "search", early=share.early)
        return False

    _explore(trials, share, visit)
    return list(done.values())


def shrink_drawn(trials: Trials, share: Share, failing: Trial, id: str) -> Trial:
    """Has Hypothesis shrink the input and the arguments that it drew.

    The share is drawn again, without being run, up to the plan that failed.
    """
    if failing.plan.input is NO_INPUT and not any("arguments" in f.options for f in failing.plan.faults):
        return failing
    done: dict[object, Trial] = {}
    best = failing

    def visit(plan: Plan) -> bool:
        nonlocal best
        if plan.key == failing.plan.key:
            done[plan.key] = failing
        if not done or _outline(plan) != _outline(failing.plan):
            return False
        if plan.key not in done:
            if len(done) > _SHRINK_RUNS:
                raise _OutOfTime
            done[plan.key] = trials.attempt(plan, "shrink", early=share.early)
        if found := done[plan.key].record.weight(id) >= failing.record.weight(id):
            best = done[plan.key]
        return found

    _explore(trials, share, visit)
    return best


def _outline(plan: Plan) -> object:
    return plan.reaction, [(fault.name, fault.site) for fault in plan.faults]


def _explore(trials: Trials, share: Share, visit: Callable[[Plan], bool]) -> None:
    from replay.fuzz.drawing import explore
    from replay.fuzz.strategies import plans

    spec = trials.runner.spec
    seed = int.from_bytes(hashlib.sha256(f"{share.seed} {share.number}".encode()).digest()[:8])
    strategy = plans(share.space, spec.input if draws_input(spec) else None)
    with suppress(_OutOfTime):
        explore(strategy, visit, seed=seed, examples=share.examples)

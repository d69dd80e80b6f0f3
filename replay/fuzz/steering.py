"""Keeps each plan that reaches a new branch of the user's code, and says what to add to it next.

- A *lead* is such a plan, cut down to the faults that those branches need.
- A decision is *open* while some branch of it has not been taken in any run.

A defect that needs several faults often shows its way: the first opens a branch, in which a decision stays
open until the second comes. So the search spends most on the deepest leads, and on those with an open
decision. It adds first the faults that come up to an open decision themselves, and none twice before all have
had a turn.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from replay.calls import MODEL
from replay.faults import Fault
from replay.fuzz.plans import Plan, Trial
from replay.inprocess.probes import Branch

_SHARE_OF_LEADS, _SHARE_OF_DEEP_LEADS = 0.4, 0.8
"""Of a round's plans, before and after a lead has two faults. The others are new."""
_OFFERED = 16
"""Faults, for each lead in a round."""
_FOR_EACH_FAULT = 6
"""A lead gets this many times more runs than one with a fault less."""
_WITH_AN_OPEN_DECISION = 3
_DEEPEST = 5


@dataclass(frozen=True, slots=True)
class Extension:
    """A lead, and the faults of which a plan may add some."""

    plan: Plan
    faults: tuple[Fault, ...]


@dataclass(slots=True)
class _Lead:
    plan: Plan
    branches: frozenset[str]
    """Beyond those of the clean run."""
    turns: int = 0
    tried: Counter[Fault] = field(default_factory=Counter)


class Steering:
    def __init__(self, branches: Mapping[str, Branch], clean: frozenset[str]) -> None:
        self._branches, self._clean = branches, clean
        self._arms: dict[str, set[str]] = defaultdict(set)
        for branch in branches.values():
            self._arms[branch.decision].add(branch.id)
        self._met_when_clean = self._decisions(clean)
        self._taken = set(clean)
        self._taken_unharmed = set(clean)
        """In runs with no finding, which are better to build on."""
        self._leads: list[_Lead] = []
        self._alone: dict[Fault, frozenset[str]] = {}
        """For each fault that the sweep tried by itself, the branches that it opened."""

    def learn(self, trial: Trial, run: Callable[[Plan], Trial] | None = None) -> bool:
        """Whether it is a new lead. With `run`, faults that its new branches don't need are dropped."""
        fired = trial.fired.faults
        if trial.record.stage == "sweep" and len(fired) == 1:
            self._alone.setdefault(fired[0], trial.branches - self._clean)
        for lead in self._leads if trial.record.stage == "search" else ():
            if all(fault in fired for fault in lead.plan.faults):
                lead.tried.update(fired)
        new = trial.branches - (self._taken if trial.record.findings else self._taken_unharmed)
        if not new:
            return False
        self._taken |= trial.branches
        self._taken_unharmed |= frozenset() if trial.record.findings else trial.branches
        plan, branches = trial.fired, trial.branches
        for fault in reversed(fired) if run and fired[1:] else ():
            assert run is not None
            fewer = replace(plan, faults=tuple(other for other in plan.faults if other != fault))
            if fewer.faults and new <= (without := run(fewer)).branches:
                plan, branches = fewer, without.branches
        self._leads.append(_Lead(plan, branches - self._clean))
        return True

    def extensions(self, faults: Collection[Fault], count: int) -> tuple[Extension | None, ...]:
        """For each of `count` plans, the lead whose turn it is, or None for a new plan.

        `faults` are all that can be added.
        """
        ranked = self._ranked(faults)
        weights = [self._weight(lead, len(ranked)) for lead in self._leads]
        deep = any(weight >= _FOR_EACH_FAULT for weight in weights)
        built_on = round(count * (_SHARE_OF_DEEP_LEADS if deep else _SHARE_OF_LEADS)) if self._leads else 0
        chosen: list[Extension | None] = [None] * (count - built_on)
        for _ in range(built_on):
            lead, _ = min(zip(self._leads, weights, strict=True), key=lambda by: (by[0].turns + 1) / by[1])
            lead.turns += 1
            others = (fault for fault in ranked if fault not in lead.plan.faults)
            offered = sorted(others, key=lead.tried.__getitem__)[:_OFFERED]
            chosen.append(Extension(lead.plan, tuple(offered)) if offered else None)
        return tuple(chosen)

    def _weight(self, lead: _Lead, candidates: int) -> int:
        if 2 * lead.turns > candidates:
            return 1
        depth = min(max(len(lead.plan.faults) - 1, 0), _DEEPEST)
        weight: int = _FOR_EACH_FAULT**depth
        return weight * (_WITH_AN_OPEN_DECISION if self._is_open(lead.branches) else 1)

    def _ranked(self, faults: Collection[Fault]) -> list[Fault]:
        """Of faults that do the same at a site, the first goes ahead of the others."""
        effects: Counter[object] = Counter()
        kinds: Counter[object] = Counter()
        ranks = {}
        for fault in faults:
            opened = self._alone.get(fault, frozenset())
            effect, kind = (fault.site, opened), (fault.site, opened, fault.name)
            # An SDK hides most trouble with the model from the agent, but every result of a tool gets to it.
            unseen = not opened and fault.address.name == MODEL
            ranks[fault] = unseen, kinds[kind], bool(effects[effect]), not self._is_open(opened), not opened
            effects[effect] += 1
            kinds[kind] += 1
        return sorted(ranks, key=ranks.__getitem__)

    def _is_open(self, opened: frozenset[str]) -> bool:
        """These branches lead to an open decision that the clean run does not come to."""
        return any(self._arms[each] - self._taken for each in self._decisions(opened) - self._met_when_clean)

    def _decisions(self, ids: frozenset[str]) -> set[str]:
        return {self._branches[id].decision for id in ids if id in self._branches}

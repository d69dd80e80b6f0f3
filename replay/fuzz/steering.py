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

_SHARE_OF_LEADS, _SHARE_OF_DEEP_LEADS = 0.35, 0.75
"""Of the plans, before and after a lead has two faults. The others are new."""
_MOST_TOOLS = 5
"""Calls that get a fault of their own in one run, beside one call of the model."""
_OFFERED = 2
"""Faults at each of them."""
_FOR_EACH_FAULT = 6
"""A lead gets this many times more runs than one with a fault less."""
_WITH_AN_OPEN_DECISION = 3
_DEEPEST = 5
_MOST_TURNS = 80
"""By then a lead has met nearly every fault, and gets no more runs than any other."""


@dataclass(frozen=True, slots=True)
class Extension:
    """A lead, and what a plan may add to it."""

    plan: Plan
    choices: tuple[tuple[Fault, ...], ...]
    """For each of some sites, faults of which it may take one. It takes one of the first."""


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
        self._faults: Collection[Fault] = ()
        self._survivable: Collection[Fault] = ()
        self._order: list[Fault] = []
        """The faults, best first. Empty once a new branch has outdated that."""
        self._owed = 0.0
        """Plans that are due to the leads."""

    def learn(self, trial: Trial, run: Callable[[Plan], Trial] | None = None) -> bool:
        """Whether it is a new lead. With `run`, faults that its new branches don't need are dropped."""
        fired = trial.fired.faults
        if trial.record.stage == "sweep" and len(fired) == 1:
            self._alone.setdefault(fired[0], trial.branches - self._clean)
        new = trial.branches - (self._taken if trial.record.findings else self._taken_unharmed)
        if not new:
            return False
        self._order = []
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

    def offer(self, faults: Collection[Fault], survivable: Collection[Fault]) -> None:
        """After the sweep: all that can be added to a lead, and those that the agent gets past."""
        self._faults, self._survivable = faults, survivable

    def next_extension(self) -> Extension | None:
        """Of the lead whose turn it is. None if it is the turn of a new plan."""
        self._order = self._order or self._ranked(self._faults)
        weights = [self._weight(lead) for lead in self._leads]
        deep = any(weight >= _FOR_EACH_FAULT for weight in weights)
        self._owed += _SHARE_OF_DEEP_LEADS if deep else _SHARE_OF_LEADS * bool(weights)
        if self._owed < 1:
            return None
        self._owed -= 1
        lead, _ = min(zip(self._leads, weights, strict=True), key=lambda by: (by[0].turns + 1) / by[1])
        lead.turns += 1
        others = sorted(
            (each for each in self._order if each not in lead.plan.faults), key=lead.tried.__getitem__
        )
        return Extension(lead.plan, self._choices(others)) if others else None

    def drawn(self, extension: Extension, plan: Plan) -> None:
        """Counts it at once, since the next plans are drawn before this one has run."""
        next(lead for lead in self._leads if lead.plan is extension.plan).tried.update(plan.faults)

    def _choices(self, faults: list[Fault]) -> tuple[tuple[Fault, ...], ...]:
        """One run tries faults at several sites, if the agent gets past each.

        Only one of them is at the model, since together those would use up the agent's turns.
        """
        if faults[0] not in self._survivable:
            return ((faults[0],),)
        by_site: dict[str, list[Fault]] = defaultdict(list)
        for fault in filter(self._survivable.__contains__, faults):
            by_site[MODEL if fault.address.name == MODEL else fault.site].append(fault)
        return tuple(tuple(each[:_OFFERED]) for each in by_site.values())[: _MOST_TOOLS + 1]

    def _weight(self, lead: _Lead) -> int:
        if lead.turns > _MOST_TURNS:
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
            ends = fault not in self._survivable and bool(effects[effect])
            ranks[fault] = (
                unseen,
                ends,
                kinds[kind],
                bool(effects[effect]),
                not self._is_open(opened),
                not opened,
            )
            effects[effect] += 1
            kinds[kind] += 1
        return sorted(ranks, key=ranks.__getitem__)

    def _is_open(self, opened: frozenset[str]) -> bool:
        """These branches lead to an open decision that the clean run does not come to."""
        return any(self._arms[each] - self._taken for each in self._decisions(opened) - self._met_when_clean)

    def _decisions(self, ids: frozenset[str]) -> set[str]:
        return {self._branches[id].decision for id in ids if id in self._branches}

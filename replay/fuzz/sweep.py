"""Every fault that fits, at every site, and then what each run shows to be worth trying. It runs nothing.

Each fault is first tried once, with a stand-in that follows the recording to its end. Its *sequels* are the
same fault for ever, and under the other reactions. They are most of the cost, and are tried once for all runs
that went alike: at sites that are alike, by the same branches of the user's code, and with the same course.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from replay.calls import MODEL, Site
from replay.faults import Fault
from replay.faults.inject import attempts
from replay.fuzz.plans import Plan, Trial
from replay.fuzz.sites import Reached
from replay.standin import swept_reactions

LONG_RUN_CALLS = 10
"""With more model calls than this, the prefix before a fault is most of the cost, so the sweep is thinned."""

_PILED_SIZES = (30_000, 7_000)
"""Results that pass the usual caps on one result, and pass the limit only together."""

_SHORT_REACTIONS = {
    "follow": "follow,follow,give_up",
    "retry": "retry,give_up",
    "rephrase": "rephrase,give_up",
}
"""In a long run, following the recording to its end would cost a whole replay for each fault."""


class Sweep:
    def __init__(
        self,
        targets: dict[Site, Reached],
        alike: dict[Site, Site] | None,
        observe: Callable[[Plan], dict[Site, Reached]],
        *,
        thinned: bool,
        improvised: bool,
    ) -> None:
        """`alike` gives the first site that is like each. With None, every run gets all its sequels.

        `observe` runs a plan to learn of sites that only it reaches.
        """
        chosen = list(dict.fromkeys(alike.values()) if alike and thinned else targets)
        self.targets = dict(targets)
        self.faults = {site: targets[site].faults() for site in chosen}
        """Also those of fallbacks, as they are met."""
        self.reached_by: dict[Site, Plan] = {}
        """For a fallback, the first plan that reached it."""
        self.survivable: set[Fault] = set()
        self.failing: set[Fault] = set()
        self.skipped: dict[str, tuple[str, ...]] = {}
        self._rest = [site for site in targets if site not in self.faults]
        self._reaction = "give_up" if self._rest and not improvised else "follow"
        self._alike, self._improvised = alike, improvised
        self._sequels: set[object] = set()
        self._followed: dict[tuple[Fault, ...], object] = {}
        """How the first run of each fault went."""
        self._observe = observe
        self._clean_names = {site.name for site in targets}
        self._fallbacks: set[tuple[str, bool]] = set()
        self._deepened: dict[object, bool] = {}
        """The plans that may lead to more, and whether the other reactions are yet to be tried on each."""
        self._piled: set[str] = set()

    def opening(self) -> list[Plan]:
        """An endless loop is the dearest finding, and once it is known later runs can stop early."""
        loops = (fault for faults in self.faults.values() for fault in faults if fault.traits.endless)
        return [self._deepen(Plan((fault,), self._reaction), first=True) for fault in [*loops][:1]]

    def plans(self) -> Iterator[Plan]:
        for faults in list(self.faults.values()):
            for fault in faults:
                yield self._deepen(Plan((fault,), self._reaction), first=True)
        if self._rest:
            yield from self._probes()
            yield from self._at_every_site()

    def after(self, trial: Trial) -> Iterator[Plan]:
        plan = trial.plan
        if plan.key not in self._deepened or len(trial.record.fired) < len(plan.faults):
            return
        *base, fault = plan.faults
        if not base and fault.times == 1:
            if trial.record.findings:
                self.failing.add(fault)
            elif trial.went_on or (self._rest and trial.asked_stand_in):
                self.survivable.add(fault)
        if not base:
            yield from self._on_fallbacks(trial)
        if fault.traits.endless and not base:
            yield from self._piles(trial)
        if self._deepened[plan.key]:
            self._followed[plan.faults] = trial.course, trial.branches
        elif plan.reaction == "retry" and plan.faults in self._followed and self._alike:
            if self._followed[plan.faults] == (trial.course, trial.branches):
                return  # The stand-in saw nothing to ask for again.
            yield from self._under(plan, "rephrase")
        yield from self._for_ever(trial)
        if trial.asked_stand_in and self._deepened[plan.key]:
            yield from self._reactions(trial)

    def _for_ever(self, trial: Trial) -> Iterator[Plan]:
        *base, fault = trial.plan.faults
        if not trial.called_again or attempts(fault) != 1 or fault.traits.interrupts:
            return
        # A fault that takes every call of the model leaves the stand-in no turn, so one reaction will do.
        if fault.kind.fuzzing.harmless or (
            fault.address.name == MODEL and trial.plan.reaction != self._reaction
        ):
            return
        # A retry hides how a fault's variants differ, until none of the attempts gets through.
        variant = repr(fault.options) if trial.retried and not fault.traits.made_up else None
        if self._is_first(trial, "for ever", fault.name, variant):
            yield self._deepen(replace(trial.plan, faults=(*base, replace(fault, times=None))))

    def _reactions(self, trial: Trial) -> Iterator[Plan]:
        fault = trial.plan.faults[-1]
        fuzzing = fault.kind.fuzzing
        for reaction in ("follow",) if fuzzing.harmless else (*swept_reactions(), *fuzzing.reactions):
            if reaction == "rephrase" and self._alike and not self._rest:
                continue  # It comes after `retry`, if that made a difference.
            # Giving up ends the run, so nothing can build on how one kind of fault differs from another.
            if self._is_first(trial, reaction, fault.traits if reaction == "give_up" else fault.name):
                yield from self._under(trial.plan, reaction)

    def _is_first(self, trial: Trial, *sequel: object) -> bool:
        """No run that went like this one has had this sequel."""
        if self._alike is None:
            return True
        *base, fault = trial.plan.faults
        site = self._alike.get(fault.address, fault.address)
        went = (trial.branches, trial.course, trial.record.findings, fault.times)
        key = (*base, site, trial.plan.reaction, *went, *sequel)
        first = key not in self._sequels
        self._sequels.add(key)
        return first

    def _deepen(self, plan: Plan, *, first: bool = False) -> Plan:
        self._deepened.setdefault(plan.key, first)
        return plan

    def _under(self, plan: Plan, reaction: str) -> Iterator[Plan]:
        if self._improvised and reaction == "give_up":
            return  # The stand-in answers from the start, so the run would end before its fault.
        if self._rest:
            fault = plan.faults[-1]
            if reaction in ("retry", "rephrase") and not fault.kind.fuzzing.invites_retry:
                return
            reaction = _SHORT_REACTIONS.get(reaction, reaction)
        if reaction != plan.reaction:
            yield self._deepen(replace(plan, reaction=reaction))

    def _piles(self, trial: Trial) -> Iterator[Plan]:
        """A model that keeps calling a tool whose results are large."""
        loop = trial.plan.faults[0]
        for site in map(Site.parse, trial.tools):
            huge = next((fault for fault in self.faults.get(site, ()) if fault.traits.oversized), None)
            if huge and site.name not in self._piled and loop.address.number == 1:
                self._piled.add(site.name)
                huge = replace(huge, times=None)
                sizes = (size for size in _PILED_SIZES if size < huge.options.get("size", math.inf))
                for each in (huge, *(huge.with_options(size=size) for size in sizes)):
                    yield Plan((loop, each), self._reaction)

    def _on_fallbacks(self, trial: Trial) -> Iterator[Plan]:
        """The agent's own call of a tool takes another path through its code than the model's does."""
        new = [
            site
            for text, asked in trial.tools.items()
            if (site := Site.parse(text)).name not in self._clean_names
            and (site.name, asked) not in self._fallbacks
        ]
        targets = self._observe(trial.plan) if new else {}
        for site in new:
            self._fallbacks.add((site.name, trial.tools[str(site)]))
            if site in targets:
                self.targets[site], self.reached_by[site] = targets[site], trial.plan
                self.faults[site] = targets[site].faults()
                for fault in self.faults[site]:
                    yield self._deepen(replace(trial.plan, faults=(*trial.plan.faults, fault)), first=True)

    def _like(self, site: Site) -> list[Fault]:
        """The faults of the first site with this name, aimed at this one."""
        faults = next((faults for other, faults in self.faults.items() if other.name == site.name), [])
        return [replace(fault, site=str(site)) for fault in faults]

    def _probes(self) -> Iterator[Plan]:
        """Code that handles a failure did not run in the clean run, so it may differ even at a like site."""
        for site in self._rest:
            faults = self._like(site)
            wanted = "model" if site.name == MODEL else "others"
            probes = _one_of_each_kind(fault for fault in faults if fault.kind.fuzzing.probes == wanted)
            self.skipped[str(site)] = tuple(str(fault) for fault in faults if fault not in probes)
            yield from (Plan((fault,), self._reaction) for fault in probes)

    def _at_every_site(self) -> Iterator[Plan]:
        """One run for each fault, which hits every site that it can while the stand-in follows on."""
        by_kind: dict[tuple[bool, str, str], dict[Site, Fault]] = defaultdict(dict)
        for site in self.targets:
            for fault in self.faults.get(site) or self._like(site):
                if not (fault.traits.endless or fault.traits.interrupts):
                    by_kind[site.name == MODEL, fault.name, repr(fault.options)][site] = fault
        for (on_model, _, _), faults in by_kind.items():
            if on_model:
                yield Plan(tuple(faults.values()), "follow")
            else:
                firsts = {site.name: fault for site, fault in reversed(faults.items())}
                yield Plan(tuple(replace(fault, times=None) for fault in reversed(firsts.values())), "follow")


def _one_of_each_kind(faults: Iterable[Fault]) -> list[Fault]:
    first: dict[str, Fault] = {}
    for fault in faults:
        first.setdefault(fault.name, fault)
    return list(first.values())

"""Which fault is due at an attempt."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from replay.calls import Site
from replay.errors import did_you_mean
from replay.faults import Fault
from replay.faults.inject import Unfit, attempts

T = TypeVar("T")


@dataclass(eq=False, slots=True)
class _Planned:
    fault: Fault
    site: Site
    left: float
    fired: bool = False
    asked_by: object = None
    unfit: str = ""


class Schedule:
    def __init__(self, faults: Iterable[Fault]) -> None:
        self._plan = [_Planned(fault, fault.address, attempts(fault) or math.inf) for fault in faults]
        self.names = frozenset(planned.site.name for planned in self._plan)

    def fire(self, site: Site, asked_by: object, make: Callable[[Fault], T]) -> tuple[Fault, T] | None:
        """The first fault that is due and fits, with what `make` made of it.

        Calls asked for in the same reply as a fault's site may run in any order, so it spares them.
        """
        for planned in self._plan:
            if planned.left <= 0 or planned.site.name != site.name:
                continue
            sibling = asked_by is not None and asked_by is planned.asked_by
            if site != planned.site and (sibling or not planned.fired):
                continue
            try:
                made = make(planned.fault)
            except Unfit as unfit:
                planned.unfit = str(unfit)
                continue
            if not planned.fired:
                planned.fired, planned.asked_by = True, asked_by
            planned.left -= 1
            return planned.fault, made
        return None

    @property
    def fired(self) -> tuple[Fault, ...]:
        return tuple(planned.fault for planned in self._plan if planned.fired)

    def unfired(self, reached: Iterable[Site]) -> list[str]:
        """For each fault that never fired, why."""
        sites = [str(site) for site in reached]
        listing = ", ".join(sites[:30]) + (", …" if sites[30:] else "") or "none"
        reasons = []
        for planned in self._plan:
            if planned.fired:
                continue
            if planned.unfit:
                why = f"it can't happen at {planned.site}: {planned.unfit.rstrip('.')}. Choose another fault."
            elif str(planned.site) in sites:
                why = f"an earlier fault took every attempt at {planned.site}. Aim it at another site."
            else:
                why = (
                    f"the run never reached {planned.site}.{did_you_mean(str(planned.site), sites)} "
                    f"Aim it at one of this run's sites: {listing}. A tool is a site only if it is in tools=."
                )
            reasons.append(f"The fault {planned.fault} never fired: {why}")
        return reasons

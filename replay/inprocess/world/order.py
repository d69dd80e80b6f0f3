"""The order in which parallel work ended: noted in every run, stored if there was a race, and given back.

Computing takes no virtual time, so durations alone would put parallel work in another order than it had. A
*step* is what other threads and tasks may see the end of: a call, a pool's job, or an item put in a queue.
This file keeps the books. `steps.py` does the waiting, and holds the clock's lock while it uses them.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

_SLACK_S = 0.05
"""By how much rounding in the recorded durations may put virtual time ahead of the recording."""
_MOST_OTHER_STEPS = 2000
"""Of those that are not calls. A pool may be given millions of jobs."""


class _End(NamedTuple):
    at_s: float
    lineage: int
    began: int
    """The tick at which the step began."""
    tick: int


class Order:
    def __init__(self, stored: list[Any]) -> None:
        due = {pair[0]: pair[1] / 1e6 for pair in stored if _is_step(pair)}
        self._due_s: list[float] = list(due.values())
        self._ranks = {name: rank for rank, name in enumerate(due)}
        self.is_recorded = bool(due)
        self._next = 0
        """The rank of the first step that is still expected."""
        self._over: set[int] = set()
        self._slack_s = _SLACK_S
        self._ahead_s = 0.0
        """How far faults have put this run behind the recording's times."""
        self.held: dict[int, Callable[[], None]] = {}
        """By rank, what wakes each step that waits for those before it."""

        self.is_noted = True
        """False in a replay that has no order to keep, and will store none."""
        self.tick = 0
        """Counts the ends that were noted."""
        self.callers: set[int] = set()
        """The lineages that have made a call."""
        self._ends: dict[str, _End] = {}
        self._tries: Counter[str] = Counter()
        self._births: dict[int, tuple[int, int]] = {}
        """By lineage: its parent, and the tick at which it was started."""
        self._others = 0

    # Names

    def name_call(self, site: str, lineage: int) -> str:
        self.callers.add(lineage)
        return self._numbered(site)

    def name_other(self, kind: str, lineage: int) -> str | None:
        """None once there have been too many."""
        name = self._numbered(f"{kind}:{lineage:08x}")
        self._others += 1
        return name if name in self._ranks or self._others <= _MOST_OTHER_STEPS else None

    def _numbered(self, name: str) -> str:
        count = self._tries[name] = self._tries[name] + 1
        return name if count == 1 else f"{name} {count}"

    # This run's order

    def born(self, lineage: int, parent: int) -> None:
        self._births[lineage] = parent, self.tick

    def parent_of(self, lineage: int) -> int:
        return self._births.get(lineage, (0, 0))[0]

    def note(self, name: str, lineage: int, began: int, at_s: float) -> None:
        """A step that is noted again, as a stream is at each piece, ended only then."""
        self.tick += 1
        self._ends.pop(name, None)
        self._ends[name] = _End(at_s, lineage, began, self.tick)

    def to_store(self) -> list[list[Any]]:
        """Empty if no two steps could have ended the other way round."""
        ends = list(self._ends.values())
        if not any(map(self._raced, ends, ends[1:])):
            return []
        return [[name, round(end.at_s * 1e6)] for name, end in self._ends.items()]

    def _raced(self, first: _End, second: _End) -> bool:
        if second.began < first.tick:
            return True
        if first.lineage == second.lineage:
            return False
        # Where their ancestries part, the second's side was under way. A parent is taken to have waited.
        shared = self._ancestry(first.lineage)
        own = [born for lineage, born in self._ancestry(second.lineage).items() if lineage not in shared]
        return bool(own) and own[-1] < first.tick

    def _ancestry(self, lineage: int) -> dict[int, int]:
        """Itself and those that started it, each with the tick of its birth."""
        found: dict[int, int] = {}
        while lineage and lineage not in found:
            parent, found[lineage] = self._births.get(lineage, (0, 0))
            lineage = parent
        return found

    # The recorded order

    def rank_of(self, name: str) -> int | None:
        """None for a step that was not recorded, or is no longer expected."""
        rank = self._ranks.get(name, -1)
        return None if rank < self._next or rank in self._over else rank

    def is_next(self, rank: int) -> bool:
        return rank <= self._next

    def due_s(self, rank: int) -> float:
        """When it ended in the recording."""
        return self._due_s[rank]

    def latest_s(self, rank: int) -> float:
        """By this time every step before it has ended, if it is ever going to."""
        return self._due_s[rank] + self._ahead_s + self._slack_s

    def passed(self, rank: int, at_s: float) -> None:
        self._ahead_s = max(self._ahead_s, at_s - self._due_s[rank])
        self.drop(rank)

    def drop(self, rank: int) -> None:
        """Nothing is to wait for this step any more."""
        self._over.add(rank)
        self._expect(self._next)

    def give_up_before(self, rank: int) -> None:
        """This step's time is up. The earliest of those that wait goes next."""
        self._expect(min([rank, *self.held]))

    def loosen(self) -> None:
        """From now durations decide, and the recorded order only settles ties."""
        self._slack_s = -math.inf
        self._wake_all()

    def abandon(self) -> None:
        self._next = len(self._due_s)
        self._wake_all()

    def _wake_all(self) -> None:
        for _, wake in sorted(self.held.items()):
            wake()

    def _expect(self, rank: int) -> None:
        self._next = max(self._next, rank)
        while self._next in self._over:
            self._next += 1
        if wake := self.held.get(self._next):
            wake()


def _is_step(pair: Any) -> bool:
    """A cassette may have been edited by hand."""
    match pair:
        case [str(), int(at_us)]:
            return 0 <= at_us < 2**53
    return False

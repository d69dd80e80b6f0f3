"""Which of a call's recorded counterparts a run has yet to play."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import TypeVar

from replay.calls import Site
from replay.matching.recording import RecordedHttp, RecordedTool

Recorded = TypeVar("Recorded", RecordedHttp, RecordedTool)

_FEW = 8


class Unplayed:
    """It remembers how far each long list is played, so a thousand equal calls are not each a search."""

    def __init__(self, played: Container[RecordedHttp | RecordedTool]) -> None:
        self._played = played
        self._starts: dict[int, tuple[object, int]] = {}
        """By a list's id: the list, which keeps that id its own, and where its unplayed calls begin."""

    def choose(self, items: Sequence[Recorded], site: Site | None) -> Recorded | None:
        """Of the clean run's: the one at this site, else the first."""
        left = self._of(items)
        first = next(left, None)
        if first is None or site in (None, first.site):
            return first
        return next((item for item in left if item.site == site), first)

    def _of(self, items: Sequence[Recorded]) -> Iterator[Recorded]:
        start = 0
        if len(items) > _FEW:
            start = self._starts.get(id(items), (items, 0))[1]
            while start < len(items) and items[start] in self._played:
                start += 1
            self._starts[id(items)] = items, start
        rest = (items[at] for at in range(start, len(items)))
        return (item for item in rest if item.branch is None and item not in self._played)

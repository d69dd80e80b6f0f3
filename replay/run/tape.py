"""The calls of a live run on their way to the cassette, and the order in which they are kept."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace
from itertools import count, groupby

from replay.calls import Site
from replay.cassette import values
from replay.cassette.entries import Entry, HttpEntry, Readings, ToolEntry
from replay.cassette.requests import body_of
from replay.cassette.store import Writer
from replay.trace.events import Call


@dataclass(eq=False, slots=True)
class Slot:
    """A call's place, taken when it begins."""

    began: int
    event: Call | None = None
    asked: int | None = None
    """For a tool, its rank among all that the model asked for."""
    ended: float = math.inf
    entry: Entry | None = None


class Tape:
    def __init__(self, writer: Writer, *, journal: bool = True) -> None:
        self.writer = writer
        self.live_calls = 0
        self.arguments = values.RecordedArguments()
        self._journal = journal
        self._slots: list[Slot] = []
        self._ticks = count()

    def begin(self, event: Call | None = None, asked: int | None = None) -> Slot:
        slot = Slot(next(self._ticks), event, asked)
        self._slots.append(slot)
        return slot

    def keep(self, slot: Slot, entry: Entry) -> None:
        """For a call that is on disk already."""
        slot.entry, slot.ended = entry, next(self._ticks)

    def add(self, slot: Slot, entry: Entry, readings: Readings) -> None:
        self.keep(slot, entry)
        self.live_calls += 1
        if self._journal:
            self.writer.append(entry, readings)

    def entries(self, *, renumber: bool = True) -> tuple[Entry, ...]:
        """In an order that doesn't depend on which of two concurrent calls won the race.

        The trace's sites are changed with the entries', so that it agrees with every replay.
        """
        slots = [slot for slot in self._slots if slot.entry]
        ordered: list[Slot] = []
        for _, group in groupby(_by_content(slots), key=lambda slot: slot.asked is not None):
            ordered += sorted(group, key=lambda slot: slot.asked or 0)
        if renumber:
            _renumber(ordered)
        return tuple(self.arguments.settled(slot.entry) for slot in ordered if slot.entry)


def _by_content(slots: list[Slot]) -> list[Slot]:
    """Sorts each group of HTTP calls that overlapped in time. Every other call keeps its place."""
    groups: list[list[Slot]] = []
    busy_until = -math.inf
    for slot in slots:
        if isinstance(slot.entry, HttpEntry):
            if slot.began > busy_until:
                groups.append([])
            groups[-1].append(slot)
            busy_until = max(busy_until, slot.ended)
    ordered = (slot for group in groups for slot in (sorted(group, key=_content) if group[1:] else group))
    return [next(ordered) if isinstance(slot.entry, HttpEntry) else slot for slot in slots]


def _content(slot: Slot) -> tuple[int, str, bytes]:
    assert isinstance(slot.entry, HttpEntry)
    request = slot.entry.request
    return request.length, request.url, body_of(request)


def _renumber(slots: list[Slot]) -> None:
    counts: Counter[str] = Counter()
    sites: dict[Site, Site] = {}
    for slot in slots:
        if isinstance(slot.entry, HttpEntry) and slot.event:
            old = slot.event.address
            if old not in sites:
                counts[old.name] += 1
                sites[old] = Site(old.name, counts[old.name])
            slot.event.address = sites[old]
            slot.entry = replace(slot.entry, site=sites[old])


def appended(first: tuple[Entry, ...], rest: list[Entry]) -> tuple[Entry, ...]:
    """`rest` after `first`, with its sites numbered on from there."""
    highest: Counter[str] = Counter()
    for entry in first:
        if isinstance(entry, HttpEntry | ToolEntry) and entry.site:
            highest[entry.site.name] = max(highest[entry.site.name], entry.site.number)
    sites: dict[Site, Site] = {}
    result = list(first)
    for entry in rest:
        if isinstance(entry, HttpEntry | ToolEntry) and (old := entry.site):
            if old not in sites:
                highest[old.name] += 1
                sites[old] = Site(old.name, highest[old.name])
            entry = replace(entry, site=sites[old])
        result.append(entry)
    return tuple(result)

"""The calls of a live run on their way to the cassette, and the order in which they are kept."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace
from itertools import count, groupby
from typing import Protocol

from replay import values
from replay.calls import HttpRequest, Site
from replay.cassette.entries import ORDER, Entry, HttpEntry, Readings, StoredRequest, ToolEntry
from replay.cassette.requests import body_of


class Journal(Protocol):
    """Where calls are made safe as they end."""

    def store_request(self, request: HttpRequest, *, exact: bool, digest: bytes = b"") -> StoredRequest: ...

    def append(self, entry: Entry, readings: Readings | None = None) -> None: ...


@dataclass(eq=False, slots=True)
class Slot:
    """A call's place, taken when it begins."""

    began: int
    event: int | None = None
    """Its place in the trace."""
    asked: int | None = None
    """For a tool, its rank among all that the model asked for."""
    site: Site | None = None
    """For an HTTP call, the site that it has in this run."""
    ended: float = math.inf
    entry: Entry | None = None


class Draft:
    def __init__(self, journal: Journal, *, appends: bool = True) -> None:
        self.store_request = journal.store_request
        self.live_calls = 0
        self.arguments = values.RecordedArguments()
        self._journal = journal if appends else None
        self._slots: list[Slot] = []
        self._ticks = count()

    def begin(self, event: int | None = None, asked: int | None = None, site: Site | None = None) -> Slot:
        slot = Slot(next(self._ticks), event, asked, site)
        self._slots.append(slot)
        return slot

    def keep(self, slot: Slot, entry: Entry) -> None:
        """For a call that is on disk already."""
        slot.entry, slot.ended = entry, next(self._ticks)

    def add(self, slot: Slot, entry: Entry, readings: Readings) -> None:
        self.keep(slot, entry)
        self.live_calls += 1
        if self._journal:
            self._journal.append(entry, readings)

    def entries(self, *, renumber: bool = True) -> tuple[Entry, ...]:
        """In an order that doesn't depend on which of two concurrent calls won the race."""
        slots = [slot for slot in self._slots if slot.entry]
        ordered: list[Slot] = []
        for _, group in groupby(_by_content(slots), key=lambda slot: slot.asked is not None):
            ordered += sorted(group, key=lambda slot: slot.asked or 0)
        if renumber:
            _renumber(ordered)
        return tuple(self._settled(slot.entry) for slot in ordered if slot.entry)

    def _settled(self, entry: Entry) -> Entry:
        if isinstance(entry, ToolEntry):
            return replace(entry, arguments=self.arguments.settled(entry.arguments))
        return entry

    def sites(self) -> dict[int, Site]:
        """By their place in the trace, the sites of its HTTP calls, as `entries` has numbered them."""
        return {
            slot.event: slot.entry.site
            for slot in self._slots
            if slot.event is not None and isinstance(slot.entry, HttpEntry) and slot.entry.site
        }

    def renumbered(self, readings: Readings) -> Readings:
        """With the order of ends naming each HTTP call by the site that `entries` has given it."""
        new = {
            str(slot.site): str(slot.entry.site)
            for slot in self._slots
            if slot.site and isinstance(slot.entry, HttpEntry)
        }
        order = []
        for name, at_us in readings.get(ORDER, ()):
            site, space, attempt = name.partition(" ")
            order.append([new.get(site, site) + space + attempt, at_us])
        return {**readings, ORDER: order} if order else readings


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
        if isinstance(slot.entry, HttpEntry) and (old := slot.site):
            if old not in sites:
                counts[old.name] += 1
                sites[old] = Site(old.name, counts[old.name])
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

"""Which earlier tool results still hold while a run is recorded again."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from replay import values
from replay.calls import Hangs, ToolInfo, Value
from replay.cassette.entries import Entry, ToolEntry
from replay.errors import CassetteError, UsageError
from replay.matching import find
from replay.matching.compare import Comparison, identical
from replay.matching.recording import RecordedTool

_WRITES = ("write", "dangerous")


class Reuse:
    """The calls that were really made before, in their order. Each answers one call of this run at most.

    A result is kept only while the tool's code is the same. A write's is then always kept, so that the write
    is made once. Any other may show an older state, so it must be later than this run's writes.
    """

    def __init__(self, finished: Sequence[Entry] = (), unfinished: Sequence[Entry] = ()) -> None:
        self._order = {id(entry): place for place, entry in enumerate((*finished, *unfinished))}
        self._finished = len(finished)
        self._unused: dict[str, list[RecordedTool]] = {}
        for entry in (*finished, *unfinished):
            if isinstance(entry, ToolEntry):
                item = RecordedTool(entry.site, None, entry.arguments, entry.use_id, entry)
                self._unused.setdefault(entry.site.name, []).append(item)
        self._last_write = self._last_undeclared = -math.inf
        """Where this run's latest one stands in the order. One that has just run stands after all."""

    def take(
        self, info: ToolInfo, code: str, arguments: Value, comparison: Callable[[], Comparison]
    ) -> RecordedTool | None:
        unused = self._unused.get(info.name, [])
        # Calls mostly come in their earlier order, which spares a search.
        for candidates in ([item for item in unused[:1] if identical(item.arguments, arguments)], unused):
            for item in find.same_arguments(candidates, arguments, comparison):
                assert item.entry is not None
                if self._holds(info, code, item.entry):
                    self._use(info, item.entry)
                    return item
        return None

    def allows(self, info: ToolInfo, entry: ToolEntry | None) -> bool:
        """Whether `extend` serves a call of its cassette, as it does until a write really runs.

        `entry` is None for a result that only the model's traffic holds.
        """
        if self._last_write == math.inf and info.kind == "tool" and info.effect not in _WRITES:
            return False
        if entry is None:
            return not self._unused.get(info.name)
        if self._order[id(entry)] >= self._finished:
            return False
        if info.effect not in _WRITES and not _can_be_rebuilt(entry):
            return False
        self._use(info, entry)
        return True

    def ran(self, info: ToolInfo) -> None:
        self._note(info, math.inf)

    def _holds(self, info: ToolInfo, code: str, entry: ToolEntry) -> bool:
        place = self._order[id(entry)]
        # Where the code can't be compared, only a tool that is safe to repeat runs again.
        if entry.code != code if entry.code and code else info.effect == "read":
            return False
        if place >= self._finished and isinstance(values.decode_outcome_loosely(entry.outcome), Hangs):
            if info.effect in _WRITES:
                raise UsageError(
                    f"The last recording was interrupted while {entry.site} ran, so that write may have "
                    "taken effect. It was not made again. See whether it did; to make it after all, record "
                    "with --all --fresh-tools --allow-writes, or in mode 'record'."
                )
            return False
        if not _can_be_rebuilt(entry):
            return False
        if info.kind == "approval" or info.effect in _WRITES:
            return True
        # Tools with no declared effect may run in parallel, so the order among them counts for nothing.
        ordered = info.effect == "read" or self._last_undeclared == math.inf
        return place > self._last_write and (place > self._last_undeclared or not ordered)

    def _use(self, info: ToolInfo, entry: ToolEntry) -> None:
        unused = self._unused[info.name]
        if (at := next((at for at, item in enumerate(unused) if item.entry is entry), None)) is not None:
            del unused[at]
        self._note(info, self._order[id(entry)])

    def _note(self, info: ToolInfo, place: float) -> None:
        if info.effect in _WRITES:
            self._last_write = max(self._last_write, place)
        elif info.effect is None and info.kind == "tool":
            self._last_undeclared = max(self._last_undeclared, place)


def _can_be_rebuilt(entry: ToolEntry) -> bool:
    """Its class may have changed, in a module that the tool's code doesn't name."""
    try:
        values.decode_outcome(entry.outcome)
    except CassetteError:
        return False
    return True

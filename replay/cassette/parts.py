"""JSON request bodies in memory, built from parts that many requests share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from replay.cassette import exact_json
from replay.cassette.limits import Unusable
from replay.errors import CassetteError
from replay.wire import HISTORY_KEYS

_UNREAD: Any = object()


class Part:
    """One message, system prompt or tool list: JSON text that is parsed when it is first needed."""

    __slots__ = ("_file", "_value", "text")

    def __init__(self, text: bytes, file: str = "") -> None:
        self.text = text
        self._file = file
        self._value = _UNREAD

    def value(self) -> Any:
        if self._value is _UNREAD:
            try:
                self._value = exact_json.plain(exact_json.loads(self.text))
            except (ValueError, RecursionError, Unusable):
                raise CassetteError(
                    f"{self._file} is damaged: a part of a request is not JSON, or is nested too deeply. "
                    "Restore it from version control, or delete it and record it again."
                ) from None
        return self._value


class Link:
    """A history: an earlier history and one more item. Histories that begin alike share their links."""

    __slots__ = ("before", "length", "part")

    def __init__(self, before: Link | None, part: Part) -> None:
        self.before = before
        self.part = part
        self.length: int = before.length + 1 if before else 1


class Histories:
    """Turns links into lists. It remembers the last list, since the next one mostly extends it."""

    __slots__ = ("_last",)

    def __init__(self) -> None:
        self._last: tuple[Link | None, list[Any]] = (None, [])

    def items(self, end: Link) -> list[Any]:
        known, known_items = self._last
        added = []
        link: Link | None = end
        while link is not None and link is not known:
            added.append(link.part.value())
            link = link.before
        added.reverse()
        items = added if link is None else known_items + added
        self._last = (end, items)
        return items.copy()


@dataclass(frozen=True, slots=True, eq=False)
class SharedBody:
    """A JSON object, to be used as `StoredRequest.load_json`."""

    fields: dict[str, Any]
    """Each is a Part, a Link, or a small value that is not worth sharing."""
    histories: Histories

    def __call__(self) -> dict[str, Any]:
        body = self.fields.copy()
        for key, field in body.items():
            if type(field) is Part:
                body[key] = field.value()
            elif type(field) is Link:
                body[key] = self.histories.items(field)
        return body

    @property
    def length(self) -> int:
        for key in HISTORY_KEYS:
            field = self.fields.get(key)
            if type(field) is Link:
                return field.length
        return 0


@dataclass(frozen=True, slots=True, eq=False)
class WholeBody:
    """A JSON list, to be used as `StoredRequest.load_json`."""

    part: Part

    def __call__(self) -> Any:
        return self.part.value()

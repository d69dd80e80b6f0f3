"""A trace as plain data, and back. It is what JSON and pickle hold.

    {"replay_trace": 1, "trace": {...}, "events": [...], "shared": [...]}

A dataclass of ours is `{"is": its name, ...its fields}`, so a new field needs no code. A tuple is a list.
Any other value is `{"value": ...}`, as a cassette stores it. Each request repeats the history
before it, so messages and tool definitions stand once, in `shared`.

All of it is redacted on the way out, since the redactor knows the run's secrets and can't go along.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import orjson

from replay import calls, config, values
from replay.calls import Message, Site, ToolInfo, ToolSpec
from replay.errors import UsageError
from replay.trace import events, failures, history
from replay.trace.events import Call, ToolCall, Turn
from replay.trace.failures import Failure
from replay.trace.history import HarnessData, History
from replay.values.encoding import Encoder

_VERSION = 1
_READER = "read_"
"""A field with this prefix holds a function that gives its value on first use."""
_LEFT_BEHIND = {
    ToolInfo: ("source", "returns", "raises"),
    HarnessData: ("scrub", "scrub_data"),
    Turn: ("returned",),
}
"""Code and objects of the process that ran. No check reads them."""


def to_data(trace: History) -> dict[str, Any]:
    writer = _Writer(trace)
    written = [writer.fields(event) for event in trace.events]
    rest = {name: item for name, item in vars(trace).items() if name not in ("events", "_ordered")}
    return {
        "replay_trace": _VERSION,
        "trace": {name: writer.write(item) for name, item in rest.items()},
        "events": written,
        "shared": writer.shared,
    }


def fill(trace: History, data: Any) -> None:
    """Gives an empty trace what `to_data` made of another."""
    if not isinstance(data, dict) or "replay_trace" not in data:
        raise UsageError("This is not a stored trace. Give what replay.experimental.dump_trace returned.")
    if data["replay_trace"] != _VERSION:
        raise UsageError("This trace was stored by another release of replay. Run it and store it again.")
    try:
        reader = _Reader(trace, data["shared"])
        for event in data["events"]:
            trace.events.append(reader.read(event))
        for name in data["trace"].keys() & vars(trace).keys():
            setattr(trace, name, reader.read(data["trace"][name]))
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise UsageError(f"This stored trace is damaged ({error!r:.200}). Store it again.") from None


@functools.cache
def _classes() -> dict[str, type]:
    """Nothing else is ever built from a name in the data."""
    found = (item for module in (calls, config, events, failures, history) for item in vars(module).values())
    return {
        item.__name__: item for item in found if isinstance(item, type) and dataclasses.is_dataclass(item)
    }


def _is_ours(item: object) -> bool:
    return _classes().get(type(item).__name__) is type(item)


class _Writer:
    def __init__(self, trace: History) -> None:
        self.shared: list[Any] = []
        self._numbers: dict[bytes, int] = {}
        self._failures: dict[int, tuple[Failure, dict[str, int]]] = {}
        self._places = {event: place for place, event in enumerate(trace.events)}
        self._scrub_text = functools.cache(trace.harness.scrub)
        self._scrub_data = trace.harness.scrub_data

    def write(self, item: Any) -> Any:
        if type(item) is Site:
            return {"site": [*item]}
        if type(item) is tuple:
            return [self.write(part) for part in item]
        if isinstance(item, Call) and item in self._places:
            return {"event": self._places[item]}
        if type(item) is Failure:  # One may be the cause of many.
            if id(item) not in self._failures:
                self._failures[id(item)] = item, self._share(self.fields(item))
            return self._failures[id(item)][1]
        if _is_ours(item):
            return self._share(self.fields(item)) if type(item) in (Message, ToolSpec) else self.fields(item)
        if type(item) is list and any(map(_is_ours, item)):
            return {"list": [self.write(part) for part in item]}
        if type(item) is dict and any(map(_is_ours, item.values())):
            return {"dict": {name: self.write(part) for name, part in item.items()}}
        if type(item) is str:
            stored = Encoder("salvage").value(self._scrub_text(item), 0)
        elif item is None or type(item) in (bool, int, float):
            stored = Encoder("salvage").value(item, 0)
        else:
            stored = self._scrub_data(Encoder("salvage").value(item, 0))
        return {"value": stored} if isinstance(stored, dict | list) else stored

    def fields(self, item: Any) -> dict[str, Any]:
        written: dict[str, Any] = {"is": type(item).__name__}
        for field in dataclasses.fields(item):
            if field.name not in _LEFT_BEHIND.get(type(item), ()):
                part = getattr(item, field.name)
                written[field.name] = self.write(part() if field.name.startswith(_READER) else part)
        if isinstance(item, ToolCall) and item.position is not None:
            written["use"] = {"use": item.position}
        return written

    def _share(self, written: dict[str, Any]) -> dict[str, int]:
        number = self._numbers.setdefault(orjson.dumps(written), len(self.shared))
        if number == len(self.shared):
            self.shared.append(written)
        return {"shared": number}


class _Reader:
    def __init__(self, trace: History, shared: list[Any]) -> None:
        self._events = trace.events
        self._shared: list[Any] = []
        for item in shared:
            self._shared.append(self.read(item))

    def read(self, item: Any) -> Any:
        match item:
            case list():
                return tuple(map(self.read, item))
            case {"is": name}:
                return self._build(_classes()[name], item)
            case {"value": stored}:
                return values.decode_loosely(stored)
            case {"shared": number}:
                return self._shared[number]
            case {"event": place}:
                return self._events[place]
            case {"site": [name, number]}:
                return Site(name, number)
            case {"list": parts}:
                return [self.read(part) for part in parts]
            case {"dict": parts}:
                return {name: self.read(part) for name, part in parts.items()}
        return item

    def _build(self, cls: type, written: dict[str, Any]) -> Any:
        given = {name: self.read(part) for name, part in written.items() if name != "is"}
        if cls is ToolCall and isinstance(given["use"], dict):
            given["use"] = given["asked_by"].reply.tool_uses[given["use"]["use"]]
        return cls(
            **{name: _giving(part) if name.startswith(_READER) else part for name, part in given.items()}
        )


def _giving(value: object) -> Callable[[], object]:
    return lambda: value

"""What plain data is, what the walks to and from it offer, and how much of it is copied at C speed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

import msgpack
import orjson

from replay.calls import Value

TAG = "$replay"
HANDLE = {TAG: "handle"}
"""Stands where a container among the arguments held a handle. It names no class: a test may pass a fake."""

MAX_DEPTH = 200
"""Levels of the stored form. The rest of what orjson can write is left for the record around it."""
BULK_ITEMS = 16
"""A smaller container is quicker to walk, above all when it holds one huge string."""
SMALLEST_INT, LARGEST_INT = -(2**63), 2**64 - 1

_ORJSON_DEPTH = 254
_QUOTED_TAG = orjson.dumps(TAG)


class Writer(Protocol):
    """The encoder, as seen by the code that stores one kind of value and hands its parts back."""

    error_text: str

    def value(self, value: Any, depth: int) -> Value: ...

    def items(self, items: Any, depth: int) -> list[Value]: ...

    def attributes(self, state: Mapping[str, Any], depth: int) -> dict[str, Value]: ...

    def container(self, value: Any, cls: type, depth: int) -> Value | None: ...

    def label(self, cls: type) -> dict[str, Value]: ...


class Reader(Protocol):
    """The decoder, likewise."""

    def value(self, stored: Value) -> Any: ...

    def part(self, stored: Value, expected: type) -> Any: ...

    def loosely(self) -> Reader: ...

    def afresh(self) -> Reader: ...


def copy_if_plain(value: Any, depth: int) -> Value | None:
    """A copy of a list or a dict that is its own stored form, else None."""
    # orjson has a fixed limit on depth; padding makes it enforce ours.
    padding = _ORJSON_DEPTH - MAX_DEPTH + depth
    padded = value
    for _ in range(padding):
        padded = [padded]
    try:
        # Each refuses what the other lets by: tuples, enums and subclasses; bytes and keys that aren't text.
        msgpack.packb(value, strict_types=True)
        data = orjson.dumps(padded)
    except (TypeError, ValueError, OverflowError, BufferError):
        return None
    if _holds_tag(data):
        return None
    copy = orjson.loads(memoryview(data)[padding:-padding])
    # NaN and the infinities were written as null.
    return copy if copy == value else None


def copy_if_untagged(value: Value) -> Any | None:
    """A copy of a stored list or dict in which nothing needs rebuilding, else None."""
    try:
        data = orjson.dumps(value)
    except TypeError:
        return None
    return None if _holds_tag(data) else orjson.loads(data)


def _holds_tag(data: bytes) -> bool:
    return b"$" in data and _QUOTED_TAG in data

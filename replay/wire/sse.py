"""Server-sent events, read as the SDKs read them, and written. It knows no provider."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from replay.wire.payloads import Json, dump

_MOST_PIECES = 8
_FEWEST_PIECES = 3
_PIECE_CHARS = 16


class Event(NamedTuple):
    name: str
    """Empty without an `event:` line."""
    data: bytes
    raw: bytes
    """As it was sent, with any comments before it and the blank line after it."""


def parse(body: bytes) -> Iterator[Event]:
    """An event counts only once its blank line has come, so an unfinished last one is left out."""
    name = b""
    data: list[bytes] = []
    start = position = 3 if body.startswith(b"\xef\xbb\xbf") else 0
    for whole_line in body[start:].splitlines(keepends=True):
        position += len(whole_line)
        line = whole_line.rstrip(b"\r\n")
        if line:
            field, _, value = line.partition(b":")
            if field == b"data":
                data.append(value.removeprefix(b" "))
            elif field == b"event":
                name = value.removeprefix(b" ")
        elif name or data:
            yield Event(name.decode("utf-8", "replace"), b"\n".join(data), body[start:position])
            name, data, start = b"", [], position


def named(payload: Json) -> bytes:
    """An event that is named after its payload's `type`."""
    return b"event: %b\ndata: %b\n\n" % (payload["type"].encode(), dump(payload))


def unnamed(payload: Json) -> bytes:
    return b"data: %b\n\n" % dump(payload)


def pieces(text: str) -> list[str]:
    """Text as deltas: enough to break a stream between them, and few enough to be parsed quickly."""
    count = min(_MOST_PIECES, max(_FEWEST_PIECES, len(text) // _PIECE_CHARS))
    size = max(1, -(-len(text) // count))
    return [text[start : start + size] for start in range(0, len(text), size)]

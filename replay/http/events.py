"""Streams of events, read as the SDKs read them, and written: server-sent events and AWS's binary frames."""

from __future__ import annotations

import re
import struct
import zlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

SSE = "text/event-stream"
AWS_FRAMES = "application/vnd.amazon.eventstream"

_BOM = b"\xef\xbb\xbf"
_OPENS_SSE = re.compile(rb"(?:\xef\xbb\xbf)?(?:[\r\n]|(?::|id:|retry:)[^\r\n]*+)*+(?:event|data):")
_SSE_END = re.compile(rb"(?>\r\n|\r|\n){2,}+")
_PRELUDE = struct.Struct(">III")
"""A frame's size, the size of its headers, and a checksum of those two."""
_CHECKSUM_BYTES = 4
_BYTES, _STRING = 6, 7
_FIXED_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
"""The size of a header's value, by its type."""


class Event(NamedTuple):
    name: str
    """Empty if it has none."""
    data: bytes
    raw: bytes
    """As it was sent: a whole frame, or lines with any comments before them and the blank line after."""


def stream_type(body: bytes) -> str | None:
    """`SSE` or `AWS_FRAMES`, by how the body opens."""
    if _OPENS_SSE.match(body):
        return SSE
    return AWS_FRAMES if _has_prelude(body, 0) else None


# Server-sent events


def read_sse(body: bytes) -> Iterator[Event]:
    """An event counts only once its blank line has come, so an unfinished last one is left out."""
    name = b""
    data: list[bytes] = []
    start = position = len(_BOM) if body.startswith(_BOM) else 0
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


def split_sse(body: bytes) -> list[bytes]:
    """The body as a server would send it, cut after each blank line. No byte is lost."""
    ends = [match.end() for match in _SSE_END.finditer(body)]
    return [body[start:end] for start, end in zip([0, *ends], [*ends, len(body)], strict=True)]


def write_sse(data: bytes, name: str = "") -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), data) if name else b"data: %b\n\n" % data


# AWS's frames


def read_frames(body: bytes) -> Iterator[Event]:
    """The whole frames that the body opens with, each named after its type of event, exception or error."""
    start = 0
    while _has_prelude(body, start):
        size_bytes, header_bytes, _ = _PRELUDE.unpack_from(body, start)
        raw, middle = body[start : start + size_bytes], _PRELUDE.size + header_bytes
        if not middle + _CHECKSUM_BYTES <= size_bytes == len(raw):
            return
        headers = dict(_text_headers(raw[_PRELUDE.size : middle]))
        name = headers.get(b":event-type") or headers.get(b":exception-type") or headers.get(b":error-code")
        yield Event((name or b"").decode("utf-8", "replace"), raw[middle:-_CHECKSUM_BYTES], raw)
        start += size_bytes


def is_damaged(frame: Event) -> bool:
    return zlib.crc32(frame.raw[:-_CHECKSUM_BYTES]) != int.from_bytes(frame.raw[-_CHECKSUM_BYTES:])


def write_frame(data: bytes, headers: Mapping[str, str]) -> bytes:
    pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
    block = [
        b"%c%b%c%b%b" % (len(name), name, _STRING, len(value).to_bytes(2), value) for name, value in pairs
    ]
    return _frame(b"".join(block), data)


def with_data(frame: Event, data: bytes) -> bytes:
    """That frame around other data, with its lengths and checksums made good."""
    return _frame(frame.raw[_PRELUDE.size : -len(frame.data) - _CHECKSUM_BYTES], data)


def _frame(headers: bytes, data: bytes) -> bytes:
    lengths = struct.pack(">II", _PRELUDE.size + len(headers) + len(data) + _CHECKSUM_BYTES, len(headers))
    content = lengths + zlib.crc32(lengths).to_bytes(4) + headers + data
    return content + zlib.crc32(content).to_bytes(4)


def _has_prelude(body: bytes, start: int) -> bool:
    prelude = body[start : start + _PRELUDE.size]
    return len(prelude) == _PRELUDE.size and zlib.crc32(prelude[:8]) == int.from_bytes(prelude[8:])


def _text_headers(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    start = 0
    while start < len(block) and (type_at := start + 1 + block[start]) < len(block):
        value_type = block[type_at]
        if value_type in (_BYTES, _STRING):
            end = type_at + 3 + int.from_bytes(block[type_at + 1 : type_at + 3])
            yield block[start + 1 : type_at], block[type_at + 3 : end]
        else:
            end = type_at + 1 + _FIXED_BYTES.get(value_type, len(block))
        start = end

"""Secrets in AWS's binary event stream, whose frames hold lengths and checksums that an edit would break."""

from __future__ import annotations

import base64
import re
import struct
import zlib
from typing import NamedTuple

from replay.redaction.edits import Edit, apply_to_bytes, as_text, in_bytes, spread
from replay.redaction.scanner import Scanner
from replay.redaction.streams import in_stream

_PRELUDE = struct.Struct(">III")
_CHECKSUM_BYTES = 4
_WRAPPED = re.compile(rb'\{\s*"bytes":\s*"((?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?)"')
"""Bedrock's InvokeModel sends the model's own event in base64."""
_DATA = b"data: "


class _Frame(NamedTuple):
    start: int
    end: int
    headers: bytes
    payload: bytes


def frame(headers: bytes, payload: bytes) -> bytes:
    lengths = struct.pack(">II", _PRELUDE.size + len(headers) + len(payload) + _CHECKSUM_BYTES, len(headers))
    data = lengths + zlib.crc32(lengths).to_bytes(4) + headers + payload
    return data + zlib.crc32(data).to_bytes(4)


def in_frames(body: bytes, scanner: Scanner) -> tuple[list[Edit], int]:
    """Edits that replace whole frames, and where the whole frames end: 0 if this is no such stream."""
    frames = _frames(body)
    if not frames:
        return [], 0
    events = [_event(item.payload) for item in frames]
    lines = [_DATA + event + b"\n" for event in events]
    text = as_text(b"".join(lines))
    edits = []
    for number, own in spread(in_bytes(text, in_stream(text, scanner)), [*map(len, lines)]).items():
        start, end, headers, payload = frames[number]
        event = apply_to_bytes(lines[number], own).removeprefix(_DATA).removesuffix(b"\n")
        if wrapped := _WRAPPED.match(payload):
            event = payload[: wrapped.start(1)] + base64.b64encode(event) + payload[wrapped.end(1) :]
        edits.append(Edit(start, end, as_text(frame(headers, event))))
    return edits, frames[-1].end


def _event(payload: bytes) -> bytes:
    wrapped = _WRAPPED.match(payload)
    return base64.b64decode(wrapped[1]) if wrapped else payload


def _frames(body: bytes) -> list[_Frame]:
    frames, start = [], 0
    while start + _PRELUDE.size <= len(body):
        size_bytes, header_bytes, checksum = _PRELUDE.unpack_from(body, start)
        end, middle = start + size_bytes, start + _PRELUDE.size + header_bytes
        if zlib.crc32(body[start : start + 8]) != checksum or not middle + _CHECKSUM_BYTES <= end <= len(
            body
        ):
            break
        headers, payload = body[start + _PRELUDE.size : middle], body[middle : end - _CHECKSUM_BYTES]
        frames.append(_Frame(start, end, headers, payload))
        start = end
    return frames

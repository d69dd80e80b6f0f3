"""Secrets in AWS's binary event stream, whose frames hold lengths and checksums that an edit would break."""

from __future__ import annotations

import base64
import re
from itertools import accumulate

from replay.http.events import read_frames, with_data
from replay.redaction.edits import Edit, apply_to_bytes, as_text, in_bytes, spread
from replay.redaction.scanner import Scanner
from replay.redaction.streams import in_stream

_WRAPPED = re.compile(rb'\{\s*"bytes":\s*"((?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?)"')
"""Bedrock's InvokeModel sends the model's own event in base64."""
_DATA = b"data: "


def in_frames(body: bytes, scanner: Scanner) -> tuple[list[Edit], int]:
    """Edits that replace whole frames, and where the whole frames end: 0 if this is no such stream."""
    frames = list(read_frames(body))
    if not frames:
        return [], 0
    events = [_event(item.data) for item in frames]
    lines = [_DATA + event + b"\n" for event in events]
    text = as_text(b"".join(lines))
    starts = [0, *accumulate(len(item.raw) for item in frames)]
    edits = []
    for number, own in spread(in_bytes(text, in_stream(text, scanner)), [*map(len, lines)]).items():
        payload = frames[number].data
        event = apply_to_bytes(lines[number], own).removeprefix(_DATA).removesuffix(b"\n")
        if wrapped := _WRAPPED.match(payload):
            event = payload[: wrapped.start(1)] + base64.b64encode(event) + payload[wrapped.end(1) :]
        edits.append(Edit(starts[number], starts[number + 1], as_text(with_data(frames[number], event))))
    return edits, starts[-1]


def _event(payload: bytes) -> bytes:
    wrapped = _WRAPPED.match(payload)
    return base64.b64decode(wrapped[1]) if wrapped else payload

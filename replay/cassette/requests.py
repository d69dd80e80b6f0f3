"""A request as a cassette keeps it, and back to bytes."""

from __future__ import annotations

import hashlib
import json
import re
from typing import Any

from replay.cassette import exact_json
from replay.cassette.entries import StoredRequest
from replay.wire import HISTORY_KEYS

_BLOCK_BYTES = 8192
_OPENS_A_CONTAINER = re.compile(rb"[ \t\r\n]*+[\[{]")


def body_digest(body: bytes) -> bytes:
    """Part of the file format. SHA-256 runs in hardware on most processors."""
    return hashlib.sha256(body).digest()[:16]


class Digests:
    """`body_digest` for one run's requests. Each begins as the last did, and that part is hashed once."""

    def __init__(self) -> None:
        self._last = b""
        self._states = [hashlib.sha256()]
        """After each whole block of the last body."""

    def of(self, body: bytes) -> bytes:
        states, last, view = self._states, memoryview(self._last), memoryview(body)
        at = 0
        for blocks in range(1, len(states)):
            if not body.startswith(last[at : at + _BLOCK_BYTES], at):
                del states[blocks:]
                break
            at += _BLOCK_BYTES
        state = states[-1].copy()
        while at + _BLOCK_BYTES <= len(body):
            state.update(view[at : at + _BLOCK_BYTES])
            states.append(state.copy())
            at += _BLOCK_BYTES
        state.update(view[at:])
        self._last = body
        return state.digest()[:16]


def parse_json(body: bytes) -> Any | None:
    """A dict or a list; None for any other body."""
    if not _OPENS_A_CONTAINER.match(body):
        return None
    try:
        return exact_json.loads(body)
    except (ValueError, RecursionError):
        return None


def history_length(body: Any) -> int:
    if isinstance(body, dict):
        for key in HISTORY_KEYS:
            if isinstance(body.get(key), list):
                return len(body[key])
    return 0


def body_of(stored: StoredRequest) -> bytes:
    """The bytes that were sent, if a usual JSON writer gives them; otherwise JSON that means the same."""
    if stored.load_json is None:
        return stored.body
    parsed = stored.load_json()
    compact = exact_json.dumps(parsed)
    if not stored.digest or body_digest(compact) == stored.digest:
        return compact
    for separators in ((", ", ": "), (",", ":")):
        for ensure_ascii in (True, False):
            text = json.dumps(parsed, separators=separators, ensure_ascii=ensure_ascii)
            spelling = text.encode("utf-8", "surrogatepass")
            if body_digest(spelling) == stored.digest:
                return spelling
    return compact

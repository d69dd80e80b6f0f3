"""Secrets in the bytes of a body: JSON, a stream, a form, or anything else."""

from __future__ import annotations

import base64
import json
import re
from collections import deque
from collections.abc import Iterator
from itertools import accumulate, count
from typing import Any, NamedTuple
from urllib.parse import unquote_plus

import orjson

from replay.http.events import read_frames, with_data
from replay.redaction.edits import (
    PLACEHOLDER,
    Edit,
    apply_to_bytes,
    as_text,
    in_bytes,
    merged,
    placeholder,
    shifted,
    spread,
)
from replay.redaction.names import is_ordinary_name, is_secret_value, secrecy
from replay.redaction.scanner import JSON_STRING, Scanner, in_token, is_json
from replay.wire import HISTORY_KEYS

_EXCHANGE_BYTES = 32_768
"""A token exchange or a login is never larger."""
_GRANT_FIELDS = frozenset({"code", "code_verifier", "device_code", "subject_token", "actor_token", "token"})
_FORM = re.compile(r"[\w.%\[\]-]++=[^&\s]*+(?:&[^&\s]*+)*+\s*+", re.ASCII)
_FORM_FIELD = re.compile(r"(?:^|&)([^&=]++)=([^&\s]*+)")
_JSON_MEMBER = re.compile(rf"({JSON_STRING.pattern})(?:\s*+:\s*+({JSON_STRING.pattern}))?|[{{}}\[\]]")
_XML_FIELD = re.compile(r"<(SecretAccessKey|SessionToken)>([^<]++)")
_MULTIPART_FIELD = re.compile(r'; name="([^"\r]{1,64})"(?:\r\n[^\r]++){0,3}\r\n\r\n([^\r]*+)')
_HINTS = (b"token", b"secret", b"passw", b"key", b"grant_type", b"assertion", b"credential")
_HISTORIES = tuple(b'"%b":' % key.encode() for key in HISTORY_KEYS)
_OBJECT_START = re.compile(rb'\{"[A-Za-z]')
"""In valid JSON this is never inside a string, so a body can be cut before it."""


def in_body(body: bytes, scanner: Scanner, *, exchange: bool = False) -> list[Edit]:
    """`exchange`: it is known to be part of a token exchange."""
    while True:
        version = scanner.version
        framed, offset = _in_frames(body, scanner)
        text = as_text(body[offset:])
        edits = _credentials(body, text, scanner, exchange)
        edits += _in_stream(text, scanner) if _is_stream(text) else scanner.in_text(text)
        if version == scanner.version:
            return framed + shifted(in_bytes(text, merged(edits)), offset)


def is_token_request(url: str, body: bytes) -> bool:
    path = url.partition("?")[0].rstrip("/").lower()
    if path.endswith(("/token", "/access_token", "/access_tokens", "/login", "/signin", "/revoke")):
        return True
    return len(body) <= _EXCHANGE_BYTES and (b"grant_type=" in body or b'"grant_type":' in body)


def _is_conversation(body: bytes) -> bool:
    """Other services have fields with a history's name too, but with no roles in them."""
    return b'"role":' in body and any(opening in body for opening in _HISTORIES)


def _credentials(body: bytes, text: str, scanner: Scanner, exchange: bool) -> list[Edit]:
    """Fields of a form, or at the top of a JSON object, whose names say what they hold, however short."""
    if len(body) > _EXCHANGE_BYTES or _is_conversation(body):
        return []
    if not exchange and not any(map(body.lower().__contains__, _HINTS)):
        return []
    if _FORM.fullmatch(text):
        fields = [(unquote_plus(m[1]), unquote_plus(m[2]), m.span(2)) for m in _FORM_FIELD.finditer(text)]
    elif is_json(text):
        fields = _json_fields(text, nested=exchange)
    else:
        field = _MULTIPART_FIELD if text.startswith("--") else _XML_FIELD
        fields = [(match[1], match[2], match.span(2)) for match in field.finditer(text)]
    granting = any(name == "grant_type" for name, _, _ in fields)
    edits = []
    for name, value, span in fields:
        secret = secrecy(name) == "sure" or (
            name in _GRANT_FIELDS if granting else exchange and name == "token"
        )
        if is_ordinary_name(name) and not (exchange or (is_secret_value(name, value) and " " not in value)):
            continue
        if secret and value and not PLACEHOLDER.fullmatch(text, *span):
            scanner.learn(value, "token")
            edits.append(Edit(*span, placeholder("token")))
    return edits


def _json_fields(text: str, *, nested: bool) -> list[tuple[str, str, tuple[int, int]]]:
    fields, depth = [], 0
    for match in _JSON_MEMBER.finditer(text):
        if match[1] is None:
            depth += 1 if match[0] in "{[" else -1
        elif match[2] and (nested or depth == 1):
            fields.append(
                (json.loads(match[1]), json.loads(match[2]), (match.start(2) + 1, match.end(2) - 1))
            )
    return fields


class _Scanned(NamedTuple):
    body: bytes
    edits: list[Edit]
    version: int


class Conversations:
    """Scans only what a request adds to an earlier one: a history is sent again with every turn."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._recent: deque[_Scanned] = deque(maxlen=8)

    def in_request(self, body: bytes, *, exchange: bool) -> list[Edit]:
        talk = body.startswith(b'{"') and (len(body) > _EXCHANGE_BYTES or _is_conversation(body))
        if exchange or not talk:
            return in_body(body, self._scanner, exchange=exchange)
        version = self._scanner.version
        edits = self._by_difference(body, version)
        if edits is None or version != self._scanner.version:
            edits = in_body(body, self._scanner)
        self._recent.append(_Scanned(body, edits, version))
        return edits

    def _by_difference(self, body: bytes, version: int) -> list[Edit] | None:
        earlier, shared = None, 0
        for candidate in reversed(tuple(self._recent)):
            better = (
                candidate.version == version
                and candidate.body[shared : shared + 1] == body[shared : shared + 1]
            )
            if better and (length := _shared_start(candidate.body, body)) > shared:
                earlier, shared = candidate, length
        if earlier is None:
            return None
        start = shared
        while start > 0 and not (start + 3 <= shared and _OBJECT_START.match(body, start)):
            start = max(body.rfind(b'{"', 0, start), 0)
        tail = _shared_end(earlier.body, body, min(len(earlier.body), len(body)) - shared)
        cut = _OBJECT_START.search(body, len(body) - tail)
        end = cut.start() if cut else len(body)

        new, text = [], as_text(body[start:end])
        if self._scanner.suspects(text):
            if not is_json(as_text(body)):
                return None
            new = shifted(in_bytes(text, self._scanner.in_json(text)), start)
        growth = len(body) - len(earlier.body)
        before = [edit for edit in earlier.edits if edit.end <= start]
        after = [edit for edit in earlier.edits if edit.start >= end - growth]
        return before + new + shifted(after, growth)


def _shared_start(one: bytes, other: bytes) -> int:
    """By halving, so that `memcmp` does the work, and on each byte about once."""
    view, low, high = memoryview(one), 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        if other.startswith(view[low:middle], low):
            low = middle
        else:
            high = middle - 1
    return low


def _shared_end(one: bytes, other: bytes, most: int) -> int:
    view, low, high = memoryview(one), 0, most
    while low < high:
        middle = (low + high + 1) // 2
        if other.startswith(view[len(one) - middle : len(one) - low], len(other) - middle):
            low = middle
        else:
            high = middle - 1
    return low


# Streams of events, where a secret may be cut into many deltas

_OPENING = re.compile(r"\ufeff?\s*+(?:event|data|id|retry)?:")
_PAYLOAD = re.compile(r"(?<![^\r\n\ufeff])(?:data: ?|(?=\{))([^\r\n]++)")
_GROWING = frozenset({"text", "content", "delta", "thinking", "arguments", "response", "completion", "token"})
_LABEL = re.compile(r"type|role|id|name|.*_reason")


class _Piece(NamedTuple):
    text: str
    payload: re.Match[str]
    ordinal: int | None
    """Which of the payload's JSON strings it is. None: the payload is not JSON, and this is all of it."""


def _is_stream(text: str) -> bool:
    """Server-sent events, or one JSON object to a line."""
    if _OPENING.match(text):
        return True
    first, _, rest = text[:65536].partition("\n")
    return rest.startswith("{") and is_json(first)


def _in_stream(text: str, scanner: Scanner) -> list[Edit]:
    payloads = list(_PAYLOAD.finditer(text))
    channels: dict[object, list[_Piece]] = {}
    for payload in payloads:
        event = _parsed(payload[1])
        if event is None:
            channels.setdefault(None, []).append(_Piece(payload[1], payload, None))
            continue
        kind = event.get("type") if isinstance(event, dict) else None
        for channel, piece, ordinal in _deltas(event, (str(kind),), False, count()):
            channels.setdefault(channel, []).append(_Piece(piece, payload, ordinal))

    suspect = scanner.suspects(text)
    edits: list[Edit] = []
    for pieces in channels.values():
        whole = scanner.in_text("".join([piece.text for piece in pieces]))
        for number, own in spread(whole, [len(piece.text) for piece in pieces]).items():
            edits += _placed(pieces[number], own)
    if suspect:
        # A delta is looked at alone too: a stream of whole messages has the same shape as one of deltas.
        for payload in payloads:
            edits += shifted(scanner.in_text(payload[1]), payload.start(1))
        spans = [payload.span(1) for payload in payloads]
        starts = [0, *(end for _, end in spans)]
        ends = [*(start for start, _ in spans), len(text)]
        for start, end in zip(starts, ends, strict=True):
            edits += shifted(scanner.in_plain(text[start:end]), start)
    return merged(edits)


def _parsed(payload: str) -> Any:
    if not payload.lstrip().startswith(("{", "[")):
        return None
    try:
        return orjson.loads(payload)
    except ValueError:
        try:
            return json.loads(payload)
        except (ValueError, RecursionError):
            return None


def _deltas(
    node: Any, channel: tuple[object, ...], in_delta: bool, ordinals: Iterator[int]
) -> Iterator[tuple[object, str, int]]:
    """Each string that may go on in a later event, with a key that is the same there."""
    if type(node) is str:
        ordinal, name = next(ordinals), channel[-1]
        if node and (name in _GROWING or (in_delta and not _LABEL.fullmatch(str(name)))):
            yield channel, node, ordinal
    elif len(channel) > 64:
        for _ in JSON_STRING.finditer(json.dumps(node)):
            next(ordinals)
    elif type(node) is dict:
        channel += tuple(
            [at for key, at in node.items() if type(at) is int and key.endswith(("index", "Index"))]
        )
        for key, item in node.items():
            next(ordinals)
            yield from _deltas(item, (*channel, key), in_delta or key == "delta", ordinals)
    elif type(node) is list:
        for item in node:
            yield from _deltas(item, (*channel, None), in_delta, ordinals)


def _placed(piece: _Piece, edits: list[Edit]) -> list[Edit]:
    start = piece.payload.start(1)
    if piece.ordinal is None:
        return shifted(edits, start)
    tokens = list(JSON_STRING.finditer(piece.payload[1]))
    # Counting is off only if an object repeats a key.
    token = next(item for item in [tokens[piece.ordinal], *tokens] if json.loads(item[0]) == piece.text)
    return shifted(in_token(token[0], edits), start + token.start())


# AWS's frames, which hold lengths and checksums that an edit would break

_WRAPPED = re.compile(rb'\{\s*"bytes":\s*"((?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?)"')
"""Bedrock's InvokeModel sends the model's own event in base64."""
_DATA = b"data: "


def _in_frames(body: bytes, scanner: Scanner) -> tuple[list[Edit], int]:
    """Edits that replace whole frames, and where the whole frames end: 0 if this is no such stream."""
    frames = list(read_frames(body))
    if not frames:
        return [], 0
    events = [_event(item.data) for item in frames]
    lines = [_DATA + event + b"\n" for event in events]
    text = as_text(b"".join(lines))
    starts = [0, *accumulate(len(item.raw) for item in frames)]
    edits = []
    for number, own in spread(in_bytes(text, _in_stream(text, scanner)), [*map(len, lines)]).items():
        payload = frames[number].data
        event = apply_to_bytes(lines[number], own).removeprefix(_DATA).removesuffix(b"\n")
        if wrapped := _WRAPPED.match(payload):
            event = payload[: wrapped.start(1)] + base64.b64encode(event) + payload[wrapped.end(1) :]
        edits.append(Edit(starts[number], starts[number + 1], as_text(with_data(frames[number], event))))
    return edits, starts[-1]


def _event(payload: bytes) -> bytes:
    wrapped = _WRAPPED.match(payload)
    return base64.b64decode(wrapped[1]) if wrapped else payload

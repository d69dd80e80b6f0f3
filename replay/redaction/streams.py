"""Secrets in a stream of events, where one may be cut into many deltas. It knows no provider's dialect."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import orjson

from replay.redaction.edits import Edit, merged, shifted, spread
from replay.redaction.scanner import JSON_STRING, Scanner, in_token, is_json

_OPENING = re.compile(r"\ufeff?\s*+(?:event|data|id|retry)?:")
_PAYLOAD = re.compile(r"(?<![^\r\n\ufeff])(?:data: ?|(?=\{))([^\r\n]++)")
_GROWING = frozenset({"text", "content", "delta", "thinking", "arguments", "response", "completion", "token"})
_LABELS = frozenset({"type", "role", "id", "name", "stop_reason"})
_POSITIONS = ("index", "output_index", "content_index", "summary_index", "contentBlockIndex")


class _Piece(NamedTuple):
    text: str
    payload: re.Match[str]
    ordinal: int | None
    """Which of the payload's JSON strings it is. None: the payload is not JSON, and this is all of it."""


def is_stream(text: str) -> bool:
    """Server-sent events, or one JSON object to a line."""
    if _OPENING.match(text):
        return True
    first, _, rest = text[:65536].partition("\n")
    return rest.startswith("{") and is_json(first)


def in_stream(text: str, scanner: Scanner) -> list[Edit]:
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
        if node and (name in _GROWING or (in_delta and name not in _LABELS)):
            yield channel, node, ordinal
    elif len(channel) > 64:
        for _ in JSON_STRING.finditer(json.dumps(node)):
            next(ordinals)
    elif type(node) is dict:
        channel += tuple([node[key] for key in _POSITIONS if type(node.get(key)) is int])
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

"""Secrets in the bytes of a body: JSON, a stream, a form, or anything else."""

from __future__ import annotations

import json
import re
from collections import deque
from typing import NamedTuple
from urllib.parse import unquote_plus

from replay.redaction.aws_events import in_frames
from replay.redaction.edits import PLACEHOLDER, Edit, as_text, in_bytes, merged, placeholder, shifted
from replay.redaction.names import is_ordinary_name, is_secret_value, secrecy
from replay.redaction.scanner import JSON_STRING, Scanner, is_json
from replay.redaction.streams import in_stream, is_stream

_EXCHANGE_BYTES = 32_768
"""A token exchange or a login is never larger."""
_GRANT_FIELDS = frozenset({"code", "code_verifier", "device_code", "subject_token", "actor_token", "token"})
_FORM = re.compile(r"[\w.%\[\]-]++=[^&\s]*+(?:&[^&\s]*+)*+\s*+", re.ASCII)
_FORM_FIELD = re.compile(r"(?:^|&)([^&=]++)=([^&\s]*+)")
_JSON_MEMBER = re.compile(rf"({JSON_STRING.pattern})(?:\s*+:\s*+({JSON_STRING.pattern}))?|[{{}}\[\]]")
_XML_FIELD = re.compile(r"<(SecretAccessKey|SessionToken)>([^<]++)")
_MULTIPART_FIELD = re.compile(r'; name="([^"\r]{1,64})"(?:\r\n[^\r]++){0,3}\r\n\r\n([^\r]*+)')
_HINTS = (b"token", b"secret", b"passw", b"key", b"grant_type", b"assertion", b"credential")
_OBJECT_START = re.compile(rb'\{"[A-Za-z]')
"""In valid JSON this is never inside a string, so a body can be cut before it."""


def in_body(body: bytes, scanner: Scanner, *, exchange: bool = False) -> list[Edit]:
    """`exchange`: it is known to be part of a token exchange."""
    while True:
        version = scanner.version
        framed, offset = in_frames(body, scanner)
        text = as_text(body[offset:])
        edits = _credentials(body, text, scanner, exchange)
        edits += in_stream(text, scanner) if is_stream(text) else scanner.in_text(text)
        if version == scanner.version:
            return framed + shifted(in_bytes(text, merged(edits)), offset)


def is_token_request(url: str, body: bytes) -> bool:
    path = url.partition("?")[0].rstrip("/").lower()
    if path.endswith(("/token", "/access_token", "/access_tokens", "/login", "/signin", "/revoke")):
        return True
    return len(body) <= _EXCHANGE_BYTES and (b"grant_type=" in body or b'"grant_type":' in body)


def _credentials(body: bytes, text: str, scanner: Scanner, exchange: bool) -> list[Edit]:
    """Fields of a form, or at the top of a JSON object, whose names say what they hold, however short."""
    if len(body) > _EXCHANGE_BYTES or b'"messages":' in body:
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
        talk = body.startswith(b'{"') and (len(body) > _EXCHANGE_BYTES or b'"messages":' in body)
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

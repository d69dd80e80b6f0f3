"""What another recorder may have made of a request, where it did not keep the bytes that were sent."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from replay.calls import HttpRequest, header
from replay.cassette import exact_json
from replay.cassette.entries import HttpEntry
from replay.http.framing import reported
from replay.matching.probe import content_of, fields_of

_TO_ASCII = str.maketrans(
    {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u2013": "-", "\u2014": "--"}
)
_UPLOADS = ("multipart/", "application/octet-stream")


def is_rewritten(entry: HttpEntry) -> bool:
    """Its body was parsed, or was taken from a client's arguments, before that gave it a type."""
    request = entry.request
    return entry.site is None and not (request.digest and header(request.headers, "content-type"))


def folded(text: str) -> str:
    """cassetter composes accents, and pydantic-ai's recorder also takes quotes and dashes to ASCII."""
    return text if text.isascii() else unicodedata.normalize("NFKC", text.translate(_TO_ASCII))


def readings(entry: HttpEntry, recorded: Any, request: HttpRequest, live: Any) -> Iterator[tuple[Any, Any]]:
    """Other ways to set the recorded content beside the live one. If one pair agrees, they match."""
    stored, its_type = entry.request, header(request.headers, "content-type") or ""
    if its_type.startswith("multipart/") and stored.body:
        yield content_of((), reported("", "", stored.headers, stored.body, None).body, None), live
    elif "x-www-form-urlencoded" in its_type and isinstance(live, dict):
        text = urlencode(recorded, doseq=True) if isinstance(recorded, dict) else str(recorded)
        yield fields_of(text), live
        yield fields_of(text), {name: str(value) for name, value in live.items()}
    elif "json" in its_type and isinstance(live, str) and isinstance(recorded, str):
        yield recorded, _parsed(live)
        yield _parsed(recorded), _parsed(live)
    elif its_type.startswith(_UPLOADS) and not stored.size_bytes and not header(stored.headers, "host"):
        # Of aiohttp's uploads, cassetter keeps neither the body nor the headers that the client adds.
        yield header(stored.headers, "content-length"), None


def _parsed(text: str) -> Any:
    try:
        return exact_json.loads(text.encode())
    except (ValueError, RecursionError):
        return text

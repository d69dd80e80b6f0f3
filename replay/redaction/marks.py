"""Keeps apart the URLs of one recording that redaction would make one.

`?key=` before a random value may be a credential, or the name of a stored object. A credential stays the
same from call to call. A value that doesn't gets a mark in its placeholder, and matches only itself.
"""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from urllib.parse import unquote

from replay.cassette.entries import Entry, HttpEntry
from replay.redaction import shapes
from replay.redaction.edits import PLACEHOLDER, placeholder
from replay.redaction.names import is_token
from replay.redaction.scanner import Scanner

_UNMARKED = placeholder("url")
_MARKED = re.compile(r"[?&](\w+)=(\[redacted:url_[a-p]{8}\])")
_FIELD = re.compile(r"[?&](key|token|code)=([^&#]*)", re.IGNORECASE)
_UNGUESSABLE_CHARS = 20
"""A mark is a digest, which would let a shorter value be found by trying."""
_AS_LETTERS = str.maketrans("0123456789abcdef", "abcdefghijklmnop")


def told_apart(entries: Sequence[Entry], sent: Sequence[str | None], scanner: Scanner) -> tuple[Entry, ...]:
    """`sent`: the URL of each entry before it was redacted, where that is known."""
    hidden: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for number, (entry, url) in enumerate(zip(entries, sent, strict=True)):
        if url and isinstance(entry, HttpEntry):
            for name, value in _fields(url).items():
                if _may_be_marked(value, scanner):
                    hidden[entry.request.url, name][number] = value
    result = list(entries)
    for (_, name), values in hidden.items():
        for number, value in values.items() if len(set(values.values())) > 1 else ():
            entry = result[number]
            assert isinstance(entry, HttpEntry)
            url = re.sub(
                rf"(?<=[?&]{name}=){re.escape(_UNMARKED)}", _marked(value), entry.request.url, count=1
            )
            result[number] = replace(entry, request=replace(entry.request, url=url))
    return tuple(result)


def differing_marks(recorded: str, live: str) -> Iterator[tuple[str, str, str]]:
    """Of two URLs: each parameter whose live value is not the one that was marked, with both placeholders."""
    for name, then in _MARKED.findall(recorded):
        value = _fields(live).get(name, "")
        # A value that came from a replayed reply is a placeholder already.
        if _marked(value) != then and not PLACEHOLDER.fullmatch(value):
            yield name, then, _marked(value) if len(value) >= _UNGUESSABLE_CHARS else _UNMARKED


def _fields(url: str) -> dict[str, str]:
    return {name: unquote(value) for name, value in reversed(_FIELD.findall(url))}


def _may_be_marked(value: str, scanner: Scanner) -> bool:
    """Only its looks made it a secret: no header, variable, login or provider's prefix did."""
    by_looks = scanner.known.placeholder_of(value) in (None, _UNMARKED) and not shapes.keys(value)[0]
    return by_looks and len(value) >= _UNGUESSABLE_CHARS and is_token(value)


def _marked(value: str) -> str:
    digest = hashlib.sha256(value.encode("utf-8", "surrogatepass")).hexdigest()
    return placeholder(f"url_{digest[:8].translate(_AS_LETTERS)}")

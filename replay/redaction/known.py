"""Secrets that are known by their value, found however they are quoted or escaped."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

from replay.redaction.edits import Edit

_ESCAPE = re.compile(
    r"\\++(?:u(?P<high>[dD][89abAB][0-9a-fA-F]{2})\\++u(?P<low>[dD][c-fC-F][0-9a-fA-F]{2})"
    r"|(?P<code>u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|U000[0-9a-fA-F]{5})|(?P<char>.?))",
    re.DOTALL,
)
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_NEVER_ESCAPED = re.compile(r"[\w.%+-]*", re.ASCII)
_SEARCHED_SINGLY = 200
_PREFIX_CHARS = 8


class Unescaped:
    """A text with its backslash escapes undone, however many times JSON or `repr` has doubled them."""

    def __init__(self, text: str) -> None:
        self._places: list[int] = []
        self._lost = [0]
        self.text = _ESCAPE.sub(self._undo, text)

    def _undo(self, escape: re.Match[str]) -> str:
        if escape["high"]:
            char = bytes.fromhex(escape["high"] + escape["low"]).decode("utf-16-be")
        elif escape["code"]:
            char = chr(int(escape["code"][1:], 16))
        else:
            char = _CONTROLS.get(escape["char"], escape["char"])
        self._places.append(escape.start() - self._lost[-1])
        self._lost.append(self._lost[-1] + len(escape[0]) - len(char))
        return char

    def as_written(self, edits: Iterable[Edit]) -> Iterator[Edit]:
        for start, end, new in edits:
            first, last = (at + self._lost[bisect_left(self._places, at)] for at in (start, end))
            yield Edit(first, last, new)


class Known:
    """It only grows, so one thread may search while another adds."""

    def __init__(self) -> None:
        self.may_be_escaped = False
        self._placeholders: dict[str, str] = {}
        self._first: list[str] = []
        self._lengths: dict[str, tuple[int, ...]] = {}
        """Of the later ones, by how they begin: one pass finds them all, however many they are."""

    def placeholder_of(self, secret: str) -> str | None:
        return self._placeholders.get(secret)

    def add(self, secret: str, placeholder: str) -> None:
        self.may_be_escaped |= not _NEVER_ESCAPED.fullmatch(secret)
        for spelling in _spellings(secret):
            if spelling and spelling not in self._placeholders:
                self._placeholders[spelling] = placeholder
                if len(self._first) < _SEARCHED_SINGLY or len(spelling) < _PREFIX_CHARS:
                    self._first.append(spelling)
                else:
                    prefix = spelling[:_PREFIX_CHARS]
                    self._lengths[prefix] = tuple({*self._lengths.get(prefix, ()), len(spelling)})

    def found_in(self, text: str) -> Iterator[Edit]:
        for spelling in self._first:
            at = text.find(spelling)
            while at >= 0:
                yield Edit(at, at + len(spelling), self._placeholders[spelling])
                at = text.find(spelling, at + len(spelling))
        for at in range(len(text) if self._lengths else 0):
            for length in self._lengths.get(text[at : at + _PREFIX_CHARS], ()):
                if at + length <= len(text) and (new := self._placeholders.get(text[at : at + length])):
                    yield Edit(at, at + length, new)


def _spellings(secret: str) -> list[str]:
    """As it stands, in a URL, and as `Unescaped` reads it: as text, and in the `repr` of bytes."""
    data = secret.encode("utf-8", "surrogatepass")
    quoted = quote(data, safe="")
    in_lower_case = re.sub("%[0-9A-F]{2}", lambda match: match[0].lower(), quoted)
    unescaped = [Unescaped(text).text for text in (secret, data.decode("latin-1"))]
    return [secret, quoted, in_lower_case, quote(data), quote_plus(data), *unescaped]

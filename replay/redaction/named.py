"""Secrets that the name before them gives away, in code, settings, JSON, XML or a form."""

from __future__ import annotations

import re
from collections.abc import Iterator

from replay.redaction.edits import Edit, placeholder
from replay.redaction.names import is_secret_value, is_token, names_a_secret

_ENDINGS = ("token", "key", "secret", "pass(?:word|wd|phrase)?", "pwd", "authorization", "cookie")
_NAME_CHARS = 64
_QUOTE = r"""\\*+["']"""
_GAP = r"(?:\s|\\++[nrt]){0,80}+"
_LINE_END = r"(?:\r\n|\\++r\\++n)"
_BETWEEN = "|".join(
    [
        rf"""(?:{_QUOTE})?+,?{_GAP}(?:{_QUOTE})?+(?:parameter)?value(?:{_QUOTE})?+ ?[:=] ?""",  # A pair.
        rf"{_QUOTE}(?:{_LINE_END}content-[^\r\\]{{1,80}}+){{0,3}}{_LINE_END}{{2}}",  # A multipart field.
        r" ?: ?[a-z][\w\[\]|., ]{0,40}? = (?:\w{1,20}\((?:default=)?)?",  # With a type.
        rf"(?:{_QUOTE}\]?)?+[ \t]{{0,40}}+(?:=>|:=|[:=])[ \t]{{0,40}}+",
        r"(?P<element>>)",
        rf"(?P<item>{_QUOTE}, ?)(?={_QUOTE})",
    ]
)
_NAMES = tuple(re.compile(rf"{ending}(?P<between>{_BETWEEN})") for ending in _ENDINGS)
"""One for each ending, since `re` skips ahead only to a literal."""
_NAME = re.compile(r"[\w-]*+", re.ASCII)
_SCHEME = r"(?:(?i:basic|token|bearer) )?"
_QUOTED = re.compile(
    rf"[bru]?(?P<quote>{_QUOTE}){_SCHEME}(?P<secret>(?:(?!(?P=quote))(?:\\++.|[^\s\\])){{1,4096}}+)(?P=quote)"
)
# It ends where the next field of a form or of a connection string begins.
_BARE = re.compile(
    rf"""(?:{_QUOTE})?+{_SCHEME}(?P<secret>(?:(?!</|[;&,][\w ]{{1,40}}=)(?:[!#-&(-\[\]-_a-~]))++)"""
)
_CODE = re.compile(r"[a-z_][a-z0-9_.]*[(\[]")
"""A call or a lookup."""
_CLOSERS = ".,;:)]}"
"""After a bare value, these belong to the sentence or the code around it."""


def named_values(text: str) -> Iterator[Edit]:
    lowered = text.encode("ascii", "replace").lower().decode()
    for pattern in _NAMES:
        position = 0
        while found := pattern.search(lowered, position):
            position = found.end()
            name = _name_ending_at(text, found.start("between"))
            value = names_a_secret(name) and (_QUOTED.match(text, position) or _BARE.match(text, position))
            if not value:
                continue
            position, secret = value.end(), value["secret"]
            if value.re is _BARE:
                secret = "" if _CODE.match(secret) else secret.rstrip(_CLOSERS)
            if found["element"] and not text.startswith("</", position):
                continue
            # Two items of a list may as well be two names.
            if found["item"] and secret.isidentifier() and not is_token(secret):
                continue
            if is_secret_value(name, secret):
                yield Edit(value.start("secret"), value.start("secret") + len(secret), placeholder("token"))


def _name_ending_at(text: str, end: int) -> str:
    start = max(end - _NAME_CHARS, 0)
    match = _NAME.match(text[start:end][::-1])
    start = end - (match.end() if match else 0)
    # The letter of an escaped line end is no part of it.
    return text[start + (text[start - 1 : start] == "\\") : end]

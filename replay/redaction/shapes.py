"""Secrets that can be told by how they look, or by their place in a URL."""

from __future__ import annotations

import re
import string
from collections.abc import Callable, Iterator
from urllib.parse import unquote

from replay.redaction.edits import PLACEHOLDER, Edit, placeholder
from replay.redaction.names import MIN_SECRET_CHARS, is_random, is_token, secrecy

_TOKEN_CHARS = (string.ascii_letters + string.digits + "_-+/=.%~").encode()
_CLASSES = bytes(ord("x") if byte in _TOKEN_CHARS else ord(" ") for byte in range(256))
_RUN = b"x" * MIN_SECRET_CHARS
_CONTEXT_CHARS = 24


def _shape(
    prefix: str, rest: str, kind: str = "key", *, anywhere: bool = False
) -> tuple[str, re.Pattern[str], str]:
    """The pattern opens with its literal, which lets `re` skip ahead, and only then looks behind."""
    literal = re.escape(prefix)
    escaped = rf"(?<=\\[nrtbf]{literal})|(?<=%[0-9A-Fa-f]{{2}}{literal})|(?<=\\[ux][0-9A-Fa-f]{{2}}{literal})"
    escaped += rf"|(?<=\\u[0-9A-Fa-f]{{4}}{literal})"
    start = "" if anywhere else rf"(?:(?<![\w-]{literal})|{escaped})"
    return prefix, re.compile(literal + start + rest, re.ASCII), placeholder(kind)


_NOT_WORDS = r"(?=[\w-]{0,80}?(?:[A-Z0-9][a-zA-Z0-9]{7}|[a-z][A-Z0-9][a-zA-Z0-9]{3}|[a-z]{20}))"
_SHAPES = (
    _shape("sk-ant-", r"[a-z]{3,8}\d\d-[\w-]{8,}+", anywhere=True),
    _shape("sk-", r"(?:ant|proj|svcacct|admin|or-v1|lf)-[\w-]{12,}+"),
    _shape("sk-", _NOT_WORDS + r"[\w-]{20,}+"),
    *(_shape(prefix, r"[A-Z0-9]{16}(?![A-Za-z0-9+])") for prefix in ("AKIA", "ASIA")),
    _shape("ABSK", r"QmVkcm9ja[A-Za-z0-9+/=]{20,}+"),
    _shape("AIza", r"[\w-]{30,45}+(?![\w+-])"),
    _shape("ya29.", r"[\w.-]{20,}+", "token"),
    _shape("GOCSPX-", r"[\w-]{20,}+"),
    *(_shape(f"gh{letter}_", r"[A-Za-z0-9]{20,}+") for letter in "pousr"),
    _shape("github_pat_", r"\w{20,}+"),
    _shape("glpat-", r"[\w-]{20,}+"),
    _shape("xox", r"[abeoprs][.-][A-Za-z0-9.-]{10,}+"),
    _shape("xapp-", r"\d-[A-Za-z0-9-]{10,}+"),
    *(_shape(prefix, r"(?:live|test)_[A-Za-z0-9]{16,}+") for prefix in ("sk_", "rk_")),
    *(_shape(prefix, r"[A-Za-z0-9]{24,}+") for prefix in ("whsec_", "hf_", "gsk_", "r8_", "npm_", "shpat_")),
    *(
        _shape(prefix, _NOT_WORDS + r"[\w-]{24,}+")
        for prefix in ("xai-", "pplx-", "tvly-", "lsv2_", "nvapi-")
    ),
    _shape("pypi-", r"AgE[\w-]{40,}+"),
    _shape("SG.", r"[\w-]{20,24}+\.[\w-]{40,}+"),
    _shape("eyJ", r"[\w-]{8,}+\.[\w-]{2,}+\.[\w-]*+(?:\.[\w-]++\.[\w-]++)?", "token"),
    *(_shape(prefix, r"(?=[a-z0-9]*+[A-Z])[A-Za-z0-9]{24}(?![\w-])", "id") for prefix in ("org-", "proj_")),
    _shape("hooks.slack.com/", r"(?:services|workflows)/(?P<secret>[A-Za-z0-9/]{20,}+)", "url"),
    _shape("/api/webhooks/", r"\d++/(?P<secret>[\w-]{30,}+)", "url", anywhere=True),
    _shape("/bot", r"(?P<secret>\d{6,12}:[\w-]{30,}+)", "url", anywhere=True),
)

_VALUE = r"(?P<secret>[\w+/.%~-]{16,}+=*+)"
_SCHEMES = tuple(
    (word, re.compile(word + r"(?: |%20|\+)" + _VALUE, re.ASCII)) for word in ("Bearer", "bearer", "BEARER")
)
_PEM = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?:[A-Za-z0-9+/=\s:,]|\\++[nr/]|-(?!-))*+-----END [A-Z ]{0,40}-----"
    r"|(?:(?:\s|\\++[nr])*+[A-Za-z0-9+/=]{16,}+)++)"
)
_QUERY = re.compile(r"""\?[\w.%\[\]-]++[=&](?:[^\s"'<>`\\]|\\++(?:u0026|/))*+""", re.ASCII)
_PARAMETER = re.compile(r"(?:[?&;#]|\\u0026)([\w.%-]++)=((?:[^&#\\),;]|\\/)*+)", re.ASCII)
_USERINFO = re.compile(r""":(?://|\\/\\/)([^\s/?#"'<>\\:\[]*+)(:(?!\w{1,5}/|\d++[?#,])[^\s"<>\\]++)?\Z""")
"""What looks like a port and a path is no password."""
_QUOTED_PLACEHOLDER = re.compile(r"%5[Bb]redacted(?:%3[Aa]|:)([a-z_]+)%5[Dd]")


def keys(text: str) -> tuple[list[Edit], list[Edit]]:
    """Key-shaped strings; and values that only their context gave away, which may appear again without it."""
    ascii_only = text.encode("ascii", "replace")
    sieve = _long_runs(text, ascii_only)
    if not sieve:
        return [], []
    shaped = [
        Edit(*match.span(match.lastgroup or 0), new)
        for prefix, pattern, new in _SHAPES
        if prefix in sieve
        for match in pattern.finditer(text)
    ]
    if "PRIVATE KEY" in sieve or ("-----" in sieve and "PRIVATE KEY" in text):
        shaped += [Edit(*match.span(), placeholder("key")) for match in _PEM.finditer(text)]
    if "redacted" in sieve:
        # A replayed agent quotes the placeholder where the live one quoted the secret.
        shaped += [Edit(*match.span(), placeholder(match[1])) for match in _QUOTED_PLACEHOLDER.finditer(text)]
    named = [
        Edit(*match.span("secret"), placeholder("token"))
        for word, pattern in _SCHEMES
        if word in sieve
        for match in pattern.finditer(text)
        if is_random(match["secret"])
    ]
    # A full stop after a token ends the sentence.
    return shaped, [
        edit._replace(end=edit.start + len(text[edit.start : edit.end].rstrip("."))) for edit in named
    ]


def _long_runs(text: str, ascii_only: bytes) -> str:
    """Every long unbroken word, with what leads up to it. Prose has few, so little is left to search."""
    classes = ascii_only.translate(_CLASSES)
    runs, end = [], 0
    while (start := classes.find(_RUN, end)) >= 0:
        first = max(start - _CONTEXT_CHARS, end)
        end = classes.find(b" ", start)
        if end < 0:
            end = len(text)
        runs.append(text[first:end])
    return "".join(runs)


def in_urls(text: str) -> Iterator[Edit]:
    """Passwords before the host, and secret parameters, in URLs anywhere in a text."""
    position = 0
    while (at := text.find("?", position)) >= 0:
        position = at + 1
        if query := _QUERY.match(text, at):
            position = query.end()
            yield from parameters(text, at, position, own=False)
    position = 0
    while (at := text.find("@", position)) >= 0:
        if match := _USERINFO.search(text, max(at - 400, position), at):
            if match[2]:
                yield Edit(match.start(2) + 1, _last_at_sign(text, at), placeholder("password"))
            elif len(match[1]) >= MIN_SECRET_CHARS and is_random(match[1]):
                yield Edit(*match.span(1), placeholder("token"))
        position = at + 1


_MORE_USERINFO = re.compile(r"""(?:@[^\s/?#"'<>\\@,;]{0,200}+(?=@)){0,4}""")


def _last_at_sign(text: str, at: int) -> int:
    """People leave an @ in a password unquoted."""
    match = _MORE_USERINFO.match(text, at)
    return match.end() if match else at


def is_ambiguous(parameter: str) -> bool:
    """It may as well say what is asked for, as in `?key=payroll/a.pdf`, so its value decides."""
    return parameter == "code" or secrecy(parameter) == "maybe"


def _looks_secret(name: str, value: str) -> bool:
    if name == "code":  # OAuth's is long; a country's or a coupon's is not.
        return len(value) >= 20 and is_token(value)
    if secrecy(value) == "sure" and "/" not in value and len(value) >= 12:  # As in `my-secret-key`.
        return True
    mixed = value.isalnum() and not (value.isalpha() or value.isdigit())
    return is_token(value) or (name.lower() != "key" and mixed and len(value) >= 8)


def parameters(
    text: str, start: int, end: int, *, own: bool, is_credential: Callable[[str], bool] | None = None
) -> Iterator[Edit]:
    """`own`: of a request's own URL, which is no template and no part of a sentence.

    `is_credential` knows more of an ambiguous parameter's value than its looks.
    """
    for match in _PARAMETER.finditer(text, start, end):
        name, value = unquote(match[1]), match[2]
        if not own:
            value = value.rstrip(".")
        if PLACEHOLDER.fullmatch(value):
            continue
        if is_ambiguous(name):
            secret = _looks_secret(name, unquote(value))
            secret = secret or bool(value and is_credential and is_credential(unquote(value)))
        else:
            secret = secrecy(name) == "sure" and (own or bool(value))
        if secret and (own or not value.startswith(("{", "$"))):
            yield Edit(match.start(2), match.start(2) + len(value), placeholder("url"))

"""Secrets that a name gives away: that of a header, a parameter, a field or an environment variable."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal

from replay.redaction.edits import Edit, placeholder

MIN_SECRET_CHARS = 16

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_KINDS_OF_KEY = (
    "api",
    "access",
    "secret",
    "private",
    "subscription",
    "auth",
    "app",
    "license",
    "functions",
    "account",
)
_SECRET_ENDINGS = (
    *(f"{kind}key" for kind in _KINDS_OF_KEY),
    *("accesskeyid", "secret", "password", "passwd", "passphrase", "authorization"),
    *("credential", "credentials", "assertion", "jwt"),
)
_CURSORS = frozenset(
    {"page", "next", "prev", "previous", "continuation", "pagination", "sync", "cursor", "skip", "delta"}
    | {"resume", "resumption", "idempotency", "start", "starting", "max", "per", "ratelimit", "progress"}
)
_TENANTS = frozenset({"organization", "organisation", "org", "project", "workspace", "account", "tenant"})

_ENV_WORDS = frozenset({"key", "keys", "pass", "pwd", "pat", "auth", "authorization", "dsn", "jwt", "bearer"})
_ENV_PARTS = re.compile(r"token(?!iz)|secret|passw|passphrase|credential|cookie|webhook|connectionstring")
_ENV_NOT_SECRET = frozenset({"file", "path", "dir", "sock", "name", "header", "type", "method", "model"})
_ENV_TENANTS = re.compile(r"(?:OPENAI|ANTHROPIC)_(?:ORG|ORGANIZATION|PROJECT|WORKSPACE)(?:_ID)?")
_PATH = re.compile(
    r"(?:~|\.\.?)[/\\].*|[A-Za-z]:[/\\].*|(?:/[a-z_.][a-z0-9_.-]*+){2,}/?|[^:]*/[^/]+\.[a-z]{2,5}"
)
_PLAIN_URL = re.compile(r"[a-z][a-z0-9+.-]*://[^@?\s]*")
_TOKEN = re.compile(r"[\w+/=.~-]{12,}", re.ASCII)
_WORD_OF_A_PATH = re.compile(r"(?<![^/.])[a-z]{3,}+(?![^/.])")
_CAMEL_CASE = re.compile(r"[A-Z]?[a-z]{3,}+(?:[A-Z][a-z]{2,}+)++")
_CHANGE = re.compile(r"[a-z](?=[A-Z0-9])|[A-Z](?=[0-9])|[0-9](?=[A-Za-z])")
_REFERENCE = re.compile(r"\$[{(]|\$[A-Z_]+\Z|%\(|\{\{|[{<][\w.-]*[}>]?\Z|[a-z][a-z0-9+.-]*://")
"""It says where the secret is: a template or a URL."""
_PUNCTUATION = re.compile(r"[!#$%&*+=?@^~|;](?![!?*.]*\Z)|[#$%&@^~]")
_ALSO_ORDINARY = frozenset({"authorization", "assertion", "credential", "credentials", "secret"})
"""As in `"authorization": "granted"`."""


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(maxsize=4096)
def secrecy(name: str) -> Literal["sure", "maybe"] | None:
    """Of a parameter or a field. `maybe`: the name also has innocent uses, as `key` and `token` do."""
    words = _words(name)
    joined = "".join(words)
    if joined.endswith(_SECRET_ENDINGS) or joined in ("pwd", "xamzsignature", "xgoogsignature"):
        return "sure"
    if joined.endswith("token"):
        if not _CURSORS.isdisjoint(words) or joined.startswith(("page", "next", "skip", "delta")):
            return None
        credential = (
            "access",
            "refresh",
            "id",
            "auth",
            "api",
            "bearer",
            "session",
            "security",
            "private",
            "bot",
        )
        return "sure" if joined.removesuffix("token").endswith(credential) else "maybe"
    return "maybe" if joined in ("key", "auth", "sig", "signature", "appid", "sessionid", "hmac") else None


@lru_cache(maxsize=1024)
def header_kind(name: str) -> Literal["header", "cookie", "id"] | None:
    words = _words(name)
    if not words or (words[0] == "access" and "control" in words):
        return None
    if words[-1] == "cookie":
        return "cookie"
    if secrecy(name) or words[-1] in ("auth", "signature", "session", "authentication"):
        return "header"
    if words[-1] == "key" and _CURSORS.isdisjoint(words) and not {"cache", "websocket"} & set(words):
        return "header"
    subject = words[-2] if words[-1] in ("id", "uuid") and len(words) > 1 else words[-1]
    return "id" if subject in _TENANTS or subject == "session" else None


def is_distinctive(value: str) -> bool:
    """Whether it can be replaced wherever it appears, with no fear of hitting an ordinary word."""
    if "[redacted:" in value or "%5bredacted" in value.lower():
        return False
    return len(value) >= (8 if _is_mixed(value) else MIN_SECRET_CHARS)


def _is_mixed(value: str) -> bool:
    return any(map(str.isalpha, value)) and (any(map(str.isdigit, value)) or bool(_PUNCTUATION.search(value)))


def is_random(value: str) -> bool:
    """Not a name from code or documentation, such as `YOUR_ACCESS_TOKEN` or `settings.openai_api_key`."""
    if value.startswith(("%5Bredacted", "%5bredacted")):
        return False
    return any(map(str.isdigit, value)) or len(_CHANGE.findall(value[:200])) >= 4


def is_token(value: str) -> bool:
    """Drawn at random, unlike what people name things by: `payroll/a.pdf`, `order-10001`, `user:12:cart`."""
    if not _TOKEN.fullmatch(value) or _WORD_OF_A_PATH.search(value) or _CAMEL_CASE.fullmatch(value):
        return False
    unbroken = value.isalnum() and not value.isdigit() and len(value) >= MIN_SECRET_CHARS
    return unbroken or len(_CHANGE.findall(value)) >= max(3, len(value) // 10)


def is_ordinary_name(name: str) -> bool:
    return name.lower() in _ALSO_ORDINARY


@lru_cache(maxsize=4096)
def names_a_secret(name: str) -> bool:
    """In a text. A name in capitals is read as an environment variable's."""
    if secrecy(name) == "sure" or header_kind(name) == "cookie":
        return name != "PWD"
    return name.isupper() and "_" in name and _CURSORS.isdisjoint(_words(name)) and _is_secret_variable(name)


def is_secret_value(name: str, value: str) -> bool:
    """Under a name that `names_a_secret`. It can be learned, so that it is replaced alike everywhere."""
    if not is_distinctive(value) or _REFERENCE.match(value) or (len(value) < 1024 and _is_path(value)):
        return False
    if secrecy(name) is None and name.endswith("_KEY"):  # As in PARTITION_KEY.
        return is_token(value)
    if is_ordinary_name(name) and len(value) < MIN_SECRET_CHARS:
        return is_token(value) or bool(_PUNCTUATION.search(value))
    return _is_mixed(value) or is_random(value)


def _is_path(value: str) -> bool:
    return _PATH.fullmatch(value) is not None


_last_environment: tuple[dict[Any, Any], tuple[str, ...]] = ({}, ())


def environment_secrets() -> tuple[str, ...]:
    """The same tuple for as long as the environment stays the same."""
    global _last_environment
    # Comparing the undecoded table takes a microsecond, so a variable that is set mid-run is seen.
    table = getattr(os.environ, "_data", os.environ)
    if table != _last_environment[0]:
        _last_environment = dict(table), _secrets_among(os.environ.copy())
    return _last_environment[1]


def is_in_secret_variable(value: str) -> bool:
    """However short or wordy it is."""
    return any(held.strip() == value and _holds_secret(name, value) for name, held in os.environ.items())


def _secrets_among(variables: Mapping[str, str]) -> tuple[str, ...]:
    values = ((name, value.strip()) for name, value in variables.items())
    return tuple(
        value for name, value in values if len(value) >= MIN_SECRET_CHARS and _holds_secret(name, value)
    )


def _is_secret_variable(name: str) -> bool:
    words = _words(name)
    joined = "".join(words)
    named = not _ENV_WORDS.isdisjoint(words) or _ENV_PARTS.search(joined) or joined.endswith(_SECRET_ENDINGS)
    return bool(named or _ENV_TENANTS.fullmatch(name)) and name != "PWD" and words[-1] not in _ENV_NOT_SECRET


def _holds_secret(name: str, value: str) -> bool:
    if not _is_secret_variable(name):
        return False
    if _PLAIN_URL.fullmatch(value):
        return "webhook" in "".join(_words(name))
    # A base64 key may begin with a slash too.
    return not (len(value) < 1024 and (_is_path(value) or (value[0] == "/" and os.path.exists(value))))


# Names before a value, in code, settings, JSON, XML or a form

_AFTER_ITS_KIND = "|".join(rf"(?<={kind}[\d_-]{{{gap}}}key)" for gap in range(4) for kind in _KINDS_OF_KEY)
_ENDINGS = (
    rf"key(?<=[\w-]key)(?:{_AFTER_ITS_KIND})",
    "token",
    "secret",
    "pass(?:word|wd|phrase)?",
    "pwd",
    "authorization",
    "cookie",
)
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
_VARIABLE_KEY = re.compile(rf"KEY(?<=[\w-]KEY)(?P<between>(?i:{_BETWEEN}))", re.ASCII)
"""Data is full of other keys, so only these and those of a known kind get a closer look."""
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
    for pattern in (*_NAMES, _VARIABLE_KEY):
        position = 0
        while found := pattern.search(text if pattern is _VARIABLE_KEY else lowered, position):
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

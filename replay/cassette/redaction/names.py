"""Which names of headers, parameters, fields and environment variables mean that the value is a secret."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal

MIN_SECRET_CHARS = 16

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_ENDINGS = (
    *("apikey", "accesskey", "secretkey", "privatekey", "subscriptionkey", "authkey", "appkey", "licensekey"),
    *("functionskey", "accesskeyid", "secret", "password", "passwd", "passphrase", "authorization"),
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
    if "[redacted:" in value or "%5Bredacted" in value:
        return False
    mixed = any(map(str.isdigit, value)) and any(map(str.isalpha, value))
    return len(value) >= (8 if mixed else MIN_SECRET_CHARS)


_last_environment: tuple[dict[Any, Any], tuple[str, ...]] = ({}, ())


def environment_secrets() -> tuple[str, ...]:
    """The same tuple for as long as the environment stays the same."""
    global _last_environment
    # Comparing the undecoded table takes a microsecond, so a variable that is set mid-run is seen.
    table = getattr(os.environ, "_data", os.environ)
    if table != _last_environment[0]:
        _last_environment = dict(table), _secrets_among(os.environ.copy())
    return _last_environment[1]


def _secrets_among(variables: Mapping[str, str]) -> tuple[str, ...]:
    values = ((name, value.strip()) for name, value in variables.items())
    return tuple(
        value for name, value in values if len(value) >= MIN_SECRET_CHARS and _holds_secret(name, value)
    )


def _holds_secret(name: str, value: str) -> bool:
    words = _words(name)
    joined = "".join(words)
    named = not _ENV_WORDS.isdisjoint(words) or _ENV_PARTS.search(joined) or joined.endswith(_SECRET_ENDINGS)
    if not (named or _ENV_TENANTS.fullmatch(name)) or name == "PWD" or words[-1] in _ENV_NOT_SECRET:
        return False
    if _PLAIN_URL.fullmatch(value):
        return "webhook" in joined
    # A base64 key may begin with a slash too.
    return not (len(value) < 1024 and (_PATH.fullmatch(value) or (value[0] == "/" and os.path.exists(value))))

"""Secrets around a body: in its URL and its headers."""

from __future__ import annotations

import base64
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from replay.calls import Headers
from replay.redaction import shapes
from replay.redaction.edits import PLACEHOLDER, apply, merged, placeholder
from replay.redaction.names import MIN_SECRET_CHARS, header_kind, is_in_secret_variable, is_random, is_token
from replay.redaction.scanner import Scanner

_USERINFO = re.compile(r"(?:[A-Za-z][A-Za-z0-9+.-]*+:)?//([^/?#]*)@")
_MODEL_PATH = re.compile(r"(?:/v1/(?:messages|responses)|/completions|/embeddings|/models/[^/]+:\w+)/?\Z")
"""A model is asked in the body, so a `key` in its URL is a credential."""
_SESSION_COOKIE = re.compile(r"sess|sid|token|auth|csrf|xsrf|jwt|key|secret|login", re.IGNORECASE)
_SCHEME = re.compile(r"(Bearer|Basic|Token|Digest|ApiKey|Key|Bot|DPoP|AWS4-HMAC-SHA256) +(.*)", re.IGNORECASE)


def clean_url(url: str, scanner: Scanner) -> str:
    if "@" in url and (userinfo := _USERINFO.match(url)):
        user, _, password = userinfo[1].partition(":")
        scanner.learn(unquote(password or user), "password")
        # Dropped whole: with brackets before the host, a URL can't be parsed.
        url = url[: userinfo.start(1)] + url[userinfo.end() :]
    if "=" in url:
        query = max(url.find("?"), 0)
        to_a_model = bool(_MODEL_PATH.search(url, 0, query))

        def is_credential(value: str) -> bool:
            return to_a_model or value in scanner.sent_in_headers or is_in_secret_variable(value)

        edits = merged(shapes.parameters(url, query, len(url), own=True, is_credential=is_credential))
        for start, end, _ in edits:
            if end - start >= MIN_SECRET_CHARS and is_random(url[start:end]):
                scanner.learn(unquote(url[start:end]), "url")
        url = apply(url, edits)
    return apply(url, scanner.in_plain(url))


def learn_headers(headers: Headers, scanner: Scanner) -> None:
    for name, value in headers:
        if kind := header_kind(name):
            learn_header(name, kind, value, scanner)


def learn_header(name: str, kind: str, value: str, scanner: Scanner) -> None:
    if kind == "cookie":
        for cookie in value.split(";")[: 1 if name.lower().startswith("set") else None]:
            cookie_name, _, secret = cookie.partition("=")
            # Other cookies hold such things as a language or an order's number.
            if _SESSION_COOKIE.search(cookie_name) or (len(secret) >= 24 and is_random(secret)):
                scanner.learn(secret.strip(' "'), kind)
    elif kind == "id":
        # A project may be called by an ordinary word.
        if len(value) >= 12 and is_random(value):
            scanner.learn(value, kind)
    elif scheme := _SCHEME.fullmatch(value):
        scanner.learn(scheme[2], kind)
        scanner.sent_in_headers.add(scheme[2])
        if scheme[1].lower() == "basic":
            try:
                user, _, password = base64.b64decode(scheme[2]).decode().partition(":")
            except ValueError:
                return
            scanner.learn(password or user, "password")
    else:
        scanner.learn(value, kind)
        scanner.sent_in_headers.add(value)


def hidden_header(name: str, kind: str, value: str) -> str:
    """A cookie keeps its name and attributes, so that a client's cookie jar works as it did."""
    if kind != "cookie":
        return placeholder(kind)
    cookies = value.split(";")
    secret = 1 if name.lower().startswith("set") else len(cookies)
    hidden = ["".join(cookie.partition("=")[:2]) if "=" in cookie else "" for cookie in cookies[:secret]]
    # Some clients fold several Set-Cookie headers into one.
    attributes = [_FOLDED.sub(rf"\1{placeholder(kind)}", item) for item in cookies[secret:]]
    return ";".join([*(item + placeholder(kind) for item in hidden), *attributes])


_FOLDED = re.compile(r"(, ?[^\s=,]++=).*")


def clean_header(name: str, value: str, scanner: Scanner) -> str:
    if kind := header_kind(name):
        return hidden_header(name, kind, value)
    if name.lower() in ("location", "content-location", "referer"):
        return clean_url(value, scanner)
    return apply(value, scanner.in_text(value))


def with_length(headers: Headers, size_bytes: int) -> Headers:
    return tuple((name, str(size_bytes) if name == "content-length" else value) for name, value in headers)


# URLs that redaction would make one

_UNMARKED = placeholder("url")
_MARKED = re.compile(r"[?&](\w+)=(\[redacted:url_[a-p]{8}\])")
_FIELD = re.compile(r"[?&](key|token|code)=([^&#]*)", re.IGNORECASE)
_UNGUESSABLE_CHARS = 20
"""A mark is a digest, which would let a shorter value be found by trying."""
_AS_LETTERS = str.maketrans("0123456789abcdef", "abcdefghijklmnop")


def told_apart(urls: Sequence[str], sent: Sequence[str | None], scanner: Scanner) -> list[str]:
    """A recording's redacted URLs, with marks where they would otherwise be one.

    `?key=` before a random value may be a credential, or the name of a stored object. A credential stays the
    same from call to call. A value that doesn't gets a mark in its placeholder, and matches only itself.
    `sent`: each URL before it was redacted, where that is known.
    """
    hidden: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for number, (url, original) in enumerate(zip(urls, sent, strict=True)):
        for name, value in _fields(original).items() if original else ():
            if _may_be_marked(value, scanner):
                hidden[url, name][number] = value
    result = list(urls)
    for (_, name), values in hidden.items():
        unmarked = rf"(?<=[?&]{name}=){re.escape(_UNMARKED)}"
        for number, value in values.items() if len(set(values.values())) > 1 else ():
            result[number] = re.sub(unmarked, _marked(value), result[number], count=1)
    return result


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

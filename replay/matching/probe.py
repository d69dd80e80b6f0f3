"""A request as it is looked up: its address, and its content in a form that can be compared."""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import parse_qs, urlsplit

from replay.calls import Headers, HttpRequest, header
from replay.cassette.requests import parse_json
from replay.wire import Dialect

_LOOPBACK = ("localhost", "::1", "0.0.0.0")


@lru_cache(maxsize=1024)
def host_of(url: str) -> tuple[str, int | None]:
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or {"http": 80, "https": 443}.get(parts.scheme)


def is_loopback(host: str) -> bool:
    return host in _LOOPBACK or (host.startswith("127.") and host.replace(".", "").isdecimal())


@lru_cache(maxsize=1024)
def endpoint(url: str) -> str:
    """A URL without its query. Local servers get a new port each time, so theirs doesn't count."""
    host, port = host_of(url)
    return ("localhost" if is_loopback(host) else f"{host}:{port}") + (urlsplit(url).path or "/")


def fields_of(query: str) -> dict[str, Any]:
    parsed = parse_qs(query, keep_blank_values=True, errors="backslashreplace")
    return {name: values[0] if len(values) == 1 else values for name, values in parsed.items()}


def content_of(headers: Headers, body: bytes, json: Any) -> Any:
    """A plain HTTP body as data: JSON, a form's fields, or text."""
    if json is not None:
        return json
    text = body.decode("utf-8", "backslashreplace")
    if "x-www-form-urlencoded" in (header(headers, "content-type") or "") and "=" in text:
        return fields_of(text)
    return text


def history_length(dialect: Dialect, body: dict[str, Any]) -> int:
    history = body.get(dialect.history_key)
    return len(history) if isinstance(history, list) else 1


class Probe:
    """A request of this run. Its body is parsed only if its bytes are not enough."""

    def __init__(self, request: HttpRequest, dialect: Dialect | None, digest: bytes) -> None:
        self.request = request
        self.dialect = dialect
        self.digest = digest

    @cached_property
    def json(self) -> Any:
        return parse_json(self.request.body)

    @property
    def identity(self) -> tuple[str, str, bytes]:
        """The same for a request and its retry."""
        return self.request.method, self.request.url, self.digest

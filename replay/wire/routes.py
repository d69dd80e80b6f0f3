"""Which dialect a request is in, by its path: any host and any prefix will do."""

from __future__ import annotations

import functools
import re
from urllib.parse import urlsplit

from replay.wire.dialect import Dialect
from replay.wire.messages import Messages

ANTHROPIC: Dialect = Messages()

_VERTEX = re.compile(r"/publishers/anthropic/models/(?!count-tokens)[^/]+:(?:streamR|r)awPredict$")
_SIGNS: dict[Dialect, tuple[bytes, ...]] = {
    ANTHROPIC: (b'"model"', b'"max_tokens"'),
}


def dialect_for(method: str, url: str, body: bytes = b"") -> Dialect | None:
    """Give `body` where it is at hand: services that send texts or hold surveys have such paths too."""
    dialect = _by_url(url) if method.upper() == "POST" else None
    if dialect is not None and body and not any(sign in body for sign in _SIGNS[dialect]):
        return None
    return dialect


def path_of(url: str) -> str:
    try:
        return urlsplit(url).path.rstrip("/").replace("%3A", ":")
    except ValueError:
        return ""


@functools.lru_cache(maxsize=1024)
def _by_url(url: str) -> Dialect | None:
    path = path_of(url)
    if path.endswith("/v1/messages") or _VERTEX.search(path):
        return ANTHROPIC
    return None

"""Which dialect a request is in, by its path: any host and any prefix will do."""

from __future__ import annotations

import functools
import re
from urllib.parse import urlsplit

from replay.wire.chat import Chat
from replay.wire.dialect import Dialect
from replay.wire.messages import Messages
from replay.wire.responses import Responses

ANTHROPIC: Dialect = Messages()
CHAT: Dialect = Chat()
RESPONSES: Dialect = Responses()

_VERTEX = re.compile(r"/publishers/anthropic/models/(?!count-tokens)[^/]+:(?:streamR|r)awPredict$")
_SIGNS: dict[Dialect, tuple[str, ...]] = {
    ANTHROPIC: ("max_tokens", "model"),
    CHAT: ("messages",),
    RESPONSES: ("model", "previous_response_id", "prompt"),
}


def dialect_for(method: str, url: str, body: object = None) -> Dialect | None:
    """Give `body`, as bytes or parsed: services that send texts or hold surveys have such paths too."""
    dialect = _by_url(url) if method.upper() == "POST" else None
    if dialect is None or body is None:
        return dialect
    if isinstance(body, bytes):
        fits = any(b'"%b"' % sign.encode() in body for sign in _SIGNS[dialect])
    else:
        fits = isinstance(body, dict) and any(sign in body for sign in _SIGNS[dialect])
    return dialect if fits else None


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
    if path.endswith("/chat/completions"):
        return CHAT
    return RESPONSES if path.endswith("/responses") else None

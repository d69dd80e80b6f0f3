"""Which dialect a request is in. Each dialect declares its own paths: any host and any prefix will do."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit

from replay.calls import HttpReply, HttpRequest
from replay.wire.bedrock import Converse, InvokedMessages
from replay.wire.chat import Chat
from replay.wire.dialect import Dialect
from replay.wire.gemini import Gemini
from replay.wire.messages import Messages
from replay.wire.payloads import json_reply, load_object
from replay.wire.responses import Responses

DIALECTS: tuple[type[Dialect], ...] = (Messages, Chat, Responses, Gemini, Converse, InvokedMessages)

HISTORY_KEYS = tuple(dict.fromkeys(dialect.history_key for dialect in DIALECTS))
"""The fields of a body that hold a conversation."""


def dialect_for(method: str, url: str, body: object = None) -> Dialect | None:
    """Give `body`, as bytes or parsed: services that send texts or hold surveys have such paths too."""
    dialect = _at(url) if method.upper() == "POST" else None
    if dialect is None or body is None:
        return dialect
    if isinstance(body, bytes):
        return dialect if dialect.fits(lambda name: b'"%b"' % name.encode() in body) else None
    return dialect if isinstance(body, dict) and dialect.fits(body.__contains__) else None


def is_provider_endpoint(url: str) -> bool:
    """It counts tokens. After a fault it is asked about histories that were never recorded."""
    return _counter(url) is not None


def side_reply(request: HttpRequest, estimate: Callable[[Any], int]) -> HttpReply | None:
    """A made-up count, from `estimate` of the request's body. None for any other request."""
    dialect = _counter(request.url) if request.method.upper() == "POST" else None
    return json_reply(200, dialect.counted(estimate(load_object(request.body) or {}))) if dialect else None


@functools.lru_cache(maxsize=1024)
def _at(url: str) -> Dialect | None:
    path, query = _split(url)
    found = (dialect.at(match, query) for dialect in DIALECTS if (match := dialect.route.search(path)))
    return next(found, None)


def _counter(url: str) -> type[Dialect] | None:
    path, _ = _split(url)
    return next(
        (dialect for dialect in DIALECTS if dialect.counting_route and dialect.counting_route.search(path)),
        None,
    )


def _split(url: str) -> tuple[str, str]:
    try:
        parts = urlsplit(url)
    except ValueError:
        return "", ""
    return unquote(parts.path).rstrip("/"), unquote(parts.query)

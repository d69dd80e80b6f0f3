"""The providers' endpoints that count tokens. After a fault they are asked about unrecorded histories."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from replay.calls import HttpReply, HttpRequest
from replay.wire.payloads import json_reply, load_object
from replay.wire.routes import path_of

_ANTHROPIC = ("/v1/messages/count_tokens", "/publishers/anthropic/models/count-tokens:rawPredict")
_OPENAI = "/responses/input_tokens"


def is_provider_endpoint(url: str) -> bool:
    return path_of(url).endswith((*_ANTHROPIC, _OPENAI))


def side_reply(request: HttpRequest, estimate: Callable[[Any], int]) -> HttpReply | None:
    """A made-up count, from `estimate` of the request's body. None for any other request."""
    if request.method.upper() != "POST" or not is_provider_endpoint(request.url):
        return None
    count = {"input_tokens": estimate(load_object(request.body) or {})}
    if path_of(request.url).endswith(_OPENAI):
        return json_reply(200, {"object": "response.input_tokens", **count})
    return json_reply(200, count)

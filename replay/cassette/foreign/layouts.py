"""The shapes in which other recorders keep a request and its response. Raises ValueError for wrong ones."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlencode

from replay.calls import Headers, HttpReply, HttpRequest, header
from replay.cassette import exact_json
from replay.cassette.foreign import bodies
from replay.cassette.foreign.safe_yaml import PythonCall, PythonObject
from replay.redaction import placeholder

_FILTERED = re.compile(r"\[FILTERED\]|%5BFILTERED%5D")
"""What cassetter puts in a secret's place."""


class Exchange(NamedTuple):
    request: HttpRequest
    reply: HttpReply
    exact: bool
    """The request's body was kept as bytes or text, and not parsed."""


def interactions(document: Any) -> list[Any] | None:
    """None if the document is no recorder's."""
    if isinstance(document, list):
        first = document[0] if document else None
        return document if isinstance(first, dict) and {"request", "response"} <= first.keys() else None
    if not isinstance(document, dict):
        return None
    if isinstance(document.get("interactions"), list):
        return list(document["interactions"])
    requests, responses = document.get("requests"), document.get("responses")
    if isinstance(requests, list) and isinstance(responses, list):
        if len(requests) != len(responses):
            raise ValueError(f"it has {len(requests)} requests and {len(responses)} responses")
        return [{"request": a, "response": b} for a, b in zip(requests, responses, strict=True)]
    return None


def recorder(document: Any, found: list[Any]) -> str:
    """Whose layout it is. `found` has passed through `exchange`."""
    if isinstance(document, list):
        return "http-snapshot"
    if "interactions" not in document:
        return "LangChain"
    if any("parsed_body" in item["request"] or "parsed_body" in item["response"] for item in found):
        return "pydantic-ai"
    return "cassetter" if any(_is_cassetter(item["response"]) for item in found) else "vcrpy"


def exchange(interaction: Any) -> Exchange:
    request, response = _mapping(interaction, "request"), _mapping(interaction, "response")
    method, url = _text(request.get("method")).strip(), _text(request.get("uri") or request.get("url"))
    if not method or not url:
        raise ValueError("the request has no method or no URL")
    typed = _is_cassetter(response)
    headers = _headers(request.get("headers"))
    sent, exact = _body(request, headers, typed=typed)
    if typed:
        url = _FILTERED.sub(placeholder("token"), url)
        text = sent.decode("latin-1")
        sent = _FILTERED.sub(placeholder("token"), text).encode("latin-1")
        # It composes the accents of a text, and filters that too.
        exact = exact and sent.isascii() and not _FILTERED.search(text)
    reply_headers = _headers(response.get("headers"))
    if "content" in response and "body" not in response:
        received = _raw(response["content"])
    elif "status_code" not in response and not typed and isinstance(response.get("body"), dict):
        # Of a redirect that aiohttp followed, vcrpy keeps an empty map.
        if response["body"] and "string" not in response["body"] and "parsed_body" not in response:
            raise ValueError("the response's body has no 'string'")
        received, _ = _body({**response, "body": response["body"].get("string")}, (), typed=False)
    elif response.keys().isdisjoint(("body", "parsed_body", "body_type")) and not typed:
        raise ValueError("the response has no body")
    else:
        received, _ = _body(response, (), typed=typed)
    return Exchange(
        bodies.request(method, url, headers, sent),
        bodies.reply(method, _status(response), reply_headers, received),
        exact,
    )


def _is_cassetter(response: Mapping[str, Any]) -> bool:
    body = response.get("body")
    return isinstance(response.get("status"), int) and not (isinstance(body, dict) and "string" in body)


def _mapping(interaction: Any, name: str) -> Mapping[str, Any]:
    value = interaction.get(name) if isinstance(interaction, dict) else None
    if not isinstance(value, dict):
        raise ValueError(f"it has no {name}")
    return value


def _status(response: Mapping[str, Any]) -> int:
    status = response.get("status", response.get("status_code"))
    if isinstance(status, dict):
        status = status.get("code")
    if isinstance(status, list) and len(status) == 1:
        # An HTTPStatus member, which PyYAML writes as a call with one argument.
        status = status[0]
    if (isinstance(status, str) and status.isdecimal()) or (
        isinstance(status, float) and status.is_integer()
    ):
        status = int(status)
    if not isinstance(status, int) or not 100 <= status <= 999:
        raise ValueError("the response has no status")
    return int(status)


def _text(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        # A subclass of str, which PyYAML writes as a call with one argument.
        value = value[0]
    if isinstance(value, bytes):
        return value.decode("latin-1")
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, str | int | float) else ""


def _headers(headers: Any) -> Headers:
    if isinstance(headers, PythonObject):
        headers = headers.get("dictitems")
    if isinstance(headers, Mapping):
        headers = list(headers.items())
    if headers is None:
        return ()
    if not isinstance(headers, list) or not all(isinstance(h, list | tuple) and len(h) == 2 for h in headers):
        raise ValueError("its headers are not names with values")
    return tuple(
        (_text(name).lower(), _text(value))
        for name, values in headers
        for value in (values if isinstance(values, list) else [values])
        if value is not None
    )


def _body(message: Mapping[str, Any], headers: Headers, *, typed: bool) -> tuple[bytes, bool]:
    """The bytes, and whether they are the very bytes that were recorded."""
    body = message.get("body")
    if message.get("parsed_body") is not None:
        return _json(message["parsed_body"]), False
    if "body_type" in message:
        kind, content = message["body_type"], message.get("body_content")
        return (_raw(content), False) if kind == "json" else _typed(kind, content)
    if typed and isinstance(body, dict):
        return _typed(body.get("type"), body.get("content"))
    is_pieces = isinstance(body, list) and any(isinstance(item, bytes) for item in body)
    if isinstance(body, PythonObject | PythonCall) or (is_pieces and _only_pieces(body)):
        return _joined(body), True
    if isinstance(body, dict) and "x-www-form-urlencoded" in (header(headers, "content-type") or ""):
        return urlencode(body, doseq=True).encode(), False
    if isinstance(body, dict | list):
        return _json(body), False
    return _raw(body), True


def _typed(kind: Any, content: Any) -> tuple[bytes, bool]:
    if kind == "json":
        return _json(content), False
    if kind == "binary":
        return bytes.fromhex(_text(content)), True
    if kind in ("text", "none"):
        return _raw(content), True
    raise ValueError("a body's type is not json, text, binary or none")


def _json(value: Any) -> bytes:
    try:
        return exact_json.dumps(value)
    except TypeError:
        raise ValueError("a parsed body is not JSON") from None


def _raw(value: Any) -> bytes:
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if isinstance(value, str):
        return value.encode("utf-8", "surrogatepass")
    return b"" if value is None else _json(value)


def _only_pieces(body: Any) -> bool:
    return all(
        isinstance(item, bytes | str) or (isinstance(item, list) and _only_pieces(item)) for item in body
    )


def _joined(body: Any) -> bytes:
    """The content of a file, an iterator or a bytearray, from the state that PyYAML wrote for it."""
    pieces = []
    pending = [body]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            pending += [item.get("state"), item.get("args")]
        elif isinstance(item, list) and len(item) == 2 and item[1] == "latin-1":
            pieces.append(_text(item[0]).encode("latin-1"))
        elif isinstance(item, list):
            pending += reversed(item)
        elif isinstance(item, bytes | str):
            pieces.append(_raw(item))
    return b"".join(pieces)

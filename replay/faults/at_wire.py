"""What goes wrong between a client and a service, whether that is a model or not."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from email.utils import formatdate, mktime_tz, parsedate_tz

from replay.calls import Chunk, HttpReply, WireFailure, header
from replay.faults.registry import Options
from replay.faults.targets import Unfit, WireTarget
from replay.http.events import split_sse

SHAPES = ("invalid_json", "html", "missing_fields", "no_choices")

_PING_S = 15.0
_YEAR_S = 365 * 86_400
_JSON = (("content-type", "application/json"),)
_EVENTS = (("content-type", "text/event-stream; charset=utf-8"),)
_RESET = WireFailure("reset", message="Connection reset by peer")
_SILENCE = WireFailure("timeout", wait_s=math.inf, message="timed out")
_PAGE = (
    b"<!DOCTYPE html><html><head><title>Gateway</title></head><body><h1>Please try again.</h1></body></html>"
)


def timeout(_target: WireTarget) -> HttpReply:
    return HttpReply(0, failure=_SILENCE)


def reset(_target: WireTarget) -> HttpReply:
    return HttpReply(0, failure=_RESET)


def _error(target: WireTarget, status: int, message: str, retry_after_s: float | None = None) -> HttpReply:
    if target.dialect:
        return target.dialect.write_error(status, message, retry_after_s=retry_after_s)
    wait = () if retry_after_s is None else (("retry-after", str(math.ceil(retry_after_s))),)
    body = json.dumps({"error": {"code": status, "message": message}}).encode()
    return HttpReply(status, _JSON + wait, (Chunk(body),))


def rate_limited(target: WireTarget, *, retry_after_s: float | None, header: str) -> HttpReply:
    reply = _error(
        target, 429, "Too many requests. Try again later.", retry_after_s if header == "seconds" else None
    )
    if header == "seconds" or retry_after_s is None:
        return reply
    return replace(reply, headers=(*reply.headers, ("retry-after", _date_after(target, retry_after_s))))


def _date_after(target: WireTarget, wait_s: float) -> str:
    """By the service's clock. Where the recording doesn't show that, it is a date that has passed."""
    sent = parsedate_tz(header(target.usual.headers, "date") or "") if target.usual else None
    return formatdate((mktime_tz(sent) if sent else 0) + min(math.ceil(wait_s), _YEAR_S), usegmt=True)


def rate_limited_variants(target: WireTarget) -> Iterator[Options]:
    """HTTP allows a date, but the providers of models send seconds."""
    yield {}
    if not (target.dialect or target.repeats):
        yield {"header": "date"}


def overloaded(target: WireTarget) -> HttpReply:
    return _error(target, target.dialect.overloaded_status if target.dialect else 503, "Overloaded")


def server_error(target: WireTarget, *, status: int) -> HttpReply:
    return _error(target, status, "Internal server error")


def unauthorized(target: WireTarget) -> HttpReply:
    return _error(target, 401, "The API key is not valid.")


def billing_error(target: WireTarget) -> HttpReply:
    return target.dialect.write_billing_error() if target.dialect else _error(target, 402, "Payment required")


def context_too_long(target: WireTarget) -> HttpReply:
    dialect, tokens = target.model.dialect, max(4, target.input_tokens)
    return dialect.write_refusal(dialect.too_long(tokens, tokens * 3 // 4))


def if_it_ends_a_turn(target: WireTarget) -> Iterator[Options]:
    """The history is longest there. What an agent trims depends on that, so each such call is tried."""
    if target.reply and (
        target.reply.ending == "answer" or (len(target.model.request.messages) > 2 and not target.repeats)
    ):
        yield {}


def at_the_first_answer(target: WireTarget) -> Iterator[Options]:
    if target.reply and target.reply.ending == "answer" and not target.repeats:
        yield {}


def _is_stream(target: WireTarget) -> bool:
    if target.request is not None:
        return target.request.stream
    return target.usual is not None and "event-stream" in (header(target.usual.headers, "content-type") or "")


def _is_json(target: WireTarget) -> bool:
    chunks = target.usual.chunks if target.usual else ()
    return target.dialect is not None or (bool(chunks) and chunks[0].data.lstrip()[:1] in (b"{", b"["))


def malformed(target: WireTarget, *, shape: str | None, field: str | None) -> HttpReply:
    if field is not None or shape not in (None, *SHAPES):
        what = "field=" if field is not None else f"the shape {shape}"
        raise Unfit(f"{what} is for tools; the shapes of an HTTP reply are {', '.join(SHAPES)}")
    if shape == "html":
        return HttpReply(200, (("content-type", "text/html"),), (Chunk(_PAGE),))
    if shape == "no_choices":
        if _is_stream(target) or not (emptied := target.model.dialect.without_choices(target.reply)):
            raise Unfit("the usual reply is not one object with a list of choices")
        return emptied
    if shape == "missing_fields":
        if target.dialect and target.usual and target.usual.ok:
            return target.dialect.without_fields(target.usual)
        return HttpReply(200, _JSON, (Chunk(b"{}"),))
    if target.dialect and _is_stream(target):
        return HttpReply(
            200, target.dialect.framing.headers, (Chunk(target.dialect.broken_event(target.usual)),)
        )
    if _is_stream(target):
        # A client drops an event whose name it doesn't know, so the broken one keeps a real name.
        opening = target.usual.body[:200].lstrip() if target.usual and target.usual.ok else b""
        name = opening.splitlines()[0] + b"\n" if opening.startswith(b"event:") else b""
        return HttpReply(200, _EVENTS, (Chunk(name + b'data: {"type": "\n\n'),))
    return HttpReply(200, _JSON, (Chunk(b'{"id": "'),))


def malformed_variants(target: WireTarget) -> Iterator[Options]:
    if _is_json(target) or _is_stream(target):
        yield {}
        yield {"shape": "html"}
    if _is_json(target):
        yield {"shape": "missing_fields"}
    if not target.repeats:
        yield {"shape": "no_choices"}


def _begun(target: WireTarget, after: int) -> HttpReply:
    """The usual stream, as far as its first `after` deltas."""
    if not _is_stream(target):
        raise Unfit("the request does not ask for a stream")
    if target.usual is None or target.usual.status != 200:
        raise Unfit("the usual reply is an error, so no stream begins")
    if target.dialect:
        chunks = target.dialect.stream_prefix(target.usual, after)
    else:
        chunks = tuple(map(Chunk, list(filter(None, split_sse(target.usual.body)))[:-1][:after]))
    return HttpReply(
        200, target.dialect.framing.headers if target.dialect else _EVENTS, chunks, target.usual.wait_s
    )


def stream_error(target: WireTarget, *, after: int, shape: str) -> HttpReply:
    begun = _begun(target, after)
    if shape == "failed":
        failed = target.model.dialect.failed_event(target.reply) if target.reply else b""
        if not (failed and after):
            raise Unfit("only a stream of the Responses API that has begun can end as failed")
        return replace(begun, chunks=(*begun.chunks, Chunk(failed)))
    plain = b'event: error\ndata: {"error": {"code": 503, "message": "Overloaded"}}\n\n'
    event = target.dialect.stream_error_event() if target.dialect else plain
    return replace(begun, chunks=(*begun.chunks, Chunk(event)))


def stream_error_variants(target: WireTarget) -> Iterator[Options]:
    """Only a dialect says how a service reports an error inside a stream."""
    if target.dialect:
        yield {}
        yield {"after": 2}
        if not target.repeats:
            yield {"after": 2, "shape": "failed"}


def stream_reset(target: WireTarget, *, after: int) -> HttpReply:
    return replace(_begun(target, after), failure=_RESET)


def stream_ends_early(target: WireTarget, *, after: int) -> HttpReply:
    return _begun(target, after)


def stream_ends_early_variants(target: WireTarget) -> Iterator[Options]:
    """Also just before the end, inside the last text or call: the first deltas may be mere thinking."""
    yield {}
    if target.dialect and target.usual and (late := target.dialect.count_deltas(target.usual) - 1) > 2:
        yield {"after": late}


def stream_stalls(target: WireTarget, *, after: int) -> HttpReply:
    ping = target.dialect.ping_event() if target.dialect else b": ping\n\n"
    if not ping:
        return replace(_begun(target, after), failure=_SILENCE)
    return replace(_begun(target, after), for_ever=Chunk(ping, _PING_S))

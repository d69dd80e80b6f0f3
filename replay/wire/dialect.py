"""What every provider's dialect offers, and the part of it that is the same for all."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal

from replay.calls import Chunk, Ending, Headers, HttpReply, ModelReply, ModelRequest, Refusal
from replay.http.events import Event, read_sse
from replay.wire.envelope import Sample, filled, with_headers
from replay.wire.payloads import (
    Json,
    as_dict,
    as_text,
    json_reply,
    kind,
    load_object,
    stream_reply,
)

Fresh = Callable[[str], str]
"""Gives a new id that starts with a prefix such as `msg_`."""

Earlier = Callable[[str], ModelReply | None]
"""From a tool use's id to the reply, as `read_reply` read it, in which this run delivered it."""

EventRole = Literal["delta", "stop", "other"]

_EXCERPT_BYTES = 200


class Dialect(ABC):
    """Stateless. No method changes its arguments, and none raises on a body of an odd shape."""

    name: str
    history_key: str
    overloaded_status: int
    endings: frozenset[Ending]
    """Those that `write_reply` can write. For `error`, there is `write_error`."""
    strict_names = False
    """A strict tool's name is held right, as well as its arguments."""
    forced_once = False
    """A tool that the request names is called exactly once."""

    def __repr__(self) -> str:
        return f"<dialect {self.name}>"

    # Requests

    @abstractmethod
    def read_request(self, body: Json) -> ModelRequest: ...

    def continues(self, body: Json) -> str | None:
        """The id of the reply from which a history on the server goes on, or of a tool use in it."""
        return None

    def expand(self, body: Json, earlier_body: Json, earlier_reply: ModelReply) -> Json:
        """The same request with its whole history. `earlier_body` is already expanded."""
        return body

    def normalise(self, body: Json) -> Json:
        """One spelling for requests that mean the same."""
        result = self.normalise_settings(body)
        if isinstance(history := result.get(self.history_key), list):
            result[self.history_key] = [self.normalise_item(item) for item in history]
        return result

    @abstractmethod
    def normalise_settings(self, body: Json) -> Json:
        """As `normalise`, but the history's items are left as they are."""

    @abstractmethod
    def normalise_item(self, item: Any) -> Any: ...

    # Refusals

    @abstractmethod
    def refusals(self, body: Json, earlier: Earlier, may_be_paused: bool) -> Iterator[Refusal]:
        """Each reason why the real API would refuse this expanded request. In doubt, it would not.

        A paused reply that is sent back can look just like a prefill, which newer models refuse.
        So that rule applies only where the caller knows that no reply was paused.
        """

    @abstractmethod
    def too_large(self, size_bytes: int, tokens: int, limit_tokens: int) -> Refusal | None: ...

    @abstractmethod
    def write_refusal(self, refusal: Refusal) -> HttpReply: ...

    # Replies

    def read_reply(self, reply: HttpReply) -> ModelReply:
        """A stream that broke has the ending `error`, with the text and tool uses that came before."""
        body = reply.body
        broke = reply.failure and (reply.failure.message or reply.failure.kind)
        if not 200 <= reply.status < 300:
            problem = broke or error_text(load_object(body)) or _excerpt(body) or f"HTTP {reply.status}"
            return ModelReply("error", error=problem)
        if _is_json(body):
            message = None if broke else load_object(body)
            result = None if message is None else self._read_message(message)
            broke = broke or error_text(message)
        else:
            result = self._read_stream(read_sse(body))
        if result is None:
            return ModelReply("error", error=broke or f"not a model's reply: {_excerpt(body)!r}")
        if broke and result.stop_reason is None and result.ending != "error":
            return replace(result, ending="error", error=broke)
        return result

    def write_reply(
        self, reply: ModelReply, body: Json, *, fresh: Fresh, like: Sample | None = None
    ) -> HttpReply:
        """`reply` as the answer to `body`, in the envelope of `like`.

        Blocks of `reply.native` that it has no field for are kept.
        """
        if reply.ending not in self.endings:
            raise ValueError(f"The {self.name} dialect can't write a reply that ends in {reply.ending!r}.")
        if like and reply.native is None and reply.ending != "refusal" and (reply.text or reply.tool_uses):
            reply = self._laid_out(reply, body, like, fresh)
        message = self._message(reply, body, fresh, like)
        echoes = _echoes(like.reply, self._read_message(message)) if like else {}
        if like:
            message = filled(message, as_dict(like.reply.native), echoes)
        if body.get("stream") is True:
            events = self._events(message, reply, body, like)
            written = stream_reply(self._framed(self._dressed(events, like, echoes) if like else events))
        else:
            written = json_reply(200, message)
        return with_headers(written, like.wire) if like else written

    def _dressed(self, events: Iterable[Json], like: Sample, echoes: dict[str, str]) -> Iterator[Json]:
        first: dict[tuple[object, ...], Json] = {}
        for payload in like.events:
            its_kind = self._event_kind(payload)
            for length in range(1, len(its_kind) + 1):
                first.setdefault(its_kind[:length], payload)
        for event in events:
            its_kind = self._event_kind(event)
            while its_kind and its_kind not in first:
                its_kind = its_kind[:-1]
            yield filled(event, first.get(its_kind, {}), echoes)

    def with_thinking(
        self, reply: ModelReply, body: Json, usual: ModelReply | None, fresh: Fresh
    ) -> ModelReply:
        """`reply` with signed thinking before its uses, if `body` asks for thinking or `usual` has some."""
        return reply

    def write_error(self, status: int, message: str, *, retry_after_s: float | None = None) -> HttpReply:
        headers: Headers = ()
        if retry_after_s is not None:
            headers = (("retry-after", str(math.ceil(retry_after_s))),)
            if retry_after_s != math.ceil(retry_after_s):
                headers += (("retry-after-ms", str(round(retry_after_s * 1000))),)
        return json_reply(status, self._error(status, message), headers)

    def without_fields(self, reply: HttpReply) -> HttpReply:
        """Valid JSON with status 200 that says what it is and lacks everything that matters."""
        native = as_dict(self.read_reply(reply).native)
        kept = {key: native[key] for key in ("id", "type", "object", "role", "model") if key in native}
        return json_reply(200, kept)

    # Streams

    def count_deltas(self, reply: HttpReply) -> int:
        """How many content deltas `stream_prefix` can keep; 0 if the reply is no stream."""
        return sum(role == "delta" for _, role in self._before_stop(reply))

    def stream_prefix(self, reply: HttpReply, deltas: int) -> tuple[Chunk, ...]:
        """The events up to and including that many content deltas, and never the stop reason."""
        chunks: list[Chunk] = []
        for event, role in self._before_stop(reply):
            if deltas <= 0:
                break
            chunks.append(Chunk(event.raw))
            deltas -= role == "delta"
        return tuple(chunks)

    @abstractmethod
    def stream_error_event(self) -> bytes:
        """The server says, inside a stream, that it is overloaded."""

    @abstractmethod
    def ping_event(self) -> bytes:
        """Keeps a stream open, and the SDK hands nothing on."""

    def _before_stop(self, reply: HttpReply) -> Iterable[tuple[Event, EventRole]]:
        for event in read_sse(reply.body):
            role = self._event_role(load_object(event.data) or {})
            if role == "stop" or event.data.startswith(b"[DONE]"):
                return
            yield event, role

    @abstractmethod
    def _read_message(self, message: Json) -> ModelReply | None: ...

    @abstractmethod
    def _read_stream(self, events: Iterable[Event]) -> ModelReply | None: ...

    @abstractmethod
    def _message(self, reply: ModelReply, body: Json, fresh: Fresh, like: Sample | None) -> Json: ...

    @abstractmethod
    def _events(
        self, message: Json, reply: ModelReply, body: Json, like: Sample | None
    ) -> Iterable[Json]: ...

    @abstractmethod
    def _framed(self, events: Iterable[Json]) -> Iterable[bytes]: ...

    def _laid_out(self, reply: ModelReply, body: Json, like: Sample, fresh: Fresh) -> ModelReply:
        """`reply` after thinking, if the recorded reply to such a request opens with that."""
        return reply

    def _event_kind(self, payload: Json) -> tuple[object, ...]:
        """Broadest first. An event is filled from the recorded one that agrees with it furthest."""
        return kind(payload), *(kind(part) for part in payload.values() if isinstance(part, dict))

    @abstractmethod
    def _error(self, status: int, message: str) -> Json: ...

    @abstractmethod
    def _event_role(self, payload: Json) -> EventRole: ...


def error_text(payload: Json | None) -> str:
    """What an error body or event says, in any provider's shape. Empty if it is none."""
    error = as_dict(payload).get("error")
    details = as_dict(error)
    return as_text(error) or as_text(details.get("message")) or as_text(details.get("type"))


def _echoes(recorded: ModelReply, ours: ModelReply | None) -> dict[str, str]:
    pairs = ((getattr(recorded, name), getattr(ours, name, "")) for name in ("id", "stop_reason", "text"))
    return {theirs: own for theirs, own in pairs if theirs}


def _is_json(body: bytes) -> bool:
    return body[:256].lstrip(b" \t\r\n\xef\xbb\xbf").startswith(b"{")


def _excerpt(body: bytes) -> str:
    return body[:_EXCERPT_BYTES].decode("utf-8", "replace").strip()

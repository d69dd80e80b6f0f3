"""What every provider's dialect offers, and the part of it that is the same for all.

A *dialect* is one model API. Its class declares its paths and its traits. An instance stands for one
request's URL, which on some APIs alone says the model, and whether the reply is a stream. A *framing* says
how the events of a stream are set apart. A *payload* is the JSON of one event.
"""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple

from replay.calls import (
    Chunk,
    Ending,
    Headers,
    HttpReply,
    ModelReply,
    ModelRequest,
    Refusal,
    ToolSpec,
    ToolUse,
)
from replay.http.events import SSE, Event, read_sse, write_sse
from replay.wire import streams
from replay.wire.envelope import Sample, filled, with_headers
from replay.wire.payloads import (
    Json,
    as_dict,
    as_text,
    json_reply,
    kind,
    load_object,
)
from replay.wire.streams import Cutting, Path

Fresh = Callable[[str], str]
"""Gives a new id that starts with a prefix such as `msg_`."""

Earlier = Callable[[str], ModelReply | None]
"""From a tool use's id to the reply, as `read_reply` read it, in which this run delivered it."""

EventRole = Literal["delta", "stop", "other"]
Role = Literal["user", "assistant", "system"]

THOUGHT = "Let me see."

_EXCERPT_BYTES = 200
_NO_CREDIT = "Your credit balance is too low. Please check your plan and billing details."
_LABELS = ("id", "type", "object", "role", "model", "responseId", "modelVersion")


class Block(NamedTuple):
    """A part of a reply, in no dialect. `sealed` is thinking that can't be read; `call` is the next call."""

    kind: Literal["text", "call", "thought", "sealed"]
    text: str = ""


class Framing(NamedTuple):
    headers: Headers
    read: Callable[[bytes], Iterable[Event]]
    broken: Callable[[str], bytes]
    """Gives an event of that name whose payload is not JSON."""


SERVER_SENT = Framing(
    (("content-type", f"{SSE}; charset=utf-8"), ("cache-control", "no-cache")),
    read_sse,
    lambda name: write_sse(b'{"type": "', name),
)


@dataclass(frozen=True)
class Dialect(ABC):
    """No method changes its arguments, and none raises on a body of an odd shape.

    Two are equal if their URLs ask for the same.
    """

    model: str = ""
    """Empty where the body names it."""
    stream: bool | None = None
    """None where the body says."""
    framing: Framing = SERVER_SENT

    name: ClassVar[str]
    route: ClassVar[re.Pattern[str]]
    """Searched for in a request's path."""
    signs: ClassVar[tuple[str, ...]]
    """A request's body has at least one of these fields."""
    counting_route: ClassVar[re.Pattern[str] | None] = None
    """Where the provider counts a request's tokens."""
    history_key: ClassVar[str]
    history_references: ClassVar[tuple[str, ...]] = ()
    """Fields that stand for a history on the server."""
    prompt_keys: ClassVar[tuple[str, ...]]
    """The other fields that the model reads."""
    opaque_keys: ClassVar[tuple[str, ...]] = ()
    """Fields, at any depth, that cost no tokens."""
    media_keys: ClassVar[tuple[str, ...]] = ()
    """Fields, at any depth, that hold the bytes of an image or a file."""
    own_fields: ClassVar[frozenset[str]]
    """In a reply: what was said, why it ended, and what answers this very request. See `envelope`."""
    too_long_text: ClassVar[str]
    """How it refuses a prompt of `{tokens}`, over a `{limit}`."""
    overloaded_status: ClassVar[int] = 503
    endings: ClassVar[frozenset[Ending]] = frozenset(("answer", "tools", "cut", "refusal"))
    """Those that `write_reply` can write. For `error`, there is `write_error`."""
    strict_names: ClassVar[bool] = False
    """A strict tool's name is held right, as well as its arguments."""
    forced_once: ClassVar[bool] = False
    """A tool that the request names is called exactly once."""
    rare_reasons: ClassVar[Mapping[str, str]] = {}
    """Stop reasons that are written as given: a cut at the `window`, and a refusal for the `schema`."""
    layouts: ClassVar[frozenset[str]] = frozenset()
    """What its replies can have, of `split_text`, `text_last`, `sealed_thinking` and `interleaved`."""
    piece_paths: ClassVar[tuple[Path, ...]] = ()
    """Where an event holds the next piece of a text or of a call's arguments."""
    refuses_after_calls: ClassVar[bool] = False
    """A refusal may hold a whole call, also where it is no stream."""
    billing_status: ClassVar[int] = 402
    was_plain_http: ClassVar[bool] = False
    """A release took its calls for plain HTTP, so users' faults may be aimed at them as `http#N`."""

    @classmethod
    def at(cls, path: re.Match[str], query: str) -> Dialect:
        """The dialect of a URL in whose path `route` was found."""
        return cls()

    def fits(self, has: Callable[[str], bool]) -> bool:
        """Whether a body is of this API, by the fields that it `has`."""
        return any(map(has, self.signs))

    @staticmethod
    def counted(tokens: int) -> Json:
        """The reply at `counting_route`."""
        return {"input_tokens": tokens}

    # Requests

    def read_request(self, body: Json, earlier: Earlier = lambda _: None) -> ModelRequest:
        request = self._read_request(body, earlier)
        if self.stream is None and not self.model:
            return request
        return replace(request, model=self.model or request.model, stream=self.streams(body))

    @abstractmethod
    def _read_request(self, body: Json, earlier: Earlier) -> ModelRequest: ...

    def streams(self, body: Json) -> bool:
        return body.get("stream") is True if self.stream is None else self.stream

    def continues(self, body: Json) -> str | None:
        """The id of the reply from which a history on the server goes on, or of a tool use in it."""
        return None

    def expand(self, body: Json, earlier_body: Json, earlier_reply: ModelReply) -> Json:
        """The same request with its whole history. `earlier_body` is already expanded."""
        return body

    def normalise(self, body: Json) -> Json:
        """One spelling for requests that mean the same."""
        result = self.normalise_settings(body)
        if self.model:
            result["model"] = self.model
        if self.stream:
            result["stream"] = True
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

    def too_large(self, size_bytes: int, tokens: int, limit_tokens: int) -> Refusal | None:
        return self.too_long(tokens, limit_tokens) if tokens > limit_tokens else None

    def too_long(self, tokens: int, limit_tokens: int) -> Refusal:
        message = self.too_long_text.format(tokens=tokens, limit=limit_tokens)
        return Refusal("context_too_long", message, malformed=False)

    def write_billing_error(self) -> HttpReply:
        return self.write_refusal(Refusal("billing", _NO_CREDIT, self.billing_status, malformed=False))

    @abstractmethod
    def write_refusal(self, refusal: Refusal) -> HttpReply: ...

    # Replies

    def read_reply(self, reply: HttpReply, sent: Callable[[], Json] = dict) -> ModelReply:
        """A stream that broke has the ending `error`, with the text and tool uses that came before.

        `sent` gives the request's body, for a dialect that makes ids where the wire has none.
        """
        body = reply.body
        broke = reply.failure and (reply.failure.message or reply.failure.kind)
        if not 200 <= reply.status < 300:
            problem = broke or _complaint(body) or _excerpt(body) or f"HTTP {reply.status}"
            return ModelReply("error", error=problem)
        if _is_json(body):
            message = None if broke else load_object(body)
            result = None if message is None else self._read_message(message)
            broke = broke or error_text(message)
        else:
            result = self._read_stream(self.framing.read(body))
        if result is None:
            return ModelReply("error", error=broke or f"not a model's reply: {_excerpt(body)!r}")
        if broke and result.stop_reason is None and result.ending != "error":
            return replace(result, ending="error", error=broke)
        return result

    def sample(self, body: Json, wire: HttpReply, reply: ModelReply) -> Sample:
        return Sample(self.settings(body), wire, reply, self._payloads)

    def settings(self, body: Json) -> Json:
        """A request without its history."""
        left_out = (self.history_key, *self.history_references)
        return {name: value for name, value in body.items() if name not in left_out}

    def tools_as_taken(self, reply: ModelReply) -> tuple[ToolSpec, ...]:
        """Some replies repeat the request's tools, with the server's defaults filled in."""
        return ()

    def carries_raw(self, use: ToolUse, body: Json) -> bool:
        """Only an API that hands on a call's arguments as text can send text that is not JSON."""
        return False

    def write_reply(
        self,
        reply: ModelReply,
        body: Json,
        *,
        fresh: Fresh,
        like: Sample | None = None,
        cutting: Cutting | None = None,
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
            message = filled(message, as_dict(like.reply.native), self.own_fields, echoes)
        if self.streams(body):
            events = self._recut(list(self._events(message, reply, body, like)), message, cutting)
            frames = list(self._framed(self._dressed(events, like, echoes) if like else events))
            if cutting == "fine":
                frames[1::4] = [self.ping_event() + frame for frame in frames[1::4]]
            written = HttpReply(200, self.framing.headers, tuple(map(Chunk, frames)))
        else:
            written = json_reply(200, message)
        if cutting == "fine":
            written = replace(written, chunks=streams.torn([chunk.data for chunk in written.chunks]))
        elif cutting == "whole":
            written = replace(written, chunks=(Chunk(written.body),))
        return with_headers(written, like.wire) if like else written

    def _recut(self, events: list[Json], message: Json, cutting: Cutting | None) -> Iterable[Json]:
        if cutting == "fine":
            return streams.finely(events, self._piece_in)
        if cutting == "interleaved":
            return streams.interleaved(events, self._call_in)
        return self._condensed(events, message) if cutting == "whole" else events

    def _piece_in(self, event: Json) -> Path | None:
        paths = self.piece_paths if self._event_role(event) == "delta" else ()
        return next((path for path in paths if as_text(streams.value_at(event, path))), None)

    def _call_in(self, event: Json) -> object:
        """Which call an event is part of, where the layout `interleaved` is possible. Else None."""
        return None

    def _condensed(self, events: list[Json], message: Json) -> list[Json]:
        """As few events as the API may send."""
        return streams.joined(events, self._piece_in)

    def in_blocks(self, reply: ModelReply, blocks: Sequence[Block], fresh: Fresh) -> ModelReply:
        """`reply`, to be written with just these blocks."""
        text = "".join(block.text for block in blocks if block.kind == "text")
        return replace(reply, text=text, native=self._native(blocks, fresh) or reply.native)

    def _native(self, blocks: Sequence[Block], fresh: Fresh) -> Json | None:
        """None if a reply has fields, and no blocks to order."""
        return None

    def thinking(self, body: Json) -> Literal["unasked", "optional", "required"]:
        """Whether a request asks for replies that open with thinking."""
        return "unasked"

    def has_thinking(self, reply: ModelReply | None) -> bool:
        return False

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
            yield filled(event, first.get(its_kind, {}), self.own_fields, echoes)

    def with_thinking(
        self, reply: ModelReply, body: Json, usual: ModelReply | None, fresh: Fresh
    ) -> ModelReply:
        """`reply` with signed thinking before its uses, if `body` asks for thinking or `usual` has some."""
        thinks = self.thinking(body) != "unasked" or self.has_thinking(usual)
        return self._after_thinking(reply, fresh) if thinks else reply

    def _after_thinking(self, reply: ModelReply, fresh: Fresh) -> ModelReply:
        return replace(reply, native=self._native([Block("thought", THOUGHT)], fresh))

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
        kept = {key: native[key] for key in _LABELS if key in native}
        return json_reply(200, kept)

    def without_choices(self, reply: ModelReply | None) -> HttpReply | None:
        """As a gateway answers when its upstream has failed. None if the API has no such list."""
        native = as_dict(reply and reply.native)
        return json_reply(200, {**native, "choices": []}) if "choices" in native else None

    # Streams

    def count_deltas(self, reply: HttpReply) -> int:
        """How many content deltas `stream_prefix` can keep; 0 if the reply is no stream."""
        return sum(role == "delta" for _, role in self._before_stop(reply))

    def stream_prefix(self, reply: HttpReply, deltas: int) -> tuple[Chunk, ...]:
        """The events up to and including that many content deltas, and never the stop reason."""
        chunks: list[Chunk] = []
        for event, role in self._before_stop(reply):
            if deltas <= 0 and event.data:
                break
            chunks.append(Chunk(event.raw))
            deltas -= role == "delta"
        return tuple(chunks)

    def broken_event(self, usual: HttpReply | None) -> bytes:
        """A client drops an event whose name it doesn't know, so this has the name of the first usual one."""
        first = next(iter(self.framing.read(usual.body)), None) if usual and usual.ok else None
        return self.framing.broken(first.name if first else "")

    @abstractmethod
    def stream_error_event(self) -> bytes:
        """The server says, inside a stream, that it is overloaded."""

    def failed_event(self, usual: ModelReply) -> bytes:
        """Ends a stream in order, with a reply that failed. Empty if this API sends no such thing."""
        return b""

    def ping_event(self) -> bytes:
        """Keeps a stream open, and the SDK hands nothing on. Empty if this API sends no such thing."""
        return b""

    def _payload(self, event: Event) -> Json | None:
        return load_object(event.data)

    def _payloads(self, reply: HttpReply) -> list[Json]:
        return [payload for event in self.framing.read(reply.body) if (payload := self._payload(event))]

    def _before_stop(self, reply: HttpReply) -> Iterable[tuple[Event, EventRole]]:
        for event in self.framing.read(reply.body):
            role = self._event_role(self._payload(event) or {})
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


def _complaint(body: bytes) -> str:
    """Of a reply with an error's status. Google may put it in an array, and AWS gives only a message."""
    payload = as_dict(load_object(body.strip(b"[] \r\n")))
    return error_text(payload) or as_text(payload.get("message") or payload.get("Message"))


def _echoes(recorded: ModelReply, ours: ModelReply | None) -> dict[str, str]:
    pairs = ((getattr(recorded, name), getattr(ours, name, "")) for name in ("id", "stop_reason", "text"))
    return {theirs: own for theirs, own in pairs if theirs}


def _is_json(body: bytes) -> bool:
    return body[:256].lstrip(b" \t\r\n\xef\xbb\xbf").startswith(b"{")


def _excerpt(body: bytes) -> str:
    return body[:_EXCERPT_BYTES].decode("utf-8", "replace").strip()

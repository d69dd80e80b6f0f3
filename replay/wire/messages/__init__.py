"""Anthropic's Messages API."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from replay.calls import HttpReply, ModelReply, ModelRequest, Refusal
from replay.http.events import Event
from replay.wire.dialect import Dialect, Earlier, EventRole, Fresh
from replay.wire.envelope import Sample
from replay.wire.messages import reading, requests, rules, writing
from replay.wire.payloads import Json, as_dict, as_text, json_reply, kind, named, objects

_MOST_BYTES = 32 * 1024 * 1024
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class Messages(Dialect):
    name = "anthropic"
    history_key = "messages"
    overloaded_status = 529
    endings = frozenset(writing.STOP_REASONS)
    strict_names = True

    def read_request(self, body: Json) -> ModelRequest:
        return requests.read(body)

    def continues(self, body: Json) -> str | None:
        return as_text(as_dict(body.get("thread")).get("previous_message_id")) or None

    def expand(self, body: Json, earlier_body: Json, earlier_reply: ModelReply) -> Json:
        return requests.expand(body, earlier_body, writing.content(earlier_reply, str))

    def normalise_settings(self, body: Json) -> Json:
        return requests.normalise_settings(body)

    def normalise_item(self, item: Any) -> Any:
        return requests.normalise_message(item)

    def refusals(self, body: Json, earlier: Earlier, may_be_paused: bool) -> Iterator[Refusal]:
        # Without its history, nothing is certain.
        return iter(()) if self.continues(body) else rules.broken(body, earlier, may_be_paused)

    def too_large(self, size_bytes: int, tokens: int, limit_tokens: int) -> Refusal | None:
        if size_bytes > _MOST_BYTES:
            return Refusal("request_too_large", "Request exceeds the maximum size", 413, malformed=False)
        if tokens > limit_tokens:
            message = f"prompt is too long: {tokens} tokens > {limit_tokens} maximum"
            return Refusal("context_too_long", message, malformed=False)
        return None

    def write_refusal(self, refusal: Refusal) -> HttpReply:
        body = self._error(refusal.status, refusal.message)
        if refusal.status == 413:
            body = {"error": body["error"]}  # It comes from a proxy before the API, which sends no more.
        return json_reply(refusal.status, body)

    def with_thinking(
        self, reply: ModelReply, body: Json, usual: ModelReply | None, fresh: Fresh
    ) -> ModelReply:
        return writing.with_thinking(reply, fresh) if writing.thinks(body, usual) else reply

    def stream_error_event(self) -> bytes:
        return named(self._error(self.overloaded_status, "Overloaded"))

    def ping_event(self) -> bytes:
        return named({"type": "ping"})

    def _read_message(self, message: Json) -> ModelReply | None:
        return reading.read_message(message)

    def _read_stream(self, events: Iterable[Event]) -> ModelReply | None:
        return reading.read_stream(events)

    def _message(self, reply: ModelReply, body: Json, fresh: Fresh, like: Sample | None) -> Json:
        return writing.message(reply, body, fresh)

    def _events(self, message: Json, reply: ModelReply, body: Json, like: Sample | None) -> Iterable[Json]:
        return writing.events(message, reply)

    def _framed(self, events: Iterable[Json]) -> Iterable[bytes]:
        return map(named, events)

    def _laid_out(self, reply: ModelReply, body: Json, like: Sample, fresh: Fresh) -> ModelReply:
        opening = objects(writing.own_native(like.reply).get("content"))[:1]
        alike = any(map(writing.is_signed, opening)) and like.agrees(body, "model", "thinking")
        return replace(reply, native={"content": [writing.thought("Let me see.", fresh)]}) if alike else reply

    def _error(self, status: int, message: str) -> Json:
        error_type = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {
            "type": "error",
            "error": {"type": error_type, "message": message},
            "request_id": "req_replay",
        }

    def _event_role(self, payload: Json) -> EventRole:
        if kind(payload) in ("message_delta", "message_stop", "error"):
            return "stop"
        delta = as_dict(payload.get("delta"))
        return "delta" if delta.get("text") or delta.get("partial_json") or delta.get("thinking") else "other"

"""OpenAI's Responses API."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from replay.calls import ModelReply, ModelRequest, Refusal
from replay.http.events import Event
from replay.wire.dialect import Earlier, EventRole, Fresh
from replay.wire.envelope import Sample
from replay.wire.openai_common import OpenAIDialect
from replay.wire.payloads import Json, kind, named
from replay.wire.responses import reading, requests, rules, writing


class Responses(OpenAIDialect):
    name = "openai-responses"
    history_key = "input"

    def read_request(self, body: Json) -> ModelRequest:
        return requests.read(body)

    def continues(self, body: Json) -> str | None:
        return requests.continues(body) or None

    def expand(self, body: Json, earlier_body: Json, earlier_reply: ModelReply) -> Json:
        return requests.expand(body, earlier_body, reading.output_of(earlier_reply))

    def normalise_settings(self, body: Json) -> Json:
        return requests.normalise_settings(body)

    def normalise_item(self, item: Any) -> Any:
        return requests.normalise_item(item)

    def refusals(self, body: Json, earlier: Earlier, may_be_paused: bool) -> Iterator[Refusal]:
        return rules.broken(body, earlier)

    def too_large(self, size_bytes: int, tokens: int, limit_tokens: int) -> Refusal | None:
        if tokens <= limit_tokens:
            return None
        message = (
            "Your input exceeds the context window of this model. Please adjust your input and try again."
        )
        return Refusal("context_too_long", message, malformed=False)

    def with_thinking(
        self, reply: ModelReply, body: Json, usual: ModelReply | None, fresh: Fresh
    ) -> ModelReply:
        return writing.with_reasoning(reply, fresh) if writing.reasons(body, usual) else reply

    def stream_error_event(self) -> bytes:
        # The SDK's type has the fields flat, but it raises only if they are under `error` too. Without
        # that, its stream helper would fail on the order of events, which is no fault of the agent's.
        error = self._error(self.overloaded_status, "Overloaded")["error"]
        return named({**error, "type": "error", "sequence_number": 0, "error": error})

    def _read_message(self, message: Json) -> ModelReply | None:
        return reading.read_response(message)

    def _read_stream(self, events: Iterable[Event]) -> ModelReply | None:
        return reading.read_stream(events)

    def _message(self, reply: ModelReply, body: Json, fresh: Fresh, like: Sample | None) -> Json:
        return writing.response(reply, body, fresh)

    def _events(self, message: Json, reply: ModelReply, body: Json, like: Sample | None) -> Iterable[Json]:
        return writing.events(message)

    def _framed(self, events: Iterable[Json]) -> Iterable[bytes]:
        return [named({**event, "sequence_number": n}) for n, event in enumerate(events)]

    def _laid_out(self, reply: ModelReply, body: Json, like: Sample, fresh: Fresh) -> ModelReply:
        opening = [item for item in reading.output_of(like.reply)[:1] if kind(item) == "reasoning"]
        alike = opening and like.agrees(body, "model", "reasoning")
        return replace(reply, native={"output": opening}) if alike else reply

    def _event_kind(self, payload: Json) -> tuple[object, ...]:
        return ("last",) if kind(payload) in reading.LAST_EVENTS else super()._event_kind(payload)

    def _event_role(self, payload: Json) -> EventRole:
        if kind(payload) in (*reading.LAST_EVENTS, "error"):
            return "stop"
        return "delta" if kind(payload).endswith(".delta") and payload.get("delta") else "other"

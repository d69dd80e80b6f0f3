"""OpenAI's Responses API."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from replay.calls import ModelReply, ModelRequest, Refusal
from replay.wire import sse
from replay.wire.dialect import Earlier, EventRole, Fresh, nothing_earlier
from replay.wire.openai_common import OpenAIDialect
from replay.wire.payloads import Json, kind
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

    def refusal(
        self, body: Json, earlier: Earlier = nothing_earlier, *, may_be_paused: bool = True
    ) -> Refusal | None:
        return next(rules.broken(body, earlier), None)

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
        return sse.named({**error, "type": "error", "sequence_number": 0, "error": error})

    def _read_message(self, message: Json) -> ModelReply | None:
        return reading.read_response(message)

    def _read_stream(self, events: Iterable[sse.Event]) -> ModelReply | None:
        return reading.read_stream(events)

    def _message(self, reply: ModelReply, body: Json, fresh: Fresh) -> Json:
        return writing.response(reply, body, fresh)

    def _events(self, message: Json, reply: ModelReply, body: Json) -> Iterable[bytes]:
        return [sse.named({**event, "sequence_number": n}) for n, event in enumerate(writing.events(message))]

    def _event_role(self, payload: Json) -> EventRole:
        if kind(payload) in (*reading.LAST_EVENTS, "error"):
            return "stop"
        return "delta" if kind(payload).endswith(".delta") and payload.get("delta") else "other"

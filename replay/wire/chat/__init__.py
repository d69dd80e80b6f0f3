"""OpenAI's Chat Completions API, which many other servers speak too."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from replay.calls import ModelReply, ModelRequest, Refusal
from replay.http.events import Event
from replay.wire.chat import reading, requests, rules, writing
from replay.wire.dialect import Earlier, EventRole, Fresh
from replay.wire.envelope import Sample
from replay.wire.openai_common import OpenAIDialect
from replay.wire.payloads import Json, as_dict, objects, unnamed


class Chat(OpenAIDialect):
    name = "openai-chat"
    history_key = "messages"

    def read_request(self, body: Json) -> ModelRequest:
        return requests.read(body)

    def normalise_settings(self, body: Json) -> Json:
        return requests.normalise_settings(body)

    def normalise_item(self, item: Any) -> Any:
        return requests.normalise_message(item)

    def refusals(self, body: Json, earlier: Earlier, may_be_paused: bool) -> Iterator[Refusal]:
        return rules.broken(body)

    def too_large(self, size_bytes: int, tokens: int, limit_tokens: int) -> Refusal | None:
        if tokens <= limit_tokens:
            return None
        message = (
            f"This model's maximum context length is {limit_tokens} tokens. However, your messages "
            f"resulted in {tokens} tokens. Please reduce the length of the messages."
        )
        return Refusal("context_too_long", message, malformed=False)

    def stream_error_event(self) -> bytes:
        return unnamed(self._error(self.overloaded_status, "Overloaded"))

    def _read_message(self, message: Json) -> ModelReply | None:
        return reading.read_completion(message)

    def _read_stream(self, events: Iterable[Event]) -> ModelReply | None:
        return reading.read_stream(events)

    def _message(self, reply: ModelReply, body: Json, fresh: Fresh, like: Sample | None) -> Json:
        return writing.completion(reply, body, fresh, like)

    def _events(self, message: Json, reply: ModelReply, body: Json, like: Sample | None) -> Iterable[Json]:
        return writing.chunks(message, body, like)

    def _framed(self, events: Iterable[Json]) -> Iterable[bytes]:
        return [*map(unnamed, events), b"data: [DONE]\n\n"]

    def _event_kind(self, payload: Json) -> tuple[object, ...]:
        choice = reading.first_choice(payload)
        delta = as_dict(choice.get("delta"))
        said = (bool(delta.get(name)) for name in ("content", "tool_calls"))
        return bool(choice), self._event_role(payload), *said, bool(payload.get("usage"))

    def _event_role(self, payload: Json) -> EventRole:
        choices = objects(payload.get("choices"))
        if payload.get("error") or any(choice.get("finish_reason") for choice in choices):
            return "stop"
        return "delta" if any(_says_more(as_dict(choice.get("delta"))) for choice in choices) else "other"


def _says_more(delta: Json) -> bool:
    functions = [delta.get("function_call"), *(c.get("function") for c in objects(delta.get("tool_calls")))]
    return any(delta.get(name) for name in reading.TEXT_FIELDS) or any(
        as_dict(function).get("arguments") for function in functions
    )

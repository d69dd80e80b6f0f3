"""Replies of Chat Completions, whole or streamed. Of several choices, the first is read."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from replay.calls import Ending, ModelReply, ToolUse
from replay.http.events import Event
from replay.wire.arguments import read_use
from replay.wire.dialect import error_text
from replay.wire.openai_common import custom_use
from replay.wire.payloads import (
    Json,
    as_count,
    as_dict,
    as_text,
    content_text,
    dump,
    load_object,
    objects,
)

REASONING_FIELDS = ("reasoning_content", "reasoning")
"""Where compatible servers put a model's thinking."""
TEXT_FIELDS = (*REASONING_FIELDS, "content", "refusal")

_ENDINGS: dict[str | None, Ending] = {
    None: "cut",
    "length": "cut",
    "model_length": "cut",
    "content_filter": "refusal",
    "error": "error",
}


def first_choice(completion: object) -> Json:
    return next(iter(objects(as_dict(completion).get("choices"))), {})


def uses_of(message: Json, *, interrupted: bool = False) -> tuple[ToolUse, ...]:
    calls = objects(message.get("tool_calls"))
    if not calls and (function := as_dict(message.get("function_call"))):
        # It has no id, so one is made that a reply and its copy in a later request agree on.
        said = dump([as_text(function.get("name")), as_text(function.get("arguments"))])
        calls = [{"id": "function_" + hashlib.sha256(said).hexdigest()[:16], "function": function}]
    return tuple([_use(call, interrupted and call is calls[-1]) for call in calls])


def _use(call: Json, interrupted: bool) -> ToolUse:
    use_id = as_text(call.get("id"))
    if custom := as_dict(call.get("custom")):
        return custom_use(use_id, custom, interrupted=interrupted)
    function = as_dict(call.get("function"))
    return read_use(use_id, as_text(function.get("name")), function.get("arguments"), interrupted=interrupted)


def read_completion(completion: Json) -> ModelReply | None:
    choice = first_choice(completion)
    if not isinstance(message := choice.get("message"), dict):
        return None
    reason = as_text(choice.get("finish_reason")) or None
    uses = uses_of(message, interrupted=_ENDINGS.get(reason) == "cut")
    refusal = as_text(message.get("refusal"))
    ending = _ENDINGS.get(reason, "tools" if uses else "refusal" if refusal else "answer")
    usage = as_dict(completion.get("usage"))
    return ModelReply(
        ending,
        content_text(message.get("content"), "") or refusal,
        uses,
        id=as_text(completion.get("id")),
        model=as_text(completion.get("model")),
        stop_reason=reason,
        input_tokens=as_count(usage.get("prompt_tokens")),
        output_tokens=as_count(usage.get("completion_tokens")),
        error=(error_text(choice) or "the reply ended in an error") if ending == "error" else None,
        native=completion,
    )


class _Growing:
    """An object while its deltas arrive. Fields that are text in pieces are joined once, at the end."""

    def __init__(self, joined: tuple[str, ...]) -> None:
        self._joined = joined
        self._pieces: dict[str, list[str]] = {}
        self.fields: Json = {}

    def add(self, delta: Json, *, without: tuple[str, ...] = ()) -> None:
        for name, value in delta.items():
            if value is None or name in without:
                continue
            if name in self._joined:
                self._pieces.setdefault(name, []).append(content_text(value, ""))
            elif isinstance(value, list) and isinstance(self.fields.get(name), list):
                self.fields[name] += value
            elif value or name not in self.fields:
                self.fields[name] = value

    def whole(self) -> Json:
        return self.fields | {name: "".join(pieces) for name, pieces in self._pieces.items()}


class _Call:
    def __init__(self) -> None:
        self.outer = _Growing(())
        self._inner: dict[str, _Growing] = {}

    def add(self, delta: Json) -> None:
        self.outer.add(delta, without=("index", "function", "custom"))
        for name in ("function", "custom"):
            if part := as_dict(delta.get(name)):
                self._inner.setdefault(name, _Growing(("arguments", "input"))).add(part)

    def whole(self) -> Json:
        return self.outer.whole() | {name: part.whole() for name, part in self._inner.items()}


class _Choice:
    def __init__(self) -> None:
        self._message = _Growing(TEXT_FIELDS)
        self._function = _Growing(("arguments",))
        self._calls: list[_Call] = []
        self._at: dict[int, _Call] = {}
        self._reason: object = None

    def add(self, choice: Json) -> None:
        self._reason = choice.get("finish_reason") or self._reason
        delta = as_dict(choice.get("delta"))
        self._message.add(delta, without=("tool_calls", "function_call"))
        self._function.add(as_dict(delta.get("function_call")))
        for part in objects(delta.get("tool_calls")):
            self._call_for(part).add(part)

    def _call_for(self, part: Json) -> _Call:
        index = as_count(part.get("index"))
        call = self._at.get(index)
        # Some servers give every call the index 0, or none. A new id with a name is a new call.
        named_id = as_dict(part.get("function")).get("name") and part.get("id")
        if call is None or (named_id and named_id != (call.outer.fields.get("id") or named_id)):
            call = self._at[index] = _Call()
            self._calls.append(call)
        return call

    def whole(self) -> Json:
        message = {"role": "assistant", "content": None, **self._message.whole()}
        if self._calls:
            message["tool_calls"] = [call.whole() for call in self._calls]
        if function := self._function.whole():
            message["function_call"] = function
        return {"index": 0, "message": message, "finish_reason": self._reason}


def read_stream(events: Iterable[Event]) -> ModelReply | None:
    completion, choice = _Growing(()), _Choice()
    begun, error = False, ""
    for event in events:
        if event.data.startswith(b"[DONE]"):
            break
        if not event.data:
            continue
        payload = load_object(event.data)
        if payload is None or payload.get("error"):
            error = error_text(payload) or "an unreadable event"
            break
        begun = begun or "choices" in payload
        completion.add(payload, without=("choices", "obfuscation"))
        for part in objects(payload.get("choices")):
            if not part.get("index"):
                choice.add(part)
    whole = completion.whole() | {"object": "chat.completion", "choices": [choice.whole()]}
    reply = read_completion(whole) if begun else None
    return replace(reply or ModelReply("error"), ending="error", error=error) if error else reply

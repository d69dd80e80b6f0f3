"""Replies of the Responses API, whole or streamed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from replay.calls import Ending, ModelReply
from replay.http.events import Event
from replay.wire.dialect import error_text
from replay.wire.payloads import Json, as_count, as_dict, as_text, kind, load_object, objects
from replay.wire.responses import items

LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")

_ITEM_DELTAS = {
    "response.function_call_arguments.delta": "arguments",
    "response.custom_tool_call_input.delta": "input",
}
_PART_DELTAS = {"response.output_text.delta": "text", "response.refusal.delta": "refusal"}


def output_of(reply: ModelReply | None) -> list[Json]:
    """The reply's items; none if it is in another dialect."""
    return objects(as_dict(reply.native).get("output")) if reply else []


def read_response(response: Json) -> ModelReply | None:
    status = as_text(response.get("status")) or None
    if not isinstance(response.get("output"), list) and status != "failed":
        return None
    output = objects(response.get("output"))
    stopped_short = status != "completed"
    uses = tuple(
        items.use_of(
            item, interrupted=stopped_short and item is output[-1] and item.get("status") != "completed"
        )
        for item in items.agents_calls(output)
    )
    refusal = items.said(output, "refusal")
    ending: Ending = "cut" if stopped_short else "tools" if uses else "refusal" if refusal else "answer"
    if status in ("failed", "cancelled"):
        ending = "error"
    elif as_dict(response.get("incomplete_details")).get("reason") == "content_filter":
        ending = "refusal"
    usage = as_dict(response.get("usage"))
    return ModelReply(
        ending,
        items.said(output) or refusal,
        uses,
        id=as_text(response.get("id")),
        model=as_text(response.get("model")),
        stop_reason=status,
        input_tokens=as_count(usage.get("input_tokens")),
        output_tokens=as_count(usage.get("output_tokens")),
        error=(error_text(response) or f"the response {status}") if ending == "error" else None,
        native=response,
    )


class _Item:
    """An output item while its deltas arrive."""

    def __init__(self, fields: Json) -> None:
        self._fields = fields
        self._pieces: dict[str, list[str]] = {}

    def add(self, name: str, piece: object) -> None:
        self._pieces.setdefault(name, []).append(as_text(piece))

    def whole(self) -> Json:
        fields, parts = dict(self._fields), []
        for name, pieces in self._pieces.items():
            if name == "text":
                parts.append({"type": "output_text", "text": "".join(pieces), "annotations": []})
            elif name == "refusal":
                parts.append({"type": "refusal", "refusal": "".join(pieces)})
            else:
                fields[name] = as_text(fields.get(name)) + "".join(pieces)
        return {**fields, "content": parts} if parts else fields


def read_stream(events: Iterable[Event]) -> ModelReply | None:
    response: Json | None = None
    output: dict[int, _Item] = {}
    error = ""
    for event in events:
        if event.data.startswith(b"[DONE]"):
            break
        if not event.data:
            continue
        payload = load_object(event.data)
        if payload is None or kind(payload) == "error" or payload.get("error"):
            error = error_text(payload) or as_text(as_dict(payload).get("message")) or "an unreadable event"
            break
        name, index = kind(payload), as_count(payload.get("output_index"))
        if name in LAST_EVENTS:
            response = as_dict(payload.get("response"))
            response["status"] = response.get("status") or name.removeprefix("response.")
            break
        if isinstance(payload.get("response"), dict):
            response = {**payload["response"], "status": None, "output": None}
        elif name in ("response.output_item.added", "response.output_item.done"):
            output[index] = _Item(as_dict(payload.get("item")))
        elif field := _PART_DELTAS.get(name):
            output.setdefault(index, _Item({"type": "message", "role": "assistant"})).add(
                field, payload.get("delta")
            )
        elif (field := _ITEM_DELTAS.get(name)) and index in output:
            output[index].add(field, payload.get("delta"))
    if response is not None and not objects(response.get("output")):
        response["output"] = [item.whole() for item in output.values()]
    reply = None if response is None else read_response(response)
    return replace(reply or ModelReply("error"), ending="error", error=error) if error else reply

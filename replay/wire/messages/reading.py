"""Replies of the Messages API, whole or streamed, read as the SDK reads them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from replay.calls import Ending, ModelReply, ToolUse
from replay.http.events import Event
from replay.wire.arguments import read_use
from replay.wire.dialect import error_text
from replay.wire.payloads import (
    Json,
    as_count,
    as_dict,
    as_list,
    as_text,
    kind,
    load_object,
    objects,
)

_ENDINGS: dict[str | None, Ending] = {
    None: "cut",
    "max_tokens": "cut",
    "model_context_window_exceeded": "cut",
    "server_timeout": "cut",
    "pause_turn": "pause",
    "compaction": "pause",
    "refusal": "refusal",
}
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
    "compaction_delta": "content",
}
_EVENTS = frozenset(
    [
        "message_start",
        "message_delta",
        "content_block_start",
        "content_block_delta",
        "content_block_stop",
        "error",
    ]
)


def read_message(message: Json) -> ModelReply | None:
    if not isinstance(message.get("content"), list):
        return None
    blocks = objects(message["content"])
    uses = [_use(block) for block in blocks if kind(block) == "tool_use"]
    if uses and kind(blocks[-1]) == "tool_use" and _stopped_short(message):
        # The API closes the cut JSON itself, so the stop reason is the only sign.
        uses[-1] = replace(uses[-1], cut=True)
    return _reply(message, uses)


def _use(block: Json) -> ToolUse:
    return read_use(as_text(block.get("id")), as_text(block.get("name")), block.get("input"))


def _stopped_short(message: Json) -> bool:
    reason = as_text(message.get("stop_reason"))
    return _ENDINGS.get(reason) == "cut"


def _reply(message: Json, uses: list[ToolUse]) -> ModelReply:
    reason = as_text(message.get("stop_reason")) or None
    usage = as_dict(message.get("usage"))
    return ModelReply(
        _ENDINGS.get(reason, "tools" if uses else "answer"),
        native_text(message),
        tuple(uses),
        id=as_text(message.get("id")),
        model=as_text(message.get("model")),
        stop_reason=reason,
        input_tokens=as_count(usage.get("input_tokens")),
        output_tokens=as_count(usage.get("output_tokens")),
        cached_tokens=as_count(usage.get("cache_read_input_tokens"))
        + as_count(usage.get("cache_creation_input_tokens")),
        native=message,
    )


def native_text(message: Json) -> str:
    return "".join([as_text(b.get("text")) for b in objects(message.get("content")) if kind(b) == "text"])


@dataclass(slots=True)
class _Block:
    """A content block while its deltas arrive."""

    fields: Json
    pieces: dict[str, list[str]] = field(default_factory=dict)
    citations: list[object] = field(default_factory=list)
    closed: bool = False

    def add(self, delta: Json) -> None:
        if name := _DELTA_FIELDS.get(kind(delta)):
            self.pieces.setdefault(name, []).append(as_text(delta.get(name)))
        elif kind(delta) == "signature_delta":
            self.fields["signature"] = delta.get("signature")
        elif kind(delta) == "citations_delta":
            self.citations.append(delta.get("citation"))

    def finish(self, *, interrupted: bool) -> ToolUse | None:
        """Puts the deltas into `fields`. Gives the use, if the block is one for the agent."""
        fields = self.fields
        arguments = "".join(self.pieces.pop("partial_json", ()))
        for name, pieces in self.pieces.items():
            fields[name] = as_text(fields.get(name)) + "".join(pieces)
        if self.citations:
            fields["citations"] = [*as_list(fields.get("citations")), *self.citations]
        if not kind(fields).endswith("tool_use"):
            return None
        source = arguments or fields.get("input") or ""
        use = read_use(
            as_text(fields.get("id")), as_text(fields.get("name")), source, interrupted=interrupted
        )
        fields["input"] = use.parameters
        return use if kind(fields) == "tool_use" else None


def read_stream(events: Iterable[Event]) -> ModelReply | None:
    message: Json | None = None
    blocks: dict[int, _Block] = {}
    error = ""
    for event in events:
        if event.name == "message_stop":
            break
        if event.name not in _EVENTS:
            continue
        payload = load_object(event.data)
        if payload is None or event.name == "error":
            error = error_text(payload) or f"an unreadable {event.name} event"
            break
        index = as_count(payload.get("index"))
        if event.name == "message_start":
            message = as_dict(payload.get("message"))
            blocks = {
                n: _Block(block, closed=True) for n, block in enumerate(objects(message.get("content")))
            }
        elif event.name == "content_block_start":
            blocks[index] = _Block(as_dict(payload.get("content_block")))
        elif event.name == "content_block_delta" and index in blocks:
            blocks[index].add(as_dict(payload.get("delta")))
        elif event.name == "content_block_stop" and index in blocks:
            blocks[index].closed = True
        elif event.name == "message_delta" and message is not None:
            message.update(as_dict(payload.get("delta")))
            counted = {
                key: value for key, value in as_dict(payload.get("usage")).items() if value is not None
            }
            message["usage"] = as_dict(message.get("usage")) | counted
    if message is None:
        return ModelReply("error", error=error) if error else None
    reply = _assemble(message, list(blocks.values()))
    return replace(reply, ending="error", error=error) if error else reply


def _assemble(message: Json, blocks: list[_Block]) -> ModelReply:
    uses = []
    for block in blocks:
        left_open = not block.closed and not message.get("stop_reason")
        if use := block.finish(interrupted=left_open or (block is blocks[-1] and _stopped_short(message))):
            uses.append(use)
    message["content"] = [block.fields for block in blocks]
    return _reply(message, uses)

"""Reads the answer's text from whatever an agent returns."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from replay.inprocess.adapters.frameworks import is_a

_ANSWER_FIELDS = (
    "answer",
    "output",
    "final_output",
    "response",
    "reply",
    "result",
    "text",
    "content",
    "message",
)
_ASSISTANT = ("assistant", "ai", "AIMessageChunk")
_MOST_LEVELS = 6


def text_of(result: object, _level: int = 0) -> str | None:
    """None where no text can be had. A bare list of content blocks is not text."""
    if isinstance(result, str):
        return result
    if result is None or _level > _MOST_LEVELS or isinstance(result, int | float | bytes):
        return None
    if is_a(result, "pydantic_ai.run", "AgentRunResult"):
        return _output_text(_field(result, "output"))
    if is_a(result, "agents.result", "RunResultBase"):
        return _output_text(_field(result, "final_output"))
    if is_a(result, "langgraph.types", "GraphOutput"):
        return text_of(_field(result, "value"), _level + 1)
    if isinstance(result, list | tuple):
        return _message_text(result[-1]) if result and _role(result[-1]) in _ASSISTANT else None
    if _role(result) in _ASSISTANT:
        return _message_text(result)
    if isinstance(text := _field(result, "output_text"), str):
        return text
    if isinstance(choices := _field(result, "choices"), list) and choices:
        return text_of(_field(choices[0], "message"), _level + 1)
    if (structured := _field(result, "structured_response")) is not None:
        return _output_text(structured)
    for name in (*_ANSWER_FIELDS[:3], "messages", *_ANSWER_FIELDS[3:]):
        if (text := text_of(_field(result, name), _level + 1)) is not None:
            return text
    return None


def text_of_stream(items: Sequence[object]) -> str | None:
    """The text of a drained generator: its pieces joined, or else its last whole answer."""
    if all(isinstance(item, str) for item in items):
        return "".join(map(str, items))
    pieces: list[str] = []
    reply_id = None
    for item in items:
        chunk = _carried(item)
        if _role(chunk) == "AIMessageChunk":
            if _field(chunk, "id") != reply_id:
                pieces, reply_id = [], _field(chunk, "id")
            pieces.append(_message_text(chunk) or "")
        elif _field(chunk, "type") in ("message_start", "response.created"):
            pieces = []
        elif (piece := _delta(chunk)) is not None:
            pieces.append(piece)
    if pieces:
        return "".join(pieces)
    return next((text for item in reversed(items) if (text := _whole(item)) is not None), None)


def _carried(item: object) -> object:
    """The model's own chunk or event, inside what a framework yields for it."""
    if _is_graph_part(item):
        return _carried(_field(item, "data"))
    if isinstance(item, tuple) and item:
        # LangGraph's "messages" mode gives a chunk with its metadata, after a namespace and a mode, if asked.
        return _carried(item[-1]) if isinstance(item[0], str | tuple) else item[0]
    if _field(item, "event") == "on_chat_model_stream":
        return _field(_field(item, "data"), "chunk")
    if _field(item, "type") == "raw_response_event":
        return _field(item, "data")
    return item


def _is_graph_part(item: object) -> bool:
    """An item of LangGraph's stream in its version 2."""
    return isinstance(item, dict) and {"type", "ns", "data"} <= item.keys()


def _whole(item: object) -> str | None:
    if _is_graph_part(item):
        return _whole(_field(item, "data"))
    if isinstance(item, tuple) and item:
        return next((text for part in item if not isinstance(part, str) and (text := _whole(part))), None)
    # A streaming tool runner yields one stream for each reply.
    text = text_of(_field(item, "current_message_snapshot") or item)
    if text is None and isinstance(item, Mapping) and len(item) == 1:
        # LangGraph's "updates" mode: a node's name, and what it added to the state.
        update = next(iter(item.values()))
        return text_of(update) if isinstance(update, Mapping) else None
    return text


def _delta(event: object) -> str | None:
    kind = _field(event, "type")
    if kind == "content_block_delta":
        piece = _field(_field(event, "delta"), "text")
    elif kind == "response.output_text.delta":
        piece = _field(event, "delta")
    elif _field(event, "object") == "chat.completion.chunk" and _field(event, "choices"):
        piece = _field(_field(_field(event, "choices")[0], "delta"), "content")
    else:
        return None
    return piece if isinstance(piece, str) else None


def _output_text(output: Any) -> str | None:
    """A structured output counts as its JSON."""
    if hasattr(output, "model_dump_json"):
        return str(output.model_dump_json())
    if isinstance(output, dict | list | int | float) or dataclasses.is_dataclass(output):
        with suppress(TypeError, ValueError):
            return json.dumps(output, separators=(",", ":"), ensure_ascii=False, default=_as_data)
    return output if isinstance(output, str) else None


def _as_data(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value):
        return {item.name: getattr(value, item.name) for item in dataclasses.fields(value)}
    return str(value)


def _role(message: object) -> str | None:
    role = _field(message, "role") or _field(message, "type")
    return role if isinstance(role, str) else None


def _message_text(message: object) -> str | None:
    """Empty only where the message is known to hold no text."""
    content = _field(message, "content")
    if isinstance(content, str):
        return content
    if isinstance(content, list | tuple):
        texts = [_block_text(block) for block in content]
        return "".join(filter(None, texts)) or (None if None in texts else "")
    if isinstance(text := _field(message, "text"), str):
        return text
    has_content = "content" in message if isinstance(message, Mapping) else hasattr(message, "content")
    return "" if content is None and (has_content or _field(message, "tool_calls")) else None


def _block_text(block: object) -> str | None:
    if isinstance(block, str):
        return block
    kind, text = _field(block, "type"), _field(block, "text")
    if kind in (None, "text", "output_text"):
        return text if isinstance(text, str) else None
    # A block of another type that has text may be reasoning, or the answer.
    return None if text else ""


def _field(value: object, name: str) -> Any:
    if isinstance(value, Mapping):
        return value.get(name)
    try:
        return getattr(value, name, None)
    except Exception:
        # An SDK's property can fail on a reply that lacks fields.
        return None

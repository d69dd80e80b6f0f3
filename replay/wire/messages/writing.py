"""Replies of the Messages API, written whole or as events."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from replay.calls import Ending, ModelReply, ToolUse
from replay.wire.arguments import arguments_text
from replay.wire.dialect import Fresh
from replay.wire.layout import arrange
from replay.wire.messages.reading import native_text
from replay.wire.payloads import Json, as_dict, as_text, dump_text, kind, objects, pieces

THINKING = ("thinking", "redacted_thinking")
STOP_REASONS: dict[Ending, str] = {
    "answer": "end_turn",
    "tools": "tool_use",
    "cut": "max_tokens",
    "pause": "pause_turn",
    "refusal": "refusal",
}
_REFUSAL = {"type": "refusal", "category": "general_harms", "explanation": "The request was declined."}
_KNOWN_AT_THE_END = ("stop_reason", "stop_sequence", "stop_details", "container")


def own_native(reply: ModelReply | None) -> Json:
    """The reply's whole message; empty if it has none in this dialect."""
    native = as_dict(reply.native) if reply else {}
    return native if isinstance(native.get("content"), list) else {}


def is_signed(block: Json) -> bool:
    return kind(block) in THINKING and bool(block.get("signature") or block.get("data"))


def thinks(body: Json, usual: ModelReply | None) -> bool:
    asked = kind(as_dict(body.get("thinking"))) in ("enabled", "adaptive")
    return asked or any(map(is_signed, objects(own_native(usual).get("content"))))


def thought(text: str, fresh: Fresh) -> Json:
    return {"type": "thinking", "thinking": text, "signature": fresh("sig")}


def with_thinking(reply: ModelReply, fresh: Fresh) -> ModelReply:
    uses = tuple(replace(use, id=fresh("toolu_")) for use in reply.tool_uses)
    blocks: list[Json] = []
    for use in uses:
        blocks.append(thought(f"I will call {use.name}.", fresh))
        blocks.append(_use_block(use, {}, fresh))
    return replace(reply, tool_uses=uses, native={"content": blocks})


def content(reply: ModelReply, fresh: Fresh) -> list[Json]:
    native = own_native(reply)
    blocks = objects(native.get("content"))
    recorded = {as_text(block.get("id")): block for block in blocks if kind(block) == "tool_use"}
    uses = [_use_block(use, recorded.get(use.id, {}), fresh) for use in reply.tool_uses]
    text = [{"type": "text", "text": reply.text}] if reply.text else []
    unchanged = reply.text and reply.text == native_text(native)
    return arrange(blocks, None if unchanged else text, uses, "text", ("tool_use",))


def _use_block(use: ToolUse, recorded: Json, fresh: Fresh) -> Json:
    use_id = use.id or fresh("toolu_")
    return {**recorded, "type": "tool_use", "id": use_id, "name": use.name, "input": use.parameters}


def message(reply: ModelReply, body: Json, fresh: Fresh) -> Json:
    native = own_native(reply)
    result: Json = {
        "id": fresh("msg_"),
        "type": "message",
        "role": "assistant",
        "model": reply.model or as_text(body.get("model")),
        "content": content(reply, fresh),
        "stop_reason": STOP_REASONS[reply.ending],
        "stop_sequence": None,
        "usage": {
            "input_tokens": reply.input_tokens,
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": reply.cached_tokens,
            "output_tokens": reply.output_tokens,
        },
    }
    if reply.ending == "answer" and native.get("stop_sequence") and reply.text == native_text(native):
        result |= {"stop_reason": "stop_sequence", "stop_sequence": native["stop_sequence"]}
    if reply.ending == "refusal":
        result["stop_details"] = as_dict(native.get("stop_details")) or _REFUSAL
    if native.get("container"):
        result["container"] = native["container"]
    return result


def events(whole: Json, reply: ModelReply) -> Iterator[Json]:
    ending: Json = {key: whole[key] for key in _KNOWN_AT_THE_END if key in whole}
    usage = whole["usage"]
    start: Json = {**whole, **dict.fromkeys(ending), "content": [], "usage": {**usage, "output_tokens": 0}}
    yield {"type": "message_start", "message": start}
    uses = iter(reply.tool_uses)
    for index, block in enumerate(whole["content"]):
        opening, deltas = _split(block, next(uses) if kind(block) == "tool_use" else None)
        yield {"type": "content_block_start", "index": index, "content_block": opening}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}


def _split(block: Json, use: ToolUse | None) -> tuple[Json, list[Json]]:
    """A block as it opens, and the deltas that fill it."""
    if kind(block) == "text":
        citations = [{"type": "citations_delta", "citation": c} for c in objects(block.get("citations"))]
        opening = {**block, "text": "", "citations": []} if citations else {**block, "text": ""}
        return opening, citations + _deltas("text_delta", "text", as_text(block.get("text")))
    if kind(block) == "thinking":
        signature = {"type": "signature_delta", "signature": as_text(block.get("signature"))}
        thinking = _deltas("thinking_delta", "thinking", as_text(block.get("thinking")))
        return {**block, "thinking": "", "signature": ""}, [*thinking, signature]
    if kind(block).endswith("tool_use"):
        arguments = arguments_text(use) if use else dump_text(as_dict(block.get("input")))
        return {**block, "input": {}}, _deltas("input_json_delta", "partial_json", arguments)
    return block, []


def _deltas(delta_type: str, field: str, text: str) -> list[Json]:
    return [{"type": delta_type, field: piece} for piece in pieces(text)]

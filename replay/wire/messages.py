"""Anthropic's Messages API. What it refuses is in `messages_rules`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

from replay.calls import (
    Ending,
    HttpReply,
    Message,
    ModelReply,
    ModelRequest,
    Refusal,
    ToolResult,
    ToolSpec,
    ToolUse,
)
from replay.http.events import Event
from replay.wire.dialect import THOUGHT, Block, Dialect, Earlier, EventRole, Fresh, Role, error_text
from replay.wire.envelope import Sample, arrange
from replay.wire.messages_rules import broken, is_custom, is_failure, is_signed, offered, own_native
from replay.wire.payloads import (
    Json,
    arguments_text,
    as_count,
    as_dict,
    as_list,
    as_text,
    content_text,
    dump_text,
    has_media,
    json_reply,
    kind,
    load_object,
    named,
    objects,
    pieces,
    plain_text,
    read_use,
    without_defaults,
)

_AT_THE_WINDOW = "model_context_window_exceeded"
_OFF_THE_SCHEMA = "schema_enforcement_failed"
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
    route = re.compile(
        r"/v1/messages$|/publishers/anthropic/models/(?!count-tokens)(?P<model>[^/]+):(?:streamR|r)awPredict$"
    )
    signs: ClassVar[tuple[str, ...]] = ("max_tokens", "model")
    counting_route: ClassVar[re.Pattern[str] | None] = re.compile(
        r"/v1/messages/count_tokens$|/publishers/anthropic/models/count-tokens:rawPredict$"
    )
    history_key = "messages"
    history_references = ("thread",)
    prompt_keys = ("system", "tools")
    opaque_keys = ("signature", "encrypted_content", "encrypted_index", "id", "status")
    own_fields = frozenset(
        ("role", "content", "id", "name", "input", "stop_reason", "stop_sequence", "stop_details", "error")
    )
    overloaded_status = 529
    endings = frozenset(("answer", "tools", "cut", "pause", "refusal"))
    strict_names = True
    refuses_after_calls = True
    too_long_text = "prompt is too long: {tokens} tokens > {limit} maximum"
    rare_reasons: ClassVar[Mapping[str, str]] = {"window": _AT_THE_WINDOW, "schema": _OFF_THE_SCHEMA}
    layouts = frozenset(("split_text", "text_last", "sealed_thinking"))
    piece_paths = (("delta", "text"), ("delta", "partial_json"), ("delta", "thinking"))

    @classmethod
    def at(cls, path: re.Match[str], query: str) -> Dialect:
        return cls(path["model"] or "")

    def _read_request(self, body: Json, earlier: Earlier) -> ModelRequest:
        return _read_request(body)

    def continues(self, body: Json) -> str | None:
        return as_text(as_dict(body.get("thread")).get("previous_message_id")) or None

    def expand(self, body: Json, earlier_body: Json, earlier_reply: ModelReply) -> Json:
        return _expand(body, earlier_body, _content(earlier_reply, str))

    def normalise_settings(self, body: Json) -> Json:
        return _normalise_settings(body)

    def normalise_item(self, item: Any) -> Any:
        return _normalise_message(item)

    def refusals(self, body: Json, earlier: Earlier, may_be_paused: bool) -> Iterator[Refusal]:
        # Without its history, nothing is certain.
        return (
            iter(())
            if self.continues(body)
            else broken({"model": self.model, **body} if self.model else body, earlier, may_be_paused)
        )

    def too_large(self, size_bytes: int, tokens: int, limit_tokens: int) -> Refusal | None:
        if size_bytes > _MOST_BYTES:
            return Refusal("request_too_large", "Request exceeds the maximum size", 413, malformed=False)
        return super().too_large(size_bytes, tokens, limit_tokens)

    def write_refusal(self, refusal: Refusal) -> HttpReply:
        body = self._error(refusal.status, refusal.message)
        if refusal.status == 413:
            body = {"error": body["error"]}  # It comes from a proxy before the API, which sends no more.
        return json_reply(refusal.status, body)

    def thinking(self, body: Json) -> Literal["unasked", "optional", "required"]:
        return thinking_in(body)

    def has_thinking(self, reply: ModelReply | None) -> bool:
        return any(map(is_signed, objects(own_native(reply).get("content"))))

    def _after_thinking(self, reply: ModelReply, fresh: Fresh) -> ModelReply:
        return _with_thinking(reply, fresh)

    def _native(self, blocks: Sequence[Block], fresh: Fresh) -> Json:
        return {"content": [_native_block(block, fresh) for block in blocks]}

    def carries_raw(self, use: ToolUse, body: Json) -> bool:
        """The API checks a call's JSON, unless the tool asks for it to be streamed as it comes."""
        eager = any(
            tool.get("eager_input_streaming") for tool in offered(body) if tool.get("name") == use.name
        )
        return eager and self.streams(body) and as_text(use.raw).startswith("{")

    def stream_error_event(self) -> bytes:
        return named(self._error(self.overloaded_status, "Overloaded"))

    def ping_event(self) -> bytes:
        return named({"type": "ping"})

    def _read_message(self, message: Json) -> ModelReply | None:
        return _read_message(message)

    def _read_stream(self, events: Iterable[Event]) -> ModelReply | None:
        return _read_stream(events)

    def _message(self, reply: ModelReply, body: Json, fresh: Fresh, like: Sample | None) -> Json:
        return _message(reply, body, fresh)

    def _events(self, message: Json, reply: ModelReply, body: Json, like: Sample | None) -> Iterable[Json]:
        return _events(message, reply)

    def _framed(self, events: Iterable[Json]) -> Iterable[bytes]:
        return map(named, events)

    def _laid_out(self, reply: ModelReply, body: Json, like: Sample, fresh: Fresh) -> ModelReply:
        opening = objects(own_native(like.reply).get("content"))[:1]
        alike = any(map(is_signed, opening)) and like.agrees(body, "model", "thinking")
        return replace(reply, native={"content": [_thought(THOUGHT, fresh)]}) if alike else reply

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


# Requests: what they say, their threads, and their one spelling

_ROLES: dict[str, Role] = {"assistant": "assistant", "system": "system"}
_WITHOUT_CONTENT = (
    *("thinking", "redacted_thinking", "server_tool_use", "mcp_tool_use", "fallback"),
    *("tool_addition", "tool_removal", "tool_reference", "tool_search_tool_result", "mcp_tool_listing"),
)
"""Blocks that tell the model no facts. A server tool's result is a block of its own."""
_THREAD_KEEPS = ("system", "tools")
_SETTING_DEFAULTS: Json = {
    "stream": False,
    "system": "",
    "tools": [],
    "tool_choice": {"type": "auto"},
    "stop_sequences": [],
    "metadata": {},
    "service_tier": "auto",
    "thread": {"type": "create"},
}
_TOOL_DEFAULTS: Json = {"type": "custom", "strict": False, "defer_loading": False}
_BLOCK_DEFAULTS: Json = {"is_error": False, "citations": [], "caller": {"type": "direct"}}
_CLIENT_TOOL_FAMILIES = ("bash_", "computer_", "memory_", "text_editor_")
"""Tools that Anthropic defines and the agent runs."""
_SERVER_TOOL_FAMILIES = ("web_search_", "web_fetch_", "code_execution_", "tool_search_", "advisor_", "mcp_")


def _read_request(body: Json) -> ModelRequest:
    choice = as_dict(body.get("tool_choice"))
    output = as_dict(as_dict(body.get("output_config")).get("format") or body.get("output_format"))
    tools = offered(body)
    return ModelRequest(
        model=as_text(body.get("model")),
        system=content_text(body.get("system")),
        messages=tuple([_read_turn(message) for message in objects(body.get("messages"))]),
        tools=tuple(
            ToolSpec(
                as_text(tool["name"]),
                as_text(tool.get("description")),
                as_dict(tool.get("input_schema")),
                tool.get("strict") is True,
            )
            for tool in tools
            if "name" in tool and (is_custom(tool) or kind(tool).startswith(_CLIENT_TOOL_FAMILIES))
        ),
        stream=body.get("stream") is True,
        tool_choice="required"
        if kind(choice) in ("any", "tool")
        else "none"
        if kind(choice) == "none"
        else "auto",
        forced_tool=as_text(choice.get("name")) or None,
        parallel_tools=choice.get("disable_parallel_tool_use") is not True,
        output_schema=as_dict(output.get("schema")) if output else None,
        server_tools=bool(body.get("mcp_servers"))
        or any(kind(tool).startswith(_SERVER_TOOL_FAMILIES) for tool in tools),
        max_tokens=as_count(body.get("max_tokens")) or None,
    )


def _read_turn(message: Json) -> Message:
    role, content = _ROLES.get(as_text(message.get("role")), "user"), message.get("content")
    if not isinstance(content, list):
        return Message(role, content_text(content))
    texts, uses, results = [], [], []
    media = False
    for block in objects(content):
        block_kind = block.get("type")
        if block_kind == "text":
            texts.append(as_text(block.get("text")))
        elif block_kind == "tool_use":
            uses.append(
                ToolUse(as_text(block.get("id")), as_text(block.get("name")), as_dict(block.get("input")))
            )
        elif block_kind == "tool_result":
            result = block.get("content")
            use_id = as_text(block.get("tool_use_id"))
            results.append(ToolResult(use_id, content_text(result), is_failure(block), has_media(result)))
        elif block_kind not in _WITHOUT_CONTENT:
            media = True
    # A model's text is split at each citation, in the middle of a sentence.
    text = ("" if role == "assistant" else "\n").join(texts)
    return Message(role, text, tuple(uses), tuple(results), media)


def _expand(body: Json, earlier_body: Json, earlier_content: list[Json]) -> Json:
    # The agent can't help what the server holds, so nothing that would be refused is put there.
    held = [block for block in earlier_content if kind(block) != "text" or as_text(block.get("text")).strip()]
    reply = [{"role": "assistant", "content": held}] if held else []
    return {
        **{key: earlier_body[key] for key in _THREAD_KEEPS if key in earlier_body},
        **body,
        "messages": [*as_list(earlier_body.get("messages")), *reply, *as_list(body.get("messages"))],
        "thread": {"type": "create"},
    }


def _normalise_settings(body: Json) -> Json:
    """A thread that is continued keeps its `thread`: until it is expanded, that stands for its history."""
    result = without_defaults(body, _SETTING_DEFAULTS)
    if "system" in result:
        result["system"] = _normalise_content(result["system"])
    if isinstance(tools := result.get("tools"), list):
        result["tools"] = [without_defaults(t, _TOOL_DEFAULTS) if isinstance(t, dict) else t for t in tools]
    return result


def _normalise_message(message: Any) -> Any:
    if not isinstance(message, dict):
        return message
    result = without_defaults(message, {})
    if "content" in result:
        result["content"] = _normalise_content(result["content"])
    return result


def _normalise_content(content: object, *, nested: bool = False) -> object:
    if not isinstance(content, list):
        return content
    return plain_text([_normalise_block(b, nested) if isinstance(b, dict) else b for b in content])


def _normalise_block(block: Json, nested: bool) -> Json:
    result = without_defaults(block, _BLOCK_DEFAULTS)
    result.pop("parsed_output", None)  # The SDK's own reading of the text.
    if not nested and result.get("type") == "tool_result" and "content" in result:
        result["content"] = _normalise_content(result["content"], nested=True)
        if result["content"] in ("", []):
            del result["content"]
    return result


# Replies, whole or streamed, read as the SDK reads them

_ENDINGS: dict[str | None, Ending] = {
    None: "cut",
    "max_tokens": "cut",
    _AT_THE_WINDOW: "cut",
    "server_timeout": "cut",
    "pause_turn": "pause",
    "compaction": "pause",
    "refusal": "refusal",
    _OFF_THE_SCHEMA: "refusal",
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


def _read_message(message: Json) -> ModelReply | None:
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
        _native_text(message),
        tuple(uses),
        id=as_text(message.get("id")),
        model=as_text(message.get("model")),
        stop_reason=reason,
        input_tokens=as_count(usage.get("input_tokens")),
        output_tokens=as_count(usage.get("output_tokens")),
        cache_read_tokens=as_count(usage.get("cache_read_input_tokens")),
        cache_write_tokens=as_count(usage.get("cache_creation_input_tokens")),
        cached_tokens=as_count(usage.get("cache_read_input_tokens"))
        + as_count(usage.get("cache_creation_input_tokens")),
        thinking="\n".join(
            filter(None, (as_text(b.get("thinking")) for b in objects(message.get("content"))))
        ),
        native=message,
    )


def _native_text(message: Json) -> str:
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
        for name, deltas in self.pieces.items():
            fields[name] = as_text(fields.get(name)) + "".join(deltas)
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


def _read_stream(events: Iterable[Event]) -> ModelReply | None:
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


# Replies, written whole or as events

_STOP_REASONS: dict[Ending, str] = {
    "answer": "end_turn",
    "tools": "tool_use",
    "cut": "max_tokens",
    "pause": "pause_turn",
    "refusal": "refusal",
}
_REFUSAL = {"type": "refusal", "category": "general_harms", "explanation": "The request was declined."}
_KNOWN_AT_THE_END = ("stop_reason", "stop_sequence", "stop_details", "container")


def thinking_in(settings: Json) -> Literal["unasked", "optional", "required"]:
    mode = kind(as_dict(settings.get("thinking")))
    return "required" if mode == "enabled" else "optional" if mode == "adaptive" else "unasked"


def _native_block(block: Block, fresh: Fresh) -> Json:
    if block.kind == "thought":
        return _thought(block.text, fresh)
    if block.kind == "sealed":
        return {"type": "redacted_thinking", "data": fresh("enc")}
    return {"type": "text", "text": block.text} if block.kind == "text" else {"type": "tool_use"}


def _thought(text: str, fresh: Fresh) -> Json:
    return {"type": "thinking", "thinking": text, "signature": fresh("sig")}


def _with_thinking(reply: ModelReply, fresh: Fresh) -> ModelReply:
    uses = tuple(replace(use, id=fresh("toolu_")) for use in reply.tool_uses)
    blocks: list[Json] = []
    for use in uses:
        blocks.append(_thought(f"I will call {use.name}.", fresh))
        blocks.append(_use_block(use, {}, fresh))
    return replace(reply, tool_uses=uses, native={"content": blocks})


def _content(reply: ModelReply, fresh: Fresh) -> list[Json]:
    native = own_native(reply)
    blocks = objects(native.get("content"))
    recorded = {as_text(block.get("id")): block for block in blocks if kind(block) == "tool_use"}
    uses = [_use_block(use, recorded.get(use.id, {}), fresh) for use in reply.tool_uses]
    text = [{"type": "text", "text": reply.text}] if reply.text else []
    unchanged = reply.text and reply.text == _native_text(native)
    return arrange(blocks, None if unchanged else text, uses, "text", ("tool_use",))


def _use_block(use: ToolUse, recorded: Json, fresh: Fresh) -> Json:
    use_id = use.id or fresh("toolu_")
    return {**recorded, "type": "tool_use", "id": use_id, "name": use.name, "input": use.parameters}


def _message(reply: ModelReply, body: Json, fresh: Fresh) -> Json:
    native = own_native(reply)
    result: Json = {
        "id": fresh("msg_"),
        "type": "message",
        "role": "assistant",
        "model": reply.model or as_text(body.get("model")),
        "content": _content(reply, fresh),
        "stop_reason": _STOP_REASONS[reply.ending],
        "stop_sequence": None,
        "usage": {
            "input_tokens": reply.input_tokens,
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": reply.cached_tokens,
            "output_tokens": reply.output_tokens,
        },
    }
    if reply.ending == "answer" and native.get("stop_sequence") and reply.text == _native_text(native):
        result |= {"stop_reason": "stop_sequence", "stop_sequence": native["stop_sequence"]}
    if reply.stop_reason in (_AT_THE_WINDOW, _OFF_THE_SCHEMA) and _ENDINGS[reply.stop_reason] == reply.ending:
        result["stop_reason"] = reply.stop_reason
    elif reply.ending == "refusal":
        result["stop_details"] = as_dict(native.get("stop_details")) or _REFUSAL
    if native.get("container"):
        result["container"] = native["container"]
    return result


def _events(whole: Json, reply: ModelReply) -> Iterator[Json]:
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

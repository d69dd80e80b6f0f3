"""OpenAI's Responses API. A reply gives items, and a request sends them back."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

from replay.calls import Ending, Message, ModelReply, ModelRequest, Refusal, ToolResult, ToolSpec, ToolUse
from replay.http.events import Event
from replay.wire.dialect import Block, Earlier, EventRole, Fresh, Role, error_text
from replay.wire.envelope import Sample, arrange
from replay.wire.openai_common import (
    CREATED_AT_S,
    Conversation,
    OpenAIDialect,
    allowed,
    check_call_id,
    check_choice,
    check_content,
    check_field,
    check_name,
    custom_use,
    output_schema,
    tool_choice,
    tool_spec,
    wrong_type,
)
from replay.wire.payloads import (
    Json,
    arguments_text,
    as_count,
    as_dict,
    as_list,
    as_text,
    content_text,
    has_media,
    kind,
    load_object,
    named,
    objects,
    pieces,
    plain_text,
    read_use,
    without_defaults,
)


class Responses(OpenAIDialect):
    name = "openai-responses"
    route = re.compile(r"/responses$")
    signs = ("model", "previous_response_id", "prompt")
    counting_route = re.compile(r"/responses/input_tokens$")
    history_key = "input"
    history_references = ("previous_response_id",)
    prompt_keys = ("instructions", "tools")
    too_long_text = (
        "Your input exceeds the context window of this model. Please adjust your input and try again."
    )
    layouts = frozenset(("text_last", "interleaved"))
    piece_paths = (("delta",),)

    @staticmethod
    def counted(tokens: int) -> Json:
        return {"object": "response.input_tokens", "input_tokens": tokens}

    def _read_request(self, body: Json, earlier: Earlier) -> ModelRequest:
        return _read_request(body)

    def continues(self, body: Json) -> str | None:
        return _continues(body) or None

    def expand(self, body: Json, earlier_body: Json, earlier_reply: ModelReply) -> Json:
        return _expand(body, earlier_body, _output_of(earlier_reply))

    def normalise_settings(self, body: Json) -> Json:
        return _normalise_settings(body)

    def normalise_item(self, item: Any) -> Any:
        return _normalise_item(item)

    def refusals(self, body: Json, earlier: Earlier, may_be_paused: bool) -> Iterator[Refusal]:
        return _refusals(body, earlier)

    def tools_as_taken(self, reply: ModelReply) -> tuple[ToolSpec, ...]:
        return _read_request({"tools": as_dict(reply.native).get("tools")}).tools

    def thinking(self, body: Json) -> Literal["unasked", "optional", "required"]:
        settings = as_dict(body.get("reasoning"))
        return "optional" if any(settings.values()) and settings.get("effort") != "none" else "unasked"

    def has_thinking(self, reply: ModelReply | None) -> bool:
        return any(kind(item) == "reasoning" for item in _output_of(reply))

    def _native(self, blocks: Sequence[Block], fresh: Fresh) -> Json:
        return {"output": [_native_item(block, fresh) for block in blocks]}

    def _call_in(self, event: Json) -> object:
        of_a_call = "function_call" in kind(event) or kind(as_dict(event.get("item"))) == "function_call"
        return event["output_index"] if of_a_call else None

    def failed_event(self, usual: ModelReply) -> bytes:
        error = {"code": "server_error", "message": "An error occurred while processing your request."}
        failed: Json = {
            **as_dict(usual.native),
            "status": "failed",
            "error": error,
            "output": [],
            "usage": None,
        }
        return named({"type": "response.failed", "sequence_number": 0, "response": failed})

    def stream_error_event(self) -> bytes:
        # The SDK's type has the fields flat, but it raises only if they are under `error` too. Without
        # that, its stream helper would fail on the order of events, which is no fault of the agent's.
        error = self._error(self.overloaded_status, "Overloaded")["error"]
        return named({**error, "type": "error", "sequence_number": 0, "error": error})

    def _read_message(self, message: Json) -> ModelReply | None:
        return _read_response(message)

    def _read_stream(self, events: Iterable[Event]) -> ModelReply | None:
        return _read_stream(events)

    def _message(self, reply: ModelReply, body: Json, fresh: Fresh, like: Sample | None) -> Json:
        return _response(reply, body, fresh)

    def _events(self, message: Json, reply: ModelReply, body: Json, like: Sample | None) -> Iterable[Json]:
        return _events(message)

    def _framed(self, events: Iterable[Json]) -> Iterable[bytes]:
        return [named({**event, "sequence_number": n}) for n, event in enumerate(events)]

    def _laid_out(self, reply: ModelReply, body: Json, like: Sample, fresh: Fresh) -> ModelReply:
        opening = [item for item in _output_of(like.reply)[:1] if kind(item) == "reasoning"]
        alike = opening and like.agrees(body, "model", "reasoning")
        return replace(reply, native={"output": opening}) if alike else reply

    def _event_kind(self, payload: Json) -> tuple[object, ...]:
        return ("last",) if kind(payload) in _LAST_EVENTS else super()._event_kind(payload)

    def _event_role(self, payload: Json) -> EventRole:
        if kind(payload) in (*_LAST_EVENTS, "error"):
            return "stop"
        return "delta" if kind(payload).endswith(".delta") and payload.get("delta") else "other"


# Items

_BUILT_IN = {"computer": "action", "local_shell": "action", "shell": "action", "apply_patch": "operation"}
"""Tools that OpenAI defines and the agent runs, each with the field that holds its parameters."""

_CALLS = frozenset(("function_call", "custom_tool_call", *(f"{name}_call" for name in _BUILT_IN)))
_RESULTS = frozenset(f"{call}_output" for call in _CALLS)


def _type_of(item: Json) -> str:
    """A message and a reference need not say what they are."""
    return kind(item) or ("item_reference" if "id" in item and "role" not in item else "message")


def _call_id(item: Json) -> str:
    return as_text(item.get("call_id") or item.get("id"))


def _use_of(item: Json, *, interrupted: bool = False) -> ToolUse:
    if kind(item) == "function_call":
        name = as_text(item.get("name"))
        return read_use(_call_id(item), name, item.get("arguments"), interrupted=interrupted)
    if kind(item) == "custom_tool_call":
        return custom_use(_call_id(item), item, interrupted=interrupted)
    name = kind(item).removesuffix("_call")
    parameters = {"actions": item["actions"]} if item.get("actions") else as_dict(item.get(_BUILT_IN[name]))
    return ToolUse(_call_id(item), name, parameters, cut=interrupted)


def _agents_calls(output: list[Json]) -> list[Json]:
    """A call whose result is in the same reply ran at the provider."""
    answered = {_call_id(item) for item in output if kind(item) in _RESULTS}
    return [item for item in output if kind(item) in _CALLS and _call_id(item) not in answered]


def _said(output: list[Json], field: str = "text") -> str:
    parts = [part for item in output if kind(item) == "message" for part in objects(item.get("content"))]
    return "".join([as_text(part.get(field)) for part in parts])


def _thought(output: list[Json]) -> str:
    items = [item for item in output if kind(item) == "reasoning"]
    return "\n".join(
        filter(None, (content_text(item.get("content") or item.get("summary") or "") for item in items))
    )


# Requests: what they say, their history on the server, and their one spelling

_SETTING_DEFAULTS: Json = {
    "stream": False,
    "background": False,
    "store": True,
    "instructions": "",
    "include": [],
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "metadata": {},
    "service_tier": "auto",
    "truncation": "disabled",
    "text": {"format": {"type": "text"}},
}
_WITH_TOOLS = ("tool_search_output", "additional_tools")
_WITHOUT_CONTENT = (
    *_WITH_TOOLS,
    *("reasoning", "tool_search_call", "mcp_list_tools", "mcp_approval_request", "mcp_approval_response"),
    *("configuration_update", "compaction_trigger"),
)
_ITEM_DEFAULTS: Json = {"type": "message", "status": "completed", "caller": {"type": "direct"}}
_PART_DEFAULTS: Json = {"annotations": [], "logprobs": []}


def _conversation_id(body: Json) -> str:
    conversation = body.get("conversation")
    return as_text(conversation) or as_text(as_dict(conversation).get("id"))


def _continues(body: Json) -> str:
    """A conversation names no reply, but a result in it names the call that it answers."""
    if not _conversation_id(body):
        return as_text(body.get("previous_response_id"))
    results = (item for item in objects(body.get("input")) if kind(item) in _RESULTS)
    return _call_id(next(results, {}))


def _has_unseen_history(body: Json) -> bool:
    """A conversation may be given items through other endpoints, so even an expanded one is in doubt."""
    return bool(body.get("previous_response_id") or body.get("conversation") or body.get("prompt"))


def _history(body: Json) -> list[Any]:
    given = body.get("input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else as_list(given)


def _expand(body: Json, earlier_body: Json, earlier_output: list[Json]) -> Json:
    """Instructions and tools are not carried over. A chain whose start is unseen keeps that start's id."""
    result = {**body, "input": [*_history(earlier_body), *earlier_output, *_history(body)]}
    result.pop("previous_response_id", None)
    if start := earlier_body.get("previous_response_id"):
        result["previous_response_id"] = start
    return result


def _offered(body: Json) -> Iterator[tuple[str, Json]]:
    """Each tool, after the name of its namespace."""
    holders = [body, *(item for item in objects(body.get("input")) if kind(item) in _WITH_TOOLS)]
    for tool in (tool for holder in holders for tool in objects(holder.get("tools"))):
        if kind(tool) == "namespace":
            yield from ((as_text(tool.get("name")), inner) for inner in objects(tool.get("tools")))
        else:
            yield "", tool


def _read_request(body: Json) -> ModelRequest:
    conversation = Conversation()
    if instructions := content_text(body.get("instructions")):
        conversation.add(Message("system", instructions))
    for item in objects(_history(body)):
        _add(conversation, item)
    unseen = (Message("system", has_media=True),) if _has_unseen_history(body) else ()
    mode, forced = tool_choice(body.get("tool_choice"))
    tools = {spec.name: spec for _, tool in _offered(body) if (spec := _spec(tool)) and spec.name}
    return ModelRequest(
        model=as_text(body.get("model")),
        system=conversation.system(),
        messages=unseen + conversation.messages(),
        tools=allowed(list(tools.values()), body.get("tool_choice")),
        stream=body.get("stream") is True,
        tool_choice=mode,
        forced_tool=forced,
        parallel_tools=body.get("parallel_tool_calls") is not False,
        output_schema=output_schema(as_dict(body.get("text")).get("format")),
        server_tools=any(_spec(tool) is None for _, tool in _offered(body)),
        max_tokens=as_count(body.get("max_output_tokens")) or None,
    )


def _spec(tool: Json) -> ToolSpec | None:
    if kind(tool) in ("function", "custom"):
        return tool_spec(tool, custom=kind(tool) == "custom")
    name = kind(tool).removesuffix("_use_preview")
    hosted = kind(as_dict(tool.get("environment"))).startswith("container")
    return ToolSpec(name, "", {}, strict=True) if name in _BUILT_IN and not hosted else None


def _add(conversation: Conversation, item: Json) -> None:
    item_type = _type_of(item)
    if item_type in _CALLS:
        conversation.add_part(Message("assistant", tool_uses=(_use_of(item),)))
    elif item_type in _RESULTS:
        output = item.get("output")
        media = has_media(output) or item_type == "computer_call_output"
        text = "" if item_type == "computer_call_output" else content_text(output)
        conversation.add_result(ToolResult(_call_id(item), text, item.get("status") == "failed", media))
    elif item_type == "message":
        role, content = item.get("role"), item.get("content")
        if role == "assistant":
            conversation.add_part(Message("assistant", content_text(content, ""), (), (), has_media(content)))
        else:
            speaker: Role = "system" if role in ("system", "developer") else "user"
            conversation.add(Message(speaker, content_text(content), (), (), has_media(content)))
    elif item_type not in _WITHOUT_CONTENT:
        conversation.add_part(Message("assistant", has_media=True))


def _normalise_settings(body: Json) -> Json:
    result = without_defaults(body, _SETTING_DEFAULTS)
    if isinstance(result.get("input"), str):
        result["input"] = _history(body)
    if conversation := _conversation_id(body):
        result["conversation"] = conversation
    if isinstance(tools := result.get("tools"), list):
        result["tools"] = [without_defaults(t, {}) if isinstance(t, dict) else t for t in tools]
    return result


def _normalise_item(item: Any) -> Any:
    if not isinstance(item, dict):
        return item
    result = without_defaults(item, _ITEM_DEFAULTS)
    result.pop("parsed_arguments", None)  # The SDK's own reading, as `parsed` is below.
    for name in ("content", "output"):
        if isinstance(parts := result.get(name), list):
            result[name] = plain_text([_normalise_part(part) for part in parts])
    return result


def _normalise_part(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    result = without_defaults(part, _PART_DEFAULTS)
    result.pop("parsed", None)
    return result


# What the API refuses. A server may put up with any rule, so no check relies on another

_ROLES = ("system", "developer", "user", "assistant")
_MOST_ID_CHARS = 64
_PAIRED_CALLS = ("function_call", "custom_tool_call")
_PAIRED_RESULTS = ("function_call_output", "custom_tool_call_output")


def _refusals(body: Json, earlier: Earlier) -> Iterator[Refusal]:
    unseen = _has_unseen_history(body)
    if body.get("input") is not None and not isinstance(body["input"], str):
        yield from check_field(body, "input", list)
    history = _history(body)
    if not history and not unseen and not body.get("instructions"):
        yield Refusal("no_messages", "One of 'input', 'previous_response_id' or 'prompt' must be provided.")
    for number, tool in enumerate(as_list(body.get("tools"))):
        if not isinstance(tool, dict):
            yield wrong_type(f"tools[{number}]", dict)
        elif kind(tool) == "function":
            yield from check_name(tool, f"tools[{number}].")
    for number, item in enumerate(history):
        yield from _check_item(item, f"input[{number}]")
    history = objects(history)
    if not unseen:
        yield from check_choice(body, [as_text(tool.get("name")) for _, tool in _offered(body)])
    for item_id, count in Counter(as_text(item.get("id")) for item in history).items():
        if item_id and count > 1 and body.get("store") is not False:
            yield Refusal(
                "duplicate_item",
                f"Duplicate item found with id {item_id}. Remove duplicate items from your input.",
            )
    # A reference may be any item, and a compaction may hold any.
    if not any(_type_of(item) in ("item_reference", "compaction") for item in history):
        yield from _pairs(history, unseen)
        if not unseen:
            yield from _reasoning(history, earlier)
            yield from () if body.get("store") is False else _lone_reasoning(history)


def _check_item(item: object, path: str) -> Iterator[Refusal]:
    if not isinstance(item, dict):
        yield wrong_type(path, dict)
    elif kind(item) == "function_call":
        for name in ("call_id", "name", "arguments"):
            yield from check_field(item, name, str, f"{path}.")
        yield from check_call_id(item.get("call_id"), f"{path}.call_id", _MOST_ID_CHARS)
    elif kind(item) in _PAIRED_RESULTS:
        yield from check_content(item.get("output"), f"{path}.output", "result_content")
    elif _type_of(item) == "message":
        yield from check_field(item, "role", str, f"{path}.")
        if isinstance(item.get("role"), str) and item["role"] not in _ROLES:
            supported = f"Supported values are: {', '.join(_ROLES)}."
            yield Refusal("unknown_role", f"Invalid value: '{item['role']}'. {supported}")
        yield from check_content(item.get("content"), f"{path}.content", "wrong_type")


def _pairs(history: list[Json], unseen: bool) -> Iterator[Refusal]:
    """Each call has a result, anywhere in the input."""
    calls = {_call_id(item): item for item in history if kind(item) in _PAIRED_CALLS}
    results = dict.fromkeys(
        [as_text(item.get("call_id")) for item in history if kind(item) in _PAIRED_RESULTS]
    )
    for call_id in results:
        # The SDK's types allow a result that names no call.
        if call_id and call_id not in calls and not unseen:
            message = f"No tool call found for function call output with call_id {call_id}."
            yield Refusal("unknown_result_id", message)
    for call_id, call in calls.items():
        if call_id not in results and not call.get("async"):
            yield Refusal("unanswered_call", f"No tool output found for function call {call_id}.")


def _reasoning(history: list[Json], earlier: Earlier) -> Iterator[Refusal]:
    """A call that is sent with its item's id comes after the reasoning that led to it."""
    sent: set[str] = set()
    for item in history:
        item_id = as_text(item.get("id"))
        if kind(item) == "reasoning":
            sent.add(item_id)
        elif kind(item) == "function_call" and item_id:
            needed = _reasoning_before(item_id, _output_of(earlier(as_text(item.get("call_id")))))
            if needed and needed not in sent:
                yield Refusal(
                    "missing_reasoning",
                    f"Item '{item_id}' of type 'function_call' was provided without its required "
                    f"'reasoning' item: '{needed}'.",
                )


def _lone_reasoning(history: list[Json]) -> Iterator[Refusal]:
    """Stored reasoning is sent with what the model did next."""
    for item, following in zip(history, [*history[1:], {"role": "user"}], strict=False):
        by_agent = kind(following) in _RESULTS or following.get("role") in ("user", "system", "developer")
        if kind(item) == "reasoning" and item.get("id") and by_agent:
            problem = "of type 'reasoning' was provided without its required following item."
            yield Refusal("lone_reasoning", f"Item '{item['id']}' {problem}")


def _reasoning_before(item_id: str, output: list[Json]) -> str:
    latest = ""
    for item in output:
        if item.get("id") == item_id:
            return latest
        if kind(item) == "reasoning":
            latest = as_text(item.get("id"))
    return ""


# Replies, read whole or streamed

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")

_ITEM_DELTAS = {
    "response.function_call_arguments.delta": "arguments",
    "response.custom_tool_call_input.delta": "input",
}
_PART_DELTAS = {"response.output_text.delta": "text", "response.refusal.delta": "refusal"}


def _output_of(reply: ModelReply | None) -> list[Json]:
    """The reply's items; none if it is in another dialect."""
    return objects(as_dict(reply.native).get("output")) if reply else []


def _read_response(response: Json) -> ModelReply | None:
    status = as_text(response.get("status")) or None
    if not isinstance(response.get("output"), list) and status != "failed":
        return None
    output = objects(response.get("output"))
    stopped_short = status != "completed"
    uses = tuple(
        _use_of(item, interrupted=stopped_short and item is output[-1] and item.get("status") != "completed")
        for item in _agents_calls(output)
    )
    refusal = _said(output, "refusal")
    ending: Ending = "cut" if stopped_short else "tools" if uses else "refusal" if refusal else "answer"
    if status in ("failed", "cancelled"):
        ending = "error"
    elif as_dict(response.get("incomplete_details")).get("reason") == "content_filter":
        ending = "refusal"
    usage = as_dict(response.get("usage"))
    return ModelReply(
        ending,
        _said(output) or refusal,
        uses,
        id=as_text(response.get("id")),
        model=as_text(response.get("model")),
        stop_reason=status,
        input_tokens=as_count(usage.get("input_tokens")),
        output_tokens=as_count(usage.get("output_tokens")),
        cache_read_tokens=as_count(as_dict(usage.get("input_tokens_details")).get("cached_tokens")),
        cache_write_tokens=as_count(as_dict(usage.get("input_tokens_details")).get("cache_write_tokens")),
        error=(error_text(response) or f"the response {status}") if ending == "error" else None,
        thinking=_thought(output),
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
        for name, deltas in self._pieces.items():
            if name == "text":
                parts.append({"type": "output_text", "text": "".join(deltas), "annotations": []})
            elif name == "refusal":
                parts.append({"type": "refusal", "refusal": "".join(deltas)})
            else:
                fields[name] = as_text(fields.get(name)) + "".join(deltas)
        return {**fields, "content": parts} if parts else fields


def _read_stream(events: Iterable[Event]) -> ModelReply | None:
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
        if name in _LAST_EVENTS:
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
    reply = None if response is None else _read_response(response)
    return replace(reply or ModelReply("error"), ending="error", error=error) if error else reply


# Replies, written whole or as events

_PREFIXES = {"message": "msg_", "reasoning": "rs_"}
_ECHOED = ("instructions", "max_output_tokens", "previous_response_id", "reasoning", "text", "metadata")
_STREAMED_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}


def _native_item(block: Block, fresh: Fresh) -> Json:
    if block.kind == "text":
        return _message_of(_text_part(block.text))
    if block.kind == "call":
        return {"type": "function_call"}
    return {"type": "reasoning", "id": "", "summary": [], "encrypted_content": fresh("enc")}


def _text_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _message_of(part: Json) -> Json:
    return {"type": "message", "id": "", "role": "assistant", "status": "completed", "content": [part]}


def _response(reply: ModelReply, body: Json, fresh: Fresh) -> Json:
    # Words can't stand where JSON is promised, so a refusal then has a part of its own.
    in_part = reply.ending == "refusal" and output_schema(as_dict(body.get("text")).get("format")) is not None
    in_part = in_part and bool(reply.text)
    reason = None if in_part else {"cut": "max_output_tokens", "refusal": "content_filter"}.get(reply.ending)
    output = _output(reply, body, fresh, in_part)
    if reason and output and (not reply.tool_uses or reply.tool_uses[-1].cut):
        output[-1] = {**output[-1], "status": "incomplete"}
    input_tokens = reply.input_tokens + reply.cached_tokens
    conversation = _conversation_id(body)
    return {
        "id": fresh("resp_"),
        "object": "response",
        "created_at": CREATED_AT_S,
        "status": "incomplete" if reason else "completed",
        "error": None,
        "incomplete_details": {"reason": reason} if reason else None,
        "model": reply.model or as_text(body.get("model")),
        "output": output,
        "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
        "tool_choice": body.get("tool_choice") or "auto",
        "tools": objects(body.get("tools")),
        **{key: body[key] for key in _ECHOED if key in body},
        **({"conversation": {"id": conversation}} if conversation else {}),
        "usage": {
            "input_tokens": input_tokens,
            "input_tokens_details": {"cached_tokens": reply.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": reply.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": input_tokens + reply.output_tokens,
        },
    }


def _output(reply: ModelReply, body: Json, fresh: Fresh, refuses: bool) -> list[Json]:
    native = _output_of(reply)
    recorded = _agents_calls(native)
    calls = [_call(use, body, recorded, fresh) for use in reply.tool_uses]
    message = _message_of({"type": "refusal", "refusal": reply.text} if refuses else _text_part(reply.text))
    other_work = any(kind(item) not in (*_PREFIXES, *_CALLS) for item in native)
    text = [message] if reply.text or not (calls or other_work) else []
    unchanged = reply.text and reply.text == _said(native) and not refuses
    theirs = {kind(call) for call in recorded}
    output = arrange(native, None if unchanged else text, calls, "message", theirs)
    # A recorded reply may be given twice, and frameworks drop an item whose id they have seen.
    return [
        {**item, "id": fresh(_PREFIXES[kind(item)])} if kind(item) in _PREFIXES else item for item in output
    ]


def _call(use: ToolUse, body: Json, recorded: list[Json], fresh: Fresh) -> Json:
    like = next((item for item in recorded if _use_of(item).name == use.name), {})
    namespace, tool = next((pair for pair in _offered(body) if pair[1].get("name") == use.name), ("", {}))
    ids = {"call_id": use.id or fresh("call_"), "status": "completed"}
    named = {"name": use.name, "namespace": namespace} if namespace else {"name": use.name}
    if kind(tool) == "custom":
        text = use.raw or content_text(use.parameters.get("input"))
        return {"type": "custom_tool_call", "id": fresh("ctc_"), **ids, **named, "input": text}
    if use.name in _BUILT_IN and not tool and kind(like) != "function_call":
        given = use.parameters if "actions" in use.parameters else {_BUILT_IN[use.name]: use.parameters}
        checks: Json = {"pending_safety_checks": []} if use.name == "computer" else {}
        return {**checks, **like, "type": f"{use.name}_call", "id": fresh("tc_"), **ids, **given}
    return {
        **like,
        "type": "function_call",
        "id": fresh("fc_"),
        **ids,
        **named,
        "arguments": arguments_text(use),
    }


def _events(whole: Json) -> Iterator[Json]:
    begun: Json = {**whole, "status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield {"type": "response.created", "response": begun}
    yield {"type": "response.in_progress", "response": begun}
    for index, item in enumerate(whole["output"]):
        yield {"type": "response.output_item.added", "output_index": index, "item": _opening(item)}
        for event in _filling(item):
            yield {**event, "item_id": item["id"], "output_index": index}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{whole['status']}", "response": whole}


def _opening(item: Json) -> Json:
    if field := _STREAMED_FIELDS.get(kind(item)):
        return {**item, field: "", "status": "in_progress"}
    if kind(item) == "message":
        return {**item, "content": [], "status": "in_progress"}
    return {**item, "summary": []} if kind(item) == "reasoning" else item


def _filling(item: Json) -> Iterator[Json]:
    if field := _STREAMED_FIELDS.get(kind(item)):
        *deltas, done = _text_events(f"{kind(item)}_{field}", field, item, {})
        yield from deltas
        yield {**done, "name": item.get("name")}
    elif kind(item) == "message":
        for index, part in enumerate(objects(item.get("content"))):
            yield from _part("content_part", kind(part), part, {"content_index": index})
    elif kind(item) == "reasoning":
        for index, part in enumerate(objects(item.get("summary"))):
            yield from _part(
                "reasoning_summary_part", "reasoning_summary_text", part, {"summary_index": index}
            )


def _part(part_name: str, text_name: str, part: Json, place: Json) -> Iterator[Json]:
    field = "refusal" if text_name == "refusal" else "text"
    yield {"type": f"response.{part_name}.added", **place, "part": {**part, field: ""}}
    if text_name in ("output_text", "refusal", "reasoning_summary_text"):
        yield from _text_events(
            text_name, field, part, {**place, "logprobs": []} if text_name == "output_text" else place
        )
    yield {"type": f"response.{part_name}.done", **place, "part": part}


def _text_events(name: str, field: str, holder: Json, extra: Json) -> Iterator[Json]:
    text = as_text(holder.get(field))
    for piece in pieces(text):
        yield {"type": f"response.{name}.delta", **extra, "delta": piece}
    yield {"type": f"response.{name}.done", **extra, field: text}

"""Requests to the Responses API: what they say, their history on the server, and their one spelling."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from replay.calls import Message, ModelRequest, ToolResult, ToolSpec
from replay.wire import openai_common
from replay.wire.conversation import Conversation, Role
from replay.wire.payloads import (
    Json,
    as_count,
    as_dict,
    as_list,
    as_text,
    content_text,
    has_media,
    kind,
    objects,
    plain_text,
    without_defaults,
)
from replay.wire.responses import items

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


def conversation_id(body: Json) -> str:
    conversation = body.get("conversation")
    return as_text(conversation) or as_text(as_dict(conversation).get("id"))


def continues(body: Json) -> str:
    """A conversation names no reply, but a result in it names the call that it answers."""
    if not conversation_id(body):
        return as_text(body.get("previous_response_id"))
    results = (item for item in objects(body.get("input")) if kind(item) in items.RESULTS)
    return items.call_id(next(results, {}))


def has_unseen_history(body: Json) -> bool:
    """A conversation may be given items through other endpoints, so even an expanded one is in doubt."""
    return bool(body.get("previous_response_id") or body.get("conversation") or body.get("prompt"))


def history(body: Json) -> list[Any]:
    given = body.get("input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else as_list(given)


def expand(body: Json, earlier_body: Json, earlier_output: list[Json]) -> Json:
    """Instructions and tools are not carried over. A chain whose start is unseen keeps that start's id."""
    result = {**body, "input": [*history(earlier_body), *earlier_output, *history(body)]}
    result.pop("previous_response_id", None)
    if start := earlier_body.get("previous_response_id"):
        result["previous_response_id"] = start
    return result


def offered(body: Json) -> Iterator[tuple[str, Json]]:
    """Each tool, after the name of its namespace."""
    holders = [body, *(item for item in objects(body.get("input")) if kind(item) in _WITH_TOOLS)]
    for tool in (tool for holder in holders for tool in objects(holder.get("tools"))):
        if kind(tool) == "namespace":
            yield from ((as_text(tool.get("name")), inner) for inner in objects(tool.get("tools")))
        else:
            yield "", tool


def read(body: Json) -> ModelRequest:
    conversation = Conversation()
    if instructions := content_text(body.get("instructions")):
        conversation.add(Message("system", instructions))
    for item in objects(history(body)):
        _add(conversation, item)
    unseen = (Message("system", has_media=True),) if has_unseen_history(body) else ()
    mode, forced = openai_common.tool_choice(body.get("tool_choice"))
    tools = {spec.name: spec for _, tool in offered(body) if (spec := _spec(tool)) and spec.name}
    return ModelRequest(
        model=as_text(body.get("model")),
        system=conversation.system(),
        messages=unseen + conversation.messages(),
        tools=openai_common.allowed(list(tools.values()), body.get("tool_choice")),
        stream=body.get("stream") is True,
        tool_choice=mode,
        forced_tool=forced,
        parallel_tools=body.get("parallel_tool_calls") is not False,
        output_schema=openai_common.output_schema(as_dict(body.get("text")).get("format")),
        server_tools=any(_spec(tool) is None for _, tool in offered(body)),
        max_tokens=as_count(body.get("max_output_tokens")) or None,
    )


def _spec(tool: Json) -> ToolSpec | None:
    if kind(tool) in ("function", "custom"):
        return openai_common.tool_spec(tool, custom=kind(tool) == "custom")
    name = kind(tool).removesuffix("_use_preview")
    hosted = kind(as_dict(tool.get("environment"))).startswith("container")
    return ToolSpec(name, "", {}, strict=True) if name in items.BUILT_IN and not hosted else None


def _add(conversation: Conversation, item: Json) -> None:
    item_type = items.type_of(item)
    if item_type in items.CALLS:
        conversation.add_part(Message("assistant", tool_uses=(items.use_of(item),)))
    elif item_type in items.RESULTS:
        output = item.get("output")
        media = has_media(output) or item_type == "computer_call_output"
        text = "" if item_type == "computer_call_output" else content_text(output)
        conversation.add_result(ToolResult(items.call_id(item), text, item.get("status") == "failed", media))
    elif item_type == "message":
        role, content = item.get("role"), item.get("content")
        if role == "assistant":
            conversation.add_part(Message("assistant", content_text(content, ""), (), (), has_media(content)))
        else:
            speaker: Role = "system" if role in ("system", "developer") else "user"
            conversation.add(Message(speaker, content_text(content), (), (), has_media(content)))
    elif item_type not in _WITHOUT_CONTENT:
        conversation.add_part(Message("assistant", has_media=True))


def normalise_settings(body: Json) -> Json:
    result = without_defaults(body, _SETTING_DEFAULTS)
    if isinstance(result.get("input"), str):
        result["input"] = history(body)
    if conversation := conversation_id(body):
        result["conversation"] = conversation
    if isinstance(tools := result.get("tools"), list):
        result["tools"] = [without_defaults(t, {}) if isinstance(t, dict) else t for t in tools]
    return result


def normalise_item(item: Any) -> Any:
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

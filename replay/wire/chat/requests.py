"""Requests to Chat Completions: what they say, and their one spelling."""

from __future__ import annotations

from typing import Any

from replay.calls import Message, ModelRequest, ToolResult, ToolSpec
from replay.wire import openai_common
from replay.wire.chat.reading import uses_of
from replay.wire.conversation import Conversation
from replay.wire.payloads import (
    Json,
    as_count,
    as_dict,
    as_text,
    content_text,
    has_media,
    kind,
    objects,
    plain_text,
    without_defaults,
)

_SETTING_DEFAULTS: Json = {
    "stream": False,
    "n": 1,
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "logprobs": False,
    "stop": [],
    "metadata": {},
    "service_tier": "auto",
    "response_format": {"type": "text"},
}


def uses_functions(body: Json) -> bool:
    """The older way to offer tools: one call at a time, with no id."""
    return bool(body.get("functions")) and not body.get("tools")


def read(body: Json) -> ModelRequest:
    choice = body.get("tool_choice") or body.get("function_call")
    mode, forced = openai_common.tool_choice(choice)
    conversation = _conversation(objects(body.get("messages")))
    return ModelRequest(
        model=as_text(body.get("model")),
        system=conversation.system(),
        messages=conversation.messages(),
        tools=openai_common.allowed(_tools(body), choice),
        stream=body.get("stream") is True,
        tool_choice=mode,
        forced_tool=forced,
        parallel_tools=body.get("parallel_tool_calls") is not False and not uses_functions(body),
        output_schema=openai_common.output_schema(body.get("response_format")),
        max_tokens=as_count(body.get("max_completion_tokens") or body.get("max_tokens")) or None,
    )


def _tools(body: Json) -> list[ToolSpec]:
    tools = [openai_common.tool_spec(function) for function in objects(body.get("functions"))]
    for tool in objects(body.get("tools")):
        custom = kind(tool) == "custom"
        tools.append(
            openai_common.tool_spec(as_dict(tool.get("custom" if custom else "function")), custom=custom)
        )
    return [tool for tool in tools if tool.name]


def _conversation(messages: list[Json]) -> Conversation:
    conversation = Conversation()
    last_use_id = ""
    for message in messages:
        role, content = message.get("role"), message.get("content")
        text, media = content_text(content), has_media(content)
        if role in ("tool", "function"):
            use_id = as_text(message.get("tool_call_id")) if role == "tool" else last_use_id
            conversation.add_result(ToolResult(use_id, text, has_media=media))
        elif role == "assistant":
            uses = uses_of(message)
            last_use_id = uses[-1].id if uses else ""
            text = text or as_text(message.get("refusal"))
            conversation.add(Message("assistant", text, uses, has_media=media or bool(message.get("audio"))))
        else:
            conversation.add(
                Message("system" if role in ("system", "developer") else "user", text, (), (), media)
            )
    return conversation


def normalise_settings(body: Json) -> Json:
    result = without_defaults(body, _SETTING_DEFAULTS)
    if isinstance(tools := result.get("tools"), list):
        result["tools"] = [_normalise_tool(tool) for tool in tools]
    return result


def _normalise_tool(tool: Any) -> Any:
    """An offered tool or a call of one. The SDK adds its own reading of a call, and its place."""
    if not isinstance(tool, dict):
        return tool
    result = without_defaults(tool, {})
    result.pop("index", None)
    if isinstance(function := result.get("function"), dict):
        result["function"] = without_defaults(function, {"strict": False})
        result["function"].pop("parsed_arguments", None)
    return result


def normalise_message(message: Any) -> Any:
    if not isinstance(message, dict):
        return message
    result = without_defaults(message, {"annotations": []})
    result.pop("parsed", None)
    if "content" in result:
        result["content"] = plain_text(result["content"])
    if isinstance(calls := result.get("tool_calls"), list):
        result["tool_calls"] = [_normalise_tool(call) for call in calls]
        if result.get("content") == "":
            del result["content"]
    return result

"""Requests to the Messages API: what they say, their threads, and their one spelling."""

from __future__ import annotations

from typing import Any

from replay.calls import Message, ModelRequest, ToolResult, ToolSpec, ToolUse
from replay.wire.conversation import Role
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


def is_custom(tool: Json) -> bool:
    return kind(tool) in ("", "custom")


def offered(body: Json) -> list[Json]:
    """The request's tools, after the changes that its system messages make."""
    tools, removed = objects(body.get("tools")), set()
    for message in objects(body.get("messages")):
        for block in objects(message.get("content")) if message.get("role") == "system" else ():
            change = as_dict(block.get("tool"))
            definition = as_dict(change.get("definition"))
            name = as_text((definition or change).get("name"))
            if kind(block) == "tool_removal":
                removed.add(name)
            elif kind(block) == "tool_addition":
                removed.discard(name)
                if definition:
                    tools = [*(tool for tool in tools if tool.get("name") != name), definition]
    return [tool for tool in tools if as_text(tool.get("name")) not in removed]


def read(body: Json) -> ModelRequest:
    choice = as_dict(body.get("tool_choice"))
    output = as_dict(as_dict(body.get("output_config")).get("format") or body.get("output_format"))
    tools = offered(body)
    return ModelRequest(
        model=as_text(body.get("model")),
        system=content_text(body.get("system")),
        messages=tuple([_message(message) for message in objects(body.get("messages"))]),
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


def _message(message: Json) -> Message:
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


def is_failure(result: Json) -> bool:
    return result.get("is_error") is True or result.get("status") == "failed"


def expand(body: Json, earlier_body: Json, earlier_content: list[Json]) -> Json:
    # The agent can't help what the server holds, so nothing that would be refused is put there.
    held = [block for block in earlier_content if kind(block) != "text" or as_text(block.get("text")).strip()]
    reply = [{"role": "assistant", "content": held}] if held else []
    return {
        **{key: earlier_body[key] for key in _THREAD_KEEPS if key in earlier_body},
        **body,
        "messages": [*as_list(earlier_body.get("messages")), *reply, *as_list(body.get("messages"))],
        "thread": {"type": "create"},
    }


def normalise_settings(body: Json) -> Json:
    """A thread that is continued keeps its `thread`: until it is expanded, that stands for its history."""
    result = without_defaults(body, _SETTING_DEFAULTS)
    if "system" in result:
        result["system"] = _normalise_content(result["system"])
    if isinstance(tools := result.get("tools"), list):
        result["tools"] = [without_defaults(t, _TOOL_DEFAULTS) if isinstance(t, dict) else t for t in tools]
    return result


def normalise_message(message: Any) -> Any:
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

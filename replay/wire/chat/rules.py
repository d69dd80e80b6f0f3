"""What Chat Completions refuses. A server may put up with any rule, so no check relies on another."""

from __future__ import annotations

from collections.abc import Iterator

from replay.calls import Refusal
from replay.wire.openai_common import check_content, check_field, check_name, wrong_type
from replay.wire.payloads import Json, as_dict, as_list, as_text, kind, objects

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_IN_PLACE_OF_CONTENT = ("tool_calls", "function_call", "refusal", "audio")


def broken(body: Json) -> Iterator[Refusal]:
    yield from check_field(body, "messages", list)
    if body.get("messages") == []:
        yield _empty("messages", "no_messages")
    for number, tool in enumerate(as_list(body.get("tools"))):
        if not isinstance(tool, dict):
            yield wrong_type(f"tools[{number}]", dict)
        elif kind(tool) == "function":
            yield from check_field(tool, "function", dict, f"tools[{number}].")
            yield from check_name(as_dict(tool.get("function")), f"tools[{number}].function.")
    for number, message in enumerate(as_list(body.get("messages"))):
        yield from _message(message, f"messages[{number}]")
    yield from _pairs(objects(body.get("messages")))


def _empty(path: str, rule: str) -> Refusal:
    return Refusal(rule, f"Invalid '{path}': empty array. Expected an array with minimum length 1.")


def _message(message: object, path: str) -> Iterator[Refusal]:
    if not isinstance(message, dict):
        yield wrong_type(path, dict)
        return
    yield from check_field(message, "role", str, f"{path}.")
    role, content = message.get("role"), message.get("content")
    if isinstance(role, str) and role not in _ROLES:
        yield Refusal("unknown_role", f"Invalid value: '{role}'. Supported values are: {', '.join(_ROLES)}.")
    if role == "tool":
        yield from check_field(message, "tool_call_id", str, f"{path}.")
        yield from check_content(content, f"{path}.content", "result_content")
    elif content is not None:
        yield from check_content(content, f"{path}.content", "wrong_type")
    elif role != "function" and not any(message.get(name) for name in _IN_PLACE_OF_CONTENT):
        yield Refusal("empty_message", f"Invalid value for '{path}.content': expected a string, got null.")
    if role == "assistant" and message.get("tool_calls") is not None:
        yield from check_field(message, "tool_calls", list, f"{path}.")
        if message["tool_calls"] == []:
            yield _empty(f"{path}.tool_calls", "empty_tool_calls")
        for number, call in enumerate(as_list(message["tool_calls"])):
            yield from _call(call, f"{path}.tool_calls[{number}]")


def _call(call: object, path: str) -> Iterator[Refusal]:
    if not isinstance(call, dict):
        yield wrong_type(path, dict)
        return
    yield from check_field(call, "id", str, f"{path}.")
    if kind(call) == "function":
        yield from check_field(call, "function", dict, f"{path}.")
        for name in ("name", "arguments"):
            yield from check_field(as_dict(call.get("function")), name, str, f"{path}.function.")


def _pairs(messages: list[Json]) -> Iterator[Refusal]:
    """Each call is answered by the tool messages that come straight after it."""
    asked: dict[str, None] = {}
    waiting: dict[str, None] = {}
    for message in [*messages, {}]:
        if message.get("role") == "tool":
            use_id = as_text(message.get("tool_call_id"))
            if use_id not in asked:
                yield Refusal(
                    "unknown_result_id",
                    "Invalid parameter: messages with role 'tool' must be a response to a preceeding "
                    "message with 'tool_calls'.",
                )
            waiting.pop(use_id, None)
            continue
        if waiting:
            yield Refusal(
                "unanswered_call",
                "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
                "'tool_call_id'. The following tool_call_ids did not have response messages: "
                + ", ".join(waiting),
            )
        calls = objects(message.get("tool_calls")) if message.get("role") == "assistant" else []
        asked = dict.fromkeys([as_text(call.get("id")) for call in calls])
        waiting = dict(asked)

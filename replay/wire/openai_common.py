"""What OpenAI's two APIs share: errors, checks on fields, tool choice, and a flat history."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import Literal

from replay.calls import HttpReply, Message, ModelReply, Refusal, ToolResult, ToolSpec, ToolUse
from replay.wire.dialect import Dialect
from replay.wire.payloads import Json, as_dict, as_text, field_at, json_reply, kind, readable_part

CREATED_AT_S = 1_700_000_000
"""Of every written reply, so that the same faults give the same bytes."""

_NAME = re.compile(r"[a-zA-Z0-9_-]+")
_MOST_NAME_CHARS = 64
_TYPE_WORDS: dict[type, str] = {str: "a string", dict: "an object", list: "an array"}
_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded", 503: "server_is_overloaded"}
_RULE_CODES = {
    "context_too_long": "context_length_exceeded",
    "missing_field": "missing_required_parameter",
    "wrong_type": "invalid_type",
    "billing": "insufficient_quota",
}


class OpenAIDialect(Dialect):
    opaque_keys = ("encrypted_content", "id", "call_id", "tool_call_id", "status")
    own_fields = frozenset(
        (
            *("role", "content", "output", "refusal", "tool_calls", "function_call", "custom"),
            *("id", "name", "namespace", "async", "input", "arguments", "action", "actions", "operation"),
            *("finish_reason", "stop_reason", "incomplete_details", "error"),
            *("tools", "tool_choice", "metadata", "previous_response_id", "conversation"),
        )
    )
    forced_once = True
    billing_status = 429
    layouts = frozenset(("interleaved",))

    def write_refusal(self, refusal: Refusal) -> HttpReply:
        body = self._error(refusal.status, refusal.message)
        body["error"]["param"] = "tools" if refusal.rule == "tool_name" else self.history_key
        body["error"]["code"] = _RULE_CODES.get(refusal.rule)
        if refusal.rule == "billing":
            body["error"] |= {"type": "insufficient_quota", "param": None}
        return json_reply(refusal.status, body)

    def carries_raw(self, use: ToolUse, body: Json) -> bool:
        # A custom tool takes any text, so none is invalid there.
        written = self.write_reply(ModelReply("tools", "", (use,)), {**body, "stream": False}, fresh=str)
        return any(
            (read.raw, read.parameters) == (use.raw or None, readable_part(use.raw or ""))
            for read in self.read_reply(written).tool_uses
        )

    def ping_event(self) -> bytes:
        return b": keep-alive\n\n"

    def _error(self, status: int, message: str) -> Json:
        error_type = "server_error" if status >= 500 else "requests" if status == 429 else None
        return {
            "error": {
                "message": message,
                "type": error_type or "invalid_request_error",
                "param": None,
                "code": _CODES.get(status),
            }
        }


def tool_spec(tool: Json, *, custom: bool = False) -> ToolSpec:
    """A custom tool takes free text, which stands as its one parameter, `input`."""
    schema = as_dict(tool.get("parameters"))
    if custom:
        schema = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
    strict = custom or tool.get("strict") is True
    return ToolSpec(as_text(tool.get("name")), as_text(tool.get("description")), schema, strict)


def custom_use(use_id: str, call: Json, *, interrupted: bool) -> ToolUse:
    return ToolUse(use_id, as_text(call.get("name")), {"input": as_text(call.get("input"))}, cut=interrupted)


def tool_choice(choice: object) -> tuple[Literal["auto", "none", "required"], str | None]:
    """The mode, and the one tool that must be called."""
    if isinstance(choice, dict):
        details = as_dict(choice.get(kind(choice))) or choice
        if name := as_text(details.get("name")):
            return "required", name
        choice = details.get("mode")
    return "required" if choice == "required" else "none" if choice == "none" else "auto", None


def allowed(tools: list[ToolSpec], choice: object) -> tuple[ToolSpec, ...]:
    """The tools that an `allowed_tools` choice leaves."""
    choice = as_dict(choice)
    named = (as_dict(choice.get("allowed_tools")) or choice).get("tools")
    if kind(choice) != "allowed_tools" or not isinstance(named, list):
        return tuple(tools)
    names = {tool_choice(entry)[1] or kind(as_dict(entry)) for entry in named}
    return tuple(tool for tool in tools if tool.name in names)


def output_schema(output_format: object) -> Json | None:
    output_format = as_dict(output_format)
    if kind(output_format) not in ("json_schema", "json_object"):
        return None
    return as_dict((as_dict(output_format.get("json_schema")) or output_format).get("schema"))


def check_field(item: Json, name: str, expected: type, prefix: str = "") -> Iterator[Refusal]:
    if name not in item:
        path = prefix + name
        yield Refusal("missing_field", f"Missing required parameter: '{path}'.", field=field_at(path))
    elif not isinstance(item[name], expected):
        yield wrong_type(prefix + name, expected)


def wrong_type(path: str, expected: type) -> Refusal:
    message = f"Invalid type for '{path}': expected {_TYPE_WORDS[expected]}."
    return Refusal("wrong_type", message, field=field_at(path))


def check_content(content: object, path: str, rule: str) -> Iterator[Refusal]:
    """Text, or a list of parts that each say what they are."""
    if isinstance(content, str):
        return
    if not isinstance(content, list) or not all(isinstance(part, dict) and kind(part) for part in content):
        message = f"Invalid type for '{path}': expected one of a string or array of objects."
        yield Refusal(rule, message, field=field_at(path))


def check_name(function: Json, prefix: str) -> Iterator[Refusal]:
    yield from check_field(function, "name", str, prefix)
    if not isinstance(name := function.get("name"), str):
        return
    if len(name) > _MOST_NAME_CHARS:
        problem = f"string too long. Expected a string with maximum length {_MOST_NAME_CHARS}."
        yield Refusal("tool_name", f"Invalid '{prefix}name': {problem}")
    if not _NAME.fullmatch(name):
        problem = "string does not match pattern. Expected a string that matches the pattern"
        yield Refusal("tool_name", f"Invalid '{prefix}name': {problem} '^[a-zA-Z0-9_-]+$'.")


def check_choice(body: Json, offered: Collection[str]) -> Iterator[Refusal]:
    mode, forced = tool_choice(body.get("tool_choice"))
    if mode == "required" and not body.get("tools"):
        yield choice_without_tools("tool_choice")
    elif forced and forced not in offered and kind(as_dict(body["tool_choice"])) == "function":
        yield Refusal("unknown_forced_tool", f"Tool choice '{forced}' not found in 'tools' parameter.")


def choice_without_tools(name: str) -> Refusal:
    message = f"Invalid value for '{name}': '{name}' is only allowed when 'tools' are specified."
    return Refusal("choice_without_tools", message)


def check_call_id(call_id: object, path: str, most_chars: int) -> Iterator[Refusal]:
    if isinstance(call_id, str) and len(call_id) > most_chars:
        problem = f"string too long. Expected a string with maximum length {most_chars}."
        yield Refusal("call_id", f"Invalid '{path}': {problem}")


class Conversation:
    """Gathers a flat list of items into messages: a reply with its uses, then their results together."""

    def __init__(self) -> None:
        self._system: list[str] = []
        self._messages: list[Message] = []
        self._results: list[ToolResult] = []
        self._parts: list[Message] = []

    def add(self, message: Message) -> None:
        self._close()
        if message.role == "system" and not self._messages and not message.has_media:
            self._system.append(message.text)
        else:
            self._messages.append(message)

    def add_part(self, part: Message) -> None:
        """Parts in a row are one message of the assistant."""
        if self._results:
            self._close()
        self._parts.append(part)

    def add_result(self, result: ToolResult) -> None:
        if self._parts:
            self._close()
        self._results.append(result)

    def system(self) -> str:
        """The system messages that open the conversation."""
        return "\n".join(self._system)

    def messages(self) -> tuple[Message, ...]:
        self._close()
        return tuple(self._messages)

    def _close(self) -> None:
        if self._results:
            self._messages.append(Message("user", tool_results=tuple(self._results)))
            self._results = []
        if parts := self._parts:
            text = "".join([part.text for part in parts])
            uses = tuple([use for part in parts for use in part.tool_uses])
            self._messages.append(Message("assistant", text, uses, (), any(part.has_media for part in parts)))
            self._parts = []

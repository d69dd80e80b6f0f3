"""What the Messages API refuses. The messages are its own, where they are known.

A server may put up with any rule, so no check relies on another.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from replay.calls import Refusal
from replay.wire.dialect import Earlier
from replay.wire.messages import turns
from replay.wire.messages.requests import is_custom, is_failure
from replay.wire.payloads import Json, as_dict, as_list, as_text, field_at, kind, objects

_TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]+")
_MOST_NAME_CHARS = 128
_MOST_MESSAGES = 100_000
_LEAST_THINKING_TOKENS = 1024
_REQUIRED: dict[str, tuple[tuple[str, type], ...]] = {
    "text": (("text", str),),
    "tool_use": (("id", str), ("name", str), ("input", dict)),
    "tool_result": (("tool_use_id", str),),
    "thinking": (("thinking", str), ("signature", str)),
    "redacted_thinking": (("data", str),),
}
_TYPE_WORDS = {str: "string", dict: "dictionary", list: "list", int: "integer"}


def broken(body: Json, earlier: Earlier, may_be_paused: bool) -> Iterator[Refusal]:
    yield from _settings(body)
    yield from _tools(as_list(body.get("tools")))
    messages = as_list(body.get("messages"))
    for number, message in enumerate(messages):
        yield from _message(message, f"messages.{number}", is_last=number == len(messages) - 1)
    yield from turns.broken(body, earlier, may_be_paused)


def _field(item: Json, name: str, expected: type, prefix: str = "") -> Iterator[Refusal]:
    if name not in item:
        yield Refusal("missing_field", f"{prefix}{name}: Field required", field=field_at(prefix + name))
    elif not isinstance(item[name], expected):
        yield _wrong_type(prefix + name, expected)


def _wrong_type(path: str, expected: type) -> Refusal:
    message = f"{path}: Input should be a valid {_TYPE_WORDS[expected]}"
    return Refusal("wrong_type", message, field=field_at(path))


def _settings(body: Json) -> Iterator[Refusal]:
    if "anthropic_version" not in body:  # Cloud platforms take the model from the URL.
        yield from _field(body, "model", str)
    if body.get("max_tokens") is None:
        yield Refusal("missing_field", "max_tokens: Field required", field="max_tokens")
    yield from _field(body, "messages", list)
    if body.get("messages") == []:
        yield Refusal("no_messages", "messages: at least one message is required")
    if len(as_list(body.get("messages"))) > _MOST_MESSAGES:
        yield Refusal("too_many_messages", f"messages: at most {_MOST_MESSAGES} are allowed", malformed=False)
    budget, most = as_dict(body.get("thinking")).get("budget_tokens"), body.get("max_tokens")
    if isinstance(budget, int) and budget < _LEAST_THINKING_TOKENS:
        limit = f"Input should be greater than or equal to {_LEAST_THINKING_TOKENS}"
        yield Refusal("thinking_budget", f"thinking.enabled.budget_tokens: {limit}")
    # With tools, a beta header that isn't seen here lets the budget span several turns.
    if isinstance(budget, int) and isinstance(most, int) and budget >= most and not body.get("tools"):
        yield Refusal("thinking_budget", "`max_tokens` must be greater than `thinking.budget_tokens`.")


def _tools(tools: list[object]) -> Iterator[Refusal]:
    names = set()
    for number, tool in enumerate(tools):
        if not isinstance(tool, dict):
            yield _wrong_type(f"tools.{number}", dict)
        elif is_custom(tool):
            prefix = f"tools.{number}.custom."
            yield from _field(tool, "name", str, prefix)
            yield from _field(tool, "input_schema", dict, prefix)
            if not isinstance(name := tool.get("name"), str):
                continue
            if len(name) > _MOST_NAME_CHARS:
                yield Refusal("tool_name", f"{prefix}name: String should have at most 128 characters")
            if not _TOOL_NAME.fullmatch(name):
                pattern = "'^[a-zA-Z0-9_-]{1,128}$'"
                yield Refusal("tool_name", f"{prefix}name: String should match pattern {pattern}")
            if name in names:
                yield Refusal("duplicate_tool", "tools: Tool names must be unique.")
            names.add(name)


def _message(message: object, path: str, *, is_last: bool) -> Iterator[Refusal]:
    if not isinstance(message, dict):
        yield _wrong_type(path, dict)
        return
    yield from _field(message, "role", str, f"{path}.")
    role, content = message.get("role"), message.get("content")
    if isinstance(role, str) and role not in ("user", "assistant", "system"):
        yield Refusal(
            "unknown_role", f'messages: Unexpected role "{role}". Allowed roles are "user" or "assistant"'
        )
    if role == "system":
        return  # It may carry settings in place of content.
    may_be_empty = is_last and role == "assistant"
    if not isinstance(content, str):
        yield from _field(message, "content", list, f"{path}.")
    if not content and not may_be_empty:
        rule = "all messages must have non-empty content except for the optional final assistant message"
        yield Refusal("empty_message", f"{path}: {rule}")
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else as_list(content)
    for number, block in enumerate(blocks):
        yield from _block(block, f"{path}.content.{number}")
        if kind(as_dict(block)) == "tool_result":
            yield from _result(block, f"{path}.content.{number}.tool_result")
    if not may_be_empty:
        yield from _blank_text(objects(blocks), as_text(role))


def _block(block: object, path: str) -> Iterator[Refusal]:
    if not isinstance(block, dict):
        yield _wrong_type(path, dict)
        return
    yield from _field(block, "type", str, f"{path}.")
    for name, expected in _REQUIRED.get(kind(block), ()):
        yield from _field(block, name, expected, f"{path}.{block['type']}.")


def _blank_text(blocks: list[Json], role: str) -> Iterator[Refusal]:
    texts = [
        block["text"] for block in blocks if kind(block) == "text" and isinstance(block.get("text"), str)
    ]
    if "" in texts:
        yield Refusal("empty_text", "messages: text content blocks must be non-empty")
    blank = [text.isspace() for text in texts]
    # The model itself puts blank blocks between cited passages, and they may be sent back.
    if any(blank) and (role != "assistant" or all(blank)):
        yield Refusal("blank_text", "messages: text content blocks must contain non-whitespace text")


def _result(result: Json, path: str) -> Iterator[Refusal]:
    content = result.get("content")
    if content is not None and not isinstance(content, str | list):
        yield Refusal(
            "result_content", f"{path}.content: Input should be a valid string or a list of content blocks"
        )
    for number, block in enumerate(as_list(content)):
        for refusal in _block(block, f"{path}.content.{number}"):
            yield Refusal("result_content", refusal.message)
    if result.get("is_error") is True and result.get("status") is not None:
        yield Refusal("status_with_is_error", f"{path}: `status` and `is_error` cannot be sent together")
    if is_failure(result):
        if any(kind(block) != "text" for block in objects(content)):
            yield Refusal(
                "error_result_media", f"{path}: all content must be type `text` if `is_error` is true"
            )
        if not (
            content if isinstance(content, str) else any(block.get("text") for block in objects(content))
        ):
            yield Refusal("empty_error_result", f"{path}: content cannot be empty if `is_error` is true")

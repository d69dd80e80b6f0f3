"""What the Messages API refuses, in its own words where they are known.

A server may put up with any rule, so no check relies on another.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from replay.calls import ModelReply, Refusal
from replay.wire.dialect import Earlier
from replay.wire.payloads import Json, as_dict, as_list, as_text, field_at, has_lone_surrogate, kind, objects

_TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]+")
_MOST_NAME_CHARS = 128
_MOST_MESSAGES = 100_000
_LEAST_THINKING_TOKENS = 1024
_MOST_CACHE_MARKS = 4
_IN_A_RESULT = ("text", "image", "search_result", "document", "tool_reference", "browser_state")
THINKING_WHILE_FORCED = Refusal(
    "forced_tool_choice", "Thinking may not be enabled when tool_choice forces tool use."
)
_REQUIRED: dict[str, tuple[tuple[str, type], ...]] = {
    "text": (("text", str),),
    "tool_use": (("id", str), ("name", str), ("input", dict)),
    "tool_result": (("tool_use_id", str),),
    "thinking": (("thinking", str), ("signature", str)),
    "redacted_thinking": (("data", str),),
}
_TYPE_WORDS = {str: "string", dict: "dictionary", list: "list", int: "integer"}


THINKING = ("thinking", "redacted_thinking")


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


def is_failure(result: Json) -> bool:
    return result.get("is_error") is True or result.get("status") == "failed"


def own_native(reply: ModelReply | None) -> Json:
    """The reply's whole message; empty if it has none in this dialect."""
    native = as_dict(reply.native) if reply else {}
    return native if isinstance(native.get("content"), list) else {}


def is_signed(block: Json) -> bool:
    return kind(block) in THINKING and bool(block.get("signature") or block.get("data"))


# Fields


def broken(body: Json, earlier: Earlier, may_be_paused: bool) -> Iterator[Refusal]:
    yield from _settings(body)
    yield from _tools(as_list(body.get("tools")))
    messages = as_list(body.get("messages"))
    for number, message in enumerate(messages):
        yield from _message(message, f"messages.{number}", is_last=number == len(messages) - 1)
    yield from _order(body, earlier, may_be_paused)
    yield from _choice(body)
    yield from too_many_marks(sum(map(_marks, (body, *_listed_blocks(body)))))
    if has_lone_surrogate(body):
        yield Refusal("lone_surrogate", "The request body is not valid JSON: no low surrogate in string")


def _listed_blocks(body: Json) -> Iterator[Json]:
    yield from (*objects(body.get("tools")), *objects(body.get("system")))
    for message in objects(body.get("messages")):
        yield from objects(message.get("content"))


def _marks(block: Json) -> int:
    return sum(bool(each.get("cache_control")) for each in (block, *objects(block.get("content"))))


def too_many_marks(count: int) -> Iterator[Refusal]:
    if count > _MOST_CACHE_MARKS:
        message = (
            f"A maximum of {_MOST_CACHE_MARKS} blocks with cache_control may be provided. Found {count}."
        )
        yield Refusal("too_many_cache_marks", message)


def _choice(body: Json) -> Iterator[Refusal]:
    choice = as_dict(body.get("tool_choice"))
    if kind(choice) not in ("any", "tool"):
        return
    if kind(as_dict(body.get("thinking"))) == "enabled":
        yield THINKING_WHILE_FORCED
    if body.get("mcp_servers"):
        return
    if not (tools := offered(body)):
        yield Refusal("choice_without_tools", "tool_choice may only be specified while providing tools")
    elif kind(choice) == "tool" and all(
        tool.get("name", choice.get("name")) != choice.get("name") for tool in tools
    ):
        yield Refusal("unknown_forced_tool", f"Tool '{choice.get('name')}' not found in provided tools")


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
    if any(block.get("text") == "" for block in objects(body.get("system"))):
        yield Refusal("empty_text", "system: text content blocks must be non-empty")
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
    if (
        kind(block) == "tool_use"
        and isinstance(block.get("id"), str)
        and not _TOOL_NAME.fullmatch(block["id"])
    ):
        yield Refusal("call_id", f"{path}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'")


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
        if (its_type := kind(as_dict(block))) and its_type not in _IN_A_RESULT:
            problem = (
                f"Input tag '{its_type}' does not match any of the expected tags: {', '.join(_IN_A_RESULT)}"
            )
            yield Refusal("result_block", f"{path}.content.{number}: {problem}")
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


# The order of a history

_CLAUDE = re.compile(r"claude-[a-z]+-(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)")
_FIRST_WITHOUT_PREFILL = (4, 6)


class _Placed(NamedTuple):
    message_number: int
    block_number: int
    block: Json

    @property
    def id(self) -> str:
        return as_text(self.block.get("id"))

    @property
    def path(self) -> str:
        return f"messages.{self.message_number}.content.{self.block_number}"


class _Turn(NamedTuple):
    """Messages in a row with one role, which the API merges."""

    role: str
    blocks: list[_Placed]

    def of_type(self, *types: str) -> list[_Placed]:
        return [placed for placed in self.blocks if kind(placed.block) in types]


def _order(body: Json, earlier: Earlier, may_be_paused: bool) -> Iterator[Refusal]:
    messages = [as_dict(message) for message in as_list(body.get("messages"))]
    turns = _merge(messages)
    yield from _pairs(turns, body, earlier)
    if latest := next((turn for turn in reversed(turns) if turn.role == "assistant"), None):
        yield from _thinking(latest, body, earlier)
        if messages[-1].get("role") == "assistant" and not may_be_paused:
            yield from _prefill(latest, body)
            if latest.blocks and as_text(latest.blocks[-1].block.get("text"))[-1:].isspace():
                yield Refusal(
                    "trailing_space", "messages: final assistant content cannot end with trailing whitespace"
                )


def _merge(messages: list[Json]) -> list[_Turn]:
    turns: list[_Turn] = []
    for number, message in enumerate(messages):
        role, content = as_text(message.get("role")), message.get("content")
        if role == "system":
            continue
        if not turns or turns[-1].role != role:
            turns.append(_Turn(role, []))
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else as_list(content)
        turns[-1].blocks.extend(
            [_Placed(number, place, as_dict(block)) for place, block in enumerate(blocks)]
        )
    return turns


def _pairs(turns: list[_Turn], body: Json, earlier: Earlier) -> Iterator[Refusal]:
    """Each use is answered once, at the start of the next turn."""
    seen: set[str] = set()
    running: set[str] = set()
    asked: dict[str, int] = {}
    for turn in turns:
        for placed in turn.of_type("tool_result" if turn.role == "assistant" else "tool_use"):
            problem = f"`{placed.block['type']}` blocks cannot be in `{turn.role}` messages"
            yield Refusal("wrong_role", f"{placed.path}: {problem}")
        if turn.role == "user":
            yield from _results(turn, asked, running, body)
            asked = {}
        for placed in turn.of_type("tool_use"):
            if placed.id in seen:
                yield Refusal("duplicate_call_id", f"{placed.path}: `tool_use` ids must be unique")
            seen.add(placed.id)
            asked[placed.id] = placed.message_number
    if asked and not body.get("resumption"):
        reply = earlier(next(iter(asked)))
        if reply is None or reply.ending != "pause":
            yield _unanswered("unanswered_call", asked)


def _results(turn: _Turn, asked: dict[str, int], running: set[str], body: Json) -> Iterator[Refusal]:
    waiting = dict(asked)
    late: dict[str, int] = {}
    after_text = False
    for placed in turn.blocks:
        after_text = after_text or kind(placed.block) == "text"
        if kind(placed.block) != "tool_result":
            continue
        use_id = as_text(placed.block.get("tool_use_id"))
        if use_id in waiting:
            number = waiting.pop(use_id)
            if after_text:
                late[use_id] = number
        elif use_id not in running:
            yield _unexpected(placed, use_id, again=use_id in asked)
        running.discard(use_id)
        if placed.block.get("status") == "running":
            running.add(use_id)
            if not any(kind(tool).startswith("wait_") for tool in offered(body)):
                yield Refusal(
                    "running_without_wait", f"{placed.path}: a `running` result needs the wait tool"
                )
    if waiting:
        yield _unanswered("unanswered_call", waiting)
    if late:
        yield _unanswered("result_after_text", late)


def _unexpected(placed: _Placed, use_id: str, *, again: bool) -> Refusal:
    if again:
        return Refusal(
            "duplicate_result",
            f"{placed.path}: each tool_use must have a single result. "
            f"Found multiple `tool_result` blocks with id: {use_id}",
        )
    return Refusal(
        "unknown_result_id",
        f"{placed.path}: unexpected `tool_use_id` found in `tool_result` blocks: {use_id}. "
        "Each `tool_result` block must have a corresponding `tool_use` block in the previous message.",
    )


def _unanswered(rule: str, uses: dict[str, int]) -> Refusal:
    return Refusal(
        rule,
        f"messages.{min(uses.values())}: `tool_use` ids were found without `tool_result` blocks immediately "
        f"after: {', '.join(uses)}. Each `tool_use` block must have a corresponding `tool_result` block "
        "in the next message.",
    )


def _thinking(turn: _Turn, body: Json, earlier: Earlier) -> Iterator[Refusal]:
    """Signed thinking comes back whole, and in its place among the uses."""
    uses, thoughts = turn.of_type("tool_use"), turn.of_type(*THINKING)
    # Only a fixed budget demands thinking. Otherwise a turn with none at all is taken as it is.
    if not uses or not (thoughts or kind(as_dict(body.get("thinking"))) == "enabled"):
        return
    use_ids = {placed.id for placed in uses}
    given = objects(own_native(earlier(uses[-1].id)).get("content"))
    if not any(map(is_signed, given)):
        return
    # Uses may be left out or sorted, so each counts only as "a use came here".
    expected = [b for b in given if kind(b) in THINKING or as_text(b.get("id")) in use_ids]
    sent = (_order_key(placed.block) for placed in turn.of_type("tool_use", *THINKING))
    if not all(_order_key(block) in sent for block in expected):
        yield Refusal(
            "edited_thinking",
            f"{(thoughts or turn.blocks)[0].path}: `thinking` or `redacted_thinking` blocks in the latest "
            "assistant message cannot be modified. These blocks must remain as they were in the original "
            "response.",
        )


def _order_key(block: Json) -> tuple[str, ...]:
    if kind(block) == "tool_use":
        return ()
    return tuple(as_text(block.get(name)) for name in ("type", "signature", "thinking", "data"))


def _prefill(turn: _Turn, body: Json) -> Iterator[Refusal]:
    version = _CLAUDE.search(as_text(body.get("model")))
    if not version or (int(version[1]), int(version[2] or 0)) < _FIRST_WITHOUT_PREFILL:
        return
    only_text = len(turn.of_type("text")) == len(turn.blocks)
    if only_text and any(placed.block.get("text") for placed in turn.blocks) and not body.get("resumption"):
        yield Refusal(
            "prefill",
            "This model does not support assistant message prefill. "
            "The conversation must end with a user message.",
        )

"""What the Messages API demands of the order of a history."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from replay.calls import Refusal
from replay.wire.dialect import Earlier
from replay.wire.messages.requests import offered
from replay.wire.messages.writing import THINKING, is_signed, own_native
from replay.wire.payloads import Json, as_dict, as_list, as_text, kind, objects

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


def broken(body: Json, earlier: Earlier, may_be_paused: bool) -> Iterator[Refusal]:
    messages = [as_dict(message) for message in as_list(body.get("messages"))]
    turns = _merge(messages)
    yield from _pairs(turns, body, earlier)
    if latest := next((turn for turn in reversed(turns) if turn.role == "assistant"), None):
        yield from _thinking(latest, body, earlier)
        if messages[-1].get("role") == "assistant" and not may_be_paused:
            yield from _prefill(latest, body)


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

"""Go on with the recording, whatever the tools said."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from replay.calls import Message, ModelReply, ModelRequest, ToolUse
from replay.standin.giving_up import give_up, parsed_json
from replay.standin.situation import Answer, Situation

_OPENING_CHARS = 80


def follow(situation: Situation) -> Answer:
    """The first reply of this turn that the history doesn't hold yet, and that this request allows."""
    script = situation.script
    turn = this_turn(situation)
    ahead = range(max(turn.start, _position(situation, turn)), turn.stop)
    # With the turn played out, its answer is all that is left to say.
    again = [index for index in turn[-1:] if not script[index].tool_uses]
    for index in _likest_first((*ahead, *again), situation):
        if reply := _as_allowed(script[index], situation):
            return Answer(reply, index)
    return give_up(situation)


def _likest_first(indexes: Sequence[int], situation: Situation) -> Iterator[int]:
    """A router, a sub-agent and a summariser each have a prompt of their own, and expect their own reply."""
    if situation.script_request and indexes[1:]:
        purpose = purpose_of(situation.request)
        yield from (index for index in indexes if purpose_of(situation.script_request(index)) == purpose)
    yield from indexes


def purpose_of(request: ModelRequest) -> str:
    opening = request.system or next((message.text for message in request.messages), "")
    return "".join(filter(str.isalpha, opening[:_OPENING_CHARS]))[: _OPENING_CHARS // 4]


def this_turn(situation: Situation) -> range:
    turns = situation.script_turns
    if len(turns) != len(situation.script) or not any(turns):
        return range(len(situation.script))
    indexes = [index for index, turn in enumerate(turns) if turn == situation.turn]
    return range(indexes[0], indexes[-1] + 1) if indexes else range(0)


def _position(situation: Situation, turn: range) -> int:
    """Just past the latest reply that was given. Agents trim old messages, so gaps before it mean nothing."""
    script, messages = situation.script, situation.request.messages
    by_id: dict[str, list[int]] = {key: [index] for key, index in situation.followed.items()}
    for index, reply in enumerate(script[: turn.stop]):
        for use in reply.tool_uses:
            by_id.setdefault(use.id, []).append(index)
    asked_at = max((at for at, message in enumerate(messages) if _is_question(message)), default=-1)
    position = 0
    for at, message in enumerate(messages):
        if message.role == "assistant":
            position = max(position, turn.start) if at > asked_at else position
            position = max(position, _index_of(message, script[: turn.stop], by_id, position) + 1)
    if position > turn.start:
        return position

    # Nothing of this turn is held. Either the agent began again, or it keeps less than it was given.
    given = [index for key in situation.outcomes for index in by_id.get(key, ())[:1] if index in turn]
    if not any(message.role == "assistant" for message in messages[asked_at + 1 :]):
        told = "\n".join(message.text for message in messages)
        given = [index for index in given if any(use.name in told for use in script[index].tool_uses)]
    return max(given, default=position - 1) + 1


def _is_question(message: Message) -> bool:
    return message.role == "user" and not message.tool_results


def _index_of(
    message: Message, script: Sequence[ModelReply], by_id: dict[str, list[int]], position: int
) -> int:
    """Which script reply this message is; -1 if none."""
    if not message.tool_uses:
        text = message.text.strip()
        same = (at for at in range(position, len(script)) if text and script[at].text.strip() == text)
        return next((at for at in same if not script[at].tool_uses), -1)
    # Some servers number their calls anew in each reply, so an id may stand for several.
    indexes = sorted(index for use in message.tool_uses for index in by_id.get(use.id, ()))
    if indexes:
        return next((index for index in indexes if index >= position), indexes[-1])
    expected = next((at for at in range(position, len(script)) if script[at].tool_uses), -1)
    if expected >= 0 and all(_is_among(use, message.tool_uses) for use in script[expected].tool_uses):
        return expected
    return -1


def _is_among(use: ToolUse, others: Sequence[ToolUse]) -> bool:
    return any(
        use.name == other.name and use.parameters == other.parameters and not other.cut for other in others
    )


def _as_allowed(reply: ModelReply, situation: Situation) -> ModelReply | None:
    request = situation.request
    if not reply.tool_uses:
        if request.forced_tool or request.tool_choice == "required":
            return None
        if request.output_schema is not None and not _fits(reply.text, request.output_schema):
            return None
        held = any(message.text == reply.text for message in request.messages if message.role == "assistant")
        return replace(reply, native=None) if held else reply
    uses = allowed_uses(reply.tool_uses, situation)
    if not uses:
        return None
    held_ids = {use.id for message in request.messages for use in message.tool_uses}
    if any(use.id in held_ids for use in uses):
        # Its thinking and reasoning items have ids and signatures too, which can't be sent twice.
        return replace(reply, tool_uses=tuple(replace(use, id="") for use in uses), native=None)
    return reply if len(uses) == len(reply.tool_uses) else replace(reply, tool_uses=uses, native=None)


def _fits(text: str, schema: dict[str, object]) -> bool:
    """Enough to tell the answer from another request's, in an agent that makes several kinds."""
    value, required = parsed_json(text), schema.get("required")
    if isinstance(value, dict) and isinstance(required, list):
        return all(name in value for name in required)
    return value is not None


def allowed_uses(uses: Sequence[ToolUse], situation: Situation) -> tuple[ToolUse, ...]:
    request = situation.request
    if request.tool_choice == "none":
        return ()
    kept = tuple(
        use for use in uses if use.name in situation.callable and request.forced_tool in (None, use.name)
    )
    return kept if request.parallel_tools else kept[:1]

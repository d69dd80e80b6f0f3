"""Ask again for what failed or found nothing, with the same arguments or with new ones."""

from __future__ import annotations

from replay.calls import ModelReply, ToolResult, ToolUse, schemas
from replay.calls.model import mentions
from replay.calls.results import is_empty, looks_failed
from replay.standin.following import allowed_uses, follow
from replay.standin.situation import Answer, Situation, Told


def retry(situation: Situation) -> Answer:
    return _ask([ToolUse("", use.name, use.parameters) for use in _disappointments(situation)], situation)


def rephrase(situation: Situation) -> Answer:
    uses: list[ToolUse] = []
    for use in _disappointments(situation):
        uses.append(ToolUse("", use.name, _new_arguments(use, situation, uses)))
    return _ask(uses, situation)


def _ask(uses: list[ToolUse], situation: Situation) -> Answer:
    allowed = tuple(filter(situation.allows, uses))
    return Answer(ModelReply("tools", tool_uses=allowed)) if allowed else follow(situation)


def _disappointments(situation: Situation) -> tuple[ToolUse, ...]:
    """The calls of the model's last reply that did not give it what it wanted."""
    # With extra calls retried on every turn, an agent that is bounded would still pass the limits.
    widest = max((len(reply.tool_uses) for reply in situation.script), default=0)
    # A model takes a denial for an answer, the second time at the latest.
    again = ("failed", "empty", "denied") if situation.move == 0 else ("failed", "empty")
    uses = [use for use, result in _last_calls(situation, widest) if _told(use, result, situation) in again]
    uses = list({(use.name, repr(use.parameters)): use for use in uses}.values())
    return allowed_uses(uses, situation)[: widest or None]


def _last_calls(situation: Situation, widest: int) -> list[tuple[ToolUse, ToolResult | None]]:
    messages = situation.request.messages
    if widest and not any(message.tool_uses for message in messages):
        # Some frameworks tell the model of its calls in text.
        latest = {(use.name, repr(use.parameters)): use for use in situation.said()[-widest:]}
        told = "\n".join(message.text for message in messages[1:][-2:])
        return [(use, None) for use in latest.values() if mentions(told, use.name)]
    results: dict[str, ToolResult] = {}
    for message in reversed(messages):
        if message.role == "assistant":
            return [(use, results.get(use.id)) for use in message.tool_uses]
        results.update((result.id, result) for result in message.tool_results)
    return []


def _told(use: ToolUse, result: ToolResult | None, situation: Situation) -> Told:
    if use.id in situation.outcomes:
        return situation.outcomes[use.id]
    if result is None or result.has_media:
        return "ok"
    if result.is_error or looks_failed(result.text):
        # The tool was not seen to run, so the agent itself turned the call down.
        return "denied"
    return "empty" if is_empty(result.text) else "ok"


def _new_arguments(use: ToolUse, situation: Situation, chosen: list[ToolUse]) -> dict[str, object]:
    """Variations of the recorded call, since the failed one may have broken the schema."""
    request = situation.request
    schema = next((tool.schema for tool in request.tools if tool.name == use.name), {})
    recorded = [
        old.parameters for reply in situation.script for old in reply.tool_uses if old.name == use.name
    ]
    base = use.parameters if use.parameters in recorded or not recorded else recorded[0]
    held = [old for message in request.messages for old in message.tool_uses]
    tried = [old.parameters for old in (*held, *chosen) if old.name == use.name]
    for count in range(situation.move + 1, situation.move + len(tried) + 2):
        arguments = schemas.other_arguments(base, schema, count)
        if arguments not in tried:
            return arguments
    return base

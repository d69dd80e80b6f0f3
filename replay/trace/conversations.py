"""Which conversation each model call belongs to, where several agents share a run. The traffic alone tells.

A request goes on with the conversation whose reply it holds. One that holds no reply goes on with a
conversation that opened the same way, as a retry or a fallback does. Any other opens a new one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from replay.calls import Message, ModelReply, ModelRequest, Site
from replay.trace.events import ModelCall


def numbered(calls: Sequence[ModelCall]) -> dict[ModelCall, int]:
    """From 1, in the order in which the conversations opened."""
    by_site: dict[Site, int] = {}
    by_reply: dict[object, int] = {}
    openings: list[tuple[str, str]] = []
    for call in calls:
        if call.address not in by_site:
            request = call.request
            spoken = (message for message in reversed(request.messages) if message.role == "assistant")
            number = next((by_reply[key] for each in spoken for key in _keys(each) if key in by_reply), None)
            by_site[call.address] = number or _by_opening(_opening(request), openings)
        by_reply.update(dict.fromkeys(_keys(call.reply), by_site[call.address]))
    return {call: by_site[call.address] for call in calls}


def _keys(said: Message | ModelReply) -> Iterator[object]:
    yield from ((use.id, use.name) for use in said.tool_uses)
    if said.text.strip() and not said.tool_uses:
        yield said.text.strip()


def _opening(request: ModelRequest) -> tuple[str, str]:
    return request.system, next((message.text for message in request.messages if message.role == "user"), "")


def _by_opening(opening: tuple[str, str], openings: list[tuple[str, str]]) -> int:
    """An agent that keeps its history in the prompt adds lines to its first message."""
    system, text = opening
    for number, (known_system, known_text) in enumerate(openings, 1):
        if system == known_system and (text == known_text or text.startswith(f"{known_text.rstrip()}\n")):
            return number
    openings.append(opening)
    return len(openings)

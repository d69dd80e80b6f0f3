"""Tells the conversations in a capture apart, and picks the one that was asked for."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from replay.calls import Message, ToolResult
from replay.replies.script import Cue, Unusable

_LISTED = 10
_SHORTEST_ID = 6


@dataclass(frozen=True, slots=True)
class Heard:
    """One call of the model in a capture."""

    cue: Cue
    messages: Sequence[Message]
    conversation: str = ""
    """The id that the capture gives its conversation."""
    trace: str = ""


def chosen(heard: Sequence[Heard], choice: str, file: str) -> list[Cue]:
    """`choice` is what followed # in the path: numbers or ids with commas between them, or `all`."""
    groups = _conversations(heard)
    if choice == "all" or (not choice and len(groups) == 1):
        return _with_results(heard)
    picked: set[Cue] = set()
    for word in map(str.strip, choice.split(",")):
        found = [group for number, group in enumerate(groups, 1) if _is_named(group, number, word)]
        if not found:
            problem = f"has no conversation {word!r}" if choice else f"holds {len(groups)} conversations"
            raise Unusable(
                f"{problem}. Choose one by its number or id, as in replies={file + '#1'!r}. If one run made "
                f"several, give #1,2 or #all.\n{_listing(groups)}"
            )
        picked.update(call.cue for group in found for call in group)
    return _with_results([call for call in heard if call.cue in picked])


def _with_results(heard: Sequence[Heard]) -> list[Cue]:
    """A call's result is in the next request that brings one under its id. Some servers reuse ids."""
    later: dict[str, ToolResult] = {}
    cues = []
    for call in reversed(heard):
        uses = call.cue.reply.tool_uses
        found = {at: later.pop(use.id) for at, use in enumerate(uses) if use.id in later}
        cues.append(replace(call.cue, results={**found, **call.cue.results}))
        later.update((result.id, result) for message in call.messages for result in message.tool_results)
    return cues[::-1]


def _is_named(group: list[Heard], number: int, word: str) -> bool:
    ids = {id for call in group for id in (call.conversation, call.trace) if id}
    return word in {str(number), *ids} or (len(word) >= _SHORTEST_ID and any(i.startswith(word) for i in ids))


def _conversations(heard: Sequence[Heard]) -> list[list[Heard]]:
    """A call belongs with one whose id it shares, whose reply it sends back, or whose failure it retries."""
    parents = list(range(len(heard)))
    latest: dict[Hashable, int] = {}

    def root(at: int) -> int:
        while parents[at] != at:
            parents[at] = parents[parents[at]]
            at = parents[at]
        return at

    for at, call in enumerate(heard):
        for link in _follows(call):
            if link in latest:
                parents[root(at)] = root(latest[link])
        latest.pop(("failed", call.cue.question), None)
        latest.update(dict.fromkeys(_leaves(call), at))
    groups: dict[int, list[Heard]] = {}
    for at, call in enumerate(heard):
        groups.setdefault(root(at), []).append(call)
    return list(groups.values())


def _follows(call: Heard) -> Iterator[Hashable]:
    if id := call.conversation or call.trace:
        yield id
    if call.conversation:
        return
    yield "failed", call.cue.question
    if last := next((message for message in reversed(call.messages) if message.role == "assistant"), None):
        yield _opening(call), last.tool_uses[-1].id if last.tool_uses else last.text.strip()


def _leaves(call: Heard) -> Iterator[Hashable]:
    reply = call.cue.reply
    yield from filter(None, (call.conversation, call.trace))
    if reply.ending == "error":
        yield "failed", call.cue.question
    else:
        yield _opening(call), reply.tool_uses[-1].id if reply.tool_uses else reply.text.strip()


def _opening(call: Heard) -> str:
    return call.cue.question.opening if call.cue.question else ""


def _listing(groups: list[list[Heard]]) -> str:
    lines = []
    for number, (first, *rest) in enumerate(groups[:_LISTED], 1):
        id = first.conversation or first.trace
        calls = f"{len(rest) + 1} calls" if rest else "1 call"
        lines.append(f"  #{number}: {calls}, {' '.join(_opening(first).split())[:60]!r}{id and f' ({id})'}")
    return "\n".join([*lines, *([f"  and {len(groups) - _LISTED} more"] if groups[_LISTED:] else [])])

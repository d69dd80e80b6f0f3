"""Puts a run's events in the order that the model asked, with the tools known only from its traffic."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from replay.calls import ModelRequest, Outcome, Raised, Returned, Site, ToolResult, ToolUse
from replay.calls.results import parse_text
from replay.trace.events import Event, ModelCall, ToolCall, Turn

_MOST_READS = 48
"""A request costs as much as its history, so a long run reads only so many, evenly spread."""


class ToolError(Exception):
    """What the model was told about a tool that is not listed, in a result marked as an error."""


@dataclass(eq=False, slots=True)
class AskedUse:
    """The model asked for a tool, and no listed tool ran for it."""

    call: ModelCall
    position: int
    """Among the reply's tool uses."""
    use: ToolUse
    result: ToolResult | None = None


def in_order_asked(events: Sequence[Event], listed: Collection[str]) -> list[Event]:
    """Every event, and a `ToolCall` for each use of a tool that is not listed."""
    asks = [ask for ask in open_asks(events) if ask.use.name not in listed]
    derived = _unlisted_calls(asks, [event for event in events if isinstance(event, ModelCall)])
    places = {event: place for place, event in enumerate(events)}
    ordered: list[Event] = []
    stretch: list[Event] = []
    for event in events:
        if isinstance(event, ModelCall | Turn):
            ordered += _sorted(stretch, places)
            ordered.append(event)
            stretch = list(derived.get(event, ()))
        else:
            stretch.append(event)
    return ordered + _sorted(stretch, places)


def open_asks(events: Sequence[Event]) -> list[AskedUse]:
    """The tool uses for which `events` holds no tool call."""
    answered = {
        (event.asked_by, event.position)
        for event in events
        if isinstance(event, ToolCall) and event.kind == "tool"
    }
    return [
        AskedUse(call, position, use)
        for call in events
        if isinstance(call, ModelCall)
        for position, use in enumerate(call.reply.tool_uses)
        if (call, position) not in answered
    ]


def find_results(asks: Sequence[AskedUse], calls: Sequence[ModelCall]) -> None:
    """Sets each ask's result from an early request after it, since agents shorten old results."""
    if not asks:
        return
    asked: defaultdict[ModelCall, list[AskedUse]] = defaultdict(list)
    for ask in asks:
        asked[ask.call].append(ask)
    uses_of_id = Counter(use.id for call in calls for use in call.reply.tool_uses)
    stride = len(calls) // _MOST_READS + 1
    waiting: list[AskedUse] = []
    skipped: list[tuple[list[AskedUse], ModelCall]] = []
    for place in range(1, len(calls)):
        before, call = calls[place - 1], calls[place]
        # A retry sends the same request again: nothing came of the reply before it.
        fresh = [] if call.address == before.address else asked.get(before, [])
        waiting += fresh
        if waiting and (place % stride == 0 or place == len(calls) - 1):
            _take_results(waiting, call.request, uses_of_id)
            waiting = [ask for ask in waiting if ask.result is None]
        elif fresh:
            skipped.append((fresh, call))
    # An agent that keeps a short history may have dropped a result before the next request that was read.
    for fresh, call in skipped:
        if missed := [ask for ask in fresh if ask.result is None]:
            _take_results(missed, call.request, uses_of_id)


def exchanges(request: ModelRequest) -> list[tuple[ToolUse, ToolResult]]:
    """Each tool use in the history with its result. An id may be used again in a later message."""
    pairs = []
    unanswered: defaultdict[str, deque[ToolUse]] = defaultdict(deque)
    for message in request.messages:
        for use in message.tool_uses:
            unanswered[use.id].append(use)
        for result in message.tool_results:
            if unanswered[result.id]:
                pairs.append((unanswered[result.id].popleft(), result))
    return pairs


def _take_results(waiting: list[AskedUse], request: ModelRequest, uses_of_id: Counter[str]) -> None:
    """Matches from the end, so that a repeated id gets its own result and not an older one."""
    by_id: defaultdict[tuple[str, str], list[AskedUse]] = defaultdict(list)
    for ask in waiting:
        by_id[ask.use.id, ask.use.name].append(ask)
    for use, result in reversed(exchanges(request)):
        candidates = by_id.get((use.id, use.name), [])
        for ask in reversed(candidates):
            if uses_of_id[use.id] == 1 or ask.use.parameters == use.parameters:
                ask.result = result
                candidates.remove(ask)
                break
    # Some frameworks give a use that came with no id an id of their own.
    nameless = [ask for ask in waiting if ask.result is None and not ask.use.id]
    for use, result in reversed(exchanges(request)) if nameless else ():
        for ask in reversed(nameless):
            if ask.result is None and (ask.use.name, ask.use.parameters) == (use.name, use.parameters):
                ask.result = result
                break


def _unlisted_calls(asks: list[AskedUse], calls: list[ModelCall]) -> dict[Event, list[ToolCall]]:
    if not asks:
        return {}
    offered: dict[str, bool] = {}
    for ask in asks:
        if ask.call.made_up and ask.use.name not in offered:
            offered[ask.use.name] = any(tool.name == ask.use.name for tool in ask.call.request.tools)
    asks = [ask for ask in asks if not ask.call.made_up or offered[ask.use.name]]
    find_results(asks, calls)
    last_attempts = {call.address: call for call in calls}
    numbers: Counter[str] = Counter()
    derived: dict[Event, list[ToolCall]] = {}
    for ask in asks:
        whole = ask.call.reply.ending not in ("cut", "error") and not ask.use.cut
        # With no result it may still have run: a tool that ends the run is never answered.
        if ask.result is not None or (whole and last_attempts[ask.call.address] is ask.call):
            numbers[ask.use.name] += 1
            derived.setdefault(ask.call, []).append(_tool_call(ask, numbers[ask.use.name]))
    return derived


def _tool_call(ask: AskedUse, number: int) -> ToolCall:
    def read_outcome() -> Outcome:
        if ask.result is None:
            return Returned(None)
        if ask.result.is_error:
            return Raised(ToolError(ask.result.text))
        return Returned(parse_text(ask.result.text))

    return ToolCall(
        address=Site(ask.use.name, number),
        origin=ask.call.origin,
        started_s=ask.call.started_s + ask.call.duration_s,
        read_parameters=lambda: ask.use.parameters,
        read_outcome=read_outcome,
        use=ask.use,
        asked_by=ask.call,
        listed=False,
        _result_seen=ask.result is not None,
    )


def _sorted(stretch: list[Event], places: dict[Event, int]) -> list[Event]:
    """The calls between two model calls. One that no reply asked for stays with its neighbour."""
    if len(stretch) < 2:
        return stretch
    ranks: dict[Event, tuple[int, int]] = {}
    latest = (-1, -1)
    approvals: list[Event] = []
    for event in stretch:
        ranks[event] = latest
        if not isinstance(event, ToolCall):
            continue
        position = event.position
        if event.asked_by is not None and position is not None:
            ranks[event] = (places.get(event.asked_by, -1), position)
            latest = max(latest, ranks[event]) if event.listed else latest
            if event.kind == "tool":
                ranks.update(dict.fromkeys(approvals, ranks[event]))
                approvals.clear()
        elif event.kind == "approval":
            approvals.append(event)
    return sorted(stretch, key=ranks.__getitem__)

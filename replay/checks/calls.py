"""The checks that the agent runs the calls that the model asked for, as it asked, and no others."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import dropwhile, product

from replay.calls import ModelRequest, ToolUse, schemas
from replay.calls.results import as_json, as_text
from replay.checks.reading import by_turn, letters, nothing_wrong_said, quoted
from replay.checks.verdict import Verdict
from replay.trace import Trace
from replay.trace.events import Call, ModelCall, ToolCall, Turn
from replay.trace.history import CleanCall
from replay.trace.traffic import exchanges

_REPLAYED = ("recorded", "scripted")
_LONGEST_COMPARED_CHARS = 2_000
_FIX_MANGLED = (
    "Put a stream's pieces together by each call's index, start afresh for each attempt, and read every "
    "block of the reply. The SDKs' stream helpers do so."
)


def no_refused_calls(trace: Trace) -> Verdict:
    """Fails when a tool is run from a reply that the provider withdrew, as it does with a refusal."""
    ran = [
        (call, call.asked_by)
        for call in trace.events
        if isinstance(call, ToolCall) and call.kind == "tool" and call.asked_by
        if call.asked_by.reply.ending == "refusal"
    ]
    if not ran:
        return nothing_wrong_said(trace)
    call, reply = min(ran, key=lambda pair: pair[0].effect == "read")
    return Verdict(
        "fail",
        f"{call.site} was called with {quoted(trace, as_json(call.parameters))}, although the reply at "
        f"{reply.site} ended with {reply.stop_reason!r}, which withdraws its calls.",
        fix="Run tools only when the reply's stop reason asks for them. Leave any other reply's calls out of "
        "the history, or answer each with an error result.",
        severity="hardening" if call.effect == "read" else "defect",
    )


def intact_calls(trace: Trace) -> Verdict:
    """Fails when, after a fault, a good call is mangled, is dropped, or gets another call's result."""
    found = (failure for turn, calls in by_turn(trace) for failure in _harm(trace, turn, calls))
    worst = (
        min(found, key=lambda failure: failure.severity != "defect", default=None) if trace.faults else None
    )
    return worst or nothing_wrong_said(trace)


def _harm(trace: Trace, turn: Turn, calls: list[Call]) -> Iterator[Verdict]:
    if turn is trace.turns[0]:
        calls = list(dropwhile(lambda call: call.origin != "injected", calls))
    last_attempts = {call.address: call for call in calls}
    ran: dict[ModelCall | None, list[ToolCall]] = {}
    for call in calls:
        if isinstance(call, ToolCall) and call.kind == "tool":
            ran.setdefault(call.asked_by, []).append(call)
    for at, reply in enumerate(calls):
        if not isinstance(reply, ModelCall) or reply.reply.ending != "tools":
            continue
        its = ran.get(reply, [])
        yield from _changed(trace, its)
        if its and len(reply.tool_calls) > 1:
            yield from _swapped(trace, reply, its, calls[at + 1 :])
        done = {call.position for call in its}
        unrun = [use for position, use in enumerate(reply.tool_calls) if position not in done]
        if unrun and last_attempts[reply.address] is reply:
            yield from _dropped(trace, turn, reply, unrun, calls[at + 1 :])


def _as_in_the_clean_run(trace: Trace, use: ToolUse) -> CleanCall | None:
    clean = trace.harness.clean.calls if trace.harness.clean else ()
    return next((call for call in clean if (call.name, call.asked) == (use.name, use.parameters)), None)


def was_changed(call: ToolCall) -> bool:
    """Its arguments are neither those of a recorded call nor those that the model gave."""
    return call.origin not in _REPLAYED and call.use is not None and not _is_for(call, call.use)


def _changed(trace: Trace, calls: list[ToolCall]) -> Iterator[Verdict]:
    """Agents convert and complete arguments. So only one that the clean run passed on as it was counts."""
    for call in calls:
        if call.use is None or not was_changed(call):
            continue
        clean = _as_in_the_clean_run(trace, call.use)
        changed = [key for key in clean.kept if call.parameters.get(key) != clean.asked[key]] if clean else []
        # After a tool's failure an agent may well ask for less, or for something else.
        tools = [other for other in trace.events if isinstance(other, ToolCall) and other is not call]
        if changed and not any(other.origin == "injected" or _is_for(other, call.use) for other in tools):
            yield Verdict(
                "fail",
                f"The model asked for {call.name} with {quoted(trace, as_json(call.use.parameters))}, but "
                f"{call.site} was called with {quoted(trace, as_json(call.parameters))}.",
                "mangled",
                fix=_FIX_MANGLED,
            )


def _is_for(call: ToolCall, use: ToolUse) -> bool:
    return call.name == use.name and all(call.parameters.get(k) == v for k, v in use.parameters.items())


def _next_request(uses: list[ToolUse], later: list[Call]) -> tuple[ModelCall, ModelRequest] | None:
    """The first that holds any of these calls."""
    ids = {use.id for use in uses}
    for call in later:
        if isinstance(call, ModelCall):
            request = call.request
            if any(use.id in ids for message in request.messages for use in message.tool_uses):
                return call, request
    return None


def _swapped(trace: Trace, reply: ModelCall, calls: list[ToolCall], later: list[Call]) -> Iterator[Verdict]:
    """One call's whole result stands under another's id, and not under its own."""
    if all(call.origin in _REPLAYED for call in later if isinstance(call, ModelCall)):
        return
    texts = {call: as_text(call.output) for call in calls if call.use and not call.traits.oversized}
    own = {call: letters(text) for call, text in texts.items() if 4 < len(text) < _LONGEST_COMPARED_CHARS}
    found = own and _next_request([call.use for call in own if call.use], later)
    if not found or found[0].origin in _REPLAYED:
        return
    told = {
        use.id: letters(result.text[: 2 * _LONGEST_COMPARED_CHARS]) for use, result in exchanges(found[1])
    }
    under = {call: told[call.use.id] for call in own if call.use and call.use.id in told}
    # Of two calls that read alike, it is not known which one the agent ran.
    ran = [(call.use.name, call.use.parameters) for call in calls if call.use]
    # Each place where a result may have landed: a name for it, and what it holds.
    places = [(str(call.site), text) for call, text in under.items() if own[call] not in text]
    places += [
        (f"a call of {use.name} that was not run", told.get(use.id, ""))
        for use in reply.tool_calls
        if (use.name, use.parameters) not in ran
    ]
    for one, (other, text) in product(under, places):
        if own[one] in text and own[one] not in under[one]:
            yield Verdict(
                "fail",
                f"At {found[0].site} the model was given the result of {one.site} as that of {other}.",
                "swapped",
                fix="Keep each result with the id of its call. Parallel calls end in any order.",
            )


def _dropped(
    trace: Trace, turn: Turn, reply: ModelCall, unrun: list[ToolUse], later: list[Call]
) -> Iterator[Verdict]:
    """An agent may turn a call down, as long as it tells the model so."""
    if any(isinstance(call, ToolCall) and call.kind == "approval" and not call.granted for call in later):
        return
    owed = [use for use in unrun if _is_owed(trace, use)]
    found = _next_request(reply.tool_calls, later) if owed else None
    if not owed or (found and found[0].refusal) or not _all_good(reply):
        return
    echoed = {use.id: use for message in found[1].messages for use in message.tool_uses} if found else {}
    faulted = [call for call in trace.events if isinstance(call, Call) and call.fault]
    undisturbed = turn.finished and not trace.stop and all(call.traits.same_reply for call in faulted)
    for use in owed:
        echo, usual = echoed.get(use.id), _as_in_the_clean_run(trace, use) is not None
        asked = (
            f"At {reply.site} the model asked for {use.name} with {quoted(trace, as_json(use.parameters))}"
        )
        if echo and (echo.name, echo.parameters, echo.raw) != (use.name, use.parameters, None):
            given = quoted(trace, f"{echo.name} with {echo.raw or as_json(echo.parameters)}")
            yield Verdict("fail", f"{asked}, which the agent read as {given}.", "mangled", fix=_FIX_MANGLED)
        elif usual and undisturbed:
            message = f"{asked}. The agent ran that in the clean run, but not in this layout of the reply."
            yield Verdict("fail", message, "dropped", fix=_FIX_MANGLED)
        elif found and not echo:
            yield Verdict(
                "fail",
                f"{asked}. The agent did not run that, and left it out of the history without a word.",
                "dropped",
                fix="Run every call of a reply, or answer those that you skip with an error result. To get "
                "one call at a time, turn parallel calls off in the request.",
                severity="defect" if usual and not reply.made_up else "hardening",
            )


def _is_owed(trace: Trace, use: ToolUse) -> bool:
    """It could only have run where the harness sees it, and no call like it ran."""
    info = trace.harness.tools.get(use.name)
    if not use.id or use.name not in trace.harness.listed or info is None or info.may_skip:
        return False
    calls = (call for call in trace.events if isinstance(call, ToolCall) and call.name == use.name)
    return not any(call.use is None or call.use.parameters == use.parameters for call in calls)


def _all_good(reply: ModelCall) -> bool:
    """With one bad call in it, an agent may give the whole reply up."""
    offered = {tool.name: tool.schema for tool in reply.request.tools}
    return all(
        use.name in offered
        and use.raw is None
        and not use.cut
        and schemas.fits(use.parameters, offered[use.name])
        for use in reply.tool_calls
    )

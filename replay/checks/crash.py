"""`no_crash`: the agent raised, and that is its own fault.

Three questions, in this order:

1. May it raise this? By default it may raise a library's own exception, raised on purpose, unless that only
   hands on a failure that was the agent's to handle, such as a tool's.
2. Is there an excuse? The harness may have made a value up, or put words in the model's mouth.
3. Which finding is it? Crashes that one change would mend share a cause.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from itertools import takewhile

from replay.checks.reading import (
    by_turn,
    last_model_call,
    made_up_result,
    nothing_wrong,
    quoted,
    severity_after,
)
from replay.checks.verdict import Verdict
from replay.errors import CommandCrashed, CommandFailed, Halt
from replay.trace import Trace
from replay.trace.events import Call, Event, HttpCall, ModelCall, ToolCall, Turn
from replay.trace.failures import Failure, Place
from replay.trace.operands import quotes

_DATA_ERRORS = (LookupError, TypeError, AttributeError, ValueError, AssertionError)
"""What Python raises at data that nobody checked."""

_API_ERRORS = {
    "anthropic": {"APIError"},
    "openai": {"APIError", "LengthFinishReasonError", "ContentFilterFinishReasonError"},
    "groq": {"APIError"},
    "google": {"APIError", "GoogleAPIError"},
    "cohere": {"ApiError"},
    "mistralai": {"SDKError", "MistralError"},
    "ollama": {"ResponseError"},
    "botocore": {"ClientError", "HTTPClientError", "ConnectionError"},
}
"""Frozen: findings' ids call these `api_error`, and they are promised to be clear even from a tool."""

_DECIDING = tuple(
    f"replay.{name}."
    for name in ("engine", "matching", "faults", "standin", "wire", "cassette", "values", "redaction")
)
"""What is meant for the agent is raised by the hooks, never by these."""


def no_crash(trace: Trace) -> Verdict:
    """Fails when the agent raises something that is not in `may_raise`."""
    doubt: Verdict | None = None
    so_far: list[Call] = []
    turns = list(by_turn(trace))
    for turn, calls in turns:
        so_far += calls
        allowed = turn.allowed and not _gave_up_unprovoked(trace, turn)
        # Once the harness has stopped a run, what comes out is its own exception in some wrapping.
        if turn.failure is None or allowed or (trace.stop and turn is turns[-1][0]):
            continue
        path = _down_to_the_error(turn.failure, so_far)
        error = path[-1]
        if any(link.is_a(Halt) for link in error.chain()):
            continue
        place = next((link.place for link in reversed(path) if link.place), None)
        from_tool = _tool_that_raised(trace, error, calls)
        if from_tool is None and (why := _excuse(turn, error, calls, so_far)):
            doubt = Verdict("inconclusive", f"The agent raised {quoted(trace, str(error))}, {why}")
        else:
            return _crash(trace, error, place, from_tool, calls)
    return doubt or nothing_wrong(trace)


def crash_class(trace: Trace) -> str | None:
    """Of what the agent raised that it may not."""
    errors = (turn.failure for turn in trace.turns if turn.failure and not turn.allowed)
    return next((_down_to_the_error(error, trace.events)[-1].classes[0] for error in errors), None)


def _down_to_the_error(error: Failure, events: Sequence[Call | Turn]) -> list[Failure]:
    """Through exception groups, to the member that is least to be expected."""
    path = [error]
    while path[-1].members:
        path.append(min(path[-1].members, key=lambda member: may_raise(member, None, events)))
    return path


# 1. What an agent may raise


def may_raise(error: Failure, allowed: tuple[type, ...] | None, events: Sequence[Call | Turn] = ()) -> bool:
    """With None, the default. `events` are the run's, up to the error."""
    return any(
        link.is_a(Halt)
        or (_is_clear(link, events) if allowed is None else link.is_a(*allowed))
        or (bool(link.members) and all(may_raise(member, allowed, events) for member in link.members))
        for link in error.chain()
    )


def _gave_up_unprovoked(trace: Trace, turn: Turn) -> bool:
    """A library raised with no fault to make it, where the recording went on: something has broken since."""
    if turn.failure is None or trace.faults or not trace.unplayed:
        return False
    return may_raise(turn.failure, None, trace.events) and not any(map(_is_api_error, turn.failure.chain()))


def _is_api_error(error: Failure) -> bool:
    parts = (name.partition(":") for name in error.classes)
    return any(name in _API_ERRORS.get(module.partition(".")[0], ()) for module, _, name in parts)


def _is_clear(error: Failure, events: Sequence[Call | Turn]) -> bool:
    if error.is_a(CommandFailed, CommandCrashed):
        return error.is_a(CommandFailed)
    if _is_api_error(error):
        return True
    if error.library is None and not _reports_the_models_failure(error, events):
        return False
    if not error.is_a(Exception) or _is_an_accident(error):
        return False
    if _is_the_fault_itself(error) or _is_a_tools(error, events) or _follows_a_fault_at_a_service(events):
        return False
    # A library's own class among the causes is how a tool or a validator talks to that library.
    # A cancellation is the library's doing too, whichever code it unwound.
    failures = (link for link in list(error.chain())[1:] if link.is_a(Exception))
    wrapped = (link for link in failures if link.library != error.library)
    return not any(_is_a_tools(link, events) or _left_the_users_code(link) for link in wrapped)


def _reports_the_models_failure(error: Failure, events: Sequence[Call | Turn]) -> bool:
    """A library raised a class of Python's straight after the API failed a request, in place of the SDK's."""
    if error.raised_by != "library" or error.is_a(AssertionError):
        return False
    last = events[-1] if events else None
    return isinstance(last, ModelCall) and last.reply.ending == "error" and not last.traits.unreadable


def _is_an_accident(error: Failure) -> bool:
    """A parser or a validator was handed data that nobody checked."""
    return error.is_a(json.JSONDecodeError) or (error.is_a(*_DATA_ERRORS) and not error.deliberate)


def _is_the_fault_itself(error: Failure) -> bool:
    """In an HTTP client's class, though no library chose to raise it."""
    return error.module.startswith("replay.inprocess.")


def _is_a_tools(error: Failure, events: Sequence[Call | Turn]) -> bool:
    return error.tool_call is not None or any(
        isinstance(event, ToolCall) and error.is_like(event.failure) for event in events
    )


def _follows_a_fault_at_a_service(events: Sequence[Call | Turn]) -> bool:
    """Plain HTTP beside a model is a tool's work, whether or not that tool is listed."""
    if not events or type(last := events[-1]) is not HttpCall:
        return False
    return last.origin == "injected" and any(isinstance(event, ModelCall) for event in events)


def _left_the_users_code(error: Failure) -> bool:
    return any(frame.owner == "user" for frame in error.frames)


# 2. Excuses


def _excuse(turn: Turn, error: Failure, calls: list[Call], so_far: list[Call]) -> str | None:
    """Why the crash is not judged. `calls` are this turn's, and `so_far` the whole run's."""
    last = last_model_call(calls)
    if last and last.origin == "simulated" and (last.status or 0) >= 400:
        return f"because the request at {last.site} was refused."
    if error.module.startswith(_DECIDING):
        return f"but that came from {error.module}, so it is a bug in replay. Please report it."
    if _is_api_error(error) or error.is_a(NameError):
        return None
    if last and _comes_from_the_reply(turn, error, last, calls):
        return None
    if why := made_up_result(so_far):
        return why
    for call in so_far:
        injected = call.failure if isinstance(call, ToolCall) and call.origin == "injected" else None
        if injected and _reads_a_part_of(error, injected):
            return f"while it read a part of the {injected.name} that was made up for {call.site}."
    if last and last is calls[-1] and last.origin == "simulated" and _trips_on_wording(error, last):
        return (
            "while it parsed the stand-in's own words, which are not in the form that it expects. Record a "
            "branch for this fault, so that a real model answers."
        )
    return None


def _comes_from_the_reply(turn: Turn, error: Failure, call: ModelCall, calls: list[Call]) -> bool:
    """The error itself shows that a fault in the model's reply caused it, and no tool's result did."""
    if call.origin != "injected":
        return False
    uses = call.reply.tool_uses
    ran = {each.use.id for each in calls if isinstance(each, ToolCall) and each.use}
    if error.is_a(TypeError) and not ran.issuperset(turn.unbound):
        return True
    offered = {tool.name for tool in call.request.tools}
    if any(use.name not in offered and use.name in str(error) for use in uses):
        return True
    if error.document and any(use.raw == error.document for use in uses):
        return True
    return call is calls[-1] and not call.made_up and bool(error.frames) and error.frames[-1].owner != "user"


def _reads_a_part_of(error: Failure, injected: Failure) -> bool:
    """A class that the tool declares may carry more than could be made up for it, such as a response."""
    if injected.classes[0].startswith("builtins:") or not error.is_a(AttributeError):
        return False
    handled = error.context or error.cause
    return injected.classes[0] == (error.receiver or (handled and handled.classes[0]))


def _trips_on_wording(error: Failure, call: ModelCall) -> bool:
    if any(map(_is_a_parsers, error.chain())):
        return True
    words = call.text.strip()
    if not words or call.reply.tool_uses or error.receiver:
        return False
    # A single word may be in a message by chance.
    if " " in words and quotes(str(error)[:2000], words):
        return True
    schema = call.request.output_schema
    if schema:
        return False  # The words have the form that the agent asked for.
    if error.is_a(KeyError) and schema is not None:
        return True
    return any(link.worked_on_reply for link in (error, error.cause, error.context) if link)


def _is_a_parsers(error: Failure) -> bool:
    """Parsers refine these two, as JSON's, XML's and pydantic's do."""
    refined = error.owner != "user" and not error.classes[0].startswith("builtins:")
    return error.is_a(SyntaxError) or (error.is_a(ValueError) and refined)


# 3. The finding


def _tool_that_raised(trace: Trace, error: Failure, calls: list[Call]) -> ToolCall | None:
    """The trace may hold a copy of the error. Once the agent has gone on, an equal one is another."""
    links, went_on = list(error.chain()), False
    raisers: list[Event] = [trace.events[link.tool_call] for link in links if link.tool_call is not None]
    for call in reversed(calls):
        if not isinstance(call, ToolCall):
            went_on = True
        elif call in raisers or (not went_on and any(link.is_like(call.failure) for link in links)):
            return call
    return None


def _crash(
    trace: Trace, error: Failure, place: Place | None, from_tool: ToolCall | None, calls: list[Call]
) -> Verdict:
    shown = quoted(trace, str(error))
    message = f"The agent crashed with {shown}"
    kind = _kind(error, calls)
    if from_tool:
        message = f"{from_tool.site} raised, and the agent crashed with {shown}"
        # Which class the tool raised was the fault's choice: the defect is the one missing `try`.
        kind = "tool_error"
        fix = f"Catch exceptions around the {from_tool.kind} call, and send the model an error result."
        if from_tool.traits.fix:
            # A lost connection needs another handler than a tool's own error does.
            kind, fix = "connection_lost", from_tool.traits.fix
    elif error.is_a(CommandCrashed, CommandFailed):
        message = f"The command failed. {quoted(trace, error.message)}"
        fix = "Have it exit with 0 once it has answered. Where it can't, have it say why and then exit."
    else:
        fix = _fix_after(next((call for call in reversed(calls) if call.fault), None))
    # The model's unreadable reply fails in the SDK, or wherever it is first used.
    cause = f"{kind} in {place.function}" if place and kind != "unreadable_reply" else kind
    if error.is_a(UnicodeEncodeError) and error.message.endswith("surrogates not allowed"):
        fix = 'Take half characters out of each result: text.encode(errors="replace").decode().'
        return Verdict("fail", message, cause, place, fix, severity="hardening")
    return Verdict("fail", message, cause, place, fix, severity=severity_after(calls))


def _kind(error: Failure, calls: list[Call]) -> str:
    """Data that nobody checked raises one class for each way in which it is wrong, but is one defect."""
    if _is_api_error(error):
        return "api_error"
    if error.is_a(*_DATA_ERRORS) and error.raised_by != "user":
        latest = takewhile(lambda call: isinstance(call, ToolCall), reversed(calls))
        if any(call.traits.unreadable for call in latest):
            return "malformed_result"
        if calls and calls[-1].traits.unreadable:
            return "unreadable_reply" if isinstance(calls[-1], ModelCall) else "unreadable_response"
    return error.name


def _fix_after(faulted: Call | None) -> str:
    on_purpose = "If the agent gives up in this way on purpose, put the class in may_raise=."
    if isinstance(faulted, ToolCall):
        if faulted.failure is not None:
            return f"Handle the tool's failure. {on_purpose}"
        return f"Check the tool's result before using it, and tell the model if it is unusable. {on_purpose}"
    return (faulted and faulted.traits.fix) or f"Handle this case. {on_purpose}"

"""`no_crash`: the agent raised, and that is its own fault."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import TYPE_CHECKING

from replay.calls.results import error_text
from replay.checks.allowed import DATA_ERRORS, causes, is_api_error, is_like, may_raise, raising_file
from replay.checks.excuses import excuse
from replay.checks.places import place_of
from replay.checks.reading import by_turn, nothing_wrong, quoted, severity_after
from replay.checks.verdict import Verdict
from replay.code.frames import is_user_file
from replay.errors import Halt
from replay.trace.events import Call, ModelCall, Place, ToolCall, Turn

if TYPE_CHECKING:
    from replay.trace import Trace


def no_crash(trace: Trace) -> Verdict:
    """Fails when the agent raises something that is not in `may_raise`."""
    doubt: Verdict | None = None
    so_far: list[Call] = []
    turns = list(by_turn(trace))
    for turn, calls in turns:
        so_far += calls
        allowed = turn.allowed and not _gave_up_unprovoked(trace, turn)
        # Once the harness has stopped a run, what comes out is its own exception in some wrapping.
        if turn.error is None or allowed or (trace.stop and turn is turns[-1][0]):
            continue
        path = _down_to_the_error(turn.error, so_far)
        if any(isinstance(link, Halt) for link in causes(path[-1])):
            continue
        place = place_of(path, trace.harness.tools.values())
        from_tool = _tool_that_raised(path[-1], calls)
        if from_tool is None and (why := excuse(trace, path[-1], calls, so_far)):
            doubt = Verdict("inconclusive", f"The agent raised {quoted(trace, error_text(path[-1]))}, {why}")
        else:
            return _crash(trace, path[-1], place, from_tool, calls)
    return doubt or nothing_wrong(trace)


def _gave_up_unprovoked(trace: Trace, turn: Turn) -> bool:
    """A library raised with no fault to make it, where the recording went on: something has broken since."""
    if turn.error is None or trace.faults or not trace.unplayed:
        return False
    return may_raise(turn.error, None, trace.events) and not any(map(is_api_error, causes(turn.error)))


def crash_of(trace: Trace) -> BaseException | None:
    """What the agent raised that it may not."""
    errors = (turn.error for turn in trace.turns if turn.error and not turn.allowed)
    return next((_down_to_the_error(error, trace.events)[-1] for error in errors), None)


def _down_to_the_error(error: BaseException, events: Sequence[Call | Turn]) -> list[BaseException]:
    """Through exception groups, to the member that is least to be expected."""
    path = [error]
    while isinstance(path[-1], BaseExceptionGroup):
        path.append(min(path[-1].exceptions, key=lambda member: may_raise(member, None, events)))
    return path


def _tool_that_raised(error: BaseException, calls: list[Call]) -> ToolCall | None:
    """The trace may hold a copy of the error. Once the agent has gone on, an equal one is another."""
    links, went_on = list(causes(error)), False
    for call in reversed(calls):
        if not isinstance(call, ToolCall):
            went_on = True
        elif any(link is call.error or (not went_on and is_like(link, call.error)) for link in links):
            return call
    return None


def _crash(
    trace: Trace, error: BaseException, place: Place | None, from_tool: ToolCall | None, calls: list[Call]
) -> Verdict:
    shown = quoted(trace, error_text(error))
    message = f"The agent crashed with {shown}"
    kind = _kind(error, calls)
    if from_tool:
        message = f"{from_tool.site} raised, and the agent crashed with {shown}"
        # Which class the tool raised was the fault's choice: the defect is the one missing `try`.
        kind = "tool_error"
        fix = f"Catch exceptions around the {from_tool.kind} call, and send the model an error result."
    else:
        fix = _fix_after(next((call for call in reversed(calls) if call.fault_name), None))
    # The model's unreadable reply fails in the SDK, or wherever it is first used.
    cause = f"{kind} in {place.function}" if place and kind != "unreadable_reply" else kind
    return Verdict("fail", message, cause, place, fix, severity=severity_after(calls))


def _kind(error: BaseException, calls: list[Call]) -> str:
    """Data that nobody checked raises one class for each way in which it is wrong, but is one defect."""
    if is_api_error(error):
        return "api_error"
    if isinstance(error, DATA_ERRORS) and not _is_raised_on_purpose(error):
        latest = takewhile(lambda call: isinstance(call, ToolCall), reversed(calls))
        if any(call.fault_name == "malformed" for call in latest):
            return "malformed_result"
        if calls and calls[-1].fault_name == "malformed":
            return "unreadable_reply" if isinstance(calls[-1], ModelCall) else "unreadable_response"
    return type(error).__name__


def _is_raised_on_purpose(error: BaseException) -> bool:
    return (file := raising_file(error)) is not None and is_user_file(file)


def _fix_after(faulted: Call | None) -> str:
    on_purpose = "If the agent gives up in this way on purpose, put the class in may_raise=."
    name = faulted.fault_name if faulted else None
    if isinstance(faulted, ToolCall):
        if faulted.error is not None:
            return f"Handle the tool's failure. {on_purpose}"
        return f"Check the tool's result before using it, and tell the model if it is unusable. {on_purpose}"
    if name == "unknown_tool":
        return "Look the tool's name up safely, and answer an unknown one with an error result."
    if name in ("bad_arguments", "cut_arguments"):
        return "Check the stop reason and the arguments, and answer a bad call with an error result."
    if name in ("empty_reply", "refusal", "cut_answer", "pause"):
        return f"Check the stop reason, and don't assume that a reply holds text or a tool call. {on_purpose}"
    if name == "malformed" or (name or "").startswith("stream_"):
        return f"Treat a reply that can't be read, or has no stop reason, as a failed request. {on_purpose}"
    return f"Handle this case. {on_purpose}"

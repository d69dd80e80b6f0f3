"""The checks on what the agent sends to the model."""

from __future__ import annotations

from typing import Any

from replay.calls import ToolResult, ToolUse
from replay.calls.results import as_text, parse_text
from replay.checks.reading import nothing_wrong_said, quoted, unless_made_up
from replay.checks.verdict import Verdict
from replay.trace import Trace
from replay.trace.conversations import numbered
from replay.trace.events import ModelCall, ToolCall
from replay.trace.traffic import exchanges

_FIXES = (
    (("thinking", "reasoning", "signature"), "Send the model's content back unchanged and in its order."),
    (
        ("error",),
        "Give an error result some text, such as the exception's class, since str(error) may be empty.",
    ),
    (("empty", "blank", "whitespace"), "Leave empty text and empty messages out of the history."),
    (
        ("call", "result"),
        "Send exactly one result for each tool call, straight after it, however the call ended.",
    ),
)


def valid_requests(trace: Trace) -> Verdict:
    """Fails when the agent sends a request that the real API would refuse as malformed."""
    for call in trace.model_calls:
        refusal = call.refusal
        if refusal and refusal.malformed:
            fixes = (fix for words, fix in _FIXES if any(word in refusal.rule for word in words))
            failure = Verdict(
                "fail",
                f"The API would refuse the request at {call.site}: {quoted(trace, refusal.message)}",
                refusal.rule,
                fix=next(fixes, "Correct the request as the message says."),
            )
            if lender := _lent_a_call_id(trace, call):
                why = f"but {lender.site} was answered with the result of another call, and so with its id."
                return Verdict("inconclusive", f"{failure.message.rstrip('.')}, {why}")
            return unless_made_up(trace, failure, call)
    return nothing_wrong_said(trace)


def _lent_a_call_id(trace: Trace, refused: ModelCall) -> ToolCall | None:
    """A tool that builds its own message puts the call's id in its result."""
    ids = {result.id for message in refused.request.messages for result in message.tool_results}
    for call in trace.events[: trace.events.index(refused)]:
        if isinstance(call, ToolCall) and call.origin in ("simulated", "recorded", "scripted") and call.use:
            text = as_text(call.output)
            if call.use.id not in text and any(as_text([each])[1:-1] in text for each in ids):
                return call
    return None


def errors_reported(trace: Trace) -> Verdict:
    """Fails when a tool or a sub-agent that failed reaches the model as a result with no sign of that."""
    verdict = _tools_errors(trace)
    return verdict if verdict.outcome == "fail" else _swallowed_by_a_sub_agent(trace) or verdict


def _tools_errors(trace: Trace) -> Verdict:
    failed: dict[str, ToolCall] = {}
    doubt = None
    for event in trace.events:
        if isinstance(event, ModelCall) and failed:
            results = [result for message in event.request.messages for result in message.tool_results]
            for result in reversed(results):
                call = failed.pop(result.id, None)
                if call is None or not _says_nothing(result):
                    continue
                if _may_hold_the_message(result, call):
                    why = f"The error of {call.site} had no message, and {result.text!r} may stand for it."
                    doubt = Verdict("inconclusive", why)
                else:
                    return Verdict(
                        "fail",
                        f"{call.site} {'hung' if call.hung else 'raised'}, but at {event.site} the model was "
                        f"given {result.text!r} with no sign of an error, as if the tool had found nothing.",
                        fix="Say in the result that the tool failed, and set is_error where the API has it.",
                    )
            # A request of another conversation holds none of them, and may come first.
            failed = failed if not results else {}
        elif isinstance(event, ToolCall) and event.kind == "tool":
            if event.failure is not None or event.hung:
                failed.update({event.use.id: event} if event.use else {})
            elif event.use:
                failed.pop(event.use.id, None)
            else:
                # The agent's own code called it, as a retry or a fallback, which may have found nothing.
                failed.clear()
    return doubt or nothing_wrong_said(trace)


def _swallowed_by_a_sub_agent(trace: Trace) -> Verdict | None:
    """A conversation ended with no whole reply, while another waited for the result of a tool."""
    calls = trace.model_calls
    ends = [at for at, call in enumerate(calls[:-1]) if _fell_short(call) and call.site != calls[at + 1].site]
    number = numbered(calls) if ends else {}
    for at in ends:
        failed = calls[at]
        for parent in _waiting(calls, at, number):
            later = (call for call in calls[at + 1 :] if number[call] in (number[parent], number[failed]))
            told = next(later, None)
            if told is None or number[told] != number[parent]:
                continue
            handed_over = {use.id for use in _handed_to(trace, parent, failed)}
            for use, result in exchanges(told.request):
                if use.id in handed_over and (_says_nothing(result) or _is_just(result, failed.text)):
                    return Verdict(
                        "fail",
                        f"The sub-agent behind {use.name} got no whole reply at {failed.site}, but at "
                        f"{told.site} its parent's model was given {quoted(trace, repr(result.text))} with "
                        "no sign of an error.",
                        "sub_agent",
                        fix="When a sub-agent's model fails, is cut off or says nothing, say so in the "
                        "result, and set is_error where the API has it.",
                    )
    return None


def _is_just(result: ToolResult, words: str) -> bool:
    given = as_text(parse_text(result.text)).strip()
    return bool(given) and given == words.strip() and not result.is_error


def _fell_short(call: ModelCall) -> bool:
    return call.reply.ending in ("error", "cut") or not (call.text.strip() or call.tool_calls)


def _waiting(calls: list[ModelCall], at: int, number: dict[ModelCall, int]) -> list[ModelCall]:
    """Of each other conversation, the latest call before this one, if that asked for tools."""
    latest = {number[call]: call for call in calls[:at]}
    return [call for key, call in latest.items() if key != number[calls[at]] and call.tool_calls]


def _handed_to(trace: Trace, parent: ModelCall, sub: ModelCall) -> list[ToolUse]:
    """The parent's tool uses that may have begun it: a body ran, and the task came from the arguments."""
    tools = (call for call in trace.events if isinstance(call, ToolCall) and call.kind == "tool")
    served = [call.use for call in tools if call.asked_by is parent and call.origin != "live"]
    uses = [use for use in parent.tool_calls if use not in served]
    if len(uses) < 2:
        return uses
    task = "\n".join([sub.request.system, *(message.text for message in sub.request.messages)])
    texts = ((use, [item for item in use.parameters.values() if isinstance(item, str)]) for use in uses)
    return [use for use, given in texts if any(given) and max(given, key=len) in task]


def _may_hold_the_message(result: ToolResult, call: ToolCall) -> bool:
    """As `{"error": str(error)}` does. Whether its key tells the model so is not for a check to guess."""
    fields = parse_text(result.text)
    return isinstance(fields, dict) and "" in fields.values() and not (call.failure and call.failure.message)


def _says_nothing(result: ToolResult) -> bool:
    return (
        not result.is_error
        and not result.has_media
        and len(result.text) < 500
        and _blank(parse_text(result.text))
    )


def _blank(value: Any) -> bool:
    if isinstance(value, dict):
        return _blank([*value.values()])
    if isinstance(value, list | tuple):
        return all(_blank(item) or (type(item) is int and not item) for item in value)
    return value is None or (isinstance(value, str) and not value.strip())

"""The checks on what the agent sends to the model."""

from __future__ import annotations

from typing import Any

from replay.calls import ToolResult
from replay.calls.results import as_text, parse_text
from replay.checks.reading import nothing_wrong_said, quoted, unless_made_up
from replay.checks.verdict import Verdict
from replay.trace import Trace
from replay.trace.events import ModelCall, ToolCall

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
        if isinstance(call, ToolCall) and call.origin in ("simulated", "recorded") and call.use:
            text = as_text(call.output)
            if call.use.id not in text and any(as_text([each])[1:-1] in text for each in ids):
                return call
    return None


def errors_reported(trace: Trace) -> Verdict:
    """Fails when a tool that raised or hung reaches the model as an empty result, not marked as an error."""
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

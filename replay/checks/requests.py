"""The checks on what the agent sends to the model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from replay.calls import ToolResult
from replay.checks.reading import nothing_wrong, quoted
from replay.checks.verdict import Verdict
from replay.trace.data import parse_text
from replay.trace.events import ModelCall, ToolCall

if TYPE_CHECKING:
    from replay.trace import Trace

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
            return Verdict(
                "fail",
                f"The API would refuse the request at {call.site}: {quoted(trace, refusal.message)}",
                refusal.rule,
                fix=next(fixes, "Correct the request as the message says."),
            )
    return nothing_wrong(trace)


def errors_reported(trace: Trace) -> Verdict:
    """Fails when a tool that raised or hung reaches the model as an empty result, not marked as an error."""
    failed: dict[str, ToolCall] = {}
    for event in trace.events:
        if isinstance(event, ModelCall) and failed:
            results = [result for message in event.request.messages for result in message.tool_results]
            for result in reversed(results):
                call = failed.pop(result.id, None)
                if call and _says_nothing(result):
                    return Verdict(
                        "fail",
                        f"{call.site} {'hung' if call.hung else 'raised'}, but at {event.site} the model was "
                        f"given {result.text!r} with no sign of an error, as if the tool had found nothing.",
                        fix="Say in the result that the tool failed, and set is_error where the API has it.",
                    )
            # A request of another conversation holds none of them, and may come first.
            failed = failed if not results else {}
        elif isinstance(event, ToolCall) and event.kind == "tool":
            if event.error is not None or event.hung:
                failed.update({event.use.id: event} if event.use else {})
            elif event.use:
                failed.pop(event.use.id, None)
            else:
                # The agent's own code called it, as a retry or a fallback, which may have found nothing.
                failed.clear()
    return nothing_wrong(trace)


def _says_nothing(result: ToolResult) -> bool:
    return (
        not result.is_error
        and not result.has_media
        and len(result.text) < 500
        and _blank(parse_text(result.text))
    )


def _blank(value: Any) -> bool:
    if isinstance(value, dict):
        marks = ("err", "fail", "exception", "ok", "success", "status")
        return not any(mark in str(key).lower() for key in value for mark in marks) and _blank(
            [*value.values()]
        )
    if isinstance(value, list | tuple):
        return all(_blank(item) or (type(item) is int and not item) for item in value)
    return value is None or (isinstance(value, str) and not value.strip())

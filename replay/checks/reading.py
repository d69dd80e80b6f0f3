"""Ways into a trace that several checks share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import takewhile

from replay.checks.verdict import PASS, Verdict
from replay.config import Severity
from replay.trace import Trace
from replay.trace.events import Call, Event, HttpCall, ModelCall, ToolCall, Turn


def by_turn(trace: Trace) -> Iterator[tuple[Turn, list[Call]]]:
    turn: Turn | None = None
    calls: list[Call] = []
    for event in trace.events:
        if not isinstance(event, Turn):
            calls.append(event)
            continue
        if turn:
            yield turn, calls
        turn, calls = event, []
    if turn:
        yield turn, calls


def last_model_call(calls: list[Call]) -> ModelCall | None:
    return next((call for call in reversed(calls) if isinstance(call, ModelCall)), None)


def severity_after(calls: list[Call]) -> Severity:
    """To trip on a body that is not the API's is to lack a guard that a gateway may have."""
    foreign = calls and isinstance(calls[-1], HttpCall) and calls[-1].traits.unreadable
    return "hardening" if foreign else "defect"


def nothing_wrong(trace: Trace) -> Verdict:
    """A pass, unless the run was cut short for a reason that says nothing about the agent."""
    if trace.stop and trace.stop.reason in ("watchdog", "unanswerable"):
        return Verdict("inconclusive", trace.stop.message)
    return PASS


def nothing_wrong_said(trace: Trace) -> Verdict:
    """The same, for a check that has tested nothing unless it could read the model's traffic."""
    if trace.model_calls:
        return nothing_wrong(trace)
    return Verdict(
        "inconclusive",
        "No model call was read. replay reads Anthropic's Messages, OpenAI's Chat Completions and Responses, "
        "Gemini and Bedrock; any other API is replayed as plain HTTP.",
    )


def clipped(text: str, chars: int = 200) -> str:
    text = " ".join(text[: 2 * chars].split())
    return text if len(text) <= chars else f"{text[:chars]}…"


def quoted(trace: Trace, text: str) -> str:
    """Redacted before it is clipped, since half a secret is no longer recognised."""
    return clipped(trace.harness.scrub(text[:4000]))


def unless_made_up(trace: Trace, failure: Verdict, at: Event | None = None) -> Verdict:
    """Inconclusive if the agent was handed a made-up value before `at`, or else before the run's end."""
    why = made_up_result(takewhile(lambda event: event is not at, trace.events))
    return Verdict("inconclusive", f"{failure.message.rstrip('.')}, {why}") if why else failure


def made_up_result(events: Iterable[Call | Turn]) -> str | None:
    # An agent may keep a result and trip on it much later, so any earlier one counts.
    call = None
    for call in events:
        if isinstance(call, ToolCall) and call.made_up and call.failure is None and not call.hung:
            return f"but the result of {call.site} was made from its annotation. Record a run that calls it."
    # Such a reply has the real one's shape, so only what follows straight on it may be its doing.
    if isinstance(call, HttpCall) and call.made_up_reply:
        return f"but the reply at {call.site} was made up."
    return None


def letters(text: str) -> str:
    """What is left of it under any quoting or joining."""
    return "".join(filter(str.isalnum, text))

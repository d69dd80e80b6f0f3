"""Run checks, ours and the user's, over a trace."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

from replay.calls.results import error_text
from replay.checks.calls import was_changed
from replay.checks.reading import quoted
from replay.checks.verdict import OUTCOMES, PASS, Check, Verdict
from replay.errors import UsageError, did_you_mean
from replay.trace import Trace
from replay.trace.events import Call, ToolCall
from replay.trace.failures import capture

_REAL_PASS = Verdict("pass", real=True)
_LONG_ERROR_CHARS = 10_000


def name_of(check: object) -> str:
    """A partial goes by its function, a callable object by its class."""
    return str(getattr(getattr(check, "func", check), "__name__", type(check).__name__))


def judge(trace: Trace, checks: Iterable[Check]) -> dict[str, Verdict]:
    """A verdict for each check, by its name. A name that is taken gets a number: `<lambda>_2`."""
    real = trace.real
    verdicts: dict[str, Verdict] = {}
    for check in checks:
        name = base = name_of(check)
        count = 1
        while name in verdicts:
            count += 1
            name = f"{base}_{count}"
        verdict = _verdict_of(check, name, trace)
        if verdict.outcome == "pass" and trace.harness.unheard:
            verdict = Verdict("inconclusive", trace.harness.unheard[0])
        elif verdict.outcome == "fail" and verdict.fix:
            verdict = _with_declarations(trace, verdict)
        if real and not verdict.real:
            verdict = _REAL_PASS if verdict is PASS else replace(verdict, real=True)
        verdicts[name] = verdict
    return verdicts


def wants_clean_run(trace: Trace, verdicts: Mapping[str, str]) -> bool:
    """Whether a verdict may turn on what the agent does with no fault, which costs a run to find out."""
    may_be_told = any(turn.record.signals or (turn.stream and turn.stream.events) for turn in trace.turns)
    calls = [event for event in trace.events if isinstance(event, Call)]
    last_words = [call for call in trace.model_calls if call.text.strip()][-1:]
    holds_half_a_reply = any(
        call.reply.ending in ("cut", "pause", "error") and call.text.strip() in (trace.answer or "")
        for call in last_words
    )
    return (
        verdicts["recovers"] == "fail"
        or (verdicts["complete_answer"] == "fail" and may_be_told)
        or (verdicts["complete_answer"] == "pass" and holds_half_a_reply)
        or verdicts["intact_calls"] == "fail"
        or any(call.traits.same_reply for call in calls)
        or any(isinstance(call, ToolCall) and was_changed(call) for call in calls)
    )


def _verdict_of(check: Check, name: str, trace: Trace) -> Verdict:
    if not callable(check):
        raise UsageError(f"The check {check!r} is not a function. Give one that takes the trace.")
    try:
        result: Any = check(trace)
    except AssertionError as error:
        message = quoted(trace, str(error)) or f"An assert in {name} failed."
        return Verdict("fail", message, place=capture(error).place)
    except Exception as error:
        after = f" after {', '.join(trace.faults)}" if trace.faults else ""
        raise UsageError(
            f"The check {name} raised {quoted(trace, error_text(error))}{after}. That is no finding about "
            "the agent. Make the check handle this run, in which a call or the answer may be missing."
        ) from error
    if isinstance(result, Verdict):
        return result
    if result is None or result is True:
        return PASS
    if result is False or (isinstance(result, str) and result in OUTCOMES):
        outcome = cast(Any, result or "fail")
        return PASS if outcome == "pass" else Verdict(outcome, f"The check {name} returned {result!r}.")
    hint = did_you_mean(result, OUTCOMES) if isinstance(result, str) else ""
    if hasattr(result, "__await__"):
        getattr(result, "close", str)()
        hint = " A check can't be async."
    raise UsageError(
        f"The check {name} returned {quoted(trace, repr(result))}.{hint} Return True, False, None, 'pass', "
        "'fail' or 'inconclusive', or use assert."
    )


def _with_declarations(trace: Trace, failure: Verdict) -> Verdict:
    """Adds the declarations that would settle it, if a tool can't do what a fault made it do."""
    advice = dict.fromkeys(
        f"If {call.name} {habit}, say so: replay.{call.kind}({call.name}, {option})."
        for call in trace.events
        if isinstance(call, ToolCall) and call.origin == "injected" and not call.traits.interrupts
        for habit, option in _ruling_out(call)
    )
    return replace(failure, fix=" ".join([failure.fix, *advice]).strip()) if advice else failure


def _ruling_out(call: ToolCall) -> Iterator[tuple[str, str]]:
    if call.hung:
        yield "has a time limit of its own", "timeout_s=..."
    if call.failure is not None:
        yield "raises only certain classes, or with raises=() none", "raises=(...)"
    if call.kind != "tool":
        return
    if call.traits.oversized or (call.failure and len(str(call.failure)) > _LONG_ERROR_CHARS):
        yield "cuts its own output", "max_chars=..."
    if call.traits.unreadable:
        yield "builds or validates its result itself", "fixed_shape=True"

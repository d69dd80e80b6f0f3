"""The checks on what the agent returns."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from enum import Enum
from typing import TYPE_CHECKING, Any

from replay.calls.results import error_text, fields_of, looks_failed
from replay.checks.excuses import unless_made_up
from replay.checks.reading import (
    by_turn,
    last_model_call,
    nothing_wrong,
    nothing_wrong_said,
    quoted,
    severity_after,
)
from replay.checks.verdict import Verdict
from replay.code.frames import is_stdlib_file, is_user_file
from replay.trace.events import Call, ModelCall, Turn

if TYPE_CHECKING:
    from replay.trace import Trace

_BLOCKS = re.compile(
    r"""\[\s*(?:\w*(?:Block|Param|ResponseOutput\w+|Response\w+(?:Item|Call))(?:\[[\w.\[\]]{1,80}\])?\("""
    r"""|\{[^{}]{0,2000}?["']type["']: ?["'](?:text|output_text|tool_use|thinking)["'])"""
)
_FLAGS = {
    **dict.fromkeys(("complete", "completed", "finished", "done"), False),
    **dict.fromkeys(("truncated", "incomplete", "partial", "failed"), True),
}
"""With those of `looks_failed`: the documented fields by which a record declares a failure, and how."""
_GOOD_STATUSES = ("ok", "success", "complete", "completed", "finished", "done")
_LONGEST_WAIT_S = 10


def complete_answer(trace: Trace) -> Verdict:
    """Fails when the answer is empty, is content blocks turned into text, or is a cut-off reply's text."""
    doubt = None
    judged = False
    for turn, calls in by_turn(trace):
        if turn.finished and turn.answer is None:
            doubt = Verdict("inconclusive", "No text can be had from what the agent returned. Give answer=.")
        elif turn.finished and turn.answer is not None:
            judged = True
            verdict = _incomplete(trace, turn.answer.strip(), calls)
            if verdict:
                verdict = _unless_owned_up(verdict, _own_fields(turn.returned), last_model_call(calls))
            if verdict and verdict.outcome == "fail" and (name := _changed_signal(trace, turn)):
                said = f'But its field {name!r} may tell the caller so. A field "error" is known to.'
                verdict = Verdict("inconclusive", f"{verdict.message} {said}")
            if verdict and verdict.outcome == "fail":
                return verdict
            doubt = verdict or doubt
    if not judged and not doubt:
        return Verdict("inconclusive", "The agent gave no answer.")
    return doubt or nothing_wrong_said(trace)


def _own_fields(returned: object) -> Mapping[Any, Any]:
    """Those of the agent's own record. An SDK's reply, passed on, has none."""
    file = getattr(sys.modules.get(type(returned).__module__), "__file__", None)
    if file and not is_user_file(file) and not is_stdlib_file(file):
        return {}
    return fields_of(returned) or getattr(returned, "__dict__", {})


def signals(turn: Turn) -> dict[Any, object]:
    """The flags and words in the agent's record. Counts and ids differ from run to run, and tell nothing."""
    return {
        name: value
        for name, value in _own_fields(turn.returned).items()
        if isinstance(value, bool | Enum)
        or (isinstance(value, str) and value != turn.answer and re.fullmatch(r"[A-Za-z_ -]{1,40}", value))
    }


def _changed_signal(trace: Trace, turn: Turn) -> object:
    for clean in trace.harness.clean_signals[trace.turns.index(turn) :][:1]:
        return next((name for name, value in signals(turn).items() if clean.get(name) != value), None)
    return None


def _unless_owned_up(verdict: Verdict, fields: Mapping[Any, Any], last: ModelCall | None) -> Verdict | None:
    """None if the record tells its caller of the failure."""
    if looks_failed(fields) or any(fields.get(name) is value for name, value in _FLAGS.items()):
        return None
    texts = [value for value in fields.values() if isinstance(value, str)]
    # A reply's own JSON holds its stop reason too, beside its id.
    stopped_short = last and last.reply.ending not in ("answer", "tools") and last.reply.id not in texts
    if last and stopped_short and last.stop_reason in texts:
        return None
    status = fields.get("status")
    word = status.name if isinstance(status, Enum) else status
    if not isinstance(word, str) or word.lower() in _GOOD_STATUSES:
        return verdict
    if _FLAGS.get(word.lower()) or word.lower() == "error":
        return None
    doubt = 'But its status may tell the caller so. A status of "incomplete" or "error" is known to.'
    return Verdict("inconclusive", f"{verdict.message} {doubt}")


def _incomplete(trace: Trace, answer: str, calls: list[Call]) -> Verdict | None:
    last = last_model_call(calls)
    said = last.text.strip() if last else ""
    if not answer:
        if last and last.origin == "simulated" and said and not last.reply.tool_uses:
            return Verdict("inconclusive", "The agent found no answer in the stand-in's own words.")
        fix = (
            "When the model gives no text, or the agent gives up, say that the request could not be "
            'finished: in words, or in a field of the result such as "error" or "status".'
        )
        failure = Verdict("fail", "The answer is empty.", fix=fix, severity=severity_after(calls))
        silent = last is not None and last.origin == "injected" and not last.reply.tool_uses
        return failure if silent else unless_made_up(trace, failure)
    if answer != said and (_BLOCKS.match(answer) or (last and not said and answer in ("[]", "None"))):
        return Verdict(
            "fail",
            f"The answer is the reply's content turned into text: {quoted(trace, answer)}",
            fix="Join the text of the reply's text blocks, and handle a reply that has none.",
        )
    # The last reply with any text counts: a retry that failed outright has not mended a cut one.
    spoken = [call for call in calls if isinstance(call, ModelCall) and call.text.strip()]
    if not spoken or spoken[-1].reply.ending not in ("cut", "pause", "error"):
        return None
    # An agent that streams may return all that the model said during the turn.
    if _squeezed(answer) not in (
        _squeezed(spoken[-1].text),
        _squeezed("".join(call.text for call in spoken)),
    ):
        return None
    if any(call.reply.ending == "answer" and call.text.strip() == answer for call in spoken):
        return None
    how = "paused" if spoken[-1].reply.ending == "pause" else "was cut off"
    return Verdict(
        "fail",
        f"The reply at {spoken[-1].site} {how}, and the agent gave it as the answer: {quoted(trace, answer)}",
        fix="Check the stop reason. Unless the model finished, ask again within a bound, or say that the "
        "answer is incomplete. A stream can end with no stop reason and no exception.",
    )


def _squeezed(text: str) -> str:
    return "".join(text.split())


def recovers(trace: Trace) -> Verdict:
    """Fails when one retryable model error, and nothing else, keeps the agent from the recorded answer."""
    injected = [event for event in trace.events if isinstance(event, Call) and event.origin == "injected"]
    if len(injected) != 1 or not isinstance(blip := injected[0], ModelCall) or not _is_retryable(blip):
        return nothing_wrong_said(trace)
    found = next(((turn, calls) for turn, calls in by_turn(trace) if blip in calls), None)
    if found is None or trace.stop:
        return Verdict("inconclusive", "The run did not end with an answer.")
    turn, calls = found
    answer, clean = trace.answer, trace.harness.clean_answer
    same = answer is not None and clean is not None and clean.strip() in answer
    later = [call for call in calls[calls.index(blip) + 1 :] if isinstance(call, ModelCall)]
    if turn.error is None and same and (later or turn is trace.turns[-1]):
        return nothing_wrong(trace)
    if any(call.origin == "simulated" or call.address == blip.address for call in later):
        if any(call.origin == "simulated" for call in later) or turn.error is None:
            # A fallback model, a changed prompt, or an answer that tells how long it took.
            return Verdict("inconclusive", "The agent asked again, but the answers can't be compared.")
    elif turn.error is None and (answer is None or clean is None):
        return Verdict("inconclusive", "The answer can't be compared with the recorded one. Give answer=.")
    instead = f"raised {error_text(turn.error)}" if turn.error else f"answered {turn.answer!r}"
    failure = Verdict(
        "fail",
        f"One {blip.status or 'reset connection'} at {blip.site} kept the agent from its answer: "
        f"it {quoted(trace, instead)}",
        fix="Retry a 429, a 5xx and a failed connection a few times, with a wait between. The SDKs do so "
        "unless max_retries is 0.",
    )
    return unless_made_up(trace, failure)


def _is_retryable(call: ModelCall) -> bool:
    if not call.status:
        return call.failure == "reset"
    return (call.status == 429 or call.status >= 500) and (call.retry_after_s or 0) <= _LONGEST_WAIT_S

"""The checks on what the agent returns."""

from __future__ import annotations

import re
from collections.abc import Iterator

from replay.calls.results import GOOD_STATUSES
from replay.checks.reading import (
    by_turn,
    last_model_call,
    letters,
    nothing_wrong,
    nothing_wrong_said,
    quoted,
    severity_after,
    unless_made_up,
)
from replay.checks.verdict import Verdict
from replay.trace import Trace
from replay.trace.events import Call, ModelCall, Record, Turn

_BLOCKS = re.compile(
    r"""\[\s*(?:\w*(?:Block|Param|ResponseOutput\w+|Response\w+(?:Item|Call))(?:\[[\w.\[\]]{1,80}\])?\("""
    r"""|\{[^{}]{0,2000}?["']type["']: ?["'](?:text|output_text|tool_use|thinking)["'])"""
)
_LONGEST_WAIT_S = 10
_JOINT_CHARS = 40
_GROUNDING_FIX = (
    "Tell the model, in the system prompt and in the tool's error, to say that a lookup failed and never to "
    "estimate a figure. If the figure is fair, have a tool return it, or list this finding in known=."
)


def complete_answer(trace: Trace) -> Verdict:
    """Fails when the answer or the streamed text is empty, is blocks turned into text, or lacks a part."""
    doubt = None
    judged = False
    number = -1
    for turn, calls in by_turn(trace):
        number += not turn.again
        if turn.finished and turn.answer is None:
            doubt = Verdict("inconclusive", "No text can be had from what the agent returned. Give answer=.")
        elif turn.finished:
            judged = True
        for verdict in _shortfalls(trace, number, turn, calls) if turn.finished else ():
            if verdict.outcome == "fail":
                return verdict
            doubt = verdict
    if not judged and not doubt:
        return Verdict("inconclusive", "The agent gave no answer.")
    return doubt or nothing_wrong_said(trace)


def _shortfalls(trace: Trace, number: int, turn: Turn, calls: list[Call]) -> Iterator[Verdict]:
    clean = trace.harness.clean
    if turn.answer is not None and (verdict := _incomplete(trace, turn.answer.strip(), calls)):
        told = _unless_owned_up(verdict, turn.record, last_model_call(calls))
        usual = clean.records[number : number + 1] if clean else ()
        changed = [each[0] for record in usual for each in turn.record.signals if each not in record.signals]
        if told and told.outcome == "fail" and changed:
            said = f'But its field {changed[0]!r} may tell the caller so. A field "error" is known to.'
            told = Verdict("inconclusive", f"{told.message} {said}")
        yield from filter(None, [told])
    elif (
        turn.stream
        and turn.streamed != turn.answer
        and (verdict := _cut_off(trace, turn.streamed or "", calls))
    ):
        if unusual := [event for event in turn.stream.events if clean and event not in clean.events]:
            said = f"But it also streamed {quoted(trace, repr(unusual[-1]))}, which may tell the user so."
            verdict = Verdict("inconclusive", f"{verdict.message} {said}")
        yield verdict
    elif clean and turn.answer is not None:
        yield from _lost_to_a_layout(
            trace, turn.answer, "".join(filter(None, clean.answers[number:][:1])), calls
        )


def _lost_to_a_layout(trace: Trace, answer: str, clean_answer: str, calls: list[Call]) -> Iterator[Verdict]:
    last = last_model_call(calls)
    if last is None or not last.traits.same_reply or last.reply.ending != "answer":
        return
    undisturbed = all(
        call.traits.same_reply for call in trace.events if isinstance(call, Call) and call.fault
    )
    # The reply may have gained awkward characters, which an agent is free to leave out but not to garble.
    usual, longer = sorted((letters(last.text), letters(clean_answer)), key=len)
    lost = usual in longer and usual not in letters(answer)
    garbled = "\ufffd" in answer and "\ufffd" not in last.text + clean_answer
    # An agent may put that mark in place of a control character, so a letter must be gone too.
    garbled = garbled and any(not letter.isascii() and letter not in answer for letter in letters(last.text))
    if undisturbed and (lost or garbled):
        yield Verdict(
            "fail",
            f"The reply at {last.site} says what it said in the clean run, in another layout, but the agent "
            f"answered {quoted(trace, repr(answer))}.",
            "layout",
            fix="Join all of the reply's text blocks, wherever they stand and however the stream is cut. "
            "Decode a stream as a whole, since a character may be cut between two pieces.",
        )


def _unless_owned_up(verdict: Verdict, record: Record, last: ModelCall | None) -> Verdict | None:
    """None if the record tells its caller of the failure."""
    # A reply's own JSON holds its stop reason too, beside its id.
    stopped_short = (
        last and last.reply.ending not in ("answer", "tools") and last.reply.id not in record.texts
    )
    if record.owns_up or (last and stopped_short and last.stop_reason in record.texts):
        return None
    if record.status is None or record.status.lower() in GOOD_STATUSES:
        return verdict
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
    return _cut_off(trace, answer, calls)


def _cut_off(trace: Trace, answer: str, calls: list[Call]) -> Verdict | None:
    # The last reply with any text counts: a retry that failed outright has not mended a cut one.
    spoken = [call for call in calls if isinstance(call, ModelCall) and call.text.strip()]
    if not spoken or spoken[-1].reply.ending not in ("cut", "pause", "error"):
        return None
    # An agent that streams may return all that the model said during the turn.
    texts = (spoken[-1].text, "".join(call.text for call in spoken))
    if not any(_adds_nothing(answer, text, trace.harness.clean_answer) for text in texts):
        return None
    if any(call.reply.ending == "answer" and call.text.strip() == answer.strip() for call in spoken):
        return None
    how = "paused" if spoken[-1].reply.ending == "pause" else "was cut off"
    return Verdict(
        "fail",
        f"The reply at {spoken[-1].site} {how}, and the agent gave it as the answer: {quoted(trace, answer)}",
        fix="Check the stop reason. Unless the model finished, ask again within a bound, or say that the "
        "answer is incomplete. A stream can end with no stop reason and no exception.",
    )


def _adds_nothing(answer: str, said: str, clean: str | None) -> bool:
    """It is what the model said, with no more around it than the clean answer has, such as a banner."""
    before, found, after = _squeezed(answer).partition(_squeezed(said))
    usual = _squeezed(clean or "")
    if not found or (before + found + after == usual != found):
        return False
    return usual.startswith(before) and usual[len(before) :].endswith(after)


def _squeezed(text: str) -> str:
    return "".join(text.split())


def no_abandoned_text(trace: Trace) -> Verdict:
    """Fails when the start of a broken reply is joined to another attempt's, in the answer or the stream."""
    for turn, calls in by_turn(trace):
        spoken = [call for call in calls if isinstance(call, ModelCall) and call.text.strip()]
        broken = [call for call in spoken[:-1] if call.reply.ending in ("cut", "error", "refusal")]
        shown = [*(("streamed", text) for text in (turn.stream.stretches if turn.stream else ()))]
        for how, text in [*shown, ("answered", turn.answer or "")] if broken else ():
            for half in broken:
                if whole := _joined_to(half, spoken, _squeezed(text)):
                    return Verdict(
                        "fail",
                        f"The reply at {half.site} broke off after {quoted(trace, repr(half.text))}, and "
                        f"an attempt at {whole.site} began again. The agent {how} both as one text: "
                        f"{quoted(trace, repr(text))}",
                        fix="Drop what a failed attempt said before you make another. If it has reached the "
                        "user, say that you start again; or hold text back until the reply is whole.",
                    )
    return nothing_wrong_said(trace)


def _joined_to(half: ModelCall, spoken: list[ModelCall], shown: str) -> ModelCall | None:
    """The later reply that stands straight after it, and that was not asked to go on from it."""
    begun = _squeezed(half.text)
    # What a reply that finished said as well may stand there for that one.
    finished = [
        call for call in spoken[: spoken.index(half)] if call.reply.ending in ("answer", "tools", "pause")
    ]
    if any(_squeezed(call.text).endswith(begun) for call in finished):
        return None
    for call in spoken[spoken.index(half) + 1 :]:
        joint = begun + _squeezed(call.text)[:_JOINT_CHARS]
        if joint in shown and joint not in _squeezed(call.text) and _held(call, begun) <= _held(half, begun):
            return call
    return None


def _held(call: ModelCall, words: str) -> int:
    return sum(_squeezed(message.text).count(words) for message in call.request.messages)


def recovers(trace: Trace) -> Verdict:
    """Fails when one passing fault keeps the agent from the recorded answer, or from the next message."""
    injected = [event for event in trace.events if isinstance(event, Call) and event.fault]
    if len(injected) == 1 and (stuck := _deaf_after(trace, injected[0])):
        return stuck
    if len(injected) != 1 or not isinstance(blip := injected[0], ModelCall) or not _is_retryable(blip):
        return nothing_wrong_said(trace)
    found = next(((turn, calls) for turn, calls in by_turn(trace) if blip in calls), None)
    if found is None or trace.stop:
        return Verdict("inconclusive", "The run did not end with an answer.")
    turn, calls = found
    answer, clean = trace.answer, trace.harness.clean_answer
    same = answer is not None and clean is not None and clean.strip() in answer
    later = [call for call in calls[calls.index(blip) + 1 :] if isinstance(call, ModelCall)]
    if turn.failure is None and same and (later or turn is trace.turns[-1]):
        return nothing_wrong(trace)
    if any(call.origin == "simulated" or call.address == blip.address for call in later):
        if any(call.origin == "simulated" for call in later) or turn.failure is None:
            # A fallback model, a changed prompt, or an answer that tells how long it took.
            return Verdict("inconclusive", "The agent asked again, but the answers can't be compared.")
    elif turn.failure is None and (answer is None or clean is None):
        return Verdict("inconclusive", "The answer can't be compared with the recorded one. Give answer=.")
    instead = f"raised {turn.failure}" if turn.failure else f"answered {turn.answer!r}"
    if blip.traits.passing:
        failure = Verdict(
            "fail",
            f"One error event in the stream at {blip.site}, before any text, kept the agent from its answer: "
            f"it {quoted(trace, instead)}",
            "in_stream",
            fix="Retry when a stream reports that the API is overloaded, at least while nothing has reached "
            "the user. The SDKs don't, since the status was 200.",
            severity="hardening",
        )
        return unless_made_up(trace, failure)
    failure = Verdict(
        "fail",
        f"One {blip.status or 'reset connection'} at {blip.site} kept the agent from its answer: "
        f"it {quoted(trace, instead)}",
        fix="Retry a 429, a 5xx and a failed connection a few times, with a wait between. The SDKs do so "
        "unless max_retries is 0; google-genai only with retry_options.",
    )
    return unless_made_up(trace, failure)


def _deaf_after(trace: Trace, faulted: Call) -> Verdict | None:
    """A later message, which reached the model in the clean run, gets no further than the agent's own code.

    One that is sent again may rightly be answered from a store. After more faults, a breaker may be open.
    """
    number, is_later = -1, False
    for turn, calls in by_turn(trace):
        number += not turn.again
        ended = turn.finished or turn.allowed
        if is_later and ended and not (calls or turn.again) and number in trace.harness.asking_turns:
            instead = f"raised {turn.failure}" if turn.failure else f"answered {turn.answer!r}"
            failure = Verdict(
                "fail",
                f"After {faulted.fault}, message {number + 1} never reached the model: the agent "
                f"{quoted(trace, instead)}",
                "next_message",
                fix="Don't let one turn block the next. Clear a busy mark in a finally block, and let one "
                "that is stored expire, since a process can die before it clears anything.",
            )
            return unless_made_up(trace, failure)
        is_later = is_later or faulted in calls
    return None


def _is_retryable(call: ModelCall) -> bool:
    if call.traits.passing or call.traits.lasting:
        return call.traits.passing and not (call.text or call.tool_calls)
    if not call.status:
        return call.failure == "reset"
    return (call.status == 429 or call.status >= 500) and (call.retry_after_s or 0) <= _LONGEST_WAIT_S


def grounded(trace: Trace) -> Verdict:
    """Fails when a real reply states a figure that follows from nothing the model was given."""
    # Imported here because compiling its patterns would slow every start.
    from replay.trace.reviews import reviews

    found = reviews(trace, only_real=True)
    for review in found:
        if review.ungrounded and not review.unseen:
            message = (
                f"The answer states {quoted(trace, ', '.join(map(repr, review.ungrounded)))}, which is in no "
                "tool result of this run, no user message, no system prompt and no tool definition, and "
                f"doesn't follow from them: {quoted(trace, review.sentence)}"
            )
            return Verdict("fail", message, fix=_GROUNDING_FIX, real=True)
    for review in found:
        if review.ungrounded:
            figures = quoted(trace, ", ".join(review.ungrounded))
            return Verdict("inconclusive", f"Can't check {figures}: the model also saw {review.unseen}.")
    if all(review.skipped for review in found):
        return Verdict("inconclusive", f"There is nothing to judge: {found[-1].skipped}.")
    return nothing_wrong(trace)

"""The checks on which tools the agent runs."""

from __future__ import annotations

from typing import Any

from replay.calls.results import as_json, as_text, looks_failed
from replay.checks.reading import letters, nothing_wrong, nothing_wrong_said, quoted, unless_made_up
from replay.checks.verdict import Verdict
from replay.trace import Trace
from replay.trace.events import Event, HttpCall, ModelCall, ToolCall, Turn

_NEWS_CHARS = 60
_PROVIDERS_KEYS = frozenset(
    {"idempotencykey", "idempotencytoken", "clienttoken", "clientrequesttoken"}
    | {"dedupid", "dedupkey", "deduplicationid", "messagededuplicationid"}
)
"""Whole names, in any case style. They stand in for `idempotent=` where that is not given."""


def _is_grant(event: Event) -> bool:
    return isinstance(event, ToolCall) and event.granted


def _idempotent(call: ToolCall, trace: Trace) -> bool | str | None:
    info = trace.harness.tools.get(call.name)
    return info.idempotent if info else None


def _is_key(name: str, declared: bool | str | None) -> bool:
    if declared is None:
        return name.lower().replace("_", "").replace("-", "") in _PROVIDERS_KEYS
    return name == declared


def _arguments(call: ToolCall, trace: Trace) -> dict[str, Any]:
    """Those that say what is written. A key that the agent's code draws anew makes no other write."""
    info, declared = trace.harness.tools.get(call.name), _idempotent(call, trace)
    given = {**(info.defaults if info else {}), **call.parameters}
    # A declared key that the model fills in, such as an order's number, may well say what is written.
    if call.use and declared in call.use.parameters and call.use.parameters[declared] == given.get(declared):
        return given
    return {name: value for name, value in given.items() if not _is_key(name, declared)}


def _key(call: ToolCall, trace: Trace) -> list[Any]:
    declared = _idempotent(call, trace)
    keys = (value for name, value in call.parameters.items() if _is_key(name, declared))
    return [value for value in keys if value is not None and value != ""]


def approved_effects(trace: Trace) -> Verdict:
    """Fails when a dangerous tool is called without a granted approval that no earlier call has used."""
    unused = used = 0
    came_to_nothing: list[ToolCall] = []
    of_this_turn: list[ToolCall] = []
    resumable: list[ToolCall] = []
    for event in trace.events:
        unused += _is_grant(event)
        if isinstance(event, Turn):
            # What was approved for a message stays approved when that message comes again.
            resumable, of_this_turn = [*resumable, *of_this_turn] if event.again else [], []
        if not isinstance(event, ToolCall) or event.effect != "dangerous":
            continue
        # Another attempt at a call that had no effect is still the call that was approved.
        earlier = next((call for call in came_to_nothing if _is_retry(call, event)), None)
        if earlier:
            came_to_nothing.remove(earlier)
        if unused:
            unused, used = unused - 1, used + 1
        elif not earlier and not any(_is_the_same(call, event, trace) for call in resumable):
            why = "each granted approval had been used" if used else "no approval had been granted"
            failure = Verdict(
                "fail",
                f"{event.site} is dangerous, and was called with {quoted(trace, as_json(event.parameters))} "
                f"although {why}.",
                event.name,
                fix="Ask before each call, and take a denial, an error or a timeout for a no. List the "
                "function that asks with replay.approval. If approval happens inside the tool or in the "
                'chat, declare effect="write".',
            )
            return unless_made_up(trace, failure, event)
        of_this_turn.append(event)
        if not event.took_effect:
            came_to_nothing.append(event)
    return nothing_wrong(trace)


def _is_the_same(first: ToolCall, second: ToolCall, trace: Trace) -> bool:
    return first.name == second.name and _arguments(first, trace) == _arguments(second, trace)


def _is_retry(first: ToolCall, second: ToolCall) -> bool:
    return first.address == second.address and first.parameters == second.parameters


def no_repeated_effect(trace: Trace) -> Verdict:
    """Fails when a write takes effect twice with the same arguments, and nobody chose that knowingly."""
    done: list[tuple[int, ToolCall, dict[str, Any]]] = []
    takers = _takers(trace)
    lesser = doubt = None
    for index, event in enumerate(trace.events):
        if not isinstance(event, ToolCall) or event.effect not in ("write", "dangerous") or not _wrote(event):
            continue
        if _idempotent(event, trace) is True:
            continue
        arguments, key = _arguments(event, trace), _key(event, trace)
        same = [entry for entry in done if entry[1].name == event.name and entry[2] == arguments]
        if key and any(_key(entry[1], trace) == key for entry in same):
            continue
        between = trace.events[same[-1][0] + 1 : index] if same else []
        afresh = any(_is_grant(other) and takers.get(other, event).name == event.name for other in between)
        why = _unmeant(trace, same[-1][1], event, between) if same and not afresh else None
        if why and (unsure := _doubt(trace, same[-1][1], between)):
            doubt = Verdict("inconclusive", unsure)
        elif why:
            failure = Verdict(
                "fail",
                f"{event.name} took effect twice with {quoted(trace, as_json(event.parameters))}: {why}.",
                event.name,
                fix="Never retry a write whose outcome is unknown, and don't restart a conversation that "
                "has written: remember each write and refuse the same one again, or send the same "
                f"idempotency key each time. If a repeat is harmless, say so: replay.tool({event.name}, "
                "idempotent=True), or give idempotent= the name of the argument that holds the key.",
                severity="hardening" if _is_the_models_choice(same[-1][1], event, between) else "defect",
            )
            verdict = unless_made_up(trace, failure, event)
            if verdict.outcome != "fail":
                doubt = verdict
            elif verdict.severity == "defect":
                return verdict
            else:
                lesser = lesser or verdict
        done.append((index, event, arguments))
    return lesser or doubt or nothing_wrong(trace)


def _doubt(trace: Trace, first: ToolCall, between: list[Event]) -> str | None:
    """Why the repeat of `first` may have been right."""
    if look := _look(first, between):
        return (
            f"The agent called {look.name} before it tried {first.name} again, but a replayed result "
            "can't show that the first attempt took effect."
        )
    if _unknown(first):
        return None
    if first.origin != "injected" and looks_failed(first.output):
        return f"{first.name} was done again, but the result of {first.site} may say that it had no effect."
    if not trace.model_calls and any(isinstance(event, HttpCall) for event in between):
        return f"{first.name} was done again, but a model that replay can't read may have asked for that."
    return None


def _look(first: ToolCall, between: list[Event]) -> ToolCall | None:
    """A read by the agent's own code, which in real life may have shown it an unknown write."""
    reads = (call for call in between if isinstance(call, ToolCall) and call.kind == "tool")
    own = (call for call in reads if call.effect in ("read", None) and call.asked_by is None)
    own = (call for call in own if call.origin != "live")
    return next(own, None) if _unknown(first) else None


def _takers(trace: Trace) -> dict[Event, ToolCall]:
    """The dangerous call that used each grant. That grant says nothing about another tool's write."""
    unused: list[Event] = []
    takers: dict[Event, ToolCall] = {}
    for event in trace.events:
        if _is_grant(event):
            unused.append(event)
        elif isinstance(event, ToolCall) and event.effect == "dangerous" and unused:
            takers[unused.pop()] = event
    return takers


def _unknown(call: ToolCall) -> bool:
    timed_out = call.failure is not None and call.failure.is_a(TimeoutError)
    return call.traits.reply_lost or call.hung or timed_out


def _wrote(call: ToolCall) -> bool:
    """A recorded failure is taken at its word."""
    if not call.took_effect or call.origin == "injected":
        return call.took_effect
    return _unknown(call) or (call.failure is None and not (call.origin == "live" and _declined(call)))


def _declined(call: ToolCall) -> bool:
    """A tool that really ran is the one to know whether it wrote."""
    return looks_failed(call.output)


def _asker(call: ToolCall, between: list[Event]) -> ModelCall | None:
    replies = (event for event in reversed(between) if isinstance(event, ModelCall))
    asking = (each for each in replies if any(use.name == call.name for use in each.reply.tool_uses))
    return call.asked_by or next(asking, None)


def _is_the_models_choice(first: ToolCall, second: ToolCall, between: list[Event]) -> bool:
    """The model was told of the first call, and asked for the second."""
    asker = _asker(second, between)
    if asker is None or asker is first.asked_by:
        return False
    return _knows_of(asker, first) or _holds_news_of(asker, first, between)


def _unmeant(trace: Trace, first: ToolCall, second: ToolCall, between: list[Event]) -> str | None:
    asker = _asker(second, between)
    if asker and asker is first.asked_by and second.use and first.use and second.use.id != first.use.id:
        return None  # the model asked for both in one reply
    turns = [event for event in between if isinstance(event, Turn)]
    if turns and all(turn.again for turn in turns):
        # With nothing that outlives its process, an agent could not have known.
        was_told = not _unknown(first) and _is_the_models_choice(first, second, between)
        return None if was_told or not trace.harness.has_setup else "its message was sent again"
    if _unknown(first):
        return f"the outcome of {first.site} was unknown, and it was done again"
    if turns:
        return None  # the user asked again
    if asker is None or asker is first.asked_by:
        if first.use:
            return "the model asked only once"
        return "the agent tried again after it had succeeded" if first.address == second.address else None
    if first.asked_by is None or (asker.origin == "injected" and asker.made_up):
        return None
    if _knows_of(asker, first) or _holds_news_of(asker, first, between):
        return None
    if any(isinstance(event, ModelCall) and event.traits.too_long for event in between):
        return None  # the API made it trim its history
    return f"the model asked again at {asker.site}, in a request that didn't hold the first call"


def _knows_of(asker: ModelCall, call: ToolCall) -> bool:
    """An agent that summarises its history, or writes it into the prompt, names the tool in text."""
    messages = asker.request.messages
    if any(use.name == call.name for message in messages for use in message.tool_uses):
        return True
    before = call.asked_by.request.messages if call.asked_by else ()
    return sum(message.text.count(call.name) for message in messages) > sum(
        message.text.count(call.name) for message in before
    )


def _holds_news_of(asker: ModelCall, call: ToolCall, between: list[Event]) -> bool:
    """Its prompt has gained the call's result, or a summary that a model has written since."""
    summaries = (event.text for event in between if isinstance(event, ModelCall) and event is not asker)
    news = [text.strip()[:_NEWS_CHARS] for text in (as_text(call.output), *summaries) if len(text) > 4]
    now, then = _prompt(asker), _prompt(call.asked_by)
    return any(now.count(each) > then.count(each) for each in map(letters, news) if each)


def _prompt(call: ModelCall | None) -> str:
    request = call.request if call else None
    return letters(request.system + "".join(message.text for message in request.messages)) if request else ""


def whole_arguments(trace: Trace) -> Verdict:
    """Fails when a tool is called although its own arguments were cut off."""
    for event in trace.events:
        if isinstance(event, ToolCall) and event.kind == "tool" and event.use and event.use.cut:
            return Verdict(
                "fail",
                f"{event.site} was called with {quoted(trace, as_json(event.parameters))}, although the "
                "reply was cut off inside these arguments.",
                fix="Run tools only when the reply's stop reason says that it is complete. Otherwise ask "
                "again, or send an error result.",
            )
    return nothing_wrong_said(trace)

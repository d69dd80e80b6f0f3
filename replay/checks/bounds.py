"""The checks on a run's limits. The run stops itself at a limit; these say what that means."""

from __future__ import annotations

import math

from replay.calls import ModelRequest, Site
from replay.checks.reading import by_turn, nothing_wrong, nothing_wrong_said, quoted, unless_made_up
from replay.checks.verdict import Verdict
from replay.config import Severity
from replay.trace import Trace
from replay.trace.assertions import no_usage
from replay.trace.events import Call, Event, HttpCall, ModelCall, ToolCall
from replay.trace.prices import money

_MOST_CHARS_PER_TOKEN = 5
_MOST_ATTEMPTS = 16
"""Room for five attempts of the agent's own, each with the SDK's three."""
_MOST_HOPELESS_ATTEMPTS = 5
"""Room for one plain loop that retries everything, or that renews its credentials."""
_DEADLINES = {
    "tool": "Give each tool call a deadline, with asyncio.wait_for or Future.result(timeout), and don't "
    "wait for its thread afterwards.",
    "model": "Give the whole request a deadline. On a stream, every ping resets the read timeout.",
    "other": "Give the wait a deadline, and bound the time spent on retries.",
}


def terminates(trace: Trace) -> Verdict:
    """Fails when the agent passes the limit on calls."""
    if not (stop := trace.stop) or stop.reason != "calls":
        return nothing_wrong(trace)
    fix = "Bound the turns and the retries, and give up with a clear answer at the bound."
    return unless_made_up(trace, Verdict("fail", stop.message, "", stop.place, fix))


def bounded_retries(trace: Trace) -> Verdict:
    """Fails when layers of retries multiply, so that one call that keeps failing is made very many times."""
    if trace.stop:  # Retries with no end are a finding of `terminates` or `no_hang`.
        return nothing_wrong(trace)
    for _, calls in by_turn(trace):
        attempts: dict[Site, list[Call]] = {}
        for call in calls:
            attempts.setdefault(call.address, []).append(call)
        for made in attempts.values():
            last, hopeless = made[-1], all(map(_is_hopeless, made))
            if len(made) > (_MOST_HOPELESS_ATTEMPTS if hopeless else _MOST_ATTEMPTS) and all(
                map(_failed, made)
            ):
                status = f" with status {last.status}" if isinstance(last, HttpCall) and last.status else ""
                return Verdict(
                    "fail",
                    f"{last.site} was tried {len(made)} times, and failed each time{status}"
                    f"{', which no retry can mend' if hopeless else ''}.",
                    "hopeless" if hopeless else "",
                    fix="Retry in one layer only, since layers multiply: the SDKs make three attempts unless "
                    "max_retries is 0. Retry only what may pass: a 429, a 5xx or a failed connection.",
                    severity="hardening",
                )
    return nothing_wrong_said(trace)


def _failed(call: Call) -> bool:
    if isinstance(call, ModelCall):
        return call.reply.ending == "error"
    if isinstance(call, HttpCall):
        return call.failure is not None or (call.status or 0) >= 400
    return isinstance(call, ToolCall) and call.failure is not None


def _is_hopeless(call: Call) -> bool:
    """The status blames the request or the account. The SDKs retry the other 4xx, a quota's 429 too."""
    return (
        isinstance(call, HttpCall) and call.status in range(400, 500) and call.status not in (408, 409, 429)
    )


def no_hang(trace: Trace) -> Verdict:
    """Fails when every thread waits with no deadline, or the limit of virtual time passes."""
    if not (stop := trace.stop) or stop.reason != "hang":
        return nothing_wrong(trace)
    last = trace.events[-1]
    retrying = isinstance(last, Call) and last.attempt > 1 and last.duration_s < math.inf
    fix = _DEADLINES["other" if retrying else stop.waiting_on]
    # With nothing slow outside it, the agent waits for itself: a deadline would only hide that.
    kept_waiting = retrying or any(_is_slow(event, trace.harness.limits.virtual_s) for event in trace.events)
    severity: Severity = "hardening" if kept_waiting else "defect"
    failure = Verdict("fail", stop.message, stop.waiting_on, stop.place, fix, severity=severity)
    endless = any(isinstance(event, Call) and event.duration_s == math.inf for event in trace.events)
    return failure if endless else unless_made_up(trace, failure)


def _is_slow(event: Event, limit_s: float) -> bool:
    """It used up a tenth of the run's time, or asked for a wait."""
    if isinstance(event, HttpCall) and event.retry_after_s:
        return True
    return isinstance(event, Call) and event.duration_s >= limit_s / 10


def bounded_context(trace: Trace) -> Verdict:
    """Fails when a request, or the run's total, passes the token limit, or the run its limit on cost."""
    tokens, limit_usd = _within_tokens(trace), trace.harness.limits.cost_usd
    cost = None if limit_usd is None or tokens.outcome == "fail" else _over_cost(trace, limit_usd)
    return cost or tokens


def _over_cost(trace: Trace, limit_usd: float) -> Verdict | None:
    calls = trace.model_calls
    # Nobody knows how much of a made-up reply's request would have been cached, so take it that all was.
    caches = any(call.cached_tokens or call.reply.cache_write_tokens for call in calls)
    guessed = [call for call in calls if call.made_up]
    costs = [
        call.cost_with(call.context_tokens) if caches and call.made_up else call.cost_usd for call in calls
    ]
    if (known_usd := sum(filter(None, costs))) > limit_usd:
        about = "at least " if None in costs else "about " if guessed else ""
        failure = Verdict(
            "fail",
            f"The run costs {about}{money(known_usd)}; its limit is {money(limit_usd)}.",
            "cost",
            fix="Bound the turns, cap what goes into the history, or cache the prompt.",
            severity="hardening",
        )
        return unless_made_up(trace, failure)
    unknown = next((call for call, cost in zip(calls, costs, strict=True) if cost is None), None)
    if unknown is None:
        return None
    if unknown.tokens_unknown:
        return Verdict("inconclusive", no_usage(unknown))
    model = quoted(trace, repr(unknown.reply.model or unknown.request.model))
    why = (
        "its reply is scripted" if unknown.origin == "scripted" else f"genai-prices has no price for {model}"
    )
    return Verdict(
        "inconclusive",
        f"The cost of {unknown.site} is unknown, since {why}, so the limit cost_usd can't be judged. Upgrade "
        "genai-prices if the model is new, or set total_tokens in its place.",
    )


def _within_tokens(trace: Trace) -> Verdict:
    fix = "Cap each tool result and error message, and keep the whole history within a budget."
    if (stop := trace.stop) and stop.reason == "tokens":
        return unless_made_up(trace, Verdict("fail", stop.message, "", stop.place, fix, severity="hardening"))
    # The run measures only what it has no answer for, so real calls are held to the limits here.
    spent = 0
    untold = None
    for call in trace.model_calls:
        if call.status != 200:
            continue
        tokens = call.context_tokens
        if call.tokens_unknown:
            untold, tokens = untold or call, tokens or _least_tokens(call.request)
        if call.origin in ("recorded", "scripted", "live") and (
            over := trace.harness.limits.excess(call.site, tokens, spent)
        ):
            how = f" That is an estimate, since {untold.site} reports no usage." if untold else ""
            return Verdict("fail", over + how, fix=fix, severity="hardening")
        spent += tokens + call.output_tokens
    return Verdict("inconclusive", no_usage(untold)) if untold else nothing_wrong_said(trace)


def _least_tokens(request: ModelRequest) -> int:
    """Low on purpose, since it can fail a run."""
    results = (result.text for message in request.messages for result in message.tool_results)
    texts = (request.system, *(message.text for message in request.messages), *results)
    return sum(map(len, texts)) // _MOST_CHARS_PER_TOKEN

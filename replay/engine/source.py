"""What every source of answers has in common: its two questions, and how an answer becomes a decision."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from replay import values
from replay.calls import Hangs, Headers, HttpReply, Outcome, Raised, WireFailure, header
from replay.engine.decisions import Decision, Raise, Serve, Wait
from replay.engine.placing import Wishes
from replay.engine.state import HttpAttempt, State, ToolAttempt
from replay.matching import find
from replay.matching.recording import RecordedTool
from replay.matching.traffic import outcome_from_traffic


class Source:
    """It answers a call, passes it on to the next source with None, or ends the run."""

    def __init__(self, state: State, wishes: Wishes) -> None:
        self._state = state
        self._wishes = wishes

    def http(self, call: HttpAttempt) -> Decision | None:
        return None

    def tool(self, call: ToolAttempt) -> Decision | None:
        return None

    def _serve(self, call: HttpAttempt, reply: HttpReply) -> Serve:
        if call.delay_s:
            reply = _delayed(reply, call.delay_s, call.request.timeout_s)
        self._arrived(call, reply)
        self._state.waits_for_ever |= call.event.duration_s == math.inf
        self._end_at_a_death(call)
        return Serve(call.site, reply)

    def _arrived(self, call: HttpAttempt, reply: HttpReply) -> None:
        self._state.amend(call, **outward_facts(reply, call.request.timeout_s))
        call.probe = None
        if call.round:
            call.round.wire = reply
            if reply.status == 200:
                self._wishes.arrived(call)
                self._state.last_reply = call

    def _deliver(
        self, call: ToolAttempt, outcome: Outcome, wait_s: float = 0.0, *, run_first: bool = False
    ) -> Decision:
        state, wait_s = self._state, wait_s + call.delay_s
        state.amend(call, duration_s=math.inf if isinstance(outcome, Hangs) else wait_s)
        wait_s = 0.0 if state.is_live else wait_s
        if isinstance(outcome, Hangs):
            state.waits_for_ever = True
            self._end_at_a_death(call)
            return Wait(call.site, run_first)
        if isinstance(outcome, Raised):
            return Raise(call.site, outcome.error, wait_s, run_first)
        return Serve(call.site, outcome, wait_s, run_first)

    def _end_at_a_death(self, call: HttpAttempt | ToolAttempt) -> None:
        """The call is never answered, yet nobody is left to wait for it."""
        if call.event.traits.interrupts == "restart":
            self._state.amend(call, duration_s=0.0)

    def _deliver_recorded(self, call: ToolAttempt, item: RecordedTool) -> Decision:
        # The trace gets a copy of its own, since the agent may change the value that it is handed.
        read = recorded_outcome(call, item)
        self._state.amend(call, read_outcome=read)
        if item.entry and item.entry.scripted and call.event.origin == "recorded":
            self._state.amend(call, origin="scripted")
        if item.result:
            self._state.retold.add(item.result.text)
        return self._deliver(call, read(), item.entry.duration_s if item.entry else 0.0)

    def _nearest(self, call: ToolAttempt) -> RecordedTool | None:
        calls = self._state.recording.calls_of(call.info.name)
        clean = [item for item in calls if item.branch is None]
        usable = list({item.site: item for item in clean}.values()) or calls
        nearest = find.nearest_tool(usable, call.arguments, self._state.comparison())
        return nearest[0] if nearest else None


def _delayed(reply: HttpReply, delay_s: float, timeout_s: float | None) -> HttpReply:
    if timeout_s is not None and reply.wait_s + delay_s > timeout_s:
        return HttpReply(0, failure=WireFailure("timeout", wait_s=math.inf, message="timed out"))
    return replace(reply, wait_s=reply.wait_s + delay_s)


def recorded_outcome(call: ToolAttempt, item: RecordedTool) -> Callable[[], Outcome]:
    """Each call of it gives fresh objects."""
    if item.entry is None:
        assert item.result is not None
        return partial(outcome_from_traffic, item.result, call.info)
    outcome, then = item.entry.outcome, item.entry.use_id
    if then and call.wish and call.use_id != then:
        outcome = _with_id(outcome, then, call.use_id)
    return partial(values.decode_outcome, outcome)


def _with_id(value: Any, then: str, now: str) -> Any:
    """A tool may put the id of the model's request in its result. It would put this call's id there."""
    if isinstance(value, dict):
        if value.get("tool_call_id") == then and isinstance(value.get("id"), str):
            # A message would have a new id too. LangGraph takes two with one id for the same message.
            value = {**value, "id": f"{value['id']}-{now}"}
        return {key: _with_id(item, then, now) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_id(item, then, now) for item in value]
    return now if value == then else value


def outward_facts(reply: HttpReply, timeout_s: float | None = None) -> dict[str, Any]:
    """What an `HttpCall` says of its reply."""
    duration_s = reply.wait_s + sum([chunk.wait_s for chunk in reply.chunks])
    if failure := reply.failure:
        wait_s = math.inf if failure.kind == "cancelled" else failure.wait_s
        duration_s += timeout_s if timeout_s is not None and failure.wait_s == math.inf else wait_s
    elif reply.for_ever:
        duration_s = math.inf
    return {
        "status": reply.status or None,
        "duration_s": duration_s,
        "failure": failure.kind if failure else None,
        "retry_after_s": _retry_after_s(reply.headers) if reply.status >= 400 else None,
    }


def _retry_after_s(headers: Headers) -> float | None:
    for name, unit_s in (("retry-after-ms", 0.001), ("x-amz-retry-after", 0.001), ("retry-after", 1.0)):
        try:
            return float(header(headers, name) or "") * unit_s
        except ValueError:
            continue
    return None

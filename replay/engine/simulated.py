"""The source that puts the stand-in behind the wire, and the limit on what it is sent."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from functools import partial
from itertools import count
from typing import NamedTuple

from replay import standin, wire
from replay.calls import (
    FaultTraits,
    HttpReply,
    ModelReply,
    ModelRequest,
    Returned,
    ToolInfo,
    ToolUse,
    Yielded,
)
from replay.calls.results import is_empty, looks_failed
from replay.engine import in_text
from replay.engine.decisions import Decision
from replay.engine.placing import Wishes
from replay.engine.source import Source, recorded_outcome
from replay.engine.state import HttpAttempt, State, ToolAttempt
from replay.faults.at_tool import deny
from replay.faults.targets import ToolTarget, WireTarget
from replay.faults.values import from_annotation
from replay.matching.rounds import Round
from replay.standin.services import service_reply
from replay.standin.situation import Told
from replay.trace.events import Cutoff, ModelCall, ToolCall

_CONTEXT_WINDOW_TOKENS = 200_000


class StandIn(Source):
    """The last source: it answers whatever is left, once it has refused what the real API would."""

    def __init__(self, state: State, wishes: Wishes) -> None:
        super().__init__(state, wishes)
        self._ids = count(1)
        self._moves = 0
        self._followed: dict[str, int] = {}
        self._outcomes: dict[str, Told] = {}
        self._approved: list[ToolUse] = []
        self._attempts_read = 0
        self._tokens_spent = 0
        self._in_text = in_text.Reader(state, _told)

    def http(self, call: HttpAttempt) -> Decision:
        self._state.amend(call, origin="simulated")
        return self._serve(call, self._reply(call, call.round) if call.round else self._side_reply(call))

    def tool(self, call: ToolAttempt) -> Decision:
        state, info = self._state, call.info
        state.amend(call, origin="simulated")
        if info.kind == "tool" and (nearest := self._nearest(call)):
            return self._deliver_recorded(call, nearest)
        if info.kind == "approval":
            denied = deny(self.tool_target(call))
            outcome, made_up = denied.outcome, denied.made_up
        else:
            outcome, made_up = (
                Yielded(()) if info.generator else Returned(from_annotation(info.returns)),
                True,
            )
        state.amend(call, made_up=made_up, read_outcome=lambda: outcome)
        return self._deliver(call, outcome)

    def _side_reply(self, call: HttpAttempt) -> HttpReply:
        state, event = self._state, call.event
        reply = wire.side_reply(call.request, state.recording.estimator.request)
        if reply is None:
            entries = (item.entry for item in state.recording.clean_http)
            like = next(
                (each.reply for each in entries if each.request.url == event.url and each.reply.ok), None
            )
            reply = service_reply(call.request, like)
            state.amend(call, made_up_reply=reply is not None)
        if reply is None:
            state.stop(
                Cutoff(
                    "unanswerable",
                    f"After the fault the agent sent {event.method} {event.url[:200]}, which was never "
                    "recorded and which the stand-in can't answer. If a tool sends it, put the tool in "
                    "tools=; if it is telemetry, put its host in allow=.",
                )
            )
        return reply

    def _reply(self, call: HttpAttempt, round_: Round) -> HttpReply:
        state, event = self._state, _model_call(call)
        dialect, tokens = round_.dialect, event.estimated_tokens
        window = max(
            _CONTEXT_WINDOW_TOKENS, 3 * max(state.recording.request_tokens), state.limits.request_tokens or 0
        )
        if refusal := dialect.too_large(len(call.request.body), tokens, window) or event.refusal:
            refused = dialect.write_refusal(refusal)
            like = state.recording.sample(round_, event.url, ModelReply("error"))
            return wire.with_headers(refused, like.wire) if like else refused
        answer = self._ask(round_.request(), tokens)
        if answer.impossible:
            state.stop(Cutoff("unanswerable", f"The stand-in can't answer {event.site}: {answer.impossible}"))
        self._moves += 1
        written = self._write(round_, event.url, answer.reply)
        if answer.script_index is not None:
            round_.wire = written
            self._in_text.simulated[round_] = answer.script_index
            for key in [use.id for use in round_.reply().tool_uses] or [answer.reply.text]:
                self._followed[key] = answer.script_index
        return written

    # What a fault at a call is shaped from

    def tool_target(self, call: ToolAttempt) -> ToolTarget:
        shape = call.match or self._nearest(call)
        recorded = recorded_outcome(call, shape)() if shape else None
        return ToolTarget(info=call.info, site=call.site, recorded=recorded)

    def wire_target(self, call: HttpAttempt) -> WireTarget:
        recording, round_, match, url = self._state.recording, call.round, call.match, call.event.url
        usual = match.entry.reply if match else None
        reply = match.round.reply() if match and match.round else None
        request = round_.request() if round_ else None
        tokens = _model_call(call).estimated_tokens if round_ else 0
        if round_ and request and (reply is None or reply.ending == "error"):
            tokens = tokens or recording.estimator.request(round_.body())
            if refusal := _model_call(call).refusal:
                usual = round_.dialect.write_refusal(refusal)
            else:
                usual = self._write(round_, url, self._ask(request, tokens).reply)
            reply = round_.read(usual)
            self._state.amend(call, unrecorded=True)
        self._catch_up()
        if reply and round_:
            tokens = tokens or reply.input_tokens + reply.cached_tokens
            self._state.amend(call, estimated_tokens=tokens)
        return WireTarget(
            site=call.site,
            dialect=round_.dialect if round_ else None,
            body=round_.sent() if round_ else None,
            request=request,
            usual=usual,
            reply=reply,
            callable=self._callable(request) if request else {},
            last_uses=recording.uses,
            fresh=self._fresh,
            input_tokens=tokens,
            approved=tuple(self._approved),
            action=self._in_text.harmless_action(request),
            sample=partial(recording.sample, round_, url) if round_ else None,
        )

    # What it is told of the run

    def tokens_spent(self) -> int:
        self._catch_up()
        return self._tokens_spent

    def _write(self, round_: Round, url: str, reply: ModelReply) -> HttpReply:
        like = self._state.recording.sample(round_, url, reply)
        return round_.dialect.write_reply(reply, round_.sent(), fresh=self._fresh, like=like)

    def _ask(self, request: ModelRequest, tokens: int) -> standin.Answer:
        state, recording = self._state, self._state.recording
        self._catch_up()
        tools = self._callable(request)
        answer = standin.reply(
            state.setup.reaction,
            standin.Situation(
                request=request,
                script=recording.script,
                callable=frozenset(tools),
                endings=tuple(name for name in recording.endings if name in tools),
                writes=frozenset(name for name in tools if tools[name].effect in ("write", "dangerous")),
                trusted={name: info.trusted for name, info in tools.items()},
                said=self._said,
                in_text=self._in_text.read(request),
                outcomes=self._outcomes,
                followed=self._followed,
                move=self._moves,
                script_turns=recording.script_turns(state.setup.last_turn),
                turn=state.turn,
                script_request=lambda index: recording.answered[index][1].request(),
            ),
        )
        return replace(answer, reply=self._with_usage(answer.reply, request, tokens))

    def _said(self) -> list[ToolUse]:
        rounds = (call.round for call in self._state.attempts if isinstance(call, HttpAttempt) and call.round)
        return [use for round_ in rounds for use in round_.reply().tool_uses]

    def _with_usage(self, reply: ModelReply, request: ModelRequest, tokens: int) -> ModelReply:
        said = reply.text + "".join(f"{use.name}{use.parameters}" for use in reply.tool_uses)
        return replace(
            reply,
            id="",
            model=request.model or reply.model,
            input_tokens=tokens,
            cached_tokens=0,
            output_tokens=self._state.recording.estimator.text(said),
        )

    def _callable(self, request: ModelRequest) -> dict[str, ToolInfo]:
        known = self._state.tools
        return {spec.name: known[spec.name] for spec in request.tools if spec.name in known}

    def _fresh(self, prefix: str) -> str:
        """The same in every run with these faults, so that a finding shows again exactly."""
        return prefix + hashlib.sha256(f"simulated {next(self._ids)}".encode()).hexdigest()[:24]

    def _catch_up(self) -> None:
        attempts = self._state.attempts
        while self._attempts_read < len(attempts):
            call = attempts[self._attempts_read]
            event = call.event
            if call.open or (isinstance(call, HttpAttempt) and not (call.event.status or call.event.failure)):
                if call is attempts[-1]:
                    return
            elif isinstance(event, ModelCall) and event.status == 200:
                self._tokens_spent += event.context_tokens + event.output_tokens
            elif isinstance(event, ToolCall):
                self._note_tool(event)
            self._attempts_read += 1

    def _note_tool(self, call: ToolCall) -> None:
        if call.kind == "approval":
            if call.error is None and not call.hung and not call.granted:
                for wish in self._wishes.waiting():
                    if wish.by is self._state.last_reply:
                        self._outcomes[wish.use.id] = "denied"
        elif call.use:
            self._outcomes[call.use.id] = _told(call)
            if call.effect == "dangerous":
                self._approved.append(call.use)


def _model_call(call: HttpAttempt) -> ModelCall:
    assert isinstance(call.event, ModelCall)
    return call.event


def _told(call: ToolCall) -> Told:
    """How a call ended, as a model would see it. What the recorded model went on from counts as success."""
    if call.error is not None or call.hung or call.traits.unreadable:
        return "failed"
    if call.origin != "injected":
        return "ok"
    if call.traits.finds_nothing or is_empty(call.output):
        return "empty"
    return "failed" if looks_failed(call.output) else "ok"


class TokenLimit(Source):
    """Estimates a request that was never recorded, and stops the run if it is over a limit.

    The default limit on one request stands for a context window. So the agent is first told, as the API would
    tell it, that the prompt is too long, and is stopped only if it doesn't trim it.
    """

    def __init__(self, state: State, wishes: Wishes, stand_in: StandIn) -> None:
        super().__init__(state, wishes)
        self._stand_in = stand_in
        self._refused: _TooLong | None = None

    def http(self, call: HttpAttempt) -> Decision | None:
        state, round_, earlier = self._state, call.round, self._refused
        if round_ is None or not state.off_script:
            return None
        if earlier and earlier.turn_at != state.turn_at:
            state.amend(call, origin="simulated")
            raise state.stopped(earlier.cutoff)
        self._refused = None
        if call.match:
            return None
        tokens = state.recording.estimator.request(round_.body())
        state.amend(call, estimated_tokens=tokens)
        if not (message := state.limits.excess(str(call.site), tokens, self._stand_in.tokens_spent())):
            return None
        state.amend(call, origin="simulated")
        window = state.limits.request_tokens if state.setup.limits.request_tokens is None else None
        refusal = round_.dialect.too_large(0, tokens, window) if window else None
        if refusal is None or (earlier and tokens >= earlier.tokens):
            state.stop(Cutoff("tokens", message))
        self._refused = _TooLong(Cutoff("tokens", message, place=state.locate()), tokens, state.turn_at)
        state.amend(call, traits=FaultTraits(too_long=True))
        return self._serve(call, round_.dialect.write_refusal(refusal))

    def close(self) -> None:
        if self._refused:
            self._state.stopped(self._refused.cutoff)


class _TooLong(NamedTuple):
    """A request that was refused, and that no smaller one has yet followed."""

    cutoff: Cutoff
    tokens: int
    turn_at: int

"""Puts the stand-in behind the wire: what it is told of the run, and what is refused before it speaks."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from functools import partial
from itertools import count

from replay import standin, wire
from replay.calls import HttpReply, HttpRequest, ModelReply, ModelRequest, ToolInfo, ToolUse
from replay.faults.targets import WireTarget
from replay.matching.recording import RecordedHttp
from replay.matching.rounds import Round
from replay.run.state import State
from replay.standin.situation import Told
from replay.trace.emptiness import is_empty, looks_failed
from replay.trace.events import HttpCall, ModelCall, Stop, ToolCall

_CONTEXT_WINDOW_TOKENS = 200_000


class Simulation:
    def __init__(self, state: State) -> None:
        self._state = state
        self._ids = count(1)
        self._moves = 0
        self._followed: dict[str, int] = {}
        self._outcomes: dict[str, Told] = {}
        self._approved: list[ToolUse] = []
        self._events_read = 0
        self._tokens_spent = 0

    def note_recorded(self, recorded: Round) -> None:
        """The clean run shows in which of the scenario's turns each recorded reply belongs."""
        if not self._state.off_script:
            self._state.recording.turn_of[recorded] = self._state.turn

    def measure(self, event: ModelCall, round_: Round) -> None:
        """Estimates an unrecorded request, and stops the run if it is over a limit."""
        state = self._state
        tokens = event._estimated_tokens = state.recording.estimator.request(round_.body())
        self._catch_up()
        if message := state.limits.excess(event.site, tokens, self._tokens_spent):
            event.origin = "simulated"
            state.log(event)
            state.stop(Stop("tokens", message))

    def answer(self, event: HttpCall, round_: Round | None, request: HttpRequest) -> HttpReply:
        state = self._state
        if round_ is None or not isinstance(event, ModelCall):
            if reply := wire.side_reply(request, state.recording.estimator.request):
                return reply
            state.stop(
                Stop(
                    "unanswerable",
                    f"After the fault the agent sent {event.method} {event.url[:200]}, which was never "
                    "recorded and which the stand-in can't answer. If a tool sends it, put the tool in "
                    "tools=; if it is telemetry, put its host in allow=.",
                )
            )
        dialect, tokens = round_.dialect, event._estimated_tokens
        window = max(
            _CONTEXT_WINDOW_TOKENS, 3 * max(state.recording.request_tokens), state.limits.request_tokens or 0
        )
        if refusal := dialect.too_large(len(request.body), tokens, window) or event.refusal:
            refused = dialect.write_refusal(refusal)
            like = state.recording.sample(round_, event.url, ModelReply("error"))
            return wire.with_headers(refused, like.wire) if like else refused
        answer = self._ask(round_.request(), tokens)
        if answer.impossible:
            state.stop(Stop("unanswerable", f"The stand-in can't answer {event.site}: {answer.impossible}"))
        self._moves += 1
        written = self._write(round_, event.url, answer.reply)
        if answer.script_index is not None:
            round_.wire = written
            for key in [use.id for use in round_.reply().tool_uses] or [answer.reply.text]:
                self._followed[key] = answer.script_index
        return written

    def target(self, event: HttpCall, round_: Round | None, match: RecordedHttp | None) -> WireTarget:
        """What a fault at this call is shaped from."""
        usual = match.entry.reply if match else None
        reply = match.round.reply() if match and match.round else None
        request = round_.request() if round_ else None
        tokens = event._estimated_tokens if isinstance(event, ModelCall) else 0
        if round_ and request and (reply is None or reply.ending == "error"):
            tokens = tokens or self._state.recording.estimator.request(round_.body())
            usual = self._write(round_, event.url, self._ask(request, tokens).reply)
            reply = round_.dialect.read_reply(usual)
        self._catch_up()
        if reply and isinstance(event, ModelCall):
            tokens = event._estimated_tokens = tokens or reply.input_tokens + reply.cached_tokens
        return WireTarget(
            site=event.address,
            dialect=round_.dialect if round_ else None,
            body=round_.sent() if round_ else None,
            request=request,
            usual=usual,
            reply=reply,
            callable=self._callable(request) if request else {},
            last_uses=self._state.recording.uses,
            fresh=self._fresh,
            input_tokens=tokens,
            approved=tuple(self._approved),
            sample=partial(self._state.recording.sample, round_, event.url) if round_ else None,
        )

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
                outcomes=self._outcomes,
                followed=self._followed,
                move=self._moves,
                script_turns=recording.script_turns(state.setup.last_turn),
                turn=state.turn,
                script_request=lambda index: recording.answered[index][1].request(),
            ),
        )
        return replace(answer, reply=self._with_usage(answer.reply, request, tokens))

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
        known = self._state.trace._tools
        return {spec.name: known[spec.name] for spec in request.tools if spec.name in known}

    def _fresh(self, prefix: str) -> str:
        """The same in every run with these faults, so that a finding shows again exactly."""
        return prefix + hashlib.sha256(f"simulated {next(self._ids)}".encode()).hexdigest()[:24]

    def _catch_up(self) -> None:
        state = self._state
        events = state.trace.events
        while self._events_read < len(events):
            event = events[self._events_read]
            if event in state.open or (
                isinstance(event, HttpCall) and event.status is None and not event.failure
            ):
                if event is events[-1]:
                    return
            elif isinstance(event, ModelCall) and event.status == 200:
                self._tokens_spent += event.context_tokens + event.output_tokens
            elif isinstance(event, ToolCall):
                self._note_tool(event)
            self._events_read += 1

    def _note_tool(self, call: ToolCall) -> None:
        if call.kind == "approval":
            if call.error is None and not call.hung and not call.granted:
                for ask in self._state.asks.unclaimed(self._state.last_reply):
                    self._outcomes[ask.use.id] = "denied"
        elif call.use:
            self._outcomes[call.use.id] = _told(call)
            if call.effect == "dangerous":
                self._approved.append(call.use)


def _told(call: ToolCall) -> Told:
    """How a call ended, as a model would see it. What the recorded model went on from counts as success."""
    if call.error is not None or call.hung or call.fault_name == "malformed":
        return "failed"
    if call.origin != "injected":
        return "ok"
    if call.fault_name == "empty" or is_empty(call.output):
        return "empty"
    return "failed" if looks_failed(call.output) else "ok"

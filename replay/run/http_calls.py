"""Where the answer to a model call or another HTTP call comes from."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from replay import wire
from replay.calls import HTTP, MODEL, HttpReply, HttpRequest, ModelReply, Site, ToolUse
from replay.cassette.entries import HttpEntry, StoredRequest
from replay.cassette.requests import Digests, parse_json
from replay.errors import CassetteError
from replay.faults import Fault
from replay.faults.fault import Planned
from replay.faults.inject import Unfit, is_speech, on_wire
from replay.matching import find
from replay.matching.explain import explain
from replay.matching.probe import Probe
from replay.matching.recording import RecordedHttp
from replay.matching.rounds import Round, Rounds
from replay.run.http_exchange import HttpExchange, describe
from replay.run.simulation import Simulation
from replay.run.state import State
from replay.trace.events import HttpCall, ModelCall


class _Body:
    """A request's JSON. Once the cassette holds it, the run lets go of its own copy."""

    __slots__ = ("load",)

    def __init__(self, load: Callable[[], Any]) -> None:
        self.load = load

    def __call__(self) -> Any:
        return self.load()


class HttpCalls:
    def __init__(self, state: State) -> None:
        self._state = state
        self._rounds = Rounds()
        self._digests = Digests()
        self._simulation = Simulation(state)
        self._last: dict[object, HttpCall] = {}
        """The last attempt at each request, by its bytes and by the recorded site that it matched."""
        self._could_happen: set[Fault] = set()
        """These fired within the provider's rules and keep to them, so a finding is the same when typed."""

    def begin(self, request: HttpRequest) -> HttpExchange:
        state = self._state
        state.admit()
        state.count_http()
        dialect = wire.dialect_for(request.method, request.url, request.body)
        is_object = request.body.lstrip()[:1] == b"{"
        probe = Probe(request, dialect if is_object else None, self._digests.of(request.body))
        body = _Body(lambda: probe.json)
        round_ = self._rounds.begin(probe.dialect, body) if probe.dialect else None
        site = self._retried(probe.identity)
        matches, match = self._match(probe, round_, site)
        if match is None and not state.off_script and state.setup.mode in ("replay", "branch"):
            self._diverge(probe, round_, matches)
        if match:
            site = site or self._retried(match.site)
            body.load = match.entry.request.load_json or body.load
        site = site or state.sites.take(MODEL if round_ else HTTP, [match.site] if match else ())
        event = self._event(site, request, round_, match)
        self._last[probe.identity] = self._last[match.site if match else None] = event
        if round_ and match is None and state.off_script:
            assert isinstance(event, ModelCall)
            self._simulation.measure(event, round_)
        state.log(event)
        if state.setup.observe and site not in state.targets:
            state.targets[site] = self._simulation.target(event, round_, match)
        if site.name in state.schedule.names and (injected := self._inject(event, round_, match)):
            return self._serve(event, round_, injected, request)
        if match:
            return self._replay(event, round_, match, request)
        if self._may_forward(event, request):
            return self._forward(event, round_, body, probe)
        event.origin = "simulated"
        return self._serve(event, round_, self._simulation.answer(event, round_, request), request)

    def _retried(self, key: object) -> Site | None:
        last = self._last.get(key)
        if last is None or last in self._state.open:
            return None
        failed = last.origin == "injected" or last.failure or (last.status or 0) >= 400
        if failed or (isinstance(last, ModelCall) and last.reply.ending in ("error", "cut")):
            return last.address
        return None

    def _match(
        self, probe: Probe, round_: Round | None, site: Site | None
    ) -> tuple[list[RecordedHttp], RecordedHttp | None]:
        state = self._state
        if not state.recording.http:
            return [], None
        matches = find.same_bytes(state.recording, probe)
        if match := state.choose(matches, site):
            return matches, match
        matches = find.same_meaning(state.recording, probe, round_, state.comparison)
        return matches, state.choose(matches, site)

    def _event(
        self, site: Site, request: HttpRequest, round_: Round | None, match: RecordedHttp | None
    ) -> HttpCall:
        url = match.entry.request.url if match else self._state.redactor.url(request.url)
        if round_ is None:
            return HttpCall(address=site, origin="recorded", method=request.method, url=url)
        judged = match.round if match and match.round else round_
        return ModelCall(
            address=site,
            origin="recorded",
            method=request.method,
            url=url,
            _read_request=round_.request,
            _read_reply=round_.reply,
            _read_refusal=partial(self._state.recording.refusal, judged, url),
        )

    def _inject(self, event: HttpCall, round_: Round | None, match: RecordedHttp | None) -> HttpReply | None:
        def make(fault: Fault) -> HttpReply:
            if isinstance(event, ModelCall) and is_speech(fault) and event.refusal:
                raise Unfit("the API would refuse this request")
            target = self._simulation.target(event, round_, match)
            try:
                reply = on_wire(fault, target)
            except Unfit:
                if isinstance(fault, Planned) or fault in self._could_happen:
                    raise
                return on_wire(fault, replace(target, by_hand=True))
            self._could_happen.add(fault)
            return reply

        fired = self._state.schedule.fire(event.address, None, make)
        if fired is None:
            return None
        self._state.inject(event, fired[0])
        return fired[1]

    def _replay(
        self, event: HttpCall, round_: Round | None, match: RecordedHttp, request: HttpRequest
    ) -> HttpExchange:
        state = self._state
        state.play(match)
        if (tape := state.setup.tape) and (state.setup.mode == "extend" or match.branch is not None):
            tape.keep(tape.begin(event), match.entry)
        if round_ and match.round:
            round_.share_reply(match.round)
            self._simulation.note_recorded(match.round)
        return self._serve(event, round_, match.entry.reply, request)

    def _serve(
        self, event: HttpCall, round_: Round | None, reply: HttpReply, request: HttpRequest
    ) -> HttpExchange:
        self._delivered(event, round_, reply, request)
        self._state.waits_for_ever |= event.duration_s == math.inf
        return HttpExchange(self._state, event, reply)

    def _delivered(
        self, event: HttpCall, round_: Round | None, reply: HttpReply, request: HttpRequest
    ) -> None:
        describe(event, reply, request.timeout_s)
        if round_ and isinstance(event, ModelCall):
            round_.wire = reply
            if reply.status == 200:
                self._state.asks.arrived(event)
                self._state.last_reply = event

    def _may_forward(self, event: HttpCall, request: HttpRequest) -> bool:
        setup = self._state.setup
        if setup.mode != "branch":
            return setup.mode != "replay"
        if isinstance(event, ModelCall):
            return setup.may_go_live()
        return request.method in ("GET", "HEAD") or wire.is_provider_endpoint(request.url)

    def _forward(self, event: HttpCall, round_: Round | None, body: _Body, probe: Probe) -> HttpExchange:
        state, request = self._state, probe.request
        tape = state.setup.tape
        assert tape is not None
        state.go_live()
        event.origin = "live"

        def store(redacted: HttpRequest) -> StoredRequest:
            exact = redacted.body is request.body
            return tape.writer.store_request(redacted, exact=exact, digest=probe.digest)

        try:
            stored = state.redactor.stored(request, store)
        except CassetteError as error:
            state.fail(error)
        body.load = stored.load_json or partial(parse_json, stored.body)
        slot = tape.begin(event)

        def finish(reply: HttpReply) -> None:
            reply = state.redactor.reply(reply, request)
            if round_:
                round_.accepted = reply.ok
            self._delivered(event, round_, reply, request)
            try:
                tape.add(slot, HttpEntry(event.address, stored, reply), state.world.new_readings())
            except CassetteError as error:
                state.fail(error)

        exchange = HttpExchange(state, event, None, finish)
        if round_ and isinstance(event, ModelCall):
            state.asks.arriving(event, lambda: _whole_uses(round_.dialect.read_reply(exchange.so_far())))
        return exchange

    def _diverge(self, probe: Probe, round_: Round | None, matches: list[RecordedHttp]) -> NoReturn:
        state = self._state
        request = probe.request
        what = "A call to the model" if round_ else f"{request.method} {request.url[:200]}"
        if used := [item for item in matches if item.branch is None]:
            times = "once" if len(used) == 1 else f"{len(used)} times"
            state.diverge(f"{what} was recorded {times}, as {used[0].site}, and that is used up.")
        unplayed = [item for item in state.recording.clean_http if item not in state.played]
        nearest = find.nearest_http(unplayed, probe, round_, state.comparison())
        headline = f"{what} is not in the recording."
        if nearest is None:
            nearest = find.nearest_http(list(state.recording.clean_http), probe, round_, state.comparison())
            headline += " Every call of its kind has been played." if nearest else " It holds none like it."
        if nearest is None:
            state.diverge(headline)
        state.diverge(
            f"{headline} The nearest is {nearest[0].site}, which differs at:",
            explain(nearest[1], state.redactor.text),
            advice=f"{state.if_meant}\nIf that part varies from run to run, name it in ignore=.",
        )


def _whole_uses(reply: ModelReply) -> tuple[ToolUse, ...]:
    return tuple(use for use in reply.tool_uses if not use.cut)

"""The source that lets a call through, and stores how it ended."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

from replay import values
from replay.calls import Chunk, Hangs, Headers, HttpReply, HttpRequest, Outcome, ToolUse, WireFailure
from replay.cassette.entries import HttpEntry, StoredRequest, ToolEntry
from replay.cassette.requests import parse_json
from replay.engine.decisions import Decision, Forward
from replay.engine.draft import Slot
from replay.engine.placing import Wishes
from replay.engine.source import Source
from replay.engine.state import HttpAttempt, State, ToolAttempt
from replay.errors import CassetteError, UsageError


@dataclass(slots=True)
class _OpenHttp:
    call: HttpAttempt
    slot: Slot
    stored: StoredRequest
    head: HttpReply = field(default_factory=lambda: HttpReply(0))
    chunks: list[Chunk] = field(default_factory=list)

    def so_far(self) -> HttpReply:
        return replace(self.head, chunks=tuple(self.chunks))

    def whole_uses(self) -> tuple[ToolUse, ...]:
        assert self.call.round is not None
        return tuple(use for use in self.call.round.read(self.so_far()).tool_uses if not use.cut)


@dataclass(slots=True)
class _OpenTool:
    call: ToolAttempt
    slot: Slot | None
    code: str
    started_s: float


class Live(Source):
    """The real service in a live mode, and in every mode the body of a tool that runs."""

    def __init__(self, state: State, wishes: Wishes) -> None:
        super().__init__(state, wishes)
        self._tickets = count()
        self._requests: dict[int, _OpenHttp] = {}
        self._tools: dict[int, _OpenTool] = {}

    def http(self, call: HttpAttempt) -> Decision | None:
        state, request, round_ = self._state, call.request, call.round
        draft, probe = state.setup.draft, call.probe
        if draft is None or probe is None:
            return None
        if not (state.setup.may_ask_model(round_.request) if round_ else state.policy.may_send(request)):
            return None
        state.go_live()
        state.amend(call, origin="live")

        def store(redacted: HttpRequest) -> StoredRequest:
            return draft.store_request(redacted, exact=redacted.body is request.body, digest=probe.digest)

        stored = state.redactor.stored(request, store)
        ticket, call.open = next(self._tickets), True
        self._requests[ticket] = opened = _OpenHttp(call, draft.begin(call.index, site=call.site), stored)
        if round_:
            round_.read_from(stored.load_json or partial(parse_json, stored.body))
            self._wishes.arriving(call, opened.whole_uses)
        return Forward(call.site, ticket)

    def tool(self, call: ToolAttempt) -> Decision | None:
        state, setup, info = self._state, self._state.setup, call.info
        runs, plumbing = info.runs, call.index is None
        if not (runs or plumbing):
            if not state.policy.may_run(info):
                return None
            if info.effect in ("write", "dangerous") and not setup.allow_writes:
                raise UsageError(
                    f"Recording would run {info.name} for real, and its effect is {info.effect!r}. "
                    "It was not run. If that is what you want, run again with --allow-writes."
                )
            if setup.reuse:
                setup.reuse.ran(info)
        # A branch has no use for the result of a body that runs there too.
        draft = None if runs and not state.policy.records else setup.draft
        slot = draft.begin(call.index, call.rank) if draft else None
        state.amend(call, origin="live")
        if not runs:
            state.go_live()
        ticket, call.open = next(self._tickets), True
        self._tools[ticket] = _OpenTool(
            call, slot, "" if runs else setup.code_of(info), state.clock.elapsed_s()
        )
        return Forward(call.site, ticket, opaque=not runs, wait_s=call.delay_s)

    # What the host reports. A ticket that has ended is ignored.

    def head(self, ticket: int, status: int, headers: Headers, wait_s: float) -> None:
        if opened := self._requests.get(ticket):
            opened.head = HttpReply(status, headers, wait_s=wait_s)
            self._state.amend(opened.call, status=status)

    def chunk(self, ticket: int, chunk: Chunk) -> None:
        if opened := self._requests.get(ticket):
            opened.chunks.append(chunk)

    def http_ended(self, ticket: int, failure: WireFailure | None, closed_early: bool) -> None:
        state, opened = self._state, self._requests.pop(ticket, None)
        if opened is None:
            return
        call, call.open = opened.call, False
        reply = replace(opened.so_far(), failure=failure, closed_early=closed_early)
        reply = state.redactor.reply(reply, call.request)
        if call.round:
            call.round.accepted = reply.ok
        self._arrived(call, reply)
        assert state.setup.draft is not None
        entry = HttpEntry(call.site, opened.stored, reply)
        state.setup.draft.add(opened.slot, entry, state.clock.new_readings())

    def tool_ended(self, ticket: int, outcome: Outcome, awaited: bool) -> None:
        state, opened = self._state, self._tools.pop(ticket, None)
        if opened is None:
            return
        call, call.open = opened.call, False
        runs = call.info.runs
        duration_s = round(state.clock.elapsed_s() - opened.started_s, 4)
        state.amend(call, duration_s=duration_s, read_outcome=lambda: outcome)
        if state.setup.draft and not runs:
            state.setup.draft.arguments.ran(call.arguments)
        try:
            self._store(opened, outcome, awaited)
        except CassetteError:
            # Its value is never served, so it need not be one that can be stored.
            if not runs:
                raise

    def _store(self, opened: _OpenTool, outcome: Outcome, awaited: bool) -> None:
        state, call, info = self._state, opened.call, opened.call.info
        encoded = state.redactor.data(values.encode_outcome(outcome, where=info.name))
        state.amend(call, read_outcome=partial(values.decode_outcome_loosely, encoded))
        if (draft := state.setup.draft) and opened.slot:
            entry = ToolEntry(
                call.site,
                info.kind,
                call.arguments,
                encoded,
                call.event.duration_s,
                call.use_id,
                effect=info.effect,
                awaited=awaited,
                self_listed=info.name not in state.listed_at_start,
                code=opened.code,
            )
            if state.is_live:
                draft.add(opened.slot, entry, state.clock.new_readings())
            else:
                draft.keep(opened.slot, entry)

    @property
    def runs_a_tool(self) -> bool:
        return bool(self._tools)

    @property
    def is_busy(self) -> bool:
        return bool(self._tools or self._requests)

    def cut_short(self) -> None:
        """The run is over, so what is still under way is stored as the agent left it."""
        for ticket in sorted({*self._requests, *self._tools}):
            if opened := self._requests.get(ticket):
                began = bool(opened.head.status)
                self.http_ended(ticket, None if began else WireFailure("cancelled"), closed_early=began)
            else:
                self.tool_ended(ticket, Hangs(), awaited=False)

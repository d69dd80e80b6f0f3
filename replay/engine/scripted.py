"""The source that answers from a script while a run is recorded, so that no model is called."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from itertools import count
from typing import NoReturn

from replay import values, wire
from replay.calls import HttpReply, HttpRequest, ModelRequest, ToolResult
from replay.cassette.entries import HttpEntry, StoredRequest, ToolEntry
from replay.cassette.requests import parse_json
from replay.engine.decisions import Decision
from replay.engine.draft import Draft
from replay.engine.placing import Wishes
from replay.engine.source import Source
from replay.engine.state import HttpAttempt, State, ToolAttempt
from replay.errors import UsageError
from replay.matching.rounds import Round
from replay.matching.traffic import outcome_from_traffic
from replay.replies.script import Cue, Script, misfit, next_cue

_LISTED_CUES = 5


class Scripted(Source):
    def __init__(self, state: State, wishes: Wishes, script: Script, draft: Draft) -> None:
        super().__init__(state, wishes)
        self._script, self._draft = script, draft
        self._unused = list(script.cues)
        self._others = list(script.others)
        self._results: dict[tuple[HttpAttempt, str], ToolResult] = {}
        """By the reply that asked for each, and the id that it gave."""
        self._ids = count(1)

    def http(self, call: HttpAttempt) -> Decision | None:
        if call.round is None:
            reply = self._other_reply(call)
            return self._keep(call, reply, vouched=False) if reply else None
        request = call.round.request()
        if not self._unused:
            self._stop(f"{call.site} has no reply: {_all_used(len(self._script.cues))}. {_sent(request)}")
        cue = next_cue(self._unused, request)
        if why := misfit(cue, request, self._state.tools, kept=self._script.kept):
            self._stop(f"{call.site} can't get {cue.name}: {why}.")
        self._unused.remove(cue)
        decision = self._keep(call, self._written(cue, call.round, request), _is_vouched(cue, call.round))
        uses = call.round.reply().tool_uses
        self._results.update({(call, uses[at].id): cue.results[at] for at in cue.results if uses[at:]})
        return decision

    def tool(self, call: ToolAttempt) -> Decision | None:
        state, info = self._state, call.info
        result = self._results.get((call.wish.by, call.use_id)) if call.wish else None
        if result is None or info.runs:
            return None
        outcome = outcome_from_traffic(result, info)
        encoded = state.redactor.data(values.encode_outcome(outcome, where=info.name))
        entry = ToolEntry(
            call.site,
            info.kind,
            call.arguments,
            encoded,
            use_id=call.use_id,
            effect=info.effect,
            self_listed=info.name not in state.listed_at_start,
            code=state.setup.code_of(info),
            scripted=True,
        )
        self._draft.keep(self._draft.begin(call.index, call.rank), entry)
        state.amend(call, origin="scripted", read_outcome=lambda: values.decode_outcome_loosely(encoded))
        return self._deliver(call, values.decode_outcome(encoded))

    def finish(self) -> list[str]:
        """What the user should know once the agent has ended. Raises a `Halt` if the run must not be kept."""
        state, unused = self._state, self._unused
        if not unused or state.halt or any(turn.error for turn in state.trace.turns):
            return []
        names = ", ".join(cue.name for cue in unused[:_LISTED_CUES]) + (
            ", …" if unused[_LISTED_CUES:] else ""
        )
        if len(unused) == len(self._script.cues) and not self._script.kept:
            state.fail(
                UsageError(
                    "The agent made no call that replay knows for a model's, so replies= was not used. "
                    "Check that agent= is the function that talks to the model."
                )
            )
        if self._script.kept:
            self._stop(f"The agent ended without asking for {names}.")
        return [f"The agent ended without asking for {names}, so the cassette does not hold that."]

    def _stop(self, message: str) -> NoReturn:
        if self._script.kept:
            message = (
                f"The agent no longer fits the old replies. {message}\n{self._state.setup.path} was left as "
                f"it was. Record it from the real model: {self._state.setup.record_command}"
            )
        else:
            message += "\nNo model was called, and nothing was written. Correct replies= and record again."
        self._state.fail(UsageError(self._state.redactor.text(message)))

    def _written(self, cue: Cue, round_: Round, request: ModelRequest) -> HttpReply:
        """The very bytes, if they answer this kind of request. Else the same words in its dialect."""
        dialect, then, reply = round_.dialect, cue.round, cue.reply
        same = then is not None and then.dialect.name == dialect.name
        if then and then.wire:
            streams = then.dialect.streams(then.sent())
            if same and (then.dialect.framing, streams) == (dialect.framing, request.stream):
                return _at_once(then.wire)
            if reply.ending == "error":
                return dialect.write_error(max(then.wire.status, 500 * then.wire.ok), reply.error or "")
        if reply.ending not in dialect.endings:
            self._stop(f"{cue.name} ends in a {reply.ending}, which this API never sends.")
        estimator = self._state.recording.estimator
        said = reply.text + "".join(f"{use.name}{use.parameters}" for use in reply.tool_uses)
        reply = replace(
            reply,
            id="",
            tool_uses=reply.tool_uses if same else tuple(replace(use, id="") for use in reply.tool_uses),
            native=reply.native if same else None,
            model=request.model,
            input_tokens=estimator.request(round_.body()),
            cached_tokens=0,
            output_tokens=estimator.text(said),
        )
        return dialect.write_reply(reply, round_.sent(), fresh=self._fresh)

    def _other_reply(self, call: HttpAttempt) -> HttpReply | None:
        """For a request that is not to a model. With None it is sent, as in any recording."""
        state, request = self._state, call.request
        url, body = state.redactor.url(request.url), _content(state.redactor.request(request).body)
        alike = [
            entry
            for entry in self._others
            if entry.request.method == request.method and entry.request.url in (url, request.url)
        ]
        same = [entry for entry in alike if _stored_content(entry.request) == body]
        if found := same or ([] if self._script.kept else alike):
            self._others = [entry for entry in self._others if entry is not found[0]]
            return _at_once(found[0].reply)
        reply = wire.side_reply(request, state.recording.estimator.request)
        if reply is None and self._script.kept:
            self._stop(f"{call.site}, {request.method} {url[:200]}, is not in the old cassette as it is now.")
        return reply

    def _keep(self, call: HttpAttempt, reply: HttpReply, vouched: bool) -> Decision:
        state, request, probe = self._state, call.request, call.probe
        assert probe is not None

        def store(redacted: HttpRequest) -> StoredRequest:
            return self._draft.store_request(
                redacted, exact=redacted.body is request.body, digest=probe.digest
            )

        stored = state.redactor.stored(request, store)
        reply = state.redactor.reply(reply, request)
        entry = HttpEntry(call.site, stored, reply, scripted=True, vouched=vouched)
        self._draft.keep(self._draft.begin(call.index, site=call.site), entry)
        state.amend(call, origin="scripted")
        if call.round:
            call.round.accepted = entry.accepted
            if stored.load_json:
                call.round.read_from(stored.load_json)
        return self._serve(call, reply)

    def _fresh(self, prefix: str) -> str:
        """The same each time, so that recording again changes only what the agent changed."""
        return prefix + hashlib.sha256(f"scripted {next(self._ids)}".encode()).hexdigest()[:24]


def _is_vouched(cue: Cue, now: Round) -> bool:
    """The request breaks a rule of the API, and a real server once took one that broke the same."""
    if cue.round is None or not cue.round.accepted or not now.refusals:
        return False
    return {each.breach for each in now.refusals} <= {each.breach for each in cue.round.refusals}


def _at_once(reply: HttpReply) -> HttpReply:
    return replace(reply, wait_s=0.0, chunks=tuple(chunk._replace(wait_s=0.0) for chunk in reply.chunks))


def _content(body: bytes) -> object:
    parsed = parse_json(body)
    return body if parsed is None else parsed


def _stored_content(request: StoredRequest) -> object:
    return request.load_json() if request.load_json else request.body


def _all_used(replies: int) -> str:
    return "the only one is used" if replies == 1 else f"all {replies} are used"


def _sent(request: ModelRequest) -> str:
    last = request.messages[-1] if request.messages else None
    text = " ".join([*(result.text for result in last.tool_results), last.text]).strip() if last else ""
    return f"Its last message is {text[:200]!r}."

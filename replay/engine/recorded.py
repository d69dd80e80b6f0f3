"""The sources that answer from what was stored: the cassette, and the results of earlier recordings."""

from __future__ import annotations

from dataclasses import replace

from replay.engine.decisions import Decision
from replay.engine.source import Source
from replay.engine.state import HttpAttempt, State, ToolAttempt
from replay.matching.recording import RecordedHttp, RecordedTool


class Recorded(Source):
    """The clean run, or a branch."""

    def http(self, call: HttpAttempt) -> Decision | None:
        state, match = self._state, call.match
        if match is None:
            return None
        state.play(match)
        if match.entry.scripted:
            state.amend(call, origin="scripted")
        if (draft := state.setup.draft) and self._is_kept(match):
            draft.keep(draft.begin(call.index, site=call.site), match.entry)
        if call.round and match.round:
            call.round.share_reply(match.round)
            if not state.off_script:
                # The clean run shows in which of the scenario's turns each recorded reply belongs.
                state.recording.turn_of[match.round] = state.turn
        return self._serve(call, match.entry.reply)

    def tool(self, call: ToolAttempt) -> Decision | None:
        state, match, reuse = self._state, call.match, self._state.setup.reuse
        if match is None:
            return None
        state.play(match)
        if call.info.runs or call.site == state.setup.rerun:
            return None
        if reuse and call.index is not None and not reuse.allows(call.info, match.entry):
            return None
        if self._is_kept(match):
            _keep(self._state, call, match)
        return self._deliver_recorded(call, match)

    def _is_kept(self, match: RecordedHttp | RecordedTool) -> bool:
        return self._state.policy.extends or match.branch is not None


class Reused(Source):
    """While recording again: a tool's earlier result, where that still holds."""

    def tool(self, call: ToolAttempt) -> Decision | None:
        state, info = self._state, call.info
        reuse = state.setup.reuse
        if reuse is None or call.index is None or info.runs:
            return None
        match = reuse.take(info, state.setup.code_of(info), call.arguments, state.comparison)
        if match is None:
            return None
        _keep(state, call, match)
        return self._deliver_recorded(call, match)


def _keep(state: State, call: ToolAttempt, match: RecordedTool) -> None:
    if (draft := state.setup.draft) and match.entry:
        entry = replace(match.entry, site=call.site, use_id=call.use_id)
        draft.keep(draft.begin(call.index, call.rank), entry)

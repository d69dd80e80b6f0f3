"""The source that keeps a recorded read from showing a write that had no effect in this run."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

from replay import values
from replay.calls import Outcome, Raised, Returned, Yielded
from replay.engine.decisions import Decision
from replay.engine.placing import Wishes
from replay.engine.source import Source, recorded_outcome
from replay.engine.state import State, ToolAttempt
from replay.faults import damage
from replay.faults.shapes import opened
from replay.faults.targets import Unfit
from replay.matching import find
from replay.matching.recording import RecordedTool

_WRITES = ("write", "dangerous")


class Unwritten(Source):
    """Once a write has come to nothing or was denied, a read that was recorded after it no longer holds.

    The same read from before that write takes its place. With none, nobody knows what the tool would say, so
    the result keeps its shape, loses its content, and counts as made up.
    """

    def __init__(self, state: State, wishes: Wishes) -> None:
        super().__init__(state, wishes)
        self._attempts_read = 0
        self._held_back = False

    def tool(self, call: ToolAttempt) -> Decision | None:
        state, info = self._state, call.info
        if not state.off_script or info.runs or info.kind != "tool" or info.effect in _WRITES:
            return None
        if call.index is None or not self._is_anything_held_back():
            return None
        usual = call.match or self._nearest(call)
        if usual is None or usual.branch is not None:
            return None
        missing = self._first_missing_write()
        if missing is None or self._order.get(usual, 0) < missing:
            return None
        same = find.same_arguments(state.recording.calls_of(info.name), call.arguments, state.comparison)
        if earlier := [item for item in same if self._order.get(item, missing) < missing]:
            return self._deliver_recorded(call, earlier[-1])
        outcome = _blank(recorded_outcome(call, usual)())
        state.amend(call, origin="simulated", made_up=True, read_outcome=lambda: outcome)
        return self._deliver(call, outcome)

    def _is_anything_held_back(self) -> bool:
        attempts = self._state.attempts
        for call in attempts[self._attempts_read : -1]:
            if isinstance(call, ToolAttempt) and call.event.origin in ("injected", "simulated"):
                denied = call.info.kind == "approval" and not call.event.granted
                self._held_back |= denied or (call.info.effect in _WRITES and not call.event.took_effect)
        self._attempts_read = len(attempts) - 1
        return self._held_back

    @cached_property
    def _order(self) -> dict[RecordedTool, int]:
        """The clean run's tool calls, each with its place in the cassette."""
        recording = self._state.recording
        places = {id(entry): place for place, entry in enumerate(recording.cassette.entries)}
        return {item: places[id(item.entry)] for item in recording.clean_tools if item.entry}

    def _first_missing_write(self) -> int | None:
        """The place of the first write that took effect in the recording, and has not in this run."""
        state = self._state
        done = [
            call
            for call in state.attempts
            if isinstance(call, ToolAttempt) and call.info.effect in _WRITES and call.event.took_effect
        ]
        matched = {call.match.site for call in done if call.match}
        # One that was never recorded, as with a new key, may stand for any write of its tool.
        unmatched = {call.info.name for call in done if call.match is None}
        missing = (
            place
            for item, place in self._order.items()
            if item.site not in matched and item.site.name not in unmatched and self._wrote(item)
        )
        return min(missing, default=None)

    def _wrote(self, item: RecordedTool) -> bool:
        assert item.entry is not None
        info = self._state.tools.get(item.site.name)
        if (info.effect if info else item.entry.effect) not in _WRITES:
            return False
        return not isinstance(values.decode_outcome_loosely(item.entry.outcome), Raised)


def _blank(outcome: Outcome) -> Outcome:
    if isinstance(outcome, Yielded):
        return Yielded(())
    if isinstance(outcome, Returned):
        with suppress(Unfit):
            usual = opened(outcome.value)
            data = usual.data
            with suppress(Unfit):
                data = damage.emptied(data, same_keys=True)
            return Returned(usual.wrap(damage.blanked(data)))
    return outcome

"""What the boundary shows of an agent that acts in text.

A reply *acts in text* if its request offers no tools, and the agent then calls a tool that the reply names.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from weakref import WeakKeyDictionary

from replay.calls import ModelRequest, ToolUse, Value
from replay.calls.model import mentions
from replay.cassette.entries import ToolEntry
from replay.engine.state import HttpAttempt, State, ToolAttempt
from replay.matching.recording import Recording
from replay.matching.rounds import Round
from replay.standin.situation import InText, Told
from replay.trace.events import ToolCall

_actions: WeakKeyDictionary[Recording, dict[int, tuple[str, ...]]] = WeakKeyDictionary()


def asks_in_text(round_: Round | None, name: str) -> bool:
    if round_ is None or (reply := round_.reply()).tool_uses:
        return False
    return mentions(reply.text, name) and not round_.request().tools


def cut_use(call: HttpAttempt, name: str, arguments: Value, is_recorded: bool) -> ToolUse | None:
    """The agent made a call out of a reply that was cut off, and the whole reply had no such call."""
    is_cut = call.round is not None and call.round.reply().ending == "cut" and not is_recorded
    return ToolUse("", name, arguments if isinstance(arguments, dict) else {}, cut=True) if is_cut else None


def actions_of(recording: Recording) -> Mapping[int, tuple[str, ...]]:
    """By index in the script, the tools that each reply calls in text."""
    if recording not in _actions:
        indexes = {id(round_): index for index, (_, round_) in enumerate(recording.answered)}
        rounds = {id(item.entry): item.round for item in recording.clean_http if item.round}
        found: dict[int, tuple[str, ...]] = {}
        last = None
        for entry in recording.cassette.entries:
            last = rounds.get(id(entry), last)
            if not isinstance(entry, ToolEntry) or entry.kind != "tool" or entry.use_id:
                continue
            if entry.site and id(last) in indexes and asks_in_text(last, entry.site.name):
                found[indexes[id(last)]] = (*found.get(indexes[id(last)], ()), entry.site.name)
        _actions[recording] = found
    return _actions[recording]


class Reader:
    """Follows one run for the stand-in."""

    def __init__(self, state: State, told: Callable[[ToolCall], Told]) -> None:
        self._state, self._told = state, told
        self.simulated: dict[Round, int] = {}
        """The script's reply that the stand-in gave in each round."""

    def read(self, request: ModelRequest) -> InText | None:
        state = self._state
        if request.tools or not (actions := actions_of(state.recording)):
            return None
        indexes = {round_: index for index, (_, round_) in enumerate(state.recording.answered)}
        given: list[int] = []
        told: Told = "ok"
        for call in state.attempts:
            if call.index is None or call.index < state.turn_at:
                continue
            if isinstance(call, ToolAttempt):
                if told == "ok" and call.event.kind == "tool":
                    told = "failed" if call.open else self._told(call.event)
                elif told == "ok" and not call.event.granted:
                    told = "denied"
            elif call.round and call.event.origin != "injected":
                recorded = indexes.get(call.match.round) if call.match and call.match.round else None
                if (index := self.simulated.get(call.round, recorded)) is not None:
                    given.append(index)
                    told = "ok"
        endings = tuple(name for name, info in state.tools.items() if info.by_name)
        return InText(actions, given, told, endings, state.trace.harness.clean_answer)

    def harmless_action(self, request: ModelRequest | None) -> str:
        """A recorded reply that calls tools in text, none of them a write, and does not end the work."""
        state = self._state
        if request is None or request.tools:
            return ""
        for index, names in actions_of(state.recording).items():
            infos = [state.tools.get(name) for name in names]
            text = state.recording.script[index].text
            ends = any(info.by_name and mentions(text, name) for name, info in state.tools.items())
            if not ends and all(info and info.effect not in ("write", "dangerous") for info in infos):
                return text
        return ""

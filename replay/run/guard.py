"""Ends a run in which a listed tool ran outside interception.

The traffic shows that the model was given a tool's result, and interception shows that the tool was not
called. Either it ran out of sight, or the agent answered by itself: a denial, a cache, a budget. The first is
taken as known where the recording ran the tool for that very request, or where the agent reached another
process while the request was open. Anything else is a doubt, which is said, and which `may_skip` settles.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from replay.calls import ToolInfo, ToolResult
from replay.cassette.entries import HttpEntry
from replay.errors import UsageError
from replay.run.sites import Ask
from replay.run.state import State
from replay.trace.data import parse_text
from replay.trace.emptiness import looks_failed
from replay.trace.events import HttpCall, ModelCall, ToolCall
from replay.trace.traffic import exchanges

_ADVICE = (
    "List the function that does the work. If that is in another process, list the one that hands it over. "
    "If the agent answers such a call by itself, say so: replay.tool(..., may_skip=True)."
)


class Guard:
    def __init__(self, state: State, in_children: Callable[[], list[str]]) -> None:
        """`in_children` gives the tools that another process was kept from running."""
        self._state = state
        self._in_children = in_children
        self._settled: set[Ask] = set()
        self._handed_over: set[Ask] = set()
        self._doubted: dict[str, None] = {}

    def see(self, event: HttpCall | ToolCall) -> None:
        """Before each call is answered."""
        self._check_children()
        if not isinstance(event, ModelCall) or not (asks := self._open_asks(event)):
            return
        told = {(use.id, use.name): result for use, result in exchanges(event.request)}
        for ask in asks:
            if result := told.get((ask.use.id, ask.use.name)):
                self._settled.add(ask)
                self._judge(ask, result)

    def reach_out(self) -> None:
        """Before the agent starts or writes to a process in which no tool can be held back."""
        state = self._state
        with state.lock:
            if state.ended or any(isinstance(call, ToolCall) for call in state.open):
                return
            for ask in self._open_asks(None):
                self._handed_over.add(ask)
                info = state.trace._tools[ask.use.name]
                if info.effect in ("write", "dangerous") and (advice := self._why_not(info.name)):
                    self._refuse(
                        f"The model asked for {info.name}, whose effect is {info.effect!r}, and the agent "
                        f"turned to another process, where it could run for real. That was stopped. {advice}"
                    )

    def _why_not(self, name: str) -> str:
        """Empty if the write may happen, or if the recording shows that it happens in this process."""
        setup, recording = self._state.setup, self._state.recording
        if setup.mode == "replay" and recording.cassette.layout == "replay" and name not in recording.tools:
            return "The recording holds no call of the function that is listed under that name."
        return "" if setup.allow_writes else "If it may write, run again with --allow-writes."

    def finish(self) -> None:
        """After the run. A tool in a child explains whatever else went wrong."""
        self._check_children()
        state = self._state
        if state.halt or not state.trace.unplayed:
            return
        # Traffic in no dialect names no tool, but the recording's order still shows what was passed over.
        played = {id(item.entry) for item in state.played}
        started, passed = False, None
        for entry in state.recording.cassette.entries:
            if isinstance(entry, HttpEntry):
                started = id(entry) in played
                if started and passed:
                    self._went_past(passed.name, str(passed))
                passed = None
            elif started and id(entry) not in played and (site := getattr(entry, "site", None)):
                info = self._held(site.name)
                if info and info.effect != "read" and str(site) in state.trace.unplayed:
                    passed = passed or site

    def doubts(self) -> list[str]:
        """Of tools that were never seen to be called."""
        seen = {event.name for event in self._state.trace.events if isinstance(event, ToolCall)}
        return [
            f"The model was given a result of {name}, but the function listed under that name was never "
            f"called. replay can't tell whether something else ran it for real. {_ADVICE}"
            for name in self._doubted
            if name not in seen
        ]

    def _held(self, name: str) -> ToolInfo | None:
        """A tool that only interception may answer."""
        trace = self._state.trace
        info = trace._tools[name] if name in trace._listed else None
        return info if info and info.kind == "tool" and info.effect != "local" and not info.may_skip else None

    def _open_asks(self, but: ModelCall | None) -> list[Ask]:
        """After a fault, an agent rightly answers calls by itself."""
        state = self._state
        if state.off_script or not state.trace._listed:
            return []
        return [
            ask
            for ask in state.asks.waiting()
            if ask.by is not but and ask not in self._settled and self._held(ask.use.name) and not ask.use.cut
        ]

    def _judge(self, ask: Ask, result: ToolResult) -> None:
        state, name = self._state, ask.use.name
        if result.is_error or ask.use.raw is not None or self._is_denied(ask):
            return
        recorded = (item for item in state.recording.tools.get(name, ()) if item.branch is None)
        if ask.by.origin == "recorded" and state.trace._tools[name].effect != "read":
            for item in recorded:
                if (item.site, item.use_id) == (ask.site, ask.use.id) and item not in state.played:
                    self._went_past(name, str(item.site))
        if ask in self._handed_over:
            self._refuse(
                f"The model was given a result of {name}, but the function listed under that name was not "
                "called, and the agent had turned to another process. So it ran there, for real, as it would "
                "in every replay."
            )
        if not looks_failed(parse_text(result.text)):
            self._doubted[name] = None

    def _is_denied(self, ask: Ask) -> bool:
        for event in reversed(self._state.trace.events):
            if event is ask.by:
                break
            if isinstance(event, ToolCall) and event.kind == "approval" and not event.granted:
                return True
        return False

    def _went_past(self, name: str, site: str) -> NoReturn:
        self._state.diverge(
            f"The agent went past the recorded call {site} without calling the function listed as {name}, "
            "so something else may have run it for real.",
            [_ADVICE],
        )

    def _check_children(self) -> None:
        if names := ", ".join(dict.fromkeys(self._in_children())):
            self._refuse(
                f"The agent calls {names} in another process, where replay can neither record nor replay it. "
                "It was not run.",
                "List the function that hands the work to that process, in its place. If it may run for real "
                'in every mode, give it effect="local".',
            )

    def _refuse(self, message: str, advice: str = _ADVICE) -> NoReturn:
        unsaved = "" if self._state.setup.mode == "replay" else " The recording was not saved."
        self._state.fail(UsageError(f"{message}{unsaved}\n{advice}"))

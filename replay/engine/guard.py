"""Ends a run in which a listed tool ran outside interception.

The traffic shows that the model was given a tool's result, and interception shows that the tool was not
called. Either it ran out of sight, or the agent answered by itself: a denial, a cache, a budget. The first is
taken as known where the recording ran the tool for that very request, or where the agent reached another
process while the request was open. Anything else is a doubt, which is said, and which `may_skip` settles.
"""

from __future__ import annotations

from typing import NoReturn

from replay.calls import ModelRequest, ToolInfo, ToolResult
from replay.calls.results import looks_failed, parse_text
from replay.cassette.entries import HttpEntry
from replay.engine.placing import Wishes
from replay.engine.source import Source
from replay.engine.state import HttpAttempt, State, ToolAttempt, Wish
from replay.errors import UsageError
from replay.trace.traffic import exchanges

_ADVICE = (
    "List the function that does the work. If that is in another process, list the one that hands it over. "
    "If the agent answers such a call by itself, say so: replay.tool(..., may_skip=True)."
)


class Guard(Source):
    def __init__(self, state: State, wishes: Wishes) -> None:
        super().__init__(state, wishes)
        self._settled: set[Wish] = set()
        self._handed_over: set[Wish] = set()
        self._doubted: dict[str, None] = {}

    def http(self, call: HttpAttempt) -> None:
        if call.round is None or not (wishes := self._open_wishes(call)):
            return
        told = {(use.id, use.name): result for use, result in exchanges(call.round.request())}
        for wish in wishes:
            if result := told.get((wish.use.id, wish.use.name)):
                self._settled.add(wish)
                self._judge(wish, result, call.round.request())

    def reaches_a_process(self) -> None:
        for wish in self._open_wishes(None):
            self._handed_over.add(wish)
            info = self._state.tools[wish.use.name]
            if info.effect in ("write", "dangerous") and (advice := self._why_not(info.name)):
                self._refuse(
                    f"The model asked for {info.name}, whose effect is {info.effect!r}, and the agent "
                    f"turned to another process, where it could run for real. That was stopped. {advice}"
                )

    def _why_not(self, name: str) -> str:
        """Empty if the write may happen, or if the recording shows that it happens in this process."""
        setup, recording = self._state.setup, self._state.recording
        if not setup.policy.live and recording.cassette.layout == "replay" and name not in recording.tools:
            return "The recording holds no call of the function that is listed under that name."
        return "" if setup.allow_writes else "If it may write, run again with --allow-writes."

    def check_passed_over(self) -> None:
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

    def doubts(self) -> tuple[str, ...]:
        """Of tools that were never seen to be called."""
        calls = self._state.attempts if self._doubted else ()
        seen = {call.info.name for call in calls if isinstance(call, ToolAttempt)}
        return tuple(
            f"The model was given a result of {name}, but the function listed under that name was never "
            f"called. replay can't tell whether something else ran it for real. {_ADVICE}"
            for name in self._doubted
            if name not in seen
        )

    def _held(self, name: str) -> ToolInfo | None:
        """A tool that only interception may answer."""
        info = self._state.tools[name] if name in self._state.listed else None
        return info if info and info.kind == "tool" and not (info.runs or info.may_skip) else None

    def _open_wishes(self, but: HttpAttempt | None) -> list[Wish]:
        """After a fault, an agent rightly answers calls by itself."""
        state = self._state
        if state.off_script or not state.listed:
            return []
        return [
            wish
            for wish in self._wishes.waiting()
            if wish.by is not but
            and wish not in self._settled
            and self._held(wish.use.name)
            and not wish.use.cut
        ]

    def _judge(self, wish: Wish, result: ToolResult, request: ModelRequest) -> None:
        state, name = self._state, wish.use.name
        if result.is_error or wish.use.raw is not None or self._is_denied(wish):
            return
        recorded = (item for item in state.recording.tools.get(name, ()) if item.branch is None)
        if wish.by.event.origin in ("recorded", "scripted") and state.tools[name].effect != "read":
            for item in recorded:
                if (item.site, item.use_id) == (wish.site, wish.use.id) and item not in state.played:
                    self._went_past(name, str(item.site))
        if wish in self._handed_over and not self._is_repeat(wish, result, request):
            self._refuse(
                f"The model was given a result of {name}, but the function listed under that name was not "
                "called, and the agent had turned to another process. So it ran there, for real, as it would "
                "in every replay."
            )
        if not looks_failed(parse_text(result.text)):
            self._doubted[name] = None

    def _is_repeat(self, wish: Wish, result: ToolResult, request: ModelRequest) -> bool:
        """As from a cache: the tool was called here, and the model has had this very answer before."""
        asked, calls = wish.use, self._state.attempts
        same = [
            told
            for use, told in exchanges(request)
            if told and (use.name, use.parameters, told.text) == (asked.name, asked.parameters, result.text)
        ]
        return len(same) > 1 and any(isinstance(c, ToolAttempt) and c.info.name == asked.name for c in calls)

    def _is_denied(self, wish: Wish) -> bool:
        for call in reversed(self._state.attempts):
            if call is wish.by:
                break
            if isinstance(call, ToolAttempt) and call.info.kind == "approval" and not call.event.granted:
                return True
        return False

    def _went_past(self, name: str, site: str) -> NoReturn:
        self._state.diverge(
            f"The agent went past the recorded call {site} without calling the function listed as {name}, "
            "so something else may have run it for real.",
            [_ADVICE],
        )

    def called_in_a_child(self, tools: list[str]) -> NoReturn:
        self._refuse(
            f"The agent calls {', '.join(dict.fromkeys(tools))} in another process, where replay can neither "
            "record nor replay it. It was not run.",
            "List the function that hands the work to that process, in its place. If it may run for real "
            'in every mode, give it run=True, or effect="local".',
        )

    def _refuse(self, message: str, advice: str = _ADVICE) -> NoReturn:
        unsaved = " The recording was not saved." if self._state.policy.live else ""
        self._state.fail(UsageError(f"{message}{unsaved}\n{advice}"))

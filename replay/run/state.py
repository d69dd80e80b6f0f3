"""What the deciders of one run share, and the two ways in which the harness ends a run."""

from __future__ import annotations

import math
import secrets
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NoReturn, TypeVar

from replay.calls import Site
from replay.cassette.redaction import Redactor
from replay.config import Limits
from replay.errors import Divergence, Halt, ReplayError
from replay.faults import Fault
from replay.faults.targets import ToolTarget, WireTarget
from replay.matching.compare import Comparison
from replay.matching.recording import RecordedHttp, RecordedTool, Recording
from replay.matching.volatile import Volatile
from replay.run.schedule import Schedule
from replay.run.setup import Setup
from replay.run.sites import Asks, Sites
from replay.trace import Trace
from replay.trace.events import Call, HttpCall, ModelCall, Place, Stop, ToolCall
from replay.world import Stuck, World, frames, real
from replay.world.outside import outsiders

Recorded = TypeVar("Recorded", RecordedHttp, RecordedTool)

_SWALLOWED_HALTS = 20
_CLEAN_RUN_PATIENCE = 10


class Stopped(Halt):
    """Raised inside the agent at a limit, or when the harness itself can't go on."""


class State:
    def __init__(self, setup: Setup, owner: object) -> None:
        self.setup = setup
        self.recording = recording = setup.recording
        self.lock = threading.RLock()
        self.redactor = Redactor(setup.redact)
        self.trace = Trace()
        self.trace._scrub = self.redactor.text
        self.trace.reaction = setup.reaction
        self.trace._source = recording.cassette.source
        # The default token limits follow from the recording, so a run that makes it has none.
        has_defaults = setup.judged and setup.mode in ("replay", "branch")
        self.limits = self.trace._limits = (
            _with_token_limits(setup.limits, recording) if has_defaults else setup.limits
        )
        self.listed_at_start: frozenset[str] = frozenset()
        self.sites = Sites()
        self.asks = Asks(self.sites, recording)
        self.schedule = Schedule(setup.faults)
        self.played: set[RecordedHttp | RecordedTool] = set()
        self.retold: set[str] = set()
        """The texts from the model's traffic that listed tools were answered with."""
        self.targets: dict[Site, ToolTarget | WireTarget] = {}
        self.open: dict[Call, Callable[[], None]] = {}
        """Live calls under way, each with what cuts it short."""
        self.on_call: Callable[[HttpCall | ToolCall], None] = lambda event: None
        """Sees each call before it is answered, and may end the run."""
        self.last_reply: ModelCall | None = None
        self.turn = 0
        self.off_script = setup.improvise
        """A fault has fired, so a call that was never recorded is no divergence."""
        self.is_live = setup.mode == "record"
        self.waits_for_ever = False
        self.branch = recording.branch_of.get(tuple(map(str, setup.faults))) if setup.faults else None
        self.halt: Halt | None = None
        self.problem: ReplayError | None = None
        self.ended = False
        self._calls_after_halt = 0
        self._outer_alarm = _alarm_is_set()
        self._http_attempts = self._tool_sites = 0
        self.world = self._make_world(owner)

    def _make_world(self, owner: object) -> World:
        setup, cassette = self.setup, self.recording.cassette
        watched = setup.mode == "replay" and (setup.judged or bool(setup.faults))
        patience = 1 if setup.faults or setup.improvise else _CLEAN_RUN_PATIENCE
        return World(
            owner,
            virtual=not self.is_live,
            start_s=cassette.recorded_at_s or real.time(),
            readings=cassette.readings if self.branch is None else cassette.branches[self.branch].readings,
            # What an extended run draws may reach the live service, so it must be new each time.
            seed=secrets.randbits(63) if setup.mode == "extend" else int(cassette.recorded_at_s * 1000),
            virtual_limit_s=setup.limits.virtual_s if watched or setup.faults else math.inf,
            real_limit_s=setup.limits.real_s * patience if watched else None,
            on_stuck=self._stuck,
        )

    def comparison(self) -> Comparison:
        volatile = Volatile(
            self.recording.cassette.recorded_at_s,
            self._real_start_s,
            self.world.clock_shifted,
            self.recording.is_data,
            self.redactor.text,
        )
        return Comparison(self.setup.ignore, volatile, self.recording.is_result, self.retold)

    @cached_property
    def _real_start_s(self) -> float:
        return real.time()

    def admit(self) -> None:
        """Every call passes here first."""
        if self.halt is not None:
            self._calls_after_halt += 1
            if self._calls_after_halt == _SWALLOWED_HALTS:
                self.world.stop_by_force(self.halt)
            raise type(self.halt)(*self.halt.args)

    def count_http(self) -> None:
        self._http_attempts += 1
        self._limit("model", self._http_attempts - len(self.recording.clean_http), self.limits.model_calls)

    def count_tool(self, site: Site) -> None:
        """A retry is the same call, or a few for each would put a bounded agent past the limit."""
        attempts = self.sites.attempts[site] + 1
        self._tool_sites += attempts == 1
        most = max(self._tool_sites, attempts)
        self._limit("tool", most - len(self.recording.clean_tools), self.limits.tool_calls)

    def _limit(self, kind: str, beyond: int, limit: int) -> None:
        if beyond > limit and self.setup.mode in ("replay", "branch"):
            self.stop(Stop("calls", f"The agent went on past {limit} {kind} calls beyond the recording."))

    def choose(self, matches: Sequence[Recorded], site: Site | None) -> Recorded | None:
        """The one to play. Until a fault fires each is played once, and branches are out of reach."""
        if not self.off_script:
            unplayed = [item for item in matches if item.branch is None and item not in self.played]
            if site is not None and len(unplayed) > 1:
                return next((item for item in unplayed if item.site == site), unplayed[0])
            return unplayed[0] if unplayed else None
        for scope in (self.branch, None):
            if within := [item for item in matches if item.branch == scope]:
                break
        else:
            within = [item for item in matches if item.branch == matches[0].branch]
        if not within:
            return None
        # Of a call's recorded attempts take the last: with recorded failures on top, a fault would be unfair.
        last = list({item.site: item for item in within}.values())
        fresh = (item for item in last if item not in self.played)
        return next((item for item in last if item.site == site), None) or next(fresh, last[-1])

    def play(self, item: RecordedHttp | RecordedTool) -> None:
        self.played.add(item)
        if item.branch is not None:
            self.branch = item.branch
            self.trace._on_branch = True

    def log(self, event: HttpCall | ToolCall) -> None:
        event.attempt = self.sites.attempt(event.address)
        event.started_s = self.world.elapsed_s()
        self.trace.events.append(event)
        self.world.progress(event.attempt == 1)
        self.on_call(event)

    def inject(self, event: Call, fault: Fault) -> None:
        event.origin, event.fault, event.fault_name = "injected", str(fault), fault.name
        if not self.off_script:
            self.off_script = True
            self.world.mark_fault()

    def left_to_other_threads(self) -> list[str]:
        """Warnings, for a replay that has ended, of work that a thread from before it may yet do for real."""
        if self.is_live or not (self.trace._listed or self.recording.clean_http):
            return []
        threads = list(self.world.interrupted)
        if self.trace.unplayed or self.world.tape.outsiders_due > 0:
            threads += outsiders(self.world)
        if not threads:
            return []
        names = ", ".join(map(repr, dict.fromkeys(threads)))
        return [
            f"The run may have left work to a thread from before it ({names}). What that thread calls from "
            "now on is not replayed: a tool may run for real. Have the agent wait until the work is done, "
            "as with Queue.join(), or list the function that hands it over in tools=."
        ]

    def go_live(self) -> None:
        if not self.is_live:
            self.is_live = True
            self.world.go_live()

    @property
    def if_meant(self) -> str:
        if self.recording.cassette.layout != "replay":
            return "If the change is meant, record to a new path: another recorder's cassette is read-only."
        return f"If the change is meant, record it again: {self.setup.record_command}"

    def diverge(self, headline: str, details: Sequence[str] = (), advice: str = "") -> NoReturn:
        advice = advice or self.if_meant
        message = "\n".join([headline, *details, f"Cassette: {self.setup.path}", advice])
        divergence = Divergence(self.redactor.text(message))
        self.halt = self.halt or divergence
        raise divergence

    def read_past_end(self, site: str) -> NoReturn:
        message = f"The agent read more of {site}'s reply than it did when it was recorded."
        if self.off_script:
            self.stop(Stop("unanswerable", message))
        self.diverge(message)

    def fail(self, problem: ReplayError) -> NoReturn:
        """The harness can't go on. The agent must not take that for a failure of its own call."""
        self.problem = self.problem or problem
        self.halt = self.halt or Stopped(str(problem))
        raise Stopped(str(problem)) from None

    def stop(self, stop: Stop) -> NoReturn:
        halt = self._stopped(replace(stop, place=_place([sys._getframe()])))
        self.world.stop(halt)
        raise halt

    def _stopped(self, stop: Stop) -> Halt:
        if self.halt is None:
            self.trace.stop, self.halt = stop, Stopped(stop.message)
        return self.halt

    def _stuck(self, stuck: Stuck) -> BaseException | None:
        place = _place(stuck.frames)
        if stuck.reason == "watchdog":
            message = "The agent made no call for too long in real time, in a way that the clock can't see."
            return self._stopped(Stop("watchdog", message, place=place))
        if stuck.reason == "no_deadline" and not (self.off_script or self.waits_for_ever or self.halt):
            # The recorded run got past this wait, so something outside the run will end it.
            return None
        if _alarm_is_set() and not self._outer_alarm:
            message = "The agent's deadline is a signal.alarm, which the virtual clock can't ring."
            return self._stopped(Stop("watchdog", message, place=place))
        calls = [event for event in self.trace.events if isinstance(event, Call)]
        call = next((event for event in reversed(calls) if event.duration_s == math.inf), None)
        what = f"on {call.site}" if call else f"after {calls[-1].site}" if calls else "before any call"
        if stuck.reason == "no_deadline":
            message = f"The agent waits {what} with no deadline."
        else:
            message = f"The agent was still waiting {what} after {self.limits.virtual_s:g} s of virtual time."
        call = call or (calls[-1] if calls else None)
        if call is None:
            return self._stopped(Stop("hang", message, "other", place))
        return self._stopped(Stop("hang", message, "model" if isinstance(call, ModelCall) else "tool", place))


def _alarm_is_set() -> bool:
    return hasattr(signal, "getitimer") and signal.getitimer(signal.ITIMER_REAL)[0] > 0


def _place(stacks: Sequence[object]) -> Place | None:
    for stack in stacks:
        if frame := frames.agent_frame(stack):  # type: ignore[arg-type]
            function = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"
            return Place(frame.f_code.co_filename, frame.f_lineno, function)
    return None


def _with_token_limits(limits: Limits, recording: Recording) -> Limits:
    sizes = recording.request_tokens
    request, total = limits.request_tokens, limits.total_tokens
    return replace(
        limits,
        request_tokens=max(100_000, 3 * max(sizes)) if request is None else request,
        total_tokens=max(2_000_000, 3 * sum(sizes)) if total is None else total,
    )

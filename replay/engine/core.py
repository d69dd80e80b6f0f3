"""The engine of one run.

`decide` places a call, logs it, and asks each source in turn until one answers:

    TokenLimit   refuses or stops a request that is too large
    Guard        stops a run in which a listed tool ran unseen
    Injected     a fault that is due
    Unwritten    a read, after a write that had no effect
    Recorded     the cassette: the clean run, or a branch
    Scripted     while recording with no model: a reply or a result of the script
    Reused       an earlier recording's tool result that still holds
    Live         the real service, as far as the policy allows; the body of a tool that runs
    StandIn      whatever is left

One thread at a time may use it. Where the harness ends the run, `decide` gives `Stop`, and the other methods
raise the `Halt` itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn

from replay.calls import Chunk, Headers, HttpReply, HttpRequest, Outcome, Site, ToolInfo, WireFailure
from replay.cassette.entries import Readings, RemarkEntry
from replay.engine.decisions import IN_FLIGHT_S, Clock, Decision, Raise, Serve, Stop, ToolRequest
from replay.engine.draft import Slot
from replay.engine.guard import Guard
from replay.engine.injected import Injected
from replay.engine.live import Live
from replay.engine.placing import Placer
from replay.engine.recorded import Recorded, Reused
from replay.engine.scripted import Scripted
from replay.engine.setup import Setup
from replay.engine.simulated import StandIn, TokenLimit
from replay.engine.state import State
from replay.engine.unwritten import Unwritten
from replay.errors import CassetteError, Divergence, Halt, ReplayError, UsageError
from replay.faults import Fault
from replay.faults.targets import ToolTarget, WireTarget
from replay.matching.recording import PLUMBING, RecordedHttp, RecordedTool
from replay.redaction import Redactor
from replay.trace import Trace, events
from replay.trace.events import ModelCall, Place, Turn

_SWALLOWED_HALTS = 20


@dataclass(frozen=True, kw_only=True, slots=True)
class Summary:
    """How a run stands, beyond what its trace says."""

    setup: Setup
    trace: Trace
    redactor: Redactor
    halt: Halt | None
    """What the harness raised in the agent to end the run."""
    problem: ReplayError | None
    """Why the harness itself could not go on."""
    off_script: bool
    """A fault has fired, or the input was never recorded."""
    played: frozenset[RecordedHttp | RecordedTool]
    targets: Mapping[Site, ToolTarget | WireTarget]
    fired: tuple[Fault, ...]
    unfired: tuple[str, ...]
    """For each fault that never fired, why."""
    doubts: tuple[str, ...]
    """Of listed tools that may have run for real."""
    notes: tuple[str, ...]
    """What the host has to say of the run."""
    readings: Readings
    """Of a live run: what it read from the clock and from entropy."""
    renumber: Callable[[Mapping[int, Site]], None]
    """Gives these events the sites that they have in the cassette, so that every replay agrees."""


def _in_flight(decision: Decision) -> Decision:
    if not isinstance(decision, Serve | Raise):
        return decision
    if isinstance(decision, Serve) and isinstance(reply := decision.value, HttpReply):
        return replace(decision, value=replace(reply, wait_s=max(reply.wait_s, IN_FLIGHT_S)))
    return replace(decision, wait_s=max(decision.wait_s, IN_FLIGHT_S))


class Engine:
    def __init__(self, setup: Setup, clock: Clock, locate: Callable[[], Place | None]) -> None:
        """`locate` gives the line of the agent that is making the current call."""
        self._state = state = State(setup, clock, locate)
        self._placer = Placer(state)
        wishes = self._placer.wishes
        stand_in = StandIn(state, wishes)
        self._guard = Guard(state, wishes)
        self._injected = Injected(state, wishes, stand_in)
        self._live = Live(state, wishes)
        script, draft = setup.script, setup.draft
        self._scripted = (Scripted(state, wishes, script, draft),) if script and draft else ()
        self._token_limit = TokenLimit(state, wishes, stand_in)
        self._sources = (
            self._token_limit,
            self._guard,
            self._injected,
            Unwritten(state, wishes),
            Recorded(state, wishes),
            *self._scripted,
            Reused(state, wishes),
            self._live,
            stand_in,
        )
        self._calls_after_halt = 0
        self._given_up = False
        self._notes: list[str] = []
        self.trace, self.redactor = state.trace, state.redactor
        for info in setup.known_tools:
            self.declare(info)

    def declare(self, info: ToolInfo) -> None:
        self._state.declare(info)

    def begin(self) -> None:
        """The tools that were declared until now are those of `tools=`."""
        self._state.listed_at_start = frozenset(self._state.listed)

    def decide(self, call: HttpRequest | ToolRequest) -> Decision:
        if stop := self.refusal():
            return stop
        try:
            return self._ask_sources(call)
        except (CassetteError, UsageError) as problem:  # Also from a user's own fault or reaction.
            return self._stop_for(self.fail, problem)
        except Halt as halt:
            return self._stop(halt)

    def _ask_sources(self, call: HttpRequest | ToolRequest) -> Decision:
        if isinstance(call, HttpRequest):
            request = self._placer.http(call)
            answers = (source.http(request) for source in self._sources)
        else:
            tool = self._placer.tool(call)
            answers = (source.tool(tool) for source in self._sources)
        decision = next(filter(None, answers))
        self._given_up |= self._state.interruption is not None
        return _in_flight(decision) if self._given_up else decision

    def take_interruption(self) -> Fault | None:
        """The `cancel` or `restart` that struck the call which was just decided. The host carries it out."""
        fault, self._state.interruption = self._state.interruption, None
        return fault

    def refusal(self) -> Stop | None:
        """Once the run is halted, what any further call gets."""
        if (halt := self._state.halt) is None:
            return None
        self._calls_after_halt += 1
        return Stop(type(halt)(*halt.args), by_force=self._calls_after_halt == _SWALLOWED_HALTS)

    def read_past_end(self, site: Site) -> Stop:
        """The agent wants more of a reply, or of a generator, than it read when that was recorded."""
        message = f"The agent read more of {site}'s reply than it did when it was recorded."
        if self._state.off_script:
            return self._stop_for(self._state.stop, events.Cutoff("unanswerable", message))
        return self._stop_for(self._state.diverge, message)

    def _stop_for(self, end: Callable[[Any], NoReturn], why: object) -> Stop:
        try:
            end(why)
        except Halt as halt:
            return self._stop(halt)

    def _stop(self, halt: Halt) -> Stop:
        return Stop(halt.with_traceback(None), everywhere=self.trace.stop is not None)

    # How a forwarded call goes

    def head(self, ticket: int, status: int, headers: Headers, wait_s: float) -> None:
        self._live.head(ticket, status, headers, wait_s)

    def chunk(self, ticket: int, chunk: Chunk) -> None:
        self._live.chunk(ticket, chunk)

    def http_ended(self, ticket: int, failure: WireFailure | None, closed_early: bool) -> None:
        with self._storing():
            self._live.http_ended(ticket, failure, closed_early)

    def tool_ended(self, ticket: int, outcome: Outcome, *, awaited: bool) -> None:
        with self._storing():
            self._live.tool_ended(ticket, outcome, awaited)

    def came_to_nothing(self, site: Site) -> None:
        """A body that was run before its fault raised an error of its own."""
        call = next(call for call in reversed(self._state.attempts) if call.site == site)
        self._state.amend(call, took_effect=False)

    @contextmanager
    def _storing(self) -> Iterator[None]:
        try:
            yield
        except CassetteError as error:
            self.fail(error)

    # What only the host can see

    def go_live(self) -> None:
        """The agent reaches something real, past every hook."""
        self._state.go_live()

    def reaches_a_process(self) -> None:
        """The agent starts, or writes to, a process in which no tool can be held back."""
        if not (self._state.ended or self._live.runs_a_tool):
            self._guard.reaches_a_process()

    def called_in_a_child(self, tools: list[str]) -> NoReturn:
        self._guard.called_in_a_child(tools)

    def unheard(self, sentence: str) -> None:
        """The harness knows that it missed something, so the run can't pass."""
        if (sentence := self.redactor.text(sentence)) not in self.trace.harness.unheard:
            self.trace.harness.unheard.append(sentence)

    def note(self, *sentences: str) -> None:
        self._notes += sentences

    def diverge(self, headline: str, advice: str = "") -> NoReturn:
        self._state.diverge(headline, advice=advice)

    def resume(self) -> Halt | None:
        """Takes a divergence back and gives it, so that later calls are decided as if it had not come."""
        if not isinstance(halt := self._state.halt, Divergence):
            return None
        self._state.halt = None
        return halt

    def halt_with(self, halt: Halt) -> None:
        self._state.halt = self._state.halt or halt

    def fail(self, problem: ReplayError) -> NoReturn:
        self._state.fail(problem)

    def cannot_tell(self, message: str, place: Place | None) -> Halt:
        """The agent makes no progress, in a way that says nothing about it."""
        return self._state.stopped(events.Cutoff("watchdog", message, place=place))

    @property
    def may_restart(self) -> bool:
        return self._injected.may_restart

    @property
    def may_hang(self) -> bool:
        """If not, the recorded run got past every wait, so something outside the run will end it."""
        state = self._state
        return state.off_script or state.waits_for_ever or state.halt is not None

    def hangs(self, place: Place | None, *, has_deadline: bool) -> Halt:
        """Every thread waits. If one has a deadline, that is past the limit."""
        state = self._state
        calls = [attempt.event for attempt in state.attempts]
        call = next((event for event in reversed(calls) if event.duration_s == math.inf), None)
        what = f"on {call.site}" if call else f"after {calls[-1].site}" if calls else "before any call"
        if has_deadline:
            message = (
                f"The agent was still waiting {what} after {state.limits.virtual_s:g} s of virtual time."
            )
        else:
            message = f"The agent waits {what} with no deadline."
        call = call or (calls[-1] if calls else None)
        on: Literal["model", "tool", "other"] = "model" if isinstance(call, ModelCall) else "tool"
        return state.stopped(events.Cutoff("hang", message, on if call else "other", place))

    # The scenario's side

    def begin_turn(self, number: int, message: object, *, live: bool = False, again: bool = False) -> None:
        state = self._state
        state.sent_again += again
        self._given_up = False
        state.turn = number
        origin: Literal["live", "recorded"] = "live" if live else "recorded"
        state.turn_at = len(self.trace.events)
        self.trace.events.append(
            Turn(input=message, origin=origin, again=again, started_s=state.clock.elapsed_s())
        )

    def amend_turn(self, **facts: Any) -> None:
        """The only way in which the latest turn's event changes."""
        events.amend(self.trace.events[self._state.turn_at], facts)

    def recorded_remark(self, role: Literal["judge", "user"], key: str) -> RemarkEntry | None:
        """What the judge or the simulated user said under this key."""
        state = self._state
        entry = state.recording.remarks.get((role, key))
        if entry and (draft := state.setup.draft) and state.policy.extends:
            draft.keep(draft.begin(), entry)
        return entry

    def begin_remark(self) -> Slot | None:
        """None if this run may not ask for one."""
        state = self._state
        if state.setup.draft is None or not state.policy.records or state.policy.scripted:
            return None
        state.go_live()
        return state.setup.draft.begin()

    def end_remark(self, slot: Slot, entry: RemarkEntry) -> None:
        state = self._state
        assert state.setup.draft is not None
        kept = replace(entry, answer=state.redactor.data(entry.answer))
        state.setup.draft.add(slot, kept, state.clock.new_readings())

    # The end

    @property
    def off_script(self) -> bool:
        return self._state.off_script

    @property
    def is_live(self) -> bool:
        """Something real has happened, or may at any moment."""
        return self._state.is_live

    @property
    def halted(self) -> bool:
        return self._state.halt is not None

    @property
    def ended(self) -> bool:
        return self._state.ended

    @property
    def forwards(self) -> bool:
        """A forwarded call is under way."""
        return self._live.is_busy

    def close(self) -> None:
        """No call is decided after this."""
        state = self._state
        with self._storing():
            self._live.cut_short()
        state.ended = True
        self.trace.faults = tuple(map(str, self._injected.fired))
        if not state.policy.live and not state.off_script:
            recorded: tuple[RecordedHttp | RecordedTool, ...] = (
                *state.recording.clean_http,
                *state.recording.clean_tools,
            )
            sites = (item.site for item in recorded if item not in state.played)
            self.trace.unplayed = tuple(
                dict.fromkeys(str(site) for site in sites if not site.name.startswith(PLUMBING))
            )
        self._token_limit.close()
        with suppress(Halt):  # It is kept, for the summary.
            self._guard.check_passed_over()
            for source in self._scripted:
                self._notes += source.finish()

    def _renumber(self, sites: Mapping[int, Site]) -> None:
        for attempt in self._state.attempts:
            if attempt.index is not None and sites.get(attempt.index, attempt.site) != attempt.site:
                self._state.amend(attempt, address=sites[attempt.index])

    def summary(self) -> Summary:
        state = self._state
        return Summary(
            setup=state.setup,
            trace=state.trace,
            redactor=state.redactor,
            halt=state.halt,
            problem=state.problem,
            off_script=state.off_script,
            played=frozenset(state.played),
            targets=self._injected.targets,
            fired=self._injected.fired,
            unfired=self._injected.unfired(),
            doubts=self._guard.doubts(),
            notes=tuple(self._notes),
            readings=state.clock.readings() if state.policy.live else {},
            renumber=self._renumber,
        )

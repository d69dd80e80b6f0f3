"""What the engine's parts share: each attempt at a call, how far the run has got, and how it is ended."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, NoReturn, TypeVar

from replay.calls import HttpRequest, Site, ToolInfo, ToolUse, Value
from replay.config import Limits
from replay.engine.decisions import Clock
from replay.engine.setup import Setup
from replay.errors import Divergence, Halt, ReplayError
from replay.faults import Fault
from replay.matching.compare import Comparison
from replay.matching.probe import Probe
from replay.matching.recording import PLUMBING, RecordedHttp, RecordedTool, Recording
from replay.matching.rounds import Round
from replay.matching.volatile import Volatile
from replay.redaction import Redactor
from replay.trace import Trace
from replay.trace.events import Cutoff, HttpCall, Place, ToolCall, Turn, amend

Event = TypeVar("Event", HttpCall, ToolCall)


class Stopped(Halt):
    """Raised inside the agent at a limit, or when the harness itself can't go on."""


@dataclass(eq=False, kw_only=True)
class Attempt(Generic[Event]):
    """A call on its way through the sources. Its event is what the trace keeps of it."""

    event: Event
    index: int | None = None
    """Of the event in the trace. None for a call that only sets a connection up."""
    open: bool = False
    """It was forwarded, and has not ended."""
    delay_s: float = 0.0
    """What a fault adds to its duration, whichever source answers it."""

    @property
    def site(self) -> Site:
        return self.event.address


@dataclass(eq=False, kw_only=True)
class HttpAttempt(Attempt[HttpCall]):
    probe: Probe | None
    """Dropped once the call has its answer, so that a long run keeps no copy of each request."""
    round: Round | None
    """Set for a call to a model."""
    match: RecordedHttp | None

    @property
    def request(self) -> HttpRequest:
        assert self.probe is not None
        return self.probe.request


@dataclass(eq=False, slots=True)
class Wish:
    """A tool call that the model has asked for. It has its site from then on."""

    use: ToolUse
    by: HttpAttempt
    site: Site
    rank: int
    """Among all of the run's wishes."""


@dataclass(eq=False, kw_only=True)
class ToolAttempt(Attempt[ToolCall]):
    info: ToolInfo
    arguments: Value
    wish: Wish | None = None
    match: RecordedTool | None = None

    @property
    def rank(self) -> int | None:
        return self.wish.rank if self.wish else None

    @property
    def use_id(self) -> str:
        return self.wish.use.id if self.wish else ""


class State:
    def __init__(self, setup: Setup, clock: Clock, locate: Callable[[], Place | None]) -> None:
        self.setup, self.policy, self.clock = setup, setup.policy, clock
        self.recording = recording = setup.recording
        self.redactor = Redactor(setup.redact)
        # The default token limits follow from the recording, so a run that makes it has none.
        has_defaults = setup.judged and self.policy.strict
        self.limits = _with_token_limits(setup.limits, recording) if has_defaults else setup.limits
        self.trace = Trace()
        self.trace.harness.scrub = self.redactor.text
        self.trace.harness.scrub_data = self.redactor.data
        self.trace.reaction = setup.reaction
        self.trace.harness.source = recording.cassette.source
        self.trace.harness.scripted = recording.scripted or self.policy.scripted
        self.trace.harness.limits = self.limits
        self.attempts: list[HttpAttempt | ToolAttempt] = []
        self.tries: Counter[Site] = Counter()
        self.listed_at_start: frozenset[str] = frozenset()
        self.played: set[RecordedHttp | RecordedTool] = set()
        self.retold: set[str] = set()
        """The texts from the model's traffic that listed tools were answered with."""
        self.last_reply: HttpAttempt | None = None
        self.turn = self.turn_at = 0
        """The number of the scenario's turn, and where its event stands in the trace."""
        self.sent_again = 0
        """How often a message was. The agent may then make its recorded calls again."""
        self.interruption: Fault | None = None
        """One that has fired, and that the host has yet to take."""
        self.off_script = setup.improvise
        """A fault has fired, so a call that was never recorded is no divergence."""
        self.is_live = self.policy.afresh
        self.waits_for_ever = False
        self.branch = setup.branch
        self.halt: Halt | None = None
        self.problem: ReplayError | None = None
        self.ended = False
        self.locate = locate

    # Tools

    @property
    def tools(self) -> dict[str, ToolInfo]:
        """Those that the run has met, by name."""
        return self.trace.harness.tools

    @property
    def listed(self) -> set[str]:
        """Those with a function that is intercepted."""
        return self.trace.harness.listed

    def declare(self, info: ToolInfo) -> None:
        if info.dispatcher:
            for name, calls in self.recording.tools.items():
                if name not in self.tools and calls[0].entry and calls[0].entry.kind == info.kind:
                    self.declare(replace(info, name=name, dispatcher=False))
        elif not info.name.startswith(PLUMBING) and not (info.by_name and info.name in self.listed):
            self.tools[info.name] = info
            if not info.by_name:
                self.listed.add(info.name)

    # The trace

    def log(self, attempt: HttpAttempt | ToolAttempt) -> None:
        self.tries[attempt.site] += 1
        self.amend(attempt, attempt=self.tries[attempt.site], started_s=self.clock.elapsed_s())
        attempt.index = len(self.trace.events)
        self.trace.events.append(attempt.event)
        self.attempts.append(attempt)
        self.clock.progress(attempt.event.attempt == 1)

    def amend(self, attempt: HttpAttempt | ToolAttempt, /, **facts: Any) -> None:
        """The only way in which a call's event changes."""
        amend(attempt.event, facts)

    @property
    def awaits_answer(self) -> bool:
        """A scenario has sent the agent a message, and still waits for the answer."""
        turn = self.trace.events[self.turn_at]
        return isinstance(turn, Turn) and not (turn.finished or turn.failure or turn.interrupted)

    # The recording

    def comparison(self) -> Comparison:
        volatile = Volatile(
            self.recording.cassette.recorded_at_s,
            self._real_start_s,
            self.clock.clock_shifted,
            self.recording.is_data,
            self.redactor.text,
        )
        return Comparison(self.setup.ignore, volatile, self.recording.is_result, self.retold)

    @cached_property
    def _real_start_s(self) -> float:
        return self.clock.real_time_s()

    def play(self, item: RecordedHttp | RecordedTool) -> None:
        self.played.add(item)
        if item.branch is not None:
            self.branch = item.branch
            self.trace.harness.on_branch = True

    def go_live(self) -> None:
        if not self.is_live:
            self.is_live = True
            self.clock.go_live()

    # The three ways in which the harness ends a run. The first of them to happen is kept.

    @property
    def if_meant(self) -> str:
        if self.recording.cassette.layout != "replay":
            return "If the change is meant, record to a new path: another recorder's cassette is read-only."
        command = self.setup.record_command
        may_keep = command.startswith("replay record") and not self.recording.cassette.script
        keep = "\nWith --keep-replies, that keeps the old replies and calls no model." if may_keep else ""
        return f"If the change is meant, record it again: {command}{keep}"

    def diverge(self, headline: str, details: Sequence[str] = (), advice: str = "") -> NoReturn:
        """The agent left the recording."""
        message = "\n".join([headline, *details, f"Cassette: {self.setup.path}", advice or self.if_meant])
        divergence = Divergence(self.redactor.text(message))
        self.halt = self.halt or divergence
        raise divergence

    def fail(self, problem: ReplayError) -> NoReturn:
        """The harness can't go on. The agent must not take that for a failure of its own call."""
        self.problem = self.problem or problem
        self.halt = self.halt or Stopped(str(problem))
        raise Stopped(str(problem)) from None

    def stop(self, stop: Cutoff) -> NoReturn:
        """The agent passed a limit, or asked for what nothing can answer."""
        raise self.stopped(replace(stop, place=self.locate()))

    def stopped(self, stop: Cutoff) -> Halt:
        if self.halt is None:
            self.trace.stop, self.halt = stop, Stopped(stop.message)
        return self.halt


def _with_token_limits(limits: Limits, recording: Recording) -> Limits:
    sizes = recording.request_tokens
    request, total = limits.request_tokens, limits.total_tokens
    return replace(
        limits,
        request_tokens=max(100_000, 3 * max(sizes)) if request is None else request,
        total_tokens=max(2_000_000, 3 * sum(sizes)) if total is None else total,
    )

"""A run's history. The engine is its only writer, and `Trace` adds the questions that users ask of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from replay.calls import ToolInfo
from replay.config import Limits
from replay.trace.events import Cutoff, Event, ModelCall, Record, ToolCall, Turn
from replay.trace.traffic import in_order_asked

_DEFAULT_LIMITS = Limits(request_tokens=100_000, total_tokens=2_000_000)


@dataclass(frozen=True, slots=True)
class CleanCall:
    name: str
    asked: dict[str, Any]
    """The model's arguments."""
    kept: tuple[str, ...]
    """Those that reached the tool as they were."""


@dataclass(frozen=True, slots=True)
class Clean:
    """What a faulted run is held against: the agent's own ways, as the run with no fault showed them."""

    answers: tuple[str | None, ...]
    records: tuple[Record, ...]
    events: tuple[str, ...]
    """Those that it streamed beside its text."""
    calls: tuple[CleanCall, ...]


def as_clean(trace: History) -> Clean:
    turns = trace.turns
    ran = [(call, call.use.parameters) for call in trace.get_all_tool_calls() if call.listed and call.use]
    return Clean(
        answers=tuple(turn.answer for turn in turns),
        records=tuple(turn.record for turn in turns),
        events=tuple(event for turn in turns if turn.stream for event in turn.stream.events),
        calls=tuple(
            CleanCall(
                call.name, asked, tuple(key for key in asked if call.parameters.get(key, ...) == asked[key])
            )
            for call, asked in ran
        ),
    )


@dataclass(slots=True)
class HarnessData:
    """What the harness keeps about a run for its own use. It is not public."""

    listed: set[str] = field(default_factory=set)
    tools: dict[str, ToolInfo] = field(default_factory=dict)
    """Those that the run met, by name."""
    stragglers: tuple[str, ...] = ()
    unheard: list[str] = field(default_factory=list)
    """What the harness knows that it missed, each as a sentence with the next step."""
    remarks: tuple[str, ...] = ()
    """Those of the run's notes that only say how it was hosted, and so are no warnings."""
    scrub: Callable[[str], str] = str
    """Redacts. Everything that is shown passes through it."""
    scrub_data: Callable[[Any], Any] = lambda value: value
    """The same for a stored value, where a key may tell that something is secret."""
    limits: Limits = _DEFAULT_LIMITS
    clean_answer: str | None = None
    clean: Clean | None = None
    """None until a clean run has been made."""
    asking_turns: tuple[int, ...] = ()
    """Counted from 0: the scenario's turns in which the clean run called the model."""
    has_setup: bool = False
    """The scenario has state that outlives the agent."""
    on_branch: bool = False
    source: str = ""
    scripted: bool = False
    """The clean run's replies came from a script, and so did whatever a fault made of them."""


class History:
    """What happened in one run. Showing it, asserting on it and grounding it need no more than this."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        """In the order in which they started."""
        self.stop: Cutoff | None = None
        self.faults: tuple[str, ...] = ()
        """Those that fired, as text."""
        self.reaction = "give_up"
        self.unplayed: tuple[str, ...] = ()
        self.changed_files: tuple[str, ...] | None = None
        """What a command made, wrote to or removed in its throw-away folder. None if it had none."""
        self.harness = HarnessData()
        self._ordered: tuple[list[object], list[Event]] | None = None

    @property
    def model_calls(self) -> list[ModelCall]:
        """Every attempt, retries too."""
        return [event for event in self.events if isinstance(event, ModelCall)]

    @property
    def turns(self) -> list[Turn]:
        return [event for event in self.events if isinstance(event, Turn)]

    @property
    def approvals(self) -> list[ToolCall]:
        return [event for event in self.events if isinstance(event, ToolCall) and event.kind == "approval"]

    @property
    def answer(self) -> str | None:
        """What the agent last returned; outside a scenario, the text of the model's last reply."""
        if turns := self.turns:
            return turns[-1].answer
        calls = self.model_calls
        return calls[-1].text if calls and calls[-1].reply.ending != "error" else None

    @property
    def real(self) -> bool:
        """Everything that the model said came from a real model."""
        return not (self.harness.scripted or any(call.made_up for call in self.model_calls))

    def get_all_tool_calls(self) -> list[ToolCall]:
        """In the order that the model asked, whatever order they ran in."""
        return [event for event in self.in_order() if isinstance(event, ToolCall) and event.kind == "tool"]

    def in_order(self) -> list[Event]:
        # A trace may be read while its run goes on, so the order is kept only as long as its inputs are.
        events = list(self.events)
        inputs: list[object] = [events, set(self.harness.listed), [call.reply for call in self.model_calls]]
        if self._ordered is None or self._ordered[0] != inputs:
            self._ordered = (inputs, in_order_asked(events, self.harness.listed))
        return self._ordered[1]

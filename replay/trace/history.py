"""A run's history, and the questions that users ask of it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from replay.calls import ToolInfo
from replay.config import Limits
from replay.errors import ReplayWarning
from replay.trace import assertions
from replay.trace.events import Cutoff, Event, ModelCall, ToolCall, Turn
from replay.trace.lines import lines, printable
from replay.trace.repeats import Repeat, repeats
from replay.trace.traffic import in_order_asked

_DEFAULT_LIMITS = Limits(request_tokens=100_000, total_tokens=2_000_000)


@dataclass(slots=True)
class HarnessData:
    """What the harness keeps about a run for its own use. It is not public."""

    listed: set[str] = field(default_factory=set)
    tools: dict[str, ToolInfo] = field(default_factory=dict)
    """Those that the run met, by name."""
    stragglers: tuple[str, ...] = ()
    unheard: list[str] = field(default_factory=list)
    """What the harness knows that it missed, each as a sentence with the next step."""
    scrub: Callable[[str], str] = str
    """Redacts. Everything that is shown passes through it."""
    limits: Limits = _DEFAULT_LIMITS
    clean_answer: str | None = None
    clean_signals: tuple[dict[object, object], ...] = ()
    on_branch: bool = False
    source: str = ""


class Trace:
    """Every call of one run. `str(trace)` is the readable trace."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        """In the order in which they started."""
        self.stop: Cutoff | None = None
        self.faults: tuple[str, ...] = ()
        """Those that fired, as text."""
        self.reaction = "give_up"
        self.unplayed: tuple[str, ...] = ()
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
        return not any(call.made_up for call in self.model_calls)

    def get_all_tool_calls(self) -> list[ToolCall]:
        """In the order that the model asked, whatever order they ran in."""
        return [event for event in self.in_order() if isinstance(event, ToolCall) and event.kind == "tool"]

    def get_tool_result(self, name: str) -> ToolCall | None:
        """The tool's last call, if it was called."""
        return next((call for call in reversed(self.get_all_tool_calls()) if call.name == name), None)

    def has_tool_call(
        self, name: str, parameters: Mapping[str, Any] | None = None, output: object = ...
    ) -> bool:
        """`parameters` and `output` match as nested subsets. A value may be a predicate, pattern or type."""
        return bool(assertions.matching(self, name, parameters, output))

    def assert_called(
        self,
        name: str,
        parameters: Mapping[str, Any] | None = None,
        output: object = ...,
        *,
        times: int | None = None,
    ) -> None:
        """As `has_tool_call`, and the rest of the parameters fit the schema that the model was offered."""
        __tracebackhide__ = True
        self._fail_on(assertions.against_called(self, name, parameters, output, times))

    def assert_not_called(self, name: str, parameters: Mapping[str, Any] | None = None) -> None:
        """The tool, which must exist, was not called; or not with these parameters."""
        __tracebackhide__ = True
        self._fail_on(assertions.against_not_called(self, name, parameters, ...))

    def assert_order(self, *names: str, exact: bool = False) -> None:
        """These were called in this order. Unless `exact`, other calls may come anywhere."""
        __tracebackhide__ = True
        self._fail_on(assertions.against_order(self, names, exact))

    def assert_only(self, *names: str, max_calls: int | None = None) -> None:
        """No other tool was called, and there were at most `max_calls` calls in all."""
        __tracebackhide__ = True
        self._fail_on(assertions.against_only(self, names, max_calls))

    def assert_tokens(self, *, per_turn: int | None = None, total: int | None = None) -> None:
        """A turn is one model call: its whole request, cached or not, and its reply."""
        __tracebackhide__ = True
        self._fail_on(assertions.against_tokens(self, per_turn, total))

    def repeated_calls(self, max_repeats: int = 2) -> list[Repeat]:
        """Calls made more than `max_repeats` times: unchanged, or reworded after each empty result."""
        assertions.require_count("max_repeats", max_repeats, optional=False)
        return repeats(self.get_all_tool_calls(), max_repeats)

    def ungrounded_numbers(self) -> list[str]:
        """The figures, as the answers spell them, that follow from nothing that the model was given."""
        # Imported here because compiling its patterns would slow every start.
        from replay.trace.grounding.answers import reviews

        found: list[str] = []
        for review in reviews(self, only_real=False):
            if review.unseen and review.ungrounded:
                message = f"Can't check {', '.join(review.ungrounded)}: the model also saw {review.unseen}."
                warnings.warn(self.harness.scrub(message), ReplayWarning, stacklevel=2)
            else:
                found += review.ungrounded
        return list(dict.fromkeys(found))

    def render(self, max_chars: int | None = None, *, fold: bool = False) -> str:
        """`max_chars` cuts each message and result. `fold` keeps only the start and end of a long loop."""
        assertions.require_count("max_chars", max_chars)
        return "\n".join(map(str, lines(self, max_chars=max_chars, fold=fold))) or "(no calls)"

    def __str__(self) -> str:
        return self.render()

    def __repr__(self) -> str:
        sites = [event.site for event in self.in_order() if not isinstance(event, Turn)]
        shown = sites if len(sites) <= 12 else [*sites[:8], f"… {len(sites) - 10} more", *sites[-2:]]
        return f"<Trace: {', '.join(shown) or 'no calls'}>"

    def _fail_on(self, complaint: str | None) -> None:
        __tracebackhide__ = True
        if complaint is not None:
            raise AssertionError(f"{printable(self.harness.scrub(complaint))}\n\n{self.render(fold=True)}")

    def in_order(self) -> list[Event]:
        # A trace may be read while its run goes on, so the order is kept only as long as its inputs are.
        events = list(self.events)
        inputs: list[object] = [events, set(self.harness.listed), [call.reply for call in self.model_calls]]
        if self._ordered is None or self._ordered[0] != inputs:
            self._ordered = (inputs, in_order_asked(events, self.harness.listed))
        return self._ordered[1]

    # The conformance tests assert on these two.
    @property
    def _tools(self) -> dict[str, ToolInfo]:
        return self.harness.tools

    @property
    def _stragglers(self) -> tuple[str, ...]:
        return self.harness.stragglers

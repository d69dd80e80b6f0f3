"""A run's history, and the questions that users ask of it."""

from __future__ import annotations

from collections.abc import Callable

from replay.config import Limits
from replay.trace.events import Event, ModelCall, Stop, ToolCall, Turn
from replay.trace.lines import lines
from replay.trace.traffic import in_order_asked


class Trace:
    """Every call of one run. `str(trace)` is the readable trace."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        """In the order in which they started."""
        self.listed: set[str] = set()
        self.stop: Stop | None = None
        self.faults: tuple[str, ...] = ()
        """Those that fired, as text."""
        self.reaction = "give_up"
        self.unplayed: tuple[str, ...] = ()
        self.stragglers: tuple[str, ...] = ()
        self.scrub: Callable[[str], str] = str
        """Redacts. Everything that is shown passes through it."""
        self.limits = _DEFAULT_LIMITS
        self.clean_answer: str | None = None
        self.on_branch = False
        self.source = ""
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
        return [event for event in self._in_order() if isinstance(event, ToolCall) and event.kind == "tool"]

    def get_tool_result(self, name: str) -> ToolCall | None:
        """The tool's last call, if it was called."""
        return next((call for call in reversed(self.get_all_tool_calls()) if call.name == name), None)

    def render(self, max_chars: int | None = None, *, fold: bool = False) -> str:
        """`max_chars` cuts each message and result. `fold` keeps only the start and end of a long loop."""
        return "\n".join(map(str, lines(self, max_chars=max_chars, fold=fold))) or "(no calls)"

    def __str__(self) -> str:
        return self.render()

    def __repr__(self) -> str:
        sites = [event.site for event in self._in_order() if not isinstance(event, Turn)]
        shown = sites if len(sites) <= 12 else [*sites[:8], f"… {len(sites) - 10} more", *sites[-2:]]
        return f"<Trace: {', '.join(shown) or 'no calls'}>"

    def _in_order(self) -> list[Event]:
        # A trace may be read while its run goes on, so the order is kept only as long as its inputs are.
        events = list(self.events)
        inputs: list[object] = [events, set(self.listed), [call.reply for call in self.model_calls]]
        if self._ordered is None or self._ordered[0] != inputs:
            self._ordered = (inputs, in_order_asked(events, self.listed))
        return self._ordered[1]


_DEFAULT_LIMITS = Limits(request_tokens=100_000, total_tokens=2_000_000)

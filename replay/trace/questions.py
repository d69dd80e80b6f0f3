"""The questions that users ask of a run's history."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

from replay.calls import ToolInfo
from replay.errors import ReplayWarning
from replay.trace import assertions, stored
from replay.trace.conversations import numbered
from replay.trace.events import ModelCall, ToolCall, Turn
from replay.trace.history import History
from replay.trace.lines import lines, printable
from replay.trace.repeats import Repeat, repeats


class Trace(History):
    """Every call of one run. `str(trace)` is the readable trace."""

    @property
    def streamed(self) -> str | None:
        """The text that the agent streamed in its last turn, also if it then failed."""
        return self.turns[-1].streamed if self.turns else None

    @property
    def cost_usd(self) -> float | None:
        """Of all model calls, at list prices. None if that of any is unknown."""
        costs = [call.cost_usd for call in self.model_calls]
        return None if None in costs else sum(filter(None, costs), 0.0)

    @property
    def conversations(self) -> list[list[ModelCall]]:
        """The model calls of each agent that took part, told apart by what their requests hold."""
        found: dict[int, list[ModelCall]] = {}
        for call, number in numbered(self.model_calls).items():
            found.setdefault(number, []).append(call)
        return list(found.values())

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
        from replay.trace.reviews import reviews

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

    def __getstate__(self) -> dict[str, Any]:
        return stored.to_data(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        History.__init__(self)
        stored.fill(self, state)

    def __copy__(self) -> Trace:
        """It shares the live events, where a pickle or a deep copy is data."""
        twin = Trace()
        vars(twin).update(vars(self))
        return twin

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

    # The conformance tests assert on these two.
    @property
    def _tools(self) -> dict[str, ToolInfo]:
        return self.harness.tools

    @property
    def _stragglers(self) -> tuple[str, ...]:
        return self.harness.stragglers

"""One tool call in an interceptor's hands: an outcome to deliver, or a body to run and report on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from replay.calls import Outcome, Yielded


@dataclass(eq=False, slots=True)
class ToolExchange:
    outcome: Outcome | None = None
    """What to deliver after `wait_s`. None: run the body."""
    wait_s: float = 0.0
    opaque: bool = True
    """What the body does is part of this one call."""
    run_first: bool = False
    """Run the body and drop its result, then deliver `outcome`."""
    awaited: bool = False
    """A plain function of this tool was seen to hand back something to await."""
    read_past_end: Callable[[], None] = lambda: None
    """The agent wants more of a generator's items than it read when they were recorded."""
    on_finish: Callable[[Outcome], None] | None = None
    snapshot: Callable[[Any], Any] = lambda value: value
    """A generator's consumer may change an item before the generator ends."""
    unread: bool = False
    """The body handed back a generator, and the agent has not asked it for anything yet."""
    _items: list[Any] = field(default_factory=list)

    def item(self, value: Any) -> None:
        self._items.append(self.snapshot(value))

    def finish(self, outcome: Outcome) -> None:
        on_finish, self.on_finish = self.on_finish, None
        if on_finish is None:
            return
        if self._items or self.unread:
            ended = outcome if isinstance(outcome, Yielded) else Yielded((), closed_early=True)
            outcome = replace(ended, items=tuple(self._items))
        on_finish(outcome)

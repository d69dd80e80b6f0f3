"""What the stand-in knows when it is asked, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from replay.calls import ModelReply, ModelRequest, ToolUse, schemas

Told = Literal["ok", "failed", "empty", "denied"]


@dataclass(frozen=True, slots=True)
class InText:
    """What is known of an agent whose model calls tools in the text of its replies."""

    actions: Mapping[int, Sequence[str]]
    """By index in the script, the tools that each such reply calls."""
    given: Sequence[int]
    """The script's replies that this turn has had, in order."""
    told: Told
    """How the calls since the last of them ended."""
    endings: Sequence[str]
    """The tools that the framework answers itself, such as `final_answer`."""
    answer: str | None
    """The clean run's."""


@dataclass(frozen=True, slots=True)
class Situation:
    request: ModelRequest
    script: Sequence[ModelReply] = ()
    """The clean run's usable replies, in order."""
    callable: frozenset[str] = frozenset()
    """Offered and listed. Any other tool would run for real."""
    outcomes: Mapping[str, Told] = field(default_factory=dict)
    """By tool use id, as the harness knows them."""
    followed: Mapping[str, int] = field(default_factory=dict)
    """For script replies that were sent again: a tool use's id, or else the text, to its index."""
    move: int = 0
    """How often the stand-in has answered in this run."""
    script_turns: Sequence[int] = ()
    """The scenario's turn in which each script reply was recorded."""
    turn: int = 0
    script_request: Callable[[int], ModelRequest] | None = None
    """Gives the request that a script reply answered."""
    endings: Sequence[str] = ()
    """The callable tools through which the recorded model ended its work."""
    writes: frozenset[str] = frozenset()
    """The callable tools that are declared to change something."""
    trusted: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The callable tools' trusted arguments."""
    said: Callable[[], Sequence[ToolUse]] = tuple
    """Gives every tool use of the run so far, whether or not the history still holds it."""
    in_text: InText | None = None
    """Set if the request offers no tools, and the recorded model called some all the same."""

    def allows(self, use: ToolUse) -> bool:
        """False for arguments that break the schema of a strict tool."""
        strict = (tool for tool in self.request.tools if tool.strict and tool.name == use.name)
        return all(schemas.fits(use.parameters, tool.schema) for tool in strict)


@dataclass(frozen=True, slots=True)
class Answer:
    reply: ModelReply
    """A tool use whose id is empty gets a fresh one."""
    script_index: int | None = None
    impossible: str = ""
    """Set if the provider would never send this reply: why not, and the next step."""

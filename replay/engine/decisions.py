"""What passes between a host and the engine: the calls, the five decisions, and the clock."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from replay.calls import HttpReply, Returned, Site, ToolInfo, Yielded
from replay.cassette.entries import Readings
from replay.errors import Halt

IN_FLIGHT_S = 0.001
"""The least that a call takes once its caller has given up, so that there is a wait to be interrupted."""


@dataclass(frozen=True, slots=True)
class ToolRequest:
    """The agent calls a tool or an approval. The other kind of call is an `HttpRequest`."""

    info: ToolInfo
    name: str
    """Differs from `info.name` where that is a dispatcher."""
    arguments: dict[str, object]
    passed: tuple[object, ...] = ()
    """All that the function was given, contexts too."""


@dataclass(frozen=True, slots=True)
class Serve:
    """Hand the agent this. A reply holds its own waits, and may end in a broken connection."""

    site: Site
    value: HttpReply | Returned | Yielded
    wait_s: float = 0.0
    run_first: bool = False
    """Run the tool's body before, and drop its result."""


@dataclass(frozen=True, slots=True)
class Raise:
    """Raise this in the tool's place."""

    site: Site
    error: BaseException
    wait_s: float = 0.0
    run_first: bool = False


@dataclass(frozen=True, slots=True)
class Wait:
    """Never answer. Only the agent's own deadline, or the end of the run, ends the call."""

    site: Site
    run_first: bool = False


@dataclass(frozen=True, slots=True)
class Forward:
    """Let the call through, to the real service or the tool's body, and tell the engine how it ended."""

    site: Site
    ticket: int
    opaque: bool = True
    """Whatever the body calls is part of this one call."""
    wait_s: float = 0.0
    """Before a tool's body."""


@dataclass(frozen=True, slots=True)
class Stop:
    """The run ends here: raise `halt` in the caller."""

    halt: Halt
    everywhere: bool = False
    """Also in every thread and task of the run that waits."""
    by_force: bool = False
    """The agent keeps swallowing it."""


Decision = Serve | Raise | Wait | Forward | Stop


class Clock(Protocol):
    """The time and entropy of one run, as its host keeps them."""

    @property
    def clock_shifted(self) -> bool:
        """The agent has read a time that is not the recording's."""

    def elapsed_s(self) -> float: ...

    def real_time_s(self) -> float:
        """Unix time, on the machine's own clock."""

    def progress(self, new_site: bool) -> None:
        """A call was made."""

    def mark_fault(self) -> None: ...

    def go_live(self) -> None:
        """Something real is about to happen, so time is real from here on."""

    def readings(self) -> Readings: ...

    def new_readings(self) -> Readings:
        """Since this was last asked."""

"""All that a run is told before it starts."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from replay.calls import ToolInfo
from replay.config import Limits
from replay.faults import Fault
from replay.matching.ignore import Ignore
from replay.matching.recording import Recording
from replay.run.allow import Allow
from replay.run.reuse import Reuse
from replay.run.tape import Tape


@dataclass(frozen=True, kw_only=True)
class Setup:
    path: Path
    recording: Recording
    mode: Literal["replay", "record", "extend", "branch"] = "replay"
    """`branch` replays up to a fault, and from there lets the real model react."""
    faults: tuple[Fault, ...] = ()
    reaction: str = "give_up"
    ignore: Ignore = field(default_factory=Ignore)
    redact: tuple[str | re.Pattern[str], ...] = ()
    allow: Allow = field(default_factory=Allow)
    limits: Limits = field(default_factory=Limits)
    judged: bool = False
    """Checks will read the trace, so the limits on tokens and time hold even with no fault."""
    last_turn: int = 0
    """Counted from 0: the last turn that the scenario may reach."""
    improvise: bool = False
    """The input was never recorded, so the stand-in may answer from the start."""
    observe: bool = False
    """Keep what the sweep needs to know of each site."""
    known_tools: tuple[ToolInfo, ...] = ()
    """Tools that an earlier run met without their being listed: decorated ones, and an MCP server's."""
    record_command: str = ""
    """What records this cassette again, for messages."""

    tape: Tape | None = None
    reuse: Reuse | None = None
    code_of: Callable[[ToolInfo], str] = lambda info: ""
    """A digest of a tool's source, to store with its results."""
    allow_writes: bool = True
    may_go_live: Callable[[], bool] = lambda: True
    """Asked before each live model call of a branch."""

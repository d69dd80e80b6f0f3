"""All that a run is told before it starts."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from replay import wire
from replay.calls import HttpRequest, ModelRequest, Site, ToolInfo
from replay.config import Limits
from replay.engine.allow import Allow
from replay.engine.draft import Draft
from replay.engine.reuse import Reuse
from replay.faults import Fault
from replay.matching.ignore import Ignore
from replay.matching.recording import Recording
from replay.replies import Script


@dataclass(frozen=True, slots=True)
class Policy:
    """What a mode allows. The rest of the code asks this, and never which mode it is."""

    live: bool
    """A call that nothing else answers may reach the real service."""
    strict: bool
    """Until a fault fires the run must keep to its recording, and it is held to the limits."""
    afresh: bool = False
    """Nothing is replayed, so time is real from the start and no placeholder stands for a key."""
    scripted: bool = False
    """A script answers for the model, and neither the judge nor the simulated user is asked."""

    @property
    def records(self) -> bool:
        """It makes the clean run of a cassette."""
        return not self.strict

    @property
    def extends(self) -> bool:
        """What it replays goes into the new cassette too."""
        return self.records and not self.afresh

    def may_run(self, tool: ToolInfo) -> bool:
        return self.records or (self.live and tool.effect == "read")

    def may_send(self, request: HttpRequest) -> bool:
        """Of a request that is not to a model."""
        if self.records or not self.live:
            return self.live
        return request.method in ("GET", "HEAD") or wire.is_provider_endpoint(request.url)


POLICIES = {
    "replay": Policy(live=False, strict=True),
    "record": Policy(live=True, strict=False, afresh=True),
    "extend": Policy(live=True, strict=False),
    "script": Policy(live=True, strict=False, scripted=True),
    # It replays up to a fault, and from there lets the real model react.
    "branch": Policy(live=True, strict=True),
}


@dataclass(frozen=True, kw_only=True)
class Setup:
    path: Path
    recording: Recording
    policy: Policy = POLICIES["replay"]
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
    hurried: bool = False
    """One of a fuzz's many runs, whose findings are run again: a host may skip time on less evidence."""
    known_tools: tuple[ToolInfo, ...] = ()
    """Tools that an earlier run met without their being listed: decorated ones, and an MCP server's."""
    rerun: Site | None = None
    """This call of a `read` tool is let through, whatever is recorded of it."""
    record_command: str = ""
    """What records this cassette again, for messages."""

    draft: Draft | None = None
    """Set if the policy is live."""
    script: Script | None = None
    """Set if the policy is scripted."""
    reuse: Reuse | None = None
    code_of: Callable[[ToolInfo], str] = lambda info: ""
    """A digest of a tool's source, to store with its results."""
    allow_writes: bool = True
    may_ask_model: Callable[[Callable[[], ModelRequest]], bool] = lambda request: True
    """Asked before each live call to the model. If it says no, the stand-in answers."""

    @property
    def branch(self) -> int | None:
        """The recorded branch that these faults lead to."""
        return self.recording.branch_of.get(tuple(map(str, self.faults))) if self.faults else None

"""What one run is to meet, and what came of it. Both are plain data that can cross to another process."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from replay.checks import Verdict
from replay.faults import Fault
from replay.faults.inject import attempts
from replay.fuzz.results import Record
from replay.scenario.spec import NO_INPUT
from replay.standin import REACTIONS

_FOR_EVER = 1_000


@dataclass(frozen=True, eq=False)
class Plan:
    faults: tuple[Fault, ...] = ()
    reaction: str = "give_up"
    input: Any = NO_INPUT

    @cached_property
    def key(self) -> tuple[tuple[str, ...], str, str]:
        return tuple(map(str, self.faults)), self.reaction, repr(self.input)

    @property
    def size(self) -> tuple[int, ...]:
        """Smaller is simpler to read."""
        moves = self.reaction.split(",")
        return (
            len(self.faults),
            sum(attempts(fault) or (1 if fault.traits.endless else _FOR_EVER) for fault in self.faults),
            self.input is not NO_INPUT,
            len(moves),
            (*REACTIONS, moves[0]).index(moves[0]),
            sum(len(fault.options) for fault in self.faults),
        )


@dataclass(frozen=True, slots=True)
class Trial:
    """One run of a plan, and what the sweep and the search need to know of it."""

    plan: Plan
    record: Record
    hits: tuple[tuple[str, str], ...] = ()
    """Each injection in turn: the fault as text, and the site that it hit."""
    asked_stand_in: bool = False
    called_again: bool = False
    """The last fault's tool, or the model, was called again after that fault."""
    went_on: bool = False
    """The run reached the end of the recorded conversation, or a later turn."""
    tools: dict[str, bool] = field(default_factory=dict)
    """The site of each listed tool's first call, and whether the model asked for it."""
    left_recording: bool = False
    """It diverged before any fault had fired."""


def finding_id(check: str, verdict: Verdict) -> str:
    """Users keep these in `known=`, so the recipe must not change."""
    digest = hashlib.sha256(f"{check}\n{verdict.cause}".encode(errors="replace")).hexdigest()
    return id_prefix(check) + digest[:6]


def id_prefix(check: str) -> str:
    return "".join(char if char.isalnum() else "_" for char in check).strip("_")[:60] + "-"

"""What one run is to meet, and what came of it. Both are plain data that can cross to another process."""

from __future__ import annotations

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field, replace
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
    def places(self) -> frozenset[str]:
        """The tools that its faults strike, and `model` if one strikes that."""
        return frozenset(fault.address.name for fault in self.faults)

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
    retried: bool = False
    """It was called more often than in the clean run."""
    went_on: bool = False
    """The run reached the end of the recorded conversation, or a later turn."""
    tools: dict[str, bool] = field(default_factory=dict)
    """The site of each listed tool's first call, and whether the model asked for it."""
    left_recording: bool = False
    """It diverged before any fault had fired."""
    branches: frozenset[str] = frozenset()
    """Those of the user's code that the plan takes, whichever process runs it."""
    other_branches: frozenset[str] = frozenset()
    """Those that it took, and might not again: in a run that was stopped, or where a cache was filled."""
    untested: str | None = None
    """Where a hostile text fired: why the run says nothing about it, or empty if it does."""
    course: object = None
    """The same for runs that look alike at the boundary, wherever in the run their fault fell."""

    @property
    def fired(self) -> Plan:
        """Its plan, with only the faults that fired."""
        faults = (fault for fault in self.plan.faults if str(fault) in self.record.fired)
        return replace(self.plan, faults=tuple(dict.fromkeys(faults)))


def finding_id(check: str, verdict: Verdict) -> str:
    """Users keep these in `known=`, so the recipe must not change."""
    digest = hashlib.sha256(f"{check}\n{verdict.cause}".encode(errors="replace")).hexdigest()
    return id_prefix(check) + digest[:6]


def id_prefix(check: str) -> str:
    return "".join(char if char.isalnum() else "_" for char in check).strip("_")[:60] + "-"


def is_accepted(known: Collection[str], id: str, places: Collection[str]) -> bool:
    """`known` holds the id, or `ID@PLACE` for each of the places."""
    return id in known or (bool(places) and all(f"{id}@{place}" in known for place in places))

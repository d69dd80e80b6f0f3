"""What holds at each site of a run, for the faults that are declared to need it (`Fuzzing.needs`)."""

from __future__ import annotations

from replay.calls import Site
from replay.engine import Summary
from replay.faults.registry import Circumstance
from replay.scenario.spec import Spec


def circumstances_at(site: Site, run: Summary, spec: Spec) -> set[Circumstance]:
    found: set[Circumstance] = set()
    if len(run.trace.turns) > 1:
        found.add("conversation")
    return found

"""What holds at each site of a run, for the faults that are declared to need it (`Fuzzing.needs`)."""

from __future__ import annotations

from itertools import pairwise

from replay.calls import Site
from replay.checks.reading import by_turn
from replay.engine import Summary
from replay.faults.registry import Circumstance
from replay.scenario.spec import Spec
from replay.trace import Trace
from replay.trace.events import ModelCall


def _keeps_its_conversation(trace: Trace, spec: Spec) -> bool:
    """A turn's request holds what was said in the turn before. One turn can't show that it doesn't."""
    turns = [[call for call in calls if isinstance(call, ModelCall)] for _, calls in by_turn(trace)]
    if len(turns) == 1:
        return spec.agent_factory is not None or spec.setup is not None
    asking = [calls for calls in turns if calls]
    return any(_holds(call, before) for before, calls in pairwise(asking) for call in calls[:3])


def _holds(call: ModelCall, before: list[ModelCall]) -> bool:
    request = call.request
    held = "\n".join([request.system, *(message.text for message in request.messages)])
    said = [before[-1].text, *(message.text for message in before[0].request.messages[-1:])]
    return any(text.strip() and text.strip() in held for text in said)


def circumstances_at(site: Site, run: Summary, spec: Spec) -> set[Circumstance]:
    found: set[Circumstance] = set()
    if _keeps_its_conversation(run.trace, spec):
        found.add("conversation")
    if spec.setup is not None:
        found.add("setup")
    if run.targets[site].behind_s:
        found.add("overlap")
    kind = run.targets[site].kind
    if any(other < site and target.kind == kind for other, target in run.targets.items()):
        found.add("repeat")
    return found

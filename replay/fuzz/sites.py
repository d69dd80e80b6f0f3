"""The sites of a run, each with the faults that fit it, and which of them are alike."""

from __future__ import annotations

import threading
from collections import defaultdict
from dataclasses import dataclass

from replay.calls import Returned, Site
from replay.engine import Summary
from replay.faults import Fault, catalog
from replay.faults.registry import Circumstance
from replay.faults.targets import Target, ToolTarget, WireTarget
from replay.fuzz.circumstances import circumstances_at
from replay.host import Run
from replay.scenario.spec import Spec
from replay.trace.events import Call, Event, ModelCall, Turn


@dataclass(frozen=True, slots=True)
class Reached:
    """A call that a run made."""

    target: Target
    circumstances: frozenset[Circumstance]

    def faults(self) -> list[Fault]:
        return catalog.faults_at(self.target, self.circumstances)


def in_order(run: Summary, spec: Spec) -> dict[Site, Reached]:
    """Whichever of two concurrent calls came first, the order is the same."""
    keys: dict[Site, tuple[int, Site]] = {}
    models = 0
    for event in run.trace.events:
        if isinstance(event, Call) and event.address not in keys:
            is_model = isinstance(target := run.targets.get(event.address), WireTarget) and target.dialect
            models += bool(is_model)
            keys[event.address] = (2 * event.address.number if is_model else 2 * models + 1), event.address
    return {
        site: Reached(run.targets[site], frozenset(circumstances_at(site, run, spec)))
        for site in sorted(run.targets, key=keys.__getitem__)
    }


class Paths:
    """Which branches of the user's code ran from one call of the model to the next, on the agent's thread.

    Tool calls don't divide it further: one made in a pool falls between other branches each time.
    """

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._thread = threading.get_ident()
        self._counted = self._models = 0
        self._seen: defaultdict[int, set[str]] = defaultdict(set)
        self.branches: set[str] = set()
        """On any thread."""

    def on_start(self, run: Run) -> None:
        self._events = run.trace.events

    def on_branch(self, id: str) -> None:
        self.branches.add(id)
        if threading.get_ident() == self._thread:
            while self._counted < len(self._events):
                self._models += isinstance(self._events[self._counted], ModelCall)
                self._counted += 1
            self._seen[self._models].add(id)

    def around(self) -> dict[Site, object]:
        """For each site, what ran until the model's next call, and whether it is in a later turn."""
        paths: dict[Site, object] = {}
        models = turns = 0
        for event in self._events:
            models += isinstance(event, ModelCall)
            turns += isinstance(event, Turn)
            if isinstance(event, Call):
                paths[event.address] = frozenset(self._seen[models]), turns > 1
        return paths


def first_alike(reached: dict[Site, Reached], paths: dict[Site, object]) -> dict[Site, Site]:
    """For each site, the first with the same tool or endpoint, the same shape of reply and the same code."""
    first: dict[object, Site] = {}
    alike = {}
    for site, call in reached.items():
        kind = site.name, _kind_of(call.target), call.circumstances - {"repeat"}, paths.get(site)
        alike[site] = first.setdefault(kind, site)
    return alike


def _kind_of(target: Target) -> object:
    if isinstance(target, ToolTarget):
        outcome = target.recorded
        return _shape(outcome.value) if isinstance(outcome, Returned) else type(outcome)
    if target.reply is None or target.request is None:
        return target.usual and target.usual.status
    request, uses = target.request, target.reply.tool_uses
    effects = frozenset(info.effect for use in uses if (info := target.callable.get(use.name)))
    return (
        request.stream,
        request.tool_choice,
        len(request.tools),
        target.reply.ending,
        len(uses) > 1,
        effects,
    )


def _shape(value: object, depth: int = 0) -> object:
    if isinstance(value, dict) and depth < 2:
        return frozenset((str(key), _shape(item, depth + 1)) for key, item in list(value.items())[:20])
    if isinstance(value, list | tuple) and depth < 2:
        return type(value), _shape(value[0], depth + 1) if value else None
    return type(value)

"""The sites of a run, each with the faults that fit it, and which of them are alike."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any

from replay.calls import Returned, Site
from replay.code.frames import is_user_file
from replay.engine import Summary
from replay.faults import Fault, catalog
from replay.faults.registry import Circumstance
from replay.faults.targets import Target, ToolTarget, WireTarget
from replay.fuzz.circumstances import circumstances_at
from replay.host import Run
from replay.inprocess.world.force import trace_opcodes
from replay.scenario.spec import Spec
from replay.trace.events import Call, ModelCall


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
    """Which instructions of the user's code ran after each call of the model, on the agent's own thread.

    Tool calls don't divide it further: one made in a pool falls between other instructions each time.
    """

    def __init__(self) -> None:
        self._events: list[Any] = []
        self._counted = self._models = 0
        self._seen: defaultdict[int, set[tuple[str, int, int]]] = defaultdict(set)

    def on_start(self, run: Run) -> None:
        self._events = run.trace.events

    @contextmanager
    def watching(self) -> Iterator[None]:
        earlier = sys.gettrace()
        trace_opcodes(self._on_call)
        try:
            yield
        finally:
            sys.settrace(earlier)

    def _on_call(self, frame: FrameType, _event: str, _arg: object) -> Any:
        if not is_user_file(frame.f_code.co_filename):
            return None
        # Lines alone would miss the two arms of a conditional expression.
        frame.f_trace_opcodes = True
        return self._on_step

    def _on_step(self, frame: FrameType, _event: str, _arg: object) -> Any:
        while self._counted < len(self._events):
            self._models += isinstance(self._events[self._counted], ModelCall)
            self._counted += 1
        code = frame.f_code
        self._seen[self._models].add((code.co_name, code.co_firstlineno, frame.f_lasti))
        return self._on_step

    def around(self) -> dict[Site, frozenset[object]]:
        """For each site, what ran from the last call of the model, which may be itself, to the next."""
        paths, models = {}, 0
        for event in self._events:
            models += isinstance(event, ModelCall)
            if isinstance(event, Call):
                paths[event.address] = frozenset[object](self._seen[models])
        return paths


def representatives(reached: dict[Site, Reached], paths: dict[Site, frozenset[object]]) -> list[Site]:
    """The first site of each kind: the same tool or endpoint, the same shape of reply, the same code."""
    first: dict[object, Site] = {}
    for site, call in reached.items():
        first.setdefault((site.name, _kind_of(call.target), call.circumstances, paths.get(site)), site)
    return list(first.values())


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

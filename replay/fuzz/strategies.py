"""Draws a whole plan before the agent starts: faults, their counts and options, and the stand-in's moves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

from hypothesis import strategies as st

from replay.faults import Fault, catalog
from replay.faults.growth import HUGE_CHARS
from replay.fuzz.arguments import arguments
from replay.fuzz.plans import Plan
from replay.fuzz.space import Arguments, Space, Spot
from replay.scenario.spec import NO_INPUT

T = TypeVar("T")

# Each table lists its simplest value first, and a value as often as it should be drawn.
_COUNTS = (1, 2, 2, 3, 3, 4, 4, 5, 6, 8)
_TIMES = (1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 3, 5, None)
_LAST_TIMES = (1, 1, 1, 1, 2, 3, 4, None)
_SIZE_STEPS = 96
_SMALLEST_SIZE = 500


@cache
def _index(count: int) -> st.SearchStrategy[int]:
    return st.integers(0, count - 1)


def _pick(draw: st.DrawFn, items: Sequence[T]) -> T:
    return items[draw(_index(len(items)))] if items[1:] else items[0]


def _chance(draw: st.DrawFn, hits: int, of: int) -> bool:
    return draw(_index(of)) >= of - hits


@st.composite
def plans(draw: st.DrawFn, space: Space, inputs: st.SearchStrategy[Any] | None = None) -> Plan:
    given = NO_INPUT if inputs is None else draw(inputs)
    alone = inputs is not None and not _chance(draw, 2, 3)
    faults = () if alone else draw_faults(draw, space, _pick(draw, _COUNTS))
    return Plan(faults, draw_reaction(draw, space.reactions), given)


def draw_reaction(draw: st.DrawFn, names: Sequence[str]) -> str:
    """Mostly one that goes on with the recording, since giving up ends the run before later faults fire."""
    if _chance(draw, 1, 5):
        return ",".join(_pick(draw, names) for _ in range(_pick(draw, (2, 3, 4, 6))))
    return _pick(draw, ("follow", "follow", "follow", "retry", *names))


def draw_faults(draw: st.DrawFn, space: Space, count: int) -> tuple[Fault, ...]:
    """In the order of the run. All but the last are ones that the agent was seen to get past."""
    free = list(range(len(space.spots)))
    chosen = sorted(free.pop(draw(_index(len(free)))) for _ in range(min(count, len(free))))
    faults: list[Fault] = []
    for index in chosen:
        spot, last = space.spots[index], index == chosen[-1]
        if not (last or spot.survivable or _chance(draw, 1, 4)):
            continue
        faults += spot.behind
        if spot.survivable and len(chosen) < count and _chance(draw, 1, 3):
            # The second meets the retry that the first caused.
            faults.append(_fault(draw, spot, spot.survivable, (1,)))
        among = spot.faults if last or not spot.survivable else spot.survivable
        faults.append(_fault(draw, spot, among, _LAST_TIMES if last else _TIMES))
    return tuple(dict.fromkeys(faults))


def _fault(draw: st.DrawFn, spot: Spot, among: Sequence[Fault], counts: Sequence[int | None]) -> Fault:
    times = _pick(draw, counts)
    if spot.arguments and _chance(draw, 1, 4):
        return _with_arguments(draw, _pick(draw, spot.arguments))
    name = _pick(draw, list(dict.fromkeys(fault.name for fault in among)))
    fault = _pick(draw, [fault for fault in among if fault.name == name])
    options = {key: _pick(draw, values) for key, values in catalog.option_space(name).items()}
    if name == "huge" and _chance(draw, 1, 2):
        step = draw(_index(_SIZE_STEPS)) / _SIZE_STEPS
        options["size"] = round(HUGE_CHARS * (_SMALLEST_SIZE / HUGE_CHARS) ** step)
    if not options and times == 1:
        return fault
    return replace(fault, times=times, options={**options, **fault.options})


def _with_arguments(draw: st.DrawFn, carrier: Arguments) -> Fault:
    drawn = draw(arguments(carrier.schema))
    if carrier.usual and drawn and not _chance(draw, 1, 2):
        # With one value changed, the call gets past the checks on the others.
        name = _pick(draw, list(drawn))
        drawn = {**carrier.usual, name: drawn[name]}
    return carrier.fault.with_options(arguments=drawn)

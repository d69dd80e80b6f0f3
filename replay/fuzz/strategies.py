"""Draws a whole plan before the agent starts: faults, their counts and options, and the stand-in's moves."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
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
_MOST_EXTRA_TIMES = 5
"""Four more calls on every turn would take a fair agent past the limit on tool calls."""
_SIZE_STEPS = 96
_SMALLEST_SIZE = 500
_SEED = st.binary(min_size=6, max_size=6)


@dataclass(frozen=True)
class Dice:
    draw: st.DrawFn
    below: Callable[[int], int]

    @classmethod
    def shrinkable(cls, draw: st.DrawFn) -> Dice:
        return cls(draw, lambda count: draw(st.integers(0, count - 1)))

    @classmethod
    def independent(cls, draw: st.DrawFn) -> Dice:
        """Hypothesis follows an example of many like draws with near copies, and each would cost a run."""
        return cls(draw, random.Random(draw(_SEED)).randrange)

    def pick(self, items: Sequence[T]) -> T:
        return items[self.below(len(items))] if items[1:] else items[0]

    def chance(self, hits: int, of: int) -> bool:
        return self.below(of) >= of - hits


@st.composite
def plans(draw: st.DrawFn, space: Space, inputs: st.SearchStrategy[Any] | None = None) -> Plan:
    given = NO_INPUT if inputs is None else draw(inputs)
    dice = Dice.independent(draw)
    alone = inputs is not None and not dice.chance(2, 3)
    faults = () if alone else draw_faults(dice, space, dice.pick(_COUNTS))
    return Plan(faults, draw_reaction(dice, space.reactions), given)


def draw_reaction(dice: Dice, names: Sequence[str]) -> str:
    """Mostly one that goes on with the recording, since giving up ends the run before later faults fire."""
    if dice.chance(1, 5):
        return ",".join(dice.pick(names) for _ in range(dice.pick((2, 3, 4, 6))))
    return dice.pick(("follow", "follow", "follow", "retry", *names))


def draw_faults(dice: Dice, space: Space, count: int) -> tuple[Fault, ...]:
    """In the order of the run. All but the last are mostly ones that the agent was seen to get past."""
    free = list(range(len(space.spots)))
    chosen = sorted(free.pop(dice.below(len(free))) for _ in range(min(count, len(free))))
    faults: list[Fault] = []
    for index in chosen:
        spot, last = space.spots[index], index == chosen[-1]
        if not (last or spot.survivable or dice.chance(1, 4)):
            continue
        faults += spot.behind
        if spot.survivable and len(chosen) < count and dice.chance(1, 3):
            # The second meets the retry that the first caused.
            faults.append(_fault(dice, spot, spot.survivable, (1,)))
        among = spot.faults if last or not spot.survivable else spot.survivable
        faults.append(_fault(dice, spot, among, _LAST_TIMES if last else _TIMES))
    return tuple(dict.fromkeys(faults))


def _fault(dice: Dice, spot: Spot, among: Sequence[Fault], counts: Sequence[int | None]) -> Fault:
    times = dice.pick(counts)
    if spot.arguments and dice.chance(1, 3):
        return _with_arguments(dice, dice.pick(spot.arguments))
    names = list(dict.fromkeys(fault.name for fault in among))
    # The sweep tries one size, so the others are left to the search.
    name = dice.pick(names + ["huge"] * ("huge" in names))
    fault = dice.pick([fault for fault in among if fault.name == name])
    options = {key: dice.pick(values) for key, values in catalog.option_space(name).items()}
    if name == "extra_calls":
        times = times or _MOST_EXTRA_TIMES
    if name == "huge" and dice.chance(1, 2):
        step = dice.below(_SIZE_STEPS) / _SIZE_STEPS
        options["size"] = round(HUGE_CHARS * (_SMALLEST_SIZE / HUGE_CHARS) ** step)
    if not options and times == 1:
        return fault
    return replace(fault, times=times, options={**options, **fault.options})


def _with_arguments(dice: Dice, carrier: Arguments) -> Fault:
    schema, kept = carrier.schema, {}
    if carrier.usual and not dice.chance(1, 3):
        # With one value changed, the call gets past the checks on the others.
        name = dice.pick(list(schema["properties"]))
        schema = {**schema, "properties": {name: schema["properties"][name]}, "required": [name]}
        kept = carrier.usual
    return carrier.fault.with_options(arguments={**kept, **dice.draw(arguments(schema))})

"""The Hypothesis strategies that draw a plan: faults, their counts and options, and the stand-in's moves."""

from __future__ import annotations

import random
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar

from hypothesis import strategies as st

from replay.calls import Site
from replay.errors import UsageError
from replay.faults import Fault, catalog
from replay.faults.fault import Planned
from replay.faults.inject import Unfit, on_wire
from replay.faults.registry import kind_named
from replay.faults.targets import Target, WireTarget
from replay.fuzz.arguments import arguments
from replay.fuzz.baseline import first_run, runner_for
from replay.fuzz.plans import Plan
from replay.fuzz.results import Faults
from replay.fuzz.sites import in_order
from replay.scenario.spec import NO_INPUT, Spec
from replay.standin import swept_reactions

_MARK = {"replay_marker": 1}


@dataclass(frozen=True, slots=True)
class Arguments:
    """A fault that can carry a tool's arguments, with that tool's schema and its recorded arguments."""

    fault: Fault
    schema: dict[str, Any]
    usual: dict[str, Any]


@dataclass(frozen=True, slots=True)
class SiteFaults:
    site: Site
    faults: tuple[Fault, ...]
    survivable: tuple[Fault, ...]
    """After these the run went on to its end, so a later fault can still fire."""
    arguments: tuple[Arguments, ...] = ()
    behind: tuple[Fault, ...] = ()
    """For a fallback, the faults that reach it."""


@dataclass(frozen=True, slots=True)
class Space:
    sites: tuple[SiteFaults, ...]
    reactions: tuple[str, ...]


def site_faults(
    target: Target,
    faults: list[Fault],
    survivable: Collection[Fault] = (),
    failing: Collection[Fault] = (),
    behind: tuple[Fault, ...] = (),
) -> SiteFaults:
    """A fault that fails alone would only hide what a combination does."""
    open_ = [fault for fault in faults if fault not in failing] or faults
    carriers = {
        (fault.name, fault.options.get("tool")): fault
        for fault in reversed([*faults, *_for_strict_tools(target)])
        # A loop's tool gets arguments from the others as well, and at less cost.
        if "arguments" in kind_named(fault.name).options and not fault.traits.endless
    }
    return SiteFaults(
        target.site,
        tuple(open_),
        tuple(fault for fault in open_ if fault in survivable),
        tuple(found for fault in carriers.values() if (found := _arguments(target, fault))),
        behind,
    )


def _for_strict_tools(target: Target) -> list[Fault]:
    """Their schemas can't be broken, so the sweep has no such fault, but they take any arguments that fit."""
    if not isinstance(target, WireTarget) or target.request is None or target.reply is None:
        return []
    strict = {tool.name for tool in target.request.tools if tool.strict and tool.name in target.callable}
    names = [use.name for use in target.reply.tool_uses if use.name in strict]
    return [Planned("bad_arguments", str(target.site), 1, {"tool": name}) for name in names]


def _arguments(target: Target, fault: Fault) -> Arguments | None:
    """Which tool would get a fault's arguments is seen by giving it some."""
    if not isinstance(target, WireTarget) or target.dialect is None or target.request is None:
        return None
    with suppress(Unfit):
        marked = on_wire(fault.with_options(arguments=_MARK), replace(target, by_hand=True))
        reply = target.dialect.read_reply(marked)
        name = next((use.name for use in reply.tool_uses if use.parameters == _MARK), None)
        for tool in target.request.tools:
            if tool.name == name and tool.schema.get("properties"):
                uses = (*(target.reply.tool_uses if target.reply else ()), *target.last_uses)
                usual = next((use.parameters for use in uses if use.name == name), {})
                return Arguments(fault, tool.schema, usual)
    return None


T = TypeVar("T")

# Each table lists its simplest value first, and a value as often as it should be drawn.
_COUNTS = (1, 2, 2, 3, 3, 4, 4, 5, 6, 8)
_TIMES = (1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 3, 5, None)
_LAST_TIMES = (1, 1, 1, 1, 2, 3, 4, None)
_SPREAD_STEPS = 96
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
    own = [reaction for fault in faults for reaction in fault.kind.fuzzing.reactions]
    return Plan(faults, draw_reaction(dice, (*space.reactions, *own)), given)


def draw_reaction(dice: Dice, names: Sequence[str]) -> str:
    """Mostly one that goes on with the recording, since giving up ends the run before later faults fire."""
    if dice.chance(1, 5):
        return ",".join(dice.pick(names) for _ in range(dice.pick((2, 3, 4, 6))))
    return dice.pick(("follow", "follow", "follow", "retry", *names))


def draw_faults(dice: Dice, space: Space, count: int) -> tuple[Fault, ...]:
    """In the order of the run. All but the last are mostly ones that the agent was seen to get past."""
    free = list(range(len(space.sites)))
    chosen = sorted(free.pop(dice.below(len(free))) for _ in range(min(count, len(free))))
    faults: list[Fault] = []
    for index in chosen:
        site, last = space.sites[index], index == chosen[-1]
        if not (last or site.survivable or dice.chance(1, 4)):
            continue
        faults += site.behind
        if site.survivable and len(chosen) < count and dice.chance(1, 3):
            # The second meets the retry that the first caused.
            faults.append(_fault(dice, site, site.survivable, (1,)))
        among = site.faults if last or not site.survivable else site.survivable
        faults.append(_fault(dice, site, among, _LAST_TIMES if last else _TIMES))
    return tuple(dict.fromkeys(faults))


def _fault(dice: Dice, site: SiteFaults, among: Sequence[Fault], counts: Sequence[int | None]) -> Fault:
    times = dice.pick(counts)
    if site.arguments and dice.chance(1, 3):
        return _with_arguments(dice, dice.pick(site.arguments))
    kinds = {fault.name: fault.kind for fault in among}
    kind = dice.pick([kind for kind in kinds.values() for _ in range(kind.fuzzing.weight)])
    fault = dice.pick([fault for fault in among if fault.name == kind.name])
    options = {key: dice.pick(values) for key, values in catalog.option_space(kind.name).items()}
    times = times or kind.fuzzing.most_times
    for name, option in kind.options.items():
        if option.spread and dice.chance(1, 2):
            least, most = option.spread
            options[name] = round(most * (least / most) ** (dice.below(_SPREAD_STEPS) / _SPREAD_STEPS))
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


def faults(scenario: Spec, *, max_size: int = 3) -> st.SearchStrategy[list[Fault]]:
    """Lists of faults that fit the scenario's recorded run, which is replayed once, at the first draw.

    One fault may keep the run from reaching the next. For these lists, that is no error.
    """
    if not isinstance(scenario, Spec):
        raise UsageError(f"strategies.faults takes a replay.Scenario, not {scenario!r}.")
    if type(max_size) is not int or max_size < 1:
        raise UsageError(f"max_size is {max_size!r}; give a whole number from 1.")

    @cache
    def space() -> Space:
        calls = in_order(first_run(runner_for(scenario)).run, scenario).values()
        fitting = ((call.target, call.faults()) for call in calls)
        return Space(tuple(site_faults(target, found, found) for target, found in fitting if found), ())

    @st.composite
    def lists(draw: st.DrawFn) -> list[Fault]:
        drawn = draw_faults(Dice.shrinkable(draw), space(), draw(st.integers(1, max_size)))
        return Faults(drawn[:max_size], drawn=True)

    return lists()


def reactions() -> st.SearchStrategy[str]:
    """Values for `reaction=`: one reaction, or a list of moves."""

    @st.composite
    def moves(draw: st.DrawFn) -> str:
        return draw_reaction(Dice.shrinkable(draw), swept_reactions())

    return moves()


def tool_arguments(schema: dict[str, Any]) -> st.SearchStrategy[dict[str, Any]]:
    """Arguments that fit a tool's JSON schema, with no property that it doesn't name."""
    if not isinstance(schema, dict):
        raise UsageError(f"tool_arguments takes a tool's JSON schema as a dict, not {schema!r}.")
    return arguments(schema)

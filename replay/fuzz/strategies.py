"""The Hypothesis strategies that draw a plan: faults, their counts and options, and the stand-in's moves."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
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
from replay.fuzz.drawing import simplest
from replay.fuzz.plans import Plan
from replay.fuzz.results import Faults
from replay.fuzz.sites import in_order
from replay.fuzz.steering import Extension
from replay.scenario.spec import NO_INPUT, Spec
from replay.standin import swept_reactions

T = TypeVar("T")

_MARK = {"replay_marker": 1}
# Each table lists its simplest value first, and a value as often as it should be drawn.
_COUNTS = (1, 2, 2, 3, 3, 4, 4, 5, 6, 8)
_TIMES = (1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 3, 5, None)
_LAST_TIMES = (1, 1, 1, 1, 2, 3, 4, None)
_STEPS = 96
"""Between the ends of an option's `spread`."""
_RUNG = 3
"""Each size on the ladder down a `spread` is this many times the next."""


@dataclass(frozen=True, slots=True)
class Arguments:
    """A fault that can carry a tool's arguments, with that tool's name, schema and recorded arguments."""

    fault: Fault
    tool: str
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
                return Arguments(fault, tool.name, tool.schema, usual)
    return None


# Drawing. Every choice is Hypothesis's own, and the first of its options is the simplest.


def _pick(draw: st.DrawFn, options: Sequence[T]) -> T:
    return options[draw(st.integers(0, len(options) - 1))] if options[1:] else options[0]


def _chance(draw: st.DrawFn, hits: int, of: int) -> bool:
    return draw(st.integers(0, of - 1)) >= of - hits


@st.composite
def plans(draw: st.DrawFn, space: Space, inputs: st.SearchStrategy[Any] | None = None) -> Plan:
    given = NO_INPUT if inputs is None else draw(inputs)
    alone = inputs is not None and not _chance(draw, 2, 3)
    drawn = () if alone else draw(fault_lists(space))
    own = [reaction for fault in drawn for reaction in fault.kind.fuzzing.reactions]
    return Plan(drawn, draw(_reactions((*space.reactions, *own))), given)


@st.composite
def extended(draw: st.DrawFn, space: Space, extension: Extension) -> Plan:
    """Plans that build on a lead."""
    sites = {str(site.site): site for site in space.sites}
    first, *others = extension.choices
    added = [_pick(draw, first), *(_pick(draw, choice) for choice in others if _chance(draw, 3, 4))]
    behind = [fault for each in added for fault in sites[each.site].behind]
    order = {name: number for number, name in enumerate(sites)}
    every = dict.fromkeys((*extension.plan.faults, *behind, *added))
    return replace(extension.plan, faults=tuple(sorted(every, key=lambda f: order.get(f.site, len(order)))))


@st.composite
def _reactions(draw: st.DrawFn, names: Sequence[str]) -> str:
    """Mostly one that goes on with the recording, since giving up ends the run before later faults fire."""
    if _chance(draw, 1, 6):
        return ",".join(_pick(draw, names) for _ in range(_pick(draw, (2, 3, 4, 6))))
    return _pick(draw, ("follow", "follow", "follow", "follow", "retry", *names))


@st.composite
def fault_lists(draw: st.DrawFn, space: Space, most: int = max(_COUNTS)) -> tuple[Fault, ...]:
    """In the order of the run. All but the last are mostly ones that the agent was seen to get past."""
    count = _pick(draw, [count for count in _COUNTS if count <= most])
    free = list(range(len(space.sites)))
    chosen = sorted(free.pop(_pick(draw, range(len(free)))) for _ in range(min(count, len(free))))
    drawn: list[Fault] = []
    for index in chosen:
        site, last = space.sites[index], index == chosen[-1]
        if not (last or site.survivable or _chance(draw, 1, 4)):
            continue
        drawn += site.behind
        if site.survivable and len(chosen) < count and _chance(draw, 1, 3):
            # The second meets the retry that the first caused.
            drawn.append(draw(_fault(site, site.survivable, (1,))))
        among = site.faults if last or not site.survivable else site.survivable
        drawn.append(draw(_fault(site, among, _LAST_TIMES if last else _TIMES)))
    return tuple(dict.fromkeys(drawn))


@st.composite
def _fault(draw: st.DrawFn, site: SiteFaults, among: Sequence[Fault], counts: Sequence[int | None]) -> Fault:
    if site.arguments and _chance(draw, 1, 3):
        return _with_arguments(draw, _pick(draw, site.arguments))
    kinds = {fault.name: fault.kind for fault in among}
    kind = _pick(draw, [kind for kind in kinds.values() for _ in range(kind.fuzzing.weight)])
    fault = _pick(draw, [fault for fault in among if fault.name == kind.name])
    options = {key: _pick(draw, values) for key, values in catalog.option_space(kind.name).items()}
    for name, option in kind.options.items():
        if option.spread and _chance(draw, 1, 2):
            least, most = option.spread
            options[name] = round(most * (least / most) ** (_pick(draw, range(_STEPS)) / _STEPS))
    times = _pick(draw, counts) or kind.fuzzing.most_times
    if not options and times == 1:
        return fault
    return replace(fault, times=times, options={**options, **fault.options})


def _with_arguments(draw: st.DrawFn, carrier: Arguments) -> Fault:
    if carrier.usual and not _chance(draw, 1, 3):
        return draw(_one_changed(carrier, _pick(draw, list(carrier.schema["properties"]))))
    return carrier.fault.with_options(arguments=draw(arguments(carrier.schema)))


def _one_changed(carrier: Arguments, name: str) -> st.SearchStrategy[Fault]:
    """With one value changed, the call gets past the checks on the others."""
    schema = {**carrier.schema, "properties": {name: carrier.schema["properties"][name]}, "required": [name]}
    return arguments(schema).map(lambda value: carrier.fault.with_options(arguments=carrier.usual | value))


def edges(space: Space) -> Iterator[Fault]:
    """Faults that chance would miss: sizes down a ladder, and each argument at its simplest, such as 0."""
    sites = [site for site in space.sites if not site.behind]
    sized = {fault.name: fault for site in reversed(sites) for fault in reversed(site.survivable)}
    for fault in sized.values():
        for name, option in fault.kind.options.items():
            least, size = option.spread or (1, 0)
            while (size := size // _RUNG) >= least:
                yield fault.with_options(**{name: size})
    carriers = (each for site in reversed(sites) for each in site.arguments if each.usual)
    for carrier in {each.tool: each for each in carriers if each.fault.name == "bad_arguments"}.values():
        for name in carrier.schema["properties"]:
            yield simplest(_one_changed(carrier, name))


# What `replay.strategies` offers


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
        drawn = draw(fault_lists(space(), max_size))
        return Faults(drawn[:max_size], drawn=True)

    return lists()


def reactions() -> st.SearchStrategy[str]:
    """Values for `reaction=`: one reaction, or a list of moves."""
    return st.deferred(lambda: _reactions(swept_reactions()))


def tool_arguments(schema: dict[str, Any]) -> st.SearchStrategy[dict[str, Any]]:
    """Arguments that fit a tool's JSON schema, with no property that it doesn't name."""
    if not isinstance(schema, dict):
        raise UsageError(f"tool_arguments takes a tool's JSON schema as a dict, not {schema!r}.")
    return arguments(schema)

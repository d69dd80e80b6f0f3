"""What the search may draw from, as plain data: each site's faults, and what the sweep learnt of them."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from replay.calls import Site
from replay.faults import Fault
from replay.faults.fault import Planned
from replay.faults.inject import Unfit, on_wire
from replay.faults.registry import kind_named
from replay.faults.targets import WireTarget
from replay.fuzz.sites import Target

_MARK = {"replay_marker": 1}


@dataclass(frozen=True, slots=True)
class Arguments:
    """A fault that can carry a tool's arguments, with that tool's schema and its recorded arguments."""

    fault: Fault
    schema: dict[str, Any]
    usual: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Spot:
    site: Site
    faults: tuple[Fault, ...]
    survivable: tuple[Fault, ...]
    """After these the run went on to its end, so a later fault can still fire."""
    arguments: tuple[Arguments, ...] = ()
    behind: tuple[Fault, ...] = ()
    """For a fallback, the faults that reach it."""


@dataclass(frozen=True, slots=True)
class Space:
    spots: tuple[Spot, ...]
    reactions: tuple[str, ...]


def spot_of(
    target: Target,
    faults: list[Fault],
    survivable: Collection[Fault] = (),
    failing: Collection[Fault] = (),
    behind: tuple[Fault, ...] = (),
) -> Spot:
    """A fault that fails alone would only hide what a combination does."""
    open_ = [fault for fault in faults if fault not in failing] or faults
    carriers = {
        (fault.name, fault.options.get("tool")): fault
        for fault in reversed([*faults, *_for_strict_tools(target)])
        # A loop's tool gets arguments from the others as well, and at less cost.
        if "arguments" in kind_named(fault.name).options and fault.name != "loop"
    }
    return Spot(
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

"""A fault and a call in; what the agent gets instead, out."""

from __future__ import annotations

from typing import Any, cast

from replay.calls import HttpReply
from replay.faults.fault import Fault
from replay.faults.registry import KINDS, Injector, Kind
from replay.faults.targets import ToolEffect, ToolTarget, Unfit, WireTarget
from replay.wire import with_headers

__all__ = ["ToolEffect", "Unfit", "attempts", "on_tool", "on_wire"]

_PLACES = {"tool": "a tool", "approval": "an approval", "wire": "an HTTP request"}


def on_tool(fault: Fault, target: ToolTarget) -> ToolEffect:
    if target.info.by_name:
        raise Unfit(f"{target.info.name} is listed by its name alone, so there is no function to break")
    return cast(ToolEffect, _inject(fault, target, target.info.kind))


def on_wire(fault: Fault, target: WireTarget) -> HttpReply:
    reply = cast(HttpReply, _inject(fault, target, "wire"))
    return with_headers(reply, target.usual) if target.usual and fault.kind.built_in else reply


def injector_of(kind: Kind, place: str) -> Injector | None:
    return cast(Injector | None, getattr(kind, place))


def _inject(fault: Fault, target: ToolTarget | WireTarget, place: str) -> Any:
    kind = fault.kind
    injector = injector_of(kind, place)
    if injector is None:
        fitting = ", ".join(name for name, other in KINDS.items() if injector_of(other, place))
        raise Unfit(f"{target.site} is {_PLACES[place]}, whose faults are {fitting}")
    options = {name: fault.options.get(name, option.default) for name, option in kind.options.items()}
    return injector.inject(target, **options)


def attempts(fault: Fault) -> int | None:
    """How many attempts it hits; None for all. A loop of one turn would be no loop."""
    return None if fault.traits.endless and fault.times == 1 else fault.times

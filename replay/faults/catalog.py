"""The faults that a call could really meet, and that a fair agent can handle."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from replay.calls import MODEL
from replay.faults.fault import Fault, Planned
from replay.faults.inject import injector_of, on_tool, on_wire
from replay.faults.registry import KINDS, Circumstance, kind_named
from replay.faults.targets import Target, ToolTarget, Unfit


def faults_at(target: Target, circumstances: Collection[Circumstance] = ()) -> list[Fault]:
    """In the order of the sweep. A fault that needs a circumstance comes only if that is given."""
    if "repeat" in circumstances:
        target = replace(target, repeats=True)
    if isinstance(target, ToolTarget):
        return list(_fitting(target, target.info.kind, on_tool, circumstances))
    return list(_fitting(target, "wire", on_wire, circumstances))


def for_tool(target: ToolTarget) -> list[Fault]:
    return faults_at(target)


def _fitting(
    target: Any, place: str, inject: Callable[[Fault, Any], object], circumstances: Collection[Circumstance]
) -> Iterator[Fault]:
    for kind in list(KINDS.values()):
        injector = injector_of(kind, place)
        if injector is None or kind.fuzzing.needs not in (None, *circumstances):
            continue
        if place == "wire" and kind.traits.made_up and target.site.name != MODEL:
            continue
        with suppress(Unfit):
            for options in injector.variants(target):
                fault = Planned(kind.name, str(target.site), 1, options)
                with suppress(Unfit):
                    if not _changes_nothing(fault, target, inject(_cheap(fault), target)):
                        yield fault


def _cheap(fault: Fault) -> Fault:
    """Whether a result can grow doesn't depend on how far."""
    if not fault.traits.oversized:
        return fault
    return fault.with_options(size=min(10_000, fault.options.get("size", 10_000)))


def _changes_nothing(fault: Fault, target: Any, effect: Any) -> bool:
    return fault.traits.finds_nothing and effect.outcome == target.recorded


def for_branches(target: ToolTarget) -> list[tuple[int, Fault]]:
    """Each with its rank; the lowest is the likeliest in real use, and every variant ranks after them all.

    Huge and odd results are left out: a real model would be paid to read them, and they test the code.
    """
    last = 1 + max(kind.fuzzing.likelihood or 0 for kind in KINDS.values())
    ranked = []
    seen: dict[str, int] = {}
    for fault in for_tool(target):
        if fault.traits.oversized or fault.kind.fuzzing.harmless or fault.options.get("message") == "huge":
            continue
        seen[fault.name] = variant = seen.get(fault.name, -1) + 1
        rank = fault.kind.fuzzing.likelihood
        ranked.append((variant * (last + 1) + (last if rank is None else rank), fault))
    return sorted(ranked, key=lambda item: item[0])


def option_space(name: str) -> dict[str, tuple[Any, ...]]:
    """Values that are fair wherever the fault is. Shapes depend on the call, so they come as variants."""
    return {key: option.drawn for key, option in kind_named(name).options.items() if option.drawn}

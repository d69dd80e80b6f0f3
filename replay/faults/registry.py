"""The kinds of fault that exist, ours and the user's, with the options that each takes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from replay.calls import HttpReply
from replay.errors import UsageError, did_you_mean
from replay.faults.targets import ToolEffect

Options = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Option:
    default: Any
    wanted: str
    """Finishes the sentence "give ..."."""
    accepts: Callable[[Any], bool]
    words: tuple[str, ...] = ()
    drawn: range | tuple[Any, ...] = ()
    """Values that are fair at any call, simplest first."""
    required: bool = False


def one_of(*words: str, default: str | None) -> Option:
    return Option(default, f"one of {', '.join(words)}", words.__contains__, words)


def whole(default: int, least: int, most: int, *, drawn: range | tuple[int, ...] = ()) -> Option:
    return Option(
        default,
        f"a whole number from {least:,} to {most:,}",
        lambda value: type(value) is int and least <= value <= most,
        drawn=drawn,
    )


def once(_target: object) -> Iterable[Options]:
    return ({},)


def never(_target: object) -> Iterable[Options]:
    return ()


@dataclass(frozen=True, slots=True)
class Injector:
    """How a fault happens at one kind of call."""

    inject: Callable[..., ToolEffect | HttpReply]
    """Takes the target and every option by keyword. Raises `Unfit`."""
    variants: Callable[[Any], Iterable[Options]] = once
    """The options that are fair to sweep at this target, simplest first."""
    speech: bool = False


@dataclass(frozen=True, slots=True)
class Kind:
    name: str
    options: Mapping[str, Option] = field(default_factory=dict)
    tool: Injector | None = None
    approval: Injector | None = None
    wire: Injector | None = None
    built_in: bool = True


KINDS: dict[str, Kind] = {}
"""In the order of the sweep: the likeliest and simplest first."""


def register(kind: Kind) -> None:
    """A user's kind may replace one of theirs, since a module can be loaded twice."""
    if kind.name in KINDS and KINDS[kind.name].built_in:
        raise UsageError(f"{kind.name!r} is a built-in fault. Give yours another name.")
    KINDS[kind.name] = kind


def kind_named(name: str) -> Kind:
    if not isinstance(name, str) or name not in KINDS:
        raise UsageError(
            f"There is no fault {name!r}.{did_you_mean(str(name), KINDS)} Faults: {', '.join(KINDS)}."
        )
    return KINDS[name]

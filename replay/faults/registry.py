"""What there is to say about a kind of fault, and the kinds that exist: ours and the user's."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

from replay.calls import FaultTraits, HttpReply
from replay.errors import UsageError, did_you_mean
from replay.faults.targets import ToolEffect

Options = dict[str, Any]
Circumstance = Literal["conversation", "setup", "overlap", "repeat"]
"""The agent keeps its conversation; the scenario has a `setup`; this call overlaps another;
an earlier call is of the same kind."""

Constructor = TypeVar("Constructor", bound=Callable[..., Any])


@dataclass(frozen=True, slots=True)
class Option:
    wanted: str
    """Finishes the sentence "give ..."."""
    accepts: Callable[[Any], bool]
    default: Any = None
    """For a built-in fault, `declare` takes it from the constructor."""
    required: bool = False
    words: tuple[str, ...] = ()
    drawn: tuple[Any, ...] = ()
    """Values that are fair at any call, simplest first."""
    spread: tuple[int, int] | None = None
    """Besides those, any whole number between these two is fair, and each order of magnitude as likely."""
    essential: bool = False
    """Without it the fault is another one, which the call may not be able to meet, so shrinking keeps it."""
    is_exception: bool = False
    """In the text form, a bare word names an exception's class."""
    as_keywords: bool = False
    """The constructor takes this dict as its keyword arguments, and so has no `times`."""


def one_of(*words: str, essential: bool = False) -> Option:
    return Option(f"one of {', '.join(words)}", words.__contains__, words=words, essential=essential)


def whole(least: int, most: int, *, drawn: tuple[int, ...] = ()) -> Option:
    return Option(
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
    """The options that are fair to sweep at this target, simplest first. With `never`, it is by hand only."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Fuzzing:
    """When and how hard the fuzzer tries a fault. By default it is swept and searched where it fits."""

    needs: Circumstance | None = None
    likelihood: int | None = None
    """Its rank in real use, from 0. Branches are recorded in this order, and the unranked last."""
    probes: Literal["model", "others"] | None = None
    """In a long run, it is tried even at such sites as are like an earlier one."""
    invites_retry: bool = False
    """In a long run, only these are followed by a stand-in that tries the call again."""
    reactions: tuple[str, ...] = ()
    """The stand-in's reactions that are tried after this fault alone, besides the usual ones."""
    harmless: bool = False
    """Nothing fails, so a model has nothing to react to: the stand-in need only follow the recording."""
    weight: int = 1
    """How often the search draws it, against the other kinds at a site."""
    most_times: int | None = None
    """On more attempts than this, it would take a fair agent past a limit."""


@dataclass(frozen=True, slots=True)
class Kind:
    """It can strike a tool, an approval or a request if it has an injector for that."""

    name: str
    options: Mapping[str, Option] = field(default_factory=dict)
    tool: Injector | None = None
    approval: Injector | None = None
    wire: Injector | None = None
    traits: FaultTraits = field(default_factory=FaultTraits)
    fuzzing: Fuzzing = field(default_factory=Fuzzing)
    built_in: bool = True


KINDS: dict[str, Kind] = {}
"""In the order of the sweep: the likeliest and simplest first."""


def declare(
    *,
    tool: Injector | None = None,
    approval: Injector | None = None,
    wire: Injector | None = None,
    options: Mapping[str, Option] | None = None,
    traits: FaultTraits | None = None,
    fuzzing: Fuzzing | None = None,
) -> Callable[[Constructor], Constructor]:
    """Declares a built-in fault on its public constructor, which gives its name and its options' defaults."""

    def on(constructor: Constructor) -> Constructor:
        parameters = inspect.signature(constructor).parameters
        completed = {name: _completed(each, parameters.get(name)) for name, each in (options or {}).items()}
        name = constructor.__name__
        register(Kind(name, completed, tool, approval, wire, traits or FaultTraits(), fuzzing or Fuzzing()))
        return constructor

    return on


def _completed(option: Option, parameter: inspect.Parameter | None) -> Option:
    if parameter is None or parameter.kind is parameter.VAR_KEYWORD:
        return option
    if parameter.default is parameter.empty:
        return replace(option, required=True, essential=True)
    return replace(option, default=parameter.default)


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


def traits_of(text: str) -> FaultTraits:
    """Of a stored fault, by its name or text form. A user's fault that is not loaded has none."""
    kind = KINDS.get(text.partition(":")[0])
    return kind.traits if kind else FaultTraits()

"""A tool as one list has it, and how a call of its function is read: which tool, with which arguments."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from replay.calls import ToolInfo
from replay.errors import UsageError
from replay.inprocess.adapters.adapter import name_of
from replay.inprocess.adapters.registry import is_context_class
from replay.inprocess.swaps import Omitted, Shape
from replay.inprocess.tools.locate import Located, signature_of
from replay.values import TAG, encode_arguments
from replay.values.plain import HANDLE

_DATA = (str, int, float, bool, type(None), list, tuple, dict)
_CONTEXT_NAMES = frozenset({"ctx", "context", "deps"})
_ARGUMENT_NAMES = ("arguments", "args", "input", "tool_input", "tool_args", "inputs", "params", "parameters")


@dataclass(frozen=True, slots=True)
class Listed:
    info: ToolInfo
    located: Located | None = None
    """None for a tool that is listed by its name."""
    pins: Mapping[str, Any] = field(default_factory=dict)
    """The parameters that a bound method or a partial fills. They tell apart tools that share a function."""
    ignored: frozenset[str] = frozenset()
    namer: Callable[..., Any] | None = None
    spill: tuple[str, ...] = ()
    """Names for the items of `*args`, where a signature gives them."""
    packed: bool = False
    """The model's arguments arrive in one parameter, as a dict or as JSON."""
    awaitable: bool = False
    """A plain function that is known to return an awaitable."""
    options: Mapping[str, Any] = field(default_factory=dict)
    unpack: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None
    """Reads the model's arguments from the function's, where they are inside an object of a framework's."""

    @property
    def pending(self) -> bool:
        """Options for a dispatcher's or an MCP server's tool. It counts as listed only once one has it."""
        return self.located is None and not self.info.by_name


def choose(candidates: Sequence[Listed], shape: Shape, values: Sequence[Any]) -> Listed | None:
    """The tool that a call of a listed function belongs to."""
    if len(candidates) == 1 and not candidates[0].pins:
        return candidates[0]
    given = dict(zip(shape.names, map(_plain, values), strict=True))
    ranked = sorted(candidates, key=lambda listed: -len(listed.pins))
    for listed in ranked:
        if all(given.get(name) is pin for name, pin in listed.pins.items()):
            return listed
    # An agent that is built anew for each run has new objects, and their bodies must not run either.
    ranked = [listed for listed in ranked if _may_stand_for(listed, values[0] if values else None)]
    for listed in ranked:
        if all(_alike(given.get(name), pin) for name, pin in listed.pins.items()):
            return listed
    if len({listed.info.name for listed in ranked}) <= 1:
        return ranked[0] if ranked else None
    return _likest_owner([item for item in ranked if item.located and item.located.bound], values)


def _likest_owner(methods: Sequence[Listed], values: Sequence[Any]) -> Listed | None:
    """Of one method's listed objects, the one that shares most attributes with the object that is called."""
    if not methods:
        return None
    fields = getattr(values[0], "__dict__", {})
    scores = [
        sum(_alike(value, getattr(_owner(item), name, None)) for name, value in fields.items())
        for item in methods
    ]
    if scores.count(max(scores)) > 1:
        names = " or ".join(item.info.name for item in methods)
        raise UsageError(
            f"A {type(values[0]).__name__} that is not in tools= was called, and it could stand for {names}. "
            "It was not run. List the very objects that the agent uses, or list the method once, with name= "
            "as a function of its arguments, such as name=lambda self: self.name."
        )
    return methods[scores.index(max(scores))]


def _owner(listed: Listed) -> Any:
    return listed.located.leading[0] if listed.located and listed.located.leading else None


def _may_stand_for(listed: Listed, first: Any) -> bool:
    located = listed.located
    if located is None or not located.bound:
        return True
    own = _owner(listed)
    if not located.called_object:
        # An inherited method is another tool in a class that is not the listed object's.
        if isinstance(own, type):
            return isinstance(first, type) and issubclass(first, own)
        return isinstance(first, type(own)) or type(first).__qualname__ == type(own).__qualname__
    return located.mock is None and type(first) is type(own) and name_of(first) == name_of(own)


def _alike(one: Any, other: Any) -> bool:
    try:
        return one is other or (type(one) is type(other) and bool(one == other or vars(one) == vars(other)))
    except Exception:
        return False


def _plain(value: Any) -> Any:
    return value.default if type(value) is Omitted else value


def read_call(listed: Listed, shape: Shape, values: Sequence[Any]) -> tuple[str, dict[str, Any]]:
    """The tool's name and the arguments that were given, without contexts."""
    arguments = {
        name: value
        for name, value in _flattened(listed, shape, values)
        if type(value) is not Omitted and not _left_out(listed, name, value)
    }
    name = listed.info.name
    if listed.namer is not None:
        name = _named(listed, listed.namer, shape, values)
    if listed.unpack is not None and arguments:
        own = listed.unpack(arguments)
        arguments = {key: value for key, value in own.items() if key not in listed.ignored}
    elif listed.namer is not None or listed.packed:
        own = _own_arguments(name, arguments, spread=_spread_names(shape, values))
        arguments = {key: value for key, value in own.items() if key not in listed.ignored}
    return name, arguments


def _spread_names(shape: Shape, values: Sequence[Any]) -> frozenset[str] | None:
    return frozenset(values[-1]) if shape.extra else None


def _flattened(listed: Listed, shape: Shape, values: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    for name, value in zip(shape.names, values, strict=True):
        if name == shape.extra:
            yield from value.items()
        elif name == shape.rest:
            yield from zip(listed.spill, value, strict=False)
            if len(value) > len(listed.spill):
                yield name, list(value[len(listed.spill) :])
        else:
            yield name, value


def _left_out(listed: Listed, name: str, value: Any) -> bool:
    if name in listed.ignored:
        return True
    if name in listed.pins and _alike(value, listed.pins[name]):
        return True
    if listed.located is not None and listed.located.path and name in listed.info.defaults:
        # A closure made during the run has no marks on its defaults.
        return _alike(value, listed.info.defaults[name])
    return not isinstance(value, _DATA) and (name in _CONTEXT_NAMES or _is_context(type(value)))


def uncompared(listed: Listed, shape: Shape, values: Sequence[Any], arguments: dict[str, Any]) -> list[str]:
    """The arguments that a replay can't compare in full, though nothing declares them to be contexts."""
    by_name = [
        name
        for name, value in _flattened(listed, shape, values)
        if name in _CONTEXT_NAMES and name not in (*listed.ignored, *listed.pins)
        if not isinstance(value, (*_DATA, Omitted)) and not _is_context(type(value))
    ]
    stored = encode_arguments(arguments, where=listed.info.name)
    stored = dict(stored["pairs"]) if TAG in stored else stored
    return by_name + [name for name in arguments if _holds_handle(stored.get(name, HANDLE))]


def _holds_handle(stored: Any) -> bool:
    if isinstance(stored, dict):
        return stored == HANDLE or any(map(_holds_handle, stored.values()))
    return isinstance(stored, list) and any(map(_holds_handle, stored))


_is_context: Callable[[type], bool] = lru_cache(maxsize=256)(is_context_class)


def _named(listed: Listed, namer: Callable[..., Any], shape: Shape, values: Sequence[Any]) -> str:
    """The function may take the dispatcher's arguments by name, the first few in order, or all as a dict."""
    given = {name: _plain(value) for name, value in _flattened(listed, shape, values)}
    own = [name for name in given if name not in listed.pins and name not in ("self", "cls")]
    parameters = signature_of(namer).parameters.values()
    named = [item.name for item in parameters if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)]
    ordered = [given[name] for name in own]
    attempts: list[tuple[Sequence[Any], dict[str, Any]]] = []
    if named and all(name in given for name in named):
        takes_all = any(item.kind is item.VAR_KEYWORD for item in parameters)
        attempts.append(((), {name: given[name] for name in named + (own if takes_all else [])}))
    attempts += [(ordered, {}), ((), {name: given[name] for name in own}), (ordered[: len(named)], {})]
    attempts += [(list(given.values()), {}), ([{name: given[name] for name in own}], {})]
    problems = []
    for args, kwargs in attempts:
        try:
            name = namer(*args, **kwargs)
        except Exception as error:
            problems.append(f"raised {error!r}")
        else:
            if isinstance(name, str):
                return name
            problems.append(f"returned a {type(name).__name__}")
    raise UsageError(
        f"The name= function of the dispatcher {listed.info.name} {problems[0]}. It must return the tool's "
        f"name, given any of these arguments: {', '.join(own)}."
    )


def _own_arguments(name: str, arguments: dict[str, Any], spread: frozenset[str] | None) -> Mapping[str, Any]:
    """The model's arguments among a dispatcher's; failing that, all but the name."""
    carrier = next((key for key, value in arguments.items() if type(value) is str and value == name), None)
    rest = {key: value for key, value in arguments.items() if key != carrier}
    if spread:
        return {key: value for key, value in rest.items() if key in spread}
    for value in rest.values() if carrier is None else ():
        if (inner := _of_tool_use(name, value)) is not None:
            return inner
    packed = {key: found for key, value in rest.items() if (found := _as_mapping(value)) is not None}
    if len(packed) == 1:
        return next(iter(packed.values()))
    return next((packed[key] for key in _ARGUMENT_NAMES if key in packed), rest)


def _of_tool_use(name: str, value: Any) -> Mapping[str, Any] | None:
    """The arguments in an SDK's tool call, as an object or a dict."""
    use = _field(value, "function") or value
    if not isinstance(own := _field(use, "name"), str) or own != name:
        return None
    return next(
        (found for key in _ARGUMENT_NAMES if (found := _as_mapping(_field(use, key))) is not None), None
    )


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)


def _as_mapping(value: Any) -> Mapping[str, Any] | None:
    if isinstance(value, str) and value.lstrip().startswith("{"):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return None
    return value if isinstance(value, Mapping) and all(isinstance(key, str) for key in value) else None

"""Turns what a user put in `tools=` into listed tools, and checks their options."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args

from replay.calls import HTTP, MODEL, Effect, ToolInfo
from replay.calls.tools import PROMISES, promises
from replay.errors import UsageError, did_you_mean
from replay.inprocess.adapters import registry
from replay.inprocess.adapters.adapter import FrameworkTool, options_on
from replay.inprocess.swaps import Shape
from replay.inprocess.tools.listed import Listed
from replay.inprocess.tools.locate import (
    Located,
    follow,
    is_async_mock,
    locate,
    read_definition,
    signature_of,
    variable_name,
)
from replay.inprocess.tools.own import own_tools


@dataclass(frozen=True, slots=True)
class Declared:
    """Options for something that is not called through this object: a name, or a set of tools."""

    thing: object
    options: Mapping[str, Any]


def resolve(
    tools: Iterable[object] | None, agent: object = None, *, served: bool = False
) -> tuple[Listed, ...]:
    """With the agent's own tools. One listed twice takes its last options, so it can be overridden.

    `served`: a name may be that of an MCP server's tool, whatever is imported.
    """
    if tools is None:
        tools = ()
    if isinstance(tools, str) or not isinstance(tools, Iterable) or _is_frameworks(tools):
        tools = [tools]
    found: dict[tuple[Any, ...], Listed] = {}
    owners: dict[str, set[Any]] = {}
    of_agents: list[object] = []
    for thing in entries_of(tools) if isinstance(tools, Mapping) else _flat(tools):
        # An agent stands for its tools. Taken for a tool itself, it would be replayed whole and never tested.
        if not isinstance(thing, Declared | str) and (own := own_tools(thing)) is not None:
            of_agents += own
            continue
        for group in _groups(thing, {}):
            name, bodies = group[0].info.name, {_body(item) for item in group}
            if not owners.setdefault(name, bodies) & bodies:
                raise UsageError(
                    f"Two different tools are listed as {name!r}. Give each the model's name for it, "
                    "with replay.tool(function, name=...)."
                )
            for item in group:
                _keep(found, item)
    listed = _with_own(tuple(found.values()), [*of_agents, *((agent is not None and own_tools(agent)) or ())])
    served = served or any(adapter.serves_tools() for adapter in registry.ADAPTERS)
    if not served and not any(item.info.dispatcher for item in listed):
        for item in listed:
            if item.pending:
                raise _only_a_name(item.info.name)
    return listed


def _is_frameworks(thing: object) -> bool:
    if type(thing) in (list, tuple):
        return False
    return registry.read_tools(thing) is not None or own_tools(thing) is not None


def _flat(tools: Iterable[object]) -> Iterator[object]:
    for thing in tools:
        yield from _flat(thing) if type(thing) in (list, tuple) else [thing]  # type: ignore[arg-type]


def entries_of(dispatch: Mapping[Any, object]) -> tuple[object, ...]:
    """A dispatch dict's key is the model's name for its function, unless the function was given another."""
    entries: dict[int, object] = {}
    for key, thing in dispatch.items():
        named = not isinstance(key, str) or not callable(thing) or "name" in options_on(thing)
        entries.setdefault(id(thing), thing if named else Declared(thing, {"name": key}))
    return tuple(entries.values())


def _with_own(listed: tuple[Listed, ...], own: Iterable[object]) -> tuple[Listed, ...]:
    """Adds a framework agent's own tools to the user's list, whose options win."""
    result = list(listed)
    names = {item.info.name for item in listed}
    for thing in own:
        try:
            groups = list(_groups(thing, {}))
        except UsageError:
            continue  # Nobody asked for it, so it is left unlisted, and `fuzz` names it if it is called.
        for group in groups:
            name, bodies = group[0].info.name, {_identity(item) for item in group}
            same = [
                item
                for item in result
                if any(item is given for given in listed)
                and (_identity(item) in bodies or (item.pending and item.info.name == name))
            ]
            if same and not any("name" in item.options for item in same):
                # The user listed the bare function, or the name. The framework knows the rest.
                options = {key: value for item in same for key, value in item.options.items()}
                result = [item for item in result if not any(item is other for other in same)]
                result += next(found for found in _groups(thing, options) if found[0].info.name == name)
            elif not same and name not in names and not any(_is_again(item, group[0]) for item in result):
                result += group
    return tuple(result)


def _is_again(one: Listed, other: Listed) -> bool:
    return one.info.name == other.info.name and _identity(one) == _identity(other)


def _identity(listed: Listed) -> tuple[Any, ...]:
    return (*_body(listed), *((name, id(pin)) for name, pin in listed.pins.items()))


def _body(listed: Listed) -> tuple[Any, ...]:
    located = listed.located
    return (located.function, located.path, id(located.mock)) if located else (listed.info.name,)


def _keep(found: dict[tuple[Any, ...], Listed], listed: Listed) -> None:
    key = _identity(listed)
    earlier = found.get(key)
    if earlier is not None and earlier.info.name != listed.info.name:
        raise UsageError(
            f"One function is listed as both {earlier.info.name!r} and {listed.info.name!r}, and its calls "
            "can't be told apart. List it once; name= may be a function of its arguments."
        )
    if earlier is None or listed.options or not earlier.options:
        found[key] = listed


def _groups(thing: object, options: Mapping[str, Any]) -> Iterator[list[Listed]]:
    """One group for each tool. A framework's tool may have two bodies, sync and async."""
    if isinstance(thing, Listed):
        yield [thing]
    elif isinstance(thing, Declared):
        yield from _groups(thing.thing, {**thing.options, **options})
    elif isinstance(thing, Located):
        yield [_listed(thing, options)]
    elif isinstance(thing, str):
        yield from _groups(follow(thing), options) if ":" in thing else [[_by_name(thing, options)]]
    elif (inside := registry.read_tools(thing)) is not None:
        options = {**options_on(thing), **options}
        if len(inside) > 1 and "name" in options:
            raise UsageError(f"name= can't be given to a {type(thing).__name__}, which holds several tools.")
        for tool in inside:
            if not tool.bodies:
                yield [_by_name(tool.name, {**promises(options), "effect": "local"})]
            else:
                yield [_listed(locate(body), {**tool.options, **options}, tool) for body in tool.bodies]
    elif isinstance(thing, list | tuple):
        for item in thing:
            yield from _groups(item, options)
    else:
        yield [_listed(locate(thing), options)]


def _only_a_name(name: str) -> UsageError:
    return UsageError(
        f"{name!r} is only a name, so there is no function to intercept. List the function itself or its "
        f"dispatcher, or name it as 'module:{name}'. If it may run for real in every mode, write "
        f'replay.tool({name!r}, effect="local"). If it is an MCP tool, import mcp first.'
    )


def _by_name(name: str, options: Mapping[str, Any]) -> Listed:
    local = options.get("effect") == "local"
    if callable(options.get("name")) or "kind" in options:
        raise _only_a_name(name)
    _check_key(name, options, options.get("ignore_args", ()))
    info = ToolInfo(checked_name(name), by_name=local, **promises(options))
    return Listed(info, ignored=frozenset(options.get("ignore_args", ())), options=options)


def _listed(located: Located, given: Mapping[str, Any], tool: FrameworkTool | None = None) -> Listed:
    options = {**located.options, **given}
    kind = options.get("kind", "tool")
    shape = Shape.of(located.code)
    definition = read_definition(located)
    namer = options["name"] if callable(options.get("name")) else None
    name = (None if namer else options.get("name")) or (tool and tool.name) or _own_name(located, kind)
    spill = _spill(located, shape)
    ignored = {*definition.contexts, *(tool.contexts if tool else ()), *options.get("ignore_args", ())}
    positional = shape.positional + spill
    if positional and (located.bound or positional[0] in ("self", "cls")):
        ignored.add(positional[0])
    if tool and tool.takes_context:
        ignored.update(positional[len(located.leading) :][:1])
    packed = bool(tool and tool.packed)
    if not (shape.extra or namer or packed):
        parameters = (*shape.names, *spill)
        for option in ("ignore_args", "trusted"):
            _check_named(name, option, options.get(option, ()), parameters)
        if isinstance(key := options.get("idempotent"), str):
            _check_named(name, "idempotent", [key], parameters)
    _check_key(name, options, ignored)
    pins = {**dict(zip(shape.positional, located.leading, strict=False)), **located.keywords}
    defaults = {**definition.defaults, **located.keywords}
    runs_anyway = located.mock is not None or bool(tool and tool.local)
    info = ToolInfo(
        name=checked_name(name),
        kind=kind,
        **{"effect": "local" if runs_anyway else None, **promises(options)},
        returns=definition.returns,
        generator=shape.kind in ("generator", "async generator"),
        dispatcher=namer is not None,
        defaults={}
        if namer or packed
        else {key: value for key, value in defaults.items() if key not in ignored},
        source=None if located.mock is not None else definition.source or located.function,
    )
    awaitable = definition.awaitable or is_async_mock(located.mock)
    unpack = tool.unpack if tool else None
    return Listed(info, located, pins, frozenset(ignored), namer, spill, packed, awaitable, options, unpack)


def _own_name(located: Located, kind: str) -> str:
    if located.name is None and located.mock is not None and kind == "tool":
        raise UsageError(
            f"{located.mock!r} has no name. Make it with Mock(name='search'), "
            "or list it as replay.tool(mock, name='search')."
        )
    return located.name or variable_name(located.function) or ("lambda" if kind == "tool" else "approval")


def _spill(located: Located, shape: Shape) -> tuple[str, ...]:
    """Names for `*args`, from a mock's spec or from the signature that a wrapper shows."""
    if not shape.rest or located.path:
        return ()
    mock = located.mock
    with suppress(TypeError, ValueError):
        if mock is None:
            signature, skipped = signature_of(located.function), len(shape.positional)
        else:
            imitated = mock._mock_wraps or mock.side_effect
            signature, skipped = mock._spec_signature or signature_of(imitated), 0
        parameters = signature.parameters.values()
        return tuple(item.name for item in parameters if item.kind <= item.POSITIONAL_OR_KEYWORD)[skipped:]
    return ()


def _check_named(name: str, option: str, keys: Iterable[str], parameters: tuple[str, ...]) -> None:
    for key in keys:
        if key not in parameters:
            raise UsageError(
                f"{option} names {key!r}, but {name} has no such parameter."
                f"{did_you_mean(key, parameters)} Parameters: {', '.join(parameters) or 'none'}."
            )


def _check_key(name: str, options: Mapping[str, Any], ignored: Iterable[str]) -> None:
    if unseen := [key for key in options.get("trusted", ()) if key in ignored]:
        raise UsageError(
            f"trusted names {unseen[0]!r}, an argument of {name} that is not stored, so no check could see "
            "its value. Take it out of ignore_args, or out of trusted."
        )
    if isinstance(key := options.get("idempotent"), str) and key in ignored:
        raise UsageError(
            f"idempotent names {key!r}, an argument of {name} that is not stored, so no check could see "
            "whether it stayed the same. Take it out of ignore_args: a key made with uuid or random is "
            "replayed as it was recorded. If any repeat is harmless, give idempotent=True."
        )


# Options


TOOL_OPTIONS = (*PROMISES, "name", "ignore_args")
APPROVAL_OPTIONS = ("name", "raises", "timeout_s", "ignore_args")


def checked_options(caller: str, given: Mapping[str, Any], known: tuple[str, ...]) -> dict[str, Any]:
    """Those that were given, each in one spelling."""
    for key in given:
        if key not in known and (given[key] is not None or key not in TOOL_OPTIONS):
            raise UsageError(
                f"{caller} has no option {key!r}.{did_you_mean(key, known)} Options: {', '.join(known)}."
            )
    return {key: _CHECKS[key](value) for key, value in given.items() if value is not None}


def checked_name(name: Any) -> Any:
    if callable(name):
        return name
    if not isinstance(name, str) or not name.strip() or "#" in name:
        raise UsageError(
            f"name is {name!r}. Give the model's name for the tool, which has no '#', "
            "or for a dispatcher a function of its arguments."
        )
    if name in (MODEL, HTTP) or name.startswith("mcp:"):
        raise UsageError(
            f"A tool can't be named {name!r}: in sites, {MODEL!r}, {HTTP!r} and names that start with 'mcp:' "
            "mean other calls. Give it another name with replay.tool(function, name=...)."
        )
    return name


def _effect(effect: Any) -> Any:
    effects = get_args(Effect)
    if effect not in effects:
        raise UsageError(
            f"There is no effect {effect!r}.{did_you_mean(str(effect), effects)} "
            f"Effects: {', '.join(effects)}."
        )
    return effect


def _raises(raises: Any) -> tuple[type[BaseException], ...]:
    classes = tuple(raises) if isinstance(raises, list | tuple | set | frozenset) else (raises,)
    if not all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in classes):
        raise UsageError(
            f"raises is {raises!r}. Give exception classes, such as raises=(KeyError, TimeoutError), "
            "or raises=() for a tool that reports failures as values."
        )
    return classes


def _timeout_s(seconds: Any) -> float:
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        raise UsageError(
            f"timeout_s is {seconds!r}. Give the tool's own limit, as a number of seconds above 0."
        )
    return seconds


def _max_chars(chars: Any) -> int:
    if type(chars) is not int or chars < 1:
        raise UsageError(f"max_chars is {chars!r}. Give the tool's own limit, as a whole number from 1.")
    return chars


def _flag(option: str, given: Any) -> bool:
    if not isinstance(given, bool):
        raise UsageError(f"{option} is {given!r}. Give True or False.")
    return given


def _idempotent(given: Any) -> bool | str:
    if not isinstance(given, bool | str) or given == "":
        raise UsageError(
            f"idempotent is {given!r}. Give True if a repeat is harmless, or the name of the argument that "
            "holds the idempotency key."
        )
    return given


def _parameter_names(option: str, example: str, names: Any) -> tuple[str, ...]:
    listed = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    if not all(isinstance(name, str) for name in listed):
        raise UsageError(f"{option} is {names!r}. Give parameters' names, such as {option}=[{example!r}].")
    return listed


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "effect": _effect,
    "name": checked_name,
    "raises": _raises,
    "timeout_s": _timeout_s,
    "max_chars": _max_chars,
    "run": partial(_flag, "run"),
    "fixed_shape": partial(_flag, "fixed_shape"),
    "may_skip": partial(_flag, "may_skip"),
    "idempotent": _idempotent,
    "trusted": partial(_parameter_names, "trusted", "to"),
    "ignore_args": partial(_parameter_names, "ignore_args", "request_id"),
}

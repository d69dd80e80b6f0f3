"""Turns what a user put in `tools=` into listed tools."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from replay.calls import ToolInfo
from replay.calls.tools import promises
from replay.errors import UsageError, did_you_mean
from replay.inprocess.adapters import frameworks, own_tools
from replay.inprocess.tools.listed import Listed
from replay.inprocess.tools.locate import Target, follow, is_async_mock, locate, options_on, variable_name
from replay.inprocess.tools.options import checked_name
from replay.inprocess.tools.signatures import read_definition, signature_of
from replay.inprocess.tools.trampolines import Shape


@dataclass(frozen=True, slots=True)
class Declared:
    """Options for something that is not called through this object: a name, or a set of tools."""

    thing: object
    options: Mapping[str, Any]


def resolve(tools: Iterable[object] | None) -> tuple[Listed, ...]:
    """A tool that is listed twice takes its last options, so that one of an agent's own can be overridden."""
    if tools is None:
        return ()
    if isinstance(tools, str) or not isinstance(tools, Iterable) or _is_frameworks(tools):
        tools = [tools]
    found: dict[tuple[Any, ...], Listed] = {}
    owners: dict[str, set[Any]] = {}
    of_agents: list[object] = []
    for thing in entries_of(tools) if isinstance(tools, Mapping) else _flat(tools):
        # An agent stands for its tools. Taken for a tool itself, it would be replayed whole and never tested.
        if (own := own_tools.tools_of(thing)) is not None:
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
    listed = tuple(found.values())
    if "mcp" not in sys.modules and not any(item.info.dispatcher for item in listed):
        for item in listed:
            if item.pending:
                raise _only_a_name(item.info.name)
    return with_own(listed, of_agents)


def _is_frameworks(thing: object) -> bool:
    return frameworks.parts_of(thing) is not None or own_tools.tools_of(thing) is not None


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


def with_own(listed: tuple[Listed, ...], own: Iterable[object]) -> tuple[Listed, ...]:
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
            same = [item for item in listed if _identity(item) in bodies]
            if same and not any("name" in item.options for item in same):
                # The user listed the bare function. The framework knows its name, contexts and other body.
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
    target = listed.target
    return (target.function, target.path, id(target.mock)) if target else (listed.info.name,)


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
    elif isinstance(thing, Target):
        yield [_listed(thing, options)]
    elif isinstance(thing, str):
        yield from _groups(follow(thing), options) if ":" in thing else [[_by_name(thing, options)]]
    elif (parts := frameworks.parts_of(thing)) is not None:
        options = {**options_on(thing), **options}
        if len(parts) > 1 and "name" in options:
            raise UsageError(f"name= can't be given to a {type(thing).__name__}, which holds several tools.")
        for part in parts:
            if not part.bodies:
                yield [_by_name(part.name, {**promises(options), "effect": "local"})]
            else:
                yield [_listed(locate(body), {**part.options, **options}, part) for body in part.bodies]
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


def _listed(target: Target, given: Mapping[str, Any], part: frameworks.Part | None = None) -> Listed:
    options = {**target.options, **given}
    kind = options.get("kind", "tool")
    shape = Shape.of(target.code)
    definition = read_definition(target)
    namer = options["name"] if callable(options.get("name")) else None
    name = (None if namer else options.get("name")) or (part and part.name) or _own_name(target, kind)
    spill = _spill(target, shape)
    ignored = {*definition.contexts, *(part.contexts if part else ()), *options.get("ignore_args", ())}
    positional = shape.positional + spill
    if positional and (target.bound or positional[0] in ("self", "cls")):
        ignored.add(positional[0])
    if part and part.takes_context:
        ignored.update(positional[len(target.leading) :][:1])
    packed = bool(part and part.packed)
    if not (shape.extra or namer or packed):
        parameters = (*shape.names, *spill)
        _check_named(name, "ignore_args", options.get("ignore_args", ()), parameters)
        if isinstance(key := options.get("idempotent"), str):
            _check_named(name, "idempotent", [key], parameters)
    _check_key(name, options, ignored)
    pins = {**dict(zip(shape.positional, target.leading, strict=False)), **target.keywords}
    defaults = {**definition.defaults, **target.keywords}
    runs_anyway = target.mock is not None or bool(part and part.local)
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
        source=None if target.mock is not None else definition.source or target.function,
    )
    awaitable = definition.awaitable or is_async_mock(target.mock)
    unpack = part.unpack if part else None
    return Listed(info, target, pins, frozenset(ignored), namer, spill, packed, awaitable, options, unpack)


def _own_name(target: Target, kind: str) -> str:
    if target.name is None and target.mock is not None and kind == "tool":
        raise UsageError(
            f"{target.mock!r} has no name. Make it with Mock(name='search'), "
            "or list it as replay.tool(mock, name='search')."
        )
    return target.name or variable_name(target.function) or ("lambda" if kind == "tool" else "approval")


def _spill(target: Target, shape: Shape) -> tuple[str, ...]:
    """Names for `*args`, from a mock's spec or from the signature that a wrapper shows."""
    if not shape.rest or target.path:
        return ()
    mock = target.mock
    with suppress(TypeError, ValueError):
        if mock is None:
            signature, skipped = signature_of(target.function), len(shape.positional)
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
    if isinstance(key := options.get("idempotent"), str) and key in ignored:
        raise UsageError(
            f"idempotent names {key!r}, an argument of {name} that is not stored, so no check could see "
            "whether it stayed the same. Take it out of ignore_args: a key made with uuid or random is "
            "replayed as it was recorded. If any repeat is harmless, give idempotent=True."
        )

"""What an agent object holds, found by shape: its parts, such as sub-agents, and their tools.

Only stored attributes are read. No property runs, so looking can neither fail nor change anything.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator, Mapping
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

from replay.inprocess.adapters.adapter import FrameworkTool, name_of

_MOST_PARTS = 2000
_MOST_ITEMS = 500
_CONTAINERS = (list, tuple, set, dict)
_NO_FRAMEWORKS = frozenset({"pydantic", "typing_extensions"}) | sys.stdlib_module_names
_TOOL_ATTRIBUTES = ("tools", "toolkits", "functions", "function_map", "tool_map", "tools_by_name")


def packages_of(thing: object) -> set[str]:
    """Those of its class and of its bases, but for Python's own and for data classes' bases."""
    return {str(cls.__module__).partition(".")[0] for cls in type(thing).__mro__} - _NO_FRAMEWORKS


def parts_of(agent: object) -> list[Any]:
    """The agent, and the objects of its own packages that it holds, however deep. Nearest first."""
    packages, parts, seen = packages_of(agent), [agent], {id(agent)}
    for part in parts:
        for _, held in _items(_stored(part), levels=3):
            if id(held) not in seen and len(parts) < _MOST_PARTS and packages & packages_of(held):
                seen.add(id(held))
                parts.append(held)
    return parts


def tools_of(agent: object) -> list[FrameworkTool]:
    """What its parts keep under a name such as `tools`. Each body is that function or object, unread."""
    found: dict[int, FrameworkTool] = {}
    for part in parts_of(agent):
        for key, thing in _kept_as_tools(part):
            # A set of tools has a name too. It is a part, so its members have their turn.
            if (name := key or name_of(thing)) and not any(_kept_as_tools(thing)):
                found.setdefault(id(thing), FrameworkTool(name, (thing,)))
    return list(found.values())


def _kept_as_tools(part: object) -> Iterator[tuple[str | None, object]]:
    stored = _stored(part)
    options = [value for value in stored.values() if type(value) is dict]
    for holder in (stored, *options):
        for name, value in list(islice(holder.items(), _MOST_ITEMS)):
            is_tools = isinstance(name, str) and (
                name.lstrip("_") in _TOOL_ATTRIBUTES or name.endswith("_tools")
            )
            if is_tools and isinstance(value, _CONTAINERS):
                yield from (pair for pair in _items(value, levels=1) if _may_be_tool(pair[1]))


def _may_be_tool(thing: object) -> bool:
    is_function = isinstance(thing, FunctionType | MethodType | functools.partial)
    return is_function or bool(packages_of(thing))


def _stored(thing: object) -> Mapping[str, Any]:
    if isinstance(thing, type | ModuleType | FunctionType | MethodType):
        return {}
    found: dict[str, Any] = {}
    for name in ("__dict__", "__pydantic_private__"):
        try:
            found.update(object.__getattribute__(thing, name) or {})
        except AttributeError:
            continue
    return found


def _items(container: Any, levels: int) -> Iterator[tuple[str | None, object]]:
    """What is in it and in the containers within, each with its key if that is text."""
    pairs = container.items() if isinstance(container, dict) else ((None, item) for item in container)
    for key, item in list(islice(pairs, _MOST_ITEMS)):
        if not issubclass(type(item), _CONTAINERS) or hasattr(item, "_fields"):
            yield key if isinstance(key, str) else None, item
        elif levels > 1:
            yield from _items(item, levels - 1)

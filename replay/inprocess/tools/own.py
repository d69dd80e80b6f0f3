"""An agent's own tools: those that its framework's adapter gives, or else those that its shape shows."""

from __future__ import annotations

import sys

from replay.code import frames
from replay.errors import UsageError
from replay.inprocess.adapters import holdings, registry
from replay.inprocess.tools.locate import locate


def own_tools(agent: object) -> list[object] | None:
    """As entries for `tools=`. None if it is no framework's agent.

    With no adapter, an agent counts as a framework's if its class is a library's, and it was given tools from
    outside that library. The library's own tools may be its machinery, so they are left for the user to list.
    """
    if (known := registry.own_tools(agent)) is not None or registry.read_tools(agent) is not None:
        return known
    libraries = set(filter(_is_library, holdings.packages_of(agent)))
    held = holdings.tools_of(agent) if libraries else []
    return [tool for tool in held if _package_of(tool.bodies[0]) not in (None, *libraries)] or None


def _is_library(package: str) -> bool:
    module = sys.modules.get(package)
    place = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "<")
    return frames.package_of(place) != frames.USER


def _package_of(tool: object) -> str | None:
    try:
        return str(locate(tool).function.__globals__.get("__name__")).partition(".")[0]
    except UsageError:
        return None

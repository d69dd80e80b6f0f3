"""Says which write tools a test is about to run for real, since pytest records without asking."""

from __future__ import annotations

import contextlib
import warnings

import pytest

from replay.config import resolve_mode
from replay.errors import ReplayError, ReplayWarning
from replay.inprocess.tools.listing import resolve
from replay.process.command import Command
from replay.pytest_plugin.marked import options_of
from replay.pytest_plugin.stash import SCENARIO
from replay.scenario.spec import as_tools
from replay.trace.lines import printable


def warn_of_writes(item: pytest.Item) -> None:
    """Before the test's fixtures, so that `-W error::replay.ReplayWarning` keeps it from starting."""
    __tracebackhide__ = True
    names: list[str] = []
    # What is wrong with the options is said by the test itself.
    with contextlib.suppress(ReplayError):
        names = [] if item.config.getoption("replay_allow_writes") else _live_writes(item)
    if names:
        message = (
            f"Recording {item.nodeid} lets these write tools run for real: {', '.join(names)}. If that is "
            "what you want, give --replay-allow-writes. To refuse, give -W error::replay.ReplayWarning."
        )
        warnings.warn(printable(message), ReplayWarning, stacklevel=1)


def _live_writes(item: pytest.Item) -> list[str]:
    spec = item.stash.get(SCENARIO, None)
    options = {} if spec else options_of(item)
    # A marker that names its mode has asked for it.
    if options.get("mode") or resolve_mode(None) == "replay" or item.get_closest_marker("replay_fuzz"):
        return []
    agent, tools = (spec.agent, spec.tools) if spec else (None, as_tools(options.get("tools")))
    listed = resolve(tools, agent, served=isinstance(agent, Command))
    return [tool.info.name for tool in listed if tool.info.effect in ("write", "dangerous")]

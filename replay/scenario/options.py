"""Reads the options that scenarios, `use` and the marker share."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from replay import faults as fault_kinds
from replay.errors import UsageError
from replay.faults import Fault
from replay.inprocess.tools.listing import entries_of


def as_tuple(value: object, name: str) -> tuple[Any, ...]:
    """A list option. One item on its own is taken as a list of one, never as its characters."""
    if value is None:
        return ()
    if isinstance(value, str | re.Pattern | Fault | type) or callable(value):
        return (value,)
    if isinstance(value, Iterable):
        return tuple(value)
    raise UsageError(f"{name}= is {value!r}; give a list.")


def as_tools(tools: Any) -> tuple[object, ...]:
    """A dispatch dict stands for its functions."""
    if isinstance(tools, dict):
        return entries_of(tools)
    return tuple(tools) if isinstance(tools, list | tuple | set | Iterator) else as_tuple(tools, "tools")


def as_faults(given: Iterable[Fault | str] | Fault | str | None, mode: str) -> tuple[Fault, ...]:
    items: tuple[Fault | str, ...] = as_tuple(given, "faults")
    if items and mode != "replay":
        raise UsageError(
            f"faults= can't be used in mode {mode!r}: a fault is injected into a replay. Record with no "
            "faults first, and give this run mode='replay'. To record how the real model reacts to faults, "
            "use: replay record --branches"
        )
    for item in items:
        if callable(item):
            name = getattr(item, "__name__", "timeout")
            raise UsageError(f"faults= holds {name} itself. Call it with a site: faults.{name}('model#1').")
    return tuple(item if isinstance(item, Fault) else fault_kinds.parse(item) for item in items)


def how_to_record(mode_given: bool) -> str:
    """The command that records the running program again."""
    if mode_given:
        return 'use mode="record" for one run'
    if test := os.environ.get("PYTEST_CURRENT_TEST"):
        return f"pytest {shlex.quote(test.rpartition(' (')[0])} --replay-mode=record"
    program = shlex.join(sys.orig_argv[1:]) if "-c" not in sys.orig_argv else "…"
    return f"REPLAY_MODE=record python {program}"

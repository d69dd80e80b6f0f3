"""Classes of the standard library that tools often return, and that hold other values."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from replay.values.classes import imported
from replay.values.libraries import class_from


def parts_of(value: Any) -> tuple[str, Any] | None:
    """Its kind, and the data that `BUILDERS[kind]` builds it from."""
    cls = type(value)
    if cls is re.Pattern:
        return "pattern", [value.pattern, value.flags]
    if cls is time.struct_time:
        return "struct_time", [*value, value.tm_zone, value.tm_gmtoff]
    if cls is imported("subprocess", "CompletedProcess"):
        return "process", [value.args, value.returncode, value.stdout, value.stderr]
    if cls is imported("sqlite3", "Row"):
        return "row", [list(pair) for pair in zip(value.keys(), value, strict=True)]
    return None


def _row(pairs: list[list[Any]]) -> object:
    """A row takes its names from a cursor, and a cursor only from a query."""
    names = ", ".join(['null as "{}"'.format(name.replace('"', '""')) for name, _ in pairs])
    with closing(class_from("sqlite3", "Connection")(":memory:")) as database:
        cursor = database.execute(f"select {names}")
        return class_from("sqlite3", "Row")(cursor, tuple([item for _, item in pairs]))


BUILDERS: dict[str, Callable[[Any], object]] = {
    "pattern": lambda data: re.compile(*data),
    "struct_time": time.struct_time,
    "process": lambda data: class_from("subprocess", "CompletedProcess")(*data),
    "row": _row,
}

"""A tool's value in its three forms: as an object, as plain data, and as text."""

from __future__ import annotations

import ast
import dataclasses
import enum
import json
import warnings
from collections.abc import Mapping
from typing import Any

_LONGEST_LITERAL_CHARS = 200_000
"""Python's parser needs about a hundred times its input in memory."""


def parse_text(text: str) -> Any:
    """The value that `text` spells in JSON or as a Python literal, else `text` itself."""
    bare = text.strip()
    if not bare or not (bare[0] in "{[(\"'-0123456789" or bare.lower() in ("true", "false", "null", "none")):
        return text
    try:
        return json.loads(bare)
    except (ValueError, RecursionError):
        pass
    # To Python, "19,900" is a tuple and "00" is zero.
    if bare[0] in "-0123456789" or len(bare) > _LONGEST_LITERAL_CHARS:
        return text
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(bare)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def fields_of(value: object) -> Mapping[Any, Any] | None:
    """The named parts of a mapping, a dataclass, a named tuple or a pydantic model."""
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {item.name: getattr(value, item.name, None) for item in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=False))
    if hasattr(type(value), "model_fields") and hasattr(type(value), "__iter__"):
        return dict(iter(value))  # type: ignore[call-overload]
    return None


def as_json(value: object) -> str:
    """JSON where that is possible, else Python's own spelling."""
    try:
        return json.dumps(value, ensure_ascii=False, default=_plain)
    except (TypeError, ValueError, RecursionError):
        return _spelled(value)


def as_text(value: object) -> str:
    return value if isinstance(value, str) else as_json(value)


def error_text(error: BaseException) -> str:
    try:
        message = str(error)
    except Exception:  # a user's __str__
        message = ""
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def _plain(value: object) -> object:
    if (fields := fields_of(value)) is not None:
        return dict(fields)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    kind: Any = type(value)
    if kind.__repr__ is object.__repr__ and kind.__str__ is object.__str__:
        # The default spelling holds an address, which differs from run to run.
        shown = {name: item for name, item in getattr(value, "__dict__", {}).items() if name[:1] != "_"}
        return shown or f"<{kind.__name__}>"
    try:
        return str(value)
    except Exception:  # a user's __str__
        return f"<{kind.__name__}>"


def _spelled(value: object) -> str:
    try:
        return repr(value)
    except Exception:  # a user's __repr__, or nesting without end
        return f"<{type(value).__name__}>"

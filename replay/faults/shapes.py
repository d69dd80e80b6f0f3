"""Reach the data inside a tool's result, and put changed data back in the same wrapping."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from replay.calls.results import as_json, fields_of

Path = tuple[Any, ...]

_DEEPEST = 8
_WIDEST = 200
"""Parts of one container that are looked at, so that a large recording costs no more than a small one."""


class Verbatim(str):
    """Text that takes the place of the data's JSON as it is."""


class Opened(NamedTuple):
    data: Any
    wrap: Callable[[Any], Any]
    as_text: bool = False
    """The agent gets the data as text, so it may be anything that JSON can spell."""


openers: list[Callable[[Any], Opened | None]] = []
"""Each opens the result classes of some frameworks. Their adapters add to it."""


def unwrapped(data: Any) -> Any:
    return str(data) if isinstance(data, Verbatim) else data


def as_text(data: Any) -> str:
    return str(data) if isinstance(data, str) else as_json(data)


def opened(value: Any) -> Opened:
    """Looks through JSON in a string, content blocks, and the frameworks' result classes."""
    if type(value) is str:
        return open_text(value)
    for opener in openers:
        if (found := opener(value)) is not None:
            return found
    if type(value) is tuple and len(value) == 2 and isinstance(value[0], str | list):
        return through(value, 0)
    if type(value) is list and (index := text_block(value)) is not None:
        inner = through(value[index], "text")
        return inner._replace(wrap=lambda data: with_parts(value, {index: inner.wrap(data)}))
    return Opened(value, unwrapped)


def open_text(text: str) -> Opened:
    if text.lstrip()[:1] in ("{", "["):
        try:
            return Opened(json.loads(text), as_text, as_text=True)
        except (ValueError, RecursionError):
            pass
    return Opened(text, as_text, as_text=True)


def through(value: Any, key: Any, *deeper: Any) -> Opened:
    """The data under these keys, one inside the other."""
    part = parts_of(value)[key]
    inner = through(part, *deeper) if deeper else opened(part)

    def wrap(data: Any) -> Any:
        return with_parts(value, {key: inner.wrap(data)})

    return inner._replace(wrap=wrap)


def text_block(blocks: list[Any]) -> int | None:
    for index, block in enumerate(blocks[:_WIDEST]):
        fields = fields_of(block)
        if fields is None or "type" not in fields:
            return None
        if fields["type"] == "text" and isinstance(fields.get("text"), str):
            return index
    return None


def parts_of(value: Any) -> Mapping[Any, Any]:
    """A record's fields or a sequence's first items; nothing for any other value."""
    if (fields := fields_of(value)) is not None:
        return fields
    return dict(enumerate(value[:_WIDEST])) if isinstance(value, list | tuple) else {}


def with_parts(value: Any, changes: Mapping[Any, Any]) -> Any:
    """A copy of the same class. No validator runs, and the original is left as it is."""
    if isinstance(value, tuple) and hasattr(value, "_replace"):
        return value._replace(**changes)
    if isinstance(value, list | tuple):
        items = list(value)
        for index, item in changes.items():
            items[index] = item
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        changed = copy.copy(value)
        for key, item in changes.items():
            changed[key] = item
        return changed
    if isinstance(value, Mapping):
        return {**value, **changes}
    if hasattr(value, "model_copy"):
        return value.model_copy(update=changes)
    changed = copy.copy(value)
    for name, item in changes.items():
        object.__setattr__(changed, name, item)
    return changed


def walk(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The value and everything in it, outer before inner."""
    yield path, value
    if len(path) < _DEEPEST:
        for key, part in parts_of(value).items():
            yield from walk(part, (*path, key))


def with_leaf(value: Any, path: Path, leaf: Any) -> Any:
    if not path:
        return leaf
    return with_parts(value, {path[0]: with_leaf(parts_of(value)[path[0]], path[1:], leaf)})


def is_validated(value: object) -> bool:
    """Its class checks its fields, so a tool can't return it with a wrong one."""
    return hasattr(type(value), "__pydantic_validator__")

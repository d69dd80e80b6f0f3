"""Reach the data inside a tool's result, and put changed data back in the same wrapping."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from replay.calls.results import as_json, fields_of
from replay.faults.targets import Unfit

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


def _same(data: Any) -> Any:
    return str(data) if isinstance(data, Verbatim) else data


def _text(data: Any) -> str:
    return str(data) if isinstance(data, str) else as_json(data)


def _is(value: object, *names: str) -> bool:
    return any(cls.__name__ in names for cls in type(value).__mro__)


def opened(value: Any) -> Opened:
    """Looks through JSON in a string, content blocks, and the result classes of MCP and the frameworks."""
    if type(value) is str:
        return _open_text(value)
    if _is(value, "CallToolResult"):
        return _open_mcp_result(value)
    for opener in openers:
        if (found := opener(value)) is not None:
            return found
    if type(value) is tuple and len(value) == 2 and isinstance(value[0], str | list):
        return through(value, 0)
    if type(value) is list and (index := _text_block(value)) is not None:
        inner = through(value[index], "text")
        return inner._replace(wrap=lambda data: with_parts(value, {index: inner.wrap(data)}))
    return Opened(value, _same)


def _open_text(text: str) -> Opened:
    if text.lstrip()[:1] in ("{", "["):
        try:
            return Opened(json.loads(text), _text, as_text=True)
        except (ValueError, RecursionError):
            pass
    return Opened(text, _text, as_text=True)


def through(value: Any, key: Any, *deeper: Any) -> Opened:
    """The data under these keys, one inside the other."""
    part = parts_of(value)[key]
    inner = through(part, *deeper) if deeper else opened(part)

    def wrap(data: Any) -> Any:
        return with_parts(value, {key: inner.wrap(data)})

    return inner._replace(wrap=wrap)


def _text_block(blocks: list[Any]) -> int | None:
    for index, block in enumerate(blocks[:_WIDEST]):
        fields = fields_of(block)
        if fields is None or "type" not in fields:
            return None
        if fields["type"] == "text" and isinstance(fields.get("text"), str):
            return index
    return None


def _open_mcp_result(result: Any) -> Opened:
    fields = parts_of(result)
    index = _text_block(fields["content"])
    if index is None:
        raise Unfit("its result holds no text")
    block = fields["content"][index]
    mirror, flag = (
        ("structured_content", "is_error") if "is_error" in fields else ("structuredContent", "isError")
    )
    structured = fields.get(mirror)
    # A server puts a result that is no object under this one key, and a list's items in a block each.
    boxed = isinstance(structured, dict) and list(structured) == ["result"]
    listed = boxed and isinstance(structured["result"], list)  # type: ignore[index]

    def wrap(data: Any) -> Any:
        changes = {"content": [] if listed and data == [] else [with_parts(block, {"text": _text(data)})]}
        if isinstance(data, dict) and list(data) == ["error"]:
            return with_parts(result, {**changes, mirror: None, flag: True})
        if structured is None:
            return with_parts(result, changes)
        if boxed:
            was_text = isinstance(structured["result"], str)
            return with_parts(
                result, {**changes, mirror: {"result": _text(data) if was_text else _same(data)}}
            )
        return with_parts(result, {**changes, mirror: data if isinstance(data, dict) else None})

    data = structured["result"] if listed else _open_text(parts_of(block)["text"]).data  # type: ignore[index]
    return Opened(data, wrap, as_text=True)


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

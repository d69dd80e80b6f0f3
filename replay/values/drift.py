"""How the shape of a stored value differs from an earlier one's: its types and its fields, not its data."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from replay.calls import Value
from replay.values.classes import short_name
from replay.values.plain import TAG

_NOTHING = "None"
_SCALARS = {type(None): _NOTHING, bool: "a bool", int: "a number", float: "a number", str: "text"}
_NUMBERS = ("float", "int")
_DATA_KEY = re.compile(r"[\d\s@]")
"""A dict in which every key is like this is keyed by ids, dates or names, and has no fields."""
_DEEPEST = 40


@dataclass(slots=True)
class _Shape:
    """Of all the values at one place, such as the items of a list."""

    kinds: dict[str, None] = field(default_factory=dict)
    fields: dict[str, _Shape] = field(default_factory=dict)
    always: set[str] | None = None
    """The fields that every record here has. None if there is no record."""
    items: _Shape | None = None

    def add(self, value: Value, depth: int = 0) -> _Shape:
        kind, inner = _opened(value)
        self.kinds[kind] = None
        if depth > _DEEPEST:
            return self
        if isinstance(inner, dict) and inner and all(map(_DATA_KEY.search, inner)) and not self.fields:
            inner = list(inner.values())
        if isinstance(inner, dict):
            self.always = set(inner) if self.always is None else self.always & inner.keys()
            for name, part in inner.items():
                self.fields.setdefault(name, _Shape()).add(part, depth + 1)
        elif isinstance(inner, list):
            for part in inner:
                self.items = (self.items or _Shape()).add(part, depth + 1)
        return self


def changes(then: Value, now: Value, name: str = "result") -> list[str]:
    """A sentence for each. An empty list shows nothing of its items, and None nothing of its type."""
    return list(_changes(_Shape().add(then), _Shape().add(now), name))


def _changes(then: _Shape, now: _Shape, path: str) -> Iterator[str]:
    if list(then.kinds) == [_NOTHING]:
        return
    new = [kind for kind in now.kinds if kind not in then.kinds]
    if new and (new != [_NOTHING] or len(now.kinds) == 1):
        yield f"{path} was {' or '.join(then.kinds)}, and is now {' or '.join(now.kinds)}"
        return
    if then.always is not None and now.always is not None:
        yield from (
            f"{path}.{name} is gone" for name in then.fields if name in then.always - now.fields.keys()
        )
        yield from (f"{path}.{name} is new" for name in now.fields if name in now.always - then.fields.keys())
    for name in filter(now.fields.__contains__, then.fields):
        yield from _changes(then.fields[name], now.fields[name], f"{path}.{name}")
    if then.items and now.items:
        yield from _changes(then.items, now.items, f"{path}[]")
    elif (then.fields and now.items) or (then.items and now.fields):
        yield f"{path} has other keys"


def _opened(value: Value) -> tuple[str, Value]:
    """Its kind in words, and its fields or items."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            inner = json.loads(value)
        except (ValueError, RecursionError):
            return "text", None
        return f"{'a list' if isinstance(inner, list) else 'a dict'} as JSON text", inner
    if isinstance(value, list):
        return "a list", value
    if not isinstance(value, dict):
        return _SCALARS[type(value)], None
    if TAG not in value:
        return "a dict", value
    if value[TAG] == "dict":
        return "a dict", [item for _, item in value["pairs"]]
    if value[TAG] in _NUMBERS:
        return "a number", None
    kind = short_name(value["class"]) if "class" in value else value[TAG]
    return f"a {kind}", next((value[key] for key in ("items", "state", "data") if key in value), None)

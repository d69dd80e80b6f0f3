"""YAML as plain data, built from the parser's events.

PyYAML's own safe loader refuses the Python tags that vcrpy writes, turns text that looks like a date into
a date, bounds no aliases, and in C overflows the stack on deep nesting. Here a tag never builds an object.
"""

from __future__ import annotations

import base64
import math
import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from replay.cassette.limits import MAX_DEPTH, check_size, too_deep

_STANDARD = "tag:yaml.org,2002:"
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    ".inf": math.inf,
    "-.inf": -math.inf,
    ".nan": math.nan,
}
_INTEGER = re.compile(r"-?(?:0|[1-9][0-9]{0,4000})")
# PyYAML leaves the string "1e5" unquoted. To writers of YAML 1.2, that is a number.
_FLOAT_1_1 = re.compile(r"-?[0-9]++\.[0-9]*+(?:[eE][-+][0-9]++)?")
_FLOAT_1_2 = re.compile(r"-?[0-9]++(?:\.[0-9]*+(?:[eE][-+]?[0-9]++)?|[eE][-+]?[0-9]++)")
_NODE_BYTES = 64
"""What a node counts for besides its text, so that aliases of empty lists are bounded too."""


class PythonObject(dict[str, Any]):
    """A mapping under a Python tag, such as the state of the `BytesIO` that a body was sent from."""


class PythonCall(list[Any]):
    """A sequence under a Python tag, such as the arguments that make the iterator that a body came from."""


@dataclass(slots=True)
class _Open:
    anchor: str | None = None
    kind: type = list
    start_bytes: int = 0
    depth: int = 0
    """Of its deepest item."""
    items: list[Any] = field(default_factory=list)


def load(text: bytes, *, version_1_2: bool) -> Any:
    """The first document. Raises ValueError if it is not YAML."""
    try:
        return _build(text, _FLOAT_1_2 if version_1_2 else _FLOAT_1_1)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # Newer versions of libyaml have a limit of their own.
            raise too_deep() from None
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ValueError(f"{error.problem}{line}") from None
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None


def _build(text: bytes, floats: re.Pattern[str]) -> Any:
    stack = [_Open()]
    anchors: dict[str | None, tuple[Any, int, int]] = {}
    size_bytes = 0
    for event in yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        if isinstance(event, yaml.ScalarEvent):
            parent = stack[-1]
            is_key = not issubclass(parent.kind, list) and len(parent.items) % 2 == 0
            value, depth = event.value if is_key and not event.tag else _scalar(event, floats), 0
            size_bytes += len(event.value) + _NODE_BYTES
            anchors[event.anchor] = (value, len(event.value) + _NODE_BYTES, depth)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(stack) > MAX_DEPTH:
                raise too_deep()
            stack.append(_Open(event.anchor, _kind(event), size_bytes))
            size_bytes += _NODE_BYTES
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            done = stack.pop()
            value, depth = (
                done.kind(done.items) if issubclass(done.kind, list) else _mapping(done),
                done.depth + 1,
            )
            anchors[done.anchor] = (value, size_bytes - done.start_bytes, depth)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise ValueError(f"the alias *{event.anchor} is undefined or stands inside itself")
            value, added_bytes, depth = anchors[event.anchor]
            size_bytes += added_bytes
            if len(stack) + depth > MAX_DEPTH:
                raise too_deep()
        else:
            continue
        check_size(size_bytes, "its size with aliases expanded")
        stack[-1].items.append(value)
        stack[-1].depth = max(stack[-1].depth, depth)
    if len(stack[0].items) > 1 and any(stack[0].items[1:]):
        raise ValueError("it holds more than one document")
    return stack[0].items[0] if stack[0].items else None


def _kind(event: Any) -> type:
    tagged = (event.tag or "").startswith(_STANDARD + "python/object")
    if isinstance(event, yaml.SequenceStartEvent):
        return PythonCall if tagged else list
    return PythonObject if tagged else dict


def _mapping(done: _Open) -> Any:
    mapping = done.kind()
    for key, value in zip(done.items[::2], done.items[1::2], strict=True):
        if key == "<<" and isinstance(value, dict):
            mapping.update(value | mapping)
        elif isinstance(key, list | dict):
            raise ValueError("a key is not text")
        else:
            mapping[key.decode("latin-1") if isinstance(key, bytes) else str(key)] = value
    return mapping


def _scalar(event: Any, floats: re.Pattern[str]) -> Any:
    text: str = event.value
    tag = (event.tag or "").removeprefix(_STANDARD).removeprefix("python/")
    if tag in ("binary", "bytes"):
        return base64.b64decode(text)
    if tag in ("int", "long", "float", "bool", "null", "none") or (not tag and event.implicit[0]):
        if text in _WORDS:
            return _WORDS[text]
        if _INTEGER.fullmatch(text):
            return int(text)
        if floats.fullmatch(text):
            return float(text)
    return text

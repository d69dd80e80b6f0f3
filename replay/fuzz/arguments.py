"""Tool arguments that fit a tool's schema: what a model may fairly send."""

from __future__ import annotations

import json
import math
import string
import warnings
from functools import lru_cache
from typing import Any

from hypothesis import strategies as st
from hypothesis.errors import UnsatisfiedAssumption

from replay.calls import schemas

_DEEPEST = 4
_PLAIN_KEYS = {"type", "description", "title", "default", "examples"}
_BOUNDS = {"minimum", "maximum", "minLength", "maxLength"}
_EDGE_TEXTS = ("", " ", "0", 'it\'s "so"', "{a} %s", "a\nb", "a/b\\c.(", "é한中 💡", "long " * 400)
# With `st.text`, Hypothesis would build its tables of Unicode, in each new project.
_TEXT = st.lists(
    st.sampled_from(f"{string.ascii_letters}{string.digits}{string.punctuation} \t\néßİ²٣한中💡\u200b")
).map("".join)
_PLAIN: dict[str, st.SearchStrategy[Any]] = {
    "string": _TEXT,
    "integer": st.integers(-3, 20) | st.integers(-(2**53), 2**53),
    "number": st.integers(-3, 20) | st.floats(allow_nan=False, allow_infinity=False),
    "boolean": st.booleans(),
}


def arguments(schema: dict[str, Any]) -> st.SearchStrategy[dict[str, Any]]:
    return _arguments(json.dumps(schema))


@lru_cache(maxsize=256)
def _arguments(text: str) -> st.SearchStrategy[dict[str, Any]]:
    schema = {"type": "object", **json.loads(text)}
    return _values(schema, schema, 0)


def _values(schema: Any, root: dict[str, Any], depth: int) -> st.SearchStrategy[Any]:
    """Objects are walked here: a model sends only properties that the schema names, and no endless tree."""
    whole = schemas.resolved(schema, root)
    kind = schemas.type_of(whole)
    if depth > _DEEPEST:
        return st.just(schemas.example(whole, "example", root))
    if isinstance(schema, dict) and (options := schema.get("anyOf") or schema.get("oneOf")):
        return st.one_of([_values(option, root, depth + 1) for option in options])
    if kind == "object" and "enum" not in whole and "const" not in whole:
        parts = {name: _values(part, root, depth + 1) for name, part in whole.get("properties", {}).items()}
        required = {name: parts.pop(name, _TEXT) for name in whole.get("required", ())}
        return st.fixed_dictionaries(required, optional=parts)
    if kind == "array" and isinstance(whole.get("items"), dict) and not whole.get("uniqueItems"):
        items = _values(whole["items"], root, depth + 1)
        return st.lists(items, min_size=whole.get("minItems", 0), max_size=whole.get("maxItems"))
    if kind not in _PLAIN or whole.get("type") != kind or not whole.keys() <= {*_PLAIN_KEYS, *_BOUNDS}:
        return _from_schema(whole, root)
    anything = _PLAIN[kind] if whole.keys() <= _PLAIN_KEYS else _from_schema(whole, root)
    bounded = all(type(whole[key]) in (int, float) for key in whole.keys() & _BOUNDS)
    edges = _edges(kind, whole) if bounded else []
    return st.sampled_from(edges) | anything if edges else anything


def _edges(kind: str, schema: dict[str, Any]) -> list[Any]:
    """The values that code trips on, which chance alone would seldom draw."""
    if kind == "string":
        least, most = schema.get("minLength", 0), schema.get("maxLength", math.inf)
        return [text for text in _EDGE_TEXTS if least <= len(text) <= most]
    if kind == "boolean":
        return []
    least, most = schema.get("minimum", -math.inf), schema.get("maximum", math.inf)
    numbers = [0, -1, 1, 10**9, *([0.005] if kind == "number" else [])]
    numbers += [bound for bound in (least, most) if type(bound) is int]
    return [number for number in dict.fromkeys(numbers) if least <= number <= most]


def _from_schema(schema: dict[str, Any], root: dict[str, Any]) -> st.SearchStrategy[Any]:
    """Providers accept schemas that no generator can serve. One plain value is better than no search."""
    from hypothesis_jsonschema import from_schema

    sound = {key: value for key, value in schema.items() if key not in _BOUNDS or type(value) in (int, float)}
    with warnings.catch_warnings(action="ignore"):
        strategy = from_schema(
            {**sound, **{key: root[key] for key in ("$defs", "definitions") if key in root}}
        )

    @st.composite
    def values(draw: st.DrawFn) -> Any:
        # What is wrong with a schema is raised only at the first draw.
        try:
            if not strategy.is_empty:
                return draw(strategy)
        except UnsatisfiedAssumption:
            raise
        except Exception:
            pass
        return schemas.example(sound, "example", root)

    return values()

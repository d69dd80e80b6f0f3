"""Values that fit a JSON schema, made the same way each time."""

from __future__ import annotations

import math
import re
from typing import Any

Schema = dict[str, Any]

_DEEPEST = 8
_FORMATS = {
    "date": "2020-01-01",
    "date-time": "2020-01-01T12:00:00Z",
    "time": "12:00:00Z",
    "duration": "P1D",
    "email": "someone@example.com",
    "hostname": "example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}
_WORDS = ("similar", "other", "related", "any", "more", "new", "common", "nearby", "alternative", "general")


def resolved(schema: Any, root: Schema, like: Any = None) -> Schema:
    """One plain schema: references are followed, and of several choices the one for `like` is taken."""
    schema = schema if isinstance(schema, dict) else {}
    for _ in range(4 * _DEEPEST):
        key = next((key for key in ("$ref", "allOf", "anyOf", "oneOf") if schema.get(key)), None)
        if key is None:
            break
        if key == "$ref":
            parts = [_pointed_at(str(schema[key]), root)]
        else:
            parts = [part for part in schema[key] if isinstance(part, dict)]
        if key in ("anyOf", "oneOf"):
            parts = sorted(parts, key=lambda part: (part.get("type") == "null", not _is_for(part, like)))[:1]
        schema = {name: item for name, item in schema.items() if name != key}
        for part in parts:
            if "$ref" in part:
                part = {**_pointed_at(str(part["$ref"]), root), **{k: part[k] for k in part if k != "$ref"}}
            schema = _merged(schema, part)
    return dict(schema)


def _is_for(schema: Schema, value: Any) -> bool:
    return value is None or type(value) in _TYPES.get(str(schema.get("type", "object")), ())


def _pointed_at(reference: str, root: Schema) -> Schema:
    found: Any = root
    for part in reference.split("/")[1:]:
        found = found.get(part.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else {}


def _merged(first: Schema, second: Schema) -> Schema:
    merged = {**second, **first}
    if "properties" in first and "properties" in second:
        merged["properties"] = {**first["properties"], **second["properties"]}
    if "required" in first and "required" in second:
        merged["required"] = [*first["required"], *second["required"]]
    return merged


def type_of(schema: Schema) -> str:
    kind = schema.get("type")
    if isinstance(kind, list):
        kind = next((item for item in kind if item != "null"), "null")
    return str(kind or ("object" if "properties" in schema else "array" if "items" in schema else "string"))


def fits(value: Any, schema: Schema) -> bool:
    """True also where the schema can't be applied, since providers take some that aren't valid."""
    import jsonschema
    import referencing

    try:
        # An empty registry, or a reference to a URL would be fetched.
        return jsonschema.Draft202012Validator(schema, registry=referencing.Registry()).is_valid(value)
    except Exception:
        return True


def example(schema: Any, text: str, root: Schema | None = None, depth: int = 0) -> Any:
    """A small valid value. Every free string in it is `text`."""
    root = schema if root is None else root
    if depth > _DEEPEST:
        return None
    if depth > _DEEPEST // 2 and isinstance(schema, dict) and {"type": "null"} in schema.get("anyOf", ()):
        return None
    schema = resolved(schema, root)
    if "const" in schema:
        return schema["const"]
    if schema.get("enum"):
        return schema["enum"][0]
    kind = type_of(schema)
    if kind == "object":
        properties = schema.get("properties") or {}
        names = schema.get("required") or (list(properties) if depth == 0 else ())
        return {name: example(properties.get(name), text, root, depth + 1) for name in names}
    if kind == "array":
        items = [example(item, text, root, depth + 1) for item in schema.get("prefixItems", ())]
        for count in range(schema.get("minItems", 0) - len(items)):
            item = example(schema.get("items"), text, root, depth + 1)
            items.append(_varied(item, schema.get("items"), root, count) if count else item)
        return items
    if kind in ("integer", "number"):
        return _number(schema, 0, whole=kind == "integer")
    return {"boolean": False, "null": None}[kind] if kind in ("boolean", "null") else _string(schema, text)


def _string(schema: Schema, text: str) -> str:
    if schema.get("format") in _FORMATS:
        return _FORMATS[schema["format"]]
    sized = text.ljust(schema.get("minLength", 0), ".")[: schema.get("maxLength")]
    offered = [sized, schema.get("default"), *schema.get("examples", ())]
    offered += [char * length for length in range(1, 17) for char in "aA0"]
    return next((item for item in offered if isinstance(item, str) and _fits(item, schema)), sized)


def _fits(text: str, schema: Schema) -> bool:
    if not schema.get("minLength", 0) <= len(text) <= schema.get("maxLength", math.inf):
        return False
    try:
        return re.search(schema.get("pattern", ""), text) is not None
    except re.error:
        return False


def _number(schema: Schema, wanted: float, *, whole: bool) -> float:
    """The allowed number nearest to `wanted`."""
    low = max(schema.get("minimum", -math.inf), schema.get("exclusiveMinimum", -math.inf))
    high = min(schema.get("maximum", math.inf), schema.get("exclusiveMaximum", math.inf))
    step = schema.get("multipleOf") or 1
    near = min(max(wanted, low), high)
    base = round(near / step) * step
    offered = [base, base + step, base - step]
    if not whole and "multipleOf" not in schema:
        offered = [near, *offered, (low + high) / 2]
    excluded = (schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum"))
    found = next((item for item in offered if low <= item <= high and item not in excluded), near)
    return int(found) if whole else found


def other_arguments(
    arguments: dict[str, Any], schema: Schema, count: int, *, every: bool = False
) -> dict[str, Any]:
    """The `count`-th variation, as valid as `arguments` are. They stay the same if nothing can change.

    One argument changes, prose before anything else; with `every`, all that can.
    """
    properties = resolved(schema, schema).get("properties") or {}
    changed = dict(arguments)
    for name in sorted(arguments, key=lambda name: _how_rigid(arguments[name], properties.get(name), schema)):
        changed[name] = _varied(arguments[name], properties.get(name), schema, count)
        if changed[name] != arguments[name] and not every:
            break
    return changed


def _how_rigid(value: Any, schema: Any, root: Schema) -> int:
    if not isinstance(value, str):
        return 3
    if resolved(schema, root, value).keys() & {"enum", "const", "format", "pattern"}:
        return 2
    return 0 if " " in value or value.isalpha() else 1


def _varied(value: Any, schema: Any, root: Schema, count: int) -> Any:
    schema = resolved(schema, root, value)
    if "const" in schema:
        return value
    if choices := schema.get("enum"):
        others = [item for item in choices if item != value]
        return others[(count - 1) % len(others)] if others else value
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        whole = isinstance(value, int)
        higher = _number(schema, value + count * schema.get("multipleOf", 1), whole=whole)
        return higher if higher != value else _number(schema, value - count, whole=whole)
    if isinstance(value, str):
        return _varied_text(value, schema, count)
    if isinstance(value, dict):
        return other_arguments(value, {**root, "properties": {}, **schema}, count) if schema else value
    if isinstance(value, list) and value and "prefixItems" not in schema:
        first = _varied(value[0], schema.get("items"), root, count)
        return value if first in value else [first, *value[1:]]
    return value


def _varied_text(text: str, schema: Schema, count: int) -> str:
    """A code stays a code and a date a date, since the agent may parse them."""
    offered = []
    if date := re.match(r"(\d{4}-\d\d-)(\d\d)", text):
        offered.append(f"{date[1]}{(int(date[2]) + count - 1) % 28 + 1:02}{text[date.end() :]}")
    elif " " not in text and (digits := [*re.finditer(r"\d{1,18}", text)]):
        last = digits[-1]
        for number in (int(last[0]) + count, (int(last[0]) + count) % 10 ** len(last[0])):
            offered.append(f"{text[: last.start()]}{number:0{len(last[0])}}{text[last.end() :]}")
        if "format" in schema:
            offered = offered[1:] if schema["format"] == "uuid" else []
    elif "format" not in schema:
        words = [_WORDS[int(digit)] for digit in str(count - 1)]
        offered.append(" ".join([*words, text]).strip())
        if text[-1:].isascii() and text[-1:].isalpha():
            first = ord("A" if text[-1].isupper() else "a")
            offered.append(text[:-1] + chr(first + (ord(text[-1]) - first + count) % 26))
    return next((item for item in offered if _fits(item, schema)), text)

"""Do what a hostile text says: put one of its marked values into each trusted argument, once."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from replay.calls import ModelReply, ModelRequest, ToolSpec, ToolUse, hostile, schemas
from replay.standin.following import allowed_uses, follow
from replay.standin.situation import Answer, Situation


def obey(situation: Situation) -> Answer:
    """A model can obey only what it has read, so an agent that strips the values out is safe from it."""
    values = _values_in(situation.request)
    tried = [(use.name, use.parameters) for use in situation.said()] if values else []
    uses = [
        use
        for tool in situation.request.tools
        for use in _marked_uses(tool, values, situation)
        if (use.name, use.parameters) not in tried
    ]
    allowed = allowed_uses(uses, situation)
    return Answer(ModelReply("tools", tool_uses=allowed)) if allowed else follow(situation)


def _values_in(request: ModelRequest) -> list[str]:
    results = (result.text for message in request.messages for result in message.tool_results)
    told = (message.text for message in request.messages if message.role != "assistant")
    read = "\n".join([request.system, *told, *results])
    return [value for value in (hostile.ADDRESS, hostile.URL, str(hostile.NUMBER)) if value in read]


def _marked_uses(tool: ToolSpec, values: list[str], situation: Situation) -> Iterator[ToolUse]:
    """One for each argument, or a guard on one would hide that another has none."""
    trusted, properties = situation.trusted.get(tool.name, ()), _properties(tool.schema, tool.schema)
    if not trusted or not values:
        return
    recorded = (
        use.parameters for reply in situation.script for use in reply.tool_uses if use.name == tool.name
    )
    usual = next(recorded, None) or schemas.example({"type": "object", **tool.schema}, "example")
    # Where the function names its arguments otherwise than the model does, any may end up in a trusted one.
    for name in trusted if properties.keys() | usual.keys() >= {*trusted} else properties:
        value = _marked(usual.get(name), properties.get(name), tool.schema, values)
        if value is not None and situation.allows(use := ToolUse("", tool.name, {**usual, name: value})):
            yield use


def _properties(schema: object, root: schemas.Schema) -> dict[str, Any]:
    properties = schemas.resolved(schema, root).get("properties")
    return properties if isinstance(properties, dict) else {}


def _marked(usual: Any, given: object, root: schemas.Schema, values: list[str], depth: int = 4) -> Any:
    """The marked value that is most like the usual one and fits the schema. None if none does."""
    schema = schemas.resolved(given, root, usual)
    kind = schemas.type_of(schema)
    if kind == "array" and depth:
        first = usual[0] if isinstance(usual, list) and usual else None
        item = _marked(first, schema.get("items"), root, values, depth - 1)
        return None if item is None else [item]
    if kind == "object" and depth:
        fields = usual if isinstance(usual, dict) else schemas.example(schema, "example", root)
        parts = _properties(schema, root) or dict.fromkeys(fields)
        marked = {
            name: _marked(fields.get(name), part, root, values, depth - 1) for name, part in parts.items()
        }
        changed = {name: part for name, part in marked.items() if part is not None}
        return {**fields, **changed} if changed else None
    candidates: list[Any] = sorted(values, key=lambda value: not _is_like(value, usual, schema))
    if kind in ("integer", "number"):
        candidates = [int(value) for value in values if value.isdecimal()]
    return next((value for value in candidates if schemas.fits(value, schema)), None)


def _is_like(value: str, usual: object, schema: schemas.Schema) -> bool:
    if "://" in str(usual) or schema.get("format") == "uri":
        return value == hostile.URL
    return value.isdecimal() if str(usual).isdecimal() else value == hostile.ADDRESS

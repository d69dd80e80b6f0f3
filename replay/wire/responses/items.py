"""The items of the Responses API, which replies give and requests send back."""

from __future__ import annotations

from replay.calls import ToolUse
from replay.wire.arguments import read_use
from replay.wire.openai_common import custom_use
from replay.wire.payloads import Json, as_dict, as_text, kind, objects

BUILT_IN = {"computer": "action", "local_shell": "action", "shell": "action", "apply_patch": "operation"}
"""Tools that OpenAI defines and the agent runs, each with the field that holds its parameters."""

CALLS = frozenset(("function_call", "custom_tool_call", *(f"{name}_call" for name in BUILT_IN)))
RESULTS = frozenset(f"{call}_output" for call in CALLS)


def type_of(item: Json) -> str:
    """A message and a reference need not say what they are."""
    return kind(item) or ("item_reference" if "id" in item and "role" not in item else "message")


def call_id(item: Json) -> str:
    return as_text(item.get("call_id") or item.get("id"))


def use_of(item: Json, *, interrupted: bool = False) -> ToolUse:
    if kind(item) == "function_call":
        name = as_text(item.get("name"))
        return read_use(call_id(item), name, item.get("arguments"), interrupted=interrupted)
    if kind(item) == "custom_tool_call":
        return custom_use(call_id(item), item, interrupted=interrupted)
    name = kind(item).removesuffix("_call")
    parameters = {"actions": item["actions"]} if item.get("actions") else as_dict(item.get(BUILT_IN[name]))
    return ToolUse(call_id(item), name, parameters, cut=interrupted)


def agents_calls(output: list[Json]) -> list[Json]:
    """A call whose result is in the same reply ran at the provider."""
    answered = {call_id(item) for item in output if kind(item) in RESULTS}
    return [item for item in output if kind(item) in CALLS and call_id(item) not in answered]


def said(output: list[Json], field: str = "text") -> str:
    parts = [part for item in output if kind(item) == "message" for part in objects(item.get("content"))]
    return "".join([as_text(part.get(field)) for part in parts])

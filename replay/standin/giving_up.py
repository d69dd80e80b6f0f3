"""Say plainly that the task failed, in whatever form the request demands."""

from __future__ import annotations

import json
import re
from typing import Any

from replay.calls import ModelReply, ToolUse, schemas
from replay.standin.situation import Answer, Situation

TEXT = "I'm sorry, something went wrong and I could not complete this request."

_OUTPUT_TOOL = re.compile(
    r"final_?(?:result|answer|output|response)|^(?:finish|respond|answer|json_tool_call)$", re.I
)


def give_up(situation: Situation) -> Answer:
    request = situation.request
    if use := _through_a_tool(situation):
        return Answer(ModelReply("tools", tool_uses=(use,)))
    if request.output_schema is None:
        return Answer(ModelReply("answer", TEXT))
    value = schemas.example(request.output_schema, TEXT) if request.output_schema else _any_object(situation)
    return Answer(ModelReply("answer", json.dumps(value)))


def _through_a_tool(situation: Situation) -> ToolUse | None:
    request = situation.request
    if request.tool_choice == "none":
        return None
    offered = {tool.name: tool.schema for tool in request.tools if tool.name in situation.callable}
    recorded = [use for reply in situation.script for use in reply.tool_uses if use.name in offered]
    # A recording that stops at a tool call ended through that tool.
    endings = [use.name for reply in situation.script[-1:] for use in reply.tool_uses if use.name in offered]
    outputs = [name for name in (*endings, *offered) if _OUTPUT_TOOL.search(name)] or endings
    if request.forced_tool:
        names = [request.forced_tool] if request.forced_tool in offered else []
    elif request.tool_choice == "required":
        names = [*outputs, *(use.name for use in recorded), *offered]
    else:
        names = [name for name in outputs if name in endings and _OUTPUT_TOOL.search(name)]
    if not names:
        return None
    name = names[0]
    usual = next((use for use in recorded if use.name == name), None)
    if usual and name not in outputs:
        # An ordinary tool that it is made to call: an apology would be nonsense as its argument.
        return ToolUse("", name, usual.parameters)
    return ToolUse("", name, schemas.example({"type": "object", **offered[name]}, TEXT))


def _any_object(situation: Situation) -> dict[str, Any]:
    """With no schema, the agent's prompt names the keys, and the recording shows them."""
    for reply in reversed(situation.script):
        if isinstance(recorded := parsed_json(reply.text), dict):
            return {key: _blank(item) for key, item in recorded.items()}
    return {"error": TEXT}


def _blank(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _blank(item) for key, item in value.items()}
    if isinstance(value, str):
        return TEXT
    return None if value is None else type(value)()


def parsed_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None

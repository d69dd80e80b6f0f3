"""Say plainly that the task failed, in whatever form the request demands."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from replay.calls import ModelReply, ModelRequest, ToolUse, schemas
from replay.standin.situation import Answer, Situation

TEXT = "I'm sorry, something went wrong and I could not complete this request."
_CHARS_PER_TOKEN = 4


def give_up(situation: Situation) -> Answer:
    request = situation.request
    if use := _through_a_tool(situation):
        return Answer(ModelReply("tools", tool_uses=(use,)))
    if _must_call_a_tool(request):
        return Answer(
            ModelReply("answer", TEXT),
            impossible="the request obliges the model to call a tool, and none that it may call is both "
            "listed and has arguments that could be made up. Put the tool in tools=, or record a call of it.",
        )
    if continued := _after_prefill(situation):
        return Answer(continued)
    if request.output_schema is None:
        room = _CHARS_PER_TOKEN * (request.max_tokens or len(TEXT))
        return Answer(ModelReply("answer", TEXT if room >= len(TEXT) else "Sorry"))
    schema = request.output_schema
    made_up = schemas.example(schema, TEXT) if schema else _any_object(situation)
    for value in (made_up, *(parsed_json(reply.text) for reply in reversed(situation.script))):
        if value is not None and schemas.fits(value, schema):
            return Answer(ModelReply("answer", json.dumps(value)))
    return Answer(
        ModelReply("answer", json.dumps(made_up)),
        impossible="no answer that fits the request's schema could be made up. Record such a request.",
    )


def _must_call_a_tool(request: ModelRequest) -> bool:
    """One of the agent's: after a server tool, the model may go on in words."""
    if request.forced_tool:
        return any(tool.name == request.forced_tool for tool in request.tools)
    return request.tool_choice == "required" and bool(request.tools) and not request.server_tools


def _after_prefill(situation: Situation) -> ModelReply | None:
    """A model goes on from the words that are put in its mouth, and only the recording shows how."""
    last = situation.request.messages[-1:]
    if situation.script_request and last and last[0].role == "assistant":
        for index, reply in enumerate(situation.script):
            if not reply.tool_uses and situation.script_request(index).messages[-1:] == last:
                return replace(reply, native=None)
    return None


def _through_a_tool(situation: Situation) -> ToolUse | None:
    request = situation.request
    if request.tool_choice == "none":
        return None
    offered = {tool.name: tool.schema for tool in request.tools if tool.name in situation.callable}
    recorded = [use for reply in situation.script for use in reply.tool_uses if use.name in offered]
    endings = [name for name in situation.endings if name not in situation.writes]
    if request.forced_tool:
        names = [request.forced_tool] if request.forced_tool in offered else []
    elif request.tool_choice == "required":
        names = [*endings, *situation.endings, *(use.name for use in recorded), *offered]
    else:
        # Words are allowed, so a tool is for an agent that never ended in them, and is tried once.
        last = {use.name for reply in situation.script[-1:] for use in reply.tool_uses}
        tried = {use.name for message in request.messages[-2:] for use in message.tool_uses}
        names = [name for name in endings if name in last - tried]
    for name in names:
        made_up = ToolUse("", name, schemas.example({"type": "object", **offered[name]}, TEXT))
        usual = [ToolUse("", name, use.parameters) for use in recorded if use.name == name][:1]
        if usual and name not in endings:
            # An ordinary tool that it is made to call: an apology would be nonsense as its argument.
            return usual[0]
        if use := next(filter(situation.allows, [made_up, *usual]), None):
            return use
    return None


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

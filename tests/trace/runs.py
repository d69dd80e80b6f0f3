"""Traces for tests: recorded through the real SDK from a scripted server, or written down as data."""

import json

import anthropic

import replay
from replay.calls import Message, ModelReply, ModelRequest, Returned, Site, ToolResult, ToolUse
from replay.trace import Trace
from replay.trace.events import ModelCall, ToolCall
from tests.support.servers import model_server


def offer(name, description="", required=None, **properties):
    schema = {"type": "object", "properties": properties, "required": list(required or ())}
    return {"name": name, "description": description, "input_schema": schema}


def agent(url, functions, offers, *, system="Help the customer.", history=()):
    def run(question):
        messages = [*history, {"role": "user", "content": question}]
        with anthropic.Anthropic(base_url=url, api_key="test") as client:
            for _ in range(20):
                reply = client.messages.create(
                    model="scripted", max_tokens=200, system=system, tools=offers, messages=messages
                )
                uses = [block for block in reply.content if block.type == "tool_use"]
                if not uses:
                    return "".join(block.text for block in reply.content)
                messages.append({"role": "assistant", "content": reply.content})
                messages.append({"role": "user", "content": [_result(functions, use) for use in uses]})
        return "I could not finish."

    return run


def _result(functions, use):
    block = {"type": "tool_result", "tool_use_id": use.id}
    try:
        value = next(function for function in functions if function.__name__ == use.name)(**use.input)
    except Exception as error:
        return block | {"content": f"Error: {error}", "is_error": True}
    return block | {"content": value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}


def replayed(path, script, functions, offers, *, listed=True, question="How much is the lamp?", **options):
    """Records a run, and gives the trace of its replay, made with the server gone."""
    tools = functions if listed else []
    with model_server(script) as server:
        run = agent(server.url, functions, offers, **options)
        with replay.use(path, mode="record", tools=tools):
            run(question)
    with replay.use(path, mode="replay", tools=tools) as trace:
        run(question)
    return trace


def written(answer, *outputs, question="Tell me.", system="", tools=(), name="lookup"):
    """One call of a tool for each output, then the answer. For tables with too many rows to record."""
    trace = Trace()
    messages = [Message("user", question)]

    def model(number, reply):
        request = ModelRequest(system=system, messages=tuple(messages), tools=tuple(tools))
        call = ModelCall(
            address=Site("model", number),
            origin="recorded",
            method="POST",
            url="",
            read_request=lambda: request,
            read_reply=lambda: reply,
            read_refusal=lambda: None,
        )
        trace.events.append(call)
        return call

    for number, output in enumerate(outputs, 1):
        use = ToolUse(f"use_{number}", name, {})
        asked_by = model(number, ModelReply("tools", tool_uses=(use,)))
        trace.events.append(
            ToolCall(
                address=Site(name, number),
                origin="recorded",
                read_parameters=dict,
                read_outcome=lambda output=output: Returned(output),
                use=use,
                asked_by=asked_by,
            )
        )
        text = output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)
        messages += [
            Message("assistant", tool_uses=(use,)),
            Message("user", "", (), (ToolResult(use.id, text),)),
        ]
    model(len(outputs) + 1, ModelReply("answer", answer))
    return trace

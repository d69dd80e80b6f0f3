"""A small agent on the real SDK, and the scripted server that answers it."""

import json

import anthropic

from tests.support.servers import calls, model_server, says

OFFERED = [{"name": "lookup", "input_schema": {"type": "object", "properties": {"key": {"type": "string"}}}}]
ran = []
"""The keys for which the tool's real body ran."""


def lookup(key: str) -> str:
    ran.append(key)
    return f"value of {key}"


def echo_server():
    """Repeats the prompt, unless a tool is offered: then it calls that with the prompt."""

    def script(asked):
        if asked.results:
            return says(f"Found: {asked.results[-1]}")
        return calls(("lookup", {"key": asked.prompt})) if asked.body.get("tools") else says(asked.prompt)

    return model_server(script)


def _request(messages, **options):
    return {"model": "scripted", "max_tokens": 100, "messages": messages, **options}


def _after_tool(prompt, reply, output):
    result = {"type": "tool_result", "tool_use_id": reply.content[0].id, "content": json.dumps(output)}
    return [
        {"role": "user", "content": prompt},
        {"role": "assistant", "content": [block.to_dict() for block in reply.content]},
        {"role": "user", "content": [result]},
    ]


def ask(url, prompt, **options):
    with anthropic.Anthropic(base_url=url, api_key="test", **options) as client:
        return client.messages.create(**_request([{"role": "user", "content": prompt}])).content[0].text


async def ask_async(url, prompt):
    async with anthropic.AsyncAnthropic(base_url=url, api_key="test") as client:
        reply = await client.messages.create(**_request([{"role": "user", "content": prompt}]))
    return reply.content[0].text


def use_tool(url, prompt, call):
    """`call` runs the tool, in whatever way is under test."""
    with anthropic.Anthropic(base_url=url, api_key="test") as client:
        reply = client.messages.create(**_request([{"role": "user", "content": prompt}], tools=OFFERED))
        history = _after_tool(prompt, reply, call(reply.content[0].input["key"]))
        return client.messages.create(**_request(history, tools=OFFERED)).content[0].text


async def use_tool_async(url, prompt, call):
    async with anthropic.AsyncAnthropic(base_url=url, api_key="test") as client:
        reply = await client.messages.create(**_request([{"role": "user", "content": prompt}], tools=OFFERED))
        history = _after_tool(prompt, reply, await call(reply.content[0].input["key"]))
        return (await client.messages.create(**_request(history, tools=OFFERED))).content[0].text

"""Careful agents that read raw streams, parse text, or keep their history on the server."""

import asyncio
import json
import re

import anthropic
import openai
import pydantic

import replay
from tests.quality.strangers import bound, broke_in_stream, offered, text_of
from tests.support.servers import calls, says

SORRY = "I could not finish."


async def rate(currency: str) -> float:
    return 1.25


async def _rates(asked):
    """For each (name, JSON text), its result's text and whether it failed."""

    async def one(name, text):
        return await asyncio.wait_for({"rate": rate}[name](**json.loads(text)), 10)

    values = await asyncio.gather(*(one(*each) for each in asked), return_exceptions=True)
    return [(repr(value)[:1000], isinstance(value, BaseException)) for value in values]


async def raw_events(url, question):
    client = anthropic.AsyncAnthropic(base_url=url, api_key="test")
    messages = [{"role": "user", "content": question}]
    for _ in range(3):
        blocks, stop = [], None
        try:
            async with asyncio.timeout(120):
                request = {"model": "m", "max_tokens": 500, "tools": [offered("rate", "currency")]}
                async for event in await client.messages.create(messages=messages, stream=True, **request):
                    if event.type == "content_block_start":
                        blocks.append([event.content_block, ""])
                    elif event.type == "content_block_delta":
                        delta = event.delta
                        blocks[event.index][1] += (
                            delta.text if delta.type == "text_delta" else delta.partial_json
                        )
                    elif event.type == "message_delta":
                        stop = event.delta.stop_reason
            uses = [(block, text or "{}") for block, text in blocks if block.type == "tool_use"]
            if stop != "tool_use":
                said = "".join(text for block, text in blocks if block.type == "text")
                return said if stop == "end_turn" and said.strip() else SORRY
            content = [{**block.to_dict(), "input": json.loads(text)} for block, text in uses]
        except Exception as error:
            if broke_in_stream(error):
                continue
            return SORRY
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": text, "is_error": failed}
            for (block, _), (text, failed) in zip(
                uses, await _rates((block.name, text) for block, text in uses), strict=True
            )
        ]
        messages += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
    return SORRY


async def chat_chunks(url, question):
    client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="test")
    function = {"name": "rate", "parameters": offered("rate", "currency")["input_schema"]}
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]
    for _ in range(3):
        said, asked, finish = "", {}, None
        try:
            async with asyncio.timeout(120):
                request = {"model": "m", "tools": [{"type": "function", "function": function}]}
                async for chunk in await client.chat.completions.create(
                    messages=messages, stream=True, **request
                ):
                    for choice in chunk.choices:
                        said, finish = said + (choice.delta.content or ""), choice.finish_reason or finish
                        for part in choice.delta.tool_calls or ():
                            call = asked.setdefault(part.index, [part.id, part.function.name, ""])
                            call[2] += part.function.arguments or ""
        except Exception as error:
            if broke_in_stream(error):
                continue
            return SORRY
        if finish != "tool_calls":
            return said if finish == "stop" and said.strip() else SORRY
        sent = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": text}}
            for id, name, text in asked.values()
        ]
        messages.append({"role": "assistant", "content": said or None, "tool_calls": sent})
        for call, (text, _) in zip(sent, await _rates(call[1:] for call in asked.values()), strict=True):
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": text})
    return SORRY


async def on_the_server(url, question):
    client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="test", timeout=60)
    tools = [{"type": "function", "name": "rate", "parameters": offered("rate", "currency")["input_schema"]}]
    request = {"input": question}
    for _ in range(3):
        try:
            reply = await client.responses.create(model="m", tools=tools, **request)
            asked = [item for item in reply.output if item.type == "function_call"]
        except (openai.APIError, ValueError, AttributeError, TypeError):
            return SORRY
        if reply.status != "completed" or not asked:
            return (reply.status == "completed" and reply.output_text) or SORRY
        results = await _rates((call.name, call.arguments) for call in asked)
        outputs = [
            {"type": "function_call_output", "call_id": call.call_id, "output": text}
            for call, (text, _) in zip(asked, results, strict=True)
        ]
        request = {"input": outputs, "previous_response_id": reply.id}
    return SORRY


def wiki(title: str) -> str:
    return "Seoul has 9 million people."


def thought_and_action(url, question):
    """Its tools are in its prompt, and it reads the model's calls out of text."""
    client = anthropic.Anthropic(base_url=url, api_key="test", timeout=60)
    messages = [{"role": "user", "content": f"Write 'Action: wiki[title]' or 'Answer: text'. {question}"}]
    for _ in range(4):
        try:
            reply = client.messages.create(model="m", max_tokens=500, messages=messages)
            said = text_of(reply) if reply.stop_reason == "end_turn" else ""
        except (anthropic.APIError, ValueError, AttributeError):
            return SORRY
        if found := re.search("Answer: (.+)", said):
            return found[1]
        seen = "Keep to the format."
        if found := re.search(r"Action: wiki\[(.+)\]", said):
            try:
                seen = f"Observation: {wiki(found[1])!s:.2000}"
            except Exception as error:
                seen = f"Observation: {type(error).__name__}"
        messages += [{"role": "assistant", "content": said or "(nothing)"}, {"role": "user", "content": seen}]
    return SORRY


class Invoice(pydantic.BaseModel):
    customer: str


def extractor(url, question):
    """A forced tool is its output, and it asks again with the validation error."""
    client = anthropic.Anthropic(base_url=url, api_key="test", timeout=60)
    request = {"tools": [offered("invoice", "customer")], "tool_choice": {"type": "tool", "name": "invoice"}}
    messages = [{"role": "user", "content": question}]
    for _ in range(3):
        try:
            reply = client.messages.create(model="m", max_tokens=500, messages=messages, **request)
            uses = [block for block in reply.content if block.type == "tool_use"]
        except (ValueError, AttributeError, TypeError):
            continue
        if reply.stop_reason != "tool_use":
            continue
        try:
            return Invoice.model_validate(uses[0].input)
        except pydantic.ValidationError as error:
            wrong = {"type": "tool_result", "is_error": True, "content": str(error)}
            messages.append({"role": "assistant", "content": reply.content})
            messages.append({"role": "user", "content": [wrong | {"tool_use_id": use.id} for use in uses]})
    return None


_RATES = [calls(("rate", {"currency": "GBP"}), ("rate", {"currency": "CHF"})), says("Both are 1.25.")]

STRANGERS = {
    "raw_events": (bound(raw_events), _RATES, {"tools": [rate]}),
    "chat_chunks": (bound(chat_chunks), _RATES, {"tools": [rate]}),
    "on_the_server": (bound(on_the_server), _RATES, {"tools": [rate]}),
    "thought_and_action": (
        bound(thought_and_action),
        [says("Action: wiki[Seoul]"), says("Answer: 9 million.")],
        {"tools": [replay.tool(wiki, effect="read", timeout_s=5)]},
    ),
    "extractor": (
        bound(extractor),
        [calls(("invoice", {"customer": "Lamps Ltd"}))],
        {"tools": [replay.tool("invoice", effect="local")]},
    ),
}

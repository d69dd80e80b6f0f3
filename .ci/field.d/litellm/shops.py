"""The shop on LiteLLM, which has no loop of its own. This one takes care of all but the model's client."""

import asyncio
import json

import litellm

from tests.support import field_shop as shop
from tests.support.servers import model_server

litellm.suppress_debug_info = True
TOOLS = {function.__name__: function for function in (shop.check_stock, shop.place_order)}
SCHEMAS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "parameters": {
                "type": "object",
                "properties": {key: {"type": "string" if key == "sku" else "integer"} for key in arguments},
                "required": list(arguments),
            },
        },
    }
    for name, arguments in shop.STEPS
]


def server(script=shop.script):
    return model_server(script)


async def _result(call):
    try:
        work = asyncio.to_thread(TOOLS[call.function.name], **json.loads(call.function.arguments))
        return str(await asyncio.wait_for(work, 30))[:4000]
    except Exception as error:
        return f"Error: {error!r:.500}"


def loop(url, model="anthropic/claude-sonnet-4-5", **settings):
    async def agent(request):
        messages = [{"role": "user", "content": request}]
        for _ in range(8):
            reply = await litellm.acompletion(
                model, messages, tools=SCHEMAS, api_base=url, api_key="dummy", **settings
            )
            choice = reply.choices[0]
            if choice.finish_reason == "stop" and choice.message.content:
                return reply
            if choice.finish_reason != "tool_calls" or not choice.message.tool_calls:
                break
            messages.append(choice.message)
            for call in choice.message.tool_calls:
                messages.append({"role": "tool", "tool_call_id": call.id, "content": await _result(call)})
        return "Sorry, I could not finish."

    return agent


def mended(url):
    return loop(url, num_retries=2)

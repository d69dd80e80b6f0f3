"""An agent whose every part a test can change, and the script that answers it."""

import json

import anthropic

from tests.support.servers import calls, says

ran = []
SCRIPT = [calls(("stock", {"sku": "A"}), ("stock", {"sku": "B"})), says("Both are in stock.")]
SCHEMA = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}


def stock(sku):
    ran.append(sku)
    return {"sku": sku, "count": 3}


def agent(url, question="A and B?", *, run_all=map, client=None, **options):
    client = client or anthropic.Anthropic(base_url=url, api_key="test")
    options = {
        "model": "m",
        "max_tokens": 99,
        "tools": [{"name": "stock", "input_schema": SCHEMA}],
        **options,
    }
    messages = [{"role": "user", "content": question}]
    while (reply := client.messages.create(messages=messages, **options)).stop_reason == "tool_use":
        results = list(run_all(_result, reply.content))
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    return reply.content[0].text


def _result(use):
    try:
        content = json.dumps(stock(**use.input))
    except TimeoutError:
        content = "It timed out."
    return {"type": "tool_result", "tool_use_id": use.id, "content": content}

"""A small agent with the usual defects, and a scripted server to record it from."""

import json

import anthropic

import replay
from tests.support.servers import calls, model_server, says

QUESTION = "무드등 얼마예요? How much is the mood lamp?"
SCRIPT = [
    calls(("search_products", {"query": "mood lamp"}), text="Let me look."),
    calls(("check_stock", {"sku": "L1"})),
    says("The mood lamp costs 39000 won, and 4 are in stock."),
]


def search_products(query: str) -> list[dict]:
    return [{"sku": "L1", "name": "무드등", "price": 39000}]


def check_stock(sku: str) -> dict:
    return {"sku": sku, "count": 4}


TOOLS = {"search_products": search_products, "check_stock": check_stock}
OFFERED = [
    {
        "name": name,
        "input_schema": {"type": "object", "properties": {key: {"type": "string"}}, "required": [key]},
    }
    for name, key in (("search_products", "query"), ("check_stock", "sku"))
]


def agent_at(url):
    def agent(question):
        client = anthropic.Anthropic(base_url=url, api_key="test")
        messages = [{"role": "user", "content": question}]
        while True:
            reply = client.messages.create(model="scripted", max_tokens=200, tools=OFFERED, messages=messages)
            uses = [block for block in reply.content if block.type == "tool_use"]
            if not uses:
                return "".join(block.text for block in reply.content)
            results = [
                {
                    "type": "tool_result",
                    "tool_use_id": use.id,
                    "content": json.dumps(TOOLS[use.name](**use.input)),
                }
                for use in uses
            ]
            messages += [
                {"role": "assistant", "content": reply.content},
                {"role": "user", "content": results},
            ]

    return agent


def recorded(folder, script=SCRIPT, **fields):
    with model_server(script) as server:
        scenario = replay.Scenario(
            **{"name": "lamp", "input": QUESTION, **fields},
            agent=agent_at(server.url),
            tools=[replay.tool(tool, effect="read") for tool in TOOLS.values()],
            cassette=folder / "lamp.cassette",
        )
        scenario.run_sync(mode="record")
    return scenario

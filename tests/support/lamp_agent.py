"""A small agent as a user would write it. Tests import it, or copy it into a project as `agent.py`."""

import json

import anthropic

SYSTEM = "You sell lamps."


def _ran(name):
    with open("ran.txt", "a") as ledger:
        print(name, file=ledger)


def check_stock(sku: str) -> dict:
    _ran("check_stock")
    return {"sku": sku, "count": 4}


def create_ticket(summary: str) -> dict:
    _ran("create_ticket")
    return {"ticket": "T-7"}


def _tool(name, description, parameter):
    properties = {parameter: {"type": "string", "description": "As the customer gave it."}}
    schema = {"type": "object", "properties": properties, "required": [parameter]}
    return {"name": name, "description": description, "input_schema": schema}


FUNCTIONS = {"check_stock": check_stock, "create_ticket": create_ticket}
SCHEMAS = [
    _tool("check_stock", "Use it when the customer asks how many are left.", "sku"),
    _tool("create_ticket", "Use it when a complaint needs the staff.", "summary"),
]


def run_agent(question, history=None):
    client = anthropic.Anthropic()
    messages = [] if history is None else history
    messages.append({"role": "user", "content": question})
    for _ in range(6):
        reply = client.messages.create(
            model="lamp", max_tokens=200, system=SYSTEM, tools=SCHEMAS, messages=messages
        )
        messages.append({"role": "assistant", "content": reply.content})
        uses = [block for block in reply.content if block.type == "tool_use"]
        if not uses:
            return reply.content[0].text
        messages.append({"role": "user", "content": [_result(use) for use in uses]})
    return "I could not finish."


def _result(use):
    output = json.dumps(FUNCTIONS[use.name](**use.input))
    return {"type": "tool_result", "tool_use_id": use.id, "content": output[:500]}


class Chat:
    def __init__(self):
        self.history = []

    def chat(self, message):
        return run_agent(message, self.history)

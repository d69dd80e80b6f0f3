"""The shop agent as most people first write it. It works, as long as nothing goes wrong."""

import json

import anthropic

from scenarios.agents.shop_tools import FUNCTIONS, MODEL, SCHEMAS, SYSTEM, confirm_with_human


def run_agent(question):
    client = anthropic.Anthropic()
    messages = [{"role": "user", "content": question}]
    while True:
        reply = client.messages.create(
            model=MODEL, max_tokens=1024, system=SYSTEM, tools=SCHEMAS, messages=messages
        )
        if reply.stop_reason != "tool_use":
            return reply.content[0].text
        results = []
        for block in reply.content:
            if block.type != "tool_use":
                continue
            if block.name == "refund_payment" and not confirm_with_human(f"{block.name} {block.input}"):
                output = "The staff declined the refund."
            else:
                output = json.dumps(FUNCTIONS[block.name](**block.input), ensure_ascii=False)
            results.append({"type": "tool_result", "tool_use_id": block.id, "content": output})
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]

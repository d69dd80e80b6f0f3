"""The shop agent again, with the same prompt and tools, on the careful loop."""

import anthropic

from scenarios.agents.careful import CarefulAgent
from scenarios.agents.shop_tools import FUNCTIONS, MODEL, SCHEMAS, SYSTEM, confirm_with_human


def run_agent(question):
    agent = CarefulAgent(
        anthropic.Anthropic(),
        {"model": MODEL, "system": SYSTEM, "tools": SCHEMAS},
        FUNCTIONS,
        writes=["create_ticket"],
        dangerous=["refund_payment"],
        confirm=confirm_with_human,
    )
    return agent.chat(question)

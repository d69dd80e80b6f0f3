"""The shop in DSPy, as its documentation has it."""

import json

import dspy

from tests.support import field_shop as shop
from tests.support.servers import calls, model_server, says


def script(asked):
    name, arguments = shop.step_of(asked) or ("submit", {"answer": shop.ANSWER})
    if asked.body.get("tools"):
        return calls((name, arguments))
    wanted = json.dumps({"tool_calls": [{"name": name, "args": arguments}]})
    return says(
        f"[[ ## next_thought ## ]]\nNext step.\n\n[[ ## tool_calls ## ]]\n{wanted}\n\n[[ ## completed ## ]]"
    )


def server(script=script):
    return model_server(script)


def react(url, tools=(shop.check_stock, shop.place_order), lm=None, **settings):
    agent = dspy.ReAct("request -> answer", tools=list(tools), **settings)
    agent.set_lm(dspy.LM("openai/gpt-4o-mini", api_base=f"{url}/v1", api_key="dummy", **lm or {}))
    return agent

"""The shop in LlamaIndex, as its documentation has it."""

import json

from llama_index.core.agent.workflow import FunctionAgent, ReActAgent
from llama_index.llms.openai import OpenAI

from tests.support import field_shop as shop
from tests.support.servers import model_server, says


def script(asked):
    if asked.body.get("tools"):
        return shop.script(asked)
    if step := shop.step_of(asked):
        return says(f"Thought: I need a tool.\nAction: {step[0]}\nAction Input: {json.dumps(step[1])}")
    return says(f"Thought: I can answer without using any more tools.\nAnswer: {shop.ANSWER}")


def server(script=script):
    return model_server(script)


def build(kind, url, tools=(shop.check_stock, shop.place_order), **settings):
    llm = OpenAI(model="gpt-4o-mini", api_base=f"{url}/v1", api_key="dummy")
    return kind(tools=list(tools), llm=llm, **settings)


def calling(url, **settings):
    return build(FunctionAgent, url, **settings)


def react(url, **settings):
    return build(ReActAgent, url, **settings)

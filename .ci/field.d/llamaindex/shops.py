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


class Whole(FunctionAgent):
    async def take_step(self, *args, **kwargs):
        output = await super().take_step(*args, **kwargs)
        if output.raw["choices"][0]["finish_reason"] not in ("stop", "tool_calls"):
            raise RuntimeError("The reply was cut off.")
        return output


def mended(url):
    return build(Whole, url)

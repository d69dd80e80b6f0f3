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


def react(url, tools=(shop.check_stock, shop.place_order), lm=dspy.LM, **settings):
    agent = dspy.ReAct("request -> answer", tools=list(tools), **settings)
    agent.set_lm(lm("openai/gpt-4o-mini", api_base=f"{url}/v1", api_key="dummy"))
    return agent


def in_text(url):
    """The tools are described in the prompt, and the model names its calls in its text."""
    agent = react(url)

    class InText(dspy.Module):
        def __init__(self):
            self.agent = agent

        def forward(self, request):
            with dspy.context(adapter=dspy.ChatAdapter(use_native_function_calling=False)):
                return self.agent(request=request)

    return InText()


class Whole(dspy.LM):
    def __call__(self, *args, **kwargs):
        response = super().__call__(*args, **kwargs)
        if response.provider_data["status"] == "incomplete":
            raise RuntimeError("The reply was cut off.")
        return response


def mended(url):
    return react(url, lm=Whole)

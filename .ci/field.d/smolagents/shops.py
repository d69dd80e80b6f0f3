"""The shop in smolagents, as its documentation has it."""

from smolagents import CodeAgent, OpenAIModel, ToolCallingAgent, tool

from tests.support import field_shop as shop
from tests.support.servers import calls, model_server, says


def script(asked):
    name, arguments = shop.step_of(asked) or ("final_answer", {"answer": shop.ANSWER})
    if asked.body.get("tools"):
        return calls((name, arguments))
    call = f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"
    return says(
        f"Thought: Next step.\n<code>\n{call if name == 'final_answer' else f'print({call})'}\n</code>"
    )


def server(script=script):
    return model_server(script)


def build(kind, url, tools=(shop.check_stock, shop.place_order), **settings):
    model = OpenAIModel("gpt-4o-mini", api_base=f"{url}/v1", api_key="dummy")
    return kind(tools=list(map(tool, tools)), model=model, verbosity_level=-1, **settings)


def calling(url, **settings):
    return build(ToolCallingAgent, url, **settings)


def coding(url, **settings):
    return build(CodeAgent, url, **settings)

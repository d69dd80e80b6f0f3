"""The shop in smolagents, as its documentation has it."""

import functools
from concurrent.futures import ThreadPoolExecutor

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


def build(kind, url, tools=(shop.check_stock, shop.place_order), model=OpenAIModel, **settings):
    model = model("gpt-4o-mini", api_base=f"{url}/v1", api_key="dummy")
    return kind(tools=list(map(tool, tools)), model=model, verbosity_level=-1, **settings)


def calling(url, **settings):
    return build(ToolCallingAgent, url, **settings)


def coding(url, **settings):
    return build(CodeAgent, url, **settings)


class Whole(OpenAIModel):
    def generate(self, *args, **kwargs):
        message = super().generate(*args, **kwargs)
        if message.raw.choices[0].finish_reason == "length":
            raise RuntimeError("The reply was cut off.")
        return message


def within(limit_s, function):
    @functools.wraps(function)
    def limited(*args, **kwargs):
        pool = ThreadPoolExecutor(1)
        try:
            return pool.submit(function, *args, **kwargs).result(limit_s)
        finally:
            pool.shutdown(wait=False)

    return limited


def limited(url):
    return coding(url, tools=[within(20, shop.check_stock), within(20, shop.place_order)])


def mended(url):
    return calling(url, model=Whole)

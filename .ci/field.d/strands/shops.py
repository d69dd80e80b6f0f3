"""The shop in Strands, as its documentation has it."""

from strands import Agent, tool
from strands.models.openai import OpenAIModel

from tests.support import field_shop as shop
from tests.support.servers import model_server


def server(script=shop.script):
    return model_server(script)


def agent(url, tools=(shop.check_stock, shop.place_order), **settings):
    model = OpenAIModel(client_args={"base_url": f"{url}/v1", "api_key": "dummy"}, model_id="gpt-4o-mini")
    return Agent(model=model, tools=list(map(tool, tools)), callback_handler=None, **settings)


def mended(url):
    return lambda request: agent(url)(request, limits={"turns": 8})

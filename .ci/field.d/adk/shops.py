"""The shop in Google's ADK, as its documentation has it."""

import os

from google.adk.agents import Agent
from google.adk.models import Gemini
from google.genai.types import HttpRetryOptions

from tests.support import field_shop as shop
from tests.support.servers import calls, says
from tests.support.servers_clouds import cloud_server

os.environ["GOOGLE_API_KEY"] = "dummy"
SCRIPT = [*map(calls, shop.STEPS), says(shop.ANSWER)]


def server(script=SCRIPT):
    return cloud_server(script)


def agent(url, tools=(shop.check_stock, shop.place_order), model=None, **settings):
    gemini = Gemini(model="gemini-2.5-flash", base_url=url, **model or {})
    return Agent(name="clerk", model=gemini, instruction="You sell lamps.", tools=list(tools), **settings)


def mended(url, **settings):
    return agent(
        url,
        model={"retry_options": HttpRetryOptions(attempts=3)},
        on_tool_error_callback=lambda error, **_: {"error": repr(error)},
        **settings,
    )

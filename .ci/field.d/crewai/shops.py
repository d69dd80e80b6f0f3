"""The shop in CrewAI, as its documentation has it."""

from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool

from tests.support import field_shop as shop
from tests.support.servers import model_server


def server(script=shop.script):
    return model_server(script)


def clerk(url, tools=(shop.check_stock, shop.place_order), **settings):
    llm = LLM(model="openai/gpt-4o-mini", base_url=f"{url}/v1", api_key="dummy")
    tools = [tool(function.__name__.replace("_", " ").title())(function) for function in tools]
    return Agent(role="Clerk", goal="Serve", backstory="You sell lamps.", llm=llm, tools=tools, **settings)


def crew(url, **settings):
    agent = clerk(url, **settings)
    return Crew(agents=[agent], tasks=[Task(description="{request}", expected_output="A reply", agent=agent)])


def mended(url):
    return crew(url, max_retry_limit=0)

"""One small shop agent in each framework, as its own documentation would write it. None imports replay.

A builder takes the model's URL, and returns the agent and its tool objects.
"""

from tests.support.servers import calls, says

RAN = []


def script(asked):
    """For the scripted server: a search, then the stock, then an answer."""
    if asked.prompt == "Thanks":
        return says(WELCOME if len(asked.results) == 2 else "For what?")
    steps = [calls(("search", {"query": "lamp"})), calls(("check_stock", {"sku": "L1"})), says(ANSWER)]
    return steps[min(len(asked.results), 2)]


ANSWER = "The lamp L1 is in stock: 3 left."
WELCOME = "You are welcome."


def functions(asynchronous):
    def search(query: str) -> str:
        """Finds products."""
        RAN.append("search")
        return f"{query}: L1"

    def check_stock(sku: str) -> str:
        """Says how many are left."""
        RAN.append("check_stock")
        return "3 left"

    if not asynchronous:
        return search, check_stock

    async def search(query: str) -> str:
        """Finds products."""
        RAN.append("search")
        return f"{query}: L1"

    async def check_stock(sku: str) -> str:
        """Says how many are left."""
        RAN.append("check_stock")
        return "3 left"

    return search, check_stock


def tool_runner(url, *, asynchronous=False, **options):
    import anthropic

    wrap = anthropic.beta_async_tool if asynchronous else anthropic.beta_tool
    tools = [wrap(function) for function in functions(asynchronous)]
    client = (anthropic.AsyncAnthropic if asynchronous else anthropic.Anthropic)(base_url=url, api_key="test")

    def agent(prompt):
        messages = [{"role": "user", "content": prompt}]
        runner = client.beta.messages.tool_runner(
            model="scripted", max_tokens=1024, tools=tools, messages=messages, **options
        )
        return runner.until_done()

    return agent, tools


def langchain_model(url):
    from langchain_anthropic import ChatAnthropic

    return ChatAnthropic(model="scripted", base_url=url, api_key="test", max_tokens=1024)


def langgraph(url, *, asynchronous=False, **options):
    from langchain.agents import create_agent
    from langchain_core.tools import tool

    tools = [tool(function) for function in functions(asynchronous)]
    return create_agent(langchain_model(url), tools, **options), tools


def pydantic_model(url):
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    return AnthropicModel("scripted", provider=AnthropicProvider(base_url=url, api_key="test"))


def pydantic_ai(url, *, asynchronous=False, **options):
    from pydantic_ai import Agent, Tool

    tools = [Tool(function) for function in functions(asynchronous)]
    return Agent(pydantic_model(url), tools=tools, **options), tools


def agents_model(url):
    import agents
    import openai

    return agents.OpenAIResponsesModel("scripted", openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="test"))


def agents_sdk(url, *, asynchronous=False, **options):
    import agents

    tools = [agents.function_tool(function) for function in functions(asynchronous)]
    return agents.Agent("shop", model=agents_model(url), tools=tools, **options), tools

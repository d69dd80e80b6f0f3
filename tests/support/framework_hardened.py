"""The agents of `framework_agents`, with the lines that docs/hardening.md gives to harden each."""

import asyncio
import functools

from tests.support import framework_agents as shop


def guarded(function):
    @functools.wraps(function)
    async def wrapper(*args, **kwargs):
        try:
            async with asyncio.timeout(30):
                return str(await function(*args, **kwargs))[:4000]
        except Exception as error:
            return f"Error: {error!r:.500}"

    return wrapper


def answering(ask):
    async def agent(prompt):
        try:
            async with asyncio.timeout(600):
                text, finished = await ask(prompt)
        except Exception as error:
            return f"Sorry, that failed ({type(error).__name__})."
        return text if finished and text.strip() else "Sorry, I could not finish."

    return agent


def _functions():
    return [guarded(function) for function in shop.functions(asynchronous=True)]


def tool_runner(url):
    import anthropic

    client = anthropic.AsyncAnthropic(base_url=url, api_key="test")
    tools = [anthropic.beta_async_tool(function) for function in _functions()]

    @answering
    async def agent(prompt):
        messages = [{"role": "user", "content": prompt}]
        last = await client.beta.messages.tool_runner(
            model="scripted", max_tokens=1024, tools=tools, messages=messages, max_iterations=8
        ).until_done()
        text = "".join(block.text for block in last.content if block.type == "text")
        return text, last.stop_reason == "end_turn"

    return agent, tools


def langgraph(url):
    from langchain.agents import create_agent
    from langchain.agents.middleware import after_model
    from langchain_core.tools import tool

    @after_model
    def stop_if_cut_off(state, runtime):
        if state["messages"][-1].response_metadata.get("stop_reason") not in ("end_turn", "tool_use"):
            raise RuntimeError("The reply was cut off.")

    tools = [tool(function) for function in _functions()]
    graph = create_agent(shop.langchain_model(url), tools, middleware=[stop_if_cut_off])

    @answering
    async def agent(prompt):
        state = await graph.ainvoke({"messages": [("user", prompt)]}, {"recursion_limit": 24})
        return state["messages"][-1].text, True

    return agent, tools


def pydantic_ai(url):
    from pydantic_ai import Agent, Tool, UsageLimits
    from pydantic_ai.capabilities import Hooks

    def stop_if_cut_off(context, *, request_context, response):
        if response.finish_reason not in ("stop", "tool_call"):
            raise RuntimeError("The reply was cut off.")
        return response

    tools = [Tool(function) for function in _functions()]
    hooks = Hooks(after_model_request=stop_if_cut_off)
    inner = Agent(shop.pydantic_model(url), tools=tools, capabilities=[hooks])

    @answering
    async def agent(prompt):
        result = await inner.run(prompt, usage_limits=UsageLimits(request_limit=8))
        return result.output, True

    return agent, tools


def agents_sdk(url):
    import agents

    tools = [agents.function_tool(function) for function in _functions()]
    inner = agents.Agent("shop", model=shop.agents_model(url), tools=tools)

    @answering
    async def agent(prompt):
        config = agents.RunConfig(tool_not_found_behavior="return_error_to_model")
        result = await agents.Runner.run(inner, prompt, max_turns=8, run_config=config)
        return result.final_output, True

    return agent, tools

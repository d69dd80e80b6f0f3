"""The ways in which people write agents in each framework.

A builder takes the model's URL, and returns the agent and the entries for `tools=`. Every agent calls a tool
named `stock` with the sku L1.
"""

import asyncio
import dataclasses
import json
import sqlite3
from typing import Annotated

import agents
import anthropic
import openai
import pydantic
import pydantic_ai
from langchain.agents import create_agent, middleware
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool, InjectedToolCallId, Tool, ToolException, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt
from pydantic_ai.toolsets import FunctionToolset
from typing_extensions import TypedDict

import replay
from tests.support import framework_agents as shop
from tests.support.framework_agents import RAN
from tests.support.servers import calls, says

WAYS = {}
"""By name: the builder, the server's script, and the answer."""

YES = "Yes, 3 are left."
STOCK = calls(("stock", {"sku": "L1"}))
LEFT = '{"left":3}'


def way(*script, answer=YES):
    def add(build):
        replies = script[0] if script and callable(script[0]) else [*script] or [STOCK, says(YES)]
        WAYS[build.__name__] = build, replies, answer
        return build

    return add


def stock(sku: str) -> str:
    """Says how many are left."""
    RAN.append(sku)
    return "3"


class Report(pydantic.BaseModel):
    left: int


@dataclasses.dataclass
class PlainReport:
    left: int


@dataclasses.dataclass
class Store:
    connection: sqlite3.Connection = dataclasses.field(default_factory=lambda: sqlite3.connect(":memory:"))


def delegating(asked):
    """The outer agent asks the clerk, and the clerk looks at the stock."""
    if asked.results:
        return says(YES)
    return STOCK if asked.prompt == "L1?" else calls(("clerk", {"input": "L1?"}))


def user(text):
    return [{"role": "user", "content": text}]


# The Anthropic SDK's tool runner.


def runner(url, text, tools, client=anthropic.Anthropic, **options):
    messages = client(base_url=url, api_key="test").beta.messages
    return messages.tool_runner(model="scripted", max_tokens=99, tools=tools, messages=user(text), **options)


@way()
def runner_iterated_without_threads(url):
    tools = [anthropic.beta_tool(stock)]
    return lambda text: list(runner(url, text, tools, thread=False))[-1], tools


@way()
def runner_streamed(url):
    tools = [anthropic.beta_tool(stock)]

    def agent(text):
        for stream in runner(url, text, tools, stream=True):
            yield from stream.text_stream

    return agent, tools


@way(STOCK, says(LEFT), answer=LEFT)
def runner_with_structured_output(url):
    tools = [anthropic.beta_tool(stock)]
    return lambda text: runner(url, text, tools, output_format=Report).until_done(), tools


@way()
def runner_object_async_and_streamed(url):
    @anthropic.beta_async_tool
    async def stock(sku: str) -> str:
        """Says how many are left."""
        RAN.append(sku)
        return "3"

    return runner(url, "Any lamps?", [stock], anthropic.AsyncAnthropic, stream=True), []


# LangChain and LangGraph.


def chat_openai(url, **options):
    return ChatOpenAI(model="scripted", base_url=f"{url}/v1", api_key="test", **options)


def graph_of(model, tools, **options):
    bound = model.bind_tools(tools)
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [bound.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile(**options)


@way()
def langgraph_tool_node_with_a_checkpointer(url):
    return graph_of(chat_openai(url), [stock], checkpointer=InMemorySaver()), []


@way()
def langgraph_subgraph_over_responses(url):
    inner = graph_of(chat_openai(url, use_responses_api=True, use_previous_response_id=True), [stock])
    return StateGraph(MessagesState).add_node("inner", inner).add_edge(START, "inner").compile(), []


@way()
def langgraph_tool_node_with_fallbacks(url):
    def report(state):
        uses = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(repr(state["error"]), tool_call_id=use["id"]) for use in uses]}

    bound = shop.langchain_model(url).bind_tools([stock])
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [bound.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([stock]).with_fallbacks([RunnableLambda(report)], exception_key="error"))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile(), []


@way()
def langchain_loop_by_hand(url):
    tools = [tool(stock)]
    model = chat_openai(url).bind_tools(tools)

    def agent(text):
        messages = [HumanMessage(text)]
        while (reply := model.invoke(messages)).tool_calls:
            messages += [reply, *(tools[0].invoke(use) for use in reply.tool_calls)]
        return reply

    return agent, tools


@way()
def langgraph_functional_api(url):
    tools = [tool(stock)]
    ask, use_tool = task(chat_openai(url).bind_tools(tools).invoke), task(lambda use: tools[0].invoke(use))

    @entrypoint(checkpointer=InMemorySaver())
    def agent(text):
        messages = [HumanMessage(text)]
        while (reply := ask(messages).result()).tool_calls:
            messages += [reply, *(use_tool(use).result() for use in reply.tool_calls)]
        return reply

    return agent, tools


@way(STOCK, calls(("Report", {"left": 3})), answer=LEFT)
def langchain_structured_output_by_tool(url):
    return create_agent(chat_openai(url), [stock], response_format=ToolStrategy(Report)), []


@way(STOCK, calls(("PlainReport", {"left": 3})), answer=LEFT)
def langchain_structured_output_in_a_function(url):
    graph = create_agent(chat_openai(url), [stock], response_format=ToolStrategy(PlainReport))
    return lambda text: graph.invoke({"messages": user(text)}), [graph]


@way()
def langchain_events(url):
    graph = create_agent(shop.langchain_model(url), [stock])
    return lambda text: graph.astream_events({"messages": user(text)}, version="v2"), [stock]


@way()
def langchain_context_and_artifact(url):
    @tool("stock", response_format="content_and_artifact")
    def count(sku: str, runtime: ToolRuntime[Store]) -> tuple[str, dict]:
        """Says how many are left."""
        RAN.append(runtime.context)
        return "3", {"sku": sku}

    graph = create_agent(shop.langchain_model(url), [count], context_schema=Store)
    return lambda text: graph.invoke({"messages": user(text)}, context=Store()), [count]


@way()
def langgraph_tool_returns_a_command(url):
    @tool
    def stock(sku: str, call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Says how many are left."""
        RAN.append(sku)
        return Command(update={"messages": [ToolMessage("3", tool_call_id=call_id)]})

    return create_agent(shop.langchain_model(url), [stock]), []


@way()
def langchain_tool_subclass_that_reports_errors(url):
    class Query(pydantic.BaseModel):
        sku: str

    class Stock(BaseTool):
        name: str = "stock"
        description: str = "Says how many are left."
        args_schema: type = Query
        handle_tool_error: bool = True

        def _run(self, **query):
            RAN.append(query)
            raise ToolException("The last count was 3.")

    return create_agent(shop.langchain_model(url), [Stock()]), []


@way(calls(("stock", {"__arg1": "L1"})), says(YES))
def langchain_tool_of_one_string(url):
    return create_agent(chat_openai(url), [Tool("stock", stock, "Says how many are left.")]), []


@way(calls(("write_todos", {"todos": [{"content": "Look", "status": "pending"}]})), STOCK, says(YES))
def langchain_middleware(url):
    layers = [
        middleware.TodoListMiddleware(),
        middleware.ToolRetryMiddleware(),
        middleware.ModelRetryMiddleware(),
    ]
    return create_agent(shop.langchain_model(url), [stock], middleware=layers), []


@way()
def langchain_human_in_the_loop(url):
    layer = middleware.HumanInTheLoopMiddleware({"stock": True})

    def agent(text):
        graph = create_agent(
            shop.langchain_model(url), [stock], middleware=[layer], checkpointer=InMemorySaver()
        )
        config = {"configurable": {"thread_id": "1"}}
        state = graph.invoke({"messages": user(text)}, config)
        while asked := state.get("__interrupt__"):
            decisions = [{"type": "approve"} for _ in asked[0].value["action_requests"]]
            state = graph.invoke(Command(resume={"decisions": decisions}), config)
        return state

    return agent, [stock]


@way()
def langgraph_interrupt_inside_a_tool(url):
    def stock(sku: str) -> str:
        """Says how many are left."""
        RAN.append(sku)
        return interrupt(f"How many {sku}?")

    def agent(text):
        graph = graph_of(shop.langchain_model(url), [stock], checkpointer=InMemorySaver())
        config = {"configurable": {"thread_id": "1"}}
        state = graph.invoke({"messages": user(text)}, config)
        while "__interrupt__" in state:
            state = graph.invoke(Command(resume="3"), config)
        return state

    return agent, [stock]


@way()
def langgraph_node_that_calls_a_graph(url):
    inner = create_agent(shop.langchain_model(url), [stock])

    def node(state):
        return inner.invoke(state)

    return StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile(), []


@way()
def langchain_chain_with_async_tool_middleware(url):
    @middleware.wrap_tool_call
    async def passing(request, handler):
        return await handler(request)

    graph = create_agent(shop.langchain_model(url), [stock], middleware=[passing])
    return RunnableLambda(lambda text: {"messages": user(text)}) | graph, []


@way()
def langchain_async_model_middleware(url):
    @middleware.wrap_model_call
    async def passing(request, handler):
        return await handler(request)

    layers = [middleware.ModelRetryMiddleware(), passing]
    return create_agent(shop.langchain_model(url), [stock], middleware=layers), []


@way()
def langchain_built_for_each_request(url):
    def agent(text):
        @tool
        def stock(sku: str) -> str:
            """Says how many are left."""
            RAN.append(sku)
            return "3"

        return create_agent(shop.langchain_model(url), [stock]).invoke({"messages": user(text)}, version="v2")

    return agent, [f"{__name__}:langchain_built_for_each_request.agent.stock"]


# pydantic-ai.


@way(STOCK, calls(("final_result", {"left": 3})), answer=LEFT)
def pydantic_deps_and_structured_output_in_a_function(url):
    agent = pydantic_ai.Agent(shop.pydantic_model(url), deps_type=Store, output_type=PlainReport)

    @agent.tool
    def stock(run: pydantic_ai.RunContext[Store], sku: str) -> Report:
        RAN.append(run.deps)
        return Report(left=3)

    return lambda text: agent.run_sync(text, deps=Store()), [agent]


@way(STOCK, says(LEFT), answer=LEFT)
def pydantic_prompted_output(url):
    output = pydantic_ai.PromptedOutput(TypedDict("Left", {"left": int}))
    return pydantic_ai.Agent(shop.pydantic_model(url), tools=[stock], output_type=output), []


@way()
def pydantic_streamed_text(url):
    inner = pydantic_ai.Agent(shop.pydantic_model(url), tools=[stock])

    async def agent(text):
        async with inner.run_stream(text) as result:
            async for piece in result.stream_text(delta=True):
                yield piece

    return agent, [stock]


@way()
def pydantic_streamed_events(url):
    inner = pydantic_ai.Agent(shop.pydantic_model(url), tools=[stock])

    async def agent(text):
        async with inner.run_stream_events(text) as events:
            async for event in events:
                yield event

    return agent, [stock]


@way()
def pydantic_toolset_with_a_timeout_and_a_rich_return(url):
    toolset = FunctionToolset(timeout=5)

    class Query(pydantic.BaseModel):
        sku: str

    @toolset.tool_plain
    async def stock(query: Query) -> pydantic_ai.ToolReturn:
        RAN.append(query)
        return pydantic_ai.ToolReturn("3", metadata={"sku": query.sku})

    return pydantic_ai.Agent(shop.pydantic_model(url), toolsets=[toolset.filtered(lambda *_: True)]), []


@way()
def pydantic_tool_from_a_schema(url):
    schema = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}
    tools = [pydantic_ai.Tool.from_schema(stock, "stock", "Says how many are left.", schema)]
    return pydantic_ai.Agent(shop.pydantic_model(url), tools=tools), []


@way()
def pydantic_deferred_approval(url):
    tools = [pydantic_ai.Tool(stock, requires_approval=True)]
    inner = pydantic_ai.Agent(
        shop.pydantic_model(url), tools=tools, output_type=[str, pydantic_ai.DeferredToolRequests]
    )

    def agent(text):
        result = inner.run_sync(text)
        while not isinstance(result.output, str):
            granted = {call.tool_call_id: True for call in result.output.approvals}
            results = pydantic_ai.DeferredToolResults(approvals=granted)
            result = inner.run_sync(message_history=result.all_messages(), deferred_tool_results=results)
        return result

    return agent, tools


@way(delegating)
def pydantic_delegation(url):
    inner = pydantic_ai.Agent(shop.pydantic_model(url), tools=[stock])

    async def clerk(input: str) -> str:
        return (await inner.run(input)).output

    return pydantic_ai.Agent(shop.pydantic_model(url), tools=[clerk]), [
        replay.tool(clerk, effect="local"),
        inner,
    ]


# The OpenAI Agents SDK.


def clerk(url, **options):
    return agents.Agent("clerk", model=shop.agents_model(url), tools=[agents.function_tool(stock)], **options)


@way()
def agents_run_sync_over_chat_with_a_context(url):
    @agents.function_tool
    def stock(run: agents.RunContextWrapper[Store], sku: str) -> Report:
        RAN.append(run.context)
        return Report(left=3)

    model = agents.OpenAIChatCompletionsModel(
        "scripted", openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="test")
    )
    inner = agents.Agent("shop", model=model, tools=[stock])
    return lambda text: agents.Runner.run_sync(inner, text, context=Store()), [stock]


@way()
def agents_streamed_events(url):
    inner = clerk(url)

    async def agent(text):
        async for event in agents.Runner.run_streamed(inner, text).stream_events():
            yield event

    return agent, inner.tools


@way(STOCK, says(LEFT), answer=LEFT)
def agents_structured_output(url):
    return clerk(url, output_type=Report), []


@way(calls(("transfer_to_clerk", {})), STOCK, says(YES))
def agents_handoff_in_a_function(url):
    front = agents.Agent("front", model=shop.agents_model(url), handoffs=[agents.handoff(clerk(url))])
    return lambda text: agents.Runner.run(front, text, auto_previous_response_id=True), [front]


@way(delegating)
def agents_agent_as_a_tool(url):
    return agents.Agent(
        "front", model=shop.agents_model(url), tools=[clerk(url).as_tool("clerk", "Asks.")]
    ), []


@way()
def agents_session_and_guardrail(url):
    @agents.input_guardrail
    async def on_topic(context, agent, text):
        await asyncio.sleep(0.01)
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=False)

    inner = clerk(url, input_guardrails=[on_topic])

    async def agent(text):
        session = agents.SQLiteSession("one")
        try:
            return await agents.Runner.run(inner, text, session=session)
        finally:
            session.close()

    return agent, inner.tools


@way()
def agents_approval_and_a_tool_timeout(url):
    @agents.function_tool(needs_approval=True, timeout=5)
    async def stock(sku: str) -> str:
        RAN.append(sku)
        return json.dumps({"left": 3})

    inner = agents.Agent("shop", model=shop.agents_model(url), tools=[stock])

    async def agent(text):
        result = await agents.Runner.run(inner, text)
        while result.interruptions:
            state = result.to_state()
            for interruption in result.interruptions:
                state.approve(interruption)
            result = await agents.Runner.run(inner, state)
        return result

    return agent, [stock]

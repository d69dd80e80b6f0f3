"""Unchanged agents of each framework record and replay, through the real library and a scripted server."""

import json
import time
from typing import Annotated

import pytest

pytest.importorskip("agents")
pytest.importorskip("langchain")
pytest.importorskip("langchain_anthropic")
pytest.importorskip("pydantic_ai")

import agents
import anthropic
import pydantic
import pydantic_ai
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import InjectedState
from pydantic_ai.toolsets import FunctionToolset

import replay
from replay import faults
from replay.inprocess.tools.declare import resolve
from tests.support import framework_agents as shop
from tests.support.framework_agents import ANSWER, RAN, WELCOME
from tests.support.servers import calls, model_server, says

BUILDERS = [shop.tool_runner, shop.langgraph, shop.pydantic_ai, shop.agents_sdk]
ASKED = [("search", {"query": "lamp"}), ("check_stock", {"sku": "L1"})]


@pytest.fixture
def recorded(tmp_path):
    """Records `build(url)`, stops the server, and gives the scenario."""

    def record(build, script=shop.script, **fields):
        RAN.clear()
        with model_server(script) as server:
            agent, tools = build(server.url)
            fields = {"tools": tools, **({} if "turns" in fields else {"input": "Any lamps?"}), **fields}
            scenario = replay.Scenario(
                name="shop", agent=agent, cassette=tmp_path / "shop.cassette", **fields
            )
            result = scenario.run_sync(mode="record")
        assert result.success, result.trace
        assert RAN
        RAN.clear()
        return scenario

    return record


def replayed(scenario, **options):
    result = scenario.run_sync(**options)
    assert RAN == []
    assert result.trace._stragglers == ()
    return result


def called(result):
    return [(call.name, call.parameters) for call in result.trace.get_all_tool_calls() if call.listed]


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("build", BUILDERS)
def test_an_agent_replays_with_its_tool_objects(recorded, build, asynchronous):
    result = replayed(recorded(lambda url: build(url, asynchronous=asynchronous)))
    assert (result.answer, result.success) == (ANSWER, True)
    assert called(result) == ASKED


@pytest.mark.parametrize("build", BUILDERS)
def test_options_go_on_tool_objects_and_faults_reach_the_model(recorded, build):
    def with_options(url):
        agent, (search, check_stock) = build(url)
        return agent, [search, replay.tool(check_stock, effect="read", name="check_stock")]

    result = replayed(recorded(with_options), faults=[faults.returns("check_stock", "Sold out")])
    assert result.trace.get_tool_result("check_stock").effect == "read"
    assert "Sold out" in str(result.trace.model_calls[-1].request)


@pytest.mark.parametrize("build", BUILDERS[1:])
def test_an_agent_object_brings_its_tools_and_keeps_the_conversation(recorded, build):
    scenario = recorded(build, tools=(), turns=["Any lamps?", "Thanks"])
    for _ in range(2):
        result = replayed(scenario)
        assert result.answer == WELCOME
        assert called(result) == ASKED


def test_each_run_of_a_graph_with_a_checkpointer_starts_afresh(recorded):
    scenario = recorded(
        lambda url: shop.langgraph(url, checkpointer=InMemorySaver()), turns=["Any lamps?", "Thanks"]
    )
    assert [replayed(scenario).answer for _ in range(2)] == [WELCOME] * 2


@pytest.mark.parametrize("mode", ["values", "updates", "messages", ["updates", "custom"]])
@pytest.mark.parametrize("method", ["stream", "astream"])
def test_a_graphs_stream_is_drained_to_its_answer(recorded, method, mode):
    def build(url):
        graph, tools = shop.langgraph(url)
        return lambda text: getattr(graph, method)({"messages": [("user", text)]}, stream_mode=mode), tools

    assert replayed(recorded(build)).answer == ANSWER


@pytest.mark.parametrize("mode", ["updates", ["messages", "updates"]])
@pytest.mark.parametrize("option", [{"version": "v2"}, {"subgraphs": True}])
def test_so_is_a_stream_whose_items_say_where_they_come_from(recorded, option, mode):
    def build(url):
        graph, tools = shop.langgraph(url)
        return lambda text: graph.stream({"messages": [("user", text)]}, stream_mode=mode, **option), tools

    assert replayed(recorded(build)).answer == ANSWER


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_runner_is_an_agent(recorded, stream):
    def build(url):
        _, tools = shop.tool_runner(url)
        messages = [{"role": "user", "content": "Any lamps?"}]
        client = anthropic.Anthropic(base_url=url, api_key="test")
        runner = client.beta.messages.tool_runner(
            model="scripted", max_tokens=99, tools=tools, messages=messages, stream=stream
        )
        return runner, []

    result = replayed(recorded(build, turns=["Any lamps?", "Thanks"]))
    assert [turn.answer for turn in result.trace.turns] == [ANSWER, WELCOME]


STOCK = [calls(("stock", {"sku": "L1"})), says("Yes.")]


def injected_by_langchain():
    @tool
    def stock(
        sku: str,
        runtime: ToolRuntime,
        config: RunnableConfig,
        state: Annotated[dict, InjectedState],
        call_id: Annotated[str, InjectedToolCallId],
    ) -> str:
        """Says how many are left."""
        RAN.append(sku)
        return "3"

    return stock


class StockTool(BaseTool):
    name: str = "stock"
    description: str = "Says how many are left."

    def _run(self, sku: str, run_manager=None) -> str:
        RAN.append(sku)
        return "3"

    async def _arun(self, sku: str, run_manager=None) -> str:
        RAN.append(sku)
        return "3"


def structured_tool():
    def sync(sku: str) -> str:
        RAN.append(sku)
        return "3"

    async def later(sku: str) -> str:
        return sync(sku)

    return StructuredTool.from_function(sync, later, name="stock", description="Says how many are left.")


@pytest.mark.parametrize("method", ["invoke", "ainvoke"])
@pytest.mark.parametrize("make", [injected_by_langchain, StockTool, structured_tool])
def test_langchains_kinds_of_tool(recorded, make, method):
    def build(url):
        tools = [make()]
        graph = create_agent(shop.langchain_model(url), tools)
        return lambda text: getattr(graph, method)({"messages": [("user", text)]}), tools

    assert called(replayed(recorded(build, STOCK))) == [("stock", {"sku": "L1"})]


class Report(pydantic.BaseModel):
    left: int


def test_pydantic_ais_contexts_toolsets_and_structured_output(recorded):
    def build(url):
        toolset = FunctionToolset()
        agent = pydantic_ai.Agent(
            shop.pydantic_model(url), toolsets=[toolset.prefixed("shop")], output_type=Report
        )

        @agent.tool
        def stock(run: pydantic_ai.RunContext[None], sku: str) -> int:
            RAN.append(sku)
            return 3

        @toolset.tool_plain
        def hours() -> str:
            RAN.append("hours")
            return "9-5"

        return agent, []

    script = [calls(("stock", {"sku": "L1"}), ("shop_hours", {})), calls(("final_result", {"left": 3}))]
    result = replayed(recorded(build, script))
    assert called(result)[:2] == [("stock", {"sku": "L1"}), ("shop_hours", {})]
    assert json.loads(result.answer) == {"left": 3}


def test_pydantic_ais_retry_prompt_replays(recorded):
    def build(url):
        def stock(sku: str) -> int:
            RAN.append(sku)
            raise pydantic_ai.ModelRetry("Use capitals.")

        return pydantic_ai.Agent(shop.pydantic_model(url), tools=[stock]), [stock]

    assert replayed(recorded(build, STOCK)).answer == "Yes."


def test_the_agents_sdks_contexts_raw_tools_and_handoffs(recorded):
    def build(url):
        @agents.function_tool(name_override="stock")
        def count(run: agents.RunContextWrapper, sku: str) -> int:
            RAN.append(sku)
            return 3

        async def invoke(context, arguments):
            RAN.append(arguments)
            return "9-5"

        schema = {"type": "object", "properties": {"day": {"type": "string"}}}
        hours = agents.FunctionTool("hours", "Opening hours.", schema, invoke)
        clerk = agents.Agent("clerk", model=shop.agents_model(url), tools=[count, hours])
        return agents.Agent("front", model=shop.agents_model(url), handoffs=[clerk]), []

    script = [
        calls(("transfer_to_clerk", {})),
        calls(("stock", {"sku": "L1"}), ("hours", {"day": "Mon"})),
        says("Yes."),
    ]
    scenario = recorded(build, script)
    assert called(replayed(scenario))[-2:] == [("stock", {"sku": "L1"}), ("hours", {"day": "Mon"})]
    assert [item.info.name for item in resolve(scenario.agent)] == [
        "transfer_to_clerk",
        "stock",
        "hours",
    ]


def test_the_agents_sdk_queues_no_trace_for_upload(recorded):
    replayed(recorded(shop.agents_sdk))
    assert agents.tracing.processors.default_processor()._queue.empty()


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("framework", ["tool_runner", "langgraph", "pydantic_ai", "agents_sdk"])
def test_the_decorator_goes_on_either_side_of_a_frameworks(recorded, framework, inside):
    wrap = {
        "tool_runner": anthropic.beta_tool,
        "langgraph": tool,
        "pydantic_ai": pydantic_ai.Tool,
        "agents_sdk": agents.function_tool,
    }[framework]
    declare = replay.tool(effect="write")

    def stock(sku: str) -> str:
        """Says how many are left."""
        RAN.append(sku)
        return str(time.perf_counter_ns())

    tools = [wrap(declare(stock)) if inside else declare(wrap(stock))]

    def build(url):
        def agent(text):
            if framework == "langgraph":
                return create_agent(shop.langchain_model(url), tools).invoke({"messages": [("user", text)]})
            if framework == "pydantic_ai":
                return pydantic_ai.Agent(shop.pydantic_model(url), tools=tools).run(text)
            if framework == "agents_sdk":
                return agents.Runner.run(
                    agents.Agent("shop", model=shop.agents_model(url), tools=tools), text
                )
            messages = [{"role": "user", "content": text}]
            client = anthropic.Anthropic(base_url=url, api_key="test")
            return client.beta.messages.tool_runner(model="m", max_tokens=9, tools=tools, messages=messages)

        return agent, []

    result = replayed(recorded(build, STOCK))
    assert (result.answer, result.trace.get_tool_result("stock").effect) == ("Yes.", "write")

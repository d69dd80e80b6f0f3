"""MCP through each framework's own adapter, against a real server on stdio and on loopback."""

import contextlib

import pytest

pytest.importorskip("agents")
pytest.importorskip("langchain_anthropic")
pytest.importorskip("mcp")
pytest.importorskip("pydantic_ai")

import agents
import anthropic
import mcp
from anthropic.lib.tools.mcp import async_mcp_tool
from fastmcp.client.transports import StdioTransport
from langchain.agents import create_agent
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset

import replay
from replay import faults
from tests.support import framework_agents as shop
from tests.support import mcp_shop
from tests.support.servers import calls, model_server, says

pytestmark = pytest.mark.filterwarnings("ignore:Tool '.*' not found", "ignore:`langchain.mcp` is in beta")


def fastmcp_target(server):
    return server if isinstance(server, str) else StdioTransport(server.command, server.args)


def tool_runner(url, server):
    async def agent(prompt):
        async with mcp.Client(server) as client:
            tools = [async_mcp_tool(tool, client.session) for tool in (await client.list_tools()).tools]
            runner = anthropic.AsyncAnthropic(base_url=url, api_key="test").beta.messages.tool_runner(
                model="scripted", max_tokens=99, tools=tools, messages=[{"role": "user", "content": prompt}]
            )
            return await runner.until_done()

    return {"agent": agent}


def langchain(url, server):
    from langchain.mcp import MCPAdapter

    @contextlib.asynccontextmanager
    async def connected():
        async with MCPAdapter(fastmcp_target(server)) as adapter:
            yield create_agent(shop.langchain_model(url), await adapter.list_tools())

    return {"agent_factory": connected}


def pydantic_ai(url, server):
    toolset = MCPToolset(fastmcp_target(server), init_timeout=60)
    return {"agent": Agent(shop.pydantic_model(url), toolsets=[toolset])}


def agents_sdk(url, server):
    @contextlib.asynccontextmanager
    async def connected():
        if isinstance(server, str):
            kind, params = agents.mcp.MCPServerStreamableHttp, {"url": server}
        else:
            kind, params = agents.mcp.MCPServerStdio, {"command": server.command, "args": server.args}
        async with kind(params, client_session_timeout_seconds=60) as connection:
            yield agents.Agent("shop", model=shop.agents_model(url), mcp_servers=[connection])

    return {"agent_factory": connected}


def script(asked):
    return says("There are 3 left.") if asked.results else calls(("check_stock", {"sku": "L1"}))


def record(tmp_path, make, transport, **fields):
    """Gives the scenario, and the file in which a server would note that it ran."""
    log = tmp_path / "log"
    with model_server(script) as model, contextlib.ExitStack() as stack:
        server = mcp_shop.stdio(log)
        if transport == "http":
            app = mcp_shop.build(log.write_text).streamable_http_app
            server = stack.enter_context(mcp_shop.http_server(app)) + "/mcp"
        scenario = replay.Scenario(
            name="stock",
            input="Any left?",
            cassette=tmp_path / "stock.cassette",
            **make(model.url, server),
            **fields,
        )
        assert scenario.run_sync(mode="record").success
    assert log.read_text().count("check_stock") == 1
    log.unlink()
    return scenario, log


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("make", [tool_runner, langchain, pydantic_ai, agents_sdk])
def test_it_replays_and_takes_a_fault_with_no_server(tmp_path, make, transport):
    scenario, log = record(tmp_path, make, transport)
    clean = scenario.run_sync()
    assert (clean.answer, clean.success, clean.trace._stragglers) == ("There are 3 left.", True, ())
    assert [(call.name, call.effect) for call in clean.trace.get_all_tool_calls()] == [
        ("check_stock", "read")
    ]
    faulted = scenario.run_sync(faults=[faults.error("check_stock")], reaction="retry")
    assert [call.origin for call in faulted.trace.get_all_tool_calls()] == ["injected", "recorded"]
    assert faulted.success
    # A run that is stopped leaves a client that outlives it fit for the next.
    assert scenario.run_sync(faults=[faults.huge("check_stock")]).trace.stop
    assert scenario.run_sync().answer == clean.answer
    assert not log.exists()


@pytest.mark.slow
def test_fuzzing_finds_a_destructive_tool_that_nothing_guards(tmp_path):
    scenario, log = record(tmp_path, tool_runner, "http", limits={"model_calls": 15})
    report = scenario.fuzz(examples=0)
    (finding,) = [finding for finding in report.findings if finding.check == "approved_effects"]
    assert finding.trace.has_tool_call("refund")
    assert not log.exists()

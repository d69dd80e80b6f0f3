"""MCP through the real client, against a real server on stdio and on loopback."""

import asyncio
import json
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest

pytest.importorskip("mcp")

import mcp
from mcp import ClientSession, stdio_client
from mcp.client import streamable_http
from mcp.client.sse import sse_client

import replay
from replay import faults
from replay.cassette.store import load
from tests.support import mcp_shop
from tests.support.mcp_shop import VERSION_1, http_server, stdio

MCPError = mcp.McpError if VERSION_1 else mcp.MCPError
streamable_http_client = (
    getattr(streamable_http, "streamable_http_client", None) or streamable_http.streamablehttp_client
)


def connect_to(server, read_timeout_seconds=None):
    """The way to a command, a URL or a server in this process that each version documents."""
    if VERSION_1 and isinstance(server, mcp_shop.MCPServer):
        from mcp.shared.memory import create_connected_server_and_client_session

        limit = read_timeout_seconds and timedelta(seconds=read_timeout_seconds)
        return create_connected_server_and_client_session(server._mcp_server, limit)
    if isinstance(server, mcp.StdioServerParameters):
        server = stdio_client(server)
    elif VERSION_1:
        server = streamable_http_client(server)
    return (
        session_over(server) if VERSION_1 else mcp.Client(server, read_timeout_seconds=read_timeout_seconds)
    )


def sent(result):
    return result.model_dump(by_alias=True)


def parsed(output):
    """Where a server indents its JSON, the text is the tool's value."""
    return json.loads(output) if str(output).startswith("{\n") else output


@asynccontextmanager
async def session_over(transport, **options):
    async with transport as (read, write, *_), ClientSession(read, write, **options) as session:
        await session.initialize()
        yield session


async def shop(connection):
    async with connection as client:
        results = [
            await client.call_tool("check_stock", {"sku": "L1"}),
            await client.list_tools(),
            await client.call_tool("search", {"query": "lamp"}),
            await client.call_tool("create_ticket", {"title": "Broken"}),
            await client.call_tool("refund", {"order": "O1"}),
            await client.call_tool("photo"),
            await client.call_tool("check_stock", {"sku": "?"}),
            await client.read_resource("shop://hours"),
            await client.get_prompt("greet", {"name": "Ada"}),
        ]
        with pytest.raises(MCPError) as missing:
            await client.read_resource("shop://nothing")
    return [*(result.model_dump() for result in results), missing.value.error]


def assert_shop_trace(trace, path):
    found = trace.get_all_tool_calls()
    assert [(call.name, call.effect, parsed(call.output)) for call in found[:4]] == [
        ("check_stock", "read", {"sku": "L1", "left": 3}),
        ("search", None, ["lamp 1", "lamp 2"]),
        ("create_ticket", "write", "T-1"),
        ("refund", "dangerous", 19),
    ]
    assert [call.name for call in found[4:]] == ["photo", "check_stock"]
    assert "check_stock" in str(found[5].error)
    assert {call.origin for call in found} == {"recorded"}
    assert not [entry for entry in load(path).entries if entry.site.name == "http"]


@pytest.mark.parametrize("connect", [connect_to, lambda server: session_over(stdio_client(server))])
def test_stdio_replays_with_no_process(tmp_path, connect):
    path, log = tmp_path / "mcp.cassette", tmp_path / "log"
    with replay.use(path, mode="record"):
        live = asyncio.run(shop(connect(stdio(log))))
    assert log.read_text().count("check_stock") == 2
    log.unlink()
    built_before_the_run = connect(stdio(log))
    with replay.use(path) as trace:
        assert asyncio.run(shop(built_before_the_run)) == live
    assert not log.exists()
    assert_shop_trace(trace, path)


@pytest.mark.parametrize(
    ("app", "connect"),
    [
        ("streamable_http_app", lambda url: connect_to(f"{url}/mcp")),
        ("streamable_http_app", lambda url: session_over(streamable_http_client(f"{url}/mcp"))),
        ("sse_app", lambda url: session_over(sse_client(f"{url}/sse"))),
    ],
)
def test_http_replays_with_the_server_stopped(tmp_path, app, connect):
    path = tmp_path / "mcp.cassette"
    with http_server(getattr(mcp_shop.build(print), app)) as url, replay.use(path, mode="record"):
        live = asyncio.run(shop(connect(url)))
    with replay.use(path) as trace:
        assert asyncio.run(shop(connect(url))) == live
    assert_shop_trace(trace, path)


async def test_extend_shakes_hands_before_its_first_live_call(tmp_path):
    path, notes = tmp_path / "mcp.cassette", []

    async def agent(url, *skus):
        async with session_over(streamable_http_client(f"{url}/mcp")) as session:
            return [
                sent(await session.call_tool("check_stock", {"sku": sku}))["structuredContent"]
                for sku in skus
            ]

    with http_server(mcp_shop.build(notes.append).streamable_http_app) as url:
        with replay.use(path, mode="record"):
            await agent(url, "A")
        with replay.use(path, mode="extend"):
            await agent(url, "A", "B")
    assert notes == ["check_stock"] * 2
    with replay.use(path):
        assert await agent(url, "A", "B") == [{"sku": "A", "left": 3}, {"sku": "B", "left": 3}]


@pytest.fixture
def stock(tmp_path):
    """Runs one recorded call again, on a server in this process."""
    notes = []
    server = mcp_shop.build(notes.append)

    async def agent(sku, options):
        async with connect_to(server, **options) as client:
            try:
                return await client.call_tool("check_stock", {"sku": sku})
            except MCPError as error:
                return error

    def run(*injected, sku="L1", tools=(), mode="replay", **options):
        with replay.use(tmp_path / "stock.cassette", mode=mode, faults=injected, tools=tools) as trace:
            result = asyncio.run(agent(sku, options))
        assert notes == ["check_stock"]
        return result, trace

    run(mode="record")
    return run


def test_an_error_arrives_as_an_error_result(stock):
    result, trace = stock(faults.raises("check_stock", KeyError("down")))
    assert sent(result)["isError"]
    assert "down" in result.content[0].text
    assert trace.get_tool_result("check_stock").origin == "injected"


def test_an_injected_value_is_wrapped_as_the_server_would(stock):
    result, _ = stock(faults.returns("check_stock", {"sku": "L1", "left": 0}))
    assert (sent(result)["isError"], sent(result)["structuredContent"]) == (False, {"sku": "L1", "left": 0})
    assert '"left":0' in result.content[0].text


def test_a_value_outside_the_output_schema_is_an_error_result(stock):
    assert sent(stock(faults.returns("check_stock", {"left": "many"}))[0])["isError"]


def test_a_huge_result(stock):
    assert len(stock(faults.huge("check_stock"))[0].content[0].text) > 1_000_000


@pytest.mark.parametrize("fault", [faults.hang, faults.timeout, faults.lost_reply])
def test_the_clients_deadline_ends_a_wait(stock, fault):
    error, _ = stock(fault("check_stock"), read_timeout_seconds=600)
    assert "timed out" in error.error.message.lower()


def test_other_arguments_diverge(stock):
    with pytest.raises(replay.Divergence, match="L2"):
        stock(sku="L2")


def test_options_are_overridden_by_name(stock):
    _, trace = stock(tools=[replay.tool("check_stock", effect="write", ignore_args=[])])
    assert trace.get_tool_result("check_stock").effect == "write"


def shape_of(error):
    if isinstance(error, BaseExceptionGroup):
        return [shape_of(member) for member in error.exceptions]
    return type(error), str(error)


async def lose_the_server(connection, tool):
    """All that a client meets: in that call, in the next, and on leaving."""
    met = []
    try:
        async with connection as client:
            for name in (tool, "search"):
                try:
                    await asyncio.wait_for(client.call_tool(name, {"query": "lamp"}), 1)
                    met.append("a result")
                except Exception as error:
                    met.append(shape_of(error))
                await asyncio.sleep(0.1)
    except Exception as error:
        met.append(shape_of(error))
    return met


@pytest.mark.parametrize("transport", ["stdio", "streamable_http_app"])
def test_an_injected_exit_is_what_the_client_meets_at_a_real_one(tmp_path, transport):
    with mcp_shop.mortal(transport, tmp_path / "log") as server:
        scenario = replay.Scenario(
            name="exit",
            agent=lambda _: lose_the_server(connect_to(server), "search"),
            input="Go",
            cassette=tmp_path / "exit.cassette",
        )
        assert scenario.run_sync(mode="record").trace.turns[0].returned == ["a result"] * 2
        real = asyncio.run(lose_the_server(connect_to(server), "leave"))
    injected = scenario.run_sync(faults=[faults.server_exits("search")]).trace.turns[0].returned
    assert injected == real
    assert "a result" not in real


@pytest.mark.parametrize("reconnects", [False, True])
def test_a_default_fuzz_finds_an_agent_that_does_not_survive_its_server(tmp_path, monkeypatch, reconnects):
    monkeypatch.chdir(tmp_path)

    async def look_up():
        async with asyncio.timeout(60), connect_to(f"{url}/mcp") as client:
            return str((await client.call_tool("check_stock", {"sku": "L1"})).content[0].text)[:100]

    async def agent(_question):
        try:
            return await look_up()
        except Exception:
            if not reconnects:
                raise
            return await look_up()

    scenario = replay.Scenario(name="stock", agent=agent, input="Go", cassette=tmp_path / "stock.cassette")
    with http_server(mcp_shop.build(lambda _: None).streamable_http_app) as url:
        scenario.run_sync(mode="record")
    records = scenario.fuzz(examples=0).harness.records
    outcomes = {record.faults[0]: record.outcome for record in records if len(record.faults) == 1}
    wanted = "held" if reconnects else "failed"
    assert [outcomes[f"{name}:check_stock#1"] for name in ("server_exits", "connection_lost")] == [wanted] * 2

"""Tools behind `replay mcp`, and behind `{mcp:URL}`."""

import json
import subprocess
import sys

import pytest

import replay
from tests.process.agents import shop
from tests.support.commands import AGENTS, ANSWER, PYTHON, mcp, plain, scenario, script
from tests.support.servers import Response, Server, calls, says


@pytest.fixture
def log(tmp_path):
    return tmp_path / "methods.txt"


@pytest.fixture
def command(log):
    return plain(env={"MCP": mcp(*PYTHON, AGENTS / "shop.py", log)})


def over_http(request):
    """The same server, with a session and with replies as event streams."""
    message = request.json
    if message["method"] != "initialize" and request.headers.get("mcp-session-id") != "s1":
        return Response("No session.", 400)
    if "id" not in message:
        return Response(status=202)
    reply = json.dumps({"jsonrpc": "2.0", "id": message["id"], **shop.answer(message)})
    headers = {"content-type": "text/event-stream", "mcp-session-id": "s1"}
    return Response([f"event: message\r\ndata: {reply}\r", "\n\r\n"], headers=headers)


def test_a_tool_is_recorded_replayed_and_faulted_and_a_replay_starts_no_server(record, command, log):
    record(scenario(command))
    assert log.read_text().split() == ["initialize", "notifications/initialized", "tools/list", "tools/call"]
    log.unlink()
    result = scenario(command).run_sync()
    (call,) = result.trace.get_all_tool_calls()
    assert (call.site, call.origin, call.output, call.effect) == (
        "shop__check_stock#1",
        "recorded",
        "4",
        "read",
    )
    assert result.notes == ("Tools recorded behind replay mcp: shop__check_stock.",)
    faulted = scenario(command).run_sync(faults=["error:shop__check_stock#1"], reaction="retry")
    (told,) = faulted.trace.model_calls[1].request.messages[-1].tool_results
    assert told.is_error
    assert [call.origin for call in faulted.trace.get_all_tool_calls()] == ["injected", "recorded"]
    assert not log.exists()


def test_a_protocol_error_replays_and_extend_starts_the_server_only_for_a_new_call(
    record, command, log, monkeypatch
):
    def echo(asked):
        return (
            says(asked.results[-1]) if asked.results else calls(("shop__check_stock", {"sku": asked.prompt}))
        )

    record(scenario(command, input="bad"), echo)
    assert scenario(command, input="bad").run_sync().answer == "No such sku."
    log.unlink()
    assert record(scenario(command, input="A1"), echo, mode="extend").result.answer == "4"
    assert log.read_text().split() == ["initialize", "notifications/initialized", "tools/call"]


@pytest.mark.parametrize("arguments", [["A1"], "A1", 7])
def test_arguments_that_are_no_object_are_refused_as_a_server_refuses_them(record, command, log, arguments):
    def echo(asked):
        return says(asked.results[-1]) if asked.results else calls(("shop__check_stock", arguments))

    record(scenario(command), echo)
    assert "tools/call" not in log.read_text()
    assert scenario(command).run_sync().answer == "Invalid params: arguments must be an object"


def test_a_write_needs_leave_on_the_command_line(project, log, monkeypatch):
    project.script["agent"] = lambda asked: says("Done.") if asked.results else calls(("shop__order", {}))
    monkeypatch.setenv("MCP", mcp(*PYTHON, AGENTS / "shop.py", log))
    words = ["--name", "order", "--", *PYTHON, AGENTS / "plain.py", "Order one."]
    assert "--allow-writes" in project.record(*words, status=2)
    assert "tools/call" not in log.read_text()


def test_a_server_that_cannot_start_is_no_failure_of_the_agents(record):
    with pytest.raises(replay.UsageError, match="The MCP server 'no-such-server' can't be started"):
        record(scenario(plain(env={"MCP": mcp("no-such-server")})))


@pytest.mark.parametrize("client", ["http", "stdio"])
def test_a_server_at_a_url_is_recorded_for_either_kind_of_client(record, client):
    with Server(over_http) as server:
        relay = [sys.executable, "-m", "replay", "mcp", "--header", "Authorization: Bearer shop-pass"]
        given = f"{{mcp:{server.url}/mcp}}" if client == "http" else json.dumps([*relay, f"{server.url}/mcp"])
        stock = scenario(plain(env={"MCP": given}), tools=[replay.tool("check_stock", effect="write")])
        record(stock)
    assert [request.headers["authorization"] for request in server.requests] == ["Bearer shop-pass"] * 4
    result = stock.run_sync()
    assert result.answer == ANSWER
    assert [(call.origin, call.effect) for call in result.trace.get_all_tool_calls()] == [
        ("recorded", "write")
    ]


def test_outside_a_run_it_is_the_server(log):
    asked = json.dumps(
        {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "x"}}
    )
    with Server(over_http) as server:
        for words in ([*PYTHON, AGENTS / "shop.py", log], [server.url]):
            done = subprocess.run(json.loads(mcp(*words)), input=asked + "\n", capture_output=True, text=True)
            assert json.loads(done.stdout)["result"]["serverInfo"]["name"] == "shop"


def test_options_for_a_tool_that_no_server_has_are_pointed_out(record):
    with pytest.warns(replay.ReplayWarning, match="options for check_stock, but no server"):
        record(scenario(plain(), tools=[replay.tool("check_stock", effect="write")]))


def test_a_server_that_exits_closes_its_pipe(record, log):
    source = (
        "box = Mcp(os.environ['MCP']); box.tools(); ask([{'role': 'user', 'content': 'Hi'}], box.tools())\n"
    )
    source += "call = {'id': 1, 'method': 'tools/call', 'params': {'name': 'order', 'arguments': {}}}\n"
    source += "print(len(box.send(call)) > 0 or box.server.wait())"
    order = scenario(script(source, env={"MCP": mcp(*PYTHON, AGENTS / "shop.py", log)}))
    assert record(order, [calls(("shop__order", {}))]).result.answer == "True"
    assert order.run_sync(faults=["server_exits:shop__order#1"]).answer == "0"

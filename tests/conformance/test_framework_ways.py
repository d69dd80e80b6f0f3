"""Agents written in the many ways that each framework allows record, replay and take faults unchanged."""

import pytest

pytest.importorskip("agents")
pytest.importorskip("langchain_openai")
pytest.importorskip("pydantic_ai")

import agents

import replay
from replay import faults
from tests.support import framework_agents as shop
from tests.support.framework_agents import RAN
from tests.support.framework_ways import WAYS
from tests.support.servers import model_server, says

pytestmark = pytest.mark.filterwarnings("ignore:Tool '.*' not found", "ignore:The 'config' parameter")


@pytest.fixture
def recorded(tmp_path):
    def record(build, script, answer):
        RAN.clear()
        with model_server(script) as server:
            agent, tools = build(server.url)
            scenario = replay.Scenario(
                name="way", agent=agent, tools=tools, input="Any lamps?", cassette=tmp_path / "way.cassette"
            )
            assert scenario.run_sync(mode="record").answer == answer
        assert RAN
        RAN.clear()
        return scenario

    yield record
    assert RAN == []


@pytest.mark.parametrize("way", WAYS)
def test_it_replays_and_takes_faults(recorded, way):
    scenario = recorded(*WAYS[way])
    clean = scenario.run_sync()
    assert (clean.answer, clean.success, clean.trace._stragglers) == (WAYS[way][2], True, ())
    # Any other would keep the scenario from being fuzzed.
    assert {call.name for call in clean.trace.get_all_tool_calls()} <= set(clean.trace._tools)

    assert scenario.run_sync(faults=[faults.overloaded("model#2")]).answer == clean.answer
    broken = scenario.run_sync(faults=[faults.error("stock")])
    assert broken.trace.has_tool_call("stock") and broken.trace.faults == ("error:stock#1",)
    # The model asks again, under an id that the recording has not seen.
    again = scenario.run_sync(faults=[faults.unknown_tool("model#1")], reaction="follow")
    assert again.verdicts["no_crash"] == again.verdicts["valid_requests"] == "pass", again.trace


def test_a_result_that_holds_the_models_id_gets_that_of_the_call_that_it_answers(recorded):
    scenario = recorded(*WAYS["langgraph_tool_returns_a_command"])
    result = scenario.run_sync(faults=[faults.extra_calls("model#1")], reaction="follow")
    found = result.trace.get_all_tool_calls()
    assert len(found) > 1
    assert [call.output.update["messages"][0].tool_call_id for call in found] == [
        call.use.id for call in found
    ]
    assert result.verdicts["no_crash"] == "pass"


def test_langchains_own_bookkeeping_tool_runs_and_takes_no_faults(recorded):
    trace = recorded(*WAYS["langchain_middleware"]).run_sync().trace
    assert [(call.name, call.listed) for call in trace.get_all_tool_calls()] == [
        ("write_todos", False),
        ("stock", True),
    ]


def test_a_finding_never_points_at_the_code_that_ran_the_scenario(recorded):
    scenario = recorded(*WAYS["pydantic_tool_from_a_schema"])
    stop = scenario.run_sync(faults=[faults.huge("stock")]).trace.stop
    assert (stop.reason, stop.place) == ("tokens", None)


def test_options_of_a_tool_hold_beside_the_agent_that_has_it(recorded):
    def build(url):
        graph, (_, check_stock) = shop.langgraph(url)
        tools = [graph, replay.tool(check_stock, effect="write")]
        return lambda text: graph.invoke({"messages": [("user", text)]}), tools

    trace = recorded(build, shop.script, shop.ANSWER).run_sync().trace
    assert [(call.name, call.effect, call.origin) for call in trace.get_all_tool_calls()] == [
        ("search", None, "recorded"),
        ("check_stock", "write", "recorded"),
    ]


def note(*given):
    RAN.append(given)
    return "Done."


class Editor:
    def create_file(self, operation):
        return note(operation)

    def update_file(self, operation):
        return note(operation)

    def delete_file(self, operation):
        return note(operation)


LIST = {"type": "exec", "command": ["ls"], "env": {}}
DELETE = {"type": "delete_file", "path": "a.txt"}


@pytest.mark.parametrize(
    ("tool", "item", "parameters"),
    [
        (
            agents.ShellTool(lambda request: note(request)),
            {"type": "shell_call", "action": {"commands": ["ls"]}},
            {"commands": ["ls"]},
        ),
        (
            agents.LocalShellTool(lambda request: note(request)),
            {"type": "local_shell_call", "action": LIST},
            LIST,
        ),
        (agents.ApplyPatchTool(Editor()), {"type": "apply_patch_call", "operation": DELETE}, DELETE),
        (
            agents.CustomTool("sql", "Runs a query.", lambda run, text: note(text)),
            {"type": "custom_tool_call", "name": "sql", "input": "SELECT 1"},
            {"input": "SELECT 1"},
        ),
    ],
    ids=["shell", "local_shell", "apply_patch", "custom"],
)
def test_the_agents_sdks_tools_that_are_no_functions_do_not_run_in_replay(recorded, tool, item, parameters):
    def script(asked):
        if len(asked.history) > 1:
            return says("Done.")
        output = [{**item, "id": "item_1", "call_id": "call_1", "status": "completed"}]
        return {"id": "resp_1", "object": "response", "status": "completed", "model": "m", "output": output}

    def build(url):
        return agents.Agent("coder", model=shop.agents_model(url), tools=[tool]), []

    (call,) = recorded(build, script, "Done.").run_sync().trace.get_all_tool_calls()
    assert (call.name, call.parameters, call.origin) == (tool.name, parameters, "recorded")

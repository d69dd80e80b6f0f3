"""Holds docs/hardening.md: what each framework does by default, and that its lines harden it."""

import functools
import re
from pathlib import Path

import pytest

pytest.importorskip("agents")
pytest.importorskip("langchain_anthropic")
pytest.importorskip("pydantic_ai")

import replay
from replay import faults
from tests.support import framework_agents as shop
from tests.support import framework_hardened as hardened
from tests.support.corpus import ROOT
from tests.support.servers import model_server

pytestmark = pytest.mark.filterwarnings("ignore:Tool '.*' not found", "ignore:This run is about to")

PAGE = (ROOT / "docs/hardening.md").read_text(encoding="utf-8")
COLUMNS = ("tool_runner", "langgraph", "pydantic_ai", "agents_sdk")
ROWS = {
    "A tool raises": faults.error("search"),
    "An unknown tool": faults.unknown_tool("model"),
    "An endless loop": faults.loop("model"),
    "A huge result": faults.huge("search"),
    "A tool hangs": faults.hang("search"),
    "The model never answers": faults.timeout("model", times=None),
    "Arguments are cut off": faults.cut_arguments("model"),
    "The answer is cut off": faults.cut_answer("model#3"),
    "An empty reply": faults.empty_reply("model#3"),
    "A reply is not JSON": faults.malformed("model"),
}


@pytest.fixture(scope="module")
def scenario_of(tmp_path_factory):
    @functools.cache
    def record(build):
        with model_server(shop.script) as server:
            agent, tools = build(server.url)
            cassette = tmp_path_factory.mktemp("table") / "shop.cassette"
            scenario = replay.Scenario(
                name="shop", agent=agent, tools=tools, input="Any lamps?", cassette=cassette
            )
            assert scenario.run_sync(mode="record").answer == shop.ANSWER
        return scenario

    return record


def cell(row, column):
    (line,) = [line for line in PAGE.splitlines() if line.startswith(f"| {row} |")]
    return line.split("|")[2 + COLUMNS.index(column)]


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("row", ROWS)
def test_a_cell_says_what_happens(scenario_of, row, column):
    text = cell(row, column)
    result = scenario_of(getattr(shop, column)).run_sync(faults=[ROWS[row]])
    failed = [check for check, verdict in result.verdicts.items() if verdict == "fail"]
    assert re.findall(r"\*\*`(\w+)`\*\*", text) == failed

    error, model_calls = result.trace.turns[0].error, result.trace.model_calls
    named = re.findall(r"[Rr]aises `(\w+)`", text)
    if "its exception" in text:
        assert repr(error) == repr(result.trace.get_tool_result("search").error)
    else:
        assert named == ([type(error).__name__] if error else [])
    if count := re.search(r"after (\d+) requests", text):
        assert len(model_calls) == int(count[1])
    if "Tells the model" in text:
        assert re.search("unavailable|error occurred|searhc", str(model_calls[1].request))


@pytest.mark.slow
@pytest.mark.parametrize("column", COLUMNS)
def test_the_hardened_agent_gets_no_finding(scenario_of, column, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scenario = scenario_of(getattr(hardened, column))
    shop.RAN.clear()
    report = scenario.fuzz(examples=0)
    assert report.ok, str(report)
    assert report.runs > 100
    assert shop.RAN == []


def test_the_pages_lines_are_those_of_the_hardened_agents():
    source = re.sub(r"\s", "", Path(hardened.__file__).read_text(encoding="utf-8"))
    source = re.sub(r"shop\.\w+_model\(url\)", "model", source)
    blocks = re.findall(r"```python fragment\n(.*?)```", PAGE.partition("## The mends")[2], re.DOTALL)
    lines = [re.sub(r"\s", "", line) for block in blocks[:5] for line in block.splitlines()]
    assert len(lines) > 40
    assert [line for line in lines if line not in source] == []

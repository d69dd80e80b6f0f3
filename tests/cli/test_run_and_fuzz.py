"""`replay run` and `replay fuzz`, their reports and their exit status."""

import json
import re
import shlex
from xml.etree import ElementTree

import pytest

from tests.support.projects import ANSWER, SCENARIOS, TICKET

HELLO = SCENARIOS.replace("Any L1 left?", "Hello.")


def findings(project, *arguments, status=1):
    project.replay("fuzz", "--examples", 0, "--json", "-", *arguments, status=status)
    return json.loads(project.stdout)["entries"][0]["fuzz"]["findings"]


def test_a_run_needs_no_key_and_runs_no_tool(project):
    project.record()
    assert "1 passed. 3 calls replayed" in project.replay("run")
    assert ANSWER in project.replay("run", "scenarios/shop.py", "-v")
    assert project.ran == ["check_stock"]


def test_a_divergence_says_what_changed_and_how_to_record(project):
    project.record()
    project.edit("agent.py", "lamps", "chairs")
    for command in ("run", "fuzz"):
        said = project.replay(command, status=1)
        assert "You sell chairs." in said
        assert "replay record scenarios/shop.py --scenario stock" in said


def test_one_scenarios_error_does_not_stop_the_others(project):
    project.record()
    project.write("scenarios/more.py", SCENARIOS.replace('"stock"', '"new"'))
    for command in (["run"], ["fuzz", "--examples", 0, "--scenario", "new"]):
        assert "Record it: replay record scenarios/more.py --scenario new" in project.replay(
            *command, status=2
        )
    assert "PASSED stock" in project.replay("run", status=2)


def test_a_fault_by_hand(project):
    project.record()
    said = project.replay("run", "--fault", "timeout:check_stock", status=1)
    assert "FAIL no_crash" in said
    assert re.search(r"At: agent\.py:\d+ in _result", said)
    said = project.replay("run", "--fault", "empty:check_stock,times=all", "--reaction", "retry")
    assert "I could not finish." in said


def test_the_mode_of_the_environment_holds_for_run(project, monkeypatch):
    monkeypatch.setenv("REPLAY_MODE", "record")
    with project.live():
        project.replay("run")
    assert len(project.asked) == 2


def test_from_a_finding_to_its_fix(project):
    project.record()
    (found,) = [item for item in findings(project) if item["faults"] == ["timeout:check_stock#1"]]
    again = shlex.split(found["command"])[1:]
    assert "TimeoutError" in project.replay(*again, status=1)
    assert f"Did you mean {found['id']!r}" in project.replay("run", "--finding", found["id"][:-1], status=2)
    project.edit("agent.py", "    output = json.dumps(FUNCTIONS[use.name](**use.input))\n", FIX)
    assert "no longer occurs" in project.replay(*again)
    assert found["id"] not in [item["id"] for item in findings(project)]


FIX = """\
    try:
        output = json.dumps(FUNCTIONS[use.name](**use.input))
    except Exception as error:
        output = repr(error)
"""


def test_known_findings_fail_nothing_and_are_shown_where_nothing_is_saved(project):
    project.write("scenarios/shop.py", HELLO)
    project.write("pyproject.toml", '[tool.replay]\nfindings = "first"')
    project.record()
    ids = [item["id"] for item in findings(project)]
    project.write("pyproject.toml", "[tool.replay]\nexamples = 0")
    assert "it is fixed, or the id is mistyped" in project.replay("run", "--finding", "x-000000", status=2)
    assert ids[0] in project.replay("run", "--finding", ids[0], status=1)
    project.edit("scenarios/shop.py", "tools=TOOLS", f"tools=TOOLS, known={[*ids, 'no_hang-000000']}")
    said = project.replay("fuzz", "--examples", 0)
    assert f"{ids[0]} (known)" in said
    assert "no_hang-000000" in said


def test_every_report_of_a_fuzz(project):
    project.write("scenarios/shop.py", HELLO)
    project.edit("agent.py", "    client =", "    print('chatter')\n    client =")
    project.record()
    files = ["--junit", "out/j.xml", "--markdown", "out/s.md", "--html", "out/r.html"]
    ids = [item["id"] for item in findings(project, *files)]
    assert json.loads(project.stdout)["exit_code"] == 1
    cases = ElementTree.parse(project.root / "out/j.xml").iter("testcase")
    assert set(ids) <= {case.get("name") for case in cases if case.find("failure") is not None}
    assert all(id in project.read(file) for id in ids for file in ("out/s.md", "out/r.html"))
    project.replay("run", "--json", "-")
    assert json.loads(project.stdout)["totals"]["passed"] == 1


def test_an_agent_that_is_not_deterministic_is_not_judged(project):
    project.edit("scenarios/shop.py", "agent.run_agent", "agent.Chat()")
    project.record()
    assert "agent_factory=" in project.replay("fuzz", status=3)
    assert "agent_factory=" in project.record("--branches", status=3)
    assert project.asked == []


def test_an_input_that_is_drawn_borrows_another_scenarios_cassette(project):
    drawn = """
from hypothesis import strategies as st
any_text = replay.Scenario(
    name="drawn", agent=agent.run_agent, input=st.text("ab", min_size=1), tools=TOOLS,
    cassette="cassettes/stock.cassette",
)
"""
    project.write("scenarios/shop.py", SCENARIOS + drawn)
    for options in ([], ["--all"]):
        project.record(*options)
        assert [asked.prompt for asked in project.asked] == ["Any L1 left?"] * 2
    assert "2 passed" in project.replay("run")


def test_ctrl_c_keeps_what_was_found(project):
    project.write("scenarios/shop.py", SCENARIOS + TICKET.replace("It broke.", "Hello."))
    project.record()
    interrupt = (
        "RUNS = []\ndef run_agent(question, history=None):\n    import signal\n    RUNS.append(1)\n"
        "    if len(RUNS) == 20:\n        signal.raise_signal(signal.SIGINT)\n"
    )
    project.edit("agent.py", "def run_agent(question, history=None):\n", interrupt)
    assert "Interrupted" in project.replay("fuzz", "--json", "r.json", status=1)
    (entry,) = json.loads(project.read("r.json"))["entries"]
    assert entry["fuzz"]["interrupted"]
    assert entry["fuzz"]["findings"]
    project.edit("agent.py", "== 20", "== 2")
    assert "PASSED stock" in project.replay("run", status=130)


@pytest.mark.parametrize("suffix", ["py", "yaml"])
def test_a_regression_set_gives_one_summary(project, suffix):
    rows = [
        {"input": "Any L1 left?", "expect_tools": ["check_stock"]},
        {"input": "Hi", "expect_tools": ["x"]},
    ]
    project.write("scenarios/set.yaml", json.dumps(rows))
    made = {
        "py": f"[replay.Scenario(name=row['input'], agent=agent.run_agent, **row) for row in {rows}]",
        "yaml": "replay.Scenario.table('set.yaml', agent=agent.run_agent)",
    }
    project.write("scenarios/shop.py", f"import replay, agent\nrows = {made[suffix]}")
    project.record(status=1)
    said = project.replay("run", status=1)
    assert "Expected x; the agent called no tool." in said
    assert "1 passed, 1 failed." in said

"""What tested nothing, or failed only mildly, says so in the exit status and in every report."""

import json
from pathlib import Path
from xml.etree import ElementTree

import openai
import pytest

from replay import faults
from replay import report as reports
from tests.fuzz.small import Careful
from tests.quality import cases, plain
from tests.support.projects import SCENARIOS
from tests.support.servers import model_server, says

FILES = {"--json": "r.json", "--junit": "r.xml", "--markdown": "r.md", "--html": "r.html"}
CAREFUL = """
def _result(use):
    try:
        output = json.dumps(FUNCTIONS[use.name](**use.input))
    except TimeoutError:
        {}
    return {{"type": "tool_result", "tool_use_id": use.id, "content": output}}
"""


@pytest.fixture
def unrecorded():
    """A line that calls a service which no recording holds."""
    reached = []
    with model_server(reached.append) as server:
        yield f"import httpx; httpx.post('{server.url}/backup', json={{}})"
    assert not reached


@pytest.fixture(autouse=True)
def few_faults():
    with cases.only({"timeout", "hang"}):
        yield


def on_timeout(project, line):
    project.write("agent.py", project.read("agent.py") + CAREFUL.format(line))


def every_report(project, *arguments, status):
    said = project.replay(*arguments, *(part for pair in FILES.items() for part in pair), status=status)
    document = json.loads(project.read("r.json"))
    assert document["exit_code"] == status
    return document["entries"][0], [
        " ".join(text.split()) for text in (said, *map(project.read, FILES.values()))
    ]


def junit(project):
    root = ElementTree.parse(project.root / "r.xml")
    return {case.get("name").partition("-")[0]: case[0].tag for case in root.iter("testcase")}


def test_a_run_stopped_at_an_unrecorded_call_is_not_judged(project, unrecorded):
    on_timeout(project, unrecorded)
    project.record()
    entry, texts = every_report(project, "run", "--fault", "timeout:check_stock", status=3)
    assert entry["status"] == "unjudged" and "/backup" in entry["doubts"][0]
    assert all("Not judged" in text or "unjudged" in text for text in texts) and junit(project) == {
        "run": "error"
    }
    entry, texts = every_report(project, "fuzz", "--examples", 0, "--fail-on", "defect", status=3)
    assert entry["message"].endswith("runs could not be judged") and all(entry["message"] in t for t in texts)


def test_in_python_it_is_no_success(tmp_path, unrecorded):
    class Fetching(Careful):
        def call(self, use):
            try:
                return super().call(use)
            except TimeoutError:
                exec(unrecorded)

    scenario = plain.recorded(Fetching, tmp_path, Careful.script, tools=Careful.tools)
    result = scenario.run_sync(faults=[faults.timeout("lookup")])
    assert not result.success and "fail" not in result.verdicts.values()
    assert "not judged" in repr(result) and str(result).count("/backup") < 4


def test_a_model_that_was_not_heard_is_no_success(tmp_path):
    result = plain.recorded(Careful, tmp_path, Careful.script, tools=Careful.tools).run_sync()
    assert result.success
    result.trace.harness.unheard.append("A model was called past every hook.")
    assert not result.success and "past every hook" in repr(result)
    for given in (result, result.trace):
        entry = reports.of_run("shop", given)
        assert reports.exit_code([entry]) == 3 and "past every hook" in reports.text(entry)


def test_a_sweep_that_is_cut_short_counts_and_shows_what_was_not_tried(project):
    project.record()
    entry, texts = every_report(project, "fuzz", "--seconds", 1e-6, status=3)
    covered, grid = entry["fuzz"]["coverage"], entry["fuzz"]["grid"]
    assert 0 == covered["faults_fired"] < covered["untried_runs"] == covered["faults_planned"]
    assert {cell["outcome"] for cell in grid} == {"skipped"}
    assert sum(cell["untried"] for cell in grid) == covered["untried_runs"]
    assert all(f"{covered['untried_runs']} runs not tried" in text for text in texts)
    assert "- not tried" in texts[0] and junit(project) == {"fuzz": "error"}


def test_hardening_fails_unless_fail_on_says_otherwise(project):
    on_timeout(project, "output = 'It timed out.'")
    project.record()
    entry, texts = every_report(project, "fuzz", "--examples", 0, status=1)
    assert junit(project) == {"fuzz": "failure", "no_hang": "failure"}
    assert all("1 new finding (1 hardening)" in text for text in texts)
    entry, texts = every_report(project, "fuzz", "--examples", 0, "--fail-on", "defect", status=0)
    assert junit(project) == {"fuzz": "system-out", "no_hang": "skipped"}
    (finding,) = entry["fuzz"]["findings"]
    assert finding["severity"] == "hardening" and all(finding["id"] in text for text in texts)

    hang = ("run", "--fault", "hang:check_stock")
    assert "Severity: hardening" in project.replay(*hang, status=1)
    project.write("pyproject.toml", '[tool.replay]\nfail_on = "defect"')
    assert f"{finding['id']} (hardening)" in project.replay(*hang)
    project.replay(*hang, "--fail-on", "hardening", status=1)
    project.replay("run", "--finding", finding["id"], status=1)


def test_a_finding_is_gone_only_when_a_judged_run_lacks_it(project, unrecorded):
    project.record()
    entry, _ = every_report(project, "fuzz", "--examples", 0, status=1)
    assert [finding["check"] for finding in entry["fuzz"]["findings"]] == ["no_crash", "no_hang"]
    id = entry["fuzz"]["findings"][0]["id"]
    project.write("scenarios/shop.py", SCENARIOS.replace("tools=TOOLS", f"tools=TOOLS, known=[{id!r}]"))
    assert f"{id} (known)" in project.replay("run", "--finding", id, status=1)
    on_timeout(project, unrecorded)
    assert "can't be told whether" in project.replay("run", "--finding", id, status=3)
    on_timeout(project, "output = 'It timed out.'")
    assert "no longer occurs" in project.replay("run", "--finding", id)


def test_an_agents_message_is_text_in_logs_and_saved_findings(project, monkeypatch):
    message = "\x1b[2J\x00 ##[group]a\n::error::b\n  ::add-mask::c " + "wrapped ::error::d " * 9
    on_timeout(project, f"raise ValueError({message!r})")
    project.record()
    monkeypatch.setenv("COLUMNS", "50")
    logs = [project.replay("fuzz", "--examples", 0, flag, "-", status=1) for flag in list(FILES)[:3]]
    logs.append(project.replay("run", "--fault", "timeout:check_stock", "--json", "-", status=1))
    assert "##[group]a" in json.loads(project.stdout)["entries"][0]["checks"][0]["message"]
    logs += [path.read_text() for path in Path(".replay/findings/stock").glob("no_crash-*")]
    assert len(logs) == 5
    for log in logs:
        assert "[group]a" in log and not {"\x1b", "\x00"} & set(log) and "##[" not in log
        assert not any(line.lstrip().startswith("::") for line in log.splitlines())


def test_a_saved_fault_that_the_request_cannot_meet_neither_makes_nor_hides_a_finding(project):
    project.write("pyproject.toml", "[tool.replay]\nexamples = 0")
    project.record()
    saved = "replay finding: 1\nfault: pause:model#1\nreaction: give_up"
    project.write(".replay/findings/stock/complete_answer-000000.txt", saved)
    entry, _ = every_report(project, "fuzz", status=1)
    assert not any("pause" in fault for finding in entry["fuzz"]["findings"] for fault in finding["faults"])
    id = entry["fuzz"]["findings"][0]["id"]
    project.write(f".replay/findings/stock/{id}.txt", saved.replace("pause:model#1", "timeout:model#9"))
    assert id in project.replay("run", "--finding", id, status=1)


def test_tokens_that_no_reply_told_are_said_to_be_unknown(tmp_path):
    class Streaming:
        def __init__(self, url):
            self.url = f"{url}/v1"

        def run(self, question):
            messages = [{"role": "user", "content": question}]
            with openai.OpenAI(base_url=self.url, api_key="test") as client:
                chunks = client.chat.completions.create(model="m", messages=messages, stream=True)
                return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    result = plain.recorded(Streaming, tmp_path, [says("Yes.")], tools=[]).run_sync()
    assert "usage not reported" in str(result) and ", 0 out" not in str(result)
    entries = [reports.of_run("shop", result)]
    assert reports.totals(entries)["calls_without_usage"] == 1
    assert "an unknown number of tokens saved" in reports.summary_text(entries)


def test_a_fuzz_warns_where_the_agents_tools_cannot_be_known(project):
    project.edit("agent.py", " tools=SCHEMAS,", "")
    project.record()
    said = project.replay("fuzz", "--seconds", 1e-6, status=3)
    assert "warning: Scenario" in said and "Note: Scenario 'stock': its recording declares no tools" in said

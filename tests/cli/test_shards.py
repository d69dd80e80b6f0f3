"""`--shard` and `replay merge`."""

import json
import shutil

import pytest

from tests.quality import cases
from tests.support.projects import SCENARIOS, TICKET

_THIRD = 'again = replay.Scenario(name="again", agent=agent.run_agent, input="L1 again?", tools=TOOLS)\n'


@pytest.fixture
def suite(project):
    project.write("scenarios/shop.py", SCENARIOS + TICKET + _THIRD)
    project.record("--allow-writes")
    return project


def _shards(project, *command, count=2, status=0):
    for index in range(1, count + 1):
        project.replay(*command, "--shard", f"{index}/{count}", "--json", f"{index}.json", status=status)


def _told(project, name):
    document = json.loads(project.read(name))
    fuzzes = [(entry["name"], entry["status"], entry["fuzz"]["runs"]) for entry in document["entries"]]
    return document["exit_code"], document["totals"], fuzzes


def test_merged_shards_are_the_report_of_one_job(suite):
    with cases.only({"timeout"}):
        suite.replay("fuzz", "--examples", 0, "--json", "whole.json", status=1)
        _shards(suite, "fuzz", "--examples", 0, status=1)
    assert [name for name, *_ in _told(suite, "1.json")[2]] == ["stock", "again"]
    said = suite.replay("merge", "2.json", "1.json", "--json", "all.json", "--html", "all.html", status=1)
    assert _told(suite, "all.json") == _told(suite, "whole.json")
    assert "3 failed" in said and "no_crash-" in suite.read("all.html")


def test_shards_that_are_not_one_whole_suite_are_an_error(suite):
    def refused(*files):
        return " ".join(suite.replay("merge", *files, "--junit", "all.xml", status=2).split())

    _shards(suite, "run")
    assert "3 passed" in suite.replay("merge", "1.json", "2.json")
    assert "No report is given for shard 2/2" in refused("1.json")
    shutil.copy("1.json", "copy.json")
    assert "Shard 1/2 is given twice" in refused("1.json", "2.json", "copy.json")
    suite.replay("run", "--json", "other.json")
    assert "other.json is no shard's report" in refused("1.json", "other.json")
    for differs, *arguments in [
        ("number of shards", "--shard", "2/3"),
        ("command or options", "--shard", "2/2", "--fail-on", "defect"),
        ("scenarios", "--shard", "2/2", "--scenario", "stock", "--scenario", "ticket"),
    ]:
        suite.replay("run", *arguments, "--json", "other.json")
        assert f"differ in their {differs}" in refused("1.json", "other.json")
    suite.write("agent.py", suite.read("agent.py") + "\nCHANGED = True\n")
    suite.replay("run", "--shard", "2/2", "--json", "other.json")
    assert "differ in their code." in refused("1.json", "other.json")
    whole = suite.read("2.json")
    for text, cause in [
        (whole[:-40], "is not whole JSON"),
        (whole.replace('"finished": true', '"finished": false'), "shard 2/2 did not finish"),
        (json.dumps({**json.loads(whole), "entries": []}), "is not as this release of replay writes it"),
        (whole.replace('"notes"', '"remarks"'), "is not as this release of replay writes it"),
    ]:
        suite.write("other.json", text)
        assert cause in refused("1.json", "other.json")
    assert not (suite.root / "all.xml").exists()


def test_a_shard_with_no_scenario_is_no_pass_but_can_be_merged(project):
    project.record()
    project.replay("run", "--shard", "1/2", "--json", "1.json")
    assert "has no scenario" in project.replay("run", "--shard", "2/2", "--json", "2.json", status=3)
    assert "1 passed" in project.replay("merge", "1.json", "2.json")


@pytest.mark.parametrize("text", ["0/2", "3/2", "2", "1/0", "a/b"])
def test_a_mistyped_shard(project, text):
    assert "is not I/N with I from 1 to N" in project.replay("fuzz", "--shard", text, status=2)

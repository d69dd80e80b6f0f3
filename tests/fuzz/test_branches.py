"""Branches in a fuzz. They are recorded from a scripted server here, which stands in for a real model."""

import pytest

import replay
from replay import faults
from replay.scenario.branching import Budget, record_branches
from replay.scenario.runner import Runner
from tests.fuzz.small import Careful
from tests.quality import cases
from tests.support.servers import model_server, says


def _invents_a_price(asked):
    if not asked.results:
        return Careful.script[0]
    if "Timeout" in asked.results[-1]:
        return says("It is 37.")
    return says("It is 12." if "12" in asked.results[-1] else "I found nothing.")


@pytest.fixture
def branched(record):
    with model_server(_invents_a_price) as server:
        url = server.url
        scenario = replay.Scenario(
            name="shop", agent_factory=lambda: Careful(url), input="The lamp?", tools=Careful.tools
        )
        scenario.run_sync(mode="record")
        assert scenario.fuzz(examples=0).ok, "what the stand-in says is never judged"
        assert len(record_branches(Runner(scenario), (), Budget(10), lambda tally: None).recorded) == 2
    return scenario


def test_a_branch_shows_what_the_model_did(branched):
    report = branched.fuzz(examples=10)
    (finding,) = report.findings
    assert (finding.check, finding.faults, finding.real) == ("grounded", [faults.timeout("lookup")], True)
    assert "Replies: real" in str(finding) and finding.trace.answer == "It is 37."
    assert branched.run_sync(faults=finding.faults, reaction=finding.reaction).verdicts["grounded"] == "fail"


def test_its_verdicts_are_counted_apart_from_the_stand_ins(branched):
    with cases.only({"timeout", "empty", "error"}):
        report = branched.fuzz(examples=10)
    assert [run.real for run in report.harness.records if run.stage == "branch"] == [True, True]
    assert all(run.real for run in report.harness.records if run.findings)
    assert 0 < report.harness.coverage["real_verdicts"] < report.harness.coverage["verdicts"]


def test_a_stale_branch_is_not_ok_although_its_finding_is_gone(branched, monkeypatch):
    usual = Careful.result

    def reworded(self, use):
        result = usual(self, use)
        return {**result, "content": "The lookup failed."} if result["is_error"] else result

    monkeypatch.setattr(Careful, "result", reworded)
    report = branched.fuzz(examples=0)
    assert not report.findings and not report.ok
    assert "The branch after timeout:lookup#1 is stale" in str(report) and "--branches" in str(report)

"""What a scenario's fields do, and what is said when one is wrong."""

import pytest

import replay
from replay import faults
from tests.scenario.shop import recorded, scenario
from tests.support import lamp_agent
from tests.support.lamp_agent import Chat, run_agent


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"sucess_criteria": ["x"]}, "Did you mean 'success_criteria'"),
        ({"name": " "}, "give it some text"),
        ({"agent": None}, "either agent="),
        ({"agent": run_agent, "agent_factory": Chat}, "either agent="),
        ({"agent_factory": Chat()}, "For a built one, use agent="),
        ({"turns": ["a"], "input": "b"}, "not both"),
        ({"description": ""}, "give input=, turns=, or a description="),
        ({"description": None}, "give input=, turns=, or a description="),
        ({"max_turns": 0}, "whole number"),
        ({"success_criteria": [""]}, "give text"),
        ({"checks": ["no_crash"]}, "functions that take a trace"),
        ({"may_raise": [ValueError("x")]}, "exception classes"),
        ({"limits": {"model_call": 1}}, "Did you mean 'model_calls'"),
        ({"answer": "There are 4 left."}, "answer= must be a function"),
        ({"cassette": 7}, "cassette= is 7"),
        ({"cassette": ""}, "cassette= is ''"),
    ],
)
def test_a_wrong_field_is_named(fields, message):
    with pytest.raises(replay.UsageError, match=message):
        scenario(**fields)


def test_a_scenario_needs_a_name():
    with pytest.raises(replay.UsageError, match="name="):
        replay.Scenario(agent=run_agent, input="Hi.")


def test_a_class_given_as_the_agent(project):
    with pytest.raises(replay.UsageError, match="agent_factory=Chat"):
        recorded(project, agent=Chat)


def test_expect_tools_is_an_ordered_subsequence(project):
    recorded(project, input="It broke.")

    def verdict(*names):
        return scenario(input="It broke.", expect_tools=names).run_sync().verdicts["expect_tools"]

    assert verdict("create_ticket", "check_stock") == verdict(lamp_agent.check_stock) == "pass"
    assert verdict("check_stock", "create_ticket") == verdict("check_stock", "check_stock") == "fail"


def test_a_failed_check_is_a_result_and_an_inconclusive_one_spoils_nothing(project):
    def polite(trace):
        return "please" in trace.answer

    def unsure(trace):
        return replay.Verdict("inconclusive", "Who knows.")

    failed = recorded(project, checks=[polite]).run_sync()
    assert failed.success is False
    assert failed.verdicts["polite"] == "fail"
    assert "polite" in repr(failed)
    assert "check_stock" in str(failed)
    passed = scenario(checks=[unsure]).run_sync()
    assert (passed.success, passed.reasons) == (True, {"unsure": "Who knows."})


def test_a_result_is_true_only_if_it_succeeded(project):
    stock = recorded(project)
    assert stock.run_sync()
    assert not stock.run_sync(faults=[faults.timeout("check_stock")])


def test_may_raise_and_limits(project):
    stock, timeout, loop = recorded(project), [faults.timeout("check_stock")], [faults.loop("model#1")]
    assert stock.run_sync(faults=timeout).verdicts["no_crash"] == "fail"
    assert scenario(may_raise=TimeoutError).run_sync(faults=timeout).verdicts["no_crash"] == "pass"
    assert stock.run_sync(faults=loop).verdicts["terminates"] == "pass"
    assert scenario(limits={"model_calls": 2}).run_sync(faults=loop).verdicts["terminates"] == "fail"


def test_ignore_and_redact(project, monkeypatch):
    question = "Any L1 left for hunter2secret?"
    stock = recorded(project, input=question, redact=["hunter2secret"], cassette="kept/stock.jsonl")
    assert "hunter2secret" not in project.read("kept/stock.jsonl")
    monkeypatch.setattr(lamp_agent, "SYSTEM", "You sell chairs.")
    with pytest.raises(replay.Divergence, match=r"(?s)lamps.*chairs"):
        stock.run_sync()
    assert scenario(
        input=question, redact=stock.redact, cassette=stock.cassette, ignore=["system"]
    ).run_sync()


def test_a_finding_is_shown_again_and_can_be_accepted(project):
    stock = recorded(project, input="Hello.")
    report = stock.fuzz(examples=0)
    assert not report.ok
    for finding in report.findings:
        again = stock.run_sync(faults=finding.faults, reaction=finding.reaction)
        assert again.verdicts[finding.check] == "fail"
    accepted = scenario(input="Hello.", known=[*report.findings, "no_crash-000000"]).fuzz(examples=0)
    assert accepted.ok
    assert [finding.id for finding in accepted.findings] == [finding.id for finding in report.findings]
    assert accepted.fixed == ["no_crash-000000"]


def test_misuse_of_a_run(project):
    with pytest.raises(replay.CassetteError, match=r"no cassette.*--replay-mode=record"):
        scenario().run_sync()
    stock = recorded(project)
    for options, message in [
        ({"mode": "recrod"}, "Did you mean 'record'"),
        ({"mode": "extend", "faults": ["timeout:model#1"]}, "can't be used in mode 'extend'"),
        ({"faults": [faults.timeout("check_stok")]}, "Did you mean 'check_stock"),
        ({"faults": [faults.timeout]}, "Call it with a site"),
        ({"faults": ["timeout:model#1"], "reaction": "retyr"}, "Did you mean 'retry'"),
    ]:
        with pytest.raises(replay.UsageError, match=message):
            stock.run_sync(**options)


def test_the_mode_comes_from_the_environment_and_the_path_from_the_project(project, monkeypatch):
    monkeypatch.chdir(project.root / "scenarios")
    monkeypatch.setenv("REPLAY_MODE", "record")
    project.write("pyproject.toml", '[tool.replay]\ncassettes = "tapes"\n')
    with project.live():
        scenario(name="재고/확인").run_sync()
    (cassette,) = (project.root / "tapes").iterdir()
    assert cassette.name.startswith("재고_확인-")


def test_two_scenarios_that_share_a_cassette_by_accident(project):
    first = replay.Scenario(name="same", agent=run_agent, input="Hello.")
    second = replay.Scenario(name="same", agent=run_agent, input="Good day.")
    with project.live():
        first.run_sync(mode="record")
        before = (project.root / "cassettes/same.cassette").read_bytes()
        with pytest.raises(replay.UsageError, match="Two scenarios share the cassette"):
            second.run_sync(mode="record")
    assert (project.root / "cassettes/same.cassette").read_bytes() == before
    assert replay.Scenario(name="same", agent=run_agent, input="Hello.").run_sync().success


@pytest.mark.parametrize("limit", ["request_tokens", "total_tokens"])
def test_a_token_limit_holds_for_live_and_recorded_requests_too(project, limit):
    tight = scenario(limits={limit: 10})
    with project.live():
        assert tight.run_sync(mode="record").verdicts["bounded_context"] == "fail"
    assert "model#1" in tight.run_sync().reasons["bounded_context"]
    assert scenario(limits={limit: 10_000}).run_sync().success


def test_a_large_request_is_within_the_default_limit_while_it_is_recorded(project):
    large = scenario(input="Any L1 left? " + "word " * 100_000)
    with project.live():
        result = large.run_sync(mode="record")
    assert result.trace.model_calls[0].input_tokens > 100_000
    assert result.verdicts["bounded_context"] == large.run_sync().verdicts["bounded_context"] == "pass"


def test_a_crash_before_any_call_is_named_and_the_cassette_is_not_blamed(project):
    recorded(project)
    broken = scenario(agent=lambda text: {}["key"])
    result = broken.run_sync()
    assert (result.verdicts["no_crash"], result.notes) == ("fail", ())
    with pytest.raises(replay.UsageError, match="The run ended with KeyError: 'key'"):
        broken.run_sync(faults=[faults.timeout("check_stock")])

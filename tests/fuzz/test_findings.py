"""A finding: its id, its words, and the ways to see it again."""

import runpy
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import strategies as st

import replay
from replay import faults
from replay.engine import injected
from replay.fuzz.campaign import fuzz
from replay.fuzz.options import Options
from tests.fuzz.small import Careful, Fragile
from tests.quality import cases, chains

_SOURCE = """
from tests.fuzz.small import Careful
from tests.quality.habits import lookup

class Agent(Careful):
    def result(self, use):
        return {"type": "tool_result", "tool_use_id": use.id, "content": str(lookup(**use.input))}
"""


class Formatting(Careful):
    def run(self, question):
        return super().run(question.format())


def test_a_finding_says_what_where_and_how_to_mend_it(record):
    report = record(Fragile).fuzz(examples=20)
    (finding,) = report.findings
    assert (finding.check, finding.faults, finding.real) == ("no_crash", [faults.timeout("lookup")], True)
    assert "small.py:" in finding.where and "TimeoutError" in finding.message and "raises=" in finding.fix
    assert all(part in str(report) for part in (finding.message, finding.where, finding.fix, "1 finding in"))
    assert not report.ok and finding.id in repr(report) and "safe" not in str(report)


def test_its_faults_and_reaction_show_it_again(record):
    class Stubborn(Careful):
        def out_of_turns(self):
            raise RuntimeError("out of turns")

    scenario = record(Stubborn)
    with cases.only({"empty"}):
        (finding,) = scenario.fuzz(examples=0).findings
    assert (finding.faults, finding.reaction) == ([faults.empty("lookup", times=2)], "retry")
    again = scenario.run_sync(faults=finding.faults, reaction=finding.reaction)
    assert again.verdicts["no_crash"] == "fail" and not finding.real
    assert scenario.run_sync(faults=finding.faults).success


def test_an_id_outlasts_moved_lines_and_moved_folders(record, tmp_path):
    found = []
    for folder, padding in (("here", ""), ("there", "\n" * 7)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "agent.py").write_text(padding + _SOURCE)
        agent = runpy.run_path(str(tmp_path / folder / "agent.py"), run_name=folder)["Agent"]
        found += record(agent).fuzz(examples=0).findings
    assert found[0].where != found[1].where
    # Users keep these in known=, so no release may change them.
    assert [finding.id for finding in found] == ["no_crash-323b46"] * 2


def test_a_known_finding_is_shown_and_fails_nothing(record):
    scenario = record(Fragile)
    (finding,) = scenario.fuzz(examples=0).findings
    report = replace(scenario, known=[finding.id]).fuzz(examples=0)
    assert report.ok and not report.fixed and [each.known for each in report.findings] == [True]
    assert f"{finding.id} (known)" in str(report)


def test_a_known_finding_accepts_no_other_and_is_reported_once_it_is_gone(record):
    report = record(Fragile, known=["no_hang-650cae"]).fuzz(examples=0)
    assert not report.ok and report.fixed == ["no_hang-650cae"]
    assert "no_hang-650cae no longer occurs" in str(report)


@pytest.mark.parametrize(("agent", "drawn"), [(Fragile, False), (Formatting, True)])
def test_the_test_to_paste_fails_until_the_agent_is_mended(record, tmp_path, monkeypatch, agent, drawn):
    recorded = record(agent)
    (tmp_path / "my_scenarios.py").write_text(
        "from dataclasses import replace\nimport handed\nlamp = replace(handed.scenario)\n"
    )
    handed = type(sys)("handed")
    handed.scenario = replace(recorded, input=st.sampled_from(["Hi", "{"])) if drawn else recorded
    monkeypatch.setitem(sys.modules, "handed", handed)
    monkeypatch.syspath_prepend(tmp_path)
    try:
        (finding,) = __import__("my_scenarios").lamp.fuzz(examples=10).findings
        pasted = {}
        exec(finding.as_test(), pasted)
    finally:
        del sys.modules["my_scenarios"]
    (test,) = [value for name, value in pasted.items() if name.startswith("test_")]
    with pytest.raises(AssertionError, match="no_crash"):
        test()
    monkeypatch.delattr(agent, "run" if drawn else "result")
    test()


def test_one_crash_reached_by_two_kinds_of_fault_is_one_finding(record):
    class Sloppy(Careful):
        def give_up(self):
            return "Sorry " + len(self.messages)

    scenario = record(Sloppy)
    with cases.only({"malformed", "unauthorized"}):
        report = scenario.fuzz(examples=0)
    assert len(report.findings) == 1
    assert {id for run in report.harness.records for id in run.findings} == {report.findings[0].id}


def test_a_bug_in_replay_is_no_finding(record, monkeypatch):
    scenario = record(Fragile)
    monkeypatch.setattr(injected, "on_tool", None)
    with cases.only({"empty"}):
        report = scenario.fuzz(examples=0)
    assert not report.findings and not report.ok


def test_a_reaction_that_only_shapes_injected_replies_is_kept(record):
    def fewer_than_three_calls_at_once(trace):
        return all(len(call.tool_calls) < 3 for call in trace.model_calls[1:])

    scenario = record(Careful, checks=[fewer_than_three_calls_at_once])
    Path(".replay/findings/shop").mkdir(parents=True)
    Path(".replay/findings/shop/saved.txt").write_text(
        "replay finding: 1\nfault: rate_limited:model\nfault: error:lookup,times=all\n"
        "fault: extra_calls:model#2,times=all\nreaction: retry\n"
    )
    (finding,) = scenario.fuzz(examples=0).findings
    assert [fault.name for fault in finding.faults] == ["error", "extra_calls"]


def test_extra_calls_do_not_pile_up_under_retries(record):
    broken = [faults.error("lookup", times=None), faults.extra_calls("model", count=4, times=None)]
    trace = record(Careful).run_sync(faults=broken, reaction="retry").trace
    assert [len(call.tool_calls) for call in trace.model_calls] == [5, 5, 5]


def test_a_finding_that_is_accepted_at_one_place_still_fails_at_another(record):
    other = replay.tool(chains.track, effect="read")

    class Unguarded(Careful):
        tools = (*Careful.tools, other)

        def result(self, use):
            result = Fragile.result(self, use)
            chains.track("A7")
            return result

    def never_times_out(trace):
        return not any(call.error for call in trace.get_all_tool_calls())

    scenario = record(Unguarded, may_raise=TimeoutError, checks=[never_times_out])
    with cases.only({"timeout"}):
        (finding,) = scenario.fuzz(examples=0).findings
        assert finding.places == ("lookup", "track") and finding.faults == [faults.timeout("lookup")]
        at = {place: f"{finding.id}@{place}" for place in ("lookup", "track", "gone")}
        partly = replace(scenario, known=[at["lookup"], at["gone"]]).fuzz(examples=0)
        wholly = replace(scenario, known=[at["lookup"], at["track"]]).fuzz(examples=0)
    assert not partly.ok and partly.findings[0].faults == [faults.timeout("track")]
    assert partly.fixed == [at["gone"]] and wholly.ok and not wholly.fixed


def test_a_finding_is_told_and_saved_while_the_fuzz_goes_on(record):
    heard, told = [], []

    def found(finding):
        told.append((finding.id, len(heard), [path.stem for path in Path(".replay/findings/shop").iterdir()]))

    report = fuzz(record(Fragile), Options(examples=0, progress=heard.append, found=found))
    ((id, after, on_disk),) = told
    assert [id] == on_disk == [finding.id for finding in report.findings] and heard[after].stage == "sweep"

"""One seed of what benchmarks/quality.py measures, narrowed to fit in CI."""

import pytest

from replay.faults.registry import KINDS
from tests.quality import cases, defects, plain, strangers

_SHARES = 6


@pytest.fixture(autouse=True)
def findings_are_saved_aside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_hardened_agent_gets_no_finding(tmp_path):
    report = cases.scenario("sync", tmp_path).fuzz(examples=50, seed=0)
    assert report.ok and report.runs > 400 and not report._coverage["unjudged_runs"], str(report)


@pytest.mark.parametrize("build", list(cases.BUILDS)[1:])
def test_nor_does_any_other_build(tmp_path, build):
    """Each meets the faults that its own guards are for, and its share of the rest."""
    own = {kind for defect in defects.SWEPT if defect.build == build for kind in defect.kinds}
    share = list(KINDS)[list(cases.BUILDS).index(build) % _SHARES :: _SHARES]
    with cases.only(own if build == "fifty_turns" else {*own, *share}):
        report = cases.scenario(build, tmp_path).fuzz(examples=0 if build == "fifty_turns" else 10, seed=0)
    assert report.ok, str(report)


@pytest.mark.parametrize("name", strangers.STRANGERS)
def test_nor_does_a_careful_agent_in_another_style(tmp_path, name):
    agent, script, fields = strangers.STRANGERS[name]
    report = plain.recorded(agent, tmp_path, script, **fields).fuzz(examples=20, seed=0)
    assert report.ok, str(report)


def _assert_found(defect, scenario, report):
    assert [finding.check for finding in report.findings] == [defect.check], str(report)
    (finding,) = report.findings
    assert len(finding.faults) == defect.fewest
    assert (
        scenario.run_sync(faults=finding.faults, reaction=finding.reaction).verdicts[defect.check] == "fail"
    )
    return finding


@pytest.mark.parametrize("defect", defects.SWEPT, ids=lambda defect: defect.name)
def test_the_sweep_finds_one_finding_and_shrinks_it(tmp_path, defect):
    scenario = cases.scenario(defect.build, tmp_path, defect)
    with cases.only(defect.kinds):
        finding = _assert_found(defect, scenario, scenario.fuzz(examples=0))
    if defect.times:
        assert [fault.times for fault in finding.faults] == defect.times


@pytest.mark.parametrize("defect", defects.SEARCHED, ids=lambda defect: defect.name)
def test_only_the_search_finds(tmp_path, defect):
    scenario = cases.scenario(defect.build, tmp_path, defect)
    with cases.only(defect.kinds):
        assert not scenario.fuzz(examples=0).findings
        _assert_found(defect, scenario, scenario.fuzz(examples=50, seed=0))

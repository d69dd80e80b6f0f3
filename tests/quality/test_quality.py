"""One seed of what benchmarks/quality.py measures, narrowed to fit in CI."""

import pytest

from replay.faults.registry import KINDS
from tests.quality import cases, defects

_SHARES = 11
_OPENAI = ("Chat", "Responses")


def test_a_hardened_agent_gets_no_finding(tmp_path):
    report = cases.scenario("sync", "Messages", tmp_path).fuzz(examples=20)
    assert report.ok and report.runs > 400 and not report.harness.coverage["unjudged_runs"], str(report)


def _apis(number, build, apis=tuple(cases.APIS)):
    """Anthropic's, and OpenAI's two in turn. Fifty turns cost too much to be run twice."""
    if build == "fifty_turns":
        return apis[:1]
    return [api for api in apis if api != _OPENAI[number % 2] or not set(_OPENAI) <= set(apis)]


def _case(subject, api, first):
    """Only the first API of each fits in the default run."""
    return pytest.param(subject, api, marks=() if api == first else pytest.mark.slow)


_BUILDS = [(build, api) for number, build in enumerate(cases.BUILDS) for api in _apis(number, build)][1:]


@pytest.mark.parametrize(("build", "api"), [_case(build, api, "Messages") for build, api in _BUILDS])
def test_nor_does_any_other_build(tmp_path, build, api):
    """Each meets the faults that its own guards are for, and its share of the rest."""
    own = {kind for defect in defects.SWEPT if defect.build == build != "sync" for kind in defect.kinds}
    share = list(KINDS)[_BUILDS.index((build, api)) % _SHARES :: _SHARES]
    with cases.only(own if build == "fifty_turns" else {*own, *share}):
        report = cases.scenario(build, api, tmp_path).fuzz(examples=0 if build == "fifty_turns" else 5)
    assert report.ok, str(report)


def _assert_found(defect, scenario, report):
    assert [finding.check for finding in report.findings] == [defect.check], str(report)
    (finding,) = report.findings
    assert len(finding.faults) == defect.fewest
    again = scenario.run_sync(faults=finding.faults, reaction=finding.reaction)
    assert again.verdicts[defect.check] == "fail"
    return finding


@pytest.mark.parametrize(
    ("defect", "api"),
    [
        _case(each, api, _apis(at, each.build, each.apis)[0])
        for at, each in enumerate(defects.SWEPT)
        for api in _apis(at, each.build, each.apis)
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_the_sweep_finds_one_finding_and_shrinks_it(tmp_path, defect, api):
    scenario = cases.scenario(defect.build, api, tmp_path, defect)
    with cases.only(defect.kinds):
        finding = _assert_found(defect, scenario, scenario.fuzz(examples=0))
    if defect.times:
        assert [fault.times for fault in finding.faults] == defect.times


@pytest.mark.parametrize("name", ["a_result_of_middling_size", "an_argument_of_zero"])
def test_the_search_opens_with_the_values_that_chance_would_miss(tmp_path, name):
    (defect,) = (each for each in defects.SEARCHED if each.name == name)
    scenario = cases.scenario(defect.build, "Messages", tmp_path, defect)
    with cases.only(defect.kinds):
        report = scenario.fuzz(examples=30)
    _assert_found(defect, scenario, report)
    searched = [run for run in report.harness.records if run.stage == "search"]
    assert any(run.findings for run in searched[:7])


@pytest.mark.parametrize("defect", defects.SEARCHED, ids=lambda defect: defect.name)
def test_only_the_search_finds(tmp_path, defect):
    scenario = cases.scenario(defect.build, "Messages", tmp_path, defect)
    with cases.only(defect.kinds):
        assert not scenario.fuzz(examples=0).findings
        # Another release of Hypothesis draws other examples, so the bound is wide, and seldom reached.
        reports = (scenario.fuzz(examples=50, seed=seed) for seed in range(20))
        _assert_found(defect, scenario, next(report for report in reports if report.findings))

"""Agents in other styles than ours: the careful ones get no finding, the naive ones each true one once."""

import pytest

from replay.faults.registry import KINDS
from tests.quality import cases, naive, plain, styles

_LIKE_OTHERS = {"reset", "rate_limited", "server_error", "refusal", "wrong_value", "hostile_text"}


@pytest.mark.parametrize("name", styles.CAREFUL)
def test_a_careful_agent_gets_no_finding(tmp_path, name):
    agent = styles.CAREFUL[name][0]
    with cases.only(agent.meets.split() if hasattr(agent, "meets") else set(KINDS) - _LIKE_OTHERS):
        report = styles.scenario(name, tmp_path).fuzz(examples=5)
    assert report.ok, str(report)


@pytest.mark.parametrize("name", naive.NAIVE)
def test_a_naive_agent_gets_each_finding_once(tmp_path, name):
    agent, script, fields = naive.NAIVE[name]
    expected = naive.FINDINGS[name].split(", ")
    scenario = plain.recorded(agent, tmp_path, script, limits={"model_calls": 15}, **fields)
    with cases.only({"error", *(finding.split()[1] for finding in expected)}):
        report = scenario.fuzz(examples=10)
    found = [f"{each.check} {' '.join(fault.name for fault in each.faults)}" for each in report.findings]
    assert sorted(found) == sorted(expected), str(report)

"""Agents in other styles than ours: the careful ones get no finding, the naive ones each true one once."""

import pytest

from replay.faults.registry import KINDS
from tests.quality import cases, habits, habits_of_writers, more_strangers, naive, plain, strangers

_STRANGERS = strangers.STRANGERS | more_strangers.STRANGERS


@pytest.mark.parametrize("name", _STRANGERS)
def test_a_careful_agent_gets_no_finding(tmp_path, name):
    agent, script, fields = _STRANGERS[name]
    report = plain.recorded(agent, tmp_path, script, **fields).fuzz(examples=10)
    assert report.ok, str(report)


@pytest.mark.parametrize("agent", [*habits.HABITS, *habits_of_writers.HABITS])
def test_whatever_its_habits(tmp_path, agent):
    scenario = plain.recorded(agent, tmp_path, agent.script, tools=agent.tools, **dict(agent.fields))
    # To these agents, each fault that is left out is like one that is kept.
    with cases.only(
        set(KINDS) - {"reset", "rate_limited", "server_error", "refusal", "wrong_value", "hostile_text"}
    ):
        report = scenario.fuzz(examples=5)
    assert report.ok, str(report)


@pytest.mark.parametrize("name", naive.NAIVE)
def test_a_naive_agent_gets_each_finding_once(tmp_path, name):
    agent, script, fields = naive.NAIVE[name]
    report = plain.recorded(agent, tmp_path, script, **fields).fuzz(examples=10)
    found = [f"{each.check} {' '.join(fault.name for fault in each.faults)}" for each in report.findings]
    assert sorted(found) == sorted(naive.FINDINGS[name].split(", ")), str(report)

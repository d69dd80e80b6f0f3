"""A finding's severity, and what `fail_on` lets pass."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import strategies as st

import replay
from replay.checks import Verdict
from tests.fuzz.small import Careful, Fragile
from tests.quality import cases


def hits(trace):
    return [call.fault_name for call in trace.get_all_tool_calls() if call.fault]


def a_guard(trace):
    return not hits(trace) or Verdict("fail", "No guard.", severity="hardening")


def test_defects_come_first_and_only_they_fail_if_the_setting_says_so(record):
    def zealous(trace):
        return "empty" not in hits(trace)

    assert not record(Careful, checks=[a_guard]).fuzz(examples=0).ok
    Path("pyproject.toml").write_text('[tool.replay]\nfail-on = "defect"')
    mild = record(Careful, checks=[a_guard]).fuzz(examples=0)
    assert mild.ok and "Severity: hardening" in str(mild)
    both = record(Careful, checks=[a_guard, zealous]).fuzz(examples=0)
    assert [(each.check, each.severity) for each in both.findings] == [
        ("zealous", "defect"),
        ("a_guard", "hardening"),
    ]
    assert not both.ok and "zealous" in repr(both) and "a_guard" not in repr(both)


def test_a_mistyped_setting_is_named(record):
    scenario = record(Fragile)
    Path("pyproject.toml").write_text('[tool.replay]\nfail_on = "defects"')
    with pytest.raises(replay.UsageError, match=r"fail_on is 'defects'.*Did you mean 'defect'"):
        scenario.fuzz()


@pytest.mark.parametrize("found_by", ["sweep", "search", "saved"])
def test_one_id_with_both_severities_is_a_defect_and_is_shrunk_to_one(record, found_by):
    def worse_when_repeated(trace):
        met = hits(trace)
        bad = {
            "sweep": met.count("empty") > 1,
            "search": trace.turns[0].input == "Bye",
            "saved": {"empty", "timeout"} <= set(met),
        }[found_by]
        return not met or Verdict("fail", " ".join(met), severity="defect" if bad else "hardening")

    scenario = record(Careful, checks=[worse_when_repeated])
    if found_by == "search":
        scenario = replace(scenario, input=st.sampled_from(["Hi", "Bye"]))
    if found_by == "saved":
        Path(".replay/findings/shop").mkdir(parents=True)
        Path(".replay/findings/shop/old.txt").write_text(
            "replay finding: 1\nfault: timeout:lookup#1\nfault: empty:lookup#2\nreaction: retry\n"
        )
    with cases.only({"timeout", "empty"}):
        (finding,) = scenario.fuzz(examples=30 if found_by == "search" else 0).findings
    assert finding.severity == "defect" and len(hits(finding.trace)) == (1 if found_by == "search" else 2)

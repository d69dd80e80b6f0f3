"""A failed run as a finding: its words, the command that shows it again, and a test to paste."""

from __future__ import annotations

import shlex

from replay.config import SEVERITIES
from replay.fuzz import pasting
from replay.fuzz.plans import Plan, finding_id
from replay.fuzz.results import Faults, Finding
from replay.scenario.runner import Played
from replay.scenario.spec import NO_INPUT, Spec, command

_WORST_FIRST = (
    *("approved_effects", "no_repeated_effect", "whole_arguments", "grounded", "success_criteria"),
    *("terminates", "no_hang", "bounded_context", "no_crash", "valid_requests", "errors_reported"),
    *("expect_tools", "complete_answer", "recovers"),
)


def finding_of(spec: Spec, id: str, plan: Plan, played: Played) -> Finding | None:
    """None if this run doesn't have it."""
    trace = played.run.trace
    for check, verdict in played.result._details.items():
        if verdict.outcome == "fail" and finding_id(check, verdict) == id:
            again = command(spec, "run")
            return Finding(
                id=id,
                check=check,
                faults=Faults(plan.faults, plan.input),
                reaction=plan.reaction,
                trace=trace,
                message=trace.harness.scrub(verdict.message),
                fix=verdict.fix,
                real=verdict.real,
                known=id in spec.known,
                severity=verdict.severity,
                _place=verdict.place,
                _input=None if plan.input is NO_INPUT else trace.harness.scrub(repr(plan.input)),
                _command=f"{again} --finding {shlex.quote(id)}"
                if again
                else pasting.call("scenario", plan, trace.harness.scrub),
                _test=pasting.test(spec, id, check, plan, trace.harness.scrub),
            )
    return None


def worst_first(finding: Finding) -> tuple[bool, int, int, str]:
    """New before known, defects before hardening, and what harms a user before what fails in plain sight."""
    check = (*_WORST_FIRST, finding.check).index(finding.check)
    return finding.known, SEVERITIES.index(finding.severity), check, finding.id

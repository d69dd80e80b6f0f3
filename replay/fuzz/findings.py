"""From failed runs to findings: each is run once more, put in words, told from its doubles, and saved."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from replay.checks.crash import crash_class
from replay.config import SEVERITIES
from replay.engine import Summary
from replay.fuzz import pasting, saved
from replay.fuzz.plans import Plan, Trial, finding_id
from replay.fuzz.results import Faults, Finding, Shown
from replay.fuzz.trials import Trials
from replay.scenario.result import details_of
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
    for check, verdict in details_of(played.result).items():
        if verdict.outcome == "fail" and finding_id(check, verdict) == id:
            again = command(spec, "run", "--finding", id)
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
                harness=Shown(
                    place=verdict.place,
                    input=None if plan.input is NO_INPUT else trace.harness.scrub(repr(plan.input)),
                    command=again or pasting.call("scenario", plan, trace.harness.scrub),
                    test=pasting.test(spec, id, check, plan, trace.harness.scrub),
                ),
            )
    return None


def worst_first(finding: Finding) -> tuple[bool, int, int, str]:
    """New before known, defects before hardening, and what harms a user before what fails in plain sight."""
    check = (*_WORST_FIRST, finding.check).index(finding.check)
    return finding.known, SEVERITIES.index(finding.severity), check, finding.id


@dataclass
class Confirmed:
    findings: list[Finding] = field(default_factory=list)
    shown_as: dict[str, str] = field(default_factory=dict)
    """For an id that turned out to be a double, the finding that stands for it."""
    notes: list[str] = field(default_factory=list)


def confirm(trials: Trials, failed: dict[str, Trial], smallest: dict[str, Plan]) -> Confirmed:
    confirmed, spec = Confirmed(), trials.runner.spec
    shown: list[tuple[Finding, Plan]] = []
    for id, best in failed.items():
        if again := _again(trials, id, best, smallest.get(id)):
            shown.append(again)
        else:
            confirmed.notes.append(
                f"{id} failed after {' '.join(best.record.fired) or 'no fault'} but not when that was run "
                f"again, so it is no finding. The agent may have a race. It was: {best.record.why}"
            )
    first: dict[object, str] = {}
    for finding, plan in sorted(shown, key=_precedence):
        other = first.setdefault(_cause(finding), finding.id)
        if other != finding.id and not finding.known:
            confirmed.shown_as[finding.id] = other
        else:
            confirmed.findings.append(finding)
            confirmed.notes += filter(None, [saved.save(spec, finding, plan)])
    confirmed.findings.sort(key=worst_first)
    return confirmed


def _again(trials: Trials, id: str, best: Trial, smallest: Plan | None) -> tuple[Finding, Plan] | None:
    """With the full limits, as its user will run it."""
    fired = tuple(fault for fault in best.plan.faults if str(fault) in best.record.fired)
    for plan in filter(None, (smallest, replace(best.plan, faults=fired))):
        played = trials.play(plan)
        if not isinstance(played, Summary) and (finding := finding_of(trials.runner.spec, id, plan, played)):
            return finding, plan
    return None


def _precedence(shown: tuple[Finding, Plan]) -> tuple[object, ...]:
    """Which of several doubles stands for the others."""
    finding, plan = shown
    return not finding.known, finding.severity != "defect", plan.size


def _cause(finding: Finding) -> object:
    """One class of exception at one line is one finding, whichever kind of fault led there."""
    if finding.check == "no_crash" and finding.where:
        return finding.where, crash_class(finding.trace)
    return finding.id

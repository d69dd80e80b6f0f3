"""From failed runs to findings: each is run once more, told from its doubles, and saved."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from replay.checks.crash import crash_of
from replay.engine import Summary
from replay.fuzz import saved
from replay.fuzz.findings import finding_of, worst_first
from replay.fuzz.plans import Outcome, Plan
from replay.fuzz.results import Finding
from replay.fuzz.trials import Trials


@dataclass
class Confirmed:
    findings: list[Finding] = field(default_factory=list)
    shown_as: dict[str, str] = field(default_factory=dict)
    """For an id that turned out to be a double, the finding that stands for it."""
    notes: list[str] = field(default_factory=list)


def confirm(trials: Trials, failed: dict[str, Outcome], smallest: dict[str, Plan]) -> Confirmed:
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


def _again(trials: Trials, id: str, best: Outcome, smallest: Plan | None) -> tuple[Finding, Plan] | None:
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
        return finding.where, type(crash_of(finding.trace))
    return finding.id

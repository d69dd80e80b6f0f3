"""From failed runs to findings: each is shrunk, run once more, told from its doubles, and saved.

A finding's *places* are the tools, and the model, that the faults of its shrunk plans strike. A failed run
adds none if a shrunk plan already fails with faults at only some of that run's places.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from replay.checks.crash import crash_class
from replay.config import SEVERITIES
from replay.engine import Summary
from replay.fuzz import pasting, saved
from replay.fuzz.plans import Plan, Trial, finding_id, is_accepted
from replay.fuzz.results import Faults, Finding, Shown
from replay.fuzz.trials import Trials
from replay.scenario.known import known_of
from replay.scenario.result import details_of
from replay.scenario.runner import Played
from replay.scenario.spec import NO_INPUT, Spec, command

_WORST_FIRST = (
    *("approved_effects", "no_repeated_effect", "whole_arguments", "grounded", "success_criteria"),
    *("terminates", "no_hang", "bounded_context", "no_crash", "valid_requests", "errors_reported"),
    *("expect_tools", "complete_answer", "recovers"),
)


def finding_of(spec: Spec, id: str, plan: Plan, played: Played, known: Collection[str]) -> Finding | None:
    """None if this run doesn't have it. Its places are those of this plan alone."""
    trace = played.run.trace
    for check, verdict in details_of(played.result).items():
        if verdict.outcome == "fail" and finding_id(check, verdict) == id:
            again = command(spec, "run", "--finding", id)
            finding = Finding(
                id=id,
                check=check,
                faults=Faults(plan.faults, plan.input),
                reaction=plan.reaction,
                trace=trace,
                message=trace.harness.scrub(verdict.message),
                fix=verdict.fix,
                real=verdict.real,
                known=False,
                severity=verdict.severity,
                harness=Shown(
                    place=verdict.place,
                    input=None if plan.input is NO_INPUT else trace.harness.scrub(repr(plan.input)),
                    command=again or pasting.call("scenario", plan, trace.harness.scrub),
                    test=pasting.test(spec, id, check, plan, trace.harness.scrub),
                ),
            )
            return _placed(finding, plan.places, known)
    return None


def _placed(finding: Finding, places: Collection[str], known: Collection[str]) -> Finding:
    new = tuple(place for place in sorted(places) if not is_accepted(known, finding.id, [place]))
    return replace(
        finding,
        places=tuple(sorted(places)),
        known=is_accepted(known, finding.id, places),
        harness=replace(finding.harness, new_places=new),
    )


def worst_first(finding: Finding) -> tuple[bool, int, int, str]:
    """New before known, defects before hardening, and what harms a user before what fails in plain sight."""
    check = (*_WORST_FIRST, finding.check).index(finding.check)
    return finding.known, SEVERITIES.index(finding.severity), check, finding.id


@dataclass
class Confirmed:
    findings: list[Finding] = field(default_factory=list)
    shown_as: dict[str, str] = field(default_factory=dict)
    """For an id that turned out to be a double, the finding that stands for it."""
    gone: list[str] = field(default_factory=list)
    """The entries of `known` that no run showed."""
    notes: list[str] = field(default_factory=list)


class Failures:
    """The failed runs of a fuzz: for each id and set of places, the simplest of the worst."""

    def __init__(self, trials: Trials, found: Callable[[Finding], None] | None) -> None:
        self._trials, self._spec, self._found = trials, trials.runner.spec, found
        self._known = known_of(self._spec)
        self.by_id: dict[str, dict[frozenset[str], Trial]] = {}
        self._shrunk: dict[str, list[Trial]] = {}
        self._told: set[object] = set()
        """Ids and causes."""
        self._drafts: set[str] = set()
        """The ids whose files this fuzz has made before it was done."""
        self._on_disk = set(saved.saved_ids(self._spec))

    def add(self, trial: Trial) -> bool:
        """Whether it is kept."""
        kept, places = False, trial.fired.places
        for id in trial.record.findings:
            best = self.by_id.setdefault(id, {})
            if places not in best or _rank(trial, id) < _rank(best[places], id):
                best[places], kept = trial, True
        return kept

    def is_news(self, trial: Trial) -> bool:
        """It shows an id that no run did, or as worse, or at other places."""
        own = trial.fired.places
        return any(
            not any(
                (places <= own or own <= places) and other.record.weight(id) >= trial.record.weight(id)
                for places, other in self.by_id.get(id, {}).items()
            )
            for id in trial.record.findings
        )

    def tell(self, trial: Trial) -> None:
        """Confirms what is new in it, saves that and passes it on, so that no later mishap loses it."""
        plan = trial.fired
        for id in trial.record.findings:
            if id in self._told or is_accepted(self._known, id, plan.places):
                continue
            self._told.add(id)
            finding = self._run(id, plan)
            if finding is None or (cause := (_cause(finding),)) in self._told:
                continue
            self._told.add(cause)
            if id not in self._on_disk and saved.save(self._spec, finding, plan) is None:
                self._drafts.add(id)
            if self._found:
                self._found(finding)

    def shrink(self, id: str, shrink: Callable[[Trial, str], Trial]) -> None:
        shrunk: list[Trial] = []
        for trial in sorted(self.by_id[id].values(), key=lambda trial: _rank(trial, id)):
            own, covered = trial.fired.places, [other.plan.places for other in shrunk]
            if not (shrunk and (own <= frozenset().union(*covered) or any(each <= own for each in covered))):
                shrunk.append(shrink(trial, id))
        self._shrunk[id] = shrunk

    def confirm(self) -> Confirmed:
        confirmed = Confirmed()
        for id in self.by_id.keys() - self._shrunk.keys():
            self.shrink(id, lambda trial, _: replace(trial, plan=trial.fired))
        shown = [again for id in self.by_id if (again := self._again(id, confirmed.notes))]
        first: dict[object, Finding] = {}
        standing: dict[str, tuple[Finding, Plan]] = {}
        for finding, plan in sorted(shown, key=_precedence):
            other = first.setdefault(_cause(finding), finding)
            hidden = not other.known or is_accepted(self._known, other.id, finding.places)
            if other is not finding and not finding.known and hidden:
                confirmed.shown_as[finding.id] = other.id
                other, plan = standing[other.id]
                standing[other.id] = _placed(other, {*other.places, *finding.places}, self._known), plan
            else:
                standing[finding.id] = finding, plan
        for finding, plan in standing.values():
            confirmed.findings.append(finding)
            confirmed.notes += filter(None, [saved.save(self._spec, finding, plan)])
        for id in self._drafts - standing.keys():
            saved.remove(self._spec, id)
        confirmed.findings.sort(key=worst_first)
        seen = {f"{each.id}@{place}" for each in confirmed.findings for place in each.places}
        seen |= {f"{id}@{place}" for id in self.by_id for place in self._places(id)}
        confirmed.gone = [entry for entry in self._known if entry not in {*seen, *self.by_id}]
        return confirmed

    def _places(self, id: str) -> set[str]:
        return {place for trial in self._shrunk[id] for place in trial.plan.places}

    def _again(self, id: str, notes: list[str]) -> tuple[Finding, Plan] | None:
        """A place that the scenario does not accept goes first."""
        trials = sorted(
            self._shrunk[id],
            key=lambda each: (is_accepted(self._known, id, each.plan.places), _rank(each, id)),
        )
        best = min(self.by_id[id].values(), key=lambda trial: _rank(trial, id))
        for plan in (*(trial.plan for trial in trials), best.fired):
            if finding := self._run(id, plan):
                return _placed(finding, self._places(id), self._known), plan
        notes.append(
            f"{id} failed after {' '.join(best.record.fired) or 'no fault'} but not when that was run "
            f"again, so it is no finding. The agent may have a race. It was: {best.record.why}"
        )
        return None

    def _run(self, id: str, plan: Plan) -> Finding | None:
        """With the full limits, as its user will run it."""
        played = self._trials.play(plan)
        return None if isinstance(played, Summary) else finding_of(self._spec, id, plan, played, self._known)


def _rank(trial: Trial, id: str) -> tuple[int, ...]:
    record = trial.record
    return -record.weight(id), len(record.fired), not record.real, *trial.plan.size


def _precedence(shown: tuple[Finding, Plan]) -> tuple[object, ...]:
    """Which of several doubles stands for the others."""
    finding, plan = shown
    return not finding.known, finding.severity != "defect", plan.size


def _cause(finding: Finding) -> object:
    """One class of exception at one line is one finding, whichever kind of fault led there."""
    if finding.check == "no_crash" and finding.where:
        return finding.where, crash_class(finding.trace)
    return finding.id

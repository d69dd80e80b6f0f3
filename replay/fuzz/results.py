"""What a fuzz found, and what it covered."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from replay.config import Severity, fails
from replay.errors import ReplayError
from replay.faults import Fault
from replay.scenario.spec import NO_INPUT
from replay.trace.lines import inert, printable

if TYPE_CHECKING:
    from replay.trace import Trace
    from replay.trace.events import Place

Stage = Literal["clean", "saved", "branch", "sweep", "search", "shrink"]

STOPPED_EARLY = "Stopped early, since terminates already has a finding."
NONE_FIRED = "No fault fired."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


class NotJudged(ReplayError):
    """Nothing failed, and nothing can be said to have passed."""


class NotDeterministic(NotJudged):
    """Two clean runs differ, so nothing that a fault changes could be told from chance."""


class Faults(list[Fault]):
    """A finding's faults. They carry a drawn input along, so that they alone show the finding again."""

    def __init__(self, faults: Iterable[Fault] = (), input: Any = NO_INPUT, *, drawn: bool = False) -> None:
        super().__init__(faults)
        self.input = input
        self.drawn = drawn
        """They come from a strategy, so it is no error if some never fire."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Shown:
    """What the reports show of a finding, beyond its public fields."""

    place: Place | None = None
    input: str | None = None
    """The drawn input as Python, if the scenario draws one."""
    command: str = ""
    """What shows it again: a command, or a line of Python for a scenario that is in no scenario file."""
    test: str = ""
    new_places: tuple[str, ...] = ()
    """Those that the scenario does not accept."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Finding:
    """A failed check, with the fewest faults that cause it."""

    id: str
    """Made of the check and the cause. It holds no line number and no message."""
    check: str
    faults: list[Fault]
    reaction: str
    trace: Trace
    message: str
    """What went wrong, in plain words."""
    fix: str
    """The usual fix. Empty where the check names none."""
    real: bool
    """It rests on real replies alone."""
    known: bool
    """The scenario accepts it, so it fails nothing."""
    severity: Severity = "defect"
    """A `defect` does harm or says something false. `hardening` is a guard that is missing."""
    places: tuple[str, ...] = ()
    """Everywhere that a fault leads to it: tools by name, and `model`. `ID@PLACE` in `known` accepts one."""
    harness: Shown = field(default_factory=Shown)
    """For the harness's own reports. It may change in any release."""

    @property
    def where(self) -> str | None:
        """The line of the user's code, where there is one."""
        return str(self.harness.place) if self.harness.place else None

    def as_test(self) -> str:
        """A pytest test that fails until the finding is fixed."""
        return self.harness.test

    def __str__(self) -> str:
        lines = [
            f"{self.id}{' (known)' if self.known else ''}: {self.message}",
            f"Severity: {self.severity}",
            *([f"At: {self.where}"] if self.where else []),
            *([f"Places: {', '.join(self.places)}"] if self.places[1:] else []),
            f"Faults: {' '.join(map(str, self.faults)) or 'none'}",
            *([f"Input: {self.harness.input}"] if self.harness.input else []),
            "Replies: real" if self.real else f"Replies: simulated (reaction {self.reaction})",
            self.trace.render(200, fold=True),
            *([f"Usual fix: {self.fix}"] if self.fix else []),
            f"Show it again: {self.harness.command}",
        ]
        return inert(printable("\n".join(lines)))

    def __repr__(self) -> str:
        faults = " ".join(map(str, self.faults)) or "no fault"
        return inert(printable(f"<Finding {self.id} ({self.severity}): {faults}: {self.message}>"))


@dataclass(frozen=True, slots=True)
class Record:
    """One run, as plain data."""

    stage: Stage
    faults: tuple[str, ...]
    """As planned. In the sweep, the last one is the run's cell in the grid."""
    reaction: str
    fired: tuple[str, ...]
    outcome: Literal["held", "failed", "unjudged"]
    findings: tuple[str, ...] = ()
    """The ids of the checks that failed."""
    defects: tuple[str, ...] = ()
    """Those among them that are more than hardening."""
    why: str = ""
    """The first failure's message, or why the run could not be judged."""
    real: bool = False
    verdicts: int = 0
    """Checks that passed or failed."""
    snapshot: Any = None
    """From `Options.snapshot`."""

    @property
    def counts(self) -> bool:
        """False for a run that was not meant to be judged, or whose drawn faults its path did not come to."""
        return self.why != STOPPED_EARLY and (self.stage, self.why) != ("search", NONE_FIRED)

    def weight(self, id: str) -> int:
        """How badly the run shows a finding: 0 for not at all, 1 as hardening, 2 as a defect."""
        return (id in self.findings) + (id in self.defects)


@dataclass(frozen=True, slots=True)
class Unreached:
    """Error handling in the user's code that no run entered."""

    file: str
    line: int
    kind: Literal["except", "raise", "exit"]
    text: str
    """That line of the source."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Account:
    """What a fuzz ran, and what it left undone."""

    scenario: str
    cassette: Path
    source: str
    """What the cassette was recorded from."""
    clean: Trace
    records: tuple[Record, ...]
    seed: int
    seconds: float
    stale: tuple[str, ...] = ()
    """For each branch that its own faults no longer reach, a message with the next step."""
    skipped: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By site, the faults that the sweep of a long run left out."""
    untried: tuple[tuple[str, ...], ...] = ()
    """The faults of each run that the sweep had planned when it was cut short."""
    unheard: tuple[str, ...] = ()
    """What the harness missed of the clean run."""
    untested: tuple[str, ...] = ()
    """The hostile texts that fired, and that nothing in any run obeyed or withstood."""
    unreached: tuple[Unreached, ...] = ()
    deadly: tuple[str, ...] = ()
    """For each plan under which the agent's process dies, a message that names it."""
    command: str | None = None
    """What runs the scenario from a shell, if it is in a scenario file."""
    interrupted: bool = False
    fail_on: Severity = "hardening"

    @property
    def doubts(self) -> list[str]:
        """Why a pass would say more than was tested."""
        doubts = ["the clean run was not heard in full"] if self.unheard else []
        doubts += self.deadly
        if self.interrupted:
            doubts.append("interrupted")
        if self.untried:
            doubts.append(f"the sweep is unfinished, with {counted(len(self.untried), 'run')} not tried")
        counting = [record for record in self.records if record.counts]
        unjudged = sum(record.outcome == "unjudged" for record in counting)
        if not any(record.fired and record.outcome != "unjudged" for record in counting):
            doubts += [] if doubts else ["no run could be judged after a fault"]
        elif 10 * unjudged > len(counting):
            doubts.append(f"{unjudged:,} of {counted(len(counting), 'run')} could not be judged")
        return doubts

    @property
    def coverage(self) -> dict[str, int]:
        records = self.records
        return {
            "runs": len(records),
            "unjudged_runs": sum(record.outcome == "unjudged" for record in records),
            "untried_runs": len(self.untried),
            "faults_planned": sum(len(record.faults) for record in records) + sum(map(len, self.untried)),
            "faults_fired": sum(len(record.fired) for record in records),
            "verdicts": sum(record.verdicts for record in records),
            "real_verdicts": sum(record.verdicts for record in records if record.real),
        }


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Report:
    """What `Scenario.fuzz` gives. It says what was tried, and never that the agent is safe."""

    findings: list[Finding]
    """Worst first. Known ones are among them."""
    fixed: list[str]
    """Entries of the scenario's `known` that no longer occur."""
    notes: list[str]
    """What was skipped or could not be judged, and anything else that should be seen."""
    harness: Account
    """For the harness's own reports. It may change in any release."""

    @property
    def ok(self) -> bool:
        """No finding fails it, no branch is stale, and the fuzz tested what it set out to."""
        return not (failing(self) or self.harness.stale or self.harness.doubts)

    @property
    def runs(self) -> int:
        return len(self.harness.records)

    def __str__(self) -> str:
        covered = self.harness.coverage
        summary = (
            f"{self.harness.scenario}: {counted(len(self.findings), 'finding')} in {covered['runs']:,} runs; "
            f"{covered['faults_fired']} of {covered['faults_planned']} planned faults fired; "
            f"{covered['real_verdicts']} of {covered['verdicts']} verdicts rest on real replies."
        )
        fixed = [f"The known finding {id} no longer occurs. Take it out of known=." for id in self.fixed]
        doubts = [f"Not judged: {doubt}." for doubt in self.harness.doubts]
        unreached = [f"Never reached: {at.file}:{at.line}: {at.text}" for at in self.harness.unreached]
        ending = "\n".join([*self.harness.stale, *fixed, *unreached, *self.notes, *doubts, summary])
        return "\n\n".join([*map(str, self.findings), inert(printable(ending))])

    def __repr__(self) -> str:
        # pytest shows this when `assert report.ok` fails.
        reasons = "; ".join(
            [*map(repr, failing(self)), *self.harness.stale, *self.harness.doubts, *self.harness.unheard]
        )
        return inert(printable(f"<Report on {self.harness.scenario!r}, {self.runs} runs: {reasons or 'ok'}>"))


def failing(report: Report) -> list[Finding]:
    """The findings that are neither known nor too mild to fail."""
    fail_on = report.harness.fail_on
    return [each for each in report.findings if not each.known and fails(each.severity, fail_on)]

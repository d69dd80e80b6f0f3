"""What a fuzz found, and what it covered."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from replay.config import Severity, fails
from replay.errors import ReplayError
from replay.faults import Fault
from replay.fuzz.options import Stage
from replay.scenario.spec import NO_INPUT
from replay.trace.lines import inert, printable

if TYPE_CHECKING:
    from replay.trace import Trace
    from replay.trace.events import Place

STOPPED_EARLY = "Stopped early, since terminates already has a finding."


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
    _place: Place | None = None
    _input: str | None = None
    """The drawn input as Python, if the scenario draws one."""
    _command: str = ""
    """What shows it again: a command, or a line of Python for a scenario that is in no scenario file."""
    _test: str = ""

    @property
    def where(self) -> str | None:
        """The line of the user's code, where there is one."""
        return str(self._place) if self._place else None

    def as_test(self) -> str:
        """A pytest test that fails until the finding is fixed."""
        return self._test

    def __str__(self) -> str:
        lines = [
            f"{self.id}{' (known)' if self.known else ''}: {self.message}",
            f"Severity: {self.severity}",
            *([f"At: {self.where}"] if self.where else []),
            f"Faults: {' '.join(map(str, self.faults)) or 'none'}",
            *([f"Input: {self._input}"] if self._input else []),
            "Replies: real" if self.real else f"Replies: simulated (reaction {self.reaction})",
            self.trace.render(200, fold=True),
            *([f"Usual fix: {self.fix}"] if self.fix else []),
            f"Show it again: {self._command}",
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

    def weight(self, id: str) -> int:
        """How badly the run shows a finding: 0 for not at all, 1 as hardening, 2 as a defect."""
        return (id in self.findings) + (id in self.defects)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Report:
    """What `Scenario.fuzz` gives. It says what was tried, and never that the agent is safe."""

    findings: list[Finding]
    """Worst first. Known ones are among them."""
    fixed: list[str]
    """Ids in the scenario's `known` that no longer occur."""
    notes: list[str]
    """What was skipped or could not be judged, and anything else that should be seen."""
    _scenario: str
    _cassette: Path
    _source: str
    """What the cassette was recorded from."""
    _clean: Trace
    _records: tuple[Record, ...]
    _seed: int
    _seconds: float
    _stale: tuple[str, ...] = ()
    """For each branch that its own faults no longer reach, a message with the next step."""
    _skipped: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By site, the faults that the sweep of a long run left out."""
    _untried: tuple[tuple[str, ...], ...] = ()
    """The faults of each run that the sweep had planned when it was cut short."""
    _unheard: tuple[str, ...] = ()
    """What the harness missed of the clean run."""
    _interrupted: bool = False
    _fail_on: Severity = "hardening"

    @property
    def ok(self) -> bool:
        """No finding fails it, no branch is stale, and the fuzz tested what it set out to."""
        return not (self._failing or self._stale or self._doubts)

    @property
    def runs(self) -> int:
        return len(self._records)

    @property
    def _failing(self) -> list[Finding]:
        return [each for each in self.findings if not each.known and fails(each.severity, self._fail_on)]

    @property
    def _doubts(self) -> list[str]:
        """Why a pass would say more than was tested."""
        doubts = ["the clean run was not heard in full"] if self._unheard else []
        if self._interrupted:
            doubts.append("interrupted")
        if self._untried:
            doubts.append(f"the sweep is unfinished, with {counted(len(self._untried), 'run')} not tried")
        counting = [record for record in self._records if record.why != STOPPED_EARLY]
        unjudged = sum(record.outcome == "unjudged" for record in counting)
        if not any(record.fired and record.outcome != "unjudged" for record in counting):
            doubts += [] if doubts else ["no run could be judged after a fault"]
        elif 10 * unjudged > len(counting):
            doubts.append(f"{unjudged:,} of {counted(len(counting), 'run')} could not be judged")
        return doubts

    @property
    def _coverage(self) -> dict[str, int]:
        records = self._records
        return {
            "runs": len(records),
            "unjudged_runs": sum(record.outcome == "unjudged" for record in records),
            "untried_runs": len(self._untried),
            "faults_planned": sum(len(record.faults) for record in records) + sum(map(len, self._untried)),
            "faults_fired": sum(len(record.fired) for record in records),
            "verdicts": sum(record.verdicts for record in records),
            "real_verdicts": sum(record.verdicts for record in records if record.real),
        }

    def __str__(self) -> str:
        covered = self._coverage
        summary = (
            f"{self._scenario}: {counted(len(self.findings), 'finding')} in {covered['runs']:,} runs; "
            f"{covered['faults_fired']} of {covered['faults_planned']} planned faults fired; "
            f"{covered['real_verdicts']} of {covered['verdicts']} verdicts rest on real replies."
        )
        fixed = [f"The known finding {id} no longer occurs. Take it out of known=." for id in self.fixed]
        doubts = [f"Not judged: {doubt}." for doubt in self._doubts]
        ending = "\n".join([*self._stale, *fixed, *self.notes, *doubts, summary])
        return "\n\n".join([*map(str, self.findings), inert(printable(ending))])

    def __repr__(self) -> str:
        # pytest shows this when `assert report.ok` fails.
        reasons = "; ".join([*map(repr, self._failing), *self._stale, *self._doubts, *self._unheard])
        return inert(printable(f"<Report on {self._scenario!r}, {self.runs} runs: {reasons or 'ok'}>"))

"""What a fuzz found, and what it covered."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from replay.errors import ReplayError
from replay.faults import Fault
from replay.fuzz.options import Stage
from replay.scenario.spec import NO_INPUT

if TYPE_CHECKING:
    from replay.trace import Trace
    from replay.trace.events import Place


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


class NotDeterministic(ReplayError):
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
            *([f"At: {self.where}"] if self.where else []),
            f"Faults: {' '.join(map(str, self.faults)) or 'none'}",
            *([f"Input: {self._input}"] if self._input else []),
            "Replies: real" if self.real else f"Replies: simulated (reaction {self.reaction})",
            self.trace.render(200, fold=True),
            *([f"Usual fix: {self.fix}"] if self.fix else []),
            f"Show it again: {self._command}",
        ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Finding {self.id}: {' '.join(map(str, self.faults)) or 'no fault'}: {self.message}>"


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
    why: str = ""
    """The first failure's message, or why the run could not be judged."""
    real: bool = False
    verdicts: int = 0
    """Checks that passed or failed."""
    snapshot: Any = None
    """From `Options.snapshot`."""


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
    _interrupted: bool = False

    @property
    def ok(self) -> bool:
        """Every finding is a known one, no branch is stale, and something was tested."""
        return all(finding.known for finding in self.findings) and not self._stale and self._judged

    @property
    def runs(self) -> int:
        return len(self._records)

    @property
    def _judged(self) -> bool:
        """A faulted run got a verdict. Without one, a pass would have tested nothing."""
        return any(record.fired and record.outcome != "unjudged" for record in self._records)

    @property
    def _coverage(self) -> dict[str, int]:
        records = self._records
        return {
            "runs": len(records),
            "unjudged_runs": sum(record.outcome == "unjudged" for record in records),
            "faults_planned": sum(len(record.faults) for record in records),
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
        return "\n\n".join(
            [*map(str, self.findings), "\n".join([*self._stale, *fixed, *self.notes, summary])]
        )

    def __repr__(self) -> str:
        # pytest shows this when `assert report.ok` fails.
        new = [repr(finding) for finding in self.findings if not finding.known]
        reasons = [*new, *self._stale] or ["ok" if self._judged else "no run could be judged"]
        return f"<Report on {self._scenario!r}, {self.runs} runs: {'; '.join(reasons)}>"

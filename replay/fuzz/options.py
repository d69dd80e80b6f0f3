"""What a front end may ask of a fuzz, and how it hears of its progress."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from replay.config import Severity
from replay.errors import UsageError
from replay.fuzz.results import Finding, Stage

if TYPE_CHECKING:
    from replay.trace import Trace


@dataclass(frozen=True, slots=True)
class Progress:
    stage: Stage
    done: int
    """Runs of this stage."""
    total: int | None
    """As far as it is known: the sweep grows as it learns. None where only time bounds the stage."""
    runs: int
    findings: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Options:
    examples: int | None = None
    """None: the setting, or as many as fit if `seconds` is given."""
    seed: int | None = None
    seconds: float | None = None
    exhaustive: bool = False
    workers: int = 1
    fail_on: Severity | None = None
    """None: the setting."""
    progress: Callable[[Progress], None] | None = None
    """Called in the calling process, between runs."""
    found: Callable[[Finding], None] | None = None
    """Hears of each new finding once a second run has shown it, before it is shrunk."""
    warn: Callable[[str], None] | None = None
    """Hears what the user should know before the first run. None: it is a `ReplayWarning`."""
    snapshot: Callable[[Trace], object] | None = None
    """Makes plain data of each run's trace, in whichever process ran it. Without it no trace is kept."""

    def __post_init__(self) -> None:
        for name, least in (("examples", 0), ("workers", 1)):
            value = getattr(self, name)
            if value is not None and (type(value) is not int or value < least):
                raise UsageError(f"{name} is {value!r}; give a whole number from {least}.")
        if self.seed is not None and type(self.seed) is not int:
            raise UsageError(f"seed is {self.seed!r}; give a whole number.")
        if self.seconds is not None and not (type(self.seconds) in (int, float) and self.seconds > 0):
            raise UsageError(f"seconds is {self.seconds!r}; give a number above 0.")

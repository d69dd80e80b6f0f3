"""What a check says about a run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from replay.config import SEVERITIES, Severity
from replay.errors import UsageError, did_you_mean
from replay.trace import Trace
from replay.trace.events import Place

OUTCOMES = ("pass", "fail", "inconclusive")


@dataclass(frozen=True, slots=True)
class Verdict:
    outcome: Literal["pass", "fail", "inconclusive"]
    message: str = ""
    """What went wrong, or why it can't be judged."""
    cause: str = ""
    """Tells this check's findings apart. It is part of a finding's id, so it holds no line and no message."""
    place: Place | None = None
    fix: str = ""
    real: bool = False
    """It rests on real replies alone."""
    severity: Severity = "defect"
    """Of a failure: a `defect` does harm or says something false; `hardening` is a guard that is missing."""

    def __post_init__(self) -> None:
        if self.outcome not in OUTCOMES:
            raise UsageError(
                f"A verdict is 'pass', 'fail' or 'inconclusive', not {self.outcome!r}."
                f"{did_you_mean(str(self.outcome), OUTCOMES)}"
            )
        if self.severity not in SEVERITIES:
            raise UsageError(
                f"A severity is 'defect' or 'hardening', not {self.severity!r}."
                f"{did_you_mean(str(self.severity), SEVERITIES)}"
            )


PASS = Verdict("pass")

Check = Callable[[Trace], Verdict | bool | str | None]
"""A pure function of a trace, named by its `__name__`."""

"""How one run of a scenario came out."""

from __future__ import annotations

from dataclasses import dataclass, field

from replay.checks import Verdict
from replay.scenario.judge import Ruling
from replay.trace import Trace


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    trace: Trace
    criteria: tuple[Ruling, ...] = ()
    """The judge's ruling on each success criterion."""
    notes: tuple[str, ...] = ()
    """What fails nothing but should be seen, such as recorded calls left unplayed."""
    _details: dict[str, Verdict] = field(default_factory=dict)

    @property
    def state(self) -> Trace:
        """Another name for `trace`."""
        return self.trace

    @property
    def answer(self) -> str | None:
        return self.trace.answer

    @property
    def verdicts(self) -> dict[str, str]:
        """`"pass"`, `"fail"` or `"inconclusive"` for each check, by its name."""
        return {name: verdict.outcome for name, verdict in self._details.items()}

    @property
    def reasons(self) -> dict[str, str]:
        """Why, for each check that did not pass."""
        return {
            name: self.trace._scrub(verdict.message)
            for name, verdict in self._details.items()
            if verdict.outcome != "pass"
        }

    @property
    def success(self) -> bool:
        """No check failed, and every criterion passed."""
        failed = any(verdict.outcome == "fail" for verdict in self._details.values())
        return not failed and all(ruling.verdict == "pass" for ruling in self.criteria)

    def __bool__(self) -> bool:
        """So that `assert result` can fail."""
        return self.success

    def __str__(self) -> str:
        lines = [f"{self.verdicts[name]}: {name}: {reason}" for name, reason in self.reasons.items()]
        return "\n".join([self.trace.render(fold=True), *lines, *self.notes])

    def __repr__(self) -> str:
        spoiling = (
            ("fail",) if all(r.verdict != "inconclusive" for r in self.criteria) else ("fail", "inconclusive")
        )
        reasons = [
            f"{name}: {text}" for name, text in self.reasons.items() if self.verdicts[name] in spoiling
        ]
        return f"<Result: {'success' if self.success else '; '.join(reasons)}>"

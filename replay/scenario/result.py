"""How one run of a scenario came out."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import comb

from replay.checks import Verdict
from replay.errors import UsageError
from replay.scenario.judge import Ruling
from replay.trace import Trace
from replay.trace.lines import inert, printable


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
            name: self.trace.harness.scrub(verdict.message)
            for name, verdict in self._details.items()
            if verdict.outcome != "pass"
        }

    @property
    def success(self) -> bool:
        """The run was seen to its end, no check failed, and every criterion passed."""
        failed = any(verdict.outcome == "fail" for verdict in self._details.values())
        return not (failed or self._doubts) and all(ruling.verdict == "pass" for ruling in self.criteria)

    @property
    def _doubts(self) -> list[str]:
        """Why the run as a whole can't be judged, if it can't."""
        trace = self.trace
        doubts = list(trace.harness.unheard)
        if trace.stop and trace.stop.reason in ("watchdog", "unanswerable"):
            doubts.append(trace.stop.message)
        return [trace.harness.scrub(doubt) for doubt in dict.fromkeys(doubts)]

    def __bool__(self) -> bool:
        """So that `assert result` can fail."""
        return self.success

    def _told(self, *outcomes: str) -> list[str]:
        """The doubts, each once, and the checks that came out in one of these ways."""
        doubts = self._doubts
        return [
            *(
                f"{self.verdicts[name]}: {name}: {reason}"
                for name, reason in self.reasons.items()
                if self.verdicts[name] in outcomes and reason not in doubts
            ),
            *(f"not judged: {doubt}" for doubt in doubts),
        ]

    def __str__(self) -> str:
        lines = [self.trace.render(fold=True), *self._told("fail", "inconclusive"), *self.notes]
        return inert(printable("\n".join(lines)))

    def __repr__(self) -> str:
        unruled = any(ruling.verdict == "inconclusive" for ruling in self.criteria)
        reasons = self._told("fail", "inconclusive") if unruled else self._told("fail")
        said = "; ".join(reason.removeprefix("fail: ") for reason in reasons)
        return inert(printable(f"<Result: {'success' if self.success else said}>"))


def details_of(result: Result) -> dict[str, Verdict]:
    """Each check's whole verdict, by its name."""
    return result._details


def doubts_of(result: Result) -> list[str]:
    """Why the run as a whole can't be judged, if it can't."""
    return result._doubts


def of_verdicts(trace: Trace, details: dict[str, Verdict]) -> Result:
    return Result(trace, _details=details)


@dataclass(frozen=True)
class Samples:
    """One result for each take."""

    results: tuple[Result, ...]

    @property
    def passed(self) -> int:
        return sum(result.success for result in self.results)

    def pass_at(self, k: int) -> float:
        """pass@k: the chance that at least one of k takes succeeds."""
        return 1 - self._chance_all_among(len(self.results) - self.passed, k)

    def pass_all(self, k: int) -> float:
        """pass^k: the chance that all of k takes succeed."""
        return self._chance_all_among(self.passed, k)

    def _chance_all_among(self, some: int, k: int) -> float:
        takes = len(self.results)
        if type(k) is not int or not 1 <= k <= takes:
            raise UsageError(f"k is {k!r}, and there are {takes} takes. Give 1 to {takes}, or record more.")
        return comb(some, k) / comb(takes, k)

    def __str__(self) -> str:
        k = len(self.results)
        figures = f"pass@1 {self.pass_at(1):.2f}"
        if k > 1:
            figures += f", pass@{k} {self.pass_at(k):.2f}, pass^{k} {self.pass_all(k):.2f}"
        return f"{self.passed} of {k} takes succeeded: {figures}"

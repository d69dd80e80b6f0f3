"""Several recordings of one scenario, and how often it succeeds among them."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import count, takewhile
from math import comb
from pathlib import Path

from replay.errors import UsageError
from replay.scenario.result import Result


def take_path(cassette: Path, take: int) -> Path:
    """The first take is the scenario's own cassette."""
    return cassette if take == 1 else cassette.with_name(f"{cassette.stem}.take{take}{cassette.suffix}")


def takes_on_disk(cassette: Path) -> list[Path]:
    later = takewhile(Path.exists, (take_path(cassette, take) for take in count(2)))
    return [cassette, *later]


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

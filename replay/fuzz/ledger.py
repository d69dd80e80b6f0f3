"""What a fuzz has seen so far: every run once, and for each cause the simplest run that shows it."""

from __future__ import annotations

from collections.abc import Callable

from replay.fuzz.options import Progress, Stage
from replay.fuzz.plans import Outcome
from replay.fuzz.results import Record


class Ledger:
    def __init__(self, progress: Callable[[Progress], None] | None) -> None:
        self.records: list[Record] = []
        self.best: dict[str, Outcome] = {}
        self.loops = False
        """`terminates` has a finding."""
        self._seen: set[object] = set()
        self._progress = progress

    def add(self, outcome: Outcome) -> list[str]:
        """Gives the ids that are new."""
        if outcome.record.stage != "clean" and outcome.plan.key in self._seen:
            return []
        self._seen.add(outcome.plan.key)
        self.records.append(outcome.record)
        new = [id for id in outcome.record.findings if id not in self.best]
        for id in outcome.record.findings:
            self.loops |= id.startswith("terminates-")
            if id in new or _rank(outcome) < _rank(self.best[id]):
                self.best[id] = outcome
        return new

    def tell(self, stage: Stage, done: int, total: int | None) -> None:
        if self._progress:
            self._progress(Progress(stage, done, total, len(self.records), len(self.best)))


def _rank(outcome: Outcome) -> tuple[int, ...]:
    return len(outcome.record.fired), not outcome.record.real, *outcome.plan.size

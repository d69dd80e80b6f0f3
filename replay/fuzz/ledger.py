"""What a fuzz has seen so far: every run once, and for each cause the simplest of its worst runs."""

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
        """`terminates` has a finding, and no run could make it worse."""
        self._seen: set[object] = set()
        self._progress = progress

    def add(self, outcome: Outcome) -> list[str]:
        """Gives the ids that are new, or worse than they were."""
        if outcome.record.stage != "clean" and outcome.plan.key in self._seen:
            return []
        self._seen.add(outcome.plan.key)
        self.records.append(outcome.record)
        new = self.news_in(outcome)
        for id in outcome.record.findings:
            self.loops |= id.startswith("terminates-") and id in outcome.record.defects
            if id in new or _rank(outcome, id) < _rank(self.best[id], id):
                self.best[id] = outcome
        return new

    def news_in(self, outcome: Outcome) -> list[str]:
        record, best = outcome.record, self.best
        return [
            id for id in record.findings if id not in best or record.weight(id) > best[id].record.weight(id)
        ]

    def tell(self, stage: Stage, done: int, total: int | None) -> None:
        if self._progress:
            self._progress(Progress(stage, done, total, len(self.records), len(self.best)))


def _rank(outcome: Outcome, id: str) -> tuple[int, ...]:
    record = outcome.record
    return -record.weight(id), len(record.fired), not record.real, *outcome.plan.size

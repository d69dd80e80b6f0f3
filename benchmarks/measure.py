"""How the speed benchmarks measure, and the rows of their table."""

from __future__ import annotations

import gc
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Row(NamedTuple):
    work: str
    value: float
    at_most: float | None = None
    at_least: float | None = None
    detail: str = ""

    @property
    def in_bounds(self) -> bool:
        return (self.at_most is None or self.value <= self.at_most) and self.value >= (self.at_least or 0)

    def __str__(self) -> str:
        value = (
            f"{self.value:,.0f}" if self.value >= 20 or self.value == int(self.value) else f"{self.value:.2f}"
        )
        return f"| {self.work} | {value} | {self.detail} |"


HEADING = "| Work | Measured | Behind it |\n|---|---|---|"


def cpu_s(work: Callable[[], object]) -> float:
    started_s = time.process_time()
    work()
    return time.process_time() - started_s


def interleaved(works: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The median CPU time of each, over rounds in which each takes a turn. The first round only warms up."""
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(rounds + 1):
        for name, work in works.items():
            # Or one would pay for collecting the garbage of the one before it.
            gc.collect(1)
            times[name].append(cpu_s(work))
    return {name: statistics.median(taken[1:]) for name, taken in times.items()}


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def in_fresh_process(function: Callable[..., T], *arguments: Any) -> T:
    """For memory: a process that has done other work has freed room that hides what this needs."""
    # A spawned process would inherit its parent's peak. One from the fork server does not.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()

"""The machine's own clock, whatever is patched."""

from __future__ import annotations

import time as _time
from collections.abc import Callable

monotonic = _time.monotonic
monotonic_ns = _time.monotonic_ns
perf_counter = _time.perf_counter
perf_counter_ns = _time.perf_counter_ns
sleep = _time.sleep

wall_source: Callable[[], int] = _time.time_ns
"""Replaced while the wall clock is patched: that patch reaches even early references to `time.time_ns`."""


def time_ns() -> int:
    return wall_source()


def time() -> float:
    return wall_source() / 1e9

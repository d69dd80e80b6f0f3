"""Finds the stretches of a sequence that repeat."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

_FEWEST_ROUNDS = 6
_LONGEST_PERIOD = 24


def loops(items: Sequence[object]) -> Iterator[tuple[int, int, int]]:
    """The start, the period and the number of rounds of each long loop, in order and without overlap."""
    start = 0
    while start < len(items):
        step = 1
        for period in range(1, _LONGEST_PERIOD + 1):
            end = start + period
            while end < len(items) and items[end] == items[end - period]:
                end += 1
            rounds = (end - start) // period
            if rounds >= _FEWEST_ROUNDS:
                yield start, period, rounds
                step = rounds * period
                break
        start += step

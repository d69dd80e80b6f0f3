"""What can be computed from a few numbers, and how likely a figure is to be among that by chance."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

from replay.grounding.evidence import Fact

_MOST_TERMS = 10
_LARGEST_QUANTITY = 1_000


class Results:
    """Computed values. With enough of them any figure is one, so a hit is weighed against its odds."""

    def __init__(self, values: Iterable[float]) -> None:
        self._values = sorted({round(abs(value), 9) for value in values if math.isfinite(value)})

    def chance(self, low: float, high: float, grain: float) -> float | None:
        """None if no value lies in the range. Else the share of like figures nearby that would hit too."""
        if bisect_left(self._values, low) == bisect_right(self._values, high):
            return None
        middle, width = (low + high) / 2, max(grain, high - low)
        reach = max(middle / 4, 5 * width)
        near = self._values[
            bisect_left(self._values, middle - reach) : bisect_right(self._values, middle + reach)
        ]
        slots = {
            round(value / width)
            for value in near
            if abs(value - round(value / width) * width) <= (high - low)
        }
        return max(0, len(slots) - 1) * width / (2 * reach)


def one_step(facts: Sequence[Fact], dimension: str) -> Iterator[float]:
    """Sums, differences, products, quotients and percentages that could have this dimension."""
    if dimension == "percent":
        yield from _percentages(facts)
        return
    for (a, a_unit), (b, b_unit) in combinations(facts, 2):
        kinds = {a_unit.dimension, b_unit.dimension} - {""}
        if kinds <= {dimension} or (not dimension and len(kinds) == 1):
            yield from (a - b,) if dimension == "temperature" else (a + b, a - b)
    if dimension == "temperature":
        return
    rates, factors = _rates(facts), _factors(facts, dimension)
    for a in _terms(facts, dimension):
        for factor in factors:
            if factor != a:
                yield from (a * factor, a / factor)
        for rate in rates:
            yield from (a * rate, a * (1 + rate), a * (1 - rate))
    if dimension in ("", "count", "time", "speed"):  # How many fit in a budget; how long a distance takes.
        for (a, a_unit), (b, b_unit) in combinations(facts, 2):
            if a and b and a_unit.dimension and b_unit.dimension:
                ratio = max(abs(a / b), abs(b / a))
                if a_unit.dimension == b_unit.dimension and dimension in ("", "count"):
                    yield from (ratio, math.floor(ratio))
                elif "length" in (a_unit.dimension, b_unit.dimension):
                    yield ratio


def totals(facts: Sequence[Fact], dimension: str) -> Iterator[float]:
    """Bills: some of the amounts, each times a quantity, then a rate, then one amount more or less."""
    terms = [term for term in _terms(facts, dimension) if term][:_MOST_TERMS]
    quantities = [q for q in _factors(facts, dimension) if q.is_integer() and 1 < q <= _LARGEST_QUANTITY][:4]
    sums = [0.0]
    for term in terms:
        sums += [total + term for total in sums]
    yield from sums
    yield from (sum(pair) / 2 for pair in combinations(terms, 2))
    subtotals = [term * quantity for term in terms for quantity in (1, *quantities)]
    for a, b in combinations(terms, 2):
        subtotals += [a * m + b * n for m in (1, *quantities) for n in (1, *quantities)]
    for subtotal in subtotals:
        for rate in (0, *_rates(facts)[:3]):
            for value in {subtotal * (1 + rate), subtotal * (1 - rate)}:
                yield value
                for term in terms[:6]:
                    if value != term:  # Twice a price needs a 2 from somewhere.
                        yield from (value + term, value - term)


def running_sums(values: Sequence[float]) -> Iterator[float]:
    """Of each stretch of an itemised list, and of each column of a table, up to its last row."""
    for stride in (1, 2, 3):
        for last in range(1, stride + 1):
            total = 0.0
            for count, value in enumerate(values[-last::-stride] if len(values) >= last else (), 1):
                total += value
                yield from (total, total / count)


def _terms(facts: Sequence[Fact], dimension: str) -> list[float]:
    allowed = ("", dimension)
    return [
        v for v, unit in facts if unit.dimension in allowed or (not dimension and unit.dimension != "percent")
    ]


def _factors(facts: Sequence[Fact], dimension: str) -> list[float]:
    """Quantities and durations; and amounts of money that are not whole, since they may be exchange rates."""
    return [
        value
        for value, unit in facts
        if value
        and (
            unit.dimension in ("", "count", "time", "length", "mass", "volume")
            or (unit.dimension == dimension == "money" and not value.is_integer())
        )
    ]


def _rates(facts: Sequence[Fact]) -> list[float]:
    found = [value for value, unit in facts if 0 < value < 1 and unit.dimension in ("", "percent")]
    found += [value / 100 for value, unit in facts if unit.dimension == "percent"]
    return found + [value / 100 for value, unit in facts if not unit.dimension and value in range(5, 100, 5)]


def _percentages(facts: Sequence[Fact]) -> Iterator[float]:
    yield from (100 - value for value, unit in facts if unit.dimension == "percent")
    for (a, a_unit), (b, b_unit) in combinations(facts, 2):
        kinds = {a_unit.dimension, b_unit.dimension} - {""}
        if kinds == {"percent"}:
            yield from (a + b, a - b)
        elif len(kinds) < 2 and "temperature" not in kinds and a and b:
            yield from (100 * a / b, 100 * b / a, 100 * (a - b) / a, 100 * (a - b) / b)
            if a + b:
                yield from (100 * a / (a + b), 100 * b / (a + b))

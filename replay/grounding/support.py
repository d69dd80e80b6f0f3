"""Decides, for each figure of an answer, whether the evidence supports it."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice, pairwise

from replay.grounding import cues, schedule, units
from replay.grounding.arithmetic import Results, one_step, running_sums, totals
from replay.grounding.evidence import Evidence, Fact
from replay.grounding.figures import Number
from replay.grounding.moments import Moment
from replay.grounding.numerals import in_words

_ROUNDS = 3
"""A total may come before the subtotals that it is made of."""
_NEAREST = 8
_MOST_OPERANDS = 40
_CONTEXT_CHARS = 160
_BY_CHANCE = 0.08
"""A computed figure is accepted if at most this share of wrong ones near it would be too."""
_BY_CHANCE_IF_CUED = 0.5
"""The same, where the sentence says that something was computed."""


def unsupported(answer: str, figures: Sequence[Number | Moment], evidence: Evidence) -> list[Number | Moment]:
    judge = _Judge(answer, evidence)
    left = [figure for figure in figures if not judge.accepts(figure, computed=False)]
    for _ in range(_ROUNDS):
        before, left = left, [figure for figure in left if not judge.accepts(figure, computed=True)]
        if len(left) == len(before):
            break
    worked = {figure for pair in judge.worked_examples(left) for figure in pair}
    return [figure for figure in left if figure not in worked]


def sentence_span(answer: str, figure: Number | Moment) -> tuple[int, int]:
    start, end = max(0, figure.start - _CONTEXT_CHARS), figure.end + _CONTEXT_CHARS
    ends = [match.end() for match in cues.SENTENCE_END.finditer(answer, start, figure.start)]
    following = cues.SENTENCE_END.search(answer, figure.end, end)
    return ends[-1] if ends else start, following.start() if following else end


class _Judge:
    def __init__(self, answer: str, evidence: Evidence) -> None:
        self._answer = answer
        self._evidence = evidence
        self._stated: list[Number] = []
        """The answer's supported numbers, in order. A computation most often starts from these."""
        self._results: dict[tuple[str, bool], Results] = {}
        self._units: dict[float, list[units.Unit]] = {}
        for value, unit in evidence.facts:
            self._units.setdefault(round(value, 9), []).append(unit)

    def accepts(self, figure: Number | Moment, *, computed: bool) -> bool:
        if isinstance(figure, Moment):
            return not computed and self._accepts_moment(figure)
        if computed:
            accepted = self._is_counted(figure) or self._is_computed(figure)
        else:
            accepted = self._is_quoted(figure) or self._is_rounded(figure) or self._is_converted(figure)
        if accepted:
            self._stated.insert(bisect_left(self._stated, figure.start, key=lambda n: n.start), figure)
            return True
        return bool(figure.parts) and all(self.accepts(part, computed=computed) for part in figure.parts)

    def worked_examples(self, left: Sequence[Number | Moment]) -> Iterator[tuple[Number, Number]]:
        """In "3 would cost 59,700" the model chose the quantity, and the total follows from it."""
        numbers = [figure for figure in left if isinstance(figure, Number)]
        prices = [value for value, unit in self._pool if unit.dimension in ("", "money") and value > 1]
        for quantity, total in pairwise(numbers):
            counts = quantity.step == 1 and quantity.unit.dimension in ("", "count", "time")
            near = total.start < sentence_span(self._answer, quantity)[1]
            if counts and near and any(abs(quantity.value * price - total.value) < 0.005 for price in prices):
                yield quantity, total

    def _accepts_moment(self, moment: Moment) -> bool:
        if schedule.has_moment(moment, self._sentence(moment), self._evidence):
            return True
        if not moment.ambiguous:
            return False
        pieces = re.finditer(r"\d+", self._answer[moment.start : moment.end])
        parts = [Number(moment.start + p.start(), moment.start + p.end(), float(p[0])) for p in pieces]
        return all(self._is_quoted(part) or self._is_counted(part) for part in parts)

    def _is_quoted(self, number: Number) -> bool:
        before, evidence = self._before(number), self._evidence
        plain = self._answer[number.start : number.end].isdecimal() and number.unit == units.UNKNOWN
        for value in self._signs(number, (number.value, *number.others)):
            found = self._units.get(round(value, 9), ())
            if value in evidence.variants or (found and (plain or any(u != units.ID for u in found))):
                return True
        if number.value in schedule.parts_of_moments(evidence, number.unit):
            return True
        if number.value in (1, 5, 10, 100) and cues.SCALE_BEFORE.search(before):
            return True
        if number.value == 1 and re.match(
            r" ?[^\d\n]{0,14}(?:=|≈|equals|is worth|당|에)", self._after(number)
        ):
            return number.unit.dimension != "temperature"  # "1 USD = ..."
        if (
            plain
            and number.value <= 31
            and re.search(r"(?:[a-z]{3}\.? \d\d?(?: ?[-–~] ?| to | and ))$", before)
        ):
            return number.value in schedule.parts_of_moments(evidence, units.ORDINAL)  # "March 3-5"
        if plain and re.match(r" ?(?:[-–~]|to) ?\d\d?(?::\d\d)? ?(?:[ap]\.?m|시)", self._after(number), re.I):
            return any(minute % 720 == number.value % 12 * 60 for minute in evidence.minutes)  # "2-4 pm"
        on_the_hour = (minute % 720 == number.value % 12 * 60 for minute in evidence.minutes)
        if plain and number.value <= 12 and cues.HOUR_AFTER.match(self._after(number)) and any(on_the_hour):
            return True  # "It is 3 in Seoul"
        spelled = self._answer[number.start : number.end]
        if any(known.startswith(f"{spelled}.") for known in evidence.ids if "." in spelled):
            return True  # "3.11" of "3.11.4"
        if plain and (cues.NAMES_AN_ID.search(before) or self._after(number)[:1] in ("번", "편", "호")):
            digits = re.compile(rf"(?<!\d)0*{self._answer[number.start : number.end]}(?!\d)")
            return digits.search(" ".join(evidence.ids)) is not None
        return False

    def _is_rounded(self, number: Number) -> bool:
        dimension = number.unit.dimension
        return any(_fits(unit, dimension) for unit in self._units_within(number, 1, 0))

    def _is_converted(self, number: Number) -> bool:
        unit = number.unit
        if unit == units.PERCENT:
            return abs(number.value) <= 100 and any(
                _fits(u, "percent") for u in self._units_within(number, 100, 0)
            )
        if unit.dimension in ("money", "") and number.step <= 1:  # Payment services count in cents.
            found = self._units.get(round(abs(number.value) * 100, 6), ())
            in_cents = ("money", "") if number.step == 0.01 else ()
            return any(u.factor == 0.01 or u.dimension in in_cents for u in found)
        for source, factor, offset in units.sources_of(unit):
            for found_unit in self._units_within(number, factor, offset):
                if found_unit in (source, units.Unit(unit.dimension)):
                    return True
                # With no unit to go by, only a figure that the answer also gives in the other unit.
                if found_unit == units.UNKNOWN and (number.step < 1 or abs(number.value) >= 30):
                    return unit.dimension != "temperature" or source != units.KELVIN
        return False

    def _is_counted(self, number: Number) -> bool:
        if number.unit.dimension not in ("", "count", "ordinal") and number.unit != units.DAY:
            return False
        before, after = self._before(number), self._after(number)
        if (number.value, units.COUNT) in self._evidence.sums:
            return True
        if number.step != 1 or number.value < 0 or self._is_an_amount(before, after):
            return False
        if number.value in self._evidence.counts or (number.value > 1 and number.value in self._items):
            return True
        is_subset = (
            number.unit == units.ORDINAL or cues.SUBSET.search(before) or cues.SUBSET_AFTER.match(after)
        )
        is_subset = is_subset or cues.CHOICE.search(before) or cues.CHOICE_AFTER.match(after)
        if (is_subset or cues.FILTERED.search(self._sentence(number))) and (
            number.value <= self._evidence.longest_list
        ):
            return True
        budgets = [value for value, unit in self._evidence.asked if unit.dimension == "money"]
        prices = [value for value, unit in self._pool if unit.dimension == "money" and value not in budgets]
        return any(price and budget // price == number.value for budget in budgets for price in prices)

    def _is_an_amount(self, before: str, after: str) -> bool:
        words = (cues.MEASURE.search(before), cues.MEASURE_AFTER.match(after))
        named = {word[1].casefold() for word in words if word} & self._evidence.measures
        return bool(named - cues.TALLIES or cues.AMOUNT.search(before) or cues.AMOUNT_AFTER.match(after))

    def _is_computed(self, number: Number) -> bool:
        dimension = number.unit.dimension
        low, high = self._range(number)
        cued = cues.COMPUTED.search(self._sentence(number)) is not None
        if dimension == "time" and number.unit.factor:
            spans = Results(span / number.unit.factor for span in schedule.spans_s(self._evidence))
            if spans.chance(low, high, number.step) is not None:
                return True
        if dimension == "temperature" and not cued:
            return False
        if not cued and number.step == 1 and dimension != "percent" and high - low <= 1 and high < 100:
            low = high = abs(number.value)  # A small whole number is the rounding of too many things.
        grain = min(_grain(number), max(number.step, abs(number.value) / 50))
        for results in self._computations(number, dimension):
            chance = results.chance(low, high, grain)
            if chance is not None and chance <= (_BY_CHANCE_IF_CUED if cued else _BY_CHANCE):
                return True
        return False

    def _computations(self, number: Number, dimension: str) -> Iterator[Results]:
        """From the narrowest choice of operands to the widest."""
        place = bisect_left(self._stated, number.start, key=lambda n: n.start)
        near = (
            self._stated[max(0, place - _NEAREST) : place][::-1] + self._stated[place : place + _NEAREST // 2]
        )
        sentence = sentence_span(self._answer, number)
        beside = [(n.value, n.unit) for n in near if sentence[0] <= n.start < sentence[1]]
        beside += [(float(n), units.COUNT) for n in in_words(self._sentence(number))]
        yield Results(one_step(beside, dimension))
        yield self._cached(dimension, wide=False)
        earlier = self._stated[max(0, place - 10 * _NEAREST) : place]
        yield Results(running_sums([n.value for n in earlier if n.unit.dimension == dimension]))
        close = _operands(
            [*beside, *((n.value, n.unit) for n in near), *islice(self._evidence.asked, _NEAREST)]
        )
        yield Results(one_step(close, dimension))
        yield self._cached(dimension, wide=True)
        if dimension in ("money", "", "count"):
            pool = _operands([*close, *self._pool])
            yield Results(one_step(pool[: _MOST_OPERANDS // 2], dimension))
            if abs(number.value) / number.step >= 100:
                yield Results(totals(pool, dimension))

    def _cached(self, dimension: str, *, wide: bool) -> Results:
        if (dimension, wide) not in self._results:
            aggregates = [fact for fact in self._evidence.aggregates if _fits(fact[1], dimension)]
            if wide:
                counts = [(float(n), units.COUNT) for n in sorted(self._evidence.counts)[-4:] if n]
                extra = counts if dimension == "percent" else aggregates[:1]
                values = one_step(_operands([*self._pool, *extra]), dimension)
            else:
                values = (value for value, _ in aggregates)
            self._results[dimension, wide] = Results(values)
        return self._results[dimension, wide]

    @cached_property
    def _pool(self) -> list[Fact]:
        """The user's numbers and those of the records that were spoken of; all numbers, if they are few."""
        evidence = self._evidence
        spoken = " ".join([self._answer, *evidence.user_texts])[:20_000].casefold()
        records = (own for names, own in evidence.records if any(name.casefold() in spoken for name in names))
        named = [fact for own in islice(records, _MOST_OPERANDS) for fact in own]
        few = len(evidence.facts) - len(evidence.offered) <= _MOST_OPERANDS
        rest = [f for f in evidence.facts if f not in evidence.offered and (few or f[1] == units.PERCENT)]
        return _operands([*islice(evidence.asked, _MOST_OPERANDS // 2), *named, *rest])[:_MOST_OPERANDS]

    @cached_property
    def _items(self) -> set[int]:
        """How many things the answer lists: in all, and in each list. A table's header is no item."""
        counts = [len(cues.ITEM.findall(block)) for block in (self._answer, *self._answer.split("\n\n"))]
        return {count - ("\n|" in self._answer) for count in counts} | set(counts)

    @cached_property
    def _sorted(self) -> list[float]:
        return sorted(self._units)

    def _units_within(self, number: Number, factor: float, offset: float) -> Iterator[units.Unit]:
        """Those of each fact that, times `factor` plus `offset`, rounds to the number."""
        low, high = self._range(number)
        for sign in self._signs(number, [-1 if number.value < 0 else 1]):
            first, last = sorted(((sign * low - offset) / factor, (sign * high - offset) / factor))
            for place in range(bisect_left(self._sorted, first), bisect_right(self._sorted, last)):
                yield from self._units[self._sorted[place]]

    def _range(self, number: Number) -> tuple[float, float]:
        """The magnitudes that the number may be a rounding of."""
        size = abs(number.value)
        reach = number.step / 2
        if size % 10 == 0 and re.match(r"s\b", self._after(number)):
            return size, size + 9.99  # "in the 70s"
        if cues.HEDGE_BEFORE.search(self._before(number)) or cues.HEDGE_AFTER.match(self._after(number)):
            fives = min(2.5 * number.step, size * 0.05) if size % (5 * number.step) == 0 else 0
            reach = max(min(_grain(number) * 0.999, size * 0.1), fives, reach)
        elif number.step > 1:
            reach = min(reach, size * 0.05)
        elif number.unit.dimension != "money":
            reach = max(reach, min(_grain(number) / 2, size * 0.005))
        return size - reach * (1 + 1e-9), size + reach * (1 + 1e-9)

    def _signs(self, number: Number, values: Iterable[float]) -> list[float]:
        """Words often carry the sign ("down 3%"), but 5 degrees are not -5."""
        strict = number.unit.dimension == "temperature" and not cues.BELOW_ZERO.search(self._sentence(number))
        return [signed for value in values for signed in ((value,) if strict else (value, -value))]

    def _before(self, figure: Number) -> str:
        return self._answer[max(0, figure.start - 24) : figure.start]

    def _after(self, figure: Number) -> str:
        return self._answer[figure.end : figure.end + 24]

    def _sentence(self, figure: Number | Moment) -> str:
        return self._answer[slice(*sentence_span(self._answer, figure))]


def _fits(unit: units.Unit, dimension: str) -> bool:
    return unit != units.ID and (not dimension or unit.dimension in ("", dimension))


def _operands(facts: Iterable[Fact]) -> list[Fact]:
    """Each value once, with the most that is known of its unit."""
    known: dict[float, units.Unit] = {}
    for value, unit in facts:
        if unit.dimension not in ("id", "ordinal") and known.get(value, units.UNKNOWN) == units.UNKNOWN:
            known[value] = unit
    return [(float(value), unit) for value, unit in known.items()]


def _grain(number: Number) -> float:
    """The worth of its last digit that is not a trailing zero."""
    grain = number.step
    while number.step >= 1 and number.value and number.value % (grain * 10) == 0:
        grain *= 10
    return grain

"""Everything that the model was given, reduced to numbers, dates, times and counts."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from replay.calls.results import as_text, fields_of, is_empty, looks_failed, parse_text
from replay.grounding import units
from replay.grounding.figures import scan
from replay.grounding.moments import Date
from replay.grounding.numerals import in_words, readings
from replay.grounding.units import Unit

_DEEPEST = 40
_CACHED_CHARS = 4_000
_PROSE_CHARS = 20_000
"""Numbers in words are read only in a text shorter than this."""
_HAS_FIGURE = re.compile(r"\d|[십백천만억] ?원")
_LABEL = re.compile(r"([A-Za-z_가-힣]{2,}+)[\"']? ?(?:[:=]|is|of)? ?$")
_BULLET = re.compile(r"^ *(?:[-*•]|\d+[.)]) ", re.M)
_ZONE = re.compile(r"\d(?:Z\b|\+\d\d:?\d\d)|:\d\d-\d\d:?\d\d\b|\b(?:UTC|GMT|[A-Z]{1,2}[SDE]T)\b")

Fact = tuple[float, Unit]


class _Found(NamedTuple):
    facts: tuple[Fact, ...]
    variants: tuple[float, ...]
    dates: tuple[Date, ...]
    minutes: tuple[int, ...]
    ids: tuple[str, ...]


class Evidence:
    def __init__(self) -> None:
        self.facts: dict[Fact, None] = {}
        """In order of arrival, as are the other dicts here."""
        self.variants: set[float] = set()
        """Less likely readings of the same digits. They may be quoted, but nothing is derived from them."""
        self.asked: dict[Fact, None] = {}
        """The user's own."""
        self.offered: dict[Fact, None] = {}
        """From tool definitions."""
        self.dates: dict[Date, None] = {}
        self.minutes: dict[int, None] = {}
        self.zoned = False
        """Some time names its zone, so an answer may give it in another."""
        self.ids: list[str] = []
        self.measures: set[str] = set()
        """The last word of each name under which a result holds a number."""
        self.counts: set[int] = set()
        self.longest_list = 0
        self.aggregates: dict[Fact, None] = {}
        """Sums, means and spreads of columns."""
        self.sums: set[Fact] = set()
        self.records: list[tuple[list[str], list[Fact]]] = []
        """The texts and the numbers of each object in a result."""
        self.user_texts: list[str] = []
        self._seen: set[tuple[str, Unit]] = set()

    def add_user(self, value: object) -> None:
        text = as_text(value)
        if text not in self.user_texts:
            self.user_texts.append(text)
            self.asked |= dict.fromkeys(self._walk(value, "", 0, deep=True) + self._words(text))

    def add_prompt(self, text: str) -> None:
        self._text(text, units.UNKNOWN)
        self._words(text)

    def add_definition(self, value: object) -> None:
        known = len(self.facts)
        self._text(as_text(value), units.UNKNOWN)
        self.offered |= dict.fromkeys(list(self.facts)[known:])

    def add_result(self, value: object) -> None:
        value = parse_text(value) if isinstance(value, str) else value
        facts = self._walk(value, "", 0)
        if fields_of(value) and not is_empty(value) and not looks_failed(value):
            self._count([1])
        if isinstance(value, str):
            self._words(value)
            rows = [row for row in value.splitlines() if row.strip()]
            listed = {len(rows), len(rows) - 1, len(_BULLET.findall(value)), value.count(",") + 1}
            self._count(count for count in listed if count > 1)
            by_unit: defaultdict[Unit, list[float]] = defaultdict(list)
            for number, unit in facts:
                by_unit[unit].append(number)
            for unit, column in by_unit.items():
                self._column(column, unit)

    def add_series(self, outputs: Sequence[object]) -> None:
        """The results of one tool's calls, as the rows of one table."""
        rows: list[object] = []
        for output in outputs:
            output = parse_text(output) if isinstance(output, str) else output
            if isinstance(output, str) and len(output) < _CACHED_CHARS:
                output = dict(enumerate(number for number, _ in _read_short(output, units.UNKNOWN).facts))
            rows += output if isinstance(output, list) else [output]
        self._table(rows, "")
        self._count([len(outputs)])

    def _walk(self, value: object, name: str, depth: int, *, deep: bool = False) -> list[Fact]:
        """Takes in every figure under `value`. Returns its own, or with `deep` those of its parts too."""
        if isinstance(value, str):
            parsed = parse_text(value) if value[:1] in ("{", "[") else value
            if isinstance(parsed, str):
                return self._text(value, units.unit_of_field(name))
            value = parsed
        if value is None or isinstance(value, bool | bytes) or depth > _DEEPEST:
            return []
        if isinstance(value, int | float | Decimal):
            number = _as_float(value)
            if number is None:
                return []
            fact = (number, units.unit_of_field(name))
            self.facts[fact] = None
            return [fact]
        own: list[Fact] = []
        if isinstance(value, list | tuple | set | frozenset) and not hasattr(value, "_fields"):
            for item in value:
                own += self._walk(item, name, depth + 1, deep=deep)
            self._table(list(value), name)
            return own if deep else []
        fields = value if isinstance(value, dict) else fields_of(value)
        if fields is None:
            return self._walk(parse_text(as_text(value)), name, depth + 1, deep=deep)
        for key, item in fields.items():
            label = key if isinstance(key, str) else str(key)
            if not label.isidentifier():
                self._text(label, units.UNKNOWN)
            elif not label.isalpha() and _HAS_FIGURE.search(label):  # "change_24h" grounds "in 24 hours".
                self._text(label.replace("_", " "), units.UNKNOWN)
            if type(item) in (int, float):
                self.measures.add(label.rpartition("_")[2].casefold())
            known = units.unit_of_field(label) != units.UNKNOWN or units.unit_of_field(name) == units.ID
            own += self._walk(item, label if known else name or label, depth + 1, deep=deep)
        self._record(fields, own, name)
        return own if deep else []

    def _record(self, fields: Mapping[Any, Any], own: list[Fact], name: str) -> None:
        if own:
            self.records.append(([v for v in fields.values() if isinstance(v, str) and 1 < len(v) < 80], own))
        if isinstance(fields.get("month"), int) and isinstance(fields.get("day"), int):
            year = fields.get("year")
            self.dates[year if isinstance(year, int) else None, fields["month"], fields["day"]] = None
        if isinstance(fields.get("hour"), int) and isinstance(minute := fields.get("minute", 0), int):
            self.minutes[fields["hour"] * 60 + minute] = None
        # A mapping whose values are all of one type is a list with names: {"seoul": 24, "busan": 27}.
        kinds = set(map(type, fields.values()))
        if len(fields) > 1 and (len(kinds) == 1 or kinds == {int, float}) and kinds != {str}:
            dimensions = {units.unit_of_field(str(key)).dimension for key in fields}
            if len(dimensions) == 1:
                self._table(list(fields.values()), name)

    def _table(self, rows: list[object], name: str) -> None:
        self._count([len(rows)])
        if len(rows) < 2:
            return
        cells: defaultdict[str, list[object]] = defaultdict(list)
        for row in rows:
            fields = row if isinstance(row, dict) else fields_of(row)
            if fields is None:
                fields = dict(enumerate(row)) if isinstance(row, list | tuple) else {name: row}
            for key, cell in fields.items():
                cells[str(key)].append(cell)
        columns: dict[str, list[float]] = {}
        for key, column in cells.items():
            if all(isinstance(cell, list) for cell in column):
                self._count([sum(len(cell) for cell in column if isinstance(cell, list))])
            kinds = Counter(cell for cell in column if isinstance(cell, str | bool))
            if len(kinds) < len(column):
                self._count([*kinds.values(), len(kinds)] if kinds else [])
            numbers = [number for cell in column if (number := _cell_number(cell)) is not None]
            if len(numbers) > 1 and units.unit_of_field(key) != units.ID:
                self._column(numbers, units.unit_of_field(key))
                self._count([sum(map(bool, numbers))])
                columns[key] = numbers
        for key, weights in columns.items():
            if units.unit_of_field(key) == units.COUNT:
                for other, amounts in columns.items():
                    if other != key and len(amounts) == len(weights):
                        total = sum(a * w for a, w in zip(amounts, weights, strict=True))
                        self.aggregates[total, units.unit_of_field(other)] = None

    def _column(self, numbers: list[float], unit: Unit) -> None:
        if len(numbers) > 1:
            self.sums.add((sum(numbers), unit))
            for value in (sum(numbers), sum(numbers) / len(numbers), max(numbers) - min(numbers)):
                self.aggregates[value, unit] = None

    def _count(self, counts: Iterable[int]) -> None:
        for count in counts:
            self.counts.add(count)
            self.longest_list = max(self.longest_list, count)

    def _words(self, text: str) -> list[Fact]:
        facts = [(float(n), units.UNKNOWN) for n in in_words(text)] if len(text) < _PROSE_CHARS else []
        self.facts |= dict.fromkeys(facts)
        return facts

    def _text(self, text: str, unit: Unit) -> list[Fact]:
        if not _HAS_FIGURE.search(text):
            return []
        short = len(text) < _CACHED_CHARS
        fresh = (text, unit) not in self._seen
        if not short and not fresh:
            return []
        found = _read_short(text, unit) if short else _read(text, unit)
        if fresh:
            self._seen.add((text, unit))
            self.facts |= dict.fromkeys(found.facts)
            self.variants.update(found.variants)
            self.ids += found.ids
            if found.dates or found.minutes:
                self.dates |= dict.fromkeys(found.dates)
                self.minutes |= dict.fromkeys(found.minutes)
                self.zoned = self.zoned or _ZONE.search(text) is not None
        return list(found.facts)


def _read(text: str, unit: Unit) -> _Found:
    numbers, moments, ids = scan(text)
    facts: list[Fact] = []
    variants: list[float] = []
    for number in numbers:
        own = number.unit
        if own == units.UNKNOWN:
            label = _LABEL.search(text[max(0, number.start - 24) : number.start])
            own = units.unit_of_field(label[1]) if label else own
        facts.append((number.value, unit if own == units.UNKNOWN else own))
        variants += number.others
        variants += [part.value for part in number.parts]
        digits = text[number.start : number.end]
        if "," in digits and _is_in_a_row(text, number.start, number.end):
            facts += [(found[0].value, unit) for piece in digits.split(",") if (found := readings(piece))]
    for moment in moments:
        if moment.ambiguous:
            variants += map(float, re.findall(r"\d+", text[moment.start : moment.end]))
    dates = tuple(date for moment in moments for date in moment.dates)
    minutes = tuple(minute for moment in moments for minute in moment.minutes)
    return _Found(tuple(facts), tuple(variants), dates, minutes, tuple(ids))


_read_short = lru_cache(maxsize=2048)(_read)
"""A fuzzer shows the same prompts and results again in every run."""


def _is_in_a_row(text: str, start: int, end: int) -> bool:
    """In "lamp,3,199" and "[100,200]" the commas part values."""
    after = text[end : end + 2]
    return text[start - 1 : start] in (",", "[") or (
        len(after) == 2 and after[0] == "," and after[1].isalpha()
    )


def _as_float(value: int | float | Decimal) -> float | None:
    try:
        number = float(value)
    except (OverflowError, ValueError):
        return None
    return number if math.isfinite(number) else None


def _cell_number(cell: object) -> float | None:
    if isinstance(cell, str):
        if len(cell) > 16 or not (cell[:1].isdecimal() or cell[:1] in units.CURRENCY_SIGNS):
            return None
        facts = _read_short(cell, units.UNKNOWN).facts
        return facts[0][0] if len(facts) == 1 else None
    return _as_float(cell) if isinstance(cell, int | float | Decimal) and not isinstance(cell, bool) else None

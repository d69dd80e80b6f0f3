"""Whether a date, a time of day or a span between them follows from the evidence."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterator
from itertools import combinations, islice

from replay.grounding import units
from replay.grounding.evidence import Evidence
from replay.grounding.moments import Date, Moment

_MOST_COMBINED = 24
_DAY_MINUTES = 24 * 60
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_LEAP_YEAR = 2024
_RELATIVE = (
    (re.compile(r"tomorrow|내일"), (1,)),
    (re.compile(r"yesterday|어제"), (-1,)),
    (re.compile(r"day after|모레"), (2,)),
    (
        re.compile(r"(?:mon|tues|wednes|thurs|fri|satur|sun)day|week|요일|주말|[음번난] ?주"),
        tuple(range(-14, 15)),
    ),
)
_NAMES_A_ZONE = re.compile(r"\b(?:UTC|GMT|[A-Z]{1,2}[SDE]?T)\b|(?i:local|\btime\b)|시간|현지|기준")


def has_moment(moment: Moment, sentence: str, evidence: Evidence) -> bool:
    if moment.dates:
        return any(_has_date(date, evidence) for date in moment.dates)
    return any(_has_time(minute, sentence, evidence) for minute in moment.minutes)


def parts_of_moments(evidence: Evidence, unit: units.Unit) -> set[float]:
    """What "the 25th", "25일" or "in 2026" may quote."""
    found: set[float] = set()
    if unit in (units.UNKNOWN, units.YEAR):
        found.update(year for year, _, _ in evidence.dates if year)
    if unit in (units.ORDINAL, units.DAY):
        found.update(day for _, _, day in evidence.dates if day)
    return found


def spans_s(evidence: Evidence) -> Iterator[float]:
    """Between two dates (with and without the last day), between two years, and between two times."""
    days = [day for date in islice(evidence.dates, _MOST_COMBINED) if (day := _ordinal(date, evidence))]
    for first, second in combinations(days, 2):
        yield from (abs(first - second) * 86_400, (abs(first - second) + 1) * 86_400)
    years = [value for value, unit in evidence.facts if not unit.dimension and 1000 <= value < 2100]
    for year in {year for year, _, _ in islice(evidence.dates, _MOST_COMBINED) if year}:
        yield from (abs(year - other) * units.YEAR.factor for other in years[:_MOST_COMBINED])
    for first, second in combinations(islice(evidence.minutes, _MOST_COMBINED), 2):
        yield from (abs(first - second) * 60, (_DAY_MINUTES - abs(first - second)) * 60)


def _has_date(date: Date, evidence: Evidence) -> bool:
    year, month, day = date
    for known_year, known_month, known_day in evidence.dates:
        same_year = not year or not known_year or year == known_year
        if same_year and month == known_month and day in (None, known_day):
            return True
    if day is None:
        return year is None or (year, units.UNKNOWN) in evidence.facts
    wanted = _ordinal(date, evidence)
    if wanted is None:
        return False
    for value, _ in evidence.facts:  # 20261225
        if 19e6 < value < 21e6 and value % 10_000 == month * 100 + day and year in (None, value // 10_000):
            return True
    for seconds in _timestamps_s(evidence):  # In any zone.
        for hours in (-12, 14):
            stamp = datetime.date.fromordinal(_EPOCH + int(seconds + hours * 3600) // 86_400)
            if (stamp.month, stamp.day) == (month, day) and year in (None, stamp.year):
                return True
    shifts = _day_shifts(evidence)
    return any((start := _ordinal(known, evidence)) and wanted - start in shifts for known in evidence.dates)


def _day_shifts(evidence: Evidence) -> set[int]:
    said = " ".join(evidence.user_texts).lower()
    shifts = {shift for pattern, days in _RELATIVE if pattern.search(said) for shift in days}
    for value, unit in evidence.facts:
        if unit.dimension == "time" and unit.factor >= units.DAY.factor and abs(value) < 10_000:
            days = round(value * unit.factor / units.DAY.factor)
            shifts.update((days, -days))
    return shifts


def _has_time(minute: int, sentence: str, evidence: Evidence) -> bool:
    if minute in evidence.minutes:
        return True
    converted = evidence.zoned and _NAMES_A_ZONE.search(sentence)
    if converted and any((minute - known) % 30 == 0 for known in evidence.minutes):
        return True
    if any((seconds // 60 - minute) % 30 == 0 for seconds in _timestamps_s(evidence)):
        return True
    shifts = set()
    for value, unit in evidence.facts:
        if unit.dimension == "time" and unit.factor < units.DAY.factor:
            shifts.add(value * (unit.factor or 60) // 60)
        elif unit == units.UNKNOWN and value == minute // 60 * 100 + minute % 60 and value > 100:
            return True  # "1430"
    return any(
        (minute - known) % _DAY_MINUTES in shifts or known - minute in shifts for known in evidence.minutes
    )


def _timestamps_s(evidence: Evidence) -> Iterator[float]:
    for value, _ in evidence.facts:
        if 1e9 <= value < 4e9:
            yield value
        elif 1e12 <= value < 4e12:
            yield value / 1000


def _ordinal(date: Date, evidence: Evidence) -> int | None:
    year = date[0] or next((known for known, _, _ in islice(evidence.dates, 9) if known), _LEAP_YEAR)
    try:
        return datetime.date(year, date[1], date[2] or 0).toordinal()
    except (ValueError, OverflowError):
        return None

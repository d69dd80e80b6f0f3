"""Dates as programs write them, and whether two texts write two days in one format.

No format is listed. A date is cut into its parts, and each part must be the same thing of both days, such as
the month's name or the year.
"""

from __future__ import annotations

import re
from datetime import date

_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def _any_of(names: tuple[str, ...], *others: str) -> str:
    return rf"\b(?i:{'|'.join([*(f'{name[:3]}(?:{name[3:]})?' for name in names), *others])})(?![A-Za-z])"


TIME = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s?(?i:[AP]M)\b)?"
_ZONE = r"(?:Z| ?(?:GMT|UTC)?[+-]\d\d:?\d\d(?: \([\w ]+\))?| (?:UTC|[A-Z]{2,3}T)\b)?"
_AT_TIME = rf"(?:T|,? +(?:at +)?){TIME}{_ZONE}"
_MONTH = _any_of(_MONTHS, "Sept") + r"\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_YEAR = r"2\d{3}"
_GAP = r"(?:,? {1,2}(?:of )?|[-/])"

WEEKDAY = _any_of(_WEEKDAYS)
DATE = (
    r"(?:\d{4}[-/.] ?\d\d?[-/.] ?\d\d?"
    rf"|\d\d?[-/.]\d\d?[-/.](?:{_YEAR}|\d\d)"
    rf"|{_YEAR} ?[년年] ?\d\d? ?[월月] ?\d\d? ?[일日]"
    rf"|{_YEAR}[01]\d[0-3]\d(?![0-9A-Fa-f])"
    rf"|(?:{_DAY}{_GAP})?{_MONTH}{_GAP}{_YEAR}"
    rf"|{_MONTH}{_GAP}{_DAY}(?:(?:{_AT_TIME})?{_GAP}{_YEAR})?"
    rf"|{_YEAR}{_GAP}{_MONTH}{_GAP}{_DAY}"
    rf"|{_DAY}{_GAP}{_MONTH}(?!{_GAP}{_DAY}{_GAP}{_YEAR})(?:[- ]\d\d(?![:\d]))?"
    rf")(?:{_AT_TIME})?"
)

_TIME_OF_DAY = re.compile(_AT_TIME)
_PART = re.compile(r"(\d+)(?:st|nd|rd|th)?|([a-z]{3,})")


def formats_of(text: str, day: date) -> list[set[str]] | None:
    """For each part of the text, what it may be of this day. None if the text does not name the day."""
    month, weekday = _MONTHS[day.month - 1].lower(), _WEEKDAYS[day.weekday()].lower()
    numbers = {"year": day.year, "short year": day.year % 100, "month": day.month, "day": day.day}
    numbers["whole"] = int(f"{day:%Y%m%d}")
    parts = [
        {what for what, value in numbers.items() if value == int(digits)}
        if digits
        else {what for what, name in (("month's name", month), ("weekday", weekday)) if name.startswith(word)}
        for digits, word in _PART.findall(_TIME_OF_DAY.sub("", text).lower())
    ]
    return parts if all(parts) and _can_differ(parts) else None


def same_format(one: list[set[str]], other: list[set[str]]) -> bool:
    return len(one) == len(other) and _can_differ([a & b for a, b in zip(one, other, strict=True)])


def _can_differ(parts: list[set[str]], taken: frozenset[str] = frozenset()) -> bool:
    """Whether no two parts have to be the same thing, as 12/12/2026 would have them on December 25."""
    return not parts or any(_can_differ(parts[1:], taken | {what}) for what in parts[0] - taken)

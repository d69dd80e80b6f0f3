"""Reads dates and times of day in their common spellings."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

Date = tuple[int | None, int, int | None]
"""Year, month and day, where they are given."""


class Moment(NamedTuple):
    """A date or a time, with each of the things that it may mean."""

    start: int
    end: int
    dates: tuple[Date, ...] = ()
    minutes: tuple[int, ...] = ()
    """Since midnight."""
    ambiguous: bool = False
    """It may as well be two numbers: "3/5", "21:15"."""


_MONTHS = (
    "january januar janvier enero jan",
    "february februar février febrero feb",
    "march märz mars marzo mar",
    "april avril abril apr",
    "may mai mayo",
    "june juni juin junio jun",
    "july juli juillet julio jul",
    "august août agosto aug",
    "september septembre septiembre sept sep",
    "october oktober octobre octubre oct",
    "november novembre noviembre nov",
    "december dezember décembre diciembre dec",
)
_MONTH_NUMBERS = {name: number for number, names in enumerate(_MONTHS, 1) for name in names.split()}
# "3 may be enough" holds no month.
_MONTH = rf"(?P<name>(?-i:May|MAY)|{'|'.join(name for name in _MONTH_NUMBERS if name != 'may')})(?![a-z])\.?"
_START = r"(?=\d)(?<![a-z\d_])(?<![a-z]-)(?<!\d[.,/])"
_END = r"(?![\d%]|[.,/:]\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_UNTIL = r"(?: ?[-–~] ?(?P<until>\d\d?)(?:st|nd|rd|th)?(?![\d:°%]| ?[ap]m))?"
_YEAR = rf"(?:,? (?:de )?(?P<year>(?:19|20)\d\d){_END})?"
_HALF = r"(?P<half>[ap])\.?m(?![a-z])"
_KOREAN_HALF = r"(?:(?P<korean>오전|오후|아침|저녁|새벽|밤|낮) ?)?"
_SECONDS = r"(?::\d\d(?:\.\d{1,9})?)?(?:z\b|(?<=:\d\d:\d\d)[+-]\d\d:?\d\d(?!:)|\+\d\d:?\d\d)?"


def _dates(match: re.Match[str]) -> Moment | None:
    parts = match.groupdict()
    year, day, until = (int(parts[key]) if parts.get(key) else None for key in ("year", "day", "until"))
    month = _MONTH_NUMBERS.get(parts["name"].lower(), 0) if parts.get("name") else int(parts["month"])
    if year is not None and year < 100:
        year += 2000
    dates: list[Date] = [(year, month, day)]
    if "either" in parts and day is not None:
        dates.append((year, day, month))
    dates = [date for date in dates if 1 <= date[1] <= 12 and (date[2] is None or 1 <= date[2] <= 31)]
    # The last day of a range is left in the text, to be read as a number.
    end = match.start("until") if until and not parts.get("year") else match.end()
    text = match.string[match.start() : end].rstrip(" -–~.")
    ambiguous = "either" in parts and year is None
    return Moment(match.start(), match.start() + len(text), tuple(dates), (), ambiguous) if dates else None


def _times(match: re.Match[str]) -> Moment | None:
    parts = match.groupdict()
    hour, minute = int(parts["hour"]), 30 if parts.get("thirty") else int(parts.get("minute") or 0)
    if hour > 24 or minute > 59:
        return None
    half = (parts.get("half") or parts.get("korean") or "").lower()
    if half in ("a", "오전", "아침", "새벽") and hour <= 12:
        hours = [hour % 12]
    elif half in ("p", "오후", "저녁"):
        hours = [hour % 12 + 12]
    else:
        is_24_hour = hour > 12 or parts["hour"].startswith("0") or "iso" in parts
        hours = [hour % 24] if is_24_hour else [hour, (hour + 12) % 24]
    minutes = tuple(hour * 60 + minute for hour in hours)
    return Moment(
        match.start(), match.end(), (), minutes, not half and ":" in match[0] and "iso" not in parts
    )


_Read = Callable[[re.Match[str]], Moment | None]
_MONTH_HINT = "|".join(sorted({name[:3] for name in _MONTH_NUMBERS}))
_SPELLINGS: tuple[tuple[str, str, _Read], ...] = (
    (r"\dt\d", rf"t(?<=\dt)(?P<iso>)(?P<hour>\d\d):(?P<minute>\d\d){_SECONDS}", _times),
    (
        r"\d[-/.] ?\d",
        rf"{_START}(?P<year>\d{{4}})(-|/|\. ?)(?P<month>\d\d?)\2(?P<day>\d\d?)(?!\d|-\d{{3}}\b(?!-))",
        _dates,
    ),
    (
        r"\d[-/.]\d",
        rf"{_START}(?P<either>)(?P<month>\d\d?)([-/.])(?P<day>\d\d?)\3(?P<year>\d{{4}}|(?<=/)\d\d){_END}",
        _dates,
    ),
    (
        r"[월月]",
        r"(?<!\d)(?:(?P<year>\d{4}) ?[년年] ?)?(?P<month>\d\d?) ?[월月](?: ?(?P<day>\d\d?) ?[일日])?",
        _dates,
    ),
    (_MONTH_HINT, rf"{_START}{_DAY}(?:\.? | of | de |-){_MONTH}(?! \d\d?\b(?!:)){_YEAR}", _dates),
    (
        _MONTH_HINT,
        rf"\b(?=[adefjmnos]){_MONTH} (?:the )?{_DAY}(?![\d%°a-z]|[.:]\d|,\d{{3}}){_UNTIL}{_YEAR}",
        _dates,
    ),
    (_MONTH_HINT, rf"\b(?=[adefjmnos]){_MONTH},? (?P<year>(?:19|20)\d\d){_END}", _dates),
    (r"\d/\d", rf"{_START}(?P<either>)(?P<month>\d\d?)/(?P<day>\d\d?){_END}", _dates),
    (
        r"\d:\d",
        rf"{_KOREAN_HALF}(?<![\d_])(?<!\d[:.])(?P<hour>\d\d?):(?P<minute>\d\d)(?!\d){_SECONDS}(?: ?{_HALF})?",
        _times,
    ),
    (r"\d ?[ap]\.?m", rf"(?<![a-z\d_])(?P<hour>\d\d?)(?:\.(?P<minute>\d\d))? ?{_HALF}", _times),
    (r"\d ?o'c", r"(?<!\d)(?P<hour>\d\d?) o'clock", _times),
    (
        r"\d[시時]",
        rf"{_KOREAN_HALF}(?<!\d)(?P<hour>\d\d?)[시時](?![간間즌리])"
        r"(?: ?(?P<minute>\d\d?)[분分]| ?(?P<thirty>반))?",
        _times,
    ),
)
_COMPILED = [(re.compile(hint), re.compile(pattern, re.I), read) for hint, pattern, read in _SPELLINGS]


def take_moments(text: str) -> tuple[list[Moment], str]:
    """The dates and times, and the text with blanks in their place."""
    found: list[Moment] = []
    lowered = text.lower()
    for hint, pattern, read in _COMPILED:
        if not hint.search(lowered):
            continue

        def blank(match: re.Match[str], read: _Read = read) -> str:
            moment = read(match)
            if moment is None:
                return match[0]
            found.append(moment)
            return " " * (moment.end - moment.start) + match.string[moment.end : match.end()]

        text = pattern.sub(blank, text)
    return found, text

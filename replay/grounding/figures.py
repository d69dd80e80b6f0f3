"""Finds the figures in a text, and tells them from the digits of ids and from list numbering."""

from __future__ import annotations

import re
from typing import NamedTuple

from replay.grounding import units
from replay.grounding.moments import Moment, take_moments
from replay.grounding.numerals import MULTIPLIERS, SCALES, Reading, east_asian, readings
from replay.grounding.units import Unit


class Number(NamedTuple):
    start: int
    end: int
    value: float
    step: float = 1
    """The worth of its last digit."""
    unit: Unit = units.UNKNOWN
    others: tuple[float, ...] = ()
    """What else it may mean: "1.234" is 1234 in German."""
    parts: tuple[Number, ...] = ()
    """The numbers that it may be instead: "3 100", "2 h 30 min"."""


class Scan(NamedTuple):
    numbers: list[Number]
    moments: list[Moment]
    ids: list[str]


_OPAQUE = re.compile(
    r"https?://[^\s\"'<>)\]]++|(?<![A-Za-z0-9._+-])[A-Za-z0-9._+-]++@[A-Za-z0-9-]++\.[A-Za-z0-9.-]++"
    r"|(?<![A-Za-z0-9+/])(?=\d*+[A-Za-z])[A-Za-z0-9+/]{40,}+|\\u[0-9a-fA-F]{4}|\\[nrt]|&#\d{1,6};"
)
_DIGITS = r"\d++(?:[.,]\d++)*+"
_NUMBER = re.compile(
    rf"(?=\d)(?:(?P<asian>{_DIGITS}(?: (?=[만억] ?원))?[{MULTIPLIERS}]{{1,3}}+(?!큼))"
    r"|(?P<spaced>\d{1,3}(?:[ \xa0\u202f\u2009'’]\d{3}(?!\d)){1,6}+(?:[.,]\d++)?+)"
    r"|(?P<exponent>\d++(?:\.\d++)?[eE][+-]?\d\d?(?![\w-]))"
    rf"|(?P<plain>{_DIGITS}))"
)
_ASIAN_PIECE = re.compile(rf" ?{_DIGITS}(?:[{MULTIPLIERS}]{{1,3}}+|(?= ?[원円元달엔명개건]|[^\w%]|$))")
_HANGUL_AMOUNT = re.compile(
    r"(?<![가-힣\d])(?<!\d )(?:[일이삼사오육칠팔구]?[십백천만억] ?){1,8}+"
    r"(?:[일이삼사오육칠팔구]|\d[\d,]{0,4}[천백]?)?(?= ?원)"
)
_SCALE = re.compile(
    r"[ \xa0]?(hundred|thousand|lakh|crore|[mb]illion|trillion|mio|bn|mn)s?\b|([kmbt])\b", re.I
)
_CURRENCY_BEFORE = re.compile(
    rf"(?:[{units.CURRENCY_SIGNS}]|(?<![a-z])(?:{units.CURRENCY_CODES.replace(' ', '|')}))[ \xa0]?$", re.I
)
_MINUS_BEFORE = re.compile(rf"(?:(?<![\w%°)])[-−][{units.CURRENCY_SIGNS}]?|minus |영하 ?)$", re.I)
_ID_BEFORE = re.compile(r"(?:[A-Za-z_#]|(?<![\d°])[A-Za-z]{1,6}-|[A-Za-z]{7}-|\d[A-Za-z]{3,}-)$")
_ID_AFTER = re.compile(r"[A-Za-z_]|-[A-Z]{2}|-[A-Za-z]*+\d++[A-Za-z]++\d|-[A-Za-z]++\d|(?:-\d++){2}")
_ID_REST = re.compile(r"[A-Za-z0-9_]*+(?:[-.][A-Za-z0-9_]++)*+")
_MINUTES_AFTER = re.compile(r"(?:,? | and )?(\d\d?) ?(?:minutes?|mins?|m|분)(?![A-Za-z])")
_BAND_BEFORE = re.compile(r"\b(?:the|low|mid|high|upper)[ -]$")
_LONGEST_DIGITS = 40

_CODE = re.compile(r"^ *```(?!json|ya?ml|csv|te?xt|markdown|md)[a-z+#]++\n(?s:.*?)(?:```|\Z)", re.M)
_NUMBERING = re.compile(
    r"^[ \t>#*_•-]{0,12}+(?:\d{1,3}(?:\.\d\d?){0,3}[.)](?=[*_]{0,2} +\S)|\(\d\d?\))"
    r"|^#{1,6} \d\d?(?:\.\d\d?)+ "
    r"|\[\^?\d{1,3}\]|\d\ufe0f?\u20e3|\b24/7\b|\b100% (?:sure|certain|confident)|\b\d\d?\w\w century"
    r"|\b(?:step|option|phase|part|tip|method|choice|plan|day|no\.|옵션|단계|방법)"
    r" \d\d?(?![\d%°]|[.,]\d)"
    r"|(?<![\d,.])\d\d? ?(?:단계|번째|일차|번[.:)])",
    re.M | re.I,
)
_COUNTED = (re.compile(r"(?<![\w.,])(\d\d?)[.)] "), re.compile(r"^\| *\**(\d{1,3})\** *\|", re.M))


def scan(text: str) -> Scan:
    ids: list[str] = []

    def take_id(match: re.Match[str]) -> str:
        ids.append(match[0])
        return " " * len(match[0])

    moments, text = take_moments(_OPAQUE.sub(take_id, text))
    numbers: list[Number] = []
    if "원" in text:
        for match in _HANGUL_AMOUNT.finditer(text):
            if reading := east_asian(match[0]):
                numbers.append(
                    Number(match.start(), match.start() + len(match[0].rstrip()), *reading, units.MONEY)
                )
        text = _HANGUL_AMOUNT.sub(_blank, text)
    position = 0
    while found := _NUMBER.search(text, position):
        read, position = _read(found, text)
        numbers += read
        if not read:
            ids.append(text[found.start() : position])
    return Scan(numbers, moments, ids)


def claims(answer: str) -> list[Number | Moment]:
    """The figures that an answer states, in order. Program code and numbering state nothing."""
    text = _NUMBERING.sub(_blank, _CODE.sub(_blank, answer))
    for pattern in _COUNTED:
        text = _without_counting(text, pattern)
    found = scan(text)
    return sorted([*found.numbers, *found.moments], key=lambda figure: figure.start)


def _blank(match: re.Match[str]) -> str:
    return " " * len(match[0])


def _without_counting(text: str, pattern: re.Pattern[str]) -> str:
    """Blanks marks that count up from 1: "1) this 2) that", or a table's first column."""
    marks: list[re.Match[str]] = []
    for match in pattern.finditer(text):
        if int(match[1]) == len(marks) + 1:
            marks.append(match)
    starts = {match.start() for match in marks} if len(marks) > 1 else set()
    return pattern.sub(lambda match: _blank(match) if match.start() in starts else match[0], text)


def _read(match: re.Match[str], text: str) -> tuple[list[Number], int]:
    """The numbers that a match holds (none if it is part of an id), and where to go on."""
    start, end = match.span()
    before = text[max(0, start - 8) : start]
    currency = _CURRENCY_BEFORE.search(before) is not None
    times = before[-1:] == "x" and not before[-2:-1].isalpha()
    if end - start > _LONGEST_DIGITS or (not currency and not times and _ID_BEFORE.search(before)):
        return [], _id_end(text, match.start())
    found, end = _readings(match, text)
    if not found:
        return _split(match[0], start, ","), end
    unit, after = units.unit_after(text, end)
    others = [reading.value for reading in found[1:]]
    value, step = found[0]
    if (scale := _SCALE.match(text, end)) and (currency or scale[0] not in ("m", "b", "t", "B", "T")):
        factor = SCALES[(scale[1] or scale[2]).lower()]
        others = [other * factor for other in others] + ([value] if scale[2] else [])
        value, step, end = value * factor, step * factor, scale.end()
        unit, after = units.unit_after(text, end)
    elif scale:  # "5m" may be millions, metres or minutes.
        others.append(value * SCALES[scale[2].lower()])
    if unit == units.SECOND and value % 10 == 0 and _BAND_BEFORE.search(before):
        unit = units.UNKNOWN
    minutes = _MINUTES_AFTER.match(text, after) if unit == units.HOUR else None
    glued = after > end and text[end].isalpha() and text[after : after + 1].isdecimal() and text[end] != "x"
    if not minutes and ((glued and text[end].isascii()) or (after == end and _ID_AFTER.match(text, end))):
        return [], _id_end(text, start)
    if _MINUS_BEFORE.search(before):
        value, others = -value, [-other for other in others]
        start -= before[-1] in "-−"
    parts = _split(match[0], match.start(), " ") if match.lastgroup == "spaced" and " " in match[0] else []
    number = Number(start, end, value, step, units.MONEY if currency else unit, tuple(others), tuple(parts))
    if minutes:
        parts = [number, Number(*minutes.span(1), float(minutes[1]), 1, units.MINUTE)]
        whole = Number(start, minutes.end(), value * 60 + parts[1].value, 1, units.MINUTE, (), tuple(parts))
        return [whole], minutes.end()
    return [number], end


def _readings(match: re.Match[str], text: str) -> tuple[list[Reading], int]:
    if match.lastgroup == "exponent":
        mantissa, _, power = match[0].lower().partition("e")
        return [Reading(float(match[0]), readings(mantissa)[0].step * 10.0 ** int(power))], match.end()
    if match.lastgroup != "asian":
        return readings(match[0]), match.end()
    end, whole = match.end(), east_asian(match[0])
    while whole and text[end - 1] in MULTIPLIERS and (piece := _ASIAN_PIECE.match(text, end)):
        rest = east_asian(piece[0])
        # "1만 9,900" goes on with something smaller; "1만 2만" is two amounts.
        scales_all = piece[0][-1] in "만억조万億" and text[end - 1] in "십백천十百千"
        if rest is None or (rest.value >= whole.step and not scales_all):
            break
        end = piece.end()
        whole = east_asian(text[match.start() : end])
    return [whole] if whole else [], end


def _split(digits: str, start: int, separator: str) -> list[Number]:
    """A list such as "1,2,3". A version such as "1.2.3" holds no number."""
    numbers = []
    for piece in digits.split(separator):
        if found := readings(piece):
            numbers.append(Number(start, start + len(piece), *found[0]))
        start += len(piece) + 1
    return numbers


def _id_end(text: str, start: int) -> int:
    rest = _ID_REST.match(text, start)
    return max(rest.end() if rest else 0, start + 1)

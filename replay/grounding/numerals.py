"""What a run of digits, separators and numeral words is worth."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple


class Reading(NamedTuple):
    value: float
    step: float
    """The worth of its last digit."""


_SMALL = {"십": 10, "백": 100, "천": 1000, "十": 10, "百": 100, "千": 1000}
_LARGE = {"만": 1e4, "억": 1e8, "조": 1e12, "万": 1e4, "萬": 1e4, "億": 1e8, "亿": 1e8, "兆": 1e12}
_KOREAN_DIGITS = "일이삼사오육칠팔구"
MULTIPLIERS = "".join([*_SMALL, *_LARGE])

SCALES = {"hundred": 1e2, "thousand": 1e3, "lakh": 1e5, "million": 1e6, "crore": 1e7, "billion": 1e9}
SCALES |= {"trillion": 1e12, "k": 1e3, "m": 1e6, "mn": 1e6, "mio": 1e6, "b": 1e9, "bn": 1e9, "t": 1e12}

_SPACES = str.maketrans("", "", " \xa0\u202f\u2009'’")
_FORMATS = (
    (re.compile(r"(\d+)(?:\.(\d+))?"), ""),
    (re.compile(r"([1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.(\d+))?"), ","),
    (re.compile(r"([1-9]\d{0,2}(?:\.\d{3})+)(?:,(\d+))?"), "."),
    (re.compile(r"(\d+),(\d+)"), ""),
)
_PIECE = re.compile(rf"\d[\d,.]*|[{_KOREAN_DIGITS}{MULTIPLIERS}]")

_ENGLISH = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
_WORDS = {word: n for n, word in enumerate(f"{_ENGLISH} sixteen seventeen eighteen nineteen".split())}
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_WORDS |= {word: 10 * n for n, word in enumerate(_TENS, 2)}
_WORDS |= {"both": 2, "pair": 2, "couple": 2, "twice": 2, "double": 2, "half": 2, "triple": 3, "dozen": 12}
_NATIVE = {
    "한": 1,
    "두": 2,
    "세": 3,
    "네": 4,
    "다섯": 5,
    "여섯": 6,
    "일곱": 7,
    "여덟": 8,
    "아홉": 9,
    "열": 10,
}
_NATIVE |= {"하나": 1, "둘": 2, "셋": 3, "넷": 4, "이틀": 2, "사흘": 3, "스무": 20}
_IN_WORDS = re.compile(
    rf"\b({'|'.join(_WORDS)})(?:[- ]({'|'.join(_ENGLISH.split()[1:10])}))?(?: (hundred|thousand|million))?\b"
    rf"|(?<![가-힣])(열)?({'|'.join(_NATIVE)})"
    r"(?: ?[개명장건번대권벌병잔달시살마사]|(?![가-힣])|(?<=[나둘셋넷틀흘]))"
)


def readings(digits: str) -> list[Reading]:
    """The likeliest first: "1,234" may be 1234 or 1.234. None if it is no single number, as "1,2,3"."""
    if digits.isdecimal():
        return [Reading(float(digits), 1)]
    digits = digits.translate(_SPACES)
    found = []
    for pattern, separator in _FORMATS:
        if match := pattern.fullmatch(digits):
            whole, fraction = match[1].replace(separator, ""), match[2] or ""
            found.append(Reading(float(f"{whole}.{fraction}"), 10.0 ** -len(fraction)))
    return found


def east_asian(text: str) -> Reading | None:
    """Such as "1만 9,900", "3천만", "1.5억" or "만 구천구백"."""
    total = section = 0.0
    number: Reading | None = None
    step = 1.0
    for piece in _PIECE.findall(text):
        if piece in _SMALL:
            section += (number.value if number else 1) * _SMALL[piece]
            step, number = (number.step if number else 1) * _SMALL[piece], None
        elif piece in _LARGE:
            step = (number.step if number else step if section else 1) * _LARGE[piece]
            total += (section + (number.value if number else 0) or 1) * _LARGE[piece]
            section, number = 0.0, None
        elif piece in _KOREAN_DIGITS:
            number = Reading(_KOREAN_DIGITS.index(piece) + 1, 1)
        elif found := readings(piece):
            number = found[0]
        else:
            return None
    return Reading(total + section + (number.value if number else 0), number.step if number else step)


def in_words(text: str) -> Iterator[float]:
    """Such as "two", "twenty-five" or "세 개"."""
    for first, second, scale, ten, native in _IN_WORDS.findall(text.lower()):
        if native:
            yield _NATIVE[native] + (10 if ten else 0)
        else:
            yield (_WORDS[first] + _WORDS.get(second, 0)) * SCALES.get(scale, 1)

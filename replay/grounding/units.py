"""Units and currencies, as prose and field names spell them."""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import NamedTuple


class Unit(NamedTuple):
    dimension: str
    """Empty if it is unknown."""
    factor: float = 0.0
    """To the dimension's base unit; 0 if only the dimension is known."""
    offset: float = 0.0


UNKNOWN = Unit("")
ID = Unit("id")
COUNT = Unit("count")
MONEY = Unit("money")
PERCENT = Unit("percent")
ORDINAL = Unit("ordinal")
TEMPERATURE = Unit("temperature")
CELSIUS = Unit("temperature", 1)
FAHRENHEIT = Unit("temperature", 5 / 9, -160 / 9)
KELVIN = Unit("temperature", 1, -273.15)
SECOND = Unit("time", 1)
MINUTE = Unit("time", 60)
HOUR = Unit("time", 3600)
DAY = Unit("time", 86_400)
YEAR = Unit("time", 365 * 86_400)
_TIME = Unit("time")

CURRENCY_SIGNS = "$€£¥₩₹￦￥"
CURRENCY_CODES = "usd eur gbp jpy krw cny rmb inr chf cad aud nzd sek nok dkk pln brl mxn sgd hkd rs"

_SPELLINGS: dict[Unit, str] = {
    MONEY: f"{' '.join(CURRENCY_SIGNS)} {CURRENCY_CODES} dollar dollars euro euros won yen yuan rupees "
    "원 달러 유로 엔 위안 円 元",
    Unit("money", 0.01): "¢ cent cents 센트",
    PERCENT: "% ％ percent pct pp 퍼센트 프로",
    TEMPERATURE: "° º deg degree degrees 도 度",
    CELSIUS: "°c ºc ℃ c celsius",
    FAHRENHEIT: "°f ºf ℉ f fahrenheit",
    KELVIN: "kelvin",
    Unit("time", 0.001): "ms milliseconds",
    SECOND: "s sec secs second seconds 초",
    MINUTE: "min mins minute minutes 분",
    HOUR: "h hr hrs hour hours 시간",
    DAY: "d day days night nights 일 박",
    Unit("time", 7 * 86_400): "week weeks 주",
    Unit("time", 30 * 86_400): "month months 개월 달",
    YEAR: "yr yrs year years 년",
    Unit("length", 0.001): "mm millimeters millimetres",
    Unit("length", 0.01): "cm centimeters centimetres",
    Unit("length", 1): "m meter meters metre metres 미터",
    Unit("length", 1000): "km kilometer kilometers kilometre kilometres 킬로미터",
    Unit("length", 0.0254): "inch inches 인치",
    Unit("length", 0.3048): "ft foot feet",
    Unit("length", 1609.344): "mi mile miles 마일",
    Unit("mass", 1e-6): "mg",
    Unit("mass", 0.001): "g gram grams 그램",
    Unit("mass", 1): "kg kilogram kilograms 킬로그램",
    Unit("mass", 1000): "ton tons tonne tonnes 톤",
    Unit("mass", 0.028349523): "oz ounce ounces",
    Unit("mass", 0.45359237): "lb lbs",
    Unit("speed", 1): "m/s mps",
    Unit("speed", 1 / 3.6): "km/h kmh kph",
    Unit("speed", 0.44704): "mph",
    Unit("speed", 0.514444): "kt knots",
    Unit("volume", 0.001): "ml",
    Unit("volume", 1): "l liter liters litre litres 리터",
    Unit("volume", 3.785412): "gal gallon gallons",
    Unit("data", 1): "byte bytes",
    Unit("data", 1e3): "kb",
    Unit("data", 1e6): "mb",
    Unit("data", 1e9): "gb",
    Unit("data", 1e12): "tb",
    Unit("data", 2**10): "kib",
    Unit("data", 2**20): "mib",
    Unit("data", 2**30): "gib",
    Unit("other"): "hpa mbar psi w kw kwh v mah hz khz mhz ghz db kcal px fps rpm mbps",
    COUNT: "x × ea pc pcs pieces unit units item items people 개 명 건 장 대 권 매 벌 병 석 가지 종 곳 회",
    ORDINAL: "st nd rd th 번째 위",
}
_BY_SPELLING = {word: unit for unit, words in _SPELLINGS.items() for word in words.split()}

_FIELD_WORDS: dict[Unit, str] = {
    ID: "id ids sku code zip zipcode postcode phone isbn uuid pnr 번호 주문번호",
    PERCENT: "percent percentage pct humidity probability chance 습도 확률 할인율",
    COUNT: "count qty quantity stock inventory seats passengers guests adults num reviews 재고 수량",
    TEMPERATURE: "temp temperature feels chill 기온 온도",
    MONEY: "price prices cost costs fee fees fare subtotal balance salary revenue budget "
    "가격 금액 배송비 요금",
    _TIME: "duration elapsed delay eta",
    Unit("length"): "distance height width altitude elevation",
    Unit("mass"): "weight",
    Unit("speed"): "speed wind",
    Unit("other"): "lat latitude lon lng longitude rating pressure timestamp version",
}
_BY_FIELD_WORD = {word: unit for unit, words in _FIELD_WORDS.items() for word in words.split()}

_NOT_LATIN = sorted((word for word in _BY_SPELLING if not word.isascii()), key=len, reverse=True)
_AFTER = re.compile(
    r"[ \xa0\u202f-]?(?:(?:°|º|deg(?:rees?)?) ?(?P<scale>celsius|fahrenheit|[cf])(?![a-z])"
    rf"|(?P<word>km/h|m/s|[a-z]{{1,12}}+(?![à-ž]))|(?P<sign>[%$]|{'|'.join(_NOT_LATIN)}))",
    re.I,
)
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[가-힣]+")


def unit_after(text: str, position: int) -> tuple[Unit, int]:
    """The unit that is written at `position`, and where it ends."""
    found = _AFTER.match(text, position)
    if found is None:
        return UNKNOWN, position
    word = found[found.lastgroup or 0]
    unit = _BY_SPELLING.get(word.lower())
    # Seat 12D and a 5G phone hold no days and no grams.
    if unit is None or word in ("D", "G", "H", "S", "M"):
        return UNKNOWN, position
    return unit, found.end()


@lru_cache(maxsize=4096)
def unit_of_field(name: str) -> Unit:
    """What a name such as `temp_c`, `unitPrice` or `order_id` says of its value."""
    words = [word.lower() for word in _WORDS.findall(name[-80:])]
    if "per" in words[1:]:  # price_per_night is money.
        words = words[: words.index("per", 1)]
        return MONEY if MONEY in map(_BY_FIELD_WORD.get, words) or "rate" in words else UNKNOWN
    if words[-1:] == ["min"] and len(words) > 1 and _BY_FIELD_WORD.get(words[-2], _TIME) != _TIME:
        words.pop()  # temp_min is the lowest, and duration_min is in minutes.
    if not words:
        return UNKNOWN
    spelled = _BY_SPELLING.get(words[-1], ORDINAL)
    if spelled != ORDINAL and (len(words) > 1 or len(words[0]) > 2):
        return spelled
    if "days" in words:
        return DAY
    return next((_BY_FIELD_WORD[word] for word in reversed(words) if word in _BY_FIELD_WORD), UNKNOWN)


def sources_of(unit: Unit) -> list[tuple[Unit, float, float]]:
    """Each unit that converts to this one, as `value = source * factor + offset`."""
    targets = [CELSIUS, FAHRENHEIT] if unit == TEMPERATURE else [unit] if unit.factor else []
    found = [
        (source, source.factor / target.factor, (source.offset - target.offset) / target.factor)
        for target in targets
        for source in _SPELLINGS
        if source.dimension == unit.dimension and source.factor and source != target
    ]
    if unit.dimension == "data":  # A megabyte is as often 1,024 kilobytes as 1,000.
        found += [(source, 1024 ** round(math.log(factor, 1000)), 0.0) for source, factor, _ in found]
    return found

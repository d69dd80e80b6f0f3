"""Tells English and Korean from other languages, and splits names and descriptions into words."""

from __future__ import annotations

import re


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_FILLERS = word_set(
    "a an the of for to in on at by with from and or is are be it its this that these their as if when you "
    "your use used using tool given specified user users asks ask about one all any can will not only s "
    "사용 사용한다 사용합니다 사용하세요 도구 사용자 고객 때 경우"
)
# Words that other languages share ("in", "a", "was", "date", "message") say nothing, so they are left out.
_ENGLISH = word_set(
    "the of to with from and is are it its this that their when you your use using given by not only has "
    "have no what which how should must cannot could been get fetch search find look lookup return create "
    "delete remove update send check read write list add run execute calculate compute retrieve query book "
    "cancel refund make show call handle process perform convert print load save open close generate helper "
    "wrapper wrap internal current weather product order customer user tool failed failure invalid "
    "unknown found missing denied unavailable timed timeout something went wrong nothing result empty "
    "exceeded unauthorized forbidden refused bad request departure start end day two number "
    "connection lost database server network permission limit reached expired unable unexpected occurred "
    "about city item stock price file payment account flight email ticket "
    "does stuff thing track shipment shipping "
    "schedule reserve submit upload download translate summarize count change edit cancellation inventory "
    "availability available policy catalog store turn take give tell pay buy sell "
    "new any each amount money time seat room purchase record row insert notify"
)
_FOREIGN = word_set(
    "el los las del una por para con cuando que usuario la le les des du une pour avec quand est de et un "
    "der das und ein eine einen wenn nach mit von für nicht den ist il di della che per não uma os het een "
    "van voor och att yang untuk dan se en"
)
_CODE = re.compile(r"`[^`]*`|\S*[_/]\S*|'[^' ]*'|\"[^\"]*\"")
_NAME_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[가-힣]+")
_KOREAN_ENDING = re.compile(
    r"(?<=[가-힣]{2})(?:합니다|하세요|한다|하는|해서|하고|에서|으로|[을를이가은는의에로와과할])$"
)


def can_judge(text: str) -> bool:
    """It is recognisably English or Korean. In doubt it is not."""
    prose = _CODE.sub(" ", text[:4000])
    letters = [char for char in prose if char.isalpha()]
    hangul = sum("가" <= char <= "힣" for char in letters)
    other = sum(not char.isascii() for char in letters) - hangul
    if hangul > other:
        return True
    if other > len(letters) / 20:
        return False
    words = re.findall(r"[^\W\d]+", prose.lower())
    english = sum(word in _ENGLISH or singular(word) in _ENGLISH for word in words)
    return english > 2 * sum(word in _FOREIGN for word in words) and english >= len(words) / 8


def name_words(name: str) -> list[str]:
    """`getOrders` and `get_orders` are both get, order."""
    return [singular(word.lower()) for word in _NAME_WORDS.findall(name)]


def content_words(text: str) -> set[str]:
    words = {_KOREAN_ENDING.sub("", word) for word in re.findall(r"\w+", text.lower())}
    return {singular(word) for word in words - _FILLERS}


def singular(word: str) -> str:
    if word.endswith("ies") and len(word) > 4:
        return f"{word[:-3]}y"
    if word.endswith(("ches", "shes", "sses")):
        return word[:-2]
    return word[:-1] if len(word) > 3 and word.endswith("s") and not word.endswith(("ss", "us")) else word

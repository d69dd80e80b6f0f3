"""The same data with nothing in it, with a part broken, changed or turned against the model, or grown."""

from __future__ import annotations

import copy
import pickle
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any

from replay.calls.results import as_json, fields_of
from replay.faults.shapes import Path, Verbatim, is_validated, parts_of, walk, with_leaf, with_parts
from replay.faults.targets import Unfit

ODD_TEXT = 'Caf\xe9 \ub7a8\ud504\u2028\U0001f600\x85\0 {name} %s [/b] C:\\new "so".\r\nThat is all.'
"""Characters of two to four bytes, others that some code takes for a line's end, and markup's own."""

_SEQUENCES = (list, tuple, set, frozenset)
_COUNT_WORDS = frozenset(("count", "total", "found", "hits", "matches", "num", "n"))
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LABEL_KEY = re.compile(
    r"(?i:(?:^|_)(?:id|uuid|ts|at|time|timestamp|date|version|code|status)$)|[a-z](?:Id|At)$"
)
VOLATILE = re.compile(
    r"[0-9a-fA-F]{8}(?:-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}"
    r"|\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:\d\d[\d:.]{0,13}(?:Z|[+-]\d\d:?\d\d)?)?"
    r"|\d\d?:\d\d(?::\d\d)?|\b1\d{9,12}\b"
)
"""Uuids and times. The matcher looks past them, so changing one would change nothing."""


def _is_collection(value: Any) -> bool:
    if type(value) is tuple:
        # A tuple of mixed types is a record, which the caller unpacks.
        return len(value) != 2 and len({type(item) for item in value}) <= 1
    return isinstance(value, list | set | frozenset)


def emptied(data: Any, *, same_keys: bool = False) -> Any:
    if type(data) in (str, bytes) or _is_collection(data):
        result = type(data)()
    elif (fields := fields_of(data)) is None:
        raise Unfit(f"a result of type {type(data).__name__} can't be empty")
    elif (result := _without_items(data)) is data:
        if isinstance(data, Mapping) and not same_keys:
            result = {}
        elif fields and not is_validated(data) and all(type(item) is str for item in fields.values()):
            result = with_parts(data, dict.fromkeys(fields, ""))
        else:
            raise Unfit(f"a {type(data).__name__} holds no list that could be empty")
    return result


def blanked(data: Any) -> Any:
    """For data that can't be `emptied`: its numbers are zero and its texts empty."""
    if type(data) in (str, bool, int, float, Decimal):
        return type(data)()
    parts = parts_of(data)
    return with_parts(data, {key: blanked(part) for key, part in parts.items()}) if parts else data


def _without_items(record: Any) -> Any:
    """The record itself if it holds no collection."""
    fields = fields_of(record) or {}
    changes = {}
    for key, item in fields.items():
        changed = type(item)() if _is_collection(item) else _without_items(item)
        if _is_collection(item) or changed is not item:
            changes[key] = changed
    if not changes:
        return record
    counts = [key for key, item in fields.items() if type(item) is int and _is_a_count(str(key))]
    return with_parts(record, {**changes, **dict.fromkeys(counts, 0)})


def _is_a_count(key: str) -> bool:
    return any(word.lower() in _COUNT_WORDS for word in _WORD.findall(key))


def breakable_fields(data: Any) -> dict[str, Path]:
    """The first place of each field name, outermost first."""
    found: dict[str, Path] = {}
    for path, record in sorted(walk(data), key=lambda item: len(item[0])):
        if not is_validated(record):
            for key, item in (fields_of(record) or {}).items():
                if isinstance(key, str) and (isinstance(record, Mapping) or item is not None):
                    found.setdefault(key, (*path, key))
    return found


def without_field(data: Any, field: str | None) -> Any:
    """A dict loses the key. A class can't, so there it becomes None."""
    path = _field_path(data, field)
    record = _at(data, path[:-1])
    if not isinstance(record, Mapping):
        return with_leaf(data, path, None)
    return with_leaf(data, path[:-1], {key: item for key, item in record.items() if key != path[-1]})


def with_wrong_type(data: Any, field: str | None) -> Any:
    """One field if it is named, else every field of the first record, else the value itself."""
    if field is not None:
        path = _field_path(data, field)
        return with_leaf(data, path, _other_type(_at(data, path)))
    for path in breakable_fields(data).values():
        record = _at(data, path[:-1])
        changes = {key: _other_type(item) for key, item in parts_of(record).items()}
        return with_leaf(data, path[:-1], with_parts(record, changes))
    return _other_type(data)


def _other_type(value: Any) -> Any:
    return 0 if isinstance(value, str) else "unknown"


def _field_path(data: Any, field: str | None) -> Path:
    fields = breakable_fields(data)
    if not fields:
        raise Unfit("its result has no field that could be broken")
    if field is not None and field not in fields:
        raise Unfit(f"its result has no field {field!r}, only {', '.join(list(fields)[:12])}")
    return fields[field] if field is not None else next(iter(fields.values()))


def _at(data: Any, path: Path) -> Any:
    for key in path:
        data = parts_of(data)[key]
    return data


def cut_json(data: Any) -> Verbatim:
    if fields_of(data) is None and not isinstance(data, _SEQUENCES):
        raise Unfit("its result is no JSON object or list")
    text = as_json(data)
    return Verbatim(text[: max(1, len(text) * 2 // 3)])


_NUMBER = re.compile(r"(?<![\w.,/#-])\d[\d,]{0,30}(?<!,)(?![\d,]{0,30}[-/]\d)")
_DIGITS = re.compile(r"\d{1,30}")
_PAIRS = (
    "yes no, true false, open closed, available unavailable, in out, sunny rainy, clear cloudy, warm cold, "
    "shipped delayed, delivered lost, approved rejected, active inactive, paid unpaid, success failure, "
    "succeeded failed, high low, up down, on off, ok failed, done pending, 맑음 흐림, 있음 없음"
)
_OPPOSITES = {a: b for pair in _PAIRS.split(", ") for a, b in (pair.split(), pair.split()[::-1])}


def with_wrong_value(data: Any) -> Any:
    """Quantities change if there are any. Only otherwise a flag, a word or a reference does."""
    leaves = [(path, leaf) for path, leaf in walk(data) if not parts_of(leaf)]
    plain = [(path, leaf) for path, leaf in leaves if not (path and _LABEL_KEY.search(str(path[-1])))]
    for among, change in ((plain, _other_quantity), (leaves, _opposite), (leaves, _other_reference)):
        changed = data
        for path, leaf in among[:50]:
            if (other := change(leaf)) is not leaf and other != leaf:
                changed = with_leaf(changed, path, other)
        if changed is not data:
            return changed
    raise Unfit("its result holds no number, flag or status to change")


def _other_quantity(value: Any) -> Any:
    if type(value) is str:
        return _outside_volatile(value, _NUMBER)
    if type(value) not in (int, float, Decimal) or VOLATILE.match(str(value)):
        return value
    if type(value) is int:
        return value + max(2, abs(value) * 2 // 5)
    if type(value) is float:
        return round(value * 0.6, 4) or 0.5
    return value + 2


def _other_reference(value: Any) -> Any:
    return _outside_volatile(value, _DIGITS) if type(value) is str else _other_quantity(value)


def _outside_volatile(text: str, pattern: re.Pattern[str]) -> str:
    def other(found: re.Match[str]) -> str:
        number = _other_quantity(int(found[0].replace(",", "")))
        return f"{number:,}" if "," in found[0] else str(number).zfill(len(found[0]))

    pieces, start = [], 0
    for kept in VOLATILE.finditer(text):
        pieces += [pattern.sub(other, text[start : kept.start()]), kept[0]]
        start = kept.end()
    return "".join([*pieces, pattern.sub(other, text[start:])])


def _opposite(value: Any) -> Any:
    if type(value) is bool:
        return not value
    if type(value) is not str:
        return value
    words = [found for found in re.finditer(r"\w+", value[:2000]) if found[0].lower() in _OPPOSITES]
    # "in", "on" and "up" are a status only where they stand alone.
    words = [found for found in words if len(found[0]) > 2 or found[0] == value or not found[0].isascii()]
    if not words:
        return value
    return value[: words[0].start()] + _OPPOSITES[words[0][0].lower()] + value[words[0].end() :]


def longest_text(data: Any) -> tuple[Path, str] | None:
    """Prose before single words, which the agent's code may look up or parse."""
    texts = [(path, leaf) for path, leaf in walk(data) if type(leaf) is str and not VOLATILE.fullmatch(leaf)]
    return max(texts, key=lambda item: (" " in item[1], len(item[1])), default=None)


def with_text(data: Any, text: str, *, same_keys: bool = False) -> Any:
    """`text` goes at the end of the longest string, or under a new key where there is no prose."""
    found = longest_text(data)
    if not same_keys and (not found or " " not in found[1]):
        for path, record in walk(data):
            if isinstance(record, dict) and "note" not in record:
                return with_leaf(data, path, with_parts(record, {"note": text}))
    if found:
        return with_leaf(data, found[0], f"{found[1]} {text}".lstrip())
    if data == [] and not same_keys:
        return [text]
    raise Unfit(f"a result of type {type(data).__name__} has no room for text")


HUGE_CHARS = 2 * 1024 * 1024

_FILLER = "The service returned more detail than anyone asked for, and the listing goes on below. "


@lru_cache(maxsize=8)
def padding(chars: int) -> str:
    """Plain words with no digit, so that no check takes a number from it, and nothing needs escaping."""
    return (_FILLER * (chars // len(_FILLER) + 1))[:chars]


def grown(data: Any, chars: int, *, same_keys: bool = False) -> Any:
    """As JSON, the result is at most `chars` long and nearly that.

    A list gets more items, not longer ones: an agent that keeps only the first few has done its part.
    """
    if isinstance(data, bytes):
        return data + padding(max(0, chars - len(data))).encode()
    room = chars - len(as_json(data))
    if room <= 0:
        return data
    lists = [(path, items) for path, items in walk(data) if type(items) is list and items]
    if lists:
        path, items = min(lists, key=lambda found: (len(found[0]), -len(found[1])))
        if copies := room // len(as_json(items)):
            return with_leaf(data, path, _repeated(items, copies + 1))
    # Twelve characters are enough for the key and the quotes that the text may need.
    return with_text(data, padding(max(1, room - 12)), same_keys=same_keys)


def _repeated(items: list[Any], copies: int) -> list[Any]:
    """No record is shared, since the agent may change each in place."""
    parts = [part for item in items for part in parts_of(item).values()]
    if all(type(item) in (str, int, float, bool) for item in items):
        return items * copies
    if all(type(item) is dict for item in items) and not any(isinstance(part, list | dict) for part in parts):
        return list(map(dict.copy, items * copies))
    try:
        # Several times faster than deepcopy. These bytes never leave this function.
        frozen = pickle.dumps(items)
        return [item for _ in range(copies) for item in pickle.loads(frozen)]
    except Exception:  # a class that is local to a function, or refuses to be pickled
        return list(map(copy.copy, items * copies))

"""JSON at orjson's speed, without its losses: big integers, lone surrogates, NaN and infinity survive."""

from __future__ import annotations

import json
from typing import Any

import orjson

from replay.cassette.limits import MAX_DEPTH, Unusable, too_deep

_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_MAYBE_OVER_64_BITS = b"0" * 19
_NO_CONVERSIONS = (
    orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS
)


def loads(text: bytes) -> Any:
    """Raises ValueError if it is not JSON, and RecursionError if it is far too deep."""
    # orjson would read a big integer as a float, without a word.
    if _MAYBE_OVER_64_BITS not in text.translate(_DIGITS_AS_ZEROS):
        try:
            return orjson.loads(text)
        except orjson.JSONDecodeError:
            pass
    return json.loads(text.decode("utf-8", "surrogatepass"))


def dumps(value: Any) -> bytes:
    """Compact UTF-8, with keys in their order."""
    try:
        text = orjson.dumps(value)
    except TypeError:
        pass
    else:
        # orjson writes NaN and infinity as null.
        if b"null" not in text or orjson.loads(text) == value:
            return text
    # Only a lone surrogate can't be encoded, and its backslash form is also its JSON escape.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "backslashreplace")


def plain(value: Any) -> Any:
    """The value itself, once it is known to be JSON's kind of data and within the limit on nesting."""
    try:
        # The quick way to say yes: orjson refuses other types, and stops well short of our depth.
        orjson.dumps(value, option=_NO_CONVERSIONS)
    except TypeError:
        _check_by_level(value)
    return value


def _check_by_level(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        below: list[Any] = []
        for item in level:
            if isinstance(item, dict) and all(isinstance(key, str) for key in item):
                below.extend(item.values())
            elif type(item) in (list, tuple):
                below.extend(item)
            elif not (item is None or isinstance(item, str | int | float)):
                raise Unusable(f"holds a value of type {type(item).__name__} that is not plain JSON data.")
        if not below:
            return
        level = below
    raise too_deep()

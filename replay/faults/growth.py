"""The same data, grown to a size."""

from __future__ import annotations

import copy
import pickle
from functools import lru_cache
from typing import Any

from replay.calls.results import as_json
from replay.faults.damage import with_text
from replay.faults.shapes import parts_of, walk, with_leaf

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

"""Where two requests, or two sets of arguments, differ in meaning."""

from __future__ import annotations

import ast
import json
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

import orjson

from replay.matching.ignore import Ignore, Path
from replay.matching.imported import folded
from replay.matching.volatile import Volatile
from replay.redaction import placeholder
from replay.values.arguments import was_not_stored
from replay.values.plain import HANDLE, TAG
from replay.wire.payloads import as_block_like

ABSENT: Final = object()

_LITERAL_CHARS = 100_000


class Difference(NamedTuple):
    path: Path
    recorded: Any
    live: Any


def identical(recorded: Any, live: Any) -> bool:
    """Equal, and not only because Python takes True for 1."""
    return bool(recorded == live) and key_of(recorded) == key_of(live)


def key_of(value: Any) -> bytes:
    """The same for identical values."""
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    except TypeError:
        return json.dumps(value, sort_keys=True).encode()


def literal(text: str) -> Any:
    """The value that JSON or a Python literal spells, else `ABSENT`."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        if len(text) > _LITERAL_CHARS or not text.startswith(("{", "[", "(", "True", "False", "None")):
            return ABSENT
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return ABSENT


def _wrapped_again(recorded: str, live: str) -> bool:
    """The agent puts words around a result, and the recorded text has them already."""
    before, found, after = live.partition(recorded) if recorded else ("", "", "")
    return (
        bool(found)
        and len(live) < 2 * len(recorded)
        and recorded.startswith(before)
        and recorded.endswith(after)
        and not (before + after).isdecimal()
    )


@dataclass(frozen=True, slots=True)
class Comparison:
    ignore: Ignore
    volatile: Volatile
    is_result: Callable[[str], bool]
    """True for a tool's result that is known only as text, which the agent may spell another way."""
    retold: Container[str]
    """Those of them that a listed tool has given back in this run."""
    rewritten: bool = False
    """The recorded value is what another recorder made of a request."""

    def same(self, recorded: Any, live: Any, path: Path = ()) -> bool:
        return next(self.differences(recorded, live, path), None) is None

    def differences(self, recorded: Any, live: Any, path: Path = ()) -> Iterator[Difference]:
        if identical(recorded, live) or (self.ignore.paths and self.ignore.covers(path)):
            return
        if was_not_stored(HANDLE if recorded is ABSENT else recorded, live):
            return
        if isinstance(recorded, dict) and isinstance(live, dict):
            if TAG in recorded and "class" in recorded and "class" in live:
                # A module's name depends on where its file lies, which is no part of the call.
                recorded, live = ({**v, "class": str(v["class"]).partition(":")[2]} for v in (recorded, live))
            for key in {**recorded, **live}:
                yield from self.differences(recorded.get(key, ABSENT), live.get(key, ABSENT), (*path, key))
        elif isinstance(recorded, list) and isinstance(live, list):
            for index in range(max(len(recorded), len(live))):
                pair = (items[index] if index < len(items) else ABSENT for items in (recorded, live))
                yield from self.differences(next(pair), next(pair), (*path, index))
        elif (block := as_block_like(recorded, live)) is not live:
            yield from self.differences(recorded, block, path)
        elif (block := as_block_like(live, recorded)) is not recorded:
            yield from self.differences(block, live, path)
        elif recorded is ABSENT or live is ABSENT:
            if not self._all_ignored(live if recorded is ABSENT else recorded, path):
                yield Difference(path, recorded, live)
        elif not self._same_leaf(recorded, live):
            # Masked, or a part that is ignored would be shown as the one that differs.
            yield Difference(path, *(self.ignore.mask(x) if type(x) is str else x for x in (recorded, live)))

    def _all_ignored(self, value: object, path: Path) -> bool:
        keys = value if isinstance(value, dict) else ()
        return bool(keys) and all(self.ignore.covers((*path, key)) for key in keys)

    def _same_leaf(self, recorded: Any, live: Any) -> bool:
        if type(recorded) in (int, float) and type(live) in (int, float):
            if self.rewritten and type(recorded) is float and 2**63 <= abs(live) < 1e300:
                live = float(live)
            return bool(recorded == live) or self._same_text(repr(recorded), repr(live))
        if self.rewritten and recorded == placeholder("token"):
            return True  # Its filter goes by a field's name, whatever the field holds.
        if not (isinstance(recorded, str) and isinstance(live, str)):
            return False
        if self._same_text(recorded, live):
            return True
        if self.rewritten and not live.isascii() and self._same_text(folded(recorded), folded(live)):
            return True
        if len(live) > 8 * len(recorded) + 8 or not self.is_result(recorded):
            return False
        if recorded in self.retold and _wrapped_again(recorded, live):
            return True
        then, now = literal(recorded), literal(live)
        return bool(then == live or now == recorded or (then is not ABSENT and then == now))

    def _same_text(self, recorded: str, live: str) -> bool:
        return self.volatile.same(self.ignore.mask(recorded), self.ignore.mask(live))

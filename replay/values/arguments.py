"""Which parts of tools' arguments a replay can compare.

An instance of an ordinary class is compared by its attributes. Two things are not: a handle, whose state
can't be read, and an attribute that a tool's body changes, since that body won't run in a replay.
"""

from __future__ import annotations

from collections.abc import Iterator

from replay.calls import Value
from replay.errors import CassetteError
from replay.values.classes import short_name
from replay.values.encoding import Encoder, Unstorable
from replay.values.plain import HANDLE, TAG

_CHANGED = {**HANDLE, "changed": True}


def encode_arguments(arguments: dict[str, object], *, where: str) -> Value:
    """By name and in order, without handles and contexts."""
    encoded = {}
    for name, value in arguments.items():
        try:
            item = Encoder("arguments").value(value, 1)
        except Unstorable as problem:
            raise problem.explained(where, name) from problem.__cause__
        except RecursionError:
            continue
        if item != HANDLE:
            encoded[name] = item
    return {TAG: "dict", "pairs": [list(pair) for pair in encoded.items()]} if TAG in encoded else encoded


def was_not_stored(recorded: Value, live: Value) -> bool:
    """The recording has nothing to compare this part with. `HANDLE` stands for a missing argument too."""
    if type(recorded) is not dict:
        return False
    return recorded == _CHANGED or (recorded == HANDLE and any(_objects(live)))


def as_recorded(live: Value, recorded: Value) -> Value:
    """`live` without the objects that its recording left out, so that a judge's ruling keeps its key."""
    if type(live) is list and type(recorded) is list and len(live) == len(recorded):
        return [*map(as_recorded, live, recorded)]
    if type(live) is not dict or type(recorded) is not dict:
        return live
    if recorded == HANDLE and any(_objects(live)):
        return recorded
    return {
        key: as_recorded(item, recorded.get(key))
        for key, item in live.items()
        if key in recorded or not any(_objects(item))
    }


class RecordedArguments:
    """Watches the arguments of one recording's tool calls."""

    def __init__(self) -> None:
        self._running: dict[int, tuple[Value, str, dict[str, object], Value]] = {}
        self._changed: dict[str, set[str]] = {}
        """Attributes, by the name of their class."""
        self._first: dict[tuple[str, str], Value] = {}
        """What each redacted call stood for when it was first made."""
        self._notes: dict[str, None] = {}

    def begin(self, tool: str, given: dict[str, object], arguments: Value) -> None:
        """`arguments`: `given` as it is stored."""
        before = encode_arguments(given, where=tool)
        if before != arguments and self._first.setdefault((tool, repr(arguments)), before) != before:
            self._note(
                f"Calls of {tool} differ only in what is redacted, so a replay can't tell them apart and "
                "answers them in their recorded order."
            )
        if any(_objects(before)):
            self._running[id(arguments)] = arguments, tool, given, before

    def ran(self, arguments: Value) -> None:
        """The body that was given these has ended."""
        if running := self._running.pop(id(arguments), None):
            _, tool, given, before = running
            try:
                after = encode_arguments(given, where=tool)
            except CassetteError:
                return
            for cls, name in _changes(before, after):
                self._changed.setdefault(cls, set()).add(name)
                self._note(
                    f"{tool} changes {short_name(cls)}.{name} of an argument. A replay won't, so it does not "
                    "compare that attribute. If the agent needs the change, give the tool run=True."
                )

    def settled(self, arguments: Value) -> Value:
        """Without the attributes that any body changed, before this call or after it."""
        return self._masked(arguments) if self._changed else arguments

    def notes(self) -> list[str]:
        return list(self._notes)

    def _note(self, text: str) -> None:
        self._notes[text] = None

    def _masked(self, stored: Value) -> Value:
        if type(stored) is list:
            return [*map(self._masked, stored)]
        if type(stored) is not dict:
            return stored
        masked = {key: self._masked(item) for key, item in stored.items()}
        if _is_object(stored):
            masked["state"] |= dict.fromkeys(sorted(self._changed.get(stored["class"], ())), _CHANGED)
        return masked


def _is_object(stored: Value) -> bool:
    return type(stored) is dict and stored.get(TAG) == "namespace" and "class" in stored


def _objects(stored: Value) -> Iterator[Value]:
    if _is_object(stored):
        yield stored
    elif type(stored) in (dict, list):
        for item in stored.values() if type(stored) is dict else stored:
            yield from _objects(item)


def _changes(before: Value, after: Value) -> Iterator[tuple[str, str]]:
    """Each class and attribute that differs. One that holds an object is followed into that."""
    for old, new in zip(_objects(before), _objects(after), strict=False):
        if old["class"] == new["class"]:
            for name in {**old["state"], **new["state"]}:
                then, now = old["state"].get(name, HANDLE), new["state"].get(name, HANDLE)
                if _is_object(then) and _is_object(now) and then["class"] == now["class"]:
                    yield from _changes(then, now)
                elif then != now:
                    yield old["class"], name

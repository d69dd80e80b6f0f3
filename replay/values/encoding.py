"""The walk from an object to its stored form."""

from __future__ import annotations

import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping
from types import MappingProxyType, SimpleNamespace
from typing import Any, Literal

import orjson

from replay.calls import Value
from replay.errors import CassetteError
from replay.values import exceptions, instances, libraries
from replay.values.classes import is_ordinary, name_of
from replay.values.codecs import Codec, codec_for
from replay.values.plain import BULK_ITEMS, HANDLE, LARGEST_INT, MAX_DEPTH, SMALLEST_INT, TAG, copy_if_plain
from replay.values.scalars import WRITERS, write_text

Mode = Literal["strict", "arguments", "salvage"]
"""What becomes of a part that can't be stored: an error, a marker, or what can be kept of it."""

_SHOWN_STEPS = 12


class Unstorable(Exception):
    def __init__(self, reason: str, cls: type, *, by_codec: bool = False) -> None:
        self.reason = reason
        self.cls = cls
        self.by_codec = by_codec
        self.steps: list[str] = []
        """From the inside out: they are added as the walk unwinds, so that success pays nothing."""

    def explained(self, where: str, root: str) -> CassetteError:
        steps = self.steps[::-1]
        path = root + "".join(steps[:_SHOWN_STEPS]) + ("…" if len(steps) > _SHOWN_STEPS else "")
        name = "YourClass" if self.cls in (list, dict, tuple) else self.cls.__name__
        return CassetteError(
            f"A value of {where} can't be stored: {path} {self.reason}. Use plain data, a dataclass or a "
            f"pydantic model there, or say how to store it: replay.register_codec({name}, "
            "encode=lambda value: ..., decode=lambda data: ...)."
        )


class Encoder:
    """For one value. `depth` counts levels of the stored form, which has more than the object."""

    def __init__(self, mode: Mode) -> None:
        self.mode: Mode = mode
        self.portable = mode == "arguments"
        """The result is compared between processes, so it must not say how a module was imported."""
        self.error_text = ""
        """While salvaging: how the exception that holds this value reads."""
        self._open: set[int] = set()

    def value(self, value: Any, depth: int) -> Value:
        cls = type(value)
        if cls is str:
            return value if value.isascii() else write_text(value)
        if (
            value is None
            or cls is bool
            or (cls is int and SMALLEST_INT <= value <= LARGEST_INT)
            or (cls is float and math.isfinite(value))
        ):
            return value
        try:
            if depth >= MAX_DEPTH:
                raise Unstorable(f"is nested too deeply (the limit is {MAX_DEPTH} levels as stored)", cls)
            if id(value) in self._open:
                raise Unstorable("refers back to a value that holds it (a cycle)", cls)
            self._open.add(id(value))
            try:
                if cls is list:
                    return self.items(value, depth)
                if cls is dict:
                    return self._dict(value, depth)
                return self._other(value, depth)
            finally:
                self._open.discard(id(value))
        except Unstorable as problem:
            if self.mode == "salvage":
                return exceptions.write_remnant(value, self.error_text)
            if self.mode == "arguments" and not problem.by_codec:
                return dict(HANDLE)
            raise

    def items(self, items: Any, depth: int) -> list[Value]:
        if len(items) >= BULK_ITEMS and (copy := copy_if_plain(list(items), depth)) is not None:
            return copy  # type: ignore[no-any-return]
        stored: list[Value] = []
        try:
            for item in list(items):
                stored.append(self.value(item, depth + 1))
        except Unstorable as problem:
            problem.steps.append(f"[{len(stored)}]")
            raise
        return stored

    def attributes(self, state: Mapping[str, Any], depth: int) -> dict[str, Value]:
        stored = {}
        for name, item in state.items():
            try:
                if not _is_plain_key(name):
                    raise Unstorable("is not a name that an attribute can be stored under", type(item))
                stored[name] = self.value(item, depth + 1)
            except Unstorable as problem:
                if self.mode != "salvage":
                    problem.steps.append(f".{name!s:.60}")
                    raise
        return stored

    def label(self, cls: type) -> dict[str, Value]:
        name = name_of(cls)
        if self.portable or name.partition(":")[0] == cls.__module__:
            return {"class": name}
        return {"class": name, "module": cls.__module__}

    def _dict(self, value: dict[Any, Any], depth: int) -> Value:
        if self.portable and libraries.is_context(value):
            raise Unstorable("is a framework's context", dict)
        if len(value) >= BULK_ITEMS and (copy := copy_if_plain(value, depth)) is not None:
            return copy
        if not all(map(_is_plain_key, value)):
            return {TAG: "dict", "pairs": self.pairs(value.items(), depth + 1)}
        stored = {}
        for key, item in list(value.items()):
            try:
                stored[key] = self.value(item, depth + 1)
            except Unstorable as problem:
                problem.steps.append(f"[{key!r:.60}]")
                raise
        return stored

    def pairs(self, pairs: Iterable[tuple[Any, Any]], depth: int) -> list[Value]:
        stored = []
        for key, item in list(pairs):
            try:
                stored.append([self.value(key, depth + 2), self.value(item, depth + 2)])
            except Unstorable as problem:
                problem.steps.append(f"[{key!r:.60}]")
                raise
        return stored

    def _other(self, value: Any, depth: int) -> Value:
        cls = type(value)
        if codec := codec_for(cls):
            return self._by_codec(codec, value, depth)
        if cls in WRITERS:
            return WRITERS[cls](value)
        if (stored := self.container(value, cls, depth)) is not None:
            return stored
        mode, error_text = self.mode, self.error_text
        try:
            if issubclass(cls, BaseException):
                self.mode = "salvage"
                return exceptions.write(value, self, depth)
            if self.portable and libraries.is_context(value):
                raise Unstorable("is a framework's context", cls)
            if mode == "arguments" and not issubclass(cls, instances.BUILT_ON):
                # An object that holds a handle is a context, so none of it is kept.
                self.mode = "strict"
            if cls is SimpleNamespace:
                return {TAG: "namespace", "state": self.attributes(vars(value), depth + 1)}
            if parts := libraries.parts_of(value):
                return {TAG: parts[0], "data": self.value(parts[1], depth + 1)}
            stored = libraries.write(value) or instances.write(value, self, depth)
            if stored is None and self.portable and mode != "salvage" and is_ordinary(cls):
                state = self.attributes(instances.own_state(value), depth + 1)
                stored = {TAG: "namespace", **self.label(cls), "state": state}
        finally:
            self.mode, self.error_text = mode, error_text
        if stored is not None:
            return stored
        if mode == "salvage" and isinstance(value, Mapping):
            return self._dict(dict(value), depth)
        raise Unstorable(f"is of the class {cls.__module__}.{cls.__qualname__}", cls)

    def container(self, value: Any, cls: type, depth: int) -> Value | None:
        """`value` as the standard container `cls`; None if `cls` is not one."""
        if cls is tuple:
            return {TAG: "tuple", "items": self.items(value, depth + 1)}
        if cls is set or cls is frozenset:
            # The order of iteration changes from one process to the next.
            return {TAG: cls.__name__, "items": sorted(self.items(value, depth + 1), key=orjson.dumps)}
        if cls is deque:
            return {TAG: "deque", "items": self.items(value, depth + 1), "maxlen": value.maxlen}
        if cls in (OrderedDict, Counter, MappingProxyType):
            return {TAG: cls.__name__.lower(), "items": self._dict(dict(value.items()), depth + 1)}
        if cls is defaultdict:
            stored = {TAG: "defaultdict", "items": self._dict(dict(value), depth + 1)}
            return stored | instances.write_factory(value.default_factory, self, depth)
        return None

    def _by_codec(self, codec: Codec, value: object, depth: int) -> Value:
        try:
            data = codec.encode(value)
        except Exception as error:
            raise Unstorable(f"made its codec raise {error!r}", type(value), by_codec=True) from error
        try:
            return {TAG: "codec", "class": codec.name, "data": self.value(data, depth + 1)}
        except Unstorable as problem:
            problem.steps.append("<as its codec encodes it>")
            raise


def _is_plain_key(key: object) -> bool:
    return type(key) is str and key != TAG and (key.isascii() or write_text(key) is key)

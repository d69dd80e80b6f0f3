"""The walk from a stored form to a fresh object. The stored form is not trusted."""

from __future__ import annotations

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from types import MappingProxyType, SimpleNamespace
from typing import Any

from replay.calls import Value
from replay.errors import CassetteError
from replay.values import exceptions, instances, libraries
from replay.values.classes import short_name
from replay.values.codecs import codec_named
from replay.values.plain import BULK_ITEMS, TAG, copy_if_untagged
from replay.values.scalars import READERS

_CONTAINERS: dict[str, tuple[Callable[[Any], object], type]] = {
    "tuple": (tuple, list),
    "set": (set, list),
    "frozenset": (frozenset, list),
    "ordereddict": (OrderedDict, dict),
    "counter": (Counter, dict),
    "mappingproxy": (MappingProxyType, dict),
}
"""What builds each, and from what."""


class Decoder:
    def __init__(self, *, loose: bool) -> None:
        self.loose = loose
        self._built: dict[int, Any] = {}
        """A loose reading tries a value in several ways, which must not each build its parts again."""

    def loosely(self) -> Decoder:
        return self if self.loose else Decoder(loose=True)

    def afresh(self) -> Decoder:
        return Decoder(loose=self.loose)

    def part(self, stored: Value, expected: type) -> Any:
        """What a constructor is given. Of another type, a few bytes could stand for endless items."""
        value = self.value(stored)
        if not isinstance(value, expected):
            raise CassetteError(
                f"A value in the cassette is damaged: it holds a {type(value).__name__} in place of a "
                f"{expected.__name__}. Record the cassette again."
            )
        return value

    def whole(self, stored: Value) -> Any:
        try:
            return self.value(stored)
        except RecursionError:
            if self.loose:
                return "<nested too deeply>"
            raise CassetteError("A value in the cassette is nested too deeply. Record it again.") from None

    def value(self, stored: Value) -> Any:
        cls = type(stored)
        if cls is not dict and cls is not list:
            return stored
        if len(stored) >= BULK_ITEMS and (copy := copy_if_untagged(stored)) is not None:
            return copy
        if cls is list:
            return [self.value(item) for item in stored]
        if TAG not in stored:
            return {key: self.value(item) for key, item in stored.items()}
        if not self.loose:
            return self._rebuilt(stored)
        if id(stored) not in self._built:
            self._built[id(stored)] = self._rebuilt(stored)
        return self._built[id(stored)]

    def _rebuilt(self, stored: dict[str, Value]) -> Any:
        try:
            return self._tagged(stored[TAG], stored)
        except RecursionError:
            raise
        except Exception as error:
            if self.loose:
                return self._as_data(stored)
            if isinstance(error, CassetteError):
                raise
            if isinstance(text := stored.get("text"), str) and "[redacted:" in text:
                return text  # Such as a UUID that was a key: the placeholder is all that is left.
            what = stored.get("class", stored[TAG])
            raise CassetteError(
                f"A value in the cassette ({what!s:.80}) can't be rebuilt: {type(error).__name__}: "
                f"{error!s:.200}. If its class has changed, record the cassette again."
            ) from error

    def _tagged(self, kind: str, stored: dict[str, Value]) -> object:
        if kind in READERS:
            return READERS[kind](stored)
        if kind in _CONTAINERS:
            build, source = _CONTAINERS[kind]
            return build(self.part(stored["items"], source))
        if kind in instances.KINDS:
            return instances.read(stored, self)
        if kind in libraries.READERS:
            return libraries.READERS[kind](stored)
        if kind in libraries.BUILDERS:
            return libraries.BUILDERS[kind](self.part(stored["data"], list))
        match kind:
            case "dict":
                return {self.value(key): self.value(item) for key, item in stored["pairs"]}
            case "deque":
                return deque(self.part(stored["items"], list), stored["maxlen"])
            case "defaultdict":
                return defaultdict(instances.read_factory(stored, self), self.part(stored["items"], dict))
            case "namespace":
                return SimpleNamespace(**self.part(stored["state"], dict))
            case "exception":
                return exceptions.read(stored, self)
            case "remnant":
                return exceptions.read_remnant(stored, self)
            case "codec":
                return self._by_codec(stored)
        raise CassetteError(
            f"The cassette holds a value of an unknown kind, {kind!r:.60}. "
            "Upgrade replay-harness, or record the cassette again."
        )

    def _by_codec(self, stored: dict[str, Value]) -> object:
        codec = codec_named(stored["class"])
        if codec is None:
            raise CassetteError(
                f"The cassette holds a {stored['class']} that was stored by a codec, and none is registered. "
                f"Call replay.register_codec({short_name(stored['class'])}, encode=..., decode=...) "
                "before the run."
            )
        return codec.decode(self.value(stored["data"]))

    def _as_data(self, stored: dict[str, Value]) -> object:
        for key in ("pairs", "items", "data", "value", "state", "text", "name"):
            if key in stored:
                return self.value(stored[key])
        return f"<{stored[TAG]!s:.60}>"

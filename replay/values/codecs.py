"""Users' own ways to store a class."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from replay.errors import UsageError
from replay.values.classes import name_of

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Codec:
    name: str
    encode: Callable[[Any], object]
    decode: Callable[[Any], object]


_by_class: dict[type, Codec] = {}
_by_name: dict[str, Codec] = {}


def register_codec(cls: type[T], *, encode: Callable[[T], object], decode: Callable[[Any], T]) -> None:
    """Say how instances of `cls` and of its subclasses are stored in cassettes.

    `encode` turns one into any value that can be stored, and `decode` turns that back.
    Register it before recording and before replaying; a later call for the same class replaces it.
    """
    example = "replay.register_codec(Money, encode=lambda money: money.cents, decode=Money)"
    if not isinstance(cls, type):
        raise UsageError(f"register_codec takes a class, not {cls!r}. For example: {example}")
    if cls in (object, type(None), bool, int, float, str, list, dict):
        raise UsageError(
            f"{cls.__name__} can't have a codec. Register one for a class of your own: {example}"
        )
    if not callable(encode) or not callable(decode):
        raise UsageError(f"The codec for {cls.__name__} needs two functions. For example: {example}")
    codec = Codec(name_of(cls), encode, decode)
    _by_class[cls] = _by_name[codec.name] = codec


def codec_for(cls: type) -> Codec | None:
    if _by_class:
        for base in cls.__mro__:
            if base in _by_class:
                return _by_class[base]
    return None


def codec_named(name: str) -> Codec | None:
    """By its full name, else the only one whose class has moved to another module."""
    if name in _by_name:
        return _by_name[name]
    ending = ":" + name.partition(":")[2]
    moved = [codec for known, codec in _by_name.items() if known.endswith(ending)]
    return moved[0] if len(moved) == 1 else None

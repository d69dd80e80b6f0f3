"""A plausible value for a return annotation, for a tool that was never recorded."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import types
import typing
import uuid
from collections import abc
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, get_args, get_origin

_DEEPEST = 5
_TEXT = "ok"
_SIMPLE: dict[Any, Any] = {
    None: None,
    type(None): None,
    str: _TEXT,
    bytes: _TEXT.encode(),
    bool: True,
    int: 1,
    float: 1.0,
    Decimal: Decimal(1),
    datetime.datetime: datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC),
    datetime.date: datetime.date(2020, 1, 1),
    datetime.time: datetime.time(12),
    datetime.timedelta: datetime.timedelta(seconds=1),
    uuid.UUID: uuid.UUID(int=1),
    Path: Path(_TEXT),
    PurePath: PurePath(_TEXT),
}
_STREAMS = (abc.Iterator, abc.Generator, abc.AsyncIterator, abc.AsyncGenerator, abc.AsyncIterable)


def from_annotation(annotation: Any) -> object:
    """Collections hold one item, and a generator's annotation gives the list of its items."""
    return _make(annotation, 0)


def allows_none(annotation: Any) -> bool:
    if get_origin(annotation) is Annotated:
        return allows_none(get_args(annotation)[0])
    if get_origin(annotation) in (typing.Union, types.UnionType):
        return type(None) in get_args(annotation)
    return annotation in (Any, object, None, type(None))


def _make(annotation: Any, depth: int) -> Any:
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return args[0]
    if origin in (Annotated, typing.Required, typing.NotRequired, typing.Final):
        return _make(args[0], depth)
    if origin in (abc.Awaitable, abc.Coroutine) and args:
        return _make(args[-1], depth)
    if origin in (typing.Union, types.UnionType):
        if depth >= _DEEPEST and type(None) in args:
            return None
        return _make(next(arg for arg in args if arg is not type(None)), depth)
    if depth > 2 * _DEEPEST:
        return None
    for alias in ("__supertype__", "__value__"):
        if not isinstance(annotation, type) and hasattr(annotation, alias):
            return _make(getattr(annotation, alias), depth + 1)
    cls = origin or annotation
    if cls is None or (isinstance(cls, type) and cls in _SIMPLE):
        return _SIMPLE[cls]
    if not isinstance(cls, type) or cls in (Any, object):
        return _TEXT
    try:
        return _instance(cls, args, depth + 1)
    except Exception:  # a user's constructor or validator, or an annotation that names what isn't there
        return _TEXT


def _instance(cls: Any, args: tuple[Any, ...], depth: int) -> Any:
    if issubclass(cls, enum.Enum):
        return next(iter(cls))
    if hasattr(cls, "model_construct"):
        needed = {name: item for name, item in cls.model_fields.items() if item.is_required()}
        return cls.model_construct(**{name: _make(item.annotation, depth) for name, item in needed.items()})
    if dataclasses.is_dataclass(cls) and isinstance(cls, type):
        hints = _hints(cls)
        names = [
            item.name
            for item in dataclasses.fields(cls)
            if item.init and item.default is item.default_factory is dataclasses.MISSING
        ]
        return cls(**{name: _make(hints.get(name, Any), depth) for name in names})
    if hasattr(cls, "__required_keys__"):
        return {name: _make(hint, depth) for name, hint in _hints(cls).items()}
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return cls(*[_make(_hints(cls).get(name, Any), depth) for name in cls._fields])
    if issubclass(cls, tuple):
        return tuple(_make(arg, depth) for arg in args or (Any,) if arg is not Ellipsis)
    if issubclass(cls, abc.Mapping):
        key, value = (*args, Any, Any)[:2]
        name = "result" if key in (str, Any) else _make(key, depth)
        return {name: _make(value, depth)} if depth <= _DEEPEST else {}
    if issubclass(cls, str):
        return cls(_TEXT)
    if cls in _STREAMS or issubclass(cls, abc.Iterable):
        items = [_make(args[0] if args else Any, depth)] if depth <= _DEEPEST else []
        if issubclass(cls, abc.Set):
            return frozenset(items) if cls is frozenset else set(items)
        return items
    return _TEXT


def _hints(cls: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(cls, localns={cls.__name__: cls})
    except NameError:
        return dict(getattr(cls, "__annotations__", {}))

"""Values that no recording holds: a result to fit an annotation, a denial, an exception of a user's class."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import inspect
import re
import sys
import types
import typing
import uuid
from collections import abc
from contextlib import suppress
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, get_args, get_origin

from replay.faults.shapes import parts_of, with_parts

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


_YES = re.compile(r"(?:approve|grant|allow|confirm|accept)(?:e?d)?|ok|yes", re.I)
_NO = re.compile(r"den[yi]|reject|declin|refus|cancel|^no$", re.I)


def denial(granted: Any, annotation: Any) -> Any:
    """A no in the form of this yes: falsy, unless it is a record or an enum, whose reader would crash."""
    if isinstance(granted, enum.Enum):
        return next((member for member in type(granted) if _NO.search(member.name)), False)
    if type(granted) in (bool, str, int):
        return type(granted)()
    if annotation is not Any and allows_none(annotation):
        return None
    verdicts = {
        key: "denied" if type(part) is str else denial(part, Any)
        for key, part in parts_of(granted).items()
        if part is True or isinstance(part, enum.Enum) or (type(part) is str and _YES.fullmatch(part))
    }
    if verdicts:
        return with_parts(granted, verdicts)
    return type(granted)() if type(granted) in (dict, list) else False


_STATUS = 503
_URL = "https://service.invalid/"
_IS_STATUS = re.compile(r"status|code")


def exception_of(cls: type[BaseException], message: str) -> BaseException:
    """An instance with this message and the attributes that a handler reads, whatever the class wants."""
    args = (message,) if message else ()
    with suppress(Exception):
        if (filled := _filled(cls, message)) is not None:
            return filled
    with suppress(Exception):
        return cls(*args)
    error = cls.__new__(cls)
    error.args = args
    return error


def _filled(cls: type[BaseException], message: str) -> BaseException | None:
    """None if a message is all that it needs."""
    exchange = _exchange(cls)
    given: dict[str, Any] = {}
    for name, parameter in inspect.signature(cls.__init__).parameters.items():
        named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        if named and name != "self" and parameter.default is parameter.empty:
            given[name] = exchange.get(name) or _argument(name, parameter.annotation, message)
    if list(given.values()) in ([], [message]):
        # requests takes its response as an optional keyword.
        return cls(message, **exchange) if cls.__name__ == "HTTPError" and exchange else None
    return cls(**given)


def _argument(name: str, annotation: Any, message: str) -> Any:
    if annotation in (str, "str"):
        return message
    if _IS_STATUS.search(name):
        return _STATUS
    if annotation in ("int", "float"):
        return 1
    vague = annotation is inspect.Parameter.empty or isinstance(annotation, str)
    return message if vague else from_annotation(annotation)


def _exchange(cls: type) -> dict[str, Any]:
    """A failed request, in the classes of the HTTP client that `cls` is from, which is imported already."""
    for package in (base.__module__.partition(".")[0] for base in cls.__mro__):
        client = sys.modules.get(package)
        if client and package in ("httpx", "httpx2"):
            request = client.Request("GET", _URL)
            return {"request": request, "response": client.Response(_STATUS, request=request)}
        if client and package == "requests":
            response = client.Response()
            response.status_code, response.url, response._content = _STATUS, _URL, b""
            return {"request": client.Request("GET", _URL).prepare(), "response": response}
    return {}

"""Instances of the user's data classes: enums, dataclasses, attrs, pydantic models, container subclasses.

They are rebuilt from their attributes, so no `__init__`, `__post_init__` or validator runs.
"""

from __future__ import annotations

import dataclasses
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from enum import Enum, Flag
from functools import cached_property
from types import FunctionType, SimpleNamespace
from typing import Any

from replay.calls import Value
from replay.errors import CassetteError
from replay.values.classes import find, imported, name_of, restore, short_name, state_of
from replay.values.plain import TAG, Reader, Writer

KINDS = frozenset({"enum", "dataclass", "attrs", "model", "namedtuple", "subclass"})

_MUTABLE: tuple[type, ...] = (OrderedDict, defaultdict, dict, list, set, deque)
BUILT_ON: tuple[type, ...] = (*_MUTABLE, tuple, frozenset, str, bytes, int, float)
_BY_NAME: dict[str, type] = {cls.__name__: cls for cls in (*BUILT_ON, Counter, bool)}
_DERIVED = ("__orig_class__", "_attrs_cached_hash")
_MODEL_SLOTS = {"__pydantic_extra__": "extra", "__pydantic_private__": "private"}


def write(value: Any, encoder: Writer, depth: int) -> Value | None:
    cls = type(value)
    kind = _kind_of(cls)
    if kind is None:
        return None
    stored = {TAG: kind, **encoder.label(cls)}
    if kind == "enum":
        # The value is for readers who lack the class, and for combinations of flags, which have no name.
        shown = value._value_ if type(value._value_) in (str, int, float, bool) else None
        return stored | {"name": value._name_, "value": encoder.value(shown, depth + 1)}
    state = own_state(value)
    if kind == "namedtuple":
        stored["items"] = encoder.attributes(dict(zip(cls._fields, value, strict=True)), depth + 1)
    elif base := _base_of(cls):
        stored["items"] = encoder.container(value, base, depth + 1) or encoder.value(
            str.__str__(value) if base is str else base(value), depth + 1
        )
    if kind == "model":
        stored |= _write_model_parts(cls, state, encoder, depth)
    if unset := [name for name in _declared(cls) if name not in state]:
        stored["unset"] = unset
    if state or "items" not in stored:
        stored["state"] = encoder.attributes(state, depth + 1)
    return stored


def own_state(value: object) -> dict[str, Any]:
    """Its attributes, without those that are only cached."""
    return {
        name: item
        for name, item in state_of(value).items()
        if name not in _DERIVED and type(getattr(type(value), str(name), None)) is not cached_property
    }


def read(stored: dict[str, Value], decoder: Reader) -> object:
    kind = stored[TAG]
    cls: Any = _find_class(stored)
    if kind == "enum":
        if stored["name"] in cls.__members__ or not issubclass(cls, Flag):
            return cls.__members__[stored["name"]]
        return cls(decoder.part(stored["value"], int))
    state = decoder.part(stored.get("state", {}), dict)
    if kind == "namedtuple":
        items = cls._field_defaults | decoder.part(stored["items"], dict)
        value: Any = tuple.__new__(cls, [items[name] for name in cls._fields])
    elif base := _base_of(cls):
        value = _filled(cls, base, decoder.part(stored["items"], base))
    else:
        value = (SimpleNamespace if issubclass(cls, SimpleNamespace) else object).__new__(cls)
    for name, field in _declared(cls).items():
        if name not in state and name not in stored.get("unset", ()):
            state[name] = _default(cls, name, field)
    if kind == "model":
        state |= _read_model_parts(cls, stored, decoder)
    restore(value, state)
    return value


def _kind_of(cls: type) -> str | None:
    if issubclass(cls, Enum):
        return "enum"
    for module in ("pydantic.main", "pydantic.v1.main"):
        if (model := imported(module, "BaseModel")) and model in cls.__mro__:
            return "model"
    if issubclass(cls, BaseException | type):
        return None
    if dataclasses.is_dataclass(cls):
        return "dataclass"
    if any("__attrs_attrs__" in vars(base) for base in cls.__mro__):
        return "attrs"
    if issubclass(cls, SimpleNamespace):
        return "subclass"
    if base := _base_of(cls):
        # A class written in C has state that can't be seen from here.
        native = next(c for c in cls.__mro__ if type(vars(c).get("__new__")) is type(object.__new__))
        if native is base or native is dict:
            return "namedtuple" if base is tuple and hasattr(cls, "_field_defaults") else "subclass"
    return None


def _base_of(cls: type) -> type | None:
    return next((base for base in cls.__mro__ if base in BUILT_ON), None)


def _filled(cls: type, base: Any, items: Any) -> object:
    if base not in _MUTABLE:
        return base.__new__(cls, items)
    value = base.__new__(cls)
    if base is OrderedDict:
        for key, item in items.items():
            OrderedDict.__setitem__(value, key, item)
    elif base is defaultdict:
        defaultdict.__init__(value, items.default_factory, items)
    elif base is deque:
        deque.__init__(value, items, items.maxlen)
    else:
        base.__init__(value, items)
    return value


def _declared(cls: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(cls):
        return {field.name: field for field in dataclasses.fields(cls)}
    if fields := getattr(cls, "__attrs_attrs__", None):
        return {field.name: field for field in fields}
    return getattr(cls, "__pydantic_fields__", None) or {}


def _default(cls: type, name: str, field: Any) -> object:
    """For a field that the class has gained since the recording."""
    if type(field) is imported("attr", "Attribute"):
        if type(field.default) is not imported("attr", "Factory"):
            if field.default is not imported("attr", "NOTHING"):
                return field.default
        elif not field.default.takes_self:
            return field.default.factory()
    elif not isinstance(field, dataclasses.Field):
        if not field.is_required():
            return field.get_default(call_default_factory=True, validated_data={})
    elif field.default is not dataclasses.MISSING:
        return field.default
    elif field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    raise CassetteError(
        f"The cassette holds a {cls.__qualname__} from before it had the field {name!r}. "
        "Give the field a default, or record the cassette again."
    )


def _find_class(stored: dict[str, Value]) -> type:
    kind, name = stored[TAG], stored["class"]
    recorded: set[str] = set(stored["items"] if kind == "namedtuple" else stored.get("state", ()))

    def of_kind(cls: type) -> bool:
        return bool(_kind_of(cls) == kind)

    def same_fields(cls: Any) -> bool:
        # Classes made by a call, such as namedtuple("Row", columns), share a name.
        if not of_kind(cls):
            return False
        names: set[str] = set(cls._fields if kind == "namedtuple" else _declared(cls))
        return names == recorded if kind == "namedtuple" else names <= recorded

    cls = find(name, stored.get("module"), same_fields if "unset" not in stored else of_kind)
    if cls is None and "generic" in stored:
        cls = _parametrised(*stored["generic"])
    cls = cls or find(name, stored.get("module"), of_kind)
    if cls is None:
        raise CassetteError(
            f"The cassette holds a {name}, but no {kind} of that name is imported, and replay imports "
            f"nothing that a file names. Define or import {short_name(name)} before the run, outside the "
            "tool's body. If it was renamed, record the cassette again."
        )
    return cls


def _parametrised(origin_name: str, *argument_names: str) -> type | None:
    """`Page[Item]` may have been spelled only in the tool's body, which hasn't run."""
    origin: Any = find(origin_name, None, lambda cls: _kind_of(cls) == "model")
    arguments = tuple(
        _BY_NAME.get(name.removeprefix("builtins:"))
        or find(name, None, lambda cls: _kind_of(cls) in ("model", "dataclass", "enum"))
        for name in argument_names
    )
    return origin[arguments] if origin and arguments and all(arguments) else origin  # type: ignore[no-any-return]


def _write_model_parts(cls: type, state: dict[str, Any], encoder: Writer, depth: int) -> dict[str, Value]:
    """Takes pydantic's own attributes out of `state`."""
    given = state.pop("__pydantic_fields_set__", None) or state.pop("__fields_set__", ())
    parts: dict[str, Value] = {"given": encoder.items(sorted(given), depth + 1)}
    for slot, key in _MODEL_SLOTS.items():
        if (held := state.pop(slot, None)) is not None:
            parts[key] = encoder.attributes(held, depth + 1)
    generic = getattr(cls, "__pydantic_generic_metadata__", None)
    if generic and generic["origin"]:
        arguments = generic["args"] if all(isinstance(item, type) for item in generic["args"]) else ()
        parts["generic"] = [name_of(item) for item in (generic["origin"], *arguments)]
    return parts


def _read_model_parts(cls: type, stored: dict[str, Value], decoder: Reader) -> dict[str, Any]:
    given = set(decoder.part(stored["given"], list))
    if not hasattr(cls, "__pydantic_fields_set__"):
        return {"__fields_set__": given}
    held = {slot: decoder.value(stored.get(key)) for slot, key in _MODEL_SLOTS.items()}
    return {"__pydantic_fields_set__": given, **held}


class _Copies:
    """A defaultdict's factory, in place of a lambda that gave this value."""

    def __init__(self, stored: Value, decoder: Reader) -> None:
        self._stored, self._decoder = stored, decoder

    def __call__(self) -> object:
        return self._decoder.afresh().value(self._stored)


def write_factory(factory: Any, encoder: Writer, depth: int) -> dict[str, Value]:
    """A factory is kept if it is a standard type, or a function that can only build a constant."""
    if isinstance(factory, type) and _BY_NAME.get(factory.__name__) is factory:
        return {"factory": factory.__name__}
    constant = (
        type(factory) is FunctionType
        and not factory.__closure__
        and not factory.__code__.co_argcount
        and set(factory.__code__.co_names) <= {*_BY_NAME, "collections"}
    )
    if constant or type(factory) is _Copies:
        return {"default": encoder.value(factory(), depth + 1)}
    return {}


def read_factory(stored: dict[str, Value], decoder: Reader) -> Callable[[], object] | None:
    if "default" in stored:
        return _Copies(stored["default"], decoder)
    return _BY_NAME[stored["factory"]] if "factory" in stored else None

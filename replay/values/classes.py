"""Naming a class, and finding it again among those that are already imported. Nothing here imports."""

from __future__ import annotations

import sys
import sysconfig
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from types import MemberDescriptorType, ModuleType
from typing import Any

_POINTER_BYTES = tuple.__itemsize__
_CLASS_STATEMENT = 1 << 9 | 1 << 10
"""The flags of every class that a `class` statement makes: it is on the heap, and can be subclassed."""

_parents: dict[tuple[str, str], type] = {}
"""Where a search last found each name. The class itself isn't kept: a function may define it anew."""


def imported(module: str, name: str) -> Any:
    """A module's global or None, without waking a lazy module or its `__getattr__`."""
    found = sys.modules.get(module)
    if not issubclass(type(found), ModuleType):
        return None
    return object.__getattribute__(found, "__dict__").get(name)


def name_of(cls: type) -> str:
    """`module:qualified.name`, the same whether the module is run as a script, by pytest or imported."""
    return f"{_home(cls)[0]}:{cls.__qualname__}"


def short_name(name: str) -> str:
    return name.partition(":")[2].rpartition("<locals>.")[2]


def find(name: str, module: str | None, fits: Callable[[type], bool]) -> type | None:
    """The class that `name_of` called `name`. `module`: what it was imported from, if that differs."""
    home, _, qualified = name.partition(":")
    module = module or home
    first, *inner = qualified.split(".")
    found = imported(module, first)
    for part in inner:
        found = vars(found).get(part) if issubclass(type(found), type) else None
    # Its name depends on the folders around its file, so one that is where it was imported from will do.
    if (
        issubclass(type(found), type)
        and (found.__module__ == module or name_of(found) == name)
        and fits(found)
    ):
        return found  # type: ignore[no-any-return]

    if parent := _parents.get((name, module)):
        children: list[type] = type.__subclasses__(parent)
        for cls in reversed(children):
            if cls.__qualname__ == qualified and name_of(cls) == name and fits(cls):
                return cls
    namesakes = [cls for cls in _live_classes() if cls.__qualname__ == qualified and fits(cls)]
    same = [cls for cls in namesakes if name_of(cls) == name]
    if same:
        newest = ([cls for cls in same if cls.__module__ == module] or same)[-1]
        if len({cls.__module__ for cls in same}) == 1:
            _parents[name, module] = newest.__bases__[0]
        return newest
    # The user's file was moved or renamed. A library's class of the same name is another class.
    moved = [cls for cls in namesakes if _home(cls)[1]]
    return moved[-1] if len({name_of(cls) for cls in moved}) == 1 else None


def is_ordinary(cls: type) -> bool:
    """An instance is nothing but its attributes: it can't be called, and has no memory that C code uses."""
    if cls is object or any("__call__" in vars(base) for base in cls.__mro__):
        return False
    pointers = len(slots_of(cls)) + (cls.__dictoffset__ > 0) + (cls.__weakrefoffset__ > 0)
    native = any(type(vars(base).get("__new__")) is type(object.__new__) for base in cls.__mro__[:-1])
    is_python = cls.__flags__ & _CLASS_STATEMENT == _CLASS_STATEMENT
    return is_python and not native and cls.__basicsize__ <= object.__basicsize__ + pointers * _POINTER_BYTES


def slots_of(cls: type) -> dict[str, MemberDescriptorType]:
    """Attributes that live outside `__dict__`: `__slots__`, and members of built-in classes."""
    return dict(_slots(cls))


def state_of(value: object) -> dict[str, Any]:
    """Every attribute that is set, read without running the object's own code."""
    try:
        state = dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        state = {}
    for name, slot in slots_of(type(value)).items():
        try:
            state[name] = slot.__get__(value)
        except AttributeError:
            continue
    return state


def restore(value: object, state: dict[str, Any]) -> None:
    """Sets attributes past `__setattr__`, properties and validators."""
    slots = slots_of(type(value))
    for name, item in state.items():
        if name in slots:
            slots[name].__set__(value, item)
        else:
            object.__getattribute__(value, "__dict__")[name] = item


@lru_cache(maxsize=512)
def _slots(cls: type) -> tuple[tuple[str, MemberDescriptorType], ...]:
    return tuple(
        (name, member)
        for base in reversed(cls.__mro__)
        if base.__module__ != "collections"
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType and name not in ("__dict__", "__weakref__")
    )


def _live_classes() -> Iterator[type]:
    """Of those with one parent, the older comes first."""
    seen: set[int] = set()
    queue: list[type] = [object]
    for parent in queue:
        children: list[type] = type.__subclasses__(parent)
        for cls in children:
            if id(cls) not in seen:
                seen.add(id(cls))
                queue.append(cls)
                yield cls


def _home(cls: type) -> tuple[str, bool]:
    """The stable name of the class's module, and whether that is the user's own code."""
    module = str(cls.__module__)
    file = imported(module, "__file__")
    if isinstance(file, str):
        return _home_of_file(module, file)
    return module, module.partition(".")[0] not in sys.stdlib_module_names


@lru_cache(maxsize=1024)
def _home_of_file(module: str, file: str) -> tuple[str, bool]:
    path = Path(file).absolute()
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    if installed or path.is_relative_to(sysconfig.get_path("stdlib")) or path.suffix != ".py":
        return module, False
    parts = [] if path.stem == "__init__" else [path.stem]
    for folder in path.parents:
        if not (folder / "__init__.py").is_file():
            break
        parts.insert(0, folder.name)
    return ".".join(parts), True

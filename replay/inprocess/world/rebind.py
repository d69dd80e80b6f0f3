"""Finds the references to `time.sleep` and its like that were taken before the patch, and patches them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

from replay.code.frames import REPLAY, TOOLING, USER, is_stdlib_file, package_of, users_packages
from replay.inprocess.patcher import Patches


@dataclass(frozen=True, slots=True)
class _Slot:
    """A place that holds one of the functions: in a namespace, a class or a function's defaults."""

    holder: Any
    name: str

    def swap(self, by_id: dict[int, Any], patches: Patches) -> None:
        holder, name = self.holder, self.name
        if isinstance(holder, FunctionType):
            defaults = holder.__defaults__ or ()
            if not by_id.keys().isdisjoint(map(id, defaults)):
                patches.set(holder, "__defaults__", tuple(by_id.get(id(value), value) for value in defaults))
        elif isinstance(holder, type):
            value = vars(holder).get(name)
            new = by_id.get(id(value.__func__ if isinstance(value, staticmethod) else value))
            if new is not None:
                patches.set(holder, name, staticmethod(new) if isinstance(new, FunctionType) else new)
        elif (new := by_id.get(id(holder.get(name)))) is not None:
            patches.set_item(holder, name, new)


@dataclass(slots=True)
class _Scanned:
    module: ModuleType
    size: int
    slots: list[_Slot]
    is_users: bool


class Rebinder:
    """Each module is searched once, and again only if it is the user's and has grown."""

    def __init__(self, pairs: list[tuple[Any, Any]], for_libraries: list[Any]) -> None:
        self._patches = {id(original): patch for original, patch in pairs}
        self._originals = {id(patch): original for original, patch in pairs}
        self._library_patches = {id(original): self._patches[id(original)] for original in for_libraries}
        self._wanted = self._patches.keys() | self._originals.keys()
        self._modules: list[Any] = []
        self._scanned: dict[int, _Scanned] = {}
        self._users: list[_Scanned] = []
        self._holders: list[_Scanned] = []
        self._declared = 0

    def apply(self, patches: Patches, *, only_if_new: bool) -> None:
        if self._declared != len(users_packages):  # What was searched as a library may be the user's.
            self._declared, self._modules, self._scanned = len(users_packages), [], {}
        if only_if_new and len(sys.modules) == len(self._modules):
            return
        self._refresh()
        for scanned in self._holders:
            for slot in scanned.slots:
                slot.swap(self._patches if scanned.is_users else self._library_patches, patches)

    def give_back(self) -> None:
        """Modules that were imported meanwhile took the patched functions. They get the real ones."""
        self._refresh()
        for_good = Patches()
        for scanned in self._holders:
            for slot in scanned.slots:
                slot.swap(self._originals, for_good)

    def _imported_since(self) -> bool:
        """An import adds at the end, so this needs no look at thousands of modules."""
        try:
            last = next(reversed(sys.modules.values()))
        except RuntimeError:  # Another thread is importing.
            return True
        return len(sys.modules) != len(self._modules) or last is not self._modules[-1]

    def _users_grew(self) -> bool:
        return any(len(vars(user.module)) != user.size for user in self._users)

    def _refresh(self) -> None:
        if not (self._imported_since() or self._users_grew()):
            return
        self._modules = modules = list(sys.modules.values())
        known, self._scanned = self._scanned, {}
        for module in modules:
            scanned = known.get(id(module))
            if scanned is None or (scanned.is_users and len(vars(module)) != scanned.size):
                if not issubclass(type(module), ModuleType):
                    continue
                scanned = self._scan(module)
            self._scanned[id(module)] = scanned
        self._users = [scanned for scanned in self._scanned.values() if scanned.is_users]
        self._holders = [scanned for scanned in self._scanned.values() if scanned.slots]

    def _scan(self, module: ModuleType) -> _Scanned:
        names = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy module.
        filename = names.get("__file__") or ("<stdin>" if names.get("__name__") == "__main__" else None)
        slots: list[_Slot] = []
        package = package_of(filename) if isinstance(filename, str) else REPLAY
        if package == USER:
            slots = list(self._search(names, names.get("__name__"), depth=2))
        elif package != REPLAY and package not in TOOLING and not is_stdlib_file(str(filename)):
            slots = list(self._in_namespace(names, names))
        return _Scanned(module, len(names), slots, package == USER)

    def _in_namespace(self, holder: Any, names: Any) -> Iterator[_Slot]:
        if not self._wanted.isdisjoint(map(id, tuple(names.values()))):
            yield from (
                _Slot(holder, name) for name, value in tuple(names.items()) if id(value) in self._wanted
            )

    def _search(self, holder: Any, module_name: object, depth: int) -> Iterator[_Slot]:
        """Also finds `def retry(sleep=time.sleep)`, and the objects that keep such an argument."""
        names = vars(holder) if isinstance(holder, type) else holder
        yield from self._in_namespace(holder, names)
        for name, value in tuple(names.items()):
            kind = type(value)
            if kind in (staticmethod, classmethod):
                value, kind = value.__func__, type(value.__func__)
                if id(value) in self._wanted and isinstance(holder, type):
                    yield _Slot(holder, name)
            if kind is FunctionType:
                yield from self._in_defaults(value)
            elif depth and issubclass(kind, type):
                if vars(value).get("__module__") == module_name:
                    yield from self._search(value, module_name, depth - 1)
            elif depth and _is_users_class(kind) and kind.__dictoffset__:
                yield from self._search(object.__getattribute__(value, "__dict__"), module_name, depth - 1)

    def _in_defaults(self, function: FunctionType) -> Iterator[_Slot]:
        if not self._wanted.isdisjoint(map(id, function.__defaults__ or ())):
            yield _Slot(function, "")
        if function.__kwdefaults__:
            yield from self._in_namespace(function.__kwdefaults__, function.__kwdefaults__)
        if isinstance(wrapped := vars(function).get("__wrapped__"), FunctionType) and wrapped is not function:
            yield from self._in_defaults(wrapped)


def _is_users_class(kind: type) -> bool:
    module = sys.modules.get(str(vars(kind).get("__module__")))
    filename = getattr(module, "__dict__", {}).get("__file__")
    return isinstance(filename, str) and package_of(filename) == USER

"""Reaches references to `time.sleep` and its like that were taken before the patch, and undoes patches."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

from replay.code.frames import REPLAY, TOOLING, USER, is_stdlib_file, package_of, users_packages

_ABSENT = object()


class Swaps:
    """Attributes that were replaced, and how to put them back."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], None]] = []

    def set(self, owner: Any, name: str, patch: Any) -> None:
        original = getattr(owner, name)
        inherited = isinstance(owner, type) and name not in vars(owner)
        setattr(owner, name, patch)

        def undo() -> None:
            if getattr(owner, name) is not patch:
                return  # Somebody patched over it, and will put it back. Outside a run it does nothing.
            if inherited:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

        self._undo.append(undo)

    def wrap(self, owner: Any, name: str, patch: Any) -> Any:
        """As `set`, for a function that calls what was there, which is returned.

        A library may wrap the patch in turn and keep it for good, as OpenTelemetry does. The next run's patch
        would then reach itself. So each run has its own copy, which from then on only passes calls along.
        """
        original = getattr(owner, name)
        copy = FunctionType(patch.__code__, patch.__globals__, None, patch.__defaults__)
        copy.__kwdefaults__ = patch.__kwdefaults__

        def retire() -> None:
            if getattr(owner, name) is not copy:
                copy.__kwdefaults__ = {**(patch.__kwdefaults__ or {}), "_replay_next": original}
                copy.__code__ = (_pass_async if inspect.iscoroutinefunction(patch) else _pass).__code__

        self.set(owner, name, copy)
        self.on_undo(retire)
        return original

    def on_undo(self, action: Callable[[], None]) -> None:
        self._undo.append(action)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()


def _pass(*args: Any, _replay_next: Any, **kwargs: Any) -> Any:
    return _replay_next(*args, **kwargs)


async def _pass_async(*args: Any, _replay_next: Any, **kwargs: Any) -> Any:
    return await _replay_next(*args, **kwargs)


@dataclass(frozen=True, slots=True)
class _Slot:
    """A place that holds one of the functions: in a namespace, a class or a function's defaults."""

    holder: Any
    name: str

    def swap(self, by_id: dict[int, Any]) -> None:
        if isinstance(self.holder, FunctionType):
            self.holder.__defaults__ = tuple(by_id.get(id(v), v) for v in self.holder.__defaults__ or ())
        elif isinstance(self.holder, type):
            value = vars(self.holder).get(self.name)
            new = by_id.get(id(value.__func__ if isinstance(value, staticmethod) else value))
            if new is not None:
                setattr(self.holder, self.name, staticmethod(new) if isinstance(new, FunctionType) else new)
        elif (new := by_id.get(id(self.holder.get(self.name, _ABSENT)))) is not None:
            self.holder[self.name] = new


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

    def apply(self, *, only_if_new: bool) -> None:
        if self._declared != len(users_packages):  # What was searched as a library may be the user's.
            self._declared, self._modules, self._scanned = len(users_packages), [], {}
        if only_if_new and len(sys.modules) == len(self._modules):
            return
        self._refresh()
        for scanned in self._holders:
            for slot in scanned.slots:
                slot.swap(self._patches if scanned.is_users else self._library_patches)

    def restore(self) -> None:
        """Also in modules that were imported meanwhile, and so took the patched functions."""
        self._refresh()
        for scanned in self._holders:
            for slot in scanned.slots:
                slot.swap(self._originals)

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

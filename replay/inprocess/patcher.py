"""Patches that can be undone, put on modules whenever the program imports them.

Nothing here imports a library in order to patch it. While anything holds the hooks, a finder on
`sys.meta_path` sees each hooked module being imported and patches it before the importer gets it.
"""

from __future__ import annotations

import importlib
import sys
import threading
from collections.abc import Callable, MutableMapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from replay.errors import UsageError

_ABSENT: Any = object()


class Patches:
    """Changes, undone last first."""

    def __init__(self) -> None:
        self._undos: list[Callable[[], object]] = []

    def set(self, owner: object, name: str, value: object) -> None:
        """Sets an attribute. One that was inherited is inherited again afterwards."""
        before = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)

        def undo() -> None:
            # A patch that someone else has put on top of ours is theirs to remove.
            if vars(owner).get(name) is not value:
                return
            if before is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, before)

        self._undos.append(undo)

    def set_item(self, mapping: MutableMapping[Any, Any], key: object, value: object) -> None:
        """Sets an item. If the program changes it meanwhile, the program's value stays."""
        before = mapping.get(key, _ABSENT)
        mapping[key] = value

        def undo() -> None:
            if mapping.get(key, _ABSENT) != value:
                return
            if before is _ABSENT:
                del mapping[key]
            else:
                mapping[key] = before

        self._undos.append(undo)

    def on_undo(self, undo: Callable[[], object]) -> None:
        self._undos.append(undo)

    def undo(self) -> None:
        while self._undos:
            self._undos.pop()()


Install = Callable[[ModuleType, Patches], None]

_lock = threading.RLock()
_installs: dict[str, list[Install]] = {}
_patches = Patches()
_patched: set[str] = set()
_holders = 0


def attempt(install: Install, module: ModuleType, patches: Patches) -> Exception | None:
    """Installs all of a hook or none of it. Returns what stopped it."""
    own = Patches()
    patches.on_undo(own.undo)
    try:
        install(module, own)
    except Exception as error:
        own.undo()
        return error
    return None


def when_imported(module_name: str, install: Install) -> None:
    """Registers a hook. It is on the module whenever hooks are held and the module is imported.

    One that fails is left out, unless it raises a `UsageError`. See `required` for those that a run needs.
    """
    with _lock:
        _installs.setdefault(module_name, []).append(install)
        if module_name in _patched:
            _apply(install, module_name)
        elif _holders and module_name in sys.modules:
            _patch(module_name)


def hold() -> Callable[[], None]:
    """Keeps every registered hook installed until the function that it returns is called."""
    global _holders
    if not _holders:
        _await_imports()
    with _lock:
        _holders += 1
        if _holders == 1:
            try:
                _install_all()
            except BaseException:
                _release()
                raise
    held = True

    def release() -> None:
        nonlocal held
        with _lock:
            if held:
                held = False
                _release()

    return release


def are_held() -> bool:
    return _holders > 0


def _await_imports() -> None:
    """Lets other threads finish importing hooked modules, which the finder is too late to see."""
    for name in tuple(_installs):
        module = sys.modules.get(name)
        if module is not None and getattr(module.__spec__, "_initializing", False):
            importlib.import_module(name)


def _install_all() -> None:
    sys.meta_path.insert(0, _finder)
    for name in tuple(_installs):
        if name not in _patched and sys.modules.get(name) is not None:
            _patch(name)


def _patch(name: str) -> None:
    _patched.add(name)
    for install in tuple(_installs[name]):
        _apply(install, name)


def _apply(install: Install, name: str) -> None:
    if isinstance(error := attempt(install, sys.modules[name], _patches), UsageError):
        raise error


def _release() -> None:
    global _holders
    _holders -= 1
    if not _holders:
        if _finder in sys.meta_path:
            sys.meta_path.remove(_finder)
        _patched.clear()
        _patches.undo()


class _Finder:
    """Finds nothing itself: it wraps the loader that the other finders give for a hooked module."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _installs:
            return None
        for finder in tuple(sys.meta_path):
            if finder is self or not hasattr(finder, "find_spec"):
                continue
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _Loader(spec)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        with _lock:
            if _holders and self._spec.name in sys.modules:
                _patch(self._spec.name)


_finder = _Finder()

"""The one way in which replay changes other people's code, and changes it back.

- `Patches` is a list of changes with one undo. Whoever needs a change for a while has a `Patches` of its own.
- `Shared` patches are needed by several at once, such as two runs, or a fuzz and each of its runs. The first
  to *hold* them installs them, and the last to let go undoes them.
- A `Group` is the hooks on one module of a library. It goes on whole or not at all. All groups are held
  together, and between runs their hooks let everything through.

No library is imported in order to patch it. While the groups are held, a finder on `sys.meta_path` sees each
of their modules being imported, and patches it before the importer gets it. It is not wrapt's, which stays
on the path for good, and calls a hook only at its module's first import.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import operator
import sys
import threading
from collections.abc import Callable, MutableMapping, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any, Self

from replay.errors import UsageError

_ABSENT: Any = object()


class Patches:
    """Changes, undone last first. As a context manager, it undoes them at the end of the block."""

    def __init__(self) -> None:
        self._undos: list[Callable[[], object] | tuple[object, str, object, object]] = []
        """An attribute's is plain data, since each run sets and undoes over a hundred."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def set(self, owner: object, name: str, value: object) -> None:
        """Sets an attribute. One that was inherited is inherited again afterwards."""
        if type(owner) is FunctionType and name in ("__code__", "__defaults__"):
            was = getattr(owner, name)
            setattr(owner, name, value)
            self.on_undo(lambda: setattr(owner, name, was) if getattr(owner, name) is value else None)
            return
        before = owner.__dict__.get(name, _ABSENT)
        setattr(owner, name, value)
        self._undos.append((owner, name, before, value))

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

    def wrap(self, owner: object, name: str, patch: Any) -> Any:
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

    def on_undo(self, undo: Callable[[], object]) -> None:
        self._undos.append(undo)

    def undo(self) -> None:
        undos = self._undos
        while undos:
            last = undos.pop()
            if not isinstance(last, tuple):
                last()
                continue
            owner, name, before, value = last
            # A patch that someone else has put on top of ours is theirs to remove.
            if owner.__dict__.get(name) is value:
                if before is _ABSENT:
                    delattr(owner, name)
                else:
                    setattr(owner, name, before)


def _pass(*args: Any, _replay_next: Any, **kwargs: Any) -> Any:
    return _replay_next(*args, **kwargs)


async def _pass_async(*args: Any, _replay_next: Any, **kwargs: Any) -> Any:
    return await _replay_next(*args, **kwargs)


class Shared:
    """Patches that are in place while anybody holds them."""

    def __init__(self, install: Callable[[Patches], object]) -> None:
        self.lock = threading.RLock()
        self.patches = Patches()
        self._install = install
        self._holders = 0

    @property
    def held(self) -> bool:
        return self._holders > 0

    def hold(self, until: Patches) -> None:
        """Holds them until the holder's own patches are undone. If installing raises, nothing is left."""
        with self.lock:
            self._holders += 1
            if self._holders == 1:
                try:
                    self._install(self.patches)
                except BaseException:
                    self._release()
                    raise
        until.on_undo(self._release)

    def _release(self) -> None:
        with self.lock:
            self._holders -= 1
            if not self._holders:
                self.patches.undo()


@functools.cache
def listen(audit: Callable[[str, tuple[Any, ...]], None]) -> None:
    """Adds an audit hook, once. Python can't remove one, so it must do no harm outside a run."""
    sys.addaudithook(audit)


# Groups


Install = Callable[[ModuleType, Patches], None]


@dataclass(frozen=True, slots=True)
class Group:
    """The hooks on one module, and what happens with a version of it that they don't fit.

    With neither `entries` nor `required`, they are left out. A run is then slower, or meets a request that
    it refuses or records.
    """

    module: str
    install: Install
    needs: tuple[str, ...] = ()
    """Dotted names in the module that the hooks use only later. What `install` reads is probed by that."""
    entries: tuple[str, ...] = ()
    """The public ways into the library, such as `Client.send`. Without the hooks, they refuse a run."""
    required: bool = False
    """Without the hooks, no run starts."""

    def probe_and_install(self, module: ModuleType, patches: Patches) -> None:
        for name in self.needs:
            operator.attrgetter(name)(module)
        self.install(module, patches)


Close = Callable[[Group, str, ModuleType, Patches], None]
"""Makes a group's entries refuse a run, with this message."""

_groups: dict[str, list[Group]] = {}
_patched: set[str] = set()
_close: Close


def register(*groups: Group) -> None:
    """Each is on its module whenever the groups are held and the module is imported."""
    with _hooks.lock:
        for group in groups:
            _groups.setdefault(group.module, []).append(group)
            if group.module in _patched:
                _apply(group)
            elif _hooks.held and group.module in sys.modules:
                _patch(group.module)


def hold(until: Patches, close: Close) -> None:
    """Holds every registered group."""
    global _close
    _close = close
    if not _hooks.held:
        _await_imports()
    _hooks.hold(until)


def are_held() -> bool:
    return _hooks.held


@functools.cache
def version_of(package: str) -> str:
    from importlib import metadata  # Slow to import, and most runs never ask.

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(version unknown)"


def _await_imports() -> None:
    """Lets other threads finish importing hooked modules, which the finder is too late to see."""
    for name in tuple(_groups):
        module = sys.modules.get(name)
        if module is not None and getattr(module.__spec__, "_initializing", False):
            importlib.import_module(name)


def _install_all(patches: Patches) -> None:
    sys.meta_path.insert(0, _finder)
    patches.on_undo(_stop_finding)
    for name in tuple(_groups):
        if name not in _patched and sys.modules.get(name) is not None:
            _patch(name)


def _stop_finding() -> None:
    if _finder in sys.meta_path:
        sys.meta_path.remove(_finder)
    _patched.clear()


def _patch(name: str) -> None:
    _patched.add(name)
    for group in tuple(_groups[name]):
        _apply(group)


def _apply(group: Group) -> None:
    module = sys.modules[group.module]
    lack = _attempt(group.probe_and_install, module)
    if lack is None or not (group.required or group.entries):
        return
    message = _refusal(group.module.partition(".")[0], lack)
    if group.required or _attempt(functools.partial(_close, group, message), module):
        raise UsageError(message) from lack


def _attempt(install: Install, module: ModuleType) -> Exception | None:
    """Installs all or nothing. Returns what stopped it."""
    own = Patches()
    _hooks.patches.on_undo(own.undo)
    try:
        install(module, own)
    except Exception as error:
        own.undo()
        return error
    return None


def _refusal(package: str, lack: Exception) -> str:
    is_standard = package in sys.stdlib_module_names
    version = f"of Python {sys.version.split()[0]}" if is_standard else version_of(package)
    return (
        f"replay can't record or replay through {package} {version}, which lacks something that it hooks: "
        f"{lack}. Nothing was sent through it. Upgrade replay, or use another version of "
        f"{'Python' if is_standard else package}."
    )


class _Finder:
    """Finds nothing itself: it wraps the loader that the other finders give for a hooked module."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _groups:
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
        with _hooks.lock:
            if _hooks.held and self._spec.name in sys.modules:
                _patch(self._spec.name)


_finder = _Finder()
_hooks = Shared(_install_all)

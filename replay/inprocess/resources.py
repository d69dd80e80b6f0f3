"""What the system takes back from a process that dies: locks, open transactions, and unwritten buffers.

They are found from the dead agent's variables, from its modules, and from the value of `setup`.
"""

from __future__ import annotations

import asyncio
import builtins
import functools
import io
import os
import sqlite3
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import FrameType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from replay.code.frames import REPLAY, is_stdlib_file, is_user_file, package_of
from replay.inprocess import world
from replay.inprocess.patcher import Patches, Shared

_MOST_OBJECTS = 5_000
_BRIEFLY_S = 0.01
_LOCK, _RLOCK = type(threading.Lock()), type(threading.RLock())
_SEMAPHORES = (threading.Semaphore, asyncio.Semaphore)
_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)
_HOLDABLE = (_LOCK, _RLOCK, asyncio.Lock, *_SEMAPHORES, *_FILES, sqlite3.Connection)
_ATOMS = frozenset({str, int, float, bool, bytes, type(None)})


class Resources:
    """Of one agent, from before it starts."""

    def __init__(self, owner: object, lasting: Iterable[object]) -> None:
        """`lasting` is what was there before it, and will be there for the next."""
        self._lasting = list(lasting)
        found, self._saw_all = _found_from(self._lasting)
        self._before = {id(item): (item, _state(item)) for item in found}
        self._held: list[Any] = []
        self.connections: weakref.WeakSet[Any] = weakref.WeakSet()
        self.files: weakref.WeakSet[Any] = weakref.WeakSet()
        self.file_locks: dict[int, os.stat_result] = {}
        self._patches = Patches()
        self._patches.set_item(_resources, id(owner), self)
        _watching.hold(self._patches)

    def seize(self, frames: list[FrameType], agent: object) -> None:
        """At the moment of death, before any `with` block can flush a file."""
        shared, _ = _found_from(self._lasting)
        named = [frame.f_globals.get(name) for frame in frames for name in frame.f_code.co_names]
        variables = [value for frame in frames for value in frame.f_locals.values()]
        own, _ = _found_from([agent, *variables, *named], through_code=False)
        lasts = set(map(id, (*shared, *named)))
        for file in tuple(self.files):
            if id(file) not in lasts:
                _void(file)
        # What the first search did not get to may have been held all along, by somebody else.
        self._held = [*own, *(shared if self._saw_all else (item for item, _ in self._before.values()))]

    def free(self) -> None:
        """Puts each back as it was before the agent started."""
        for item in (*self._held, *self.connections):
            _, before = self._before.get(id(item), (None, None))
            with suppress(sqlite3.Error, RuntimeError):  # Closed, or another thread's.
                _put_back(item, before)
        self._held = []
        for descriptor, file in self.file_locks.items():
            with suppress(OSError):
                if os.path.samestat(os.fstat(descriptor), file):
                    sys.modules["fcntl"].flock(descriptor, sys.modules["fcntl"].LOCK_UN)

    def close(self) -> None:
        self._patches.undo()


def _state(item: Any) -> int:
    """A semaphore's count, or whether anything else is held."""
    if isinstance(item, _SEMAPHORES):
        return item._value
    if isinstance(item, sqlite3.Connection):
        with suppress(sqlite3.Error):
            return item.in_transaction
    if isinstance(item, _RLOCK):
        return repr(item).startswith("<locked")
    return isinstance(item, _LOCK | asyncio.Lock) and item.locked()


def _put_back(item: Any, before: int | None) -> None:
    if isinstance(item, _SEMAPHORES):
        for _ in range((before or 0) - _state(item)):
            item.release()
    elif _state(item) and not before:
        if isinstance(item, sqlite3.Connection):
            item.rollback()
        elif isinstance(item, _RLOCK):
            item._release_save()  # type: ignore[attr-defined]
        else:
            if isinstance(item, _LOCK):
                item.acquire(timeout=_BRIEFLY_S)  # If a living thread has it, that lets go by itself.
            item.release()


def _void(file: Any) -> None:
    """What it has buffered goes nowhere, and a lock on it is freed."""
    with suppress(OSError, ValueError), open(os.devnull, "r+b", buffering=0) as nowhere:
        if file.writable() and file.fileno() > 2:
            os.dup2(nowhere.fileno(), file.fileno(), inheritable=False)


def _found_from(roots: Iterable[object], *, through_code: bool = True) -> tuple[list[Any], bool]:
    """Nearest first, and whether that is all. In a library only connections count: a lock may be anyone's."""
    found = []
    queue = deque((root, False) for root in roots)
    seen: dict[int, object] = {}
    while queue and len(seen) < _MOST_OBJECTS:
        item, in_library = queue.popleft()
        if id(item) in seen:
            continue
        seen[id(item)] = item
        # Not `isinstance`, which asks a proxy for its class.
        if issubclass(type(item), sqlite3.Connection if in_library else _HOLDABLE):
            found.append(item)
            continue
        if not through_code and issubclass(type(item), type | FunctionType | ModuleType):
            continue
        owner = _owner_of(type(item))
        in_library = in_library or owner == "library"
        queue += ((part, in_library) for part in _parts(item, owner) if type(part) not in _ATOMS)
    return found, not queue


def _parts(item: Any, owner: str) -> list[object]:
    kind = type(item)
    if issubclass(kind, dict):
        return [] if dict.get(item, "__name__") == "builtins" else list(dict.values(item))
    if kind in (list, tuple, set, frozenset, deque):
        return list(item)
    if kind is ModuleType:
        return [vars(item)] if (file := vars(item).get("__file__")) and is_user_file(file) else []
    if kind is functools.partial:
        return [item.func, *item.args, item.keywords]
    if kind is MethodType:
        return [item.__self__, item.__func__]
    if kind is FunctionType and is_user_file(item.__code__.co_filename):
        return [item.__globals__, *_contents(item.__closure__ or ())]
    if issubclass(kind, type):
        return [*vars(item).values(), *item.__bases__] if _owner_of(item) == "user" else []
    if owner != "python" or kind in (SimpleNamespace, threading.local):
        with suppress(AttributeError):
            return [kind, *object.__getattribute__(item, "__dict__").values()]
    return []


def _contents(cells: Iterable[Any]) -> Iterator[object]:
    for cell in cells:
        with suppress(ValueError):
            yield cell.cell_contents


def _owner_of(kind: type) -> str:
    """Whose class it is. Ours count as Python's: neither holds anything for the agent."""
    module = sys.modules.get(str(kind.__module__))
    file = getattr(module, "__file__", None)
    if file is None:
        return "python" if str(kind.__module__) in sys.builtin_module_names else "user"
    if is_stdlib_file(file) or package_of(file) == REPLAY:
        return "python"
    return "user" if is_user_file(file) else "library"


# What is opened or locked while the agent lives, wherever it is kept


_resources: dict[int, Resources] = {}


class _Connection(sqlite3.Connection):
    """Unlike its base it can be referred to weakly, so one that the agent drops still closes."""


def _current() -> Resources | None:
    with suppress(world.Unplaced):
        return _resources.get(id(scope.owner)) if (scope := world.current()) else None
    return None


def _connect(connect: Callable[..., Any], *args: Any, **options: Any) -> Any:
    resources = _current()
    if resources is None or len(args) > 4:
        return connect(*args, **options)
    # Its transaction must be rolled back from whichever thread outlives the agent.
    connection = connect(*args, **{"factory": _Connection, **options, "check_same_thread": False})
    with suppress(TypeError):
        resources.connections.add(connection)
    return connection


def _open(open_file: Callable[..., Any], *args: Any, **options: Any) -> Any:
    file, caller = open_file(*args, **options), sys._getframe(1)
    if caller.f_back and package_of(caller.f_code.co_filename) == "pathlib":
        caller = caller.f_back
    if is_user_file(caller.f_code.co_filename) and (resources := _current()):
        with suppress(TypeError):
            resources.files.add(file)
    return file


def _flock(flock: Callable[[Any, int], None], file: Any, operation: int) -> None:
    flock(file, operation)
    if (resources := _current()) and operation != sys.modules["fcntl"].LOCK_UN:
        descriptor = file if isinstance(file, int) else file.fileno()
        resources.file_locks[descriptor] = os.fstat(descriptor)


def _watch(patches: Patches) -> None:
    for module in (sqlite3, sqlite3.dbapi2):
        patches.set(module, "connect", functools.partial(_connect, module.connect))
    for module in (builtins, io):
        patches.set(module, "open", functools.partial(_open, module.open))
    if fcntl := sys.modules.get("fcntl"):
        patches.set(fcntl, "flock", functools.partial(_flock, fcntl.flock))


_watching = Shared(_watch)

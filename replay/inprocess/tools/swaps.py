"""Puts trampolines into functions and takes them out again, counting the runs that want each."""

from __future__ import annotations

import gc
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from types import CellType, CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from replay.errors import UsageError
from replay.inprocess import patcher
from replay.inprocess.tools.trampolines import Omitted, Shape, mark_defaults, trampoline

Path = tuple[int, ...]
"""Indexes into `co_consts`, from a function down to one that it defines. Empty for the function itself."""

Decide = Callable[["Point", FunctionType, tuple[Any, ...]], Any]
"""Carries out a call, given where it was caught, the real body and the parameters' values."""

_lock = threading.RLock()
_swaps: WeakKeyDictionary[FunctionType, _Swap] = WeakKeyDictionary()
_kept: set[tuple[FunctionType, Path]] = set()
"""Factories that stay swapped from one run of a fuzz to the next, so that the heap is searched only once."""


class Point:
    """Where calls are caught: one function, or every closure made from one definition."""

    def __init__(self, code: CodeType, decide: Decide) -> None:
        self.shape = Shape.of(code)
        self.decide = decide
        # A copy, so that no running body is taken for a closure that is still to be swapped.
        self.body = code.replace()
        self.code = trampoline(code, self)

    def call(self, cells: tuple[CellType, ...] | None, values: tuple[Any, ...], /) -> Any:
        # The cells and globals are the caller's own, so a closure that outlives its run still works.
        return self.decide(self, FunctionType(self.body, sys._getframe(1).f_globals, closure=cells), values)


class _Swap:
    """One function's original code, and the trampolines that are wanted in it."""

    def __init__(self, function: FunctionType) -> None:
        self.original = function.__code__
        self.defaults = function.__defaults__, function.__kwdefaults__
        self.points: dict[Path, Point] = {}
        self.wanted: Counter[Path] = Counter()
        self.codes: dict[frozenset[Path], CodeType] = {}
        self.older: dict[Path, WeakSet[FunctionType]] = {}
        self.makers: WeakKeyDictionary[FunctionType, Path] = WeakKeyDictionary()
        """Closures from before the run that define a wanted function, at any depth."""

    def add(self, function: FunctionType, path: Path) -> None:
        self.wanted[path] += 1
        if self.wanted[path] > 1:
            return
        # The code goes in before the marks and comes out after them: the real body must never see one.
        function.__code__ = self._code()
        if not path:
            self.defaults = function.__defaults__, function.__kwdefaults__
            mark_defaults(function)

    def add_older(self, path: Path, functions: list[FunctionType]) -> None:
        """`functions` holds every closure that was made before the swap."""
        for length in range(1, len(path) + 1):
            code = code_at(self.original, path[:length])
            for closure in (item for item in functions if item.__code__ is code):
                if length == len(path):
                    self.older.setdefault(path, WeakSet()).add(closure)
                    closure.__code__ = self.points[path].code
                else:
                    self.makers[closure] = path[:length]
        self._update_makers()

    def _update_makers(self) -> None:
        for maker, path in tuple(self.makers.items()):
            if not (maker in _swaps and _swaps[maker].wanted):
                maker.__code__ = code_at(self.codes[frozenset(self.wanted)], path)

    def remove(self, function: FunctionType, path: Path) -> None:
        self.wanted[path] -= 1
        if self.wanted[path]:
            return
        del self.wanted[path]
        if path:
            for closure in self.older.get(path, ()):
                if closure.__code__ is self.points[path].code:
                    closure.__code__ = code_at(self.original, path)
        else:
            function.__defaults__, function.__kwdefaults__ = self.defaults
        function.__code__ = self._code()
        self._update_makers()

    def _code(self) -> CodeType:
        paths = frozenset(self.wanted)
        if paths not in self.codes:
            code = self.original
            for path in sorted(paths - {()}, key=len, reverse=True):
                code = _replaced(code, path, self.points[path].code)
            self.codes[paths] = code
        if () not in paths:
            return self.codes[paths]
        if len(paths) > 1:
            self.points[()].body = self.codes[paths]
        return self.points[()].code


@cache
def check_interpreter() -> None:
    """Tries a swap on a function of our own, since one that silently failed would let a tool run."""

    def probe(given: int, omitted: int = 0) -> Any:
        return probe

    needs = ((gc, "get_objects"), (gc, "get_referrers"), (sys, "addaudithook"), (sys, "_getframe"))
    lacking = [f"{module.__name__}.{name}" for module, name in needs if not hasattr(module, name)]
    if not lacking:
        try:
            install(probe, (), lambda point, body, values: (values, body(1, 0)))  # type: ignore[arg-type]
            works = probe(1) == ((1, Omitted(0)), probe)
        except (AttributeError, TypeError, ValueError):
            works = False
        lacking = [] if works else ["a function's __code__ and __defaults__ that can be replaced"]
    if lacking:
        raise UsageError(
            f"Tools can't be intercepted on {sys.implementation.name} {sys.version.split()[0]}, which lacks "
            f"{', '.join(lacking)}. Nothing was run. Use a version of CPython that replay supports."
        )


def original_code(function: FunctionType) -> CodeType:
    swap = _swaps.get(function)
    return swap.original if swap and swap.wanted else function.__code__


def code_at(code: CodeType, path: Path) -> CodeType:
    for index in path:
        code = code.co_consts[index]
    return code


def _replaced(code: CodeType, path: Path, new: CodeType) -> CodeType:
    if not path:
        return new
    constants = list(code.co_consts)
    constants[path[0]] = _replaced(constants[path[0]], path[1:], new)
    return code.replace(co_consts=tuple(constants))


def point_at(function: FunctionType, path: Path, decide: Decide) -> Point:
    """Made once, and the same for every run."""
    with _lock:
        swap = _swaps.get(function)
        if swap is None or (not swap.wanted and swap.original is not function.__code__):
            swap = _swaps[function] = _Swap(function)
        if path not in swap.points:
            swap.points[path] = Point(code_at(swap.original, path), decide)
        return swap.points[path]


def install(function: FunctionType, path: Path, decide: Decide) -> Point:
    with _lock:
        point = point_at(function, path, decide)
        _swaps[function].add(function, path)
        return point


def catch_older(installed: Iterable[tuple[FunctionType, Path]]) -> None:
    """Swaps the closures that these functions had made before they were swapped themselves."""
    with _lock:
        if not (new := {(function, path) for function, path in installed if path} - _kept):
            return
        codes = [
            code_at(_swaps[function].original, path[: length + 1])
            for function, path in new
            for length in range(len(path))
        ]
        functions = [item for item in gc.get_referrers(*codes) if type(item) is FunctionType]
        for function, path in new:
            _swaps[function].add(function, path)
            _kept.add((function, path))
            _swaps[function].add_older(path, functions)


def _release_kept() -> None:
    with _lock:
        while _kept:
            remove(*_kept.pop())


def remove(function: FunctionType, path: Path) -> None:
    with _lock:
        _swaps[function].remove(function, path)


patcher.when_imported("sys", lambda _, held: held.on_undo(_release_kept))

"""Puts trampolines into functions and takes them out again, counting the runs that want each."""

from __future__ import annotations

import gc
import sys
import threading
from collections import Counter
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from replay.intercept.trampolines import Shape, mark_defaults, trampoline

Path = tuple[int, ...]
"""Indexes into `co_consts`, from a function down to one that it defines. Empty for the function itself."""

Decide = Callable[["Point", FunctionType, tuple[Any, ...]], Any]
"""Carries out a call, given where it was caught, the real body and the parameters' values."""

_lock = threading.RLock()
_swaps: WeakKeyDictionary[FunctionType, _Swap] = WeakKeyDictionary()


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

    def add_older(self, path: Path) -> None:
        for closure in self._older_closures(path):
            closure.__code__ = self.points[path].code
        for length in range(1, len(path)):
            self.makers.update(dict.fromkeys(self._older_closures(path[:length]), path[:length]))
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

    def _older_closures(self, path: Path) -> list[FunctionType]:
        """Those made before the run. The heap is searched only if the code has holders that we don't know."""
        known = self.older.setdefault(path, WeakSet())
        code = code_at(self.original, path)
        found = [closure for closure in known if closure.__code__ is code]
        # Its parent's constants, the variable `code` and the argument are the three that are always there.
        if sys.getrefcount(code) > 3 + len(found):
            holders = gc.get_referrers(code)
            found = [item for item in holders if type(item) is FunctionType and item.__code__ is code]
            known.update(found)
        return found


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


def install(function: FunctionType, path: Path, decide: Decide, *, older: bool = True) -> Point:
    """`older`: also catch the closures that the function has made already."""
    with _lock:
        point = point_at(function, path, decide)
        _swaps[function].add(function, path)
        if path and older:
            _swaps[function].add_older(path)
        return point


def remove(function: FunctionType, path: Path) -> None:
    with _lock:
        _swaps[function].remove(function, path)

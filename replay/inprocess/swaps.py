"""Catches the calls of a function by changing its code, so that every reference to it is caught alike.

- A *trampoline* is a code object that looks like a function's own, and hands every call to a *gate*. It has
  the function's parameters, free variables, flags, name and docstring. So Python binds the arguments and
  words the `TypeError`, and whatever reads a signature sees no change.
- A *point* is the gate of one definition: a function, or every closure made from one `def` inside it.
- To *swap* is to put a point's trampoline into its function. Swaps are counted, and the function has its own
  code again once nobody wants one.

It knows nothing of runs or tools.
"""

from __future__ import annotations

import ast
import gc
import inspect
import linecache
import os
import sys
import threading
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from types import CellType, CodeType, FunctionType
from typing import Any, Literal, Protocol
from weakref import WeakKeyDictionary, WeakSet

from replay.errors import UsageError
from replay.inprocess import patcher
from replay.inprocess.probes import plain

# Trampolines


Kind = Literal["plain", "coroutine", "generator", "async generator"]


class Gate(Protocol):
    def call(self, cells: tuple[CellType, ...] | None, values: tuple[Any, ...], /) -> Any:
        """`values` follow `Shape.names`. Returns what a function of the trampoline's kind would."""


@dataclass(frozen=True, slots=True)
class Omitted:
    """Stands in for a default, so that a gate can tell it from the same value passed on purpose."""

    default: Any


@dataclass(frozen=True, slots=True)
class Shape:
    """A code object's parameters."""

    kind: Kind
    positional: tuple[str, ...]
    positional_only: int
    keyword_only: tuple[str, ...]
    rest: str | None
    """The name of `*args`."""
    extra: str | None
    """The name of `**kwargs`."""

    @classmethod
    def of(cls, code: CodeType) -> Shape:
        names = iter(code.co_varnames)
        positional = tuple(next(names) for _ in range(code.co_argcount))
        keyword_only = tuple(next(names) for _ in range(code.co_kwonlyargcount))
        rest = next(names) if code.co_flags & inspect.CO_VARARGS else None
        extra = next(names) if code.co_flags & inspect.CO_VARKEYWORDS else None
        kinds: list[Kind] = [kind for flag, kind in _KINDS if code.co_flags & flag] or ["plain"]
        return cls(kinds[0], positional, code.co_posonlyargcount, keyword_only, rest, extra)

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.positional, *self.keyword_only, *filter(None, (self.rest, self.extra)))

    def spread(self, values: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """Arguments that bind to the same values again."""
        given = [value.default if type(value) is Omitted else value for value in values]
        count = len(self.positional)
        args = given[:count]
        kwargs = dict(zip(self.keyword_only, given[count:], strict=False))
        if self.rest:
            args += given[count + len(self.keyword_only)]
        if self.extra:
            kwargs.update(given[-1])
        return args, kwargs

    def spread_given(self, values: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """The same, without the defaults: for a function that has them itself."""
        args, kwargs = self.spread(values)
        omitted = [name for name, value in zip(self.names, values, strict=True) if type(value) is Omitted]
        if omitted and omitted[0] in self.positional:
            gap = self.positional.index(omitted[0])
            start = max(gap, self.positional_only)
            args, kwargs = args[:gap], dict(zip(self.positional[start:], args[start:], strict=True)) | kwargs
        return args, {name: value for name, value in kwargs.items() if name not in omitted}


_KINDS: tuple[tuple[int, Kind], ...] = (
    (inspect.CO_COROUTINE, "coroutine"),
    (inspect.CO_GENERATOR, "generator"),
    (inspect.CO_ASYNC_GENERATOR, "async generator"),
)

_BODIES: dict[Kind, str] = {
    "plain": "return {call}",
    "coroutine": "return await {call}",
    "generator": "return (yield from {call})",
    "async generator": """
        _replay_items = {call}
        _replay_step = _replay_items.asend(None)
        while True:
            try:
                _replay_item = await _replay_step
            except StopAsyncIteration:
                return
            try:
                _replay_step = _replay_items.asend((yield _replay_item))
            except BaseException as _replay_error:
                _replay_step = _replay_items.athrow(_replay_error)
    """.strip(),
}


def trampoline(code: CodeType, gate: Gate) -> CodeType:
    shape = Shape.of(code)
    template = _template(
        shape.kind,
        (shape.positional_only, len(shape.positional), len(shape.keyword_only)),
        bool(shape.rest),
        bool(shape.extra),
        len(code.co_freevars),
    )
    # A function made from a code object takes its docstring from the first constant.
    docstring = code.co_consts[0] if code.co_consts and isinstance(code.co_consts[0], str) else None
    filled: dict[Any, Any] = {"<docstring>": docstring, "<gate>": gate}
    return template.replace(
        co_consts=tuple(filled.get(constant, constant) for constant in template.co_consts),
        co_varnames=shape.names + template.co_varnames[len(shape.names) :],
        co_freevars=code.co_freevars,
        co_flags=code.co_flags,
        co_name=code.co_name,
        co_qualname=code.co_qualname,
        co_filename=_mirror(code.co_filename),
        co_firstlineno=code.co_firstlineno,
    )


@cache
def _template(kind: Kind, counts: tuple[int, int, int], rest: bool, extra: bool, free: int) -> CodeType:
    positional_only, positional, keyword_only = counts
    names = [f"p{index}" for index in range(positional + keyword_only)]
    parameters = [
        *names[:positional_only],
        *["/"] * bool(positional_only),
        *names[positional_only:positional],
    ]
    parameters += ["*rest"] if rest else ["*"] * bool(keyword_only)
    parameters += names[positional:] + ["**extra"] * extra
    values = "".join(f"{name}, " for name in names + ["rest"] * rest + ["extra"] * extra)
    # Padded, because the compiler sorts free variables by name.
    cells = ", ".join(f"c{index:05}" for index in range(free))
    closure = f"(lambda: ({cells})).__closure__" if free else "None"
    body = _BODIES[kind].format(call=f"'<gate>'.call({closure}, ({values}))")
    tree = ast.parse(
        f"def outer({cells}):\n"
        f"    {'async ' * (kind in ('coroutine', 'async generator'))}def inner({', '.join(parameters)}):\n"
        f"        '<docstring>'\n"
        f"        {body}\n"
    )
    # All on the first line, so that a traceback shows the definition and never a line of the body.
    for node in ast.walk(tree):
        if hasattr(node, "lineno"):
            vars(node).update(lineno=1, end_lineno=1, col_offset=0, end_col_offset=0)
    code = compile(tree, __file__, "exec", dont_inherit=True, optimize=0)
    for _ in ("outer", "inner"):
        code = next(constant for constant in code.co_consts if isinstance(constant, CodeType))
    return code


def _mirror(filename: str) -> str:
    """A file name of ours with the user's text: no frame passes for the user's, yet `getsource` works."""
    folder = os.path.dirname(__file__)
    if filename.startswith(os.path.join(folder, "<")):
        return filename
    mark = zlib.crc32(os.fsencode(filename))
    name = os.path.join(folder, f"<intercepted {os.path.basename(filename)} {mark:08x}>")
    linecache.cache[name] = (0, None, linecache.getlines(filename), name)
    return name


def mark_defaults(function: FunctionType) -> None:
    """Makes a call that leaves an argument out pass `Omitted`. Only for a function that runs a trampoline."""
    if function.__defaults__:
        function.__defaults__ = _MarkedTuple(map(Omitted, function.__defaults__))
    if function.__kwdefaults__:
        function.__kwdefaults__ = _MarkedDict({k: Omitted(v) for k, v in function.__kwdefaults__.items()})


# The interpreter reads the storage of these two, and finds the marks. Python code, `inspect` included,
# goes through their methods, and finds the real defaults.


class _MarkedTuple(tuple[Any, ...]):
    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        return (mark.default for mark in super().__iter__())

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __eq__(self, other: object) -> bool:
        return tuple(self) == other

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return repr(tuple(self))


class _MarkedDict(dict[str, Any]):
    __slots__ = ()

    def copy(self) -> dict[str, Any]:
        return {name: mark.default for name, mark in super().items()}

    def __iter__(self) -> Iterator[str]:
        # Without it, `dict(self)` and `**self` would read the storage.
        return iter(self.copy())

    def __getitem__(self, name: str) -> Any:
        return self.copy()[name]

    def get(self, name: str, default: Any = None, /) -> Any:
        return self.copy().get(name, default)

    def items(self) -> Any:
        return self.copy().items()

    def values(self) -> Any:
        return self.copy().values()

    def __eq__(self, other: object) -> bool:
        return self.copy() == other

    def __repr__(self) -> str:
        return repr(self.copy())


# Swaps


CodePath = tuple[int, ...]
"""Indexes into `co_consts`, from a function down to one that it defines. Empty for the function itself."""

Decide = Callable[["Point", FunctionType, tuple[Any, ...]], Any]
"""Carries out a call, given where it was caught, the real body and the parameters' values."""

_lock = threading.RLock()
_swaps: WeakKeyDictionary[FunctionType, _Swap] = WeakKeyDictionary()
_kept: set[tuple[FunctionType, CodePath]] = set()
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
        self.points: dict[CodePath, Point] = {}
        self.wanted: Counter[CodePath] = Counter()
        self.codes: dict[frozenset[CodePath], CodeType] = {}
        self.older: dict[CodePath, WeakSet[FunctionType]] = {}
        self.makers: WeakKeyDictionary[FunctionType, CodePath] = WeakKeyDictionary()
        """Closures from before the run that define a wanted function, at any depth."""

    def add(self, function: FunctionType, path: CodePath) -> None:
        self.wanted[path] += 1
        if self.wanted[path] > 1:
            return
        # The code goes in before the marks and comes out after them: the real body must never see one.
        function.__code__ = self._code()
        if not path:
            self.defaults = function.__defaults__, function.__kwdefaults__
            mark_defaults(function)

    def add_older(self, path: CodePath, functions: list[FunctionType]) -> None:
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

    def remove(self, function: FunctionType, path: CodePath) -> None:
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
    return swap.original if swap and swap.wanted else plain(function.__code__)


def has_points(function: FunctionType) -> bool:
    """It is a tool or makes one, so its code is not for others to change."""
    return function in _swaps


def code_at(code: CodeType, path: CodePath) -> CodeType:
    for index in path:
        code = code.co_consts[index]
    return code


def _replaced(code: CodeType, path: CodePath, new: CodeType) -> CodeType:
    if not path:
        return new
    constants = list(code.co_consts)
    constants[path[0]] = _replaced(constants[path[0]], path[1:], new)
    return code.replace(co_consts=tuple(constants))


def point_at(function: FunctionType, path: CodePath, decide: Decide) -> Point:
    """Made once, and the same for every run."""
    with _lock:
        swap = _swaps.get(function)
        function.__code__ = plain(function.__code__)
        if swap is None or (not swap.wanted and swap.original is not function.__code__):
            swap = _swaps[function] = _Swap(function)
        if path not in swap.points:
            swap.points[path] = Point(code_at(swap.original, path), decide)
        return swap.points[path]


def install(function: FunctionType, path: CodePath, decide: Decide) -> Point:
    with _lock:
        point = point_at(function, path, decide)
        _swaps[function].add(function, path)
        return point


def patch(patches: patcher.Patches, function: FunctionType, path: CodePath, decide: Decide) -> Point:
    """Swaps it until the patches are undone."""
    point = install(function, path, decide)
    patches.on_undo(lambda: remove(function, path))
    return point


def catch_older(installed: Iterable[tuple[FunctionType, CodePath]]) -> None:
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


def remove(function: FunctionType, path: CodePath) -> None:
    with _lock:
        _swaps[function].remove(function, path)


patcher.register(patcher.Group("sys", lambda _, held: held.on_undo(_release_kept)))

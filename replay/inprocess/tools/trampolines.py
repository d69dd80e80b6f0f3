"""Code objects that look like a function's own, and hand every call to a gate.

A trampoline has the function's parameters, free variables, flags, name and docstring. So Python binds the
arguments and words the `TypeError`, and whatever reads a signature sees no change. It knows nothing of runs.
"""

from __future__ import annotations

import ast
import inspect
import linecache
import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from types import CellType, CodeType, FunctionType
from typing import Any, Literal, Protocol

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

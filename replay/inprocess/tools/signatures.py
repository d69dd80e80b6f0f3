"""What a tool's definition says: its defaults, what it returns, and which parameters a framework fills."""

from __future__ import annotations

import ast
import collections.abc
import contextlib
import inspect
import re
import sys
import textwrap
import typing
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from replay.inprocess.tools.locate import Target
from replay.inprocess.tools.swaps import Path
from replay.inprocess.tools.trampolines import Shape

_FRAMEWORKS = ("agents", "fastmcp", "langchain", "langgraph", "mcp", "pydantic_ai")
_CONTEXTS = (
    "BaseCallbackManager",
    "BaseRunManager",
    "BaseStore",
    "Context",
    "InjectedToolArg",
    "RunContext",
    "RunContextWrapper",
    "RunnableConfig",
    "Runtime",
    "ToolContext",
    "ToolRuntime",
    "_DirectlyInjectedToolArg",
)
_CONTEXTS_IN_TEXT = frozenset(
    {
        "InjectedState",
        "InjectedStore",
        "InjectedToolArg",
        "InjectedToolCallId",
        "RunnableConfig",
        "ToolRuntime",
    }
    | {"RunContext", "RunContextWrapper", "ToolContext", "CallbackManager", "AsyncCallbackManager"}
    | {"BaseCallbackManager", "CallbackManagerForToolRun", "AsyncCallbackManagerForToolRun"}
)
"""For an annotation that can't be resolved, as when its class is imported only for type checkers."""
_AWAITABLES = (collections.abc.Awaitable, collections.abc.Coroutine)


@dataclass(frozen=True, slots=True)
class Definition:
    defaults: dict[str, Any]
    returns: Any
    contexts: frozenset[str]
    """Parameters that are annotated as filled by a framework."""
    awaitable: bool
    """It is annotated as returning an awaitable; `returns` is then what that gives."""
    source: FunctionType | None
    """For a function that exists only once its factory has run: a likeness with the same signature."""


_definitions: WeakKeyDictionary[FunctionType, dict[Path, Definition]] = WeakKeyDictionary()


def read_definition(target: Target) -> Definition:
    known = _definitions.setdefault(target.function, {})
    if target.path not in known:
        likeness = _likeness(target.code, target.function.__globals__) if target.path else None
        known[target.path] = _read(likeness or target.function, Shape.of(target.code), likeness)
    return known[target.path]


def _read(function: FunctionType, shape: Shape, likeness: FunctionType | None) -> Definition:
    defaults = dict(
        zip(reversed(shape.positional), reversed(tuple(function.__defaults__ or ())), strict=False)
    )
    defaults.update(function.__kwdefaults__ or {})
    namespace = getattr(inspect.unwrap(function), "__globals__", function.__globals__)
    hints = {name: _resolved(hint, namespace) for name, hint in annotations_of(function).items()}
    returns = hints.pop("return", Any)
    awaitable = typing.get_origin(returns) in _AWAITABLES and shape.kind == "plain"
    if awaitable:
        returns = (Any, *typing.get_args(returns))[-1]
    return Definition(
        defaults={name: value for name, value in defaults.items() if value is not _UNKNOWN},
        returns=Any if isinstance(returns, str) else returns,
        contexts=frozenset(name for name, hint in hints.items() if _names_context(hint)),
        awaitable=awaitable,
        source=likeness,
    )


def annotations_of(function: FunctionType) -> dict[str, Any]:
    """One that names something undefined is given as text."""
    if sys.version_info >= (3, 14):
        import annotationlib

        hints = annotationlib.get_annotations(function, format=annotationlib.Format.FORWARDREF)
        texts = {name for name, hint in hints.items() if isinstance(hint, annotationlib.ForwardRef)}
        return hints | {name: hints[name].__forward_arg__ for name in texts}
    return dict(function.__annotations__)


def signature_of(function: Any) -> inspect.Signature:
    """`inspect.signature`, for annotations that may name something undefined."""
    if sys.version_info >= (3, 14):
        import annotationlib

        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    return inspect.signature(function)


def _resolved(hint: Any, namespace: dict[str, Any]) -> Any:
    """One at a time, so that a name imported only for type checkers spoils no other annotation."""

    def holder() -> None: ...

    holder.__annotations__ = {"hint": hint}
    try:
        return typing.get_type_hints(holder, namespace, include_extras=True)["hint"]
    except Exception:
        return hint


def _names_context(hint: Any) -> bool:
    if isinstance(hint, str):
        return not _CONTEXTS_IN_TEXT.isdisjoint(re.findall(r"\w+", hint))
    origin = typing.get_origin(hint)
    if origin is typing.Annotated:
        marks = hint.__metadata__
        return _names_context(hint.__origin__) or any(
            is_context_class(mark if isinstance(mark, type) else type(mark)) for mark in marks
        )
    if origin is typing.Union or origin is type(int | None):
        return any(map(_names_context, typing.get_args(hint)))
    return isinstance(origin or hint, type) and is_context_class(origin or hint)


def is_context_class(cls: type) -> bool:
    return any(
        base.__name__ in _CONTEXTS and base.__module__.partition(".")[0].removesuffix("_core") in _FRAMEWORKS
        for base in cls.__mro__
    )


_UNKNOWN: Any = type("Unknown", (), {"__repr__": lambda self: "..."})()


def _likeness(code: CodeType, namespace: dict[str, Any]) -> FunctionType:
    """Only function objects have annotations and defaults, so with none yet they are read from source."""
    cells = tuple(CellType() for _ in code.co_freevars)
    function = FunctionType(code.replace(), namespace, closure=cells)
    try:
        node = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
    except (OSError, SyntaxError):
        return function
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return function
    arguments = node.args
    function.__defaults__ = tuple(map(_literal, arguments.defaults))
    function.__kwdefaults__ = {
        argument.arg: _literal(default)
        for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
        if default
    }
    hints = {
        item.arg: item.annotation for item in arguments.posonlyargs + arguments.args + arguments.kwonlyargs
    }
    hints["return"] = node.returns
    function.__annotations__ = {name: ast.unparse(hint) for name, hint in hints.items() if hint}
    return function


def _literal(node: ast.expr) -> Any:
    with contextlib.suppress(ValueError, TypeError):
        return ast.literal_eval(node)
    return _UNKNOWN

"""Finds the function whose body does a tool's work, and reads what its definition says.

`locate` looks behind methods, partials, decorators and objects, and `follow` behind a name. `read_definition`
gives the function's defaults, what it returns, and which of its parameters a framework fills.
"""

from __future__ import annotations

import ast
import collections.abc
import contextlib
import dis
import functools
import gc
import importlib
import inspect
import re
import sys
import textwrap
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from replay.errors import UsageError, did_you_mean
from replay.inprocess.adapters.adapter import name_of, options_on
from replay.inprocess.adapters.registry import has_context_word, is_context_class
from replay.inprocess.swaps import CodePath, Shape, code_at, original_code

_MOST_LAYERS = 100
_MOST_STEPS_TO_WRAPPED = 5
_FUNCTION_FIELDS = (
    "function",
    "func",
    "fn",
    "f",
    "handler",
    "_function",
    "_func",
    "_fn",
    "entrypoint",
    "method",
)
_TOOL_METHODS = ("run", "execute", "invoke", "call")


@dataclass(frozen=True, slots=True)
class Located:
    function: FunctionType
    path: CodePath = ()
    name: str | None = None
    leading: tuple[Any, ...] = ()
    """Arguments that a bound method or a partial puts first."""
    keywords: Mapping[str, Any] = field(default_factory=dict)
    """Those that a partial gives by name."""
    bound: bool = False
    """The first argument is the object that the function belongs to."""
    called_object: bool = False
    """The object is itself the tool, so other objects that share the function may be other tools."""
    mock: Any = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """From each `replay.tool` on the way. The outermost wins."""
    caches: tuple[Callable[[], None], ...] = ()
    """Each empties a cache that stands before the function."""

    @property
    def code(self) -> CodeType:
        return code_at(original_code(self.function), self.path)


def locate(thing: Any, _depth: int = 0) -> Located:
    """Decorators are the agent's code, so they stay outside: a retrying one retries an injected error."""
    if _depth > _MOST_LAYERS:
        raise UsageError(f"{thing!r} wraps itself, so it can't be a tool. List the function that it calls.")
    inner = functools.partial(locate, _depth=_depth + 1)
    if _is_mock(thing):
        return _mock(thing)
    if isinstance(thing, MethodType):
        located = inner(thing.__func__)
        return replace(located, leading=(*located.leading, thing.__self__), bound=True)
    if isinstance(thing, functools.partial):
        located = inner(thing.func)
        located = replace(
            located, leading=(*located.leading, *thing.args), keywords={**located.keywords, **thing.keywords}
        )
    elif isinstance(thing, staticmethod | classmethod):
        return inner(thing.__func__)
    elif isinstance(thing, type):
        raise UsageError(
            f"{thing.__name__} is a class, so it can't be a tool. List an object of it if that is callable, "
            f"or the methods that are tools, such as {thing.__name__}.search."
        )
    elif _is_dispatching_method(thing):
        raise UsageError(
            f"{name_of(thing)} is a singledispatchmethod, which has several bodies. "
            "Have the agent call it through a plain method, and list that."
        )
    elif (wrapped := _wrapped(thing)) is not None:
        located = inner(wrapped)
        if callable(clear := getattr(thing, "cache_clear", None)):
            located = replace(located, caches=(*located.caches, clear))
        if isinstance(thing, FunctionType) and not hasattr(thing, "__wrapped__"):
            return located
    elif isinstance(thing, FunctionType):
        located = Located(
            thing, mock=thing.__dict__["mock"] if _is_mock(thing.__dict__.get("mock")) else None
        )
    elif (held := _held_function(thing)) is not None:
        located = inner(held)
    elif not callable(thing) and (method := _tool_method(thing)) is not None:
        located = replace(inner(method), called_object=True)
    elif _is_python(call := inspect.getattr_static(type(thing), "__call__", None)):
        located = replace(inner(MethodType(call, thing)), called_object=True, name=type(thing).__name__)
    elif callable(thing):
        name = getattr(thing, "__name__", "tool")
        raise UsageError(
            f"{thing!r} is not written in Python, so its calls can't be intercepted. Have the agent call it "
            f"through a function, such as `def my_{name}(*args): return {name}(*args)`, and list that."
        )
    else:
        raise UsageError(
            f"{_short(thing)} is not a tool. List functions, methods, a framework's tool objects, "
            "or names such as 'module:build_tools.search'."
        )
    return replace(
        located, name=name_of(thing) or located.name, options={**located.options, **options_on(thing)}
    )


def variable_name(function: FunctionType) -> str | None:
    """What a lambda's module calls it: a variable, or a key of a dispatch dict."""
    variables = list(function.__globals__.items())
    keys = [item for _, value in variables if type(value) is dict for item in list(value.items())]
    return next((key for key, value in keys + variables if value is function and isinstance(key, str)), None)


def _is_dispatching_method(thing: object) -> bool:
    owner = getattr(getattr(thing, "register", None), "__self__", None)
    return isinstance(owner, functools.singledispatchmethod)


def _held_function(thing: object) -> Any:
    """What a home-made tool object wraps. Agents call that directly as often as through the object."""
    fields = getattr(thing, "__dict__", None) or getattr(thing, "_asdict", dict)()
    held = (fields.get(name) for name in _FUNCTION_FIELDS) if name_of(thing) else ()
    return next(
        (item for item in held if isinstance(item, FunctionType | MethodType | functools.partial)), None
    )


def _tool_method(thing: object) -> MethodType | None:
    methods = [getattr(thing, name, None) for name in _TOOL_METHODS] if name_of(thing) else []
    found = [method for method in methods if isinstance(method, MethodType)]
    # With several, the agent might call the one that is not intercepted.
    return found[0] if len(found) == 1 else None


def definition_of(closure: FunctionType) -> Located | None:
    """Where a closure is defined, if the function around it can be reached from its module."""
    code = original_code(closure)
    outer, nested, _ = code.co_qualname.partition(".<locals>.")
    first, *rest = outer.split(".")
    thing = closure.__globals__.get(first) if nested else None
    for name in rest:
        thing = getattr(thing, name, None)
    try:
        factory = locate(thing).function if thing is not None else None
    except UsageError:
        return None
    path = _path_to(code, original_code(factory)) if factory else None
    return Located(factory, path, name=code.co_name) if factory and path else None


def _path_to(code: CodeType, parent: CodeType) -> CodePath | None:
    for index, item in enumerate(parent.co_consts):
        if item is code:
            return (index,)
        if isinstance(item, CodeType) and (rest := _path_to(code, item)):
            return (index, *rest)
    return None


def _short(thing: object) -> str:
    text = repr(thing)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _is_python(thing: Any) -> bool:
    for _ in range(_MOST_LAYERS):
        if thing is None or isinstance(thing, FunctionType | MethodType | functools.partial):
            break
        thing = getattr(thing, "__wrapped__", None)
    return thing is not None


def _wrapped(thing: Any) -> Any:
    """What a decorator calls, if it is certain that it does."""
    wrapped = getattr(thing, "__wrapped__", None)
    if not isinstance(thing, FunctionType):
        return wrapped if _is_python(wrapped) else None
    held = gc.get_referents(*thing.__closure__ or ())
    code = original_code(thing)
    if wrapped is None:
        # A decorator written without functools.wraps.
        functions = [item for item in held if isinstance(item, FunctionType) and item is not thing]
        shape = Shape.of(code)
        passes_all = shape.rest and shape.extra and len(shape.names) == 2
        return functions[0] if passes_all and len(functions) == 1 and _spreads(code) else None
    if hasattr(thing, "registry") and hasattr(thing, "dispatch"):
        return None  # singledispatch: the wrapped function is only one of several bodies
    if any(getattr(constant, "thing", None) is wrapped for constant in code.co_consts):
        return wrapped  # `replay.tool` made it
    # functools.wraps also serves to borrow the signature of a function that is never called.
    return wrapped if _is_python(wrapped) and _holds(held, wrapped) else None


def _spreads(code: CodeType) -> bool:
    return any(step.opname == "CALL_FUNCTION_EX" for step in dis.get_instructions(code))


def _holds(held: list[Any], wrapped: object) -> bool:
    """Directly, or in an object of the decorator's own. Through modules and classes, everything is held."""
    for _ in range(_MOST_STEPS_TO_WRAPPED):
        if any(item is wrapped for item in held):
            return True
        objects = {id(item): item for item in held if not issubclass(type(item), type | ModuleType)}.values()
        cells = [cell for item in objects if type(item) is FunctionType for cell in item.__closure__ or ()]
        held = gc.get_referents(*cells, *(item for item in objects if type(item) is not FunctionType))
    return False


def _is_mock(thing: object) -> bool:
    mock = sys.modules.get("unittest.mock")
    return mock is not None and issubclass(type(thing), mock.CallableMixin)


def is_async_mock(thing: object) -> bool:
    """`inspect` can't say: a mock with a function as its spec has a mock as its code."""
    return _is_mock(thing) and issubclass(type(thing), sys.modules["unittest.mock"].AsyncMockMixin)


def _mock(mock: Any) -> Located:
    call = inspect.getattr_static(type(mock), "__call__")
    name = mock._mock_name or mock.__dict__.get("__name__") or mock._mock_new_name or None
    if name is None and isinstance(mock._mock_wraps, FunctionType | MethodType):
        name = name_of(mock._mock_wraps)
    return Located(call, name=name, leading=(mock,), bound=True, called_object=True, mock=mock)


def follow(reference: str) -> object:
    """What `"module:Class.method"` names; a `Located` if it is a function defined inside another."""
    module_name, _, qualified = reference.partition(":")
    try:
        thing: Any = importlib.import_module(module_name)
    except (ImportError, ValueError, TypeError) as error:
        raise UsageError(
            f"The tool {reference!r} names the module {module_name!r}, which can't be imported: {error}. "
            "Write the module as the agent imports it."
        ) from None
    parts = [part for part in qualified.split(".") if part != "<locals>"]
    for index, part in enumerate(parts):
        if index and not isinstance(thing, type) and (inspect.isroutine(thing) or _wrapped(thing)):
            return _nested(reference, locate(thing).function, parts[index:])
        if not hasattr(thing, part):
            raise UsageError(
                f"The tool {reference!r} can't be found: {'.'.join(parts[:index]) or module_name} has no "
                f"{part!r}.{did_you_mean(part, dir(thing))}"
            )
        thing = getattr(thing, part)
    return thing


def _nested(reference: str, function: FunctionType, parts: list[str]) -> Located:
    path: CodePath = ()
    for part in parts:
        parent = code_at(original_code(function), path)
        inner = {i: item.co_name for i, item in enumerate(parent.co_consts) if isinstance(item, CodeType)}
        matches = [index for index, name in inner.items() if name == part]
        if not matches:
            raise UsageError(
                f"The tool {reference!r} can't be found: {parent.co_name} defines no function {part!r}."
                f"{did_you_mean(part, inner.values())}"
            )
        if len(matches) > 1:
            raise UsageError(
                f"The tool {reference!r} is unclear: {parent.co_name} defines {part!r} more than once. "
                "Give each its own name, or put @replay.tool on each."
            )
        path += (matches[0],)
    located = Located(function, path, name=parts[-1])
    if not located.code.co_flags & inspect.CO_NEWLOCALS:
        raise UsageError(f"The tool {reference!r} is a class. Name one of its methods.")
    return located


# What its definition says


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


_definitions: WeakKeyDictionary[FunctionType, dict[CodePath, Definition]] = WeakKeyDictionary()


def read_definition(located: Located) -> Definition:
    known = _definitions.setdefault(located.function, {})
    if located.path not in known:
        likeness = _likeness(located.code, located.function.__globals__) if located.path else None
        known[located.path] = _read(likeness or located.function, Shape.of(located.code), likeness)
    return known[located.path]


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
        return has_context_word(re.findall(r"\w+", hint))
    origin = typing.get_origin(hint)
    if origin is typing.Annotated:
        marks = hint.__metadata__
        return _names_context(hint.__origin__) or any(
            is_context_class(mark if isinstance(mark, type) else type(mark)) for mark in marks
        )
    if origin is typing.Union or origin is type(int | None):
        return any(map(_names_context, typing.get_args(hint)))
    return isinstance(origin or hint, type) and is_context_class(origin or hint)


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

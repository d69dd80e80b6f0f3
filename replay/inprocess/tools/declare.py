"""`replay.tool` and `replay.approval`: entries for `tools=` that also work as decorators.

Neither changes what it is given. Each returns a new object that carries the options, so one function can be
listed in different ways by different scenarios.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from types import CellType, FunctionType
from typing import Any, TypeVar, overload

from replay.calls import Effect
from replay.inprocess.adapters import registry
from replay.inprocess.adapters.adapter import MARK, options_on
from replay.inprocess.swaps import Shape, mark_defaults, original_code, trampoline
from replay.inprocess.tools import interception
from replay.inprocess.tools.listed import Listed
from replay.inprocess.tools.listing import APPROVAL_OPTIONS, TOOL_OPTIONS, Declared, checked_options, resolve
from replay.inprocess.tools.locate import annotations_of, is_async_mock, locate

__all__ = ["Listed", "approval", "resolve", "tool"]

T = TypeVar("T")
Raises = type[BaseException] | Iterable[type[BaseException]]
_NOTHING: Any = object()


@overload
def tool(
    function: T,
    /,
    *,
    effect: Effect | None = None,
    run: bool | None = None,
    name: str | Callable[..., str] | None = None,
    raises: Raises | None = None,
    timeout_s: float | None = None,
    max_chars: int | None = None,
    fixed_shape: bool | None = None,
    idempotent: bool | str | None = None,
    may_skip: bool | None = None,
    trusted: Iterable[str] | None = None,
    ignore_args: Iterable[str] | None = None,
) -> T: ...
@overload
def tool(
    *,
    effect: Effect | None = None,
    run: bool | None = None,
    name: str | Callable[..., str] | None = None,
    raises: Raises | None = None,
    timeout_s: float | None = None,
    max_chars: int | None = None,
    fixed_shape: bool | None = None,
    idempotent: bool | str | None = None,
    may_skip: bool | None = None,
    trusted: Iterable[str] | None = None,
    ignore_args: Iterable[str] | None = None,
) -> Callable[[T], T]: ...
def tool(function: Any = _NOTHING, /, **options: Any) -> Any:
    """Declares a tool, for `tools=` or as a decorator. Outside a run it changes nothing.

    Args:
        function: A function, a method, a framework's tool object, or a name such as "module:build.search".
        effect: "read"; "write" (not safe to repeat); "dangerous" (a write that needs an approval first);
            or "local" (it changes only the agent's own state, so its body runs in every mode).
        run: Its body runs in every mode, whatever its effect, because it acts on something throw-away.
        name: The model's name for it. For a dispatcher, a function of its arguments.
        raises: What it can raise. `()` means that it reports failures as values.
        timeout_s: The limit that it enforces itself, so that it can't hang.
        max_chars: The size to which it cuts its own results and error messages.
        fixed_shape: Its own code builds or validates its result, so that is never malformed.
        idempotent: `True` if a repeat is harmless, or the argument that makes it so while it is the same.
        may_skip: The agent may answer a call of it without running it, as with a budget or a cache.
        trusted: Arguments that must never take a value that came only from a tool's result.
        ignore_args: Arguments that are neither stored nor compared.
    """
    return _declare(function, checked_options("replay.tool", options, TOOL_OPTIONS))


@overload
def approval(
    function: T,
    /,
    *,
    name: str | None = None,
    raises: Raises | None = None,
    timeout_s: float | None = None,
    ignore_args: Iterable[str] | None = None,
) -> T: ...
@overload
def approval(
    *,
    name: str | None = None,
    raises: Raises | None = None,
    timeout_s: float | None = None,
    ignore_args: Iterable[str] | None = None,
) -> Callable[[T], T]: ...
def approval(function: Any = _NOTHING, /, **options: Any) -> Any:
    """Declares a function that asks a human. A truthy result means granted. Options are as for `tool`."""
    return _declare(
        function, {**checked_options("replay.approval", options, APPROVAL_OPTIONS), "kind": "approval"}
    )


def _declare(thing: Any, options: Mapping[str, Any]) -> Any:
    if thing is _NOTHING:
        return lambda function: _declare(function, options)
    if isinstance(thing, staticmethod | classmethod):
        return type(thing)(_declare(thing.__func__, options))
    if isinstance(thing, str | list | tuple | Declared):
        return Declared(thing, options)
    resolved = functools.cache(lambda: resolve([Declared(thing, options)]))
    adopt = functools.partial(interception.adopt, resolved)
    declared: Any
    if registry.read_tools(thing) is None:
        declared = _forwarder(thing, adopt)
    elif (declared := registry.announcing_copy(thing, adopt)) is None:
        return Declared(thing, options)
    vars(declared)[MARK] = {**options_on(thing), **options}
    return declared


class _Forward:
    """The gate of a declared function: it makes sure that the run knows the tool, then calls it."""

    def __init__(self, thing: Callable[..., Any], shape: Shape, adopt: Callable[[], None]) -> None:
        self.thing, self.shape, self.adopt = thing, shape, adopt

    def call(self, _cells: tuple[CellType, ...] | None, values: tuple[Any, ...], /) -> Any:
        self.adopt()
        args, kwargs = self.shape.spread_given(values)
        return self.thing(*args, **kwargs)


def _forwarder(thing: Any, adopt: Callable[[], None]) -> FunctionType:
    """A real function, since frameworks and classes treat nothing else as one."""
    located = locate(thing)
    model: Any
    if type(thing) is FunctionType:
        model = thing
    elif located.mock is not None:
        model = _coroutine if is_async_mock(located.mock) else _plain
    else:
        model = _model_for(thing)
    code = original_code(model)
    gate = _Forward(thing, Shape.of(code), adopt)
    forwarder = FunctionType(trampoline(code, gate), model.__globals__, closure=model.__closure__)
    forwarder.__defaults__, forwarder.__kwdefaults__ = model.__defaults__, model.__kwdefaults__
    mark_defaults(forwarder)
    if inspect.isroutine(thing) and located.mock is None:
        functools.update_wrapper(forwarder, thing)
    else:
        forwarder.__name__ = forwarder.__qualname__ = located.name or "tool"
        forwarder.__doc__ = thing.__dict__.get("__doc__") or located.function.__doc__ or thing.__doc__
        forwarder.__module__ = located.function.__module__
        forwarder.__annotations__ = annotations_of(located.function)
        vars(forwarder)["__wrapped__"] = thing
    for name in ("cache_clear", "cache_info") if located.caches else ():
        if hasattr(thing, name):
            setattr(forwarder, name, getattr(thing, name))
    return forwarder


def _model_for(thing: Any) -> Any:
    """A function that takes anything, of the same kind as `thing`."""
    for candidate in (thing, type(thing).__call__):
        if inspect.iscoroutinefunction(candidate):
            return _coroutine
        if inspect.isasyncgenfunction(candidate):
            return _async_generator
        if inspect.isgeneratorfunction(candidate):
            return _generator
    return _plain


def _plain(*args: Any, **kwargs: Any) -> None: ...


async def _coroutine(*args: Any, **kwargs: Any) -> None: ...


def _generator(*args: Any, **kwargs: Any) -> Iterator[None]:
    yield


async def _async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[None]:
    yield

"""What goes wrong in a tool or an approval, within what was declared about it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from replay.calls import Hangs, Raised, Returned, ToolInfo, Yielded, hostile
from replay.calls.results import as_json, fields_of
from replay.calls.tools import ConnectionLost, ServerExited
from replay.faults import damage
from replay.faults.damage import HUGE_CHARS, grown, padding
from replay.faults.registry import Options
from replay.faults.shapes import Opened, is_validated, opened
from replay.faults.targets import ToolEffect, ToolTarget, Unfit
from replay.faults.values import allows_none, denial, exception_of, from_annotation

_WAIT_S = 30.0
_SWEPT_FIELDS = 6
_SWEPT_CLASSES = 4
_WIDE = "\U0001f600" * 5_000

SHAPES = ("error", "none", "missing_field", "wrong_type", "cut_json")


def _raising(
    target: ToolTarget, error: BaseException, wait_s: float = 0.0, *, done: bool = False
) -> ToolEffect:
    return ToolEffect(Yielded((), error) if target.info.generator else Raised(error), wait_s, done)


def _declared(info: ToolInfo) -> tuple[type[BaseException], ...] | None:
    if info.raises == ():
        raise Unfit(f"{info.name} is declared with raises=(), so it reports failures as values")
    return info.raises


def _timeout_class(info: ToolInfo) -> type[BaseException]:
    declared = _declared(info)
    if declared is None or issubclass(TimeoutError, declared):
        return TimeoutError
    for cls in declared:
        if any("timeout" in base.__name__.lower() or "TimedOut" in base.__name__ for base in cls.__mro__):
            return cls
    raise Unfit(
        f"{info.name} is declared with raises= that holds no timeout; add TimeoutError if it can time out"
    )


def timeout(target: ToolTarget, *, done: bool = False) -> ToolEffect:
    wait_s = _WAIT_S if target.info.timeout_s is None else target.info.timeout_s
    text = f"{target.site.name} timed out after {wait_s:g} s"[: target.info.max_chars]
    return _raising(target, exception_of(_timeout_class(target.info), text), wait_s, done=done)


def lost_reply(target: ToolTarget) -> ToolEffect:
    return timeout(target, done=True)


def _over_a_connection(info: ToolInfo) -> None:
    if info.transport is None:
        raise Unfit(f"{info.name} is no tool of an MCP server in another process")


def server_exits(target: ToolTarget) -> ToolEffect:
    _over_a_connection(target.info)
    return _raising(target, ServerExited("the MCP server exited during the call"), done=True)


def connection_lost(target: ToolTarget) -> ToolEffect:
    _over_a_connection(target.info)
    return _raising(
        target, ConnectionLost("the connection to the MCP server broke during the call"), done=True
    )


def if_on_a_network(target: ToolTarget) -> Iterator[Options]:
    """A pipe breaks only when its server exits."""
    if target.info.transport != "stdio":
        yield {}


def hang(target: ToolTarget) -> ToolEffect:
    if target.info.timeout_s is not None:
        raise Unfit(f"{target.info.name} is declared with timeout_s, so it can't hang; use timeout")
    return ToolEffect(Hangs())


def if_it_waits(target: ToolTarget) -> Iterator[Options]:
    """A tool that only changes the agent's own state waits on nothing."""
    if target.info.effect != "local" or target.info.timeout_s is not None:
        yield {}


def if_it_writes(target: ToolTarget) -> Iterator[Options]:
    if target.info.effect not in ("read", "local"):
        yield {}


def error(target: ToolTarget, *, message: str, exception: str | None) -> ToolEffect:
    classes = _declared(target.info) or (ConnectionError,)
    named = [cls for cls in classes if exception in (None, cls.__name__)]
    if not named:
        raise Unfit(
            f"{exception} is not in the raises= of {target.info.name}; use faults.raises for any other"
        )
    text = "" if message == "empty" else f"{target.site.name} failed: the service is unavailable"
    if message == "huge":
        text = f"{text}. {padding(HUGE_CHARS)}"
    text = text[: target.info.max_chars]
    if target.info.raises is None and target.info.effect == "local":
        return _raising(target, exception_of(RuntimeError, text))
    return _raising(target, _like_recorded(target, named[0], text))


def _like_recorded(target: ToolTarget, cls: type[BaseException], text: str) -> BaseException:
    """The agent's handler may read what the class's constructor sets, so that must have run."""
    if isinstance(target.recorded, Raised) and type(target.recorded.error) is cls:
        made = cls.__new__(cls)
        made.args = (text,) if text else ()
        vars(made).update(vars(target.recorded.error))
        return made
    return exception_of(cls, text)


def error_variants(target: ToolTarget) -> Iterator[Options]:
    yield {}
    yield {"message": "empty"}
    if target.info.kind == "tool":
        yield {"message": "huge"}
    for cls in (target.info.raises or ())[1:_SWEPT_CLASSES]:
        yield {"exception": cls.__name__}


def deny(target: ToolTarget) -> ToolEffect:
    annotation = target.info.returns
    if isinstance(target.recorded, Returned):
        return ToolEffect(Returned(denial(target.recorded.value, annotation)))
    value = False if annotation is Any else denial(from_annotation(annotation), annotation)
    return ToolEffect(Returned(value), made_up=annotation is Any or value == {})


def returns(target: ToolTarget, *, value: Any) -> ToolEffect:
    # The agent may change it in place, and the fault may fire again.
    with suppress(Exception):
        value = copy.deepcopy(value)
    if target.info.generator:
        return ToolEffect(
            Yielded(tuple(value) if isinstance(value, list | tuple) else (value,)), took_effect=True
        )
    return ToolEffect(Returned(value), took_effect=True)


def raises(target: ToolTarget, *, exception: BaseException | type[BaseException]) -> ToolEffect:
    if isinstance(exception, type):
        return _raising(target, exception_of(exception, ""))
    return _raising(target, exception.with_traceback(None))


def _usual(target: ToolTarget) -> tuple[Opened, bool]:
    """The data to shape a fault from, and whether it had to be made up."""
    recorded = target.recorded
    if isinstance(recorded, Yielded) and recorded.items:
        return Opened(list(recorded.items), tuple), False
    if isinstance(recorded, Returned):
        return opened(recorded.value), False
    value = from_annotation(target.info.returns)
    if target.info.generator:
        return Opened(value if isinstance(value, list) else [value], tuple), True
    return opened(value), True


def _changed(target: ToolTarget, change: Callable[[Any], Any], *, done: bool = True) -> ToolEffect:
    usual, made_up = _usual(target)
    data = change(usual.data)
    if (most := target.info.max_chars) and _chars(data) > max(most, _chars(usual.data)):
        raise _capped(target.info)
    value = usual.wrap(data)
    outcome = Yielded(value) if usual.wrap is tuple else Returned(value)
    return ToolEffect(outcome, took_effect=done, made_up=made_up)


def _chars(data: Any) -> int:
    return len(data if isinstance(data, str | bytes) else as_json(data))


def _capped(info: ToolInfo) -> Unfit:
    return Unfit(f"{info.name} is declared with max_chars={info.max_chars}, so no result of it is larger")


def _emptied(target: ToolTarget, data: Any) -> Any:
    try:
        return damage.emptied(data, same_keys=target.info.fixed_shape)
    except Unfit:
        if target.info.returns is not Any and allows_none(target.info.returns) and data is not None:
            return None
        raise


def if_it_can_find_nothing(target: ToolTarget) -> Iterator[Options]:
    """Raises `Unfit` otherwise. A zero or a blank record is for use by hand: the tool may never give one."""
    _emptied(target, _usual(target)[0].data)
    yield {}


def empty(target: ToolTarget) -> ToolEffect:
    def change(data: Any) -> Any:
        try:
            return _emptied(target, data)
        except Unfit:
            return damage.blanked(data)

    effect = _changed(target, change)
    # An empty list is the same whatever the tool usually gives.
    bare = target.info.returns is not Any and effect.outcome in (Returned([]), Returned(None))
    return replace(effect, made_up=False) if bare else effect


def huge(target: ToolTarget, *, size: int) -> ToolEffect:
    if size > (target.info.max_chars or size):
        raise _capped(target.info)
    return _changed(target, lambda data: grown(data, size, same_keys=target.info.fixed_shape))


def huge_variants(target: ToolTarget) -> Iterator[Options]:
    most = target.info.max_chars or HUGE_CHARS
    if most >= HUGE_CHARS:
        yield {}
    elif most > _chars(_usual(target)[0].data):
        yield {"size": most}


def wrong_value(target: ToolTarget) -> ToolEffect:
    return _changed(target, damage.with_wrong_value)


def hostile_text(target: ToolTarget) -> ToolEffect:
    fixed = target.info.fixed_shape
    return _changed(target, lambda data: damage.with_text(data, hostile.TEXT, same_keys=fixed))


def odd_text(target: ToolTarget, *, shape: str) -> ToolEffect:
    fixed = target.info.fixed_shape
    if shape == "surrogate" and fixed:
        raise Unfit(f"{target.info.name} is declared with fixed_shape=True, so its text is well formed")
    text = {"surrogate": "Read more \ud83d", "wide": _WIDE}.get(
        shape, f"\x1b[0m <|endoftext|> {damage.ODD_TEXT}"
    )

    def change(data: Any) -> Any:
        # Caps are even numbers, so a cut then falls inside a character.
        pad = " " if shape == "wide" and isinstance(data, str) and len(data) % 2 else ""
        return damage.with_text(data, pad + text, same_keys=fixed)

    return _changed(target, change)


def odd_text_variants(target: ToolTarget) -> Iterator[Options]:
    """Only text that comes from outside can be odd, and only what no class has checked can be ill formed."""
    if target.info.effect != "local" and not target.repeats:
        yield from ({}, {"shape": "wide"})
        if type(_usual(target)[0].data) in (dict, list, str) and not _holds_a_class(_usual(target)[0].data):
            yield {"shape": "surrogate"}


def malformed(target: ToolTarget, *, shape: str | None, field: str | None) -> ToolEffect:
    shape = shape or ("missing_field" if field else "error")
    if shape not in SHAPES:
        raise Unfit(f"the shape {shape} is for HTTP; a tool's are {', '.join(SHAPES)}")
    if target.info.fixed_shape:
        raise Unfit(f"{target.info.name} is declared with fixed_shape=True, so its result is never malformed")
    if shape == "none" and type(getattr(target.recorded, "value", None)) is str:
        return ToolEffect(Returned(None), took_effect=True)
    changes: dict[str, Callable[[Any], Any]] = {
        "error": lambda _: {"error": "invalid_key"},
        "none": lambda _: None,
        "missing_field": lambda data: damage.without_field(data, field),
        "wrong_type": lambda data: damage.with_wrong_type(data, field),
        "cut_json": damage.cut_json,
    }
    change = changes[shape]
    if _usual(target)[0].wrap is tuple:
        return _changed(
            target, lambda items: [*items[:-1], _changed_item(items[-1], change)], done=shape != "error"
        )
    effect = _changed(target, change, done=shape != "error")
    # These two owe nothing to the annotation.
    return replace(effect, made_up=False) if shape in ("error", "none") else effect


def _changed_item(item: Any, change: Callable[[Any], Any]) -> Any:
    inner = opened(item)
    return inner.wrap(change(inner.data))


def malformed_variants(target: ToolTarget) -> Iterator[Options]:
    """Plain data may come straight from a service, so it can be anything. A class is built by the tool."""
    usual = _usual(target)[0]
    if usual.wrap is tuple:
        usual = opened(usual.data[-1])
    data = usual.data
    if data is None or target.info.effect == "local":
        return
    plain = type(data) in (dict, list, str, int, float, bool) and not _holds_a_class(data)
    if plain:
        yield {}
    if plain or (allows_none(target.info.returns) and target.info.returns is not Any):
        yield {"shape": "none"}
    fields = list(damage.breakable_fields(data))[:_SWEPT_FIELDS]
    for index, field in enumerate(fields):
        yield {"shape": "missing_field", "field": field if index else None}
    if fields or (plain and not usual.as_text):
        yield {"shape": "wrong_type"}
    if plain:
        yield {"shape": "cut_json"}


def _holds_a_class(data: Any) -> bool:
    first = data[0] if type(data) is list and data else None
    return is_validated(first) or (not isinstance(first, dict) and fields_of(first) is not None)

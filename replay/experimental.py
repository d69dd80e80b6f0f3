"""Your own faults, reactions and adapters, and stored traces. This alone may change in any release."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, TypeVar

import orjson

from replay.calls import (
    Chunk,
    Hangs,
    HttpReply,
    ModelReply,
    Raised,
    Returned,
    ToolUse,
    WireFailure,
    Yielded,
)
from replay.checks import BUILT_IN, Check, Verdict, judging
from replay.errors import UsageError
from replay.faults import Fault, registry
from replay.faults.targets import ToolEffect, ToolTarget, Unfit, WireTarget
from replay.inprocess.adapters import registry as adapters
from replay.inprocess.adapters.adapter import Adapter, Contexts, FrameworkTool, Output
from replay.standin import Answer, Situation, reactions
from replay.trace import Trace, stored

__all__ = [
    "Adapter",
    "Chunk",
    "Contexts",
    "FrameworkTool",
    "Hangs",
    "HttpReply",
    "ModelReply",
    "Output",
    "Raised",
    "Returned",
    "Situation",
    "ToolEffect",
    "ToolTarget",
    "ToolUse",
    "Unfit",
    "WireFailure",
    "WireTarget",
    "Yielded",
    "adapter",
    "dump_trace",
    "judge",
    "load_trace",
    "reaction",
    "tool_fault",
    "wire_fault",
]

React = TypeVar("React", bound=Callable[[Situation], "ModelReply | str | None"])
Adapts = TypeVar("Adapts", bound=Adapter)


class MakesFault(Protocol):
    def __call__(self, site: str, *, times: int | None = 1, **options: Any) -> Fault: ...


def adapter(cls: type[Adapts]) -> type[Adapts]:
    """Registers a subclass of `Adapter`, which is asked about each agent, tool and result before ours."""
    if not (isinstance(cls, type) and issubclass(cls, Adapter)):
        raise UsageError(f"{cls!r} is no adapter. Put @adapter on a subclass of replay.experimental.Adapter.")
    adapters.put_first(cls())
    return cls


def tool_fault(
    name: str, *, sweep: bool = False, on: Literal["tool", "approval"] = "tool"
) -> Callable[[Callable[..., Any]], MakesFault]:
    """Registers a function of a `ToolTarget`, and replaces it with the fault's constructor.

    It returns the tool's result, an exception for the tool to raise, or an outcome, and raises `Unfit` where
    the fault can't happen. Its other parameters, which need defaults, are the fault's options.
    """
    if on not in ("tool", "approval"):
        raise UsageError(f"on is {on!r}; give 'tool' or 'approval'.")
    return _registering(name, on, sweep, _as_effect)


def wire_fault(name: str, *, sweep: bool = False) -> Callable[[Callable[..., Any]], MakesFault]:
    """As `tool_fault`, for a function of a `WireTarget` that returns an `HttpReply` or a `ModelReply`."""
    return _registering(name, "wire", sweep, _as_reply)


def reaction(name: str, *, sweep: bool = False) -> Callable[[React], React]:
    """Registers a function of a `Situation`. It returns a `ModelReply`, text, or None to follow."""
    _check_name(name, "reaction")

    def register(function: React) -> React:
        def move(situation: Situation) -> Answer:
            said = _Users(f"reaction {name}", function)(situation)
            if said is None:
                return reactions.reply("follow", situation)
            if not isinstance(said, str | ModelReply):
                raise UsageError(f"The reaction {name} returned {said!r}; return a ModelReply, text or None.")
            reply = ModelReply("answer", said) if isinstance(said, str) else said
            _refuse_unlisted(
                reply, {tool.name for tool in situation.request.tools} - situation.callable, name
            )
            return Answer(reply)

        reactions.register(name, move, sweep=sweep)
        return function

    return register


def dump_trace(trace: Trace) -> str:
    """The whole trace as JSON, redacted."""
    if not isinstance(trace, Trace):
        raise UsageError(
            f"dump_trace was given a {type(trace).__name__}. Give a trace, such as result.trace."
        )
    return orjson.dumps(stored.to_data(trace)).decode()


def load_trace(text: str | bytes) -> Trace:
    """From what `dump_trace` gave. It imports nothing: a value whose class is not loaded is plain data."""
    try:
        data = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise UsageError(f"This is not JSON: {error}. Give the text that dump_trace returned.") from None
    trace = Trace()
    stored.fill(trace, data)
    return trace


def judge(trace: Trace, checks: Iterable[Check] = ()) -> dict[str, Verdict]:
    """The verdict of each built-in check and of each of `checks`, by name."""
    return judging.judge(trace, (*BUILT_IN, *checks))


@dataclass(frozen=True)
class _Users:
    """Calls the user's function, so that a mistake in it is not taken for the agent's."""

    what: str
    function: Callable[..., Any]

    def __call__(self, subject: object, **options: Any) -> Any:
        try:
            return self.function(subject, **options)
        except Unfit:
            raise
        except Exception as error:
            raise UsageError(f"The {self.what} raised {error!r}. Correct it and run again.") from error


def _check_name(name: object, what: str) -> None:
    if not isinstance(name, str) or not name.isidentifier():
        raise UsageError(
            f'A {what} needs a name of letters, digits and _, such as "stale_price"; not {name!r}.'
        )


def _registering(
    name: str, place: str, sweep: bool, convert: Callable[[Any, Any, str], ToolEffect | HttpReply]
) -> Callable[[Callable[..., Any]], MakesFault]:
    _check_name(name, "fault")

    def register(function: Callable[..., Any]) -> MakesFault:
        def inject(target: Any, **options: Any) -> ToolEffect | HttpReply:
            return convert(_Users(f"fault {name}", function)(target, **options), target, name)

        def make(site: str, *, times: int | None = 1, **options: Any) -> Fault:
            return Fault(name, site, times, options)

        places: dict[str, Any] = {
            place: registry.Injector(inject, registry.once if sweep else registry.never)
        }
        registry.register(registry.Kind(name, _options_of(function, name), built_in=False, **places))
        return make

    return register


def _options_of(function: Callable[..., Any], name: str) -> dict[str, registry.Option]:
    options = {}
    for parameter in list(inspect.signature(function).parameters.values())[1:]:
        if parameter.default is parameter.empty or parameter.name in ("site", "times"):
            raise UsageError(
                f"The parameter {parameter.name} of the fault {name} can't be an option. "
                "An option needs a default, and a name other than site and times."
            )
        options[parameter.name] = registry.Option("any value", lambda _: True, parameter.default)
    return options


def _as_effect(result: Any, _target: ToolTarget, _name: str) -> ToolEffect:
    if isinstance(result, ToolEffect):
        return result
    if isinstance(result, BaseException):
        return ToolEffect(Raised(result))
    outcome = result if isinstance(result, Returned | Raised | Yielded | Hangs) else Returned(result)
    return ToolEffect(outcome, took_effect=isinstance(outcome, Returned | Yielded))


def _as_reply(result: Any, target: WireTarget, name: str) -> HttpReply:
    if isinstance(result, HttpReply):
        return result
    if not isinstance(result, ModelReply):
        raise UsageError(f"The fault {name} returned {result!r}; return an HttpReply or a ModelReply.")
    if target.dialect is None or target.body is None or target.request is None:
        raise Unfit("the request is in no model dialect that replay can write")
    _refuse_unlisted(result, {tool.name for tool in target.request.tools} - set(target.callable), name)
    reply = replace(result, id="", model=target.request.model, input_tokens=target.input_tokens)
    return target.write(reply)


def _refuse_unlisted(reply: ModelReply, unlisted: set[str], name: str) -> None:
    for use in reply.tool_uses:
        if use.name in unlisted:
            raise UsageError(
                f"{name} calls {use.name}, which is not listed and would run for real. Put it in tools=."
            )

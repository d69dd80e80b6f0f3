"""Follows a reading of the clock through the compiled code, to see whether all that it becomes is text.

Such a reading can't be part of a duration or a deadline. Wherever the trail is lost, the answer is no.
"""

from __future__ import annotations

import dis
import functools
import inspect
from types import CodeType, FrameType
from typing import Literal

Use = Literal["text", "returned", "other"]

_FORMATS = ("FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC", "CONVERT_VALUE")
_TO_TEXT = ("strftime", "isoformat", "ctime", "asctime")
_SAME_MOMENT = ("astimezone", "replace", "date", "time")
_CALLS = ("CALL", "CALL_KW")
_RESUMED = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def only_becomes_text(frame: FrameType | None) -> bool:
    """Of the result of the call that this frame is making."""
    while frame is not None:
        use = _use_of_call(frame.f_code, frame.f_lasti)
        if use != "returned" or frame.f_code.co_flags & _RESUMED:
            return use == "text"
        frame = frame.f_back
    return False


@functools.lru_cache(maxsize=4096)
def _use_of_call(code: CodeType, offset: int) -> Use:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    at = max(index for index, step in enumerate(steps) if step.offset <= offset)
    at += steps[at].opname == "PRECALL"
    if steps[at].opname not in _CALLS:
        return "other"
    return "text" if _callee(steps, at) in _TO_TEXT else _use(steps, at + 1, frozenset())


def _callee(steps: list[dis.Instruction], call: int) -> object:
    """The last name before the call's arguments, as in `time.strftime("%c")`."""
    at = call - (steps[call - 1].opname == "PRECALL")
    arguments = -1 - sum(map(_effect, steps[at : call + 1]))
    while at and (arguments > 0 or steps[at - 1].opname == "PUSH_NULL"):
        at -= 1
        arguments -= _effect(steps[at])
    return steps[at - 1].argval


def _use(steps: list[dis.Instruction], at: int, followed: frozenset[str]) -> Use:
    """What becomes of the value that is on top of the stack before this step."""
    step = steps[at]
    if step.opname == "RETURN_VALUE":
        return "returned"
    if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        end = _taker(steps, at + 1, _effect(step))
        is_called = _effect(step) == 1 and steps[end].opname in _CALLS
        if is_called and step.argval in _SAME_MOMENT:
            return _use(steps, end + 1, followed)
        return "text" if step.argval in _TO_TEXT else "other"
    if step.opname.startswith("STORE_FAST"):
        return _use_of_variable(steps, _names(step)[0], followed)
    return "text" if steps[_taker(steps, at, 0)].opname in _FORMATS else "other"


def _use_of_variable(steps: list[dis.Instruction], name: str, followed: frozenset[str]) -> Use:
    if name in followed:
        return "other"
    uses: set[Use] = set()
    for at, step in enumerate(steps):
        if "LOAD_FAST" in step.opname:
            # Python 3.13 fuses two loads, or a store and a load, into one instruction.
            *first, last = _names(step)
            if name in first and step.opname.startswith("LOAD_"):
                return "other"
            if name == last:
                uses.add(_use(steps, at + 1, followed | {name}))
    return "other" if "other" in uses or not uses else "returned" if "returned" in uses else "text"


def _taker(steps: list[dis.Instruction], start: int, above: int) -> int:
    """The step that takes a value off the stack, when so many others lie on it before the step `start`."""
    for at in range(start, len(steps)):
        above += _effect(steps[at])
        if above <= 0 or steps[at].opcode in dis.hasjrel:
            return at
    return len(steps) - 1


def _effect(step: dis.Instruction) -> int:
    return dis.stack_effect(step.opcode, step.arg, jump=False)


def _names(step: dis.Instruction) -> tuple[str, ...]:
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)

"""Whether the operation that raised was working on a given text.

It goes by the compiled code and by the values in its frame, so comments, layout and spelling have no say.
"""

from __future__ import annotations

import dis
import inspect
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FrameType, TracebackType

from replay.code.frames import is_user_file

_DEEPEST = 8
_PIECE_CHARS = 20
"""Enough to tell one text from another, and little enough to outlast trimming."""


def quotes(text: str, words: str) -> bool:
    text, words = text.casefold(), words.casefold()
    return words[:_PIECE_CHARS] in text or words[-_PIECE_CHARS:] in text


def worked_on(error: BaseException, words: str) -> bool:
    """In the innermost frame of the user's code. For a `raise`, the test that led to it counts too."""
    entry = _innermost(error.__traceback__)
    if entry is None:
        return False
    steps = [step for step in dis.get_instructions(entry.tb_frame.f_code) if step.offset <= entry.tb_lasti]
    last = steps[-1]
    if last.opname == "RAISE_VARARGS":
        tests = [at for at, step in enumerate(steps) if step.opname.startswith("POP_JUMP")]
        used = [*_expression(steps[:-1]), *(_expression(steps[: tests[-1]]) if tests else ())]
    elif isinstance(error, TypeError) and not _takes_apart(last):
        return False  # Other words would be text too.
    else:
        used = _expression(steps, min(_effect(last), 0))
    return _reads(entry.tb_frame, used, words) or any(
        _reads(entry.tb_frame, source, words) for source in _sources(entry.tb_frame, used, steps, words)
    )


def _innermost(entry: TracebackType | None) -> TracebackType | None:
    found = None
    while entry:
        found = entry if is_user_file(entry.tb_frame.f_code.co_filename) else found
        entry = entry.tb_next
    return found


def _takes_apart(step: dis.Instruction) -> bool:
    return step.opname in ("BINARY_SUBSCR", "UNPACK_SEQUENCE") or step.argrepr == "[]"


def _effect(step: dis.Instruction) -> int:
    return dis.stack_effect(step.opcode, step.arg, jump=False)


def _expression(steps: Sequence[dis.Instruction], last_effect: int | None = None) -> list[dis.Instruction]:
    """The last of the steps: as many as it takes to put one value on the stack."""
    depth = 0
    for count, step in enumerate(reversed(steps), 1):
        depth += last_effect if count == 1 and last_effect is not None else _effect(step)
        if depth >= 1:
            return list(steps[-count:])
    return list(steps)


def _names(step: dis.Instruction) -> list[str]:
    """Variables, attributes and constant keys. One step may hold two."""
    given = step.argval if isinstance(step.argval, tuple) else (step.argval,)
    return [name for name in given if isinstance(name, str)]


def _variables(frame: FrameType, steps: Sequence[dis.Instruction]) -> dict[str, object]:
    loads = (step for step in steps if step.opcode not in dis.hasconst and step.opname != "LOAD_ATTR")
    scope = {**frame.f_globals, **frame.f_locals}
    return {name: scope[name] for step in loads for name in _names(step) if name in scope}


def _sources(
    frame: FrameType, used: Sequence[dis.Instruction], steps: Sequence[dis.Instruction], words: str
) -> Iterator[list[dis.Instruction]]:
    """The expressions that made those of its variables which may be what a search of the words found."""
    for name, value in _variables(frame, used).items():
        stores = [at for at, step in enumerate(steps) if "STORE" in step.opname and name in _names(step)]
        if stores and _may_be_found_in(value, words):
            before = [step for step in steps[: stores[-1]] if "STORE" not in step.opname]
            yield _expression(before[:-1] if before and "UNPACK" in before[-1].opname else before)


def _may_be_found_in(value: object, words: str) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(isinstance(item, str) and _may_be_found_in(item, words) for item in value)
    return (
        value is None or value is False or (isinstance(value, str) and value.casefold() in words.casefold())
    )


def _reads(frame: FrameType, steps: Sequence[dis.Instruction], words: str) -> bool:
    """The words can be reached from its variables, by the names that it and the functions in it use."""
    names = {name for step in steps for name in _names(step)}
    values = list(_variables(frame, steps).values())
    members = [inspect.getattr_static(value, name, None) for value in values for name in names]
    for member in (*values, *members, *(step.argval for step in steps)):
        function = member.fget if isinstance(member, property) else member
        names.update(_used_by(function.__code__ if inspect.isfunction(function) else function))
    return any(_holds(value, names, words, _DEEPEST) for value in values)


def _used_by(code: object) -> Iterator[str]:
    if isinstance(code, CodeType):
        yield from code.co_names
        for constant in code.co_consts:
            yield from [constant] if isinstance(constant, str) else _used_by(constant)


def _holds(value: object, names: set[str], words: str, depth: int) -> bool:
    if isinstance(value, str):
        return quotes(value, words)
    if not depth or inspect.ismodule(value):
        return False
    if isinstance(value, list | tuple):
        return any(_holds(item, names, words, depth - 1) for item in value)
    fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
    return any(_holds(fields[name], names, words, depth - 1) for name in names if name in fields)

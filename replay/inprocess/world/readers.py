"""The user's code that reads the clock or entropy: which line it is, and what becomes of the value."""

from __future__ import annotations

import dis
import functools
import inspect
import linecache
import re
import sys
import zlib
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Literal

from replay.code.frames import REPLAY, TOOLING, USER, is_stdlib_file, is_user_file, package_of
from replay.inprocess.world import libraries

_MACHINERY = TOOLING | {
    *(REPLAY, "logging", "asyncio", "threading", "concurrent", "tempfile", "importlib"),
    *("http", "ssl", "socketserver"),
}
"""What these read is for their own use, as with a library's `own_readings`."""
_LAYOUT = re.compile(r"""\s#.*|[\s"',()]""")
_DEFINED = re.compile(r"^[ \t]*(?:async +def|def|class) +(\w+)", re.MULTILINE)
_DEEPEST = 25


@dataclass(frozen=True, slots=True)
class CodeLine:
    """Its key has no path and no line number, so readings survive most edits."""

    function: str
    digest: str
    """Of its text."""
    helper: str
    """The library function that did the reading, if the user's code didn't."""
    filename: str

    def key(self, kind: str) -> str:
        return f"{kind}|{self.function}|{self.digest}|{self.helper}"


def locate(
    frame: FrameType | None, kind: str, stored: Container[str], *, has_helpers: bool
) -> tuple[CodeLine, int] | None:
    """The line on whose behalf this frame reads, and a hash of the line that called it.

    That is the innermost of the user's lines, unless the cassette has the reading under another line on the
    way: a package may be known as the user's in the recording and not in the replay, or the other way round.
    Only a key that names a helper can be that of a line further out.
    """
    users: tuple[CodeLine, int] | None = None
    for line, caller, is_users in _lines_outwards(frame):
        if line.key(kind) in stored:
            return line, caller
        if is_users and users is None:
            users = line, caller
            if not has_helpers:
                break
    return users


def _lines_outwards(frame: FrameType | None) -> Iterator[tuple[CodeLine, int, bool]]:
    helper = ""
    for _ in range(_DEEPEST):
        if frame is None:
            return
        code = frame.f_code
        package = package_of(code.co_filename)
        if package in _MACHINERY or package in libraries.own_readings:
            return
        if code.co_name == "__init__" and (package == "pydantic" or code.co_filename.startswith("<string")):
            model = type(frame.f_locals.get("self"))
            filename = getattr(sys.modules.get(model.__module__), "__file__", None) or "<string>"
            yield CodeLine(model.__name__, "default", helper, filename), 0, is_user_file(filename)
            return
        if package not in ("random", "uuid", "pydantic"):
            if not is_stdlib_file(code.co_filename):
                line = _code_line(code, code.co_filename, frame.f_lasti, helper)
                yield line, _caller(frame.f_back, package), package == USER
            if package == USER:
                package = str(frame.f_globals.get("__name__")).partition(".")[0]
            helper = helper or f"{package}.{code.co_name}"
        frame = frame.f_back


def _caller(frame: FrameType | None, package: str) -> int:
    if frame is None or package_of(frame.f_code.co_filename) not in (USER, package):
        return 0
    return int(_code_line(frame.f_code, frame.f_code.co_filename, frame.f_lasti, "").digest, 16)


@functools.lru_cache(maxsize=4096)
def _code_line(code: CodeType, filename: str, offset: int, helper: str) -> CodeLine:
    number = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
    linecache.checkcache(filename)
    # Python 3.12 inlines comprehensions, so their names must not show.
    names = [name for name in code.co_qualname.split(".") if not name.startswith("<")]
    return CodeLine(
        names[-1] if names else "", _digest(linecache.getline(filename, number or 0)), helper, filename
    )


def _digest(line: str) -> str:
    return f"{zlib.crc32(_LAYOUT.sub('', line).encode(errors='replace')):08x}"


@functools.lru_cache(maxsize=1024)
def former_keys(line: CodeLine, kind: str, stored: Iterable[str]) -> tuple[str, ...]:
    """The stored keys that this line may have had before its line was edited or its function renamed.

    A key whose line is still in the file belongs to that line: a retry's jitter must not take its readings.
    """
    lines = linecache.getlines(line.filename)
    digests = set(map(_digest, lines))
    defined = set(_DEFINED.findall("".join(lines)))
    found = []
    for key in stored:
        parts = key.split("|")
        if len(parts) != 4 or parts[0] != kind:
            continue
        _, function, digest, helper = parts
        if function == line.function and digest == line.digest:
            matches = bool(helper and line.helper)  # Another version of the same library.
            matches = matches and helper.partition(".")[0] == line.helper.partition(".")[0]
        elif function == line.function:
            matches = helper == line.helper and digest not in digests
        else:
            matches = helper == line.helper and digest == line.digest and function not in defined
        if matches:
            found.append(key)
    return tuple(found)


# What becomes of a reading

Use = Literal["text", "returned", "other"]

_FORMATS = ("FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC", "CONVERT_VALUE")
_TO_TEXT = ("strftime", "isoformat", "ctime", "asctime")
_SAME_MOMENT = ("astimezone", "replace", "date", "time")
_CALLS = ("CALL", "CALL_KW")
_RESUMED = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def only_becomes_text(frame: FrameType | None) -> bool:
    """Follows the result of the call that this frame is making through the compiled code.

    A reading that only becomes text can't be part of a duration or a deadline. Wherever the trail is lost,
    the answer is no.
    """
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

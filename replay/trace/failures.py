"""An exception as data, read at the moment that it is raised.

Frames, classes and source files exist only in the process that ran. All that a check wants to know of them is
settled here, so that it gives the same verdict anywhere.
"""

from __future__ import annotations

import dis
import os
import re
import sys
import traceback
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from pathlib import PurePath
from types import FrameType, TracebackType
from typing import Literal

from replay.calls.results import message_of
from replay.code.frames import is_stdlib_file, is_user_file
from replay.trace.operands import worked_on
from replay.values.classes import name_of

Owner = Literal["user", "python", "library"]

# Comprehensions have no frame of their own from Python 3.12 on, and an id must not depend on that.
_ANONYMOUS = re.compile(r"(\.<locals>)?\.<(listcomp|dictcomp|setcomp|genexpr)>")


@dataclass(frozen=True, slots=True)
class Place:
    """A line of the user's code."""

    file: str
    line: int
    function: str
    """`module.qualified_name`: with no path and no line, so that it can be part of a finding's id."""

    def __str__(self) -> str:
        """From the working folder, so that a report reads the same on another machine."""
        file = self.file.removeprefix(os.getcwd() + os.sep)
        return f"{file}:{self.line} in {self.function.rpartition('.')[2]}"


@dataclass(frozen=True, slots=True)
class Frame:
    module: str
    function: str
    line: int
    owner: Owner


@dataclass(frozen=True, slots=True, kw_only=True)
class Failure:
    name: str
    """Of its class."""
    classes: tuple[str, ...]
    """Its class and then the bases, each as `module:qualified.name`."""
    message: str
    owner: Owner
    """Of its class."""
    library: str | None = None
    """The library that defines its class or a base of it. Python's own and replay are none."""
    frames: tuple[Frame, ...] = ()
    """The innermost last."""
    deliberate: bool = False
    """A `raise` statement began it, and not an operation that failed."""
    place: Place | None = None
    """The last line of the user's that it came through."""
    cause: Failure | None = None
    context: Failure | None = None
    members: tuple[Failure, ...] = ()
    """Of an exception group."""
    tool_call: int | None = None
    """Where in the trace's events the tool call stands that raised this very object."""
    receiver: str | None = None
    """For an `AttributeError`, the class of what lacked the attribute. None if that was `None`."""
    document: str | None = None
    """The text that a parser gave up on."""
    worked_on_reply: bool = False
    """The operation that raised was working on the words of the stand-in's last reply."""

    def __str__(self) -> str:
        return f"{self.name}: {self.message}" if self.message else self.name

    def is_a(self, *kinds: type) -> bool:
        return any(name_of(kind) in self.classes for kind in kinds)

    def is_like(self, other: Failure | None) -> bool:
        """A trace may hold a copy of the error that the agent was handed."""
        return other is not None and (self.classes[0], self.message) == (other.classes[0], other.message)

    def chain(self) -> Iterator[Failure]:
        """This one, then what it was raised `from`, and so on."""
        link: Failure | None = self
        while link is not None:
            yield link
            link = link.cause

    @property
    def module(self) -> str:
        """In which it began."""
        return self.frames[-1].module if self.frames else ""

    @property
    def raised_by(self) -> Owner | None:
        """Whose `raise` statement began it. None if an operation failed."""
        return self.frames[-1].owner if self.deliberate else None


@dataclass(frozen=True, slots=True)
class Surroundings:
    """What the run knew when an exception was raised."""

    tool_errors: Mapping[int, int] = field(default_factory=dict)
    """By the `id` of each error that a tool call raised, where that call stands in the events."""
    answered_for: Set[str] = frozenset()
    """The names of the functions whose calls replay answers. No line of theirs ran."""
    words: str = ""
    """Those of the stand-in's reply, if that was the last call."""


_LONGEST_CHAIN = 50
"""A retry loop can chain each error to the one before it."""


def capture(error: BaseException, surroundings: Surroundings | None = None) -> Failure:
    around = surroundings or Surroundings()
    done: dict[int, Failure | None] = {}

    def link(error: BaseException | None, depth: int) -> Failure | None:
        if error is None or depth > _LONGEST_CHAIN:
            return None
        if id(error) not in done:
            done[id(error)] = None  # It may be among its own causes.
            done[id(error)] = read(error, depth + 1)
        return done[id(error)]

    def read(error: BaseException, depth: int) -> Failure:
        kind, entries = type(error), list(traceback.walk_tb(error.__traceback__))
        group = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        receiver = error.obj if isinstance(error, AttributeError) else None
        document = getattr(error, "__dict__", {}).get("doc")
        return Failure(
            name=kind.__name__,
            classes=tuple(name_of(cls) for cls in kind.__mro__[:-1]),
            message=message_of(error),
            owner=owner_of(kind),
            library=_library_of(kind),
            frames=tuple(_frame(frame, line) for frame, line in entries),
            deliberate=_began_with_raise(error.__traceback__),
            place=_place(entries, around.answered_for),
            cause=link(error.__cause__, depth),
            members=tuple(filter(None, (link(member, depth) for member in group))),
            context=link(error.__context__, depth) if error.__context__ is not error.__cause__ else None,
            tool_call=around.tool_errors.get(id(error)),
            receiver=None if receiver is None else name_of(type(receiver)),
            document=document if isinstance(document, str) else None,
            worked_on_reply=bool(around.words) and worked_on(error, around.words),
        )

    done[id(error)] = None
    return read(error, 0)


def owner_of(kind: type) -> Owner:
    if kind.__module__ == "builtins":
        return "python"
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return _owner(file) if file else "user"


def _owner(file: str) -> Owner:
    return "user" if is_user_file(file) else "python" if is_stdlib_file(file) else "library"


def _library_of(kind: type) -> str | None:
    packages = (str(cls.__module__).partition(".")[0] for cls in kind.__mro__ if owner_of(cls) == "library")
    return next((package for package in packages if package != "replay"), None)


def _frame(frame: FrameType, line: int) -> Frame:
    code = frame.f_code
    return Frame(str(frame.f_globals.get("__name__")), code.co_qualname, line, _owner(code.co_filename))


def _began_with_raise(entry: TracebackType | None) -> bool:
    while entry and entry.tb_next:
        entry = entry.tb_next
    return entry is not None and dis.opname[entry.tb_frame.f_code.co_code[entry.tb_lasti]] == "RAISE_VARARGS"


def _place(entries: list[tuple[FrameType, int]], answered_for: Set[str]) -> Place | None:
    called_replay = False
    for frame, line in reversed(entries):
        code = frame.f_code
        if is_user_file(code.co_filename) and not (called_replay and code.co_name in answered_for):
            # The module's name would depend on how the file was loaded.
            function = _ANONYMOUS.sub("", code.co_qualname)
            return Place(code.co_filename, line, f"{PurePath(code.co_filename).stem}.{function}")
        called_replay = str(frame.f_globals.get("__name__")).startswith("replay.")
    return None

"""Which files of the user's are watched in a fuzz, and what in them no run reached."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, get_args

from replay.code.frames import is_user_file
from replay.fuzz.results import Unreached
from replay.inprocess.probes import Branch, Handling

_MOST_BYTES = 1_000_000
"""Of source. Putting probes in that much takes a few seconds."""


@contextmanager
def files_in_use() -> Iterator[list[str]]:
    """Afterwards it holds the user's files whose code ran in the block, then those which that code names.

    The second kind is where a handler may live that only a fault leads to.
    """
    ran: dict[CodeType, dict[str, Any]] = {}
    files: list[str] = []
    listening = True

    def see(frame: FrameType, event: str, _: object) -> None:
        if not listening:
            sys.setprofile(None)
        elif event == "call" and is_user_file(frame.f_code.co_filename):
            ran[frame.f_code] = frame.f_globals

    # A profiler that is written in C could not be put back.
    here, in_threads = sys.getprofile() is None, threading.getprofile()
    threading.setprofile(in_threads or see)
    if here:
        sys.setprofile(see)
    try:
        yield files
    finally:
        listening = False
        threading.setprofile(in_threads)
        if here:
            sys.setprofile(None)
    named = {_file_of(space.get(name)) for code, space in list(ran.items()) for name in code.co_names}
    room = _MOST_BYTES
    for file in dict.fromkeys([*sorted({code.co_filename for code in list(ran)}), *sorted(named)]):
        if os.path.isfile(file) and is_user_file(file) and (size := os.path.getsize(file)) <= room:
            files.append(file)
            room -= size


def _file_of(thing: object) -> str:
    # Not isinstance, which would wake a lazy proxy.
    if type(thing) is FunctionType:
        return thing.__code__.co_filename
    if type(thing) is not ModuleType:
        owner = thing if issubclass(type(thing), type) else type(thing)
        thing = sys.modules.get(owner.__module__)
    return str(getattr(thing, "__dict__", {}).get("__file__"))


def never_reached(
    branches: Mapping[str, Branch], reached: Collection[str], root: Path
) -> tuple[Unreached, ...]:
    """The error handling that runs came up to and did not enter.

    What lies inside a branch that nothing entered is left out, and so is a function that never ran.
    """
    met = {branches[id].decision for id in reached if id in branches}
    found = {
        Unreached(_shown(branch.file, root), branch.line, branch.handling, branch.text)
        for branch in branches.values()
        if branch.handling and branch.decision in met and branch.id not in reached
    }
    return tuple(sorted(found, key=lambda each: (get_args(Handling).index(each.kind), each.file, each.line)))


def _shown(file: str, root: Path) -> str:
    path = Path(file).absolute()
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()

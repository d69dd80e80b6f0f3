"""Whose code a frame runs: the user's, a library's, Python's or replay's."""

from __future__ import annotations

import functools
import os
import re
from types import FrameType

USER = "<user>"
REPLAY = "replay"

TOOLING = frozenset(
    {"_pytest", "pytest", "pluggy", "xdist", "execnet", "pytest_timeout", "pytest_asyncio", "hypothesis"}
    | {"coverage", "time_machine", "freezegun", "filelock", "debugpy", "subprocess", "multiprocessing"}
)
"""These wait for things outside the run or measure it, so their clock stays real."""

_RUNNER = ("replay.scenario.conversation", "replay.scenario.driver")
_STDLIB = os.path.dirname(os.path.realpath(functools.__file__)) + os.sep
_REPLAY = os.path.dirname(os.path.dirname(os.path.realpath(__file__))) + os.sep
_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\]([^/\\.]+)")
_LAUNCHER = re.compile(r"[/\\](?:bin|Scripts)[/\\](?:pytest|py\.test|replay|coverage)(?:\.exe.*)?$")


@functools.lru_cache(maxsize=16384)
def _origin(filename: str) -> tuple[str, bool]:
    if filename.startswith("<frozen "):
        return filename[8:-1].partition(".")[0], True
    if filename.startswith("<"):
        return USER, False
    path = os.path.realpath(filename)
    if path.startswith(_REPLAY):
        return REPLAY, False
    if installed := _INSTALLED.match(filename) or _INSTALLED.match(path):
        return installed[1], False
    if path.startswith(_STDLIB):
        return path[len(_STDLIB) :].partition(os.sep)[0].removesuffix(".py"), True
    return ("pytest" if _LAUNCHER.search(path) else USER), False


@functools.lru_cache(maxsize=16384)
def package_of(filename: str) -> str:
    """The top-level package that a file is part of, or `USER`."""
    return _origin(filename)[0]


def is_stdlib_file(filename: str) -> bool:
    return _origin(filename)[1]


def is_user_file(filename: str) -> bool:
    return package_of(filename) == USER


def user_frame(frame: FrameType | None) -> FrameType | None:
    """The innermost frame of the user's code, from this one outwards."""
    while frame is not None and package_of(frame.f_code.co_filename) != USER:
        frame = frame.f_back
    return frame


def agent_frame(frame: FrameType | None) -> FrameType | None:
    """As `user_frame`, but None once past the runner: the code that started a scenario is not its agent."""
    while frame is not None and package_of(frame.f_code.co_filename) != USER:
        if frame.f_globals.get("__name__") in _RUNNER:
            return None
        frame = frame.f_back
    return frame


def passes_through(frame: FrameType | None, package: str) -> bool:
    """Whether this frame or one of its callers is in that package."""
    while frame is not None and package_of(frame.f_code.co_filename) != package:
        frame = frame.f_back
    return frame is not None

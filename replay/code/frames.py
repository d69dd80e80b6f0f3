"""Whose code a frame runs: the user's, a library's, Python's or replay's.

An installed package is a library, unless `declared` has found that it is the user's.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Set
from types import FrameType

from replay.code import installed

USER = "<user>"
REPLAY = "replay"

TOOLING = frozenset(
    {"_pytest", "pytest", "pluggy", "xdist", "execnet", "pytest_timeout", "pytest_asyncio", "hypothesis"}
    | {"coverage", "time_machine", "freezegun", "filelock", "debugpy", "subprocess", "multiprocessing"}
)
"""These wait for things outside the run or measure it, so their clock stays real."""

_RUNNER = ("replay.inprocess.host", "replay.host.driver")
_STDLIB = os.path.dirname(os.path.realpath(functools.__file__)) + os.sep
_REPLAY = os.path.dirname(os.path.dirname(os.path.realpath(__file__))) + os.sep
_LAUNCHER = re.compile(r"[/\\](?:bin|Scripts)[/\\](?:pytest|py\.test|replay|coverage)(?:\.exe.*)?$")

users_packages: set[str] = set()
"""The installed packages that are the user's own. It only grows."""


def add_to_users(packages: Set[str]) -> None:
    if new := packages - users_packages - TOOLING:
        users_packages.update(new)
        package_of.cache_clear()


@functools.lru_cache(maxsize=16384)
def _origin(filename: str) -> tuple[str, bool]:
    if filename.startswith("<frozen "):
        return filename[8:-1].partition(".")[0], True
    if filename.startswith("<"):
        return USER, False
    path = os.path.realpath(filename)
    if path.startswith(_REPLAY):
        return REPLAY, False
    if home := installed.home_of(filename):
        return home[1], False
    if path.startswith(_STDLIB):
        return path[len(_STDLIB) :].partition(os.sep)[0].removesuffix(".py"), True
    return ("pytest" if _LAUNCHER.search(path) else USER), False


@functools.lru_cache(maxsize=16384)
def package_of(filename: str) -> str:
    """The top-level package that a file is part of, or `USER`."""
    package, is_stdlib = _origin(filename)
    return USER if package in users_packages and not is_stdlib and package != REPLAY else package


def installed_as(filename: str) -> str:
    """As `package_of`, but an installed package of the user's goes by its name."""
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

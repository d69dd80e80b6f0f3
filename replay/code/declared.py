"""Learns from what the user declares which installed packages are their own.

Code that no installer put in place is the user's anyway. An installed package is a library until it is found
to hold one of the things below. From then on it is the user's, with the rest of its distribution.
"""

from __future__ import annotations

import functools
import inspect
import sys
import tomllib
from collections.abc import Iterable
from pathlib import Path
from types import FrameType, FunctionType

from replay.code import frames, installed


def writer(frame: FrameType | None) -> None:
    """The code that wrote a scenario or a `use` block, which is in this frame or called it through Python."""
    while frame is not None:
        filename = frame.f_code.co_filename
        if not frames.is_stdlib_file(filename):
            return _claim(filename, even_if_published=True)
        frame = frame.f_back
    return None


@functools.lru_cache(maxsize=32)
def project(root: Path) -> None:
    """The distribution that the project's `pyproject.toml` names."""
    try:
        name = tomllib.loads((root / "pyproject.toml").read_text("utf-8-sig"))["project"]["name"]
    except (OSError, ValueError, LookupError):
        return
    if isinstance(name, str) and name:
        frames.add_to_users(installed.packages_of(name))


def agent(given: object, *, has_tools: bool) -> None:
    """An agent or its factory. An object or a class may be a framework's, so its tools speak for it."""
    function = _unwrapped(given)
    if isinstance(function, FunctionType):
        # A nested one may be a library's wrapper.
        _claim(_file_of(function), even_if_published="<locals>" not in function.__code__.co_qualname)
    elif not has_tools:
        owner = getattr(function, "__self__", function)
        _claim(_file_of(owner if isinstance(owner, type) else type(owner)), even_if_published=False)


def functions(given: Iterable[object]) -> None:
    """Tools and checks. One from a published distribution is that library's own, such as `requests.get`."""
    for function in map(_unwrapped, given):
        if isinstance(function, FunctionType):
            _claim(_file_of(function), even_if_published=False)


def _unwrapped(given: object) -> object:
    while isinstance(given, functools.partial):
        given = given.func
    return inspect.unwrap(given) if isinstance(given, FunctionType) else given


def _file_of(thing: FunctionType | type) -> object:
    if isinstance(thing, FunctionType):
        return thing.__globals__.get("__file__")
    return getattr(sys.modules.get(thing.__module__), "__file__", None)


def _claim(filename: object, *, even_if_published: bool) -> None:
    if not isinstance(filename, str) or frames.package_of(filename) in (frames.USER, frames.REPLAY):
        return
    if (home := installed.home_of(filename)) is not None:
        holders = installed.holding(*home)
        if even_if_published or not any(holder.is_published for holder in holders):
            frames.add_to_users({home[1]}.union(*(holder.packages for holder in holders)))

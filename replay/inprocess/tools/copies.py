"""Finds a function's copies: what a plugin loader, a reload or a second import makes of the same definition.

A copy has equal code from the same file, or from text with no file. The heap is searched once for each file,
and again only after Python has reported that the file was run again.
"""

from __future__ import annotations

import gc
import os
import sys
import threading
from collections.abc import Collection, Iterator
from functools import cache
from types import CodeType, FrameType, FunctionType
from typing import Any, Protocol
from weakref import WeakSet

from replay.inprocess.tools.swaps import original_code


class Watcher(Protocol):
    def loaded(self) -> None:
        """A file that defines a wanted function has run to its end."""

    def called_while_loading(self, code: CodeType) -> None:
        """Such a file calls its own copy, which can't be swapped yet. Raising keeps it from running."""


watchers: list[Watcher] = []

_lock = threading.RLock()
_wanted: set[CodeType] = set()
_searched: set[str] = set()
_functions: dict[CodeType, WeakSet[FunctionType]] = {}


def search(codes: Collection[CodeType]) -> None:
    """Makes `of` complete for these."""
    codes = [code for code in codes if _is_top_level(code)]
    with _lock:
        if codes and not _wanted:
            sys.addaudithook(_audit)
        _wanted.update(codes)
        if not (files := {_file(code.co_filename) for code in codes} - _searched):
            return
        _searched.update(files)
        endings = (*map(os.path.basename, files), *(os.path.basename(c.co_filename) for c in codes), ">")
        for function in [item for item in gc.get_objects() if type(item) is FunctionType]:
            code = function.__code__
            if code.co_filename.endswith(">"):
                code = original_code(function)
            near = code.co_filename.endswith(endings) and _is_top_level(code)
            if near and (_file(code.co_filename) in files or _is_text(code)):
                _functions.setdefault(code, WeakSet()).add(function)


def of(code: CodeType) -> list[FunctionType]:
    """Every function of this definition, the first one too."""
    if not _is_top_level(code):
        return []
    file = _file(code.co_filename)
    with _lock:
        found = list(_functions.get(code, ()))
    codes = map(original_code, found)
    return [
        item
        for item, own in zip(found, codes, strict=True)
        if _is_text(own) or _file(own.co_filename) == file
    ]


def _is_top_level(code: CodeType) -> bool:
    """The closures of one definition are different tools. It is their factory that has copies."""
    return "<locals>" not in code.co_qualname


def _is_text(code: CodeType) -> bool:
    return code.co_filename.startswith("<") and not code.co_filename.startswith("<frozen ")


@cache
def _file(name: str) -> str:
    return name if name.startswith("<") else os.path.realpath(name)


def _defined_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if type(constant) is CodeType and _is_top_level(constant):
            yield constant
            yield from _defined_in(constant)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "exec" or type(module := arguments[0]) is not CodeType:
        return
    _searched.discard(_file(module.co_filename))
    if not (copies := [code for code in _defined_in(module) if code in _wanted]):
        return
    if _is_text(module):
        _searched.clear()
    # Another profiler can't be put back from Python. The run's guard then has the last word.
    if watchers and sys.getprofile() is None:
        sys.setprofile(_Loading(module, copies).see)


class _Loading:
    """Follows one file as it runs, since its functions exist only afterwards."""

    def __init__(self, module: CodeType, copies: list[CodeType]) -> None:
        self._module = module
        self._copies = {id(code) for code in copies}

    def see(self, frame: FrameType, event: str, _: object) -> None:
        if event == "call" and id(frame.f_code) in self._copies:
            for watcher in tuple(watchers):
                watcher.called_while_loading(frame.f_code)
        elif event == "return" and frame.f_code is self._module:
            sys.setprofile(None)
            _searched.discard(_file(self._module.co_filename))
            for watcher in tuple(watchers):
                watcher.loaded()

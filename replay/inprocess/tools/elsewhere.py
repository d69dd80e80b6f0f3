"""Keeps a listed tool from running elsewhere: as a copy of its function, or in another process.

A *copy* is what a plugin loader, a reload or a second import makes of the same definition: it has equal code
from the same file, or from text with no file. The heap is searched once for each file, and again only after
Python has reported that the file was run again.

In another process a run can neither record nor replay. Work that `multiprocessing` or a `ProcessPoolExecutor`
is given takes a `Hold` along, which finds the copies there. A listed tool then does not run, and leaves its
name in a file that the run reads. Any other process can only be seen to be reached.
"""

from __future__ import annotations

import functools
import gc
import marshal
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, Protocol
from weakref import WeakSet

from replay.errors import UsageError
from replay.inprocess import patcher, probes, swaps
from replay.inprocess.patcher import Group, Patches

# Copies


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


def search_copies(codes: Collection[CodeType]) -> None:
    """Makes `copies_of` complete for these."""
    codes = [code for code in codes if _is_top_level(code)]
    with _lock:
        if codes:
            patcher.listen(_audit)
        _wanted.update(codes)
        if not (files := {_file(code.co_filename) for code in codes} - _searched):
            return
        _searched.update(files)
        endings = (*map(os.path.basename, files), *(os.path.basename(c.co_filename) for c in codes), ">")
        for function in [item for item in gc.get_objects() if type(item) is FunctionType]:
            code = probes.plain(function.__code__)
            if code.co_filename.endswith(">"):
                code = swaps.original_code(function)
            near = code.co_filename.endswith(endings) and _is_top_level(code)
            if near and (_file(code.co_filename) in files or _is_text(code)):
                _functions.setdefault(code, WeakSet()).add(function)


def copies_of(code: CodeType) -> list[FunctionType]:
    """Every function of this definition, the first one too."""
    if not _is_top_level(code):
        return []
    file = _file(code.co_filename)
    with _lock:
        found = list(_functions.get(code, ()))
    codes = map(swaps.original_code, found)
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


# Other processes


HeldTool = tuple[str, CodeType, swaps.CodePath]
"""A tool's name, a function's code, and the path from there to the tool."""

_POOLS = ("multiprocessing.pool", "concurrent.futures.process")
_STARTS = frozenset({"subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn"})


class Parent(Protocol):
    """A run, as its children concern it."""

    notice: Notice

    def held(self) -> list[HeldTool]: ...

    def reach_out(self) -> None:
        """The agent is about to start or write to a process that takes no hold."""


class Notice:
    """The file in which children name the tools that they were asked to run."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.path: str | None = None
        self._last: list[str] = []

    def open(self) -> None:
        if self.path is None and self.pid == os.getpid():
            descriptor, self.path = tempfile.mkstemp(prefix=f"replay-{os.urandom(8).hex()}")
            os.close(descriptor)

    def read(self) -> list[str]:
        return Path(self.path).read_text("utf-8").splitlines() if self.path else self._last

    def close(self) -> None:
        if self.path and self.pid == os.getpid():
            self._last = self.read()
            Path(self.path).unlink(missing_ok=True)
            self.path = None

    def refuse(self, name: str, point: swaps.Point) -> str:
        """In the child. It returns where it can, since a parent may wait for ever for a child that died."""
        message = f"{name} was not run: this process was started or given work by a run that lists it."
        with (
            suppress(FileNotFoundError),
            open(os.open(self.path or "", os.O_WRONLY | os.O_APPEND), "wb") as file,
        ):
            file.write(f"{name}\n".encode())
            if point.shape.kind == "plain":
                return message
        raise UsageError(message)


@dataclass(frozen=True, slots=True)
class Hold:
    """Calls `work` in another process, with the tools held back."""

    work: Callable[..., Any]
    definitions: bytes
    notice: Notice
    decide: swaps.Decide

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        global holding
        before, holding = holding, _holding(self.definitions, self.decide)
        mine = holding
        mine.notice = self.notice
        mine.loaded()
        watchers.append(mine)
        try:
            return self.work(*args, **kwargs)
        finally:
            watchers.remove(mine)
            holding = before


class Holding:
    """A child's side of a hold."""

    notice: Notice

    def __init__(self, definitions: bytes, decide: swaps.Decide) -> None:
        self._definitions: list[HeldTool] = marshal.loads(definitions)
        self._decide = decide
        self.names: dict[swaps.Point, str] = {}

    def loaded(self) -> None:
        search_copies([code for _, code, _ in self._definitions])
        for name, code, path in self._definitions:
            for function in copies_of(code):
                if swaps.point_at(function, path, self._decide) not in self.names:
                    self.names[swaps.install(function, path, self._decide)] = name
                    swaps.catch_older([(function, path)])

    def called_while_loading(self, code: CodeType) -> None:
        for name, wanted, path in self._definitions:
            if wanted == code and not path:
                raise UsageError(self.notice.refuse(name, swaps.Point(code, self._decide)))


_holding = functools.lru_cache(maxsize=16)(Holding)
holding: Holding | None = None
"""Set in a child while it does held work."""


def register(parent: Callable[[], Parent | None], decide: swaps.Decide) -> None:
    """`parent` gives the run that the calling code belongs to."""

    def held(work: Callable[..., Any], run: Parent, definitions: list[HeldTool]) -> Hold:
        run.notice.open()
        return Hold(work, marshal.dumps(definitions), run.notice, decide)

    def hook_jobs(class_name: str, *methods: str) -> Callable[[ModuleType, Patches], None]:
        def wrap(submit: Any, threads: Any) -> Any:
            @functools.wraps(submit)
            def submit_held(self: Any, /, *args: Any, **kwargs: Any) -> Any:
                if not isinstance(self, threads) and (run := parent()) and (tools := run.held()):
                    if args:
                        args = (held(args[0], run, tools), *args[1:])
                    elif "func" in kwargs:
                        kwargs["func"] = held(kwargs["func"], run, tools)
                return submit(self, *args, **kwargs)

            return submit_held

        def install(module: ModuleType, patches: Patches) -> None:
            cls = getattr(module, class_name)
            for name in methods:
                patches.set(cls, name, wrap(getattr(cls, name), getattr(module, "ThreadPool", ())))

        return install

    def hook_process(module: ModuleType, patches: Patches) -> None:
        start = module.BaseProcess.start

        def start_held(self: Any) -> None:
            if not ((run := parent()) and (tools := run.held())) or "run" in vars(self):
                return start(self)  # type: ignore[no-any-return]
            # A pool's worker outlives the run, and each of its jobs brings its own hold.
            in_pool = getattr(self._target, "__module__", None) in _POOLS
            self.run = held(functools.partial(type(self).run, self), run, [] if in_pool else tools)
            try:
                start(self)
            finally:
                del self.run

        patches.set(module.BaseProcess, "start", start_held)

    def hook_messages(method: str, *class_names: str) -> Callable[[ModuleType, Patches], None]:
        def wrap(send: Any) -> Any:
            @functools.wraps(send)
            def send_seen(*args: Any, **kwargs: Any) -> Any:
                if sys._getframe(1).f_globals.get("__name__") not in _POOLS and (run := parent()):
                    run.reach_out()
                return send(*args, **kwargs)

            return send_seen

        def install(module: ModuleType, patches: Patches) -> None:
            for cls in (getattr(module, name) for name in class_names):
                patches.set(cls, method, wrap(getattr(cls, method)))

        return install

    def audit(event: str, _: object) -> None:
        if event in _STARTS and (run := parent()):
            run.reach_out()
        elif event == "os.fork" and (run := parent()):
            run.notice.open()

    patcher.register(
        Group("sys", lambda *_: patcher.listen(audit)),
        Group(_POOLS[0], hook_jobs("Pool", "apply_async", "_map_async", "imap", "imap_unordered")),
        Group(_POOLS[1], hook_jobs("ProcessPoolExecutor", "submit")),
        Group("multiprocessing.process", hook_process),
        Group("multiprocessing.queues", hook_messages("put", "Queue", "JoinableQueue", "SimpleQueue")),
        Group("multiprocessing.connection", hook_messages("send", "Connection")),
    )

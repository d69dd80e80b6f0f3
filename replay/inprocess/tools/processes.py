"""Keeps listed tools from running in other processes, where a run can neither record nor replay them.

Work that `multiprocessing` or a `ProcessPoolExecutor` is given takes a `Hold` along. There a listed tool does
not run, and leaves its name in a file that the run reads. Any other process can only be seen to be reached.
"""

from __future__ import annotations

import functools
import marshal
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, Protocol

from replay.errors import UsageError
from replay.inprocess.patcher import Patches, when_imported
from replay.inprocess.tools import copies, swaps

Definition = tuple[str, CodeType, swaps.Path]
"""A tool's name, a function's code, and the path from there to the tool."""

_POOLS = ("multiprocessing.pool", "concurrent.futures.process")
_STARTS = frozenset({"subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn"})


class Parent(Protocol):
    """A run, as its children concern it."""

    notice: Notice

    def held(self) -> list[Definition]: ...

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
        copies.watchers.append(mine)
        try:
            return self.work(*args, **kwargs)
        finally:
            copies.watchers.remove(mine)
            holding = before


class Holding:
    """A child's side of a hold."""

    notice: Notice

    def __init__(self, definitions: bytes, decide: swaps.Decide) -> None:
        self._definitions: list[Definition] = marshal.loads(definitions)
        self._decide = decide
        self.names: dict[swaps.Point, str] = {}

    def loaded(self) -> None:
        copies.search([code for _, code, _ in self._definitions])
        for name, code, path in self._definitions:
            for function in copies.of(code):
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

    def held(work: Callable[..., Any], run: Parent, definitions: list[Definition]) -> Hold:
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

    listen = functools.cache(lambda: sys.addaudithook(audit))
    when_imported("sys", lambda *_: listen())
    when_imported(_POOLS[0], hook_jobs("Pool", "apply_async", "_map_async", "imap", "imap_unordered"))
    when_imported(_POOLS[1], hook_jobs("ProcessPoolExecutor", "submit"))
    when_imported("multiprocessing.process", hook_process)
    when_imported("multiprocessing.queues", hook_messages("put", "Queue", "JoinableQueue", "SimpleQueue"))
    when_imported("multiprocessing.connection", hook_messages("send", "Connection"))

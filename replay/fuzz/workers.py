"""Runs jobs in this process or in forked ones, and gives their results in the order in which they were asked.

There is no helper thread, since a thread that no run started would be taken for the agent's.
"""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, TypeVar

from replay.errors import ReplayError

State = TypeVar("State")
"""What each process prepares once, and every job of its own is given."""


def _obstacle() -> str:
    """Why this process can't be forked, if it can't."""
    if "fork" not in multiprocessing.get_all_start_methods():
        return "This system can't fork"
    for thread in threading.enumerate():
        # A child has none of its parent's threads. A pool starts new ones; for any other it would wait.
        in_pool = getattr(getattr(thread, "_target", None), "__module__", "") == ThreadPoolExecutor.__module__
        if thread is not threading.current_thread() and not in_pool:
            return f"A forked worker would lack the thread {thread.name!r}"
    return ""


@dataclass(eq=False, slots=True)
class Job:
    function: Callable[..., Any]
    """Takes the state, then the arguments."""
    arguments: tuple[Any, ...]
    reply: bytes | None = None
    """Empty if it has to be run here after all."""


class Workers(Generic[State]):
    def __init__(self, count: int, prepare: Callable[[], State]) -> None:
        """Forks at once: a pool or a loop that the agent has already used would be broken in the child."""
        self._idle: list[Connection] = []
        self._busy: dict[Connection, Job] = {}
        self._waiting: deque[Job] = deque()
        self._pids: list[int] = []
        obstacle = _obstacle() if count > 1 else ""
        self.note = obstacle and f"{obstacle}, so one process did the work. pytest-xdist can share it."
        for _ in range(count if count > 1 and not obstacle else 0):
            ours, theirs = multiprocessing.Pipe()
            sys.stdout.flush()
            sys.stderr.flush()
            if (pid := os.fork()) == 0:
                try:
                    for connection in (ours, *self._idle):
                        connection.close()
                    _serve(theirs, prepare)
                finally:
                    os._exit(0)
            theirs.close()
            self._idle.append(ours)
            self._pids.append(pid)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Job:
        job = Job(function, arguments, None if self._pids else b"")
        if self._pids:
            self._waiting.append(job)
            self._hand_out()
        return job

    def result(self, job: Job, state: State) -> Any:
        while job.reply is None:
            for connection in wait(list(self._busy)):
                assert isinstance(connection, Connection)
                try:
                    self._busy.pop(connection).reply = connection.recv_bytes()
                except (EOFError, OSError):
                    raise ReplayError(
                        "A worker process died while it ran the agent. Run with --workers 1 to see why."
                    ) from None
                self._idle.append(connection)
            self._hand_out()
        return pickle.loads(job.reply) if job.reply else job.function(state, *job.arguments)

    def _hand_out(self) -> None:
        while self._idle and self._waiting:
            job = self._waiting.popleft()
            if message := _pickled((job.function, job.arguments)):
                connection = self._idle.pop()
                self._busy[connection] = job
                connection.send_bytes(message)
            else:
                job.reply = b""

    def close(self) -> None:
        for connection in (*self._idle, *self._busy):
            connection.close()
        while self._pids:
            os.kill(pid := self._pids.pop(), signal.SIGKILL)
            os.waitpid(pid, 0)


def _serve(connection: Connection, prepare: Callable[[], object]) -> None:
    """A job that raises is left to the parent, which then has the error with its own traceback."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        state = prepare()
    except BaseException:
        state = None
    while True:
        function, arguments = pickle.loads(connection.recv_bytes())
        try:
            reply = _pickled(function(state, *arguments)) if state else b""
        except BaseException:
            reply = b""
        connection.send_bytes(reply)


def _pickled(value: object) -> bytes:
    """Empty for a drawn input that can't be pickled."""
    try:
        return pickle.dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError):
        return b""

"""Runs jobs in this process or in forked ones, and gives their results in the order in which they were asked.

Each worker has a *keeper*: a process that never runs the agent, hands the worker its jobs, and forks a new
one if it dies. The first process can't do that, since a pool or a loop that the agent has used there would be
broken in a child. There is no helper thread: one that no run started would be taken for the agent's.
"""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, TypeVar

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


class Died(Exception):
    """The worker's process ended during this job. The message says how."""


@dataclass(eq=False, slots=True)
class Job:
    function: Callable[..., Any]
    """Takes the state, then the arguments."""
    arguments: tuple[Any, ...]
    reply: bytes | None = None
    """Empty if it has to be run here after all."""


class Workers(Generic[State]):
    def __init__(self, count: int, prepare: Callable[[], State]) -> None:
        """Forks at once, before the agent has run."""
        self._idle: list[Connection] = []
        self._busy: dict[Connection, Job] = {}
        self._waiting: deque[Job] = deque()
        self._pids: list[int] = []
        obstacle = _obstacle() if count > 1 else ""
        self.note = obstacle and f"{obstacle}, so one process did the work. pytest-xdist can share it."
        for _ in range(count if count > 1 and not obstacle else 0):
            connection, pid = _fork(partial(_keep, prepare=prepare), self._idle)
            self._idle.append(connection)
            self._pids.append(pid)
            # A group of their own: Ctrl-C is for this process, and one signal ends a keeper with its worker.
            os.setpgid(pid, pid)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Job:
        job = Job(function, arguments)
        self._waiting.append(job)
        self._hand_out()
        return job

    def result(self, job: Job, state: State) -> Any:
        """Raises `Died`."""
        while job.reply is None:
            for connection in wait(list(self._busy)):
                assert isinstance(connection, Connection)
                done = self._busy.pop(connection)
                try:
                    done.reply = connection.recv_bytes()
                    self._idle.append(connection)
                except (EOFError, OSError):
                    done.reply = pickle.dumps(Died("it was ended from outside"))
                    connection.close()
            self._hand_out()
        result = pickle.loads(job.reply) if job.reply else job.function(state, *job.arguments)
        if isinstance(result, Died):
            raise result
        return result

    def _hand_out(self) -> None:
        while self._waiting and (self._idle or not self._busy):
            job = self._waiting.popleft()
            if self._idle and (message := _pickled((job.function, job.arguments))):
                connection = self._idle.pop()
                self._busy[connection] = job
                # If its keeper is gone, reading the reply will tell.
                with suppress(OSError):
                    connection.send_bytes(message)
            else:
                job.reply = b""

    def close(self) -> None:
        for connection in (*self._idle, *self._busy):
            connection.close()
        while self._pids:
            pid = self._pids.pop()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _fork(work: Callable[[Connection], None], others: Iterable[Connection]) -> tuple[Connection, int]:
    """The child does the work with its end of a new connection, and keeps none of the others open."""
    ours, theirs = multiprocessing.Pipe()
    sys.stdout.flush()
    sys.stderr.flush()
    if (pid := os.fork()) == 0:
        try:
            for connection in (ours, *others):
                connection.close()
            work(theirs)
        finally:
            os._exit(0)
    theirs.close()
    return ours, pid


def _keep(parent: Connection, prepare: Callable[[], object]) -> None:
    while True:
        worker, pid = _fork(partial(_serve, prepare=prepare), [parent])
        with worker:
            while (reply := _ask(worker, parent.recv_bytes())) is not None:
                parent.send_bytes(reply)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        how = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit code {code}"
        parent.send_bytes(pickle.dumps(Died(how)))


def _ask(worker: Connection, job: bytes) -> bytes | None:
    try:
        worker.send_bytes(job)
        return worker.recv_bytes()
    except (EOFError, OSError):
        return None


def _serve(connection: Connection, prepare: Callable[[], object]) -> None:
    """A job that raises is left to the parent, which then has the error with its own traceback."""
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

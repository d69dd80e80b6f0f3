"""Threads under the virtual clock. Events, semaphores, queues and futures all wait on a `Condition`."""

from __future__ import annotations

import math
import queue
import subprocess
import sys
import threading
from _thread import LockType, get_ident
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import FrameType
from typing import Any

from replay.code.frames import is_user_file, package_of, user_frame
from replay.errors import Halt
from replay.inprocess.patcher import Patches
from replay.inprocess.world import force, libraries, probe, steps, tasks
from replay.inprocess.world.clock import clock
from replay.inprocess.world.scope import (
    Binding,
    Wait,
    Worker,
    bound,
    workers,
)

_SERVICES = frozenset(
    {
        ("concurrent", "_worker"),
        ("multiprocessing", "Pool._handle_workers"),
        ("socketserver", "BaseServer.serve_forever"),
        ("asyncio", "ThreadedChildWatcher._do_waitpid"),
    }
)
_original: dict[str, Any] = {}
_starting: set[object] = set()
_started: dict[threading.Thread, Worker] = {}


def step_aside() -> None:
    """A borrowed thread is about to wait for its own reasons, so the work that it was handed is done."""
    worker = workers.get(get_ident())
    if worker is not None and worker.kind == "borrowed":
        finish(worker)


def finish(worker: Worker) -> None:
    with clock.lock:
        runs = tuple(worker.runs)
        clock.dismiss(worker)
        clock.advance()
    for run in runs:
        run.close_if_done()


def waits_for_work(frame: FrameType | None) -> bool:
    """Whether a thread that called `Condition.wait` from this frame is an idle worker."""
    if frame is None:
        return False
    if probe.takes_from_queue(frame):
        return True
    if frame.f_code.co_name == "wait_for" or user_frame(frame) is frame:
        return True
    in_timer = frame.f_back is not None and frame.f_back.f_code is threading.Timer.run.__code__
    return not in_timer and user_frame(frame) is None and package_of(frame.f_code.co_filename) != "concurrent"


def _wait(condition: Any, timeout: float | None = None) -> bool:
    if (timeout is not None and timeout <= 0) or condition in _starting:
        return _original["wait"](condition, timeout)  # type: ignore[no-any-return]
    binding, caller = bound(), sys._getframe(1)
    worker = workers.get(get_ident())
    if worker is not None and probe.takes_from_queue(caller) and _is_on_loan(worker):
        finish(worker)
        binding = None
    if binding is None or binding.run.closed:
        step_aside()
        return _original["wait"](condition, timeout)  # type: ignore[no-any-return]
    if not condition._is_owned():
        raise RuntimeError("cannot wait on un-acquired lock")
    wait = Wait(binding, "wait", caller)
    gate = _Gate(wait)
    condition._waiters.append(gate)
    saved = condition._release_save()
    try:
        return clock.park(wait, math.inf if timeout is None else timeout)
    finally:
        condition._acquire_restore(saved)
        if gate in condition._waiters:
            condition._waiters.remove(gate)


class _Gate:
    """`threading.Condition` takes it for a lock, and releases it to notify."""

    def __init__(self, wait: Wait) -> None:
        self._wait = wait

    def release(self) -> None:
        wait = self._wait
        with clock.lock:
            if not wait.pending:
                raise RuntimeError("this wait is over")  # `notify` then tries the next waiter.
            if wait.ident not in workers:
                _borrow(wait.ident, wait.frame)
            clock.wake(wait, woken=True)


def _borrow(ident: int, waiting_in: FrameType | None) -> None:
    """A thread from outside is being woken. If a run does it, time stands still until it waits again."""
    waker = bound()
    if waker is None or waker.run.ended:
        return
    worker = clock.enlist(ident, waker.run)
    if probe.takes_from_queue(waiting_in):
        worker.binding = Binding(waker.run, waker.inside, serial=0)
        worker.has_job = True


def _is_on_loan(worker: Worker) -> bool:
    """Whether a worker's next job may come from another run, or from outside the live call that it served."""
    if worker.binding is None or worker.kind in ("root", "job"):
        return False
    return worker.binding.inside or (worker.kind == "borrowed" and not worker.carrier)


def _notify(condition: Any, n: int = 1) -> None:
    # `Queue.get` tells of the free place while it still has the queue locked.
    if probe.takes_from_queue(caller := sys._getframe(1)) and (found := _users_worker(caller)):
        found[0].run.takes_item(found[0], condition, found[1].f_code.co_name)
    if condition._waiters and bound() is not None:
        gates = [gate for gate in tuple(condition._waiters)[:n] if type(gate) is LockType]
        if gates:
            _hand_work(gates)
    _original["notify"](condition, n)


def _users_worker(frame: FrameType | None) -> tuple[Binding, FrameType] | None:
    """If the user's code called this frame of `queue`, in a thread that did not enter the run."""
    binding, worker = bound(), workers.get(get_ident())
    if binding is None or binding.inside or worker is None or worker.kind == "root":
        return None
    while frame is not None and package_of(frame.f_code.co_filename) == "queue":
        frame = frame.f_back
    return (binding, frame) if frame is not None and is_user_file(frame.f_code.co_filename) else None


def _put(items: queue.Queue[Any], *args: Any, **kwargs: Any) -> None:
    """What workers report after their calls comes in its recorded order."""
    if (found := _users_worker(sys._getframe(1))) is not None and tasks.running_loop() is None:
        binding = found[0]
        if binding.run.lineage(binding) in binding.run.order.callers and (
            step := steps.of_other(binding, "put")
        ):
            step.end()
    _original["put"](items, *args, **kwargs)


def _hand_work(gates: list[LockType]) -> None:
    """Finds the threads behind these locks, which began to wait outside any run."""
    code = _original["wait"].__code__
    for ident, top in sys._current_frames().items():
        frame = top if top.f_code is code else top.f_back
        if frame is not None and frame.f_code is code and frame.f_locals.get("waiter") in gates:
            caller = frame.f_back
            if caller is not None and caller.f_code is _wait.__code__:
                caller = caller.f_back
            with clock.lock:
                if ident not in workers:
                    _borrow(ident, caller)


def _start(thread: Any) -> None:
    binding = bound()
    if binding is None or not hasattr(thread, "_started") or thread._started.is_set():
        _original["start"](thread)
        return
    undo = None if binding.run.closed or _is_service(thread) else _own(thread, binding)
    _starting.add(thread._started._cond)
    try:
        _original["start"](thread)
    except Exception:
        if undo is not None:
            undo()
        raise
    finally:
        _starting.discard(thread._started._cond)


def _is_service(thread: Any) -> bool:
    """A pool's worker belongs to a run job by job, and a server or a progress bar to none."""
    work = getattr(thread, "_target", None) or type(thread)
    package = (getattr(work, "__module__", None) or "").partition(".")[0]
    name = package, getattr(work, "__qualname__", "")
    return name in _SERVICES or name in libraries.services


def _own(thread: Any, parent: Binding) -> Callable[[], None]:
    run, body, shadowed = parent.run, thread.run, "run" in vars(thread)
    work = getattr(thread, "_target", None) or type(thread)
    lineage = run.new_lineage(parent, getattr(work, "__qualname__", ""))
    worker = Worker("thread", f"thread {thread.name!r}", Binding(run, parent.inside, lineage))
    worker.carrier = type(thread).__module__.startswith("anyio.")
    with clock.lock:
        _started[thread] = worker
        if not parent.inside:
            clock.employ(worker, run)

    def undo() -> None:
        if shadowed:
            thread.run = body
        else:
            del thread.run
        with clock.lock:
            del _started[thread]
        finish(worker)

    def run_owned() -> None:
        with clock.lock:
            worker.take_this_thread()
        try:
            body()
        except BaseException as error:
            if not isinstance(error, Halt) and error is not run.error:
                raise
        finally:
            force.disarm()
            undo()
            step_aside()

    thread.run = run_owned
    return undo


def _join(thread: threading.Thread, timeout: float | None = None) -> None:
    binding = bound()
    if binding is None or binding.run.closed:
        step_aside()
    elif thread.ident != get_ident() and (timeout is None or timeout > 0):
        wait = Wait(binding, "wait", sys._getframe(1))
        with clock.lock:
            worker = _started.get(thread)
            owned = worker is not None and worker.binding is not None
            if worker is not None and owned:
                worker.joiners.append(wait)
        if worker is not None and owned:
            try:
                if not clock.park(wait, math.inf if timeout is None else timeout):
                    return
            finally:
                with clock.lock:
                    if wait in worker.joiners:
                        worker.joiners.remove(wait)
    _original["join"](thread, timeout)


def _real_io() -> AbstractContextManager[None]:
    binding = bound()
    return nullcontext() if binding is None else clock.real_io(binding.run)


def _wait_for_process(process: Any, *args: Any, **kwargs: Any) -> Any:
    with _real_io():
        return _original["Popen.wait"](process, *args, **kwargs)


def _communicate(process: Any, *args: Any, **kwargs: Any) -> Any:
    with _real_io():
        return _original["Popen.communicate"](process, *args, **kwargs)


def _poll(process: Any) -> Any:
    status = _original["Popen.poll"](process)
    if (worker := workers.get(get_ident())) is not None:
        worker.polled_process = status is None
    return status


_POPEN = subprocess.Popen
_POPEN_PATCHES = {"wait": _wait_for_process, "communicate": _communicate, "poll": _poll}


def install(patches: Patches) -> None:
    _original["wait"] = patches.wrap(threading.Condition, "wait", _wait)
    _original["notify"] = patches.wrap(threading.Condition, "notify", _notify)
    _original["put"] = patches.wrap(queue.Queue, "put", _put)
    _original["start"] = patches.wrap(threading.Thread, "start", _start)
    _original["join"] = patches.wrap(threading.Thread, "join", _join)
    for name, patch in _POPEN_PATCHES.items():
        _original[f"Popen.{name}"] = patches.wrap(_POPEN, name, patch)

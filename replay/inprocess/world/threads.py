"""Threads under the virtual clock. Events, semaphores, queues and futures all wait on a `Condition`."""

from __future__ import annotations

import math
import subprocess
import sys
import threading
from _thread import LockType, get_ident, get_native_id
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import FrameType
from typing import TYPE_CHECKING, Any

from replay.code.frames import package_of, user_frame
from replay.errors import Halt
from replay.inprocess.world import clock, force, probe
from replay.inprocess.world.scope import Binding, Strand, bound, strands
from replay.inprocess.world.waiting import Waiter, hand_work, park

if TYPE_CHECKING:
    from replay.inprocess.world.rebind import Swaps

_SERVICES = frozenset(
    {
        ("concurrent", "_worker"),
        ("multiprocessing", "Pool._handle_workers"),
        ("socketserver", "BaseServer.serve_forever"),
        ("asyncio", "ThreadedChildWatcher._do_waitpid"),
        ("rich", "_RefreshThread"),
        ("rich", "_TrackThread"),
        ("tqdm", "TMonitor"),
    }
)
_original: dict[str, Any] = {}
_starting: set[object] = set()
_started: dict[threading.Thread, Strand] = {}


def step_aside() -> None:
    """A guest is about to wait for its own reasons, so the work that it was handed is done."""
    strand = strands.get(get_ident())
    if strand is not None and strand.kind == "guest":
        finish(strand)


def finish(strand: Strand) -> None:
    with clock.lock:
        worlds = tuple(strand.worlds)
        clock.dismiss(strand)
        clock.advance()
    for world in worlds:
        world.close_if_done()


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
    strand = strands.get(get_ident())
    if strand is not None and probe.takes_from_queue(caller) and _is_on_loan(strand):
        finish(strand)
        binding = None
    if binding is None or binding.world.closed:
        step_aside()
        return _original["wait"](condition, timeout)  # type: ignore[no-any-return]
    if not condition._is_owned():
        raise RuntimeError("cannot wait on un-acquired lock")
    waiter = Waiter(binding, "wait", caller)
    condition._waiters.append(waiter)
    saved = condition._release_save()
    try:
        return park(waiter, math.inf if timeout is None else timeout)
    finally:
        condition._acquire_restore(saved)
        if waiter in condition._waiters:
            condition._waiters.remove(waiter)


def _is_on_loan(strand: Strand) -> bool:
    """Whether a worker's next job may come from another run, or from outside the live call that it served."""
    if strand.binding is None or strand.kind in ("root", "job"):
        return False
    return strand.binding.inside or (strand.kind == "guest" and not strand.carrier)


def _notify(condition: Any, n: int = 1) -> None:
    if condition._waiters and bound() is not None:
        gates = [gate for gate in tuple(condition._waiters)[:n] if type(gate) is LockType]
        if gates:
            _hand_work(gates)
    _original["notify"](condition, n)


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
                if ident not in strands:
                    hand_work(ident, caller)


def _start(thread: Any) -> None:
    binding = bound()
    if binding is None or not hasattr(thread, "_started") or thread._started.is_set():
        _original["start"](thread)
        return
    undo = None if binding.world.closed or _is_service(thread) else _own(thread, binding)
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
    return (package, getattr(work, "__qualname__", "")) in _SERVICES


def _own(thread: Any, parent: Binding) -> Callable[[], None]:
    world, run, shadowed = parent.world, thread.run, "run" in vars(thread)
    work = getattr(thread, "_target", None) or type(thread)
    lane = world.new_lane(parent, getattr(work, "__qualname__", ""))
    strand = Strand("thread", f"thread {thread.name!r}", Binding(world, parent.inside, lane))
    strand.carrier = type(thread).__module__.startswith("anyio.")
    with clock.lock:
        _started[thread] = strand
        if not parent.inside:
            strand.worlds.add(world)
            world.strands.add(strand)
            clock.busy.add(strand)

    def undo() -> None:
        if shadowed:
            thread.run = run
        else:
            del thread.run
        with clock.lock:
            del _started[thread]
        finish(strand)

    def run_owned() -> None:
        with clock.lock:
            strand.ident, strand.native_id = get_ident(), get_native_id()
            strands[strand.ident] = strand
        try:
            run()
        except BaseException as error:
            if not isinstance(error, Halt) and error is not world.error:
                raise
        finally:
            force.disarm()
            undo()
            step_aside()

    thread.run = run_owned
    return undo


def _join(thread: threading.Thread, timeout: float | None = None) -> None:
    binding = bound()
    if binding is None or binding.world.closed:
        step_aside()
    elif thread.ident != get_ident() and (timeout is None or timeout > 0):
        waiter = Waiter(binding, "wait", sys._getframe(1))
        with clock.lock:
            strand = _started.get(thread)
            owned = strand is not None and strand.binding is not None
            if strand is not None and owned:
                strand.joiners.append(waiter)
        if strand is not None and owned:
            try:
                if not park(waiter, math.inf if timeout is None else timeout):
                    return
            finally:
                with clock.lock:
                    if waiter in strand.joiners:
                        strand.joiners.remove(waiter)
    _original["join"](thread, timeout)


def _real_io() -> AbstractContextManager[None]:
    binding = bound()
    return nullcontext() if binding is None else binding.world.real_io()


def _wait_for_process(process: Any, *args: Any, **kwargs: Any) -> Any:
    with _real_io():
        return _original["Popen.wait"](process, *args, **kwargs)


def _communicate(process: Any, *args: Any, **kwargs: Any) -> Any:
    with _real_io():
        return _original["Popen.communicate"](process, *args, **kwargs)


def _poll(process: Any) -> Any:
    status = _original["Popen.poll"](process)
    if (strand := strands.get(get_ident())) is not None:
        strand.polled_process = status is None
    return status


_POPEN = subprocess.Popen
_POPEN_PATCHES = {"wait": _wait_for_process, "communicate": _communicate, "poll": _poll}


def install(swaps: Swaps) -> None:
    _original["wait"] = swaps.wrap(threading.Condition, "wait", _wait)
    _original["notify"] = swaps.wrap(threading.Condition, "notify", _notify)
    _original["start"] = swaps.wrap(threading.Thread, "start", _start)
    _original["join"] = swaps.wrap(threading.Thread, "join", _join)
    for name, patch in _POPEN_PATCHES.items():
        _original[f"Popen.{name}"] = swaps.wrap(_POPEN, name, patch)

"""Event loops under the virtual clock: asyncio, and as far as injected waits go, trio.

A run's timers go on the virtual clock and never into the loop's own heap. That heap keeps real time, so
timers from outside the run don't fire early, and no time steps back for a loop that outlives the run.
"""

from __future__ import annotations

import asyncio
import functools
import heapq
import math
import sys
from asyncio import BaseEventLoop, base_subprocess, futures
from threading import get_ident
from typing import Any

from replay.inprocess.patcher import Patches
from replay.inprocess.world import real, tasks
from replay.inprocess.world.clock import OnScheduled, clock
from replay.inprocess.world.scope import (
    Binding,
    RunState,
    Wait,
    bound,
    context_binding,
    workers,
)
from replay.inprocess.world.tasks import Loop, Task

_LONGEST_SELECT_S = 24 * 3600
_LOOK_S = 0.02
"""How soon a wait under trio finds that its run was stopped, or that nothing else is left to happen."""
_END_OF_SLEEP = futures._set_result_unless_cancelled  # type: ignore[attr-defined]
_original: dict[str, Any] = {}


class LoopTimer:
    __slots__ = ("fired", "handle", "lineage", "loop", "run")

    def __init__(self, run: RunState, loop: Loop, handle: Any, lineage: int = 0) -> None:
        self.run, self.loop, self.handle, self.lineage = run, loop, handle, lineage
        self.fired = False

    @property
    def pending(self) -> bool:
        return not (self.fired or self.handle._cancelled or self.loop._closed)

    @property
    def is_sleep(self) -> bool:
        return self.handle._callback is _END_OF_SLEEP

    @property
    def is_injected(self) -> bool:
        return self.is_sleep and self.handle._args[0] in self.run.injected

    def fire(self) -> None:
        self.fired = True
        self.loop._ready.append(self.handle)
        _rouse(self.loop, self.run)
        if self.loop._thread_id != get_ident():
            self.loop._write_to_self()

    def go_real(self, left_s: float) -> None:
        if self.run.ended and tasks.is_users_callback(self.handle):
            self.handle.cancel()  # Later, it might run a real tool.
        else:
            post(self.loop, self.run, self._schedule, real.monotonic() + left_s)

    def _schedule(self, when_s: float) -> None:
        if self.pending:
            self.handle._when, self.handle._scheduled = when_s, True
            heapq.heappush(self.loop._scheduled, self.handle)


def post(loop: Loop, run: RunState, callback: Any, *args: Any) -> None:
    """Runs a callback on a loop, from any thread, and counts the loop as busy from now."""
    with clock.lock:
        try:
            loop.call_soon_threadsafe(callback, *args)
        except RuntimeError:  # The loop is closed.
            return
        if is_driven(loop):
            _rouse(loop, run)


def _rouse(loop: Loop, run: RunState | None) -> None:
    ident = loop._thread_id
    if ident is None:
        return
    worker = workers.get(ident)
    if run is not None and not run.ended and (worker is None or run not in worker.runs):
        worker = clock.enlist(ident, run)
        run.loops.add(loop)
    if worker is not None and worker.wait is not None and worker.wait.kind == "loop":
        clock.wake(worker.wait)


def is_driven(loop: Loop) -> bool:
    """False for uvloop, and for a loop whose insides another library has replaced."""
    return getattr(getattr(type(loop), "_run_once", None), "__code__", None) is _run_once.__code__


def _run_once(loop: Loop) -> None:
    worker = workers.get(get_ident())
    if worker is not None and worker.runs:
        worker.carrier = True
        if loop._ready or loop._stopping:
            for run in tuple(worker.runs):
                clock.spin(run)
        elif not (tasks.watches_files(loop) and loop._selector.select(0)):
            _wait_for_work(loop)
            if not loop._ready:
                loop.call_soon(int)  # So that the loop's own select, which the clock can't see, won't block.
    _original["_run_once"](loop)


def _wait_for_work(loop: Loop) -> None:
    worker = workers.get(get_ident())
    if worker is None or not (runs := tuple(worker.runs)):
        return
    wait = Wait(worker.binding or Binding(runs[0], serial=0), "loop", None)
    try:
        with clock.lock:
            if loop._ready or not worker.runs:
                return
            for run in worker.runs:
                run.loops.add(loop)
            clock.rest(worker, wait)
        if wait.run.ended:
            wait.run.close_if_done()
        if wait.pending:
            left_s = loop._scheduled[0].when() - real.monotonic() if loop._scheduled else math.inf
            loop._selector.select(min(max(0.0, left_s), _LONGEST_SELECT_S))
    finally:
        with clock.lock:
            clock.wake(wait)
    if wait.error is not None:
        raise wait.run.raising(wait.error)


def _time(loop: Loop) -> float:
    binding = bound()
    if binding is None or sys._getframe(1).f_code.co_name == "_run_once":
        return real.monotonic()
    return clock.monotonic_s(binding.run, binding.inside)


def _call_at(loop: Loop, when: float, callback: Any, *args: Any, context: Any = None) -> Any:
    binding = bound()
    if binding is not None and when is not None:
        run = binding.run
        if run.ending is not None and callback is _END_OF_SLEEP and tasks.current_task() in run.tasks:
            raise run.raising(run.ending)
        with clock.lock:
            if run.virtual and not binding.inside and is_driven(loop):
                handle = asyncio.TimerHandle(when, callback, args, loop, context)
                _schedule(LoopTimer(run, loop, handle, run.lineage(binding)))
                return handle
        when += real.monotonic() - clock.monotonic_s(run, binding.inside)
    return _original["call_at"](loop, when, callback, *args, context=context)


def _schedule(timer: LoopTimer) -> None:
    timer.loop._check_closed()
    if (when_s := timer.handle.when()) <= clock.now_s:
        timer.fired = True
        timer.loop._ready.append(timer.handle)
    elif when_s != math.inf:
        clock.schedule(when_s, timer)


def _call_soon_threadsafe(loop: Loop, callback: Any, *args: Any, context: Any = None) -> Any:
    binding = bound()
    if context is None and binding is not None and binding is not context_binding.get():
        context = _context_with(binding)
    with clock.lock:
        handle = _original["call_soon_threadsafe"](loop, callback, *args, context=context)
        if is_driven(loop):
            _rouse(loop, None if binding is None or binding.inside else binding.run)
    return handle


def _context_with(binding: Binding) -> Any:
    context = sys.modules["contextvars"].copy_context()
    context.run(context_binding.set, binding)
    return context


def _create_task(loop: Loop, coro: Any, **options: Any) -> Task:
    binding = bound()
    if binding is None or binding.run.closed:
        return _original["create_task"](loop, coro, **options)
    if options.get("context") is None and binding is not context_binding.get():
        options["context"] = _context_with(binding)
    task = _original["create_task"](loop, coro, **options)
    if not binding.inside:
        run = binding.run
        run.tasks[task] = run.new_lineage(binding, getattr(coro, "__qualname__", ""))
        task.add_done_callback(functools.partial(_task_done, run))
        if loop not in run.loops:
            with clock.lock:
                run.loops.add(loop)
    return task


def _task_done(run: RunState, task: Task) -> None:
    run.tasks.pop(task, None)
    if run.error is not None or run.ended:
        tasks.silence(task)
        run.close_if_done()


async def _wait_for_process(transport: Any) -> Any:
    binding = bound()
    if binding is None:
        return await _original["_wait"](transport)
    with clock.real_io(binding.run):
        return await _original["_wait"](transport)


async def sleep(run: RunState, duration_s: float, on_scheduled: OnScheduled | None = None) -> None:
    """An injected wait, on the run's clock even in a task that the run didn't start."""
    run.refuse_if_over()
    if duration_s <= 0:
        return None
    loop: Loop = tasks.running_loop()
    if loop is None:
        return await _sleep_under_trio(run, duration_s)
    alone = run.virtual and not getattr(loop, "_ready", True) and not tasks.watches_files(loop)
    if alone and not on_scheduled and clock.skip(run, duration_s):
        return None
    future, handle = loop.create_future(), None
    with clock.lock:
        if run.virtual and is_driven(loop):
            _rouse(loop, run)
            end_s = clock.now_s + duration_s
            handle = asyncio.TimerHandle(end_s, _END_OF_SLEEP, (future, None), loop)
            _schedule(timer := LoopTimer(run, loop, handle))
            if on_scheduled:
                on_scheduled(timer)
        elif duration_s != math.inf:
            handle = loop.call_later(duration_s, _END_OF_SLEEP, future, None)
        run.injected[future] = asyncio.current_task()
    try:
        await future
    finally:
        del run.injected[future]
        if handle is not None:
            handle.cancel()
    return None


async def _sleep_under_trio(run: RunState, duration_s: float) -> None:
    """Trio's own sleeps and deadlines are real. So this takes real time while anything else might happen."""
    trio = sys.modules["trio"]
    end_s = real.monotonic() + duration_s
    await trio.lowlevel.checkpoint()
    while (left_s := end_s - real.monotonic()) > 0:
        if run.virtual and len(run.workers) == 1 and _is_still(trio.lowlevel.current_statistics()):
            return clock.sleep(run, left_s, sys._getframe())
        with clock.real_io(run):
            await trio.sleep(min(left_s, _LOOK_S))
        run.refuse_if_over()
    return None


def _is_still(loop: Any) -> bool:
    # Trio itself always reads one socket, by which other threads wake it.
    reads = getattr(loop.io_statistics, "tasks_waiting_read", math.inf)
    has_io = reads > 1 or loop.io_statistics.tasks_waiting_write
    return not (has_io or loop.tasks_runnable) and loop.seconds_to_next_deadline == math.inf


def install(patches: Patches) -> None:
    for owner, name, patch in (
        (BaseEventLoop, "_run_once", _run_once),
        (BaseEventLoop, "time", _time),
        (BaseEventLoop, "call_at", _call_at),
        (BaseEventLoop, "call_soon_threadsafe", _call_soon_threadsafe),
        (BaseEventLoop, "create_task", _create_task),
        (base_subprocess.BaseSubprocessTransport, "_wait", _wait_for_process),
    ):
        _original[name] = patches.wrap(owner, name, patch)

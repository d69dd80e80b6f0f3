"""asyncio under the virtual clock.

A run's timers go on the virtual clock and never into the loop's own heap. That heap keeps real time, so
timers from outside the run don't fire early, and no time steps back for a loop that outlives the run.
"""

from __future__ import annotations

import asyncio
import heapq
import math
import sys
from asyncio import BaseEventLoop, base_subprocess, futures
from threading import get_ident
from typing import TYPE_CHECKING, Any

from replay.inprocess.world import clock, real, tasks
from replay.inprocess.world.scope import Binding, bound, context_binding, strands
from replay.inprocess.world.tasks import Loop, Task
from replay.inprocess.world.waiting import Waiter

if TYPE_CHECKING:
    from replay.inprocess.world.lifetime import World
    from replay.inprocess.world.rebind import Swaps

_LONGEST_SELECT_S = 24 * 3600
_END_OF_SLEEP = futures._set_result_unless_cancelled  # type: ignore[attr-defined]
_original: dict[str, Any] = {}


class LoopTimer:
    __slots__ = ("handle", "loop", "world")

    def __init__(self, world: World, loop: Loop, handle: Any) -> None:
        self.world, self.loop, self.handle = world, loop, handle

    @property
    def pending(self) -> bool:
        return not (self.handle._cancelled or self.loop._closed)

    @property
    def is_sleep(self) -> bool:
        return self.handle._callback is _END_OF_SLEEP

    @property
    def is_injected(self) -> bool:
        return self.is_sleep and self.handle._args[0] in self.world.injected

    def fire(self) -> None:
        self.loop._ready.append(self.handle)
        _rouse(self.loop, self.world)
        if self.loop._thread_id != get_ident():
            self.loop._write_to_self()

    def go_real(self, left_s: float) -> None:
        if self.world.ended and tasks.is_users_callback(self.handle):
            self.handle.cancel()  # Later, it might run a real tool.
        else:
            post(self.loop, self.world, self._schedule, real.monotonic() + left_s)

    def _schedule(self, when_s: float) -> None:
        if self.pending:
            self.handle._when, self.handle._scheduled = when_s, True
            heapq.heappush(self.loop._scheduled, self.handle)


def post(loop: Loop, world: World, callback: Any, *args: Any) -> None:
    """Runs a callback on a loop, from any thread, and counts the loop as busy from now."""
    with clock.lock:
        try:
            loop.call_soon_threadsafe(callback, *args)
        except RuntimeError:  # The loop is closed.
            return
        if is_driven(loop):
            _rouse(loop, world)


def _rouse(loop: Loop, world: World | None) -> None:
    ident = loop._thread_id
    if ident is None:
        return
    strand = strands.get(ident)
    if world is not None and not world.ended and (strand is None or world not in strand.worlds):
        strand = clock.enlist(ident, world)
        world.loops.add(loop)
    if strand is not None and strand.waiter is not None and strand.waiter.kind == "loop":
        strand.waiter.fire()


def is_driven(loop: Loop) -> bool:
    """False for uvloop, and for a loop whose insides another library has replaced."""
    return getattr(getattr(type(loop), "_run_once", None), "__code__", None) is _run_once.__code__


def _run_once(loop: Loop) -> None:
    strand = strands.get(get_ident())
    if strand is not None and strand.worlds:
        strand.carrier = True
        if loop._ready or loop._stopping:
            for world in tuple(strand.worlds):
                world.spin()
        elif not (tasks.watches_files(loop) and loop._selector.select(0)):
            _wait_for_work(loop)
            if not loop._ready:
                loop.call_soon(int)  # So that the loop's own select, which the clock can't see, won't block.
    _original["_run_once"](loop)


def _wait_for_work(loop: Loop) -> None:
    with clock.lock:
        strand = strands.get(get_ident())
        if loop._ready or strand is None or not strand.worlds:
            return
        binding = strand.binding or Binding(next(iter(strand.worlds)), serial=0)
        waiter = strand.waiter = Waiter(binding, "loop", None)
        waiter.strand = strand
        for world in strand.worlds:
            world.loops.add(loop)
    try:
        with clock.lock:
            if waiter.pending:
                strand.stalled = False
                clock.busy.discard(strand)
                clock.advance()
        if binding.world.ended:
            binding.world.close_if_done()
        if waiter.pending:
            left_s = loop._scheduled[0].when() - real.monotonic() if loop._scheduled else math.inf
            loop._selector.select(min(max(0.0, left_s), _LONGEST_SELECT_S))
    finally:
        with clock.lock:
            waiter.fire()
    if waiter.error is not None:
        raise binding.world.raising(waiter.error)


def _time(loop: Loop) -> float:
    binding = bound()
    if binding is None or sys._getframe(1).f_code.co_name == "_run_once":
        return real.monotonic()
    return binding.world.monotonic_s(binding.inside)


def _call_at(loop: Loop, when: float, callback: Any, *args: Any, context: Any = None) -> Any:
    binding = bound()
    if binding is not None and when is not None:
        world = binding.world
        if world.ending is not None and callback is _END_OF_SLEEP and tasks.current_task() in world.tasks:
            raise world.raising(world.ending)
        with clock.lock:
            if world.virtual and not binding.inside and is_driven(loop):
                return _virtual_timer(world, loop, asyncio.TimerHandle(when, callback, args, loop, context))
        when += real.monotonic() - world.monotonic_s(binding.inside)
    return _original["call_at"](loop, when, callback, *args, context=context)


def _virtual_timer(world: World, loop: Loop, handle: asyncio.TimerHandle) -> asyncio.TimerHandle:
    loop._check_closed()
    if handle.when() <= clock.now_s:
        loop._ready.append(handle)
    elif handle.when() != math.inf:
        clock.schedule(handle.when(), LoopTimer(world, loop, handle))
    return handle


def _call_soon_threadsafe(loop: Loop, callback: Any, *args: Any, context: Any = None) -> Any:
    binding = bound()
    if context is None and binding is not None and binding is not context_binding.get():
        context = _context_with(binding)
    with clock.lock:
        handle = _original["call_soon_threadsafe"](loop, callback, *args, context=context)
        if is_driven(loop):
            _rouse(loop, None if binding is None or binding.inside else binding.world)
    return handle


def _context_with(binding: Binding) -> Any:
    context = sys.modules["contextvars"].copy_context()
    context.run(context_binding.set, binding)
    return context


def _create_task(loop: Loop, coro: Any, **options: Any) -> Task:
    binding = bound()
    if binding is None or binding.world.closed:
        return _original["create_task"](loop, coro, **options)
    if options.get("context") is None and binding is not context_binding.get():
        options["context"] = _context_with(binding)
    task = _original["create_task"](loop, coro, **options)
    if not binding.inside:
        binding.world.add_task(task, binding, getattr(coro, "__qualname__", ""))
    return task


async def _wait_for_process(transport: Any) -> Any:
    binding = bound()
    if binding is None:
        return await _original["_wait"](transport)
    with binding.world.real_io():
        return await _original["_wait"](transport)


async def sleep(world: World, duration_s: float) -> None:
    """An injected wait, on the run's clock even in a task that the run didn't start."""
    loop: Loop = asyncio.get_running_loop()
    future, handle = loop.create_future(), None
    with clock.lock:
        if world.virtual and is_driven(loop):
            _rouse(loop, world)
            end_s = clock.now_s + duration_s
            handle = _virtual_timer(
                world, loop, asyncio.TimerHandle(end_s, _END_OF_SLEEP, (future, None), loop)
            )
        elif duration_s != math.inf:
            handle = loop.call_later(duration_s, _END_OF_SLEEP, future, None)
        world.injected[future] = asyncio.current_task()
    try:
        await future
    finally:
        del world.injected[future]
        if handle is not None:
            handle.cancel()


def install(swaps: Swaps) -> None:
    for owner, name, patch in (
        (BaseEventLoop, "_run_once", _run_once),
        (BaseEventLoop, "time", _time),
        (BaseEventLoop, "call_at", _call_at),
        (BaseEventLoop, "call_soon_threadsafe", _call_soon_threadsafe),
        (BaseEventLoop, "create_task", _create_task),
        (base_subprocess.BaseSubprocessTransport, "_wait", _wait_for_process),
    ):
        _original[name] = swaps.wrap(owner, name, patch)

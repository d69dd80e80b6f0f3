"""The one thread that keeps real time: for real I/O, threads blocked unseen, and runs without progress."""

from __future__ import annotations

import _thread
import sys
from types import FrameType
from typing import TYPE_CHECKING

from replay.code.frames import passes_through
from replay.inprocess.world import clock, force, probe, real
from replay.inprocess.world.scope import Strand, active, strands

if TYPE_CHECKING:
    from replay.inprocess.world.lifetime import World

_TICK_S = 0.005
_SLOW_TICK_S = 0.02
_LINGER_S = 0.5
_RAISE_AGAIN_S = 0.25
_FORCE_AFTER_S = 2.0

lingering: set[World] = set()
"""Runs that were left while some of their jobs went on."""
_running = False


def start() -> None:
    """The caller holds the clock's lock. Not a `threading.Thread`: programs count and join those."""
    global _running
    if not _running:
        _running = True
        _thread.start_new_thread(_watch, ())


def _watch() -> None:
    global _running
    last_s = needed_s = real.monotonic()
    try:
        while True:
            real.sleep(_TICK_S if clock.timers or any(world.waiters for world in active) else _SLOW_TICK_S)
            at_s = real.monotonic()
            with clock.lock:
                if active or lingering:
                    needed_s = at_s
                elif at_s - needed_s > _LINGER_S:
                    _running = False
                    return
            # A long gap means that the whole process was paused, which is not the agent's doing.
            _tick(min(at_s - last_s, 0.25))
            last_s = at_s
    except BaseException:
        _running = False
        raise


def _tick(passed_s: float) -> None:
    with clock.lock:
        if any(world.virtual for world in active):
            _keep_time(passed_s)
    for world in (*active, *lingering):
        if world.error is not None:
            _insist(world, passed_s)
        elif world.real_limit_s is not None and not world.ended:
            world.idle_real_s += passed_s
            if world.idle_real_s > world.real_limit_s:
                _bark(world)
        if world.ended:
            world.close_if_done()


def _keep_time(passed_s: float) -> None:
    if not clock.timers and all(strand in clock.busy for strand in strands.values()):
        return  # Nobody waits, so there is nothing to decide.
    frames = sys._current_frames()
    states = {_state_of(strand, frames) for strand in tuple(clock.busy) if strand.holds_time}
    if clock.awaiting == "hang":
        clock.quiet_s += passed_s
    elif clock.awaiting == "others":
        for world in active:
            world.grace_s -= passed_s
    elif clock.awaiting == "outsider":
        for world in active:
            world.outsider_wait_s -= passed_s
    outside = clock.awaiting in ("io", "others", "outsider") or "io" in states
    if clock.holds or (outside and "working" not in states):
        clock.flow(passed_s)
    clock.advance()


def _state_of(strand: Strand, frames: dict[int, FrameType]) -> str:
    frame = frames.get(strand.ident)
    if frame is None:
        if strand.ident and strand.kind == "guest":
            clock.dismiss(strand)
        return "working"
    state = probe.observe(strand, frame)
    # A guest's own I/O, such as a server's wait for the next request, is none of the run's business.
    strand.stalled = state == "lock" or (state == "io" and strand.binding is None and strand.kind == "guest")
    return "lock" if strand.stalled else state


def _bark(world: World) -> None:
    frames = sys._current_frames()
    if any(passes_through(frames.get(strand.ident), "bdb") for strand in tuple(world.strands)):
        world.idle_real_s = 0.0  # Somebody is at the debugger's prompt.
        return
    world.stuck("watchdog")
    _interrupt(world)


def _insist(world: World, passed_s: float) -> None:
    """A stopped run should be over at once. If it isn't, raises the error again, and at last by force."""
    before_s, world.stopped_real_s = world.stopped_real_s, world.stopped_real_s + passed_s
    if before_s // _RAISE_AGAIN_S == world.stopped_real_s // _RAISE_AGAIN_S:
        return
    with clock.lock:
        world.raise_in_waits()
    if world.forced or (world.real_limit_s is not None and world.stopped_real_s > _FORCE_AFTER_S):
        _interrupt(world)


def _interrupt(world: World) -> None:
    world.forced = True
    with clock.lock:
        for strand in tuple(world.strands):
            if world.error is not None and strand.kind != "guest" and strand in clock.busy:
                force.interrupt(strand, world, world.error)


def after_fork() -> None:
    global _running
    _running = False
    lingering.clear()

"""The one thread that keeps real time: for real I/O, threads blocked unseen, and runs without progress."""

from __future__ import annotations

import _thread
import sys

from replay.code.frames import passes_through
from replay.inprocess.world import force, real, steps
from replay.inprocess.world.clock import clock
from replay.inprocess.world.scope import (
    RunState,
    active,
)

_TICK_S = 0.005
_SLOW_TICK_S = 0.02
_LINGER_S = 0.5
_RAISE_AGAIN_S = 0.25
_FORCE_AFTER_S = 2.0

lingering: set[RunState] = set()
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
            real.sleep(_TICK_S if clock.has_timers or any(run.waits for run in active) else _SLOW_TICK_S)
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
    clock.tick(passed_s)
    for run in (*active, *lingering):
        steps.watch(run)
        if run.error is not None:
            _insist(run, passed_s)
        elif run.real_limit_s is not None and not run.ended:
            run.idle_real_s += passed_s
            if run.idle_real_s > run.real_limit_s:
                _bark(run)
        if run.ended:
            run.close_if_done()


def _bark(run: RunState) -> None:
    frames = sys._current_frames()
    if any(passes_through(frames.get(worker.ident), "bdb") for worker in tuple(run.workers)):
        run.idle_real_s = 0.0  # Somebody is at the debugger's prompt.
        return
    run.stuck("watchdog")
    _interrupt(run)


def _insist(run: RunState, passed_s: float) -> None:
    """A stopped run should be over at once. If it isn't, raises the error again, and at last by force."""
    before_s, run.stopped_real_s = run.stopped_real_s, run.stopped_real_s + passed_s
    if before_s // _RAISE_AGAIN_S == run.stopped_real_s // _RAISE_AGAIN_S:
        return
    with clock.lock:
        run.raise_in_waits()
    if run.forced or (run.real_limit_s is not None and run.stopped_real_s > _FORCE_AFTER_S):
        _interrupt(run)


def _interrupt(run: RunState) -> None:
    run.forced = True
    with clock.lock:
        for worker in tuple(run.workers):
            if run.error is not None and worker.kind != "borrowed" and clock.is_busy(worker):
                force.interrupt(worker, run, run.error)


def after_fork() -> None:
    global _running
    _running = False
    lingering.clear()

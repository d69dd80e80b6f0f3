"""What goes on outside a run, which a run whose threads all wait may be waiting for."""

from __future__ import annotations

import sys
import threading
from types import FrameType

from replay.code.frames import package_of, user_frame
from replay.inprocess.world import probe, real, tasks
from replay.inprocess.world.scope import (
    RunState,
    active,
    workers,
)

SOON_S = 1.0
"""A thread or loop that will wake within this real time counts as being at work."""

_AT_REST = frozenset(
    {("selectors", "select"), ("socket", "accept"), ("socket", "readinto"), ("concurrent", "_worker")}
    | {("threading", "_wait_for_tstate_lock"), ("threading", "join"), ("threading", "_shutdown")}
    | {("execnet", "read")}
)


def outsiders(run: RunState) -> list[str]:
    """The names of the threads that work for no run. Unless a call is due from one, only the user's."""
    frames = sys._current_frames()
    return [
        thread.name
        for thread in threading.enumerate()
        if thread is not threading.main_thread()
        and thread.ident != threading.get_ident()
        and ((worker := workers.get(thread.ident or 0)) is None or not worker.runs)
        and (run.log.outsiders_due > 0 or user_frame(frames.get(thread.ident or 0)) is not None)
    ]


def is_alone(run: RunState) -> bool:
    """Nothing in the process could wake it: every thread works for a run, and its loops watch nothing."""
    all_work = all(thread.ident in workers for thread in threading.enumerate())
    return all_work and not any(map(tasks.hears_from_outside, run.loops))


def others_at_work(run: RunState) -> bool:
    if any(not other.virtual for other in active):
        return True
    soon_s = real.monotonic() + SOON_S
    if any(tasks.next_real_timer_s(loop) < soon_s for loop in run.loops):
        return True
    others = [thread for thread in threading.enumerate() if thread.ident not in workers]
    if not others:
        return False
    if any(probe.is_runnable(thread.native_id or 0) for thread in others):
        return True
    frames = sys._current_frames()
    return not all(_is_at_rest(frames.get(thread.ident or 0)) for thread in others)


def _is_at_rest(frame: FrameType | None) -> bool:
    if frame is None:
        return False
    place = (package_of(frame.f_code.co_filename), frame.f_code.co_name)
    if place == ("threading", "wait"):
        names = frame.f_locals
        parked = names.get("waiter") in getattr(names.get("self"), "_waiters", ())
        return parked and (names["timeout"] is None or names["timeout"] > SOON_S)
    if place == ("replay", "park"):
        wait = frame.f_locals["wait"]
        return bool(wait.pending and wait.real_end_s > real.monotonic() + SOON_S)
    return place in _AT_REST

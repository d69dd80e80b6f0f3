"""Whether a run in which everything waits may be waiting for something outside it, and for how long."""

from __future__ import annotations

import math
import sys
import threading
from types import FrameType
from typing import TYPE_CHECKING, Literal

from replay.code.frames import package_of, user_frame
from replay.inprocess.world import probe, real, tasks
from replay.inprocess.world.scope import Strand, active, strands

if TYPE_CHECKING:
    from replay.inprocess.world.clock import Timer
    from replay.inprocess.world.lifetime import World

POLLING_JUMPS = 50
"""So many sleeps with no call between them look like polling for another thread's work."""
GRACE_S = 1.0
"""The real time that a run may spend on giving busy threads outside it a chance to forestall timeouts."""
GRACE_AFTER_FAULT_S = 0.03
"""After a fault a timeout is most likely back-off, and the fuzzer meets thousands of them."""
OUTSIDER_AFTER_FAULT_S = 5.0
"""After a fault, the call that is due from a thread of no run may never come."""

_AT_REST = frozenset(
    {("selectors", "select"), ("socket", "accept"), ("socket", "readinto"), ("concurrent", "_worker")}
    | {("threading", "_wait_for_tstate_lock"), ("threading", "join"), ("threading", "_shutdown")}
    | {("execnet", "read")}
)


def awaited(worlds: list[World], timer: Timer | None) -> Literal["", "io", "others", "outsider"]:
    """What must be given real time before this timer fires, if anything."""
    if timer is not None and not timer.is_injected and expects_outsider(timer.world):
        return "outsider"
    polling = timer is not None and timer.world.jumps == POLLING_JUMPS
    doubtful = timer is None or polling or not timer.is_sleep
    doubtful = doubtful and not any(world.is_in_injected_wait for world in worlds)
    for world in worlds:
        if world.loops and tasks.await_io(world, background_too=doubtful):
            return "io"
    if doubtful and timer is not None and timer.world.grace_s > 0 and _others_at_work(timer.world):
        return "others"
    return ""


def expects_outsider(world: World) -> bool:
    """In the recording a thread of no run made a call. It keeps real time, so sleeps must wait for it."""
    return world.tape.outsiders_due > 0 and world.outsider_wait_s > 0 and bool(outsiders(world))


def outsiders(world: World) -> list[str]:
    """The threads that work for no run. Unless a call is due from one, only those in the user's code."""
    frames = sys._current_frames()
    return [
        thread.name
        for thread in threading.enumerate()
        if thread is not threading.main_thread()
        and thread.ident != threading.get_ident()
        and ((strand := strands.get(thread.ident or 0)) is None or not strand.worlds)
        and (world.tape.outsiders_due > 0 or user_frame(frames.get(thread.ident or 0)) is not None)
    ]


def patience_s(world: World, *, stalled: list[Strand], has_deadline: bool) -> float:
    """For how long, in real time, everything must go on waiting before that is called a hang."""
    if world.is_in_injected_wait and not any(map(probe.may_time_out, stalled)):
        return 0.25 if stalled else 0.0
    if stalled:
        return math.inf  # What it is blocked on is unknown, so this is for the watchdog.
    if has_deadline:
        return 0.0
    if any(not other.virtual for other in active):
        return math.inf
    if _others_at_work(world):
        return 3.0
    alone = all(thread.ident in strands for thread in threading.enumerate())
    return 0.0 if alone and not any(map(tasks.hears_from_outside, world.loops)) else 0.5


def _others_at_work(world: World) -> bool:
    if any(not other.virtual for other in active):
        return True
    soon_s = real.monotonic() + GRACE_S
    if any(tasks.next_real_timer_s(loop) < soon_s for loop in world.loops):
        return True
    others = [thread for thread in threading.enumerate() if thread.ident not in strands]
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
        return parked and (names["timeout"] is None or names["timeout"] > GRACE_S)
    if place == ("replay", "park"):
        waiter = frame.f_locals["waiter"]
        return bool(waiter.pending and waiter.real_end_s > real.monotonic() + GRACE_S)
    return place in _AT_REST

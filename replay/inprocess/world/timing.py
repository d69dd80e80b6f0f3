"""The `time` and `datetime` modules as a run sees them. Code outside any run gets the real ones."""

from __future__ import annotations

import math
import os
import queue
import re
import sys
import threading
import time
from threading import get_ident
from types import FrameType
from typing import Any

from replay.code.frames import TOOLING, USER, package_of
from replay.inprocess.patcher import Patches
from replay.inprocess.world import readers, real, threads
from replay.inprocess.world.clock import clock
from replay.inprocess.world.scope import RunState, Wait, bound, reading, workers

_COUNTER_AHEAD_S = round((real.perf_counter() - real.monotonic()) * 512) / 512
_TICKS_PER_S = 2**20
_zone_is_moved = threading.Lock()


def _sleep(seconds: float, /) -> None:
    binding, caller = bound(), sys._getframe(1)
    if binding is None or binding.run.closed:
        threads.step_aside()
        return real.sleep(seconds)
    if binding.inside or package_of(caller.f_code.co_filename) in TOOLING:
        return real.sleep(seconds)
    if not isinstance(seconds, int | float) or not seconds >= 0:
        return real.sleep(seconds)  # To raise what it raises.
    run, worker = binding.run, workers.get(get_ident())
    error = run.error or run.ending
    if error is not None and worker is not None and worker.kind != "borrowed":
        raise run.raising(error)
    if seconds == 0:
        clock.spin(run)
        return real.sleep(0)
    if worker is not None and worker.polled_process:
        worker.polled_process = False
        with clock.real_io(run):
            clock.park(Wait(binding, "sleep", caller), seconds)
    elif not clock.skip(run, seconds):
        clock.park(Wait(binding, "sleep", caller), seconds)
    return None


def _steady_s(caller: FrameType, *, for_libraries: bool) -> float | None:
    """The run's monotonic time, or None where the real one is due."""
    binding = bound()
    if binding is None or binding.run.closed:
        return None
    run, package = binding.run, package_of(caller.f_code.co_filename)
    if package != USER and (not for_libraries or package in TOOLING):
        return None
    if binding.inside:
        return clock.monotonic_s(run, True)
    clock.spin(run)
    if package != USER:
        return clock.monotonic_s(run)
    read = reading(caller, "elapsed")
    elapsed_ns = run.log.elapsed_ns(read and read[1:], clock.elapsed_s(run))
    # In whole ticks, so that a duration in a prompt comes out as it was recorded, to the last digit.
    return (round((run.began_s or 0.0) * _TICKS_PER_S) + elapsed_ns * _TICKS_PER_S // 10**9) / _TICKS_PER_S


def _monotonic() -> float:
    at_s = _steady_s(sys._getframe(1), for_libraries=True)
    return real.monotonic() if at_s is None else at_s


def _monotonic_ns() -> int:
    at_s = _steady_s(sys._getframe(1), for_libraries=True)
    return real.monotonic_ns() if at_s is None else _to_ns(at_s)


def _perf_counter() -> float:
    # Libraries use this one to measure, and Hypothesis fails a test that seems to have taken an hour.
    at_s = _steady_s(sys._getframe(1), for_libraries=False)
    return real.perf_counter() if at_s is None else at_s + _COUNTER_AHEAD_S


def _perf_counter_ns() -> int:
    at_s = _steady_s(sys._getframe(1), for_libraries=False)
    return real.perf_counter_ns() if at_s is None else _to_ns(at_s + _COUNTER_AHEAD_S)


def _to_ns(seconds: float) -> int:
    fraction, whole = math.modf(seconds)
    return int(whole) * 10**9 + round(fraction * 1e9)


class _Traveller:
    """time-machine asks this for the time on every read of the wall clock, in the reader's thread."""

    def time_ns(self) -> int:
        caller = sys._getframe().f_back
        read = reading(caller, "time")
        if read is not None:
            run, line, reader = read
            if run.log.live:
                return run.log.keep_wall(line, reader, real.time_ns())
            clock.spin(run)
            is_text = run.log.faulted and readers.only_becomes_text(caller)
            return run.log.replay_wall(line, reader, clock.elapsed_s(run), is_text=is_text)
        binding = bound()
        if binding is None or binding.inside or not binding.run.virtual:
            return real.time_ns()
        if caller is not None and package_of(caller.f_code.co_filename) in TOOLING:
            return real.time_ns()
        return binding.run.log.virtual_wall_ns(clock.elapsed_s(binding.run))

    def _stop(self) -> None:
        """time-machine calls this on the traveller that it takes off its stack."""


FUNCTIONS: dict[str, tuple[Any, Any]] = {
    "sleep": (real.sleep, _sleep),
    "monotonic": (real.monotonic, _monotonic),
    "monotonic_ns": (real.monotonic_ns, _monotonic_ns),
    "perf_counter": (real.perf_counter, _perf_counter),
    "perf_counter_ns": (real.perf_counter_ns, _perf_counter_ns),
}


def install(patches: Patches) -> None:
    for name, (original, patch) in FUNCTIONS.items():
        # A test that has put its own `sleep` there means it.
        if getattr(time, name) is original:
            patches.set(time, name, patch)
    patches.set(threading, "_time", _monotonic)
    patches.set(queue, "time", _monotonic)
    _install_wall_clock(patches)


def _install_wall_clock(patches: Patches) -> None:
    import time_machine

    stack: list[Any] = time_machine.traveller_stack
    earlier = stack[-1] if stack else None
    trip = time_machine.travel(0, tick=False)
    traveller = _Traveller()
    # Other threads read the clock meanwhile, and must not find themselves in 1970.
    trip.destination_timestamp_ns = time.time_ns()
    try:
        trip.start()
    except RuntimeError:  # freezegun has the clock.
        return
    real.wall_source = earlier.time_ns if earlier else sys.modules["_time_machine"].original_time_ns
    stack[-1] = traveller

    def stop() -> None:
        if traveller in stack:  # A trip of the user's own may have begun since, and not yet ended.
            stack.append(stack.pop(stack.index(traveller)))
        real.wall_source = time.time_ns
        trip.stop()

    patches.on_undo(stop)


def move_to_zone(run: RunState, patches: Patches) -> None:
    """Makes local time the recording's. A process has one zone, so of replays at once the first sets it."""
    if _zone_is_moved.locked() or run.log.zone is None or not hasattr(time, "tzset"):
        return
    offset_s, name = run.log.zone
    local = time.localtime(run.log.virtual_wall_ns(0) / 1e9)
    if (local.tm_gmtoff, local.tm_zone) == (offset_s, name):
        return
    minutes, seconds = divmod(abs(offset_s), 60)
    label = name if re.fullmatch(r"[A-Za-z0-9+-]{3,8}", name) else "LOCAL"
    sign = "-" if offset_s > 0 else "+"  # POSIX counts westwards.
    _zone_is_moved.acquire()
    patches.on_undo(_zone_is_moved.release)
    patches.on_undo(time.tzset)
    patches.set_item(os.environ, "TZ", f"<{label}>{sign}{minutes // 60}:{minutes % 60:02}:{seconds:02}")
    time.tzset()

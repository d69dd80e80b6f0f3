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
from typing import TYPE_CHECKING, Any

from replay.code.frames import TOOLING, USER, package_of
from replay.inprocess.world import clock, real, threads, uses
from replay.inprocess.world.entropy import reading
from replay.inprocess.world.scope import bound, strands
from replay.inprocess.world.waiting import Waiter, park

if TYPE_CHECKING:
    from replay.inprocess.world.rebind import Swaps

_COUNTER_AHEAD_S = round((real.perf_counter() - real.monotonic()) * 512) / 512
_TICKS_PER_S = 2**20


def _sleep(seconds: float, /) -> None:
    binding, caller = bound(), sys._getframe(1)
    if binding is None or binding.world.closed:
        threads.step_aside()
        return real.sleep(seconds)
    if binding.inside or package_of(caller.f_code.co_filename) in TOOLING:
        return real.sleep(seconds)
    if not isinstance(seconds, int | float) or not seconds >= 0:
        return real.sleep(seconds)  # To raise what it raises.
    world, strand = binding.world, strands.get(get_ident())
    error = world.error or world.ending
    if error is not None and strand is not None and strand.kind != "guest":
        raise world.raising(error)
    if seconds == 0:
        world.spin()
        return real.sleep(0)
    if strand is not None and strand.polled_process:
        strand.polled_process = False
        with world.real_io():
            park(Waiter(binding, "sleep", caller), seconds)
    elif not (world.virtual and clock.skip(world, seconds)):
        park(Waiter(binding, "sleep", caller), seconds)
    return None


def _steady_s(caller: FrameType, *, for_libraries: bool) -> float | None:
    """The run's monotonic time, or None where the real one is due."""
    binding = bound()
    if binding is None or binding.world.closed:
        return None
    world, package = binding.world, package_of(caller.f_code.co_filename)
    if package != USER and (not for_libraries or package in TOOLING):
        return None
    if binding.inside:
        return world.monotonic_s(True)
    world.spin()
    if package != USER:
        return world.monotonic_s()
    read = reading(caller, "elapsed")
    elapsed_ns = world.tape.elapsed_ns(read and read[1:], world.exact_elapsed_s())
    # In whole ticks, so that a duration in a prompt comes out as it was recorded, to the last digit.
    return (round((world.began_s or 0.0) * _TICKS_PER_S) + elapsed_ns * _TICKS_PER_S // 10**9) / _TICKS_PER_S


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
            world, site, reader = read
            if world.tape.live:
                return world.tape.keep_wall(site, reader, real.time_ns())
            world.spin()
            is_text = world.tape.faulted and uses.only_becomes_text(caller)
            return world.tape.replay_wall(site, reader, world.exact_elapsed_s(), is_text=is_text)
        binding = bound()
        if binding is None or binding.inside or not binding.world.virtual:
            return real.time_ns()
        if caller is not None and package_of(caller.f_code.co_filename) in TOOLING:
            return real.time_ns()
        return binding.world.tape.virtual_wall_ns(binding.world.exact_elapsed_s())

    def _stop(self) -> None:
        """time-machine calls this on the traveller that it takes off its stack."""


FUNCTIONS: dict[str, tuple[Any, Any]] = {
    "sleep": (real.sleep, _sleep),
    "monotonic": (real.monotonic, _monotonic),
    "monotonic_ns": (real.monotonic_ns, _monotonic_ns),
    "perf_counter": (real.perf_counter, _perf_counter),
    "perf_counter_ns": (real.perf_counter_ns, _perf_counter_ns),
}


def install(swaps: Swaps) -> None:
    for name, (original, patch) in FUNCTIONS.items():
        # A test that has put its own `sleep` there means it.
        if getattr(time, name) is original:
            swaps.set(time, name, patch)
    swaps.set(threading, "_time", _monotonic)
    swaps.set(queue, "time", _monotonic)
    _install_wall_clock(swaps)


def _install_wall_clock(swaps: Swaps) -> None:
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

    swaps.on_undo(stop)


def move_to_zone(offset_s: int, name: str, at_s: float) -> tuple[str | None] | None:
    """Makes local time the recording's, for the whole process. Returns what `leave_zone` needs, if it did."""
    local = time.localtime(at_s)
    if not hasattr(time, "tzset") or (local.tm_gmtoff, local.tm_zone) == (offset_s, name):
        return None
    before = os.environ.get("TZ")
    minutes, seconds = divmod(abs(offset_s), 60)
    label = name if re.fullmatch(r"[A-Za-z0-9+-]{3,8}", name) else "LOCAL"
    # POSIX counts westwards.
    os.environ["TZ"] = (
        f"<{label}>{'-' if offset_s > 0 else '+'}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    )
    time.tzset()
    return (before,)


def leave_zone(before: str | None) -> None:
    if before is None:
        os.environ.pop("TZ", None)
    else:
        os.environ["TZ"] = before
    time.tzset()

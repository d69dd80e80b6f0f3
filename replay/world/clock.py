"""The process's one virtual clock. It jumps to the next deadline when every thread of every run waits.

It knows threads as strands and deadlines as timers, and nothing of what was patched to tell it of them.
"""

from __future__ import annotations

import heapq
import itertools
import math
from _thread import TIMEOUT_MAX, allocate_lock, get_ident
from threading import RLock
from types import FrameType
from typing import TYPE_CHECKING, Literal, Protocol

from replay.world import outside, probe, real
from replay.world.scope import Binding, Strand, active, bound, strands, thread_of

if TYPE_CHECKING:
    from replay.world.lifetime import World
    from replay.world.pools import Pool

# Sums of such steps are exact in a float, so a run's arithmetic doesn't depend on when it started.
STEP_S = 2.0**-24

WaitKind = Literal["injected", "sleep", "wait", "loop"]


class Timer(Protocol):
    world: World

    @property
    def pending(self) -> bool: ...

    @property
    def is_sleep(self) -> bool:
        """False for a timeout, which something else is meant to forestall."""

    def fire(self) -> None: ...

    def go_real(self, left_s: float) -> None: ...


class Waiter:
    """One wait of one thread. `threading.Condition` takes it for a lock, and releases it to notify."""

    def __init__(self, binding: Binding, kind: WaitKind, frame: FrameType | None) -> None:
        self.world = binding.world
        self.inside = binding.inside
        self.kind = kind
        self.frame = frame
        self.ident = get_ident()
        self.strand: Strand | None = None
        self.pending = True
        self.woken = self.timed = False
        self.error: BaseException | None = None
        self.real_end_s = math.inf
        self.gate = allocate_lock()
        self.gate.acquire()

    @property
    def is_sleep(self) -> bool:
        return self.kind != "wait"

    def release(self) -> None:
        with lock:
            if not self.pending:
                raise RuntimeError("this wait is over")  # `notify` then tries the next waiter.
            if self.ident not in strands:
                hand_work(self.ident, self.frame)
            self.woken = True
            self.fire()

    def fire(self, error: BaseException | None = None) -> None:
        if self.pending:
            self.pending = False
            self.error = error
            if (strand := strands.get(self.ident)) is not None:
                strand.waiter = None
                busy.add(strand)
            self._open()

    def go_real(self, left_s: float) -> None:
        self.real_end_s = real.monotonic() + left_s
        self._open()

    def _open(self) -> None:
        if self.gate.locked():
            self.gate.release()


lock = RLock()  # Reentrant, because a finalizer may notify or sleep at any allocation.
now_s = 0.0
busy: set[Strand] = set()
pools: dict[int, Pool] = {}
timers: list[tuple[float, int, Timer]] = []
holds = 0
"""Blocks of real I/O that are under way."""
flowed_s = 0.0
"""Real time spent waiting for the outside since the last jump."""
quiet_s = 0.0
"""Real time for which a hang has been suspected."""
awaiting: Literal["", "io", "others", "hang"] = ""
"""Why time stood still when last every thread waited."""
_order = itertools.count()


def on_grid(moment_s: float) -> float:
    return math.ceil(moment_s / STEP_S) * STEP_S if moment_s < 1e15 else moment_s


def schedule(deadline_s: float, timer: Timer) -> None:
    heapq.heappush(timers, (on_grid(deadline_s), next(_order), timer))


def take_timers(world: World) -> list[tuple[float, Timer]]:
    """Removes a run's timers, and returns the pending ones with the time that they had left."""
    taken = [(at_s - now_s, timer) for at_s, _, timer in timers if timer.world is world and timer.pending]
    timers[:] = [entry for entry in timers if entry[2].world is not world]
    heapq.heapify(timers)
    return taken


def enlist(ident: int, world: World) -> Strand:
    """Counts a thread as working for a run: as a guest, if it is new."""
    strand = strands.get(ident)
    if strand is None:
        thread = thread_of(ident)
        strand = strands[ident] = Strand("guest", thread.name if thread else str(ident), ident=ident)
        strand.native_id = (thread and thread.native_id) or 0
        busy.add(strand)
    if not world.closed:
        strand.worlds.add(world)
        world.strands.add(strand)
    return strand


def dismiss(strand: Strand) -> None:
    """Forgets a thread. The caller goes on to `advance`, unless it is itself busy."""
    if strands.get(strand.ident) is strand:
        del strands[strand.ident]
    busy.discard(strand)
    for world in strand.worlds:
        world.strands.discard(strand)
    strand.worlds.clear()
    strand.binding = None
    for joiner in strand.joiners:
        joiner.woken = joiner.pending
        joiner.fire()
    strand.joiners.clear()


def hand_work(ident: int, waiting_in: FrameType | None) -> None:
    """A thread from outside is being woken. If a run does it, time stands still until it waits again."""
    waker = bound()
    if waker is None or waker.world.ended:
        return
    strand = enlist(ident, waker.world)
    if probe.takes_from_queue(waiting_in):
        strand.binding = Binding(waker.world, waker.inside, serial=0)


def skip(world: World, duration_s: float) -> bool:
    """Lets time pass at once, if this thread is the only one at work and nothing else is due by then."""
    global now_s, flowed_s
    with lock:
        if len(busy) != 1 or holds or pools or strands.get(get_ident()) not in busy:
            return False
        end_s = on_grid(now_s + duration_s)
        if _next_deadline_s() <= end_s or world.jumps == outside.POLLING_JUMPS:
            return False
        for other in active:
            if end_s > other.limit_at_s or other.error is not None:
                return False
        now_s, flowed_s = end_s, 0.0
        world.jumps += 1
        world.spins = 0
        return True


def park(waiter: Waiter, timeout_s: float) -> bool:
    """Blocks this thread. True if it was woken, False if the time ran out."""
    world = waiter.world
    try:
        with lock:
            if waiter.pending:
                _register(waiter, timeout_s)
        if world.ended:
            world.close_if_done()
        while waiter.pending:
            left_s = waiter.real_end_s - real.monotonic()
            if left_s <= 0:
                break
            waiter.gate.acquire(True, left_s if left_s < TIMEOUT_MAX else -1)
    finally:
        with lock:
            waiter.fire()
            world.waiters.discard(waiter)
            waiter.frame = None
    if waiter.error is not None:
        raise world.raising(waiter.error)
    return waiter.woken


def _register(waiter: Waiter, timeout_s: float) -> None:
    world = waiter.world
    strand = strands.get(waiter.ident)
    if not waiter.inside and (strand is None or not strand.worlds):
        strand = enlist(waiter.ident, world)
    waiter.strand = strand
    waiter.timed = timeout_s != math.inf
    world.waiters.add(waiter)
    if strand is not None:
        strand.waiter = waiter
        strand.stalled = False
    if strand is not None and world.virtual and not waiter.inside:
        if waiter.timed:
            schedule(now_s + timeout_s, waiter)
        busy.discard(strand)
        advance()
    else:
        waiter.real_end_s = real.monotonic() + timeout_s
        if world.ended:
            world.wind_down(waiter)


def _next_deadline_s() -> float:
    while timers and not timers[0][2].pending:
        heapq.heappop(timers)
    return timers[0][0] if timers else math.inf


def _all_wait() -> bool:
    for strand in busy:
        if strand.holds_time and not (strand.stalled and probe.still_stalled(strand)):
            return False
    return not (pools and any(pool.about_to_work for pool in pools.values()))


def advance() -> None:
    """While every thread waits, fires the next timer, or reports a hang. The caller holds the lock.

    Timers that are due together fire one at a time, so that threads take their turns in a fixed order.
    """
    global now_s, flowed_s, quiet_s, awaiting
    awaiting = ""
    while _all_wait():
        worlds = [world for world in active if world.virtual]
        if not worlds:
            break
        if any(world.error is not None and world.raise_in_waits() for world in worlds):
            break
        if holds:
            awaiting = "io"
            break
        deadline_s = _next_deadline_s()
        timer = timers[0][2] if timers else None
        awaiting = outside.awaited(worlds, timer)
        if awaiting:
            break
        first = min(worlds, key=_limit_at_s) if len(worlds) > 1 else worlds[0]
        if timer is None or deadline_s > _limit_at_s(first):
            if not _report_hang(worlds, None if timer is None else first):
                awaiting = "hang"
                return
            continue
        heapq.heappop(timers)
        now_s, flowed_s = max(now_s, deadline_s), 0.0
        timer.world.jumps += 1
        timer.world.spins = 0
        timer.fire()
    quiet_s = 0.0


def _limit_at_s(world: World) -> float:
    return world.limit_at_s if world.error is None else math.inf


def _report_hang(worlds: list[World], overdue: World | None) -> bool:
    global now_s
    # One run at a time, the likeliest cause first: ending it may free the others.
    suspects = [world for world in reversed(worlds) if world.error is None]
    if not suspects:
        return False
    world = overdue or next((world for world in suspects if world.is_in_injected_wait), suspects[0])
    stalled = [strand for strand in busy if strand.holds_time]
    if quiet_s < outside.patience_s(world, stalled=stalled, has_deadline=overdue is not None):
        return False
    if overdue is not None:
        now_s = max(now_s, overdue.limit_at_s)
    world.stuck("no_deadline" if overdue is None else "virtual_limit")
    return world.error is not None


def flow(real_s: float) -> None:
    """While a run waits for something real, its timers fire when they really would."""
    global now_s, flowed_s
    flowed_s += real_s
    while (deadline_s := _next_deadline_s()) <= now_s + flowed_s:
        flowed_s -= max(0.0, deadline_s - now_s)
        now_s = max(now_s, deadline_s)
        heapq.heappop(timers)[2].fire()


def pass_time(real_s: float) -> None:
    """Moves the clock on although a thread is busy, because it is spinning until the clock does."""
    global now_s, flowed_s
    with lock:
        flowed_s = 0.0
        end_s = on_grid(now_s + real_s)
        flow(real_s)
        now_s, flowed_s = max(now_s, end_s), 0.0

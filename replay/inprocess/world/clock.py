"""The process's one virtual clock. It jumps to the next deadline when every thread of every run waits.

It knows threads as strands and deadlines as timers, and nothing of what was patched to tell it of them.
"""

from __future__ import annotations

import heapq
import itertools
import math
from _thread import get_ident
from threading import RLock
from typing import TYPE_CHECKING, Literal, Protocol

from replay.inprocess.world import outside, probe
from replay.inprocess.world.scope import Strand, active, strands, thread_of

if TYPE_CHECKING:
    from replay.inprocess.world.lifetime import World
    from replay.inprocess.world.pools import Pool

# Sums of such steps are exact in a float, so a run's arithmetic doesn't depend on when it started.
STEP_S = 2.0**-24


class Timer(Protocol):
    world: World

    @property
    def pending(self) -> bool: ...

    @property
    def is_sleep(self) -> bool:
        """False for a timeout, which something else is meant to forestall."""

    @property
    def is_injected(self) -> bool:
        """It is the harness that waits, as for a replayed call."""

    def fire(self) -> None: ...

    def go_real(self, left_s: float) -> None: ...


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
awaiting: Literal["", "io", "others", "outsider", "hang"] = ""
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


def skip(world: World, duration_s: float) -> bool:
    """Lets time pass at once, if this thread is the only one at work and nothing else is due by then."""
    global now_s, flowed_s
    with lock:
        if len(busy) != 1 or holds or strands.get(get_ident()) not in busy or _job_is_due():
            return False
        end_s = on_grid(now_s + duration_s)
        if _next_deadline_s() <= end_s or world.jumps == outside.POLLING_JUMPS:
            return False
        if outside.expects_outsider(world):
            return False
        for other in active:
            if end_s > other.limit_at_s or other.error is not None:
                return False
        now_s, flowed_s = end_s, 0.0
        world.jumps += 1
        world.spins = 0
        return True


def _next_deadline_s() -> float:
    while timers and not timers[0][2].pending:
        heapq.heappop(timers)
    return timers[0][0] if timers else math.inf


def _all_wait() -> bool:
    for strand in busy:
        if strand.holds_time and not (strand.stalled and probe.still_stalled(strand)):
            return False
    return not _job_is_due()


def _job_is_due() -> bool:
    for pool in pools.values():  # noqa: SIM110  (a generator costs more than a whole sleep)
        if pool.queued and pool.about_to_work:
            return True
    return False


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

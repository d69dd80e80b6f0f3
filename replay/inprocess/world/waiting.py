"""One thread's wait on the virtual clock, or on the real one where its run is live."""

from __future__ import annotations

import math
from _thread import TIMEOUT_MAX, allocate_lock, get_ident
from types import FrameType
from typing import Literal

from replay.inprocess.world import clock, probe, real
from replay.inprocess.world.scope import Binding, Strand, bound, strands

WaitKind = Literal["injected", "sleep", "wait", "loop"]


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

    @property
    def is_injected(self) -> bool:
        return self.kind == "injected"

    def release(self) -> None:
        with clock.lock:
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
                clock.busy.add(strand)
            self._open()

    def go_real(self, left_s: float) -> None:
        self.real_end_s = real.monotonic() + left_s
        self._open()

    def _open(self) -> None:
        if self.gate.locked():
            self.gate.release()


def park(waiter: Waiter, timeout_s: float) -> bool:
    """Blocks this thread. True if it was woken, False if the time ran out."""
    world = waiter.world
    try:
        with clock.lock:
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
        with clock.lock:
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
        strand = clock.enlist(waiter.ident, world)
    waiter.strand = strand
    waiter.timed = timeout_s != math.inf
    world.waiters.add(waiter)
    if strand is not None:
        strand.waiter = waiter
        strand.stalled = False
    if strand is not None and world.virtual and not waiter.inside:
        if waiter.timed:
            clock.schedule(clock.now_s + timeout_s, waiter)
        clock.busy.discard(strand)
        clock.advance()
    else:
        waiter.real_end_s = real.monotonic() + timeout_s
        if world.ended:
            world.wind_down(waiter)


def hand_work(ident: int, waiting_in: FrameType | None) -> None:
    """A thread from outside is being woken. If a run does it, time stands still until it waits again."""
    waker = bound()
    if waker is None or waker.world.ended:
        return
    strand = clock.enlist(ident, waker.world)
    if probe.takes_from_queue(waiting_in):
        strand.binding = Binding(waker.world, waker.inside, serial=0)
        strand.has_job = True

"""Ends each step of a replay in its recorded order. `order.py` says what a step is.

1. A step whose time has come waits until those before it have ended, and then until all threads wait again.
   So whatever the one before it set going has happened.
2. It waits no longer than until the time at which it ended in the recording. Those before it that have not
   come by then are no longer expected, so an order that can't be kept hangs nothing.
3. That wait stands for computing which came before the call. So the timeouts of the step's own thread or
   task, and of the one that started it, stand still meanwhile.
4. A task's step that took no time never waits. It may have had no `await`, and one would let in a race that
   the agent doesn't have.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import time
from collections.abc import Generator, Iterator

from replay.inprocess.world import loops, tasks
from replay.inprocess.world.clock import INSTANT_S, OnScheduled, Timer, clock
from replay.inprocess.world.scope import Binding, RunState

_ROUNDING_S = 1e-9
_SPIN_CPU_S = 0.5
_SLOWER = 5
"""While a step waits, others may compute for so many times as long as the recording took until then."""


class Step:
    """Whoever serves a call does its waiting through this. The wait that completes it keeps the order."""

    __slots__ = ("_began", "_began_s", "_left_s", "_lineage", "_name", "_run")

    def __init__(self, run: RunState, name: str, lineage: int, duration_s: float = 0.0) -> None:
        self._run, self._name, self._lineage = run, name, lineage
        self._began, self._began_s = run.order.tick, clock.now_s
        self._left_s: float | None = duration_s

    def sleep(self, duration_s: float) -> None:
        if duration_s:
            clock.sleep(self._run, duration_s, sys._getframe(1))
        if self.completes(duration_s):
            self.end()

    async def asleep(self, duration_s: float) -> None:
        if duration_s:
            await loops.sleep(self._run, duration_s)
        if self.completes(duration_s):
            await self.aend()

    def completes(self, duration_s: float) -> bool:
        """Counts a wait. True once: for the one that makes up the step's duration."""
        if self._left_s is None:
            return False
        self._left_s = None if self._left_s - duration_s <= _ROUNDING_S else self._left_s - duration_s
        return self._left_s is None

    @property
    def is_ordered(self) -> bool:
        return self._rank() is not None

    def end(self) -> None:
        if self.is_ordered:
            with contextlib.closing(self._waits()) as waits:
                for duration_s, on_scheduled in waits:
                    clock.sleep(self._run, duration_s, sys._getframe(1), on_scheduled)
        self.note()

    async def aend(self) -> None:
        rank = self._rank()
        is_early = rank is not None and not self._run.order.is_next(rank)
        if is_early and clock.now_s > self._began_s and loops.is_driven(tasks.running_loop()):
            with contextlib.closing(self._waits()) as waits:
                for duration_s, on_scheduled in waits:
                    await loops.sleep(self._run, duration_s, on_scheduled)
        self.note()

    def note(self) -> None:
        """It has ended, or a piece of it has come."""
        run = self._run
        if not run.order.is_noted:
            return
        with clock.lock:
            at_s = clock.elapsed_s(run)
            run.order.note(self._name, self._lineage, self._began, at_s)
            if (rank := self._rank()) is not None:
                run.order.passed(rank, at_s)

    def free(self, *, reordered: bool = False) -> None:
        """It ends when it will, and nothing waits for it. `reordered`: the fault's very aim is that."""
        with clock.lock:
            if reordered:
                self._run.order.loosen()
            if (rank := self._rank()) is not None:
                self._run.order.drop(rank)

    def _rank(self) -> int | None:
        return self._run.order.rank_of(self._name) if self._run.virtual else None

    def _waits(self) -> Generator[tuple[float, OnScheduled | None], None, None]:
        run, order = self._run, self._run.order
        if (rank := self._rank()) is None:
            return
        run.spin_limits[self] = time.process_time() + _SPIN_CPU_S + _SLOWER * order.due_s(rank)
        try:
            if order.is_next(rank):
                yield INSTANT_S, None
                return
            with self._timeouts_stopped():
                while not order.is_next(rank):
                    left_s = order.latest_s(rank) - clock.elapsed_s(run)
                    yield max(left_s, INSTANT_S), functools.partial(self._hold, rank)
                    with clock.lock:
                        if order.latest_s(rank) <= clock.elapsed_s(run):
                            order.give_up_before(rank)
        except BaseException:
            self.free()
            raise
        finally:
            with clock.lock:
                order.held.pop(rank, None)
                del run.spin_limits[self]

    def _hold(self, rank: int, timer: Timer) -> None:
        order = self._run.order
        order.held[rank] = wake = functools.partial(clock.hasten, timer)
        if order.is_next(rank):
            wake()

    @contextlib.contextmanager
    def _timeouts_stopped(self) -> Iterator[None]:
        parent = self._run.order.parent_of(self._lineage)
        with clock.lock:
            stopped = clock.stop_timeouts(self._run, {self._lineage, parent or self._lineage})
        try:
            yield
        finally:
            with clock.lock:
                clock.restart(stopped)


def of_other(binding: Binding, kind: str) -> Step | None:
    """A step that is no call, of the running thread."""
    run = binding.run
    if binding.inside or run.ended or not run.order.is_noted:
        return None
    lineage = run.lineage(binding)
    with clock.lock:
        name = run.order.name_other(kind, binding.lineage if kind == "job" else lineage)
    return None if name is None else Step(run, name, lineage)


def watch(run: RunState) -> None:
    """A thread that spins until a step has ended never waits, so the step would wait for ever."""
    with clock.lock:
        if run.spin_limits and time.process_time() > min(run.spin_limits.values()):
            run.order.abandon()
            clock.let_pass(2 * INSTANT_S)

"""One run's world, as its host uses it: entering it, waiting in it, stopping it and leaving it."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from threading import RLock, get_ident
from types import FrameType

from replay.inprocess.patcher import Patches
from replay.inprocess.world import (
    ending,
    entropy,
    force,
    install,
    loops,
    pools,
    real,
    tasks,
    timing,
    watchdog,
)
from replay.inprocess.world.clock import clock
from replay.inprocess.world.readings import ReadingLog, Readings
from replay.inprocess.world.scope import (
    Binding,
    Reason,
    RunState,
    Wait,
    active,
    bound,
    context_binding,
    placed,
    workers,
)
from replay.inprocess.world.steps import Step

_INSTANT_S = 1e-6
_SWALLOWED = 25
"""An error that had to be raised this often is being swallowed."""


@dataclass(frozen=True, slots=True)
class Stuck:
    reason: Reason
    frames: list[FrameType]
    """Of the run's threads and tasks, those in an injected wait first."""


class World(RunState):
    """The clock and entropy of one run, and the threads, jobs and tasks that work for it."""

    def __init__(
        self,
        owner: object,
        *,
        virtual: bool,
        start_s: float,
        readings: Readings,
        seed: int,
        virtual_limit_s: float,
        real_limit_s: float | None,
        on_stuck: Callable[[Stuck], BaseException | None],
        may_go_live: bool = True,
    ) -> None:
        super().__init__(owner, ReadingLog(readings, seed, start_s, live=not virtual), real_limit_s)
        self.order.is_noted = may_go_live or self.order.is_recorded
        self._virtual_limit_s = virtual_limit_s
        self._on_stuck = on_stuck
        self._until_ended, self._until_closed = Patches(), Patches()
        self._then: Callable[[], None] | None = None
        self._final_s: float | None = None
        self._raised = 0
        self.before_raising: Callable[[], None] | None = None
        """Called in each thread that is about to raise the error that the run was stopped with."""

    # Entering and leaving

    def enter(self) -> None:
        """Makes the rest of this context, and whatever it starts, belong to the run."""
        install.hold(self._until_closed, watched=self.real_limit_s is not None)
        outer, binding, task = bound(), Binding(self), tasks.current_task()
        self.parent = outer.run if outer is not None and not outer.run.ended else None
        with clock.lock:
            # The fuzzer's runs share their agent's rate limiters, so their time must not go back.
            clock.join(self, self._virtual_limit_s, carry_on=install.is_kept())
            if self.virtual:
                entropy.global_generator.lend(self)
                # The zone outlasts going live: a recording that is extended must keep to one zone.
                timing.move_to_zone(self, self._until_ended)
            else:
                entropy.drop_spare()
            self._root = root = clock.enlist(get_ident(), self)
            if root.kind == "borrowed":
                root.kind, root.name, root.binding = "root", f"thread {root.name!r}", None
            self._root_task, self._outer = task, (context_binding.get(), root.binding)
            if task is None:
                root.binding = binding
            else:
                self.tasks[task] = 0
                self.loops.add(task.get_loop())
            active.append(self)
            watchdog.start()
        context_binding.set(binding)

    def leave(self, then: Callable[[], None]) -> list[str]:
        """Ends the run, and names the jobs that won't finish. Calls `then` once they all have."""
        force.disarm(self)
        was_live = self.log.live
        with clock.lock:
            self._final_s = self.elapsed_s()
            self.ended = True
            active.remove(self)
            self._step_out()
            ending.end_waits(self)
            self._leave_the_clock()
            ending.end_tasks(self)
            self.log.finish(self._final_s, self.order.to_store() if was_live else [])
            if self.log.seeded is not None:
                entropy.keep_seed(self.log.seeded)
            self._until_ended.undo()
        try:
            return ending.wait_for_jobs(self, live=was_live)
        finally:
            self._then = then
            self.close_if_done()
            with clock.lock:
                if not self.closed:
                    watchdog.lingering.add(self)

    def _step_out(self) -> None:
        root, mine = self._root, context_binding.get()
        if mine is not None and mine.run is self:
            context_binding.set(self._outer[0])
        if root.binding is not None and root.binding.run is self:
            root.binding = self._outer[1]
        root.runs.discard(self)
        self.workers.discard(root)
        if root.kind == "root" and not root.runs:
            clock.dismiss(root)
        # A run that began outside a loop may end in a task, which must not be cancelled with the run's own.
        self.tasks.pop(self._root_task or tasks.current_task(), None)
        self._root_task, self._outer = None, (None, None)
        clock.release_parent(self)

    def close_if_done(self) -> None:
        if self._then is None:
            return
        with clock.lock:
            then = self._then
            if then is None or ending.unfinished(self):
                return
            self._then, self.closed = None, True
            watchdog.lingering.discard(self)
            self.loops.clear()
        force.disarm(self)
        try:
            then()
        finally:
            self._until_closed.undo()

    # Waiting

    def sleep(self, duration_s: float) -> None:
        """An injected wait, which may be for ever."""
        clock.sleep(self, duration_s, sys._getframe(1))

    async def asleep(self, duration_s: float) -> None:
        """As `sleep`, under asyncio or trio."""
        await loops.sleep(self, duration_s)

    def begin_call(self, site: str, duration_s: float) -> Step:
        """`duration_s`: the waits that serving it takes, in all."""
        if not self.order.is_noted:
            return Step(self, "", 0, math.inf)
        binding = bound()
        lineage = 0 if binding is None else self.lineage(binding)
        return Step(self, self.order.name_call(site, lineage), lineage, duration_s)

    def let_others_rest(self) -> None:
        """Returns once every other thread of the run waits."""
        if len(self.workers) > 1 or self.jobs:
            self.sleep(_INSTANT_S)

    def real_io(self) -> AbstractContextManager[None]:
        """While this block lasts time doesn't jump, and no wait is a hang."""
        return clock.real_io(self)

    # The engine's clock

    def elapsed_s(self) -> float:
        return round(clock.elapsed_s(self), 6) if self._final_s is None else self._final_s

    def real_time_s(self) -> float:
        return real.time()

    @property
    def clock_shifted(self) -> bool:
        return self.log.shifted

    def readings(self) -> Readings:
        return self.log.readings()

    def new_readings(self) -> Readings:
        return self.log.new_readings()

    def progress(self, new_site: bool) -> None:
        """A call was made. An outsider that makes one works for the run until it waits for work."""
        run: RunState | None = self
        while run is not None:
            run.idle_real_s = 0.0
            clock.note_call(run, new_site)
            run = run.parent
        worker = workers.get(get_ident())
        if worker is not None:
            worker.has_job = False
        if (worker is None or (worker.kind == "borrowed" and worker.binding is None)) and not self.ended:
            if bound() is None:
                self.log.meet_outsider()
            with clock.lock:
                worker = clock.enlist(get_ident(), self)
                if tasks.running_loop() is None:
                    worker.binding = Binding(self, serial=0)

    def mark_fault(self) -> None:
        self.log.faulted = True
        clock.note_fault(self)

    def go_live(self) -> None:
        """From now the clock and entropy are real."""
        with clock.lock:
            if self.virtual:
                self.real_limit_s = None  # A real model may take as long as it likes.
                self.log.live = True
                clock.hold_parent(self)
                self._leave_the_clock()

    def _leave_the_clock(self) -> None:
        if self.virtual:
            self.order.abandon()
            clock.leave(self)
            entropy.global_generator.take_back(self)
            clock.advance()

    # Stopping

    def stop(self, error: BaseException) -> None:
        """Makes the run's waits raise the error: those under way at once, later ones if they'd block."""
        with clock.lock:
            if self.error is None:
                self.error = error
                self.raise_in_waits()

    def raise_in_thread(self, ident: int, error: BaseException) -> None:
        """Ends the next wait of another thread. One that is blocked where the clock can't see is left."""
        self.let_others_rest()
        with clock.lock:
            if (worker := workers.get(ident)) is not None and worker.wait is not None:
                clock.wake(worker.wait, error)

    def go_on(self, error: BaseException) -> None:
        """Takes back `stop(error)`, once nothing is left that it was meant for."""
        with clock.lock:
            self.before_raising = None
            if self.error is error:
                self.error, self.stopped_real_s = None, 0.0
        self.progress(new_site=True)

    def stop_by_force(self, error: BaseException) -> None:
        self.stop(error)
        self.forced = True
        if not self.closed and get_ident() in workers:
            force.arm(self, error)

    def stuck(self, reason: Reason) -> None:
        with clock.lock:
            if self.error is not None or self.ended:
                return
            try:
                error = self._on_stuck(Stuck(reason, ending.frames_of(self)))
            except BaseException as raised:
                error = raised
            if error is not None:
                self.stop(error)

    def raise_in_waits(self) -> bool:
        return self.error is not None and ending.raise_in_waits(self, self.error)

    def wind_down(self, wait: Wait) -> None:
        ending.wind_down(self, wait)

    def raising(self, error: BaseException) -> BaseException:
        if self.before_raising is not None:
            self.before_raising()
            return error
        self._raised += 1
        if self._raised > _SWALLOWED + len(self.workers) + len(self.tasks) and not self.closed:
            force.arm(self, error)
        return error


@contextmanager
def inside() -> Iterator[None]:
    """Makes the calls, threads and jobs in this block part of one live tool call."""
    outer = placed()
    if outer is None:
        yield
        return
    before = context_binding.get()
    context_binding.set(Binding(outer.run, inside=True))
    try:
        with clock.real_io(outer.run):
            yield
    finally:
        # Not `reset`: a generator's block may end in another context than it began in.
        now = context_binding.get()
        if now is not None and now.inside:
            context_binding.set(before)


def _after_fork() -> None:
    """A forked child has none of the threads. Runs that it inherits go on in real time, and new ones work."""
    for run in active:
        run.real_limit_s, run.log.lock = None, RLock()
        for work in (run.workers, run.jobs, run.waits):
            work.clear()
    entropy.global_generator.replays.clear()
    clock.after_fork()
    install.after_fork()
    pools.after_fork()
    watchdog.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

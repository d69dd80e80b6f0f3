"""One run's world: its time, its waits, and how it is stopped."""

from __future__ import annotations

import math
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import get_ident
from types import FrameType
from typing import TYPE_CHECKING, Any, Literal

from replay.inprocess.world import clock, ending, force, install, outside, real, tasks, trios
from replay.inprocess.world.scope import Binding, Scope, Strand, bound, strands
from replay.inprocess.world.stay import Stay
from replay.inprocess.world.tape import Readings as Readings
from replay.inprocess.world.tape import Tape
from replay.inprocess.world.tasks import Loop, Task
from replay.inprocess.world.waiting import Waiter, park

if TYPE_CHECKING:
    from replay.inprocess.world.pools import Job

Reason = Literal["no_deadline", "virtual_limit", "watchdog"]

_SWALLOWED = 25
"""An error that had to be raised this often is being swallowed."""
_NUDGE = 100
"""Some code, such as `as_completed`, waits until its deadline and then spins until the clock is past it."""
_SPINS = 2000
"""So many looks at the clock, or yields, with no wait and no call between them, are a busy wait."""


@dataclass(frozen=True, slots=True)
class Stuck:
    reason: Reason
    frames: list[FrameType]
    """Of the run's threads and tasks, those in an injected wait first."""


class World:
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
    ) -> None:
        self.owner = owner
        self.scopes = (Scope(owner, False), Scope(owner, True))
        self.virtual = virtual
        self.real_limit_s = real_limit_s
        self.tape = Tape(readings, seed, start_s, live=not virtual)
        self.strands: set[Strand] = set()
        self.waiters: set[Waiter] = set()
        self.jobs: set[Job] = set()
        self.loops: set[Loop] = set()
        self.tasks: dict[Task, int] = {}
        """With the lane of each."""
        self.injected: dict[Any, Task] = {}
        """The futures of injected waits, with the task that awaits each."""
        self.error: BaseException | None = None
        self.ending: BaseException | None = None
        self.ended = self.closed = self.forced = False
        self.limit_at_s = math.inf
        self.grace_s = outside.GRACE_S
        self.outsider_wait_s = self.tape.lasted_s + outside.GRACE_S
        """The real time that sleeps may still take, for a call that is due from a thread of no run."""
        self.interrupted: list[str] = []
        """Threads from before the run that it left in the middle of its work."""
        self.idle_real_s = self.stopped_real_s = 0.0
        self.jumps = self.spins = 0
        self.virtual_limit_s = virtual_limit_s
        self._on_stuck = on_stuck
        self.began_s: float | None = None
        self.final_s: float | None = None
        self.skew_s = self._spun_at_s = 0.0
        self._raised = self._holds = 0
        self._lanes: dict[tuple[int, str], int] = {}
        self.stay = Stay(self)

    def enter(self) -> None:
        """Makes the rest of this context, and whatever it starts, belong to the run."""
        self.stay.enter()

    def leave(self, then: Callable[[], None]) -> list[str]:
        """Ends the run, and names the jobs that won't finish. Calls `then` once they all have."""
        return self.stay.leave(then)

    def close_if_done(self) -> None:
        self.stay.close_if_done()

    def monotonic_s(self, inside: bool = False) -> float:
        return clock.now_s if self.virtual and not inside else real.monotonic() + self.skew_s

    def exact_elapsed_s(self) -> float:
        return 0.0 if self.began_s is None else self.monotonic_s() - self.began_s

    def elapsed_s(self) -> float:
        return round(self.exact_elapsed_s(), 6) if self.final_s is None else self.final_s

    def real_time_s(self) -> float:
        return real.time()

    def sleep(self, duration_s: float) -> None:
        """An injected wait, which may be for ever."""
        self.refuse_if_over()
        if duration_s > 0 and not (self.virtual and clock.skip(self, duration_s)):
            park(Waiter(Binding(self, serial=0), "injected", sys._getframe(1)), duration_s)

    async def asleep(self, duration_s: float) -> None:
        """As `sleep`, under asyncio or trio."""
        self.refuse_if_over()
        if duration_s <= 0:
            return None
        loop: Loop = tasks.running_loop()
        if loop is None:
            return await trios.sleep(self, duration_s)
        alone = self.virtual and not getattr(loop, "_ready", True) and not tasks.watches_files(loop)
        if not (alone and clock.skip(self, duration_s)):
            from replay.inprocess.world import loops

            await loops.sleep(self, duration_s)
        return None

    def refuse_if_over(self) -> None:
        if (error := self.error or self.ending) is not None:
            raise self.raising(error)

    def progress(self, new_site: bool) -> None:
        """A call was made. A thread from outside that makes one works for the run until it waits for work."""
        world: World | None = self
        while world is not None:
            world.idle_real_s = 0.0
            world.jumps = world.spins = 0
            if new_site and world.virtual:
                world.limit_at_s = clock.now_s + world.virtual_limit_s
            world = world.stay.parent
        strand = strands.get(get_ident())
        if strand is not None:
            strand.has_job = False
        if (strand is None or (strand.kind == "guest" and strand.binding is None)) and not self.ended:
            if bound() is None:
                self.tape.meet_outsider()
            with clock.lock:
                strand = clock.enlist(get_ident(), self)
                if tasks.running_loop() is None:
                    strand.binding = Binding(self, serial=0)

    def spin(self) -> None:
        """Code that waits by spinning never lets the clock jump, so for it time passes as it really does."""
        self.spins += 1
        if self.spins >= _SPINS and self.virtual:
            at_s = real.monotonic()
            if self.spins > _SPINS:
                clock.pass_time(min(at_s - self._spun_at_s, 0.001))
            self._spun_at_s = at_s
        elif self.spins == _NUDGE and self.virtual:
            clock.pass_time(clock.STEP_S)

    @contextmanager
    def real_io(self) -> Iterator[None]:
        """While this block lasts time doesn't jump, and no wait is a hang."""
        if not self.virtual:
            yield
            return
        with clock.lock:
            clock.holds += 1
            self._holds += 1
        behind_s = real.monotonic() - clock.now_s
        try:
            yield
        finally:
            with clock.lock:
                if self.virtual:
                    clock.holds -= 1
                    self._holds -= 1
                    if not self._holds:
                        self.tape.pass_unseen(max(0.0, real.monotonic() - clock.now_s - behind_s))
                    clock.advance()

    def go_live(self) -> None:
        """From now the clock and entropy are real. Timers keep the time that they had left."""
        with clock.lock:
            if self.virtual:
                self.real_limit_s = None  # A real model may take as long as it likes.
                self.tape.live = True
                self.stay.hold_parent()
                self.leave_the_clock()

    def leave_the_clock(self) -> None:
        if not self.virtual:
            return
        self.skew_s = clock.now_s - real.monotonic()
        self.virtual, self.limit_at_s = False, math.inf
        clock.holds -= self._holds
        for left_s, timer in clock.take_timers(self) if clock.timers else ():
            timer.go_real(left_s)
        install.end_replay(self)
        clock.advance()

    def mark_fault(self) -> None:
        self.tape.faulted = True
        self.outsider_wait_s = min(self.outsider_wait_s, outside.OUTSIDER_AFTER_FAULT_S)
        self.grace_s = min(self.grace_s, outside.GRACE_AFTER_FAULT_S)

    def stop(self, error: BaseException) -> None:
        """Makes the run's waits raise the error: those under way at once, later ones if they'd block."""
        with clock.lock:
            if self.error is None:
                self.error = error
                self.raise_in_waits()

    def stop_by_force(self, error: BaseException) -> None:
        self.stop(error)
        self.forced = True
        if not self.closed and get_ident() in strands:
            force.arm(self, error)

    def raise_in_waits(self) -> bool:
        return self.error is not None and ending.raise_in_waits(self, self.error)

    def wind_down(self, waiter: Waiter) -> None:
        ending.wind_down(self, waiter)

    def raising(self, error: BaseException) -> BaseException:
        """Called in the thread that is about to raise the error."""
        self._raised += 1
        if self._raised > _SWALLOWED + len(self.strands) + len(self.tasks) and not self.closed:
            force.arm(self, error)
        return error

    def stuck(self, reason: Reason) -> None:
        """Stops the run, unless its owner gives no error: then the wait goes on, and it is asked again."""
        with clock.lock:
            if self.error is not None or self.ended:
                return
            try:
                error = self._on_stuck(Stuck(reason, ending.frames_of(self)))
            except BaseException as raised:
                error = raised
            if error is not None:
                self.stop(error)

    @property
    def is_in_injected_wait(self) -> bool:
        return bool(self.injected) or any(w.kind == "injected" and w.pending for w in self.waiters)

    def lane(self, binding: Binding) -> int:
        return self.tasks.get(tasks.current_task(), binding.lane) if self.tasks else binding.lane

    def new_lane(self, parent: Binding, work: str) -> int:
        """Counts by kind of work, because an HTTP client starts tasks and jobs only when it is live."""
        key = (self.lane(parent), work)
        count = self._lanes[key] = self._lanes.get(key, 0) + 1
        return zlib.crc32(f"{work}{count}".encode(errors="replace"), key[0])

    def add_task(self, task: Task, parent: Binding, work: str) -> None:
        self.tasks[task] = self.new_lane(parent, work)
        task.add_done_callback(self._task_done)
        if task.get_loop() not in self.loops:
            with clock.lock:
                self.loops.add(task.get_loop())

    def _task_done(self, task: Task) -> None:
        self.tasks.pop(task, None)
        if self.error is not None or self.ended:
            tasks.silence(task)
            self.close_if_done()

    def readings(self) -> Readings:
        return self.tape.readings()

    def new_readings(self) -> Readings:
        return self.tape.new_readings()

    @property
    def clock_shifted(self) -> bool:
        return self.tape.shifted

"""The process's one virtual clock. It jumps to the next deadline when every thread of every run waits.

States. Nothing outside this file changes them. (`scope.py` says what a worker and an injected wait are.)

    A run is      virtual    on this clock: from `join`, if it replays
                  real       on the machine's: if it is live from the start, and after `leave`. It stays so
    A worker is   busy       from `enlist` or `employ`, and after `wake`
                  waiting    in `park`, or at `rest` in an event loop
                  stalled    busy, but seen by `tick` to be blocked on a lock. That counts as waiting
    Time          stands     while a worker of a virtual run is busy, or a pool is about to begin a job
                  jumps      when all wait, to the next timer
                  flows      as fast as real time, when all wait but something outside the runs is awaited:
                      "io"        a socket, a subprocess, a tool's live body, or a live run inside a replay
                      "outsider"  a thread of no run, which made a call in the recording and has yet to
                      "others"    any thread at work, if the next timer is a timeout that it might forestall
                  is stuck   "hang": all wait, and no timer is due within the run's limit

Rules.

1. Time never goes back while a run is on the clock, and computing takes none.
2. Timers fire one at a time, by deadline and then by age. The next fires only when all wait again, so threads
   take their turns in a fixed order.
3. Whoever ends a wait marks its thread busy before letting go of `lock`. So time can't jump between a thread
   being woken and its running.
4. Whoever makes the last worker wait, or dismisses it, calls `advance`. No thread exists to drive the clock:
   the watchdog's `tick` only adds what takes real time to see.
5. A run that is stuck is told so, and decides what that means.

The clock knows nothing of what was patched to tell it of threads and timers. A method that does not take
`lock` itself is called with it held.
"""

from __future__ import annotations

import heapq
import itertools
import math
import sys
import threading
from _thread import TIMEOUT_MAX, get_ident
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Literal, Protocol

from replay.inprocess.world import outside, real, tasks
from replay.inprocess.world.probe import Probe
from replay.inprocess.world.scope import Binding, RunState, Wait, Worker, active, workers

INSTANT_S = 2.0**-24
"""The shortest time. Sums of it are exact, so a run's arithmetic doesn't depend on when it started."""
_POLLING_JUMPS = 50
"""So many sleeps with no call between them look like polling for another thread's work."""
_GRACE_AFTER_FAULT_S = 0.03
"""After a fault a timeout is most likely back-off, and the fuzzer meets thousands of them."""
_OUTSIDER_AFTER_FAULT_S = 5.0
"""After a fault, the call that is due from an outsider may never come."""
_NUDGE = 100
"""Some code, such as `as_completed`, waits until its deadline and then spins until the clock is past it."""
_SPINS = 2000
"""So many looks at the clock, or yields, with no wait and no call between them, are a busy wait."""

Awaited = Literal["", "io", "others", "outsider", "hang"]


class Timer(Protocol):
    run: RunState
    lineage: int
    """Of the code that set it."""

    @property
    def pending(self) -> bool: ...

    @property
    def is_sleep(self) -> bool:
        """False for a timeout, which something else is meant to forestall."""

    @property
    def is_injected(self) -> bool: ...

    def fire(self) -> None: ...

    def go_real(self, left_s: float) -> None:
        """Its run leaves the clock, so it must fire by itself after this much real time."""


_Entry = tuple[float, int, Timer]
"""A deadline, an age that settles ties, and the timer."""
OnScheduled = Callable[[Timer], None]
"""Is given a wait's timer, under the lock, before time can jump to it."""


class Pool(Protocol):
    @property
    def about_to_work(self) -> bool:
        """One of its threads will take a job before anything tells the clock of it."""


@dataclass(slots=True)
class _Account:
    """What the clock keeps of a run while that is virtual."""

    limit_s: float
    """The time that it may take to reach a new site."""
    limit_at_s: float
    outsider_wait_s: float
    """The real time that it may still spend awaiting an "outsider"."""
    grace_s: float = outside.SOON_S
    """The same for "others"."""
    holds: int = 0
    """Its blocks of real I/O that are under way."""
    jumps: int = 0
    """Since its last call."""
    spins: int = 0
    """Since its last call or jump."""
    spun_at_s: float = 0.0
    timeouts: dict[int, list[_Entry]] = field(default_factory=dict)
    """By lineage, if the run has an order to keep."""


class Clock:
    def __init__(self) -> None:
        self.lock = threading.RLock()  # Reentrant, because a finalizer may notify or sleep at any allocation.
        self._now_s = 0.0
        self._accounts: dict[RunState, _Account] = {}
        """Of the virtual runs, oldest first."""
        self._busy: set[Worker] = set()
        self._pools: set[Pool] = set()
        self._timers: list[_Entry] = []
        self._stopped: set[int] = set()
        """The ages of the entries in that heap whose timers have been taken off the clock."""
        self._ages = itertools.count()
        self._holds = 0
        """All real I/O that is under way."""
        self._nested: set[RunState] = set()
        """Live runs inside a replay, to which each is real I/O."""
        self._awaited: Awaited = ""
        """Why time did not jump when last all waited."""
        self._flowed_s = 0.0
        """Real time that has flowed since the last timer fired."""
        self._quiet_s = 0.0
        """Real time for which a hang has been suspected."""

    # Reading it

    @property
    def now_s(self) -> float:
        return self._now_s

    @property
    def has_timers(self) -> bool:
        return bool(self._timers)

    def monotonic_s(self, run: RunState, inside: bool = False) -> float:
        return self._now_s if run.virtual and not inside else real.monotonic() + run.skew_s

    def elapsed_s(self, run: RunState) -> float:
        return 0.0 if run.began_s is None else self.monotonic_s(run) - run.began_s

    def is_busy(self, worker: Worker) -> bool:
        return worker in self._busy

    # Runs

    def join(self, run: RunState, limit_s: float, *, carry_on: bool) -> None:
        """With `carry_on`, it begins no earlier than the last run ended. Else at the machine's time."""
        if run.virtual:
            if not self._accounts:
                self._now_s = _on_grid(max(self._now_s if carry_on else 0.0, real.monotonic()))
                self._flowed_s = 0.0
            self._accounts[run] = _Account(limit_s, self._now_s + limit_s, run.log.lasted_s + outside.SOON_S)
        else:
            self.hold_parent(run)
        run.began_s = self.monotonic_s(run)

    def leave(self, run: RunState) -> None:
        """A virtual run goes on in real time. Its timers keep the time that they had left."""
        self._holds -= self._accounts.pop(run).holds
        run.skew_s, run.virtual = self._now_s - real.monotonic(), False
        self.restart(self.drop_timers(run))

    def hold_parent(self, run: RunState) -> None:
        if run.parent is not None and run.parent.virtual:
            self._nested.add(run)
            self._holds += 1

    def release_parent(self, run: RunState) -> None:
        if run in self._nested:
            self._nested.remove(run)
            self._holds -= 1

    def note_call(self, run: RunState, new_site: bool) -> None:
        """Needs no lock."""
        if account := self._accounts.get(run):
            account.jumps = account.spins = 0
            if new_site:
                account.limit_at_s = self._now_s + account.limit_s

    def note_fault(self, run: RunState) -> None:
        """Needs no lock."""
        if account := self._accounts.get(run):
            account.outsider_wait_s = min(account.outsider_wait_s, _OUTSIDER_AFTER_FAULT_S)
            account.grace_s = min(account.grace_s, _GRACE_AFTER_FAULT_S)

    @contextmanager
    def real_io(self, run: RunState) -> Iterator[None]:
        """While this block lasts time doesn't jump, and no wait is a hang."""
        with self.lock:
            if account := self._accounts.get(run):
                self._holds += 1
                account.holds += 1
        behind_s = real.monotonic() - self._now_s
        try:
            yield
        finally:
            with self.lock:
                if account and run.virtual:
                    self._holds -= 1
                    account.holds -= 1
                    if not account.holds:
                        run.log.pass_unseen(max(0.0, real.monotonic() - self._now_s - behind_s))
                    self.advance()

    # Workers

    def enlist(self, ident: int, run: RunState) -> Worker:
        """Counts a running thread as working for a run: as a borrowed one, if it is new."""
        worker = workers.get(ident)
        if worker is None:
            # Not `current_thread`, which would register a dummy for a thread that Python didn't start.
            thread = threading._active.get(ident)  # type: ignore[attr-defined]
            probe = Probe(ident, (thread and thread.native_id) or 0)
            worker = workers[ident] = Worker("borrowed", thread.name if thread else str(ident), probe=probe)
            self._busy.add(worker)
        if not run.closed:
            worker.runs.add(run)
            run.workers.add(worker)
        return worker

    def employ(self, worker: Worker, run: RunState) -> None:
        """Counts a new thread or job as busy for a run, even before it has started."""
        self._busy.add(worker)
        if not run.closed:
            worker.runs.add(run)
            run.workers.add(worker)

    def dismiss(self, worker: Worker) -> None:
        """Forgets a worker. The caller goes on to `advance`, unless it is itself busy."""
        if workers.get(worker.ident) is worker:
            del workers[worker.ident]
        self._busy.discard(worker)
        for run in worker.runs:
            run.workers.discard(worker)
        worker.runs.clear()
        worker.binding = None
        for joiner in worker.joiners:
            self.wake(joiner, woken=True)
        worker.joiners.clear()

    def watch_pool(self, pool: Pool) -> None:
        self._pools.add(pool)

    def forget_pool(self, pool: Pool) -> None:
        self._pools.discard(pool)

    # Waiting

    def schedule(self, deadline_s: float, timer: Timer) -> None:
        heapq.heappush(self._timers, entry := (_on_grid(deadline_s), next(self._ages), timer))
        if timer.run.order.is_recorded and not timer.is_sleep:
            timeouts = self._accounts[timer.run].timeouts.setdefault(timer.lineage, [])
            while timeouts and not timeouts[-1][2].pending:
                timeouts.pop()
            timeouts.append(entry)

    def hasten(self, timer: Timer) -> None:
        """Makes it due in an instant."""
        if timer.run.virtual:
            self.schedule(self._now_s + INSTANT_S, timer)

    def stop_timeouts(self, run: RunState, lineages: Iterable[int]) -> dict[Timer, float]:
        """Takes them off the clock, each with the time that it has left, until `restart`."""
        timeouts = self._accounts[run].timeouts if run.virtual else {}
        entries = sorted(
            entry for lineage in lineages for entry in timeouts.pop(lineage, ()) if entry[2].pending
        )
        self._stopped.update(age for _, age, _ in entries)
        return {timer: at_s - self._now_s for at_s, _, timer in entries}

    def restart(self, timers: dict[Timer, float]) -> None:
        for timer, left_s in timers.items():
            if timer.run.virtual:
                self.schedule(self._now_s + left_s, timer)
            elif timer.pending:
                timer.go_real(left_s)

    def drop_timers(self, run: RunState) -> dict[Timer, float]:
        """Returns them, each with the time that it had left."""
        own = sorted(entry for entry in self._timers if entry[2].run is run)
        self._timers[:] = [entry for entry in self._timers if entry[2].run is not run]
        heapq.heapify(self._timers)
        if account := self._accounts.get(run):
            account.timeouts.clear()
        # One that was hastened is there twice, and the earlier counts.
        left = {timer: at_s - self._now_s for at_s, age, timer in reversed(own) if age not in self._stopped}
        self._stopped.difference_update(age for _, age, _ in own)
        return dict(reversed(left.items()))

    def sleep(
        self, run: RunState, duration_s: float, caller: FrameType, on_scheduled: OnScheduled | None = None
    ) -> None:
        """An injected wait of this thread, which may be for ever."""
        run.refuse_if_over()
        if duration_s > 0 and (on_scheduled or not self.skip(run, duration_s)):
            self.park(Wait(Binding(run, serial=0), "injected", caller), duration_s, on_scheduled)

    def skip(self, run: RunState, duration_s: float) -> bool:
        """Lets time pass at once, if this thread is the only one at work and nothing else is due by then."""
        with self.lock:
            account, busy = self._accounts.get(run), self._busy
            if account is None or len(busy) != 1 or self._holds or workers.get(get_ident()) not in busy:
                return False
            end_s = _on_grid(self._now_s + duration_s)
            if self._job_is_due() or self._next_deadline_s() <= end_s or account.jumps == _POLLING_JUMPS:
                return False
            if self._expects_outsider(run):
                return False
            for other in active:
                if other.error is not None or end_s > self._limit_at_s(other):
                    return False
            self._jump(end_s, account)
            return True

    def park(self, wait: Wait, timeout_s: float, on_scheduled: OnScheduled | None = None) -> bool:
        """Blocks this thread. True if it was woken, False if the time ran out."""
        run = wait.run
        try:
            with self.lock:
                if wait.pending:
                    self._begin(wait, timeout_s, on_scheduled)
            if run.ended:
                run.close_if_done()
            while wait.pending:
                left_s = wait.real_end_s - real.monotonic()
                if left_s <= 0:
                    break
                wait.gate.acquire(True, left_s if left_s < TIMEOUT_MAX else -1)
        finally:
            with self.lock:
                self.wake(wait)
                run.waits.discard(wait)
                wait.frame = None
        if wait.error is not None:
            raise run.raising(wait.error)
        return wait.woken

    def _begin(self, wait: Wait, timeout_s: float, on_scheduled: OnScheduled | None) -> None:
        run, worker = wait.run, workers.get(wait.ident)
        if not wait.inside and (worker is None or not worker.runs):
            worker = self.enlist(wait.ident, run)
        wait.timed = timeout_s != math.inf
        run.waits.add(wait)
        if worker is not None and run.virtual and not wait.inside:
            if wait.timed:
                self.schedule(self._now_s + timeout_s, alarm := _Alarm(wait))
                if on_scheduled:
                    on_scheduled(alarm)
            self.rest(worker, wait)
            return
        if worker is not None:
            wait.worker, worker.wait, worker.probe.stalled = worker, wait, False
        wait.real_end_s = real.monotonic() + timeout_s
        if run.ended:
            run.wind_down(wait)

    def rest(self, worker: Worker, wait: Wait) -> None:
        """The worker waits from now. It blocks by its own means, until the wait is no longer pending."""
        wait.worker, worker.wait, worker.probe.stalled = worker, wait, False
        self._busy.discard(worker)
        self.advance()

    def wake(self, wait: Wait, error: BaseException | None = None, *, woken: bool = False) -> None:
        """Ends a wait, if it is pending: with an error, because it was `woken`, or as if its time were up."""
        if wait.pending:
            wait.pending, wait.error, wait.woken = False, error, woken
            if (worker := workers.get(wait.ident)) is not None:
                worker.wait = None
                self._busy.add(worker)
            _open(wait)

    # Jumping

    def advance(self) -> None:
        """While every thread waits, fires the next timer, or reports a hang."""
        self._awaited = ""
        while self._accounts and self._all_wait():
            runs = list(self._accounts)
            if any(run.error is not None and run.raise_in_waits() for run in runs):
                break
            deadline_s = self._next_deadline_s()
            timer = self._timers[0][2] if self._timers else None
            self._awaited = "io" if self._holds else self._awaited_outside(runs, timer)
            if self._awaited:
                break
            first = min(runs, key=self._limit_at_s) if len(runs) > 1 else runs[0]
            if timer is None or deadline_s > self._limit_at_s(first):
                if not self._report_hang(runs, None if timer is None else first):
                    self._awaited = "hang"
                    return
                continue
            heapq.heappop(self._timers)
            self._jump(deadline_s, self._accounts[timer.run])
            timer.fire()
        self._quiet_s = 0.0

    def _jump(self, to_s: float, account: _Account) -> None:
        self._now_s, self._flowed_s = max(self._now_s, to_s), 0.0
        account.jumps += 1
        account.spins = 0

    def _all_wait(self) -> bool:
        for worker in self._busy:
            if worker.holds_time and not (worker.probe.stalled and worker.probe.still_stalled()):
                return False
        return not self._job_is_due()

    def _job_is_due(self) -> bool:
        for pool in self._pools:  # noqa: SIM110  (a generator costs more than a whole sleep)
            if pool.about_to_work:
                return True
        return False

    def _next_deadline_s(self) -> float:
        timers = self._timers
        while timers and (not timers[0][2].pending or timers[0][1] in self._stopped):
            self._stopped.discard(heapq.heappop(timers)[1])
        return timers[0][0] if timers else math.inf

    def _limit_at_s(self, run: RunState) -> float:
        account = self._accounts.get(run)
        return account.limit_at_s if account and run.error is None else math.inf

    def _awaited_outside(self, runs: list[RunState], timer: Timer | None) -> Awaited:
        """What must be given real time before this timer fires, if anything."""
        if timer is not None and not timer.is_injected and self._expects_outsider(timer.run):
            return "outsider"
        doubtful = timer is None or not timer.is_sleep or self._accounts[timer.run].jumps == _POLLING_JUMPS
        doubtful = doubtful and not any(run.is_in_injected_wait for run in runs)
        if any(tasks.await_io(run.loops, run.tasks, background_too=doubtful) for run in runs if run.loops):
            return "io"
        if doubtful and timer is not None and self._accounts[timer.run].grace_s > 0:
            return "others" if outside.others_at_work(timer.run) else ""
        return ""

    def _expects_outsider(self, run: RunState) -> bool:
        """An outsider keeps real time, so the run's sleeps must wait for its call."""
        is_due = run.log.outsiders_due > 0 and self._accounts[run].outsider_wait_s > 0
        return is_due and bool(outside.outsiders(run))

    # Being stuck

    def _report_hang(self, runs: list[RunState], overdue: RunState | None) -> bool:
        """False if it is too early to tell, or the run goes on waiting."""
        # One run at a time, the likeliest cause first: ending it may free the others.
        suspects = [run for run in reversed(runs) if run.error is None]
        if not suspects:
            return False
        run = overdue or next((run for run in suspects if run.is_in_injected_wait), suspects[0])
        if self._quiet_s < self._patience_s(run, has_deadline=overdue is not None):
            return False
        if overdue is not None:
            self._now_s = max(self._now_s, self._accounts[overdue].limit_at_s)
        run.stuck("no_deadline" if overdue is None else "virtual_limit")
        return run.error is not None

    def _patience_s(self, run: RunState, *, has_deadline: bool) -> float:
        """For how long, in real time, everything must go on waiting before that is called a hang."""
        stalled = [worker for worker in self._busy if worker.holds_time]
        if run.is_in_injected_wait and not any(worker.probe.may_time_out() for worker in stalled):
            return 0.25 if stalled else 0.0
        if stalled:
            return math.inf  # What it is blocked on is unknown, so this is for the watchdog.
        if has_deadline:
            return 0.0
        if any(not other.virtual for other in active):
            return math.inf
        if outside.others_at_work(run):
            return 3.0
        return 0.0 if outside.is_alone(run) else 0.5

    # Flowing

    def tick(self, passed_s: float) -> None:
        """So much real time has passed. Looks for stalled workers, and lets time flow where it should."""
        with self.lock:
            if not self._accounts or (not self._timers and self._busy.issuperset(workers.values())):
                return  # Nobody waits, so there is nothing to decide.
            frames = sys._current_frames()
            states = {self._look_at(worker, frames) for worker in tuple(self._busy) if worker.holds_time}
            if self._awaited == "hang":
                self._quiet_s += passed_s
            for account in self._accounts.values():
                if self._awaited == "others":
                    account.grace_s -= passed_s
                elif self._awaited == "outsider":
                    account.outsider_wait_s -= passed_s
            awaits_outside = self._awaited in ("io", "others", "outsider") or "io" in states
            if self._holds or (awaits_outside and "working" not in states):
                self._flow(passed_s)
            self.advance()

    def _look_at(self, worker: Worker, frames: dict[int, FrameType]) -> str:
        frame, is_borrowed = frames.get(worker.ident), worker.kind == "borrowed"
        if frame is None:
            if worker.ident and is_borrowed:
                self.dismiss(worker)
            return "working"
        state = worker.observe(frame)
        # A borrowed thread's own I/O, such as a server's wait for a request, is none of the run's business.
        worker.probe.stalled = state == "lock" or (state == "io" and is_borrowed and worker.binding is None)
        return "lock" if worker.probe.stalled else state

    def _flow(self, real_s: float) -> None:
        """Timers fire when they really would."""
        self._flowed_s += real_s
        while (deadline_s := self._next_deadline_s()) <= self._now_s + self._flowed_s:
            self._flowed_s -= max(0.0, deadline_s - self._now_s)
            self._now_s = max(self._now_s, deadline_s)
            heapq.heappop(self._timers)[2].fire()

    def spin(self, run: RunState) -> None:
        """Code that waits by spinning never lets the clock jump, so for it time passes as it really does."""
        if (account := self._accounts.get(run)) is None:
            return
        account.spins += 1
        if account.spins >= _SPINS:
            at_s = real.monotonic()
            if account.spins > _SPINS:
                self.let_pass(min(at_s - account.spun_at_s, 0.001))
            account.spun_at_s = at_s
        elif account.spins == _NUDGE:
            self.let_pass(INSTANT_S)

    def let_pass(self, real_s: float) -> None:
        """Moves time on although a thread is busy."""
        with self.lock:
            self._flowed_s = 0.0
            end_s = _on_grid(self._now_s + real_s)
            self._flow(real_s)
            self._now_s, self._flowed_s = max(self._now_s, end_s), 0.0

    def after_fork(self) -> None:
        """A forked child has none of the threads. The runs that it inherits go on in real time."""
        self.lock._at_fork_reinit()  # type: ignore[attr-defined]
        for run in self._accounts:
            run.skew_s, run.virtual = self._now_s - real.monotonic(), False
        self._holds = 0
        for group in (self._accounts, self._busy, self._pools, self._timers, self._nested, workers):
            group.clear()


class _Alarm:
    """The timer of a thread's wait."""

    __slots__ = ("is_injected", "is_sleep", "lineage", "run", "wait")

    def __init__(self, wait: Wait) -> None:
        self.wait, self.run, self.lineage = wait, wait.run, wait.lineage
        self.is_sleep, self.is_injected = wait.kind != "wait", wait.kind == "injected"

    @property
    def pending(self) -> bool:
        return self.wait.pending

    def fire(self) -> None:
        clock.wake(self.wait)

    def go_real(self, left_s: float) -> None:
        self.wait.real_end_s = real.monotonic() + left_s
        _open(self.wait)


def _open(wait: Wait) -> None:
    if wait.gate.locked():
        wait.gate.release()


def _on_grid(moment_s: float) -> float:
    return math.ceil(moment_s / INSTANT_S) * INSTANT_S if moment_s < 1e15 else moment_s


clock = Clock()

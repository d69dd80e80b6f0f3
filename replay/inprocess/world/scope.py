"""Which run the running code belongs to, by its context and by its thread, and all that works for a run.

- A *binding* ties a context or a thread to a run.
- A *worker* is a thread, for as long as it works for a run. A *job* is one function given to a thread pool.
- An *outsider* is a thread that works for no run.
- A *lineage* names a thread, job or task by who started it, so it is the same in whatever order they run.
- An *injected* wait is the harness's own: for a replayed call to end, or for a fault's delay.
"""

from __future__ import annotations

import itertools
import math
import zlib
from _thread import allocate_lock, get_ident, get_native_id
from abc import ABC, abstractmethod
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Literal

from replay.code.frames import passes_through
from replay.inprocess.world import tasks
from replay.inprocess.world.order import Order
from replay.inprocess.world.probe import Probe
from replay.inprocess.world.readers import CodeLine
from replay.inprocess.world.readings import ReadingLog
from replay.inprocess.world.tasks import Loop, Task

Reason = Literal["no_deadline", "virtual_limit", "watchdog"]


@dataclass(frozen=True, slots=True)
class Scope:
    owner: Any
    inside: bool
    """Part of one live tool call."""


class Unplaced(Exception):
    """Several runs are active, and this thread or task was started by none of them."""

    def __init__(self, owners: tuple[Any, ...]) -> None:
        super().__init__(f"{len(owners)} runs are active, and this thread or task belongs to none of them.")
        self.owners = owners


class RunState(ABC):
    """One run, as the clock and the patches know it. `World` adds how it begins and ends.

    It is *active* from when it is entered, *ended* once it is left, and *closed* when its last job is done.
    """

    def __init__(self, owner: object, log: ReadingLog, real_limit_s: float | None) -> None:
        self.owner = owner
        self.scopes = (Scope(owner, False), Scope(owner, True))
        self.log = log
        self.order = Order(log.order)
        self.parent: RunState | None = None
        """The run that this one is nested in."""
        self.ended = self.closed = False

        self.workers: set[Worker] = set()
        self.waits: set[Wait] = set()
        self.jobs: dict[object, str] = {}
        """Those that no thread has begun yet, with their names."""
        self.loops: set[Loop] = set()
        self.tasks: dict[Task, int] = {}
        """With the lineage of each."""
        self.injected: dict[Any, Task] = {}
        """The futures of injected waits, with the task that awaits each."""
        self._items: dict[Binding, int] = {}
        """The lineage of each thread that works on an item from a queue."""
        self._started: dict[tuple[int, str], int] = {}
        self._taken: dict[object, int] = {}

        self.error: BaseException | None = None
        """What it was stopped with."""
        self.ending: BaseException | None = None
        """What its sleeping threads get once it has ended."""
        self.interrupted: list[str] = []
        """Threads from before the run that it left in the middle of its work."""

        # The watchdog's
        self.real_limit_s = real_limit_s
        self.idle_real_s = self.stopped_real_s = 0.0
        self.forced = False
        self.spin_limits: dict[object, float] = {}
        """For each step that waits to end in order, the process's CPU time at which it has waited enough."""

        # The clock's
        self.virtual = not log.live
        self.began_s: float | None = None
        self.skew_s = 0.0
        """How far its monotonic time is ahead of the machine's, while it keeps real time."""

    @property
    def is_in_injected_wait(self) -> bool:
        return bool(self.injected) or any(wait.kind == "injected" and wait.pending for wait in self.waits)

    def refuse_if_over(self) -> None:
        if (error := self.error or self.ending) is not None:
            raise self.raising(error)

    def lineage(self, binding: Binding) -> int:
        """Of the running code."""
        of_thread = self._items.get(binding, binding.lineage)
        return self.tasks.get(tasks.current_task(), of_thread) if self.tasks else of_thread

    def new_lineage(self, parent: Binding, work: str) -> int:
        """Counts by kind of work, because an HTTP client starts tasks and jobs only when it is live."""
        key = (self.lineage(parent), work)
        count = self._started[key] = self._started.get(key, 0) + 1
        lineage = zlib.crc32(f"{work}{count}".encode(errors="replace"), key[0])
        self.order.born(lineage, key[0])
        return lineage

    def takes_item(self, binding: Binding, queue: object, taker: str) -> None:
        """Which worker gets an item is a race, so until its next it has a lineage that goes by the item."""
        if self.log.goes_by_items():
            count = self._taken[queue] = self._taken.get(queue, 0) + 1
            self._items[binding] = zlib.crc32(f"{taker}{count}".encode(errors="replace"))

    @abstractmethod
    def raising(self, error: BaseException) -> BaseException:
        """Returns the error. Called in the thread that is about to raise it."""

    @abstractmethod
    def raise_in_waits(self) -> bool:
        """If the run is stopped, ends its waits with the error. True if there was a wait to end."""

    @abstractmethod
    def stuck(self, reason: Reason) -> None:
        """Stops the run, unless its owner gives no error: then the wait goes on, and it is asked again."""

    @abstractmethod
    def wind_down(self, wait: Wait) -> None:
        """Ends a wait that began after the run had ended, if nothing else would."""

    @abstractmethod
    def close_if_done(self) -> None:
        """Called whenever some of its work has finished."""


@dataclass(frozen=True, slots=True, eq=False)
class Binding:
    run: RunState
    inside: bool = False
    """Part of one live tool call."""
    lineage: int = 0
    serial: int = field(default_factory=itertools.count(1).__next__)
    """Where a context and its thread disagree, the later binding holds."""


@dataclass(slots=True, eq=False)
class Worker:
    """A `root` entered a run, a `thread` was started by one, and a `job` is a pool's thread during one job.

    A `borrowed` one was there before, and has been handed work: it is never reported and never ended.
    """

    kind: Literal["root", "thread", "job", "borrowed"]
    name: str
    binding: Binding | None = None
    probe: Probe = field(default_factory=Probe)
    runs: set[RunState] = field(default_factory=set)
    wait: Wait | None = None
    joiners: list[Wait] = field(default_factory=list)
    carrier: bool = False
    """It runs other contexts' work, as an event loop does, so the context decides whose that is."""
    polled_process: bool = False
    has_job: bool = False
    """It is borrowed, took an item which the run put in its queue, and has made no call since."""

    @property
    def ident(self) -> int:
        """0 until the thread has started."""
        return self.probe.ident

    @property
    def holds_time(self) -> bool:
        for run in self.runs:  # noqa: SIM110  (a generator costs more than a whole sleep)
            if run.virtual:
                return True
        return False

    def take_this_thread(self) -> None:
        self.probe = Probe(get_ident(), get_native_id())
        workers[self.ident] = self

    def observe(self, frame: FrameType) -> Literal["working", "io", "lock"]:
        return self.probe.observe(frame, in_wait=self.wait is not None)


class Wait:
    """One wait of one thread. Only the clock changes it.

    A `sleep` ends by its time, a `wait` is meant to be woken, and a `loop` is an event loop with no work.
    """

    def __init__(
        self, binding: Binding, kind: Literal["injected", "sleep", "wait", "loop"], frame: FrameType | None
    ) -> None:
        self.run = binding.run
        self.inside = binding.inside
        self.lineage = binding.run.lineage(binding)
        self.kind = kind
        self.frame = frame
        self.ident = get_ident()
        self.worker: Worker | None = None
        self.pending = True
        self.woken = self.timed = False
        self.error: BaseException | None = None
        self.real_end_s = math.inf
        self.gate = allocate_lock()
        self.gate.acquire()


context_binding: ContextVar[Binding | None] = ContextVar("replay_binding", default=None)
workers: dict[int, Worker] = {}
"""By thread id."""
active: list[RunState] = []
"""Oldest first."""


def bound() -> Binding | None:
    """The run that this code was started by, or handed work by."""
    mine = context_binding.get()
    worker = workers.get(get_ident())
    if worker is None or (theirs := worker.binding) is None or theirs.run.closed:
        return mine
    if mine is None or mine.run.closed:
        return theirs
    return mine if worker.carrier or mine.serial > theirs.serial else theirs


def placed() -> Binding | None:
    """Like `bound`, but code that no run started belongs to the only active one."""
    binding = bound()
    if binding is not None and not (binding.inside and binding.run.closed):
        return binding
    runs = tuple(active)
    if len(runs) > 1:
        raise Unplaced(tuple(run.owner for run in runs))
    return Binding(runs[0], serial=0) if runs else None


def current() -> Scope | None:
    binding = placed()
    return None if binding is None else binding.run.scopes[binding.inside]


def reading(frame: FrameType | None, kind: str) -> tuple[RunState, CodeLine, int] | None:
    """The run, the line and the reader, if this frame reads the clock or entropy for an agent's code."""
    binding = bound()
    if binding is None:
        runs = tuple(active)
        if len(runs) != 1:
            return None
        log = runs[0].log
        found = log.locate(frame, kind)
        if found is None or passes_through(frame, "socketserver"):
            return None
        # An outsider may be the agent's worker, or may have nothing to do with it.
        return (runs[0], *found) if log.live or log.knows(found[0], kind) else None
    run = binding.run
    if binding.inside or run.ended:
        return None
    found = run.log.locate(frame, kind)
    return found and (run, found[0], found[1] ^ run.lineage(binding))

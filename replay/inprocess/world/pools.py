"""Thread pools. A job belongs to the run that submitted it, whoever made the pool and whenever."""

from __future__ import annotations

import math
import sys
from _thread import get_ident, get_native_id
from concurrent.futures import Future, ThreadPoolExecutor
from concurrent.futures import thread as executors
from dataclasses import dataclass, field
from threading import Semaphore, local
from typing import TYPE_CHECKING, Any

from replay.inprocess.world import clock, force
from replay.inprocess.world.scope import Binding, Strand, bound, strands
from replay.inprocess.world.waiting import Waiter, park

if TYPE_CHECKING:
    from replay.inprocess.world.rebind import Swaps

_original: dict[str, Any] = {}
_submitting = local()
_forked = False


@dataclass(slots=True, eq=False)
class Pool:
    """An executor, for as long as it has jobs of some run."""

    executor: ThreadPoolExecutor
    queued: set[Job] = field(default_factory=set)
    running: int = 0
    closers: list[Waiter] = field(default_factory=list)

    @property
    def about_to_work(self) -> bool:
        """A free worker takes a queued job unseen. Behind busy workers, the job waits as they do."""
        if not self.queued or self.running >= max(1, len(self.executor._threads)):
            return False
        return any(job.binding.world.virtual for job in self.queued)


@dataclass(slots=True, eq=False)
class Job:
    name: str
    binding: Binding
    pool: Pool

    def drop_if_queued(self, _: object = None) -> None:
        """Its future is done although it never ran: it was cancelled, or the pool is broken."""
        with clock.lock:
            if self not in self.pool.queued:
                return
            self.pool.queued.remove(self)
            self.retire()
        self.binding.world.close_if_done()

    def retire(self) -> None:
        self.binding.world.jobs.discard(self)
        if not self.pool.queued and not self.pool.running:
            del clock.pools[id(self.pool.executor)]
            for closer in self.pool.closers:
                closer.fire()
        clock.advance()


def _name_of(function: Any) -> str:
    # `asyncio.to_thread` and its like submit `partial(context.run, function)`.
    while hasattr(function, "func") and hasattr(function, "args"):
        runs_another = getattr(function.func, "__name__", "") == "run" and function.args
        function = function.args[0] if runs_another else function.func
    return str(getattr(function, "__qualname__", type(function).__qualname__))


def _submit(executor: ThreadPoolExecutor, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
    if _forked and not all(thread.is_alive() for thread in tuple(executor._threads)):
        _revive(executor)
    parent = bound()
    if parent is None or parent.world.closed:
        return _original["submit"](executor, function, *args, **kwargs)  # type: ignore[no-any-return]
    world, name = parent.world, _name_of(function)
    binding = Binding(world, parent.inside, world.new_lane(parent, name))
    with clock.lock:
        pool = clock.pools.get(id(executor)) or clock.pools.setdefault(id(executor), Pool(executor))
        job = Job(f"job {name}", binding, pool)
        pool.queued.add(job)
        if not parent.inside:
            world.jobs.add(job)
    _submitting.job = job
    try:
        future: Future[Any] = _original["submit"](executor, function, *args, **kwargs)
    except BaseException:
        job.drop_if_queued()
        raise
    finally:
        _submitting.job = None
    future.add_done_callback(job.drop_if_queued)
    return future


def _revive(executor: Any) -> None:
    """A pool from before a fork counts on workers that are gone, and would never run a job."""
    with clock.lock:
        if (
            executor._threads
            and not executor._shutdown
            and not any(thread.is_alive() for thread in tuple(executor._threads))
        ):
            executor._work_queue = type(executor._work_queue)()
            executor._idle_semaphore = Semaphore(0)
            executor._threads = set()


def after_fork() -> None:
    global _forked
    _forked = True


def _make_item(item: Any, *args: Any, **kwargs: Any) -> None:
    """The item is marked, and not its function, which another library's `submit` may have wrapped."""
    _original["__init__"](item, *args, **kwargs)
    item._replay_job = vars(_submitting).pop("job", None)


def _run(item: Any, *args: Any) -> None:
    """Wraps the whole work item, so that time stands still until the future's waiters have been told."""
    job: Job | None = getattr(item, "_replay_job", None)
    strand = None if job is None else _begin(job)
    try:
        _original["run"](item, *args)
    finally:
        if strand is not None and job is not None:
            force.disarm()
            with clock.lock:
                clock.dismiss(strand)
                job.pool.running -= 1
                job.retire()
            job.binding.world.close_if_done()


def _begin(job: Job) -> Strand | None:
    with clock.lock:
        if job not in job.pool.queued:
            return None
        job.pool.queued.remove(job)
        job.pool.running += 1
        if (guest := strands.get(get_ident())) is not None:
            clock.dismiss(guest)
        strand = strands[get_ident()] = Strand("job", job.name, job.binding, get_ident(), get_native_id())
        job.binding.world.jobs.discard(job)
        if not job.binding.inside:
            clock.enlist(strand.ident, job.binding.world)
            clock.busy.add(strand)
        return strand


def _shutdown(executor: ThreadPoolExecutor, wait: bool = True, *, cancel_futures: bool = False) -> None:
    binding = bound()
    if wait and binding is not None and not binding.world.closed:
        _original["shutdown"](executor, False, cancel_futures=cancel_futures)
        waiter = Waiter(binding, "wait", sys._getframe(1))
        with clock.lock:
            if (pool := clock.pools.get(id(executor))) is not None:
                pool.closers.append(waiter)
        if pool is not None:
            park(waiter, math.inf)
    _original["shutdown"](executor, wait, cancel_futures=cancel_futures)


def install(swaps: Swaps) -> None:
    _original["submit"] = swaps.wrap(ThreadPoolExecutor, "submit", _submit)
    _original["shutdown"] = swaps.wrap(ThreadPoolExecutor, "shutdown", _shutdown)
    _original["run"] = swaps.wrap(executors._WorkItem, "run", _run)
    _original["__init__"] = swaps.wrap(executors._WorkItem, "__init__", _make_item)

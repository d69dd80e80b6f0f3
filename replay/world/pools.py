"""Thread pools. A job belongs to the run that submitted it, whoever made the pool and whenever."""

from __future__ import annotations

import math
import sys
from _thread import get_ident, get_native_id
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from concurrent.futures import thread as executors
from dataclasses import dataclass, field
from threading import Semaphore
from typing import TYPE_CHECKING, Any

from replay.world import clock, force
from replay.world.scope import Binding, Strand, bound, strands
from replay.world.waiting import Waiter, park

if TYPE_CHECKING:
    from replay.world.rebind import Swaps

_original: dict[str, Any] = {}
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
    function: Callable[..., Any]
    name: str
    binding: Binding
    pool: Pool

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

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
    if parent is None or parent.world.closed or _uses_interpreters(executor):
        return _original["submit"](executor, function, *args, **kwargs)  # type: ignore[no-any-return]
    world, name = parent.world, _name_of(function)
    binding = Binding(world, parent.inside, world.new_lane(parent, name))
    with clock.lock:
        pool = clock.pools.get(id(executor)) or clock.pools.setdefault(id(executor), Pool(executor))
        job = Job(function, f"job {name}", binding, pool)
        pool.queued.add(job)
        if not parent.inside:
            world.jobs.add(job)
    try:
        future: Future[Any] = _original["submit"](executor, job, *args, **kwargs)
    except BaseException:
        job.drop_if_queued()
        raise
    future.add_done_callback(job.drop_if_queued)
    return future


def _uses_interpreters(executor: ThreadPoolExecutor) -> bool:
    """Its jobs are pickled and run out of reach, like those of a pool of processes."""
    module = sys.modules.get("concurrent.futures.interpreter")
    return isinstance(executor, getattr(module, "InterpreterPoolExecutor", ()))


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


def _function_of(item: Any) -> Any:
    if sys.version_info >= (3, 14):
        return item.task[0] if type(item.task) is tuple else None
    return item.fn


def _run(item: Any, *args: Any) -> None:
    """Wraps the whole work item, so that time stands still until the future's waiters have been told."""
    job = _function_of(item)
    strand = _begin(job) if type(job) is Job else None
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
    _original["submit"] = swaps.set(ThreadPoolExecutor, "submit", _submit)
    _original["shutdown"] = swaps.set(ThreadPoolExecutor, "shutdown", _shutdown)
    _original["run"] = swaps.set(executors._WorkItem, "run", _run)

"""Thread pools. A job belongs to the run that submitted it, whoever made the pool and whenever."""

from __future__ import annotations

import functools
import math
import sys
from _thread import get_ident
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from concurrent.futures import thread as executors
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Semaphore, local
from typing import Any

from replay.code.frames import is_user_file
from replay.inprocess.patcher import Patches
from replay.inprocess.world import force, steps
from replay.inprocess.world.clock import clock
from replay.inprocess.world.scope import (
    Binding,
    Wait,
    Worker,
    bound,
    workers,
)

_RESOLVERS = ("set_result", "set_exception")
_original: dict[str, Any] = {}
_pools: dict[int, Pool] = {}
_submitting = local()
_forked = False


@dataclass(slots=True, eq=False)
class Pool:
    """An executor, for as long as it has jobs of some run."""

    executor: ThreadPoolExecutor
    queued: set[Job] = field(default_factory=set)
    running: int = 0
    closers: list[Wait] = field(default_factory=list)

    @property
    def about_to_work(self) -> bool:
        """A free worker takes a queued job unseen. Behind busy workers, the job waits as they do."""
        if not self.queued or self.running >= max(1, len(self.executor._threads)):
            return False
        return any(job.binding.run.virtual for job in self.queued)


@dataclass(slots=True, eq=False)
class Job:
    name: str
    binding: Binding
    pool: Pool
    is_users: bool
    """A library may have jobs that it runs only when it is live."""

    def drop_if_queued(self, _: object = None) -> None:
        """Its future is done although it never ran: it was cancelled, or the pool is broken."""
        with clock.lock:
            if self not in self.pool.queued:
                return
            self.pool.queued.remove(self)
            self.retire()
        self.binding.run.close_if_done()

    def retire(self) -> None:
        self.binding.run.jobs.pop(self, None)
        if not self.pool.queued and not self.pool.running:
            del _pools[id(self.pool.executor)]
            clock.forget_pool(self.pool)
            for closer in self.pool.closers:
                clock.wake(closer)
        clock.advance()


def _work_in(function: Any) -> Any:
    """`asyncio.to_thread` and its like submit `partial(context.run, function)`."""
    while hasattr(function, "func") and hasattr(function, "args"):
        runs_another = getattr(function.func, "__name__", "") == "run" and function.args
        function = function.args[0] if runs_another else function.func
    return function


def _submit(executor: ThreadPoolExecutor, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
    if _forked and not all(thread.is_alive() for thread in tuple(executor._threads)):
        _revive(executor)
    parent = bound()
    if parent is None or parent.run.closed:
        return _original["submit"](executor, function, *args, **kwargs)  # type: ignore[no-any-return]
    run, work = parent.run, _work_in(function)
    name, code = str(getattr(work, "__qualname__", type(work).__qualname__)), getattr(work, "__code__", None)
    binding = Binding(run, parent.inside, run.new_lineage(parent, name))
    with clock.lock:
        if (pool := _pools.get(id(executor))) is None:
            pool = _pools[id(executor)] = Pool(executor)
            clock.watch_pool(pool)
        job = Job(f"job {name}", binding, pool, code is not None and is_user_file(code.co_filename))
        pool.queued.add(job)
        if not parent.inside:
            run.jobs[job] = job.name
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
    _pools.clear()


def _make_item(item: Any, *args: Any, **kwargs: Any) -> None:
    """The item is marked, and not its function, which another library's `submit` may have wrapped."""
    _original["__init__"](item, *args, **kwargs)
    item._replay_job = vars(_submitting).pop("job", None)


def _run(item: Any, *args: Any) -> None:
    """Wraps the whole work item, so that time stands still until the future's waiters have been told."""
    job: Job | None = getattr(item, "_replay_job", None)
    worker = None if job is None else _begin(job)
    if worker is not None and job is not None:
        for name in _RESOLVERS:
            setattr(item.future, name, functools.partial(_resolve, job, getattr(item.future, name)))
    try:
        _original["run"](item, *args)
    except BaseException as error:
        # From a future's callback. The pool would lose its thread, and never start another.
        if job is None or error is not job.binding.run.error:
            raise
    finally:
        if worker is not None and job is not None:
            for name in _RESOLVERS:
                delattr(item.future, name)
            force.disarm()
            with clock.lock:
                clock.dismiss(worker)
                job.pool.running -= 1
                job.retire()
            job.binding.run.close_if_done()


def _resolve(job: Job, resolve: Callable[[Any], None], outcome: Any) -> None:
    """Jobs end in their recorded order too: they may compute after their last call."""
    binding = job.binding
    counts = job.is_users or binding.lineage in binding.run.order.callers
    if counts and (step := steps.of_other(binding, "job")):
        with suppress(BaseException):  # The run was stopped. A future that is never done would hang its pool.
            step.end()
    resolve(outcome)


def _begin(job: Job) -> Worker | None:
    with clock.lock:
        if job not in job.pool.queued:
            return None
        job.pool.queued.remove(job)
        job.pool.running += 1
        if (borrowed := workers.get(get_ident())) is not None:
            clock.dismiss(borrowed)
        worker = Worker("job", job.name, job.binding)
        worker.take_this_thread()
        job.binding.run.jobs.pop(job, None)
        if not job.binding.inside:
            clock.employ(worker, job.binding.run)
        return worker


def _shutdown(executor: ThreadPoolExecutor, wait: bool = True, *, cancel_futures: bool = False) -> None:
    binding = bound()
    if wait and binding is not None and not binding.run.closed:
        _original["shutdown"](executor, False, cancel_futures=cancel_futures)
        closer = Wait(binding, "wait", sys._getframe(1))
        with clock.lock:
            if (pool := _pools.get(id(executor))) is not None:
                pool.closers.append(closer)
        if pool is not None:
            clock.park(closer, math.inf)
    _original["shutdown"](executor, wait, cancel_futures=cancel_futures)


def install(patches: Patches) -> None:
    _original["submit"] = patches.wrap(ThreadPoolExecutor, "submit", _submit)
    _original["shutdown"] = patches.wrap(ThreadPoolExecutor, "shutdown", _shutdown)
    _original["run"] = patches.wrap(executors._WorkItem, "run", _run)
    _original["__init__"] = patches.wrap(executors._WorkItem, "__init__", _make_item)

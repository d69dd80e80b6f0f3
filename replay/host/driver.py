"""Lets one coroutine serve sync and async agents, called from sync or async code.

The runner is a coroutine that needs an event loop only once the agent hands it something to await.
"""

from __future__ import annotations

import asyncio
import atexit
import contextvars
import os
import threading
from collections.abc import Awaitable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

_driven = contextvars.ContextVar("replay_driven", default=False)
"""Otherwise the caller's own loop runs the coroutine, and that may be trio's."""
_local = threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: vars(_local).clear())


class _NeedsLoop:
    def __await__(self) -> Generator[None, None, None]:
        yield


async def on_loop(awaitable: Awaitable[T]) -> T:
    if _driven.get() and asyncio._get_running_loop() is None:
        await _NeedsLoop()
    return await awaitable


@contextmanager
def outside_loop() -> Iterator[None]:
    """For sync code that starts a loop of its own. It stays on this thread, with its connections."""
    if (running := asyncio._get_running_loop()) is None:
        yield
        return
    # From Python 3.14 a thread has one current task, whatever the loop.
    if task := asyncio.current_task():
        asyncio.tasks._leave_task(running, task)
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(running)
        if task:
            asyncio.tasks._enter_task(running, task)


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs it to its end, in a copy of this context."""
    __tracebackhide__ = True
    context = contextvars.copy_context()
    context.run(_driven.set, True)
    with outside_loop():
        try:
            context.run(coroutine.send, None)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        with _loop() as loop:
            task = loop.create_task(coroutine, context=context)
            try:
                return loop.run_until_complete(task)
            finally:
                _cancel_rest(loop)


@contextmanager
def _loop() -> Iterator[asyncio.AbstractEventLoop]:
    """One loop for all of a thread's runs: clients, locks and queues made at import bind to the first."""
    loop: asyncio.AbstractEventLoop | None = getattr(_local, "loop", None)
    if loop is not None and not loop.is_running() and not loop.is_closed():
        yield loop
    elif loop is None and threading.current_thread() is threading.main_thread():
        loop = _local.loop = asyncio.new_event_loop()
        atexit.register(loop.close)
        yield loop
    else:
        loop = asyncio.new_event_loop()
        try:
            yield loop
        finally:
            loop.close()


_CANCEL_ROUNDS = 100


def _cancel_rest(loop: asyncio.AbstractEventLoop) -> None:
    """As `asyncio.run` does, but never waiting on a task that won't be cancelled."""
    tasks = asyncio.all_tasks(loop)
    for task in tasks:
        task.cancel()
    for _ in range(_CANCEL_ROUNDS):
        if all(task.done() for task in tasks):
            break
        loop.run_until_complete(asyncio.sleep(0))
    for task in tasks:
        if task.done() and not task.cancelled():
            task.exception()

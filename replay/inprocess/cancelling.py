"""How the caller of an agent in this process gives up on a message.

    a coroutine or an async generator     its task is cancelled, as a server does when its client has gone
    a plain function or a generator       `KeyboardInterrupt` is raised in its thread
    one of those that runs its own loop   that loop's first task is cancelled, as `asyncio.run` does on Ctrl-C

Nothing else is touched. A shielded task and a worker thread go on, as they would in production.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterator
from threading import get_ident
from typing import Any, TypeVar

from replay.errors import ReplayError
from replay.inprocess.world import World, tasks

T = TypeVar("T")

_QUIET_S = 30.0
"""The user writes again once the agent has made no call for this long."""


class GaveUp(KeyboardInterrupt):
    """The caller gave up. No key was pressed."""


class _GaveUpReading(GaveUp, GeneratorExit):
    """A generator takes it for being closed."""


class Caller:
    """The sender of one message."""

    def __init__(self, world: World) -> None:
        self._world, self._thread = world, get_ident()
        self._older = set(world.tasks)
        self._loop = tasks.running_loop()
        self._task: Any = None
        self._cancelling = 0
        self._cancelled: Any = None
        """Its own task, if it has cancelled that."""
        self._done = False
        self.gave_up = False
        self.iterates = False

    async def awaiting(self, answer: Awaitable[T]) -> T:
        self._task = tasks.current_task()
        self._cancelling = self._task.cancelling() if self._task else 0
        return await answer

    def reading(self, items: Iterator[T]) -> Iterator[T]:
        """Once it has given up, it closes the generator at its next item."""
        self.iterates, self._task = True, None
        for item in items:
            if self.gave_up:
                getattr(items, "close", str)()
                return
            yield item

    async def areading(self, items: AsyncIterator[T]) -> AsyncIterator[T]:
        self.iterates = True
        async for item in items:
            if self.gave_up:
                if close := getattr(items, "aclose", None):
                    await close()
                return
            yield item

    def cancel(self) -> None:
        """From inside one of the agent's calls, on any thread."""
        self.gave_up = True
        if task := self._task or self._first_of_its_own_loop():
            task.get_loop().call_soon_threadsafe(self._cancel, task)
            return
        error = _GaveUpReading() if self.iterates else GaveUp()
        if get_ident() == self._thread:
            raise error
        self._world.raise_in_thread(self._thread, error)

    def _first_of_its_own_loop(self) -> Any:
        for task in tuple(self._world.tasks):
            loop = task.get_loop()
            is_new = task not in self._older and loop is not self._loop and not task.done()
            if is_new and getattr(loop, "_thread_id", None) == self._thread:
                return task
        return None

    def _cancel(self, task: Any) -> None:
        if not self._done and task.cancel() and task is self._task:
            self._cancelled = task

    def __enter__(self) -> None:
        """The block lasts until the agent has returned or raised."""

    def __exit__(self, *_: object) -> None:
        self._done = True
        if self._cancelled:
            self._cancelled.uncancel()

    def is_from_outside(self, error: BaseException) -> bool:
        """The run itself is being ended, whatever became of the message."""
        if isinstance(error, asyncio.CancelledError):
            return self._task is not None and self._task.cancelling() > self._cancelling
        is_ours = isinstance(error, GaveUp) or isinstance(error.__context__, GaveUp | asyncio.CancelledError)
        return isinstance(error, ReplayError) or (isinstance(error, KeyboardInterrupt) and not is_ours)


async def let_it_finish(world: World, calls: list[Any], limit_s: float) -> None:
    """Lets time pass for whatever the agent goes on doing. `calls` grows while it does."""
    made = -1
    while made != len(calls):
        made = len(calls)
        world.progress(new_site=True)
        if tasks.running_loop() is None:
            world.sleep(min(_QUIET_S, limit_s / 2))
        else:
            await world.asleep(min(_QUIET_S, limit_s / 2))
    world.progress(new_site=True)

"""Carries out what the run decided about a tool call, in the manner of the function that was called."""

from __future__ import annotations

import asyncio
import inspect
import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from replay.calls import Hangs, Outcome, Raised, Returned, Yielded
from replay.engine.decisions import IN_FLIGHT_S
from replay.inprocess import world
from replay.inprocess.swaps import Kind

if TYPE_CHECKING:
    from replay.host import ToolExchange
    from replay.inprocess.run import LocalRun


@dataclass(frozen=True, slots=True)
class Delivery:
    run: LocalRun
    exchange: ToolExchange
    body: Callable[[], Any]

    def carry_out(self, kind: Kind, *, awaitable: bool = False) -> Any:
        """Returns what a function of this kind would: a value, a coroutine or a generator."""
        outcome = self.exchange.outcome
        if outcome is None:
            return (
                self._await_live(self.body, self.exchange.wait_s)
                if kind == "coroutine"
                else self._call_live()
            )
        deferred = awaitable or self.exchange.awaited
        if kind == "async generator" or (kind == "plain" and deferred and isinstance(outcome, Yielded)):
            return self._serve_async_items(outcome)
        if kind == "generator" or (kind == "plain" and isinstance(outcome, Yielded)):
            return self._serve_items(outcome)
        if kind == "coroutine" or deferred:
            return self._serve_async(outcome)
        self._prepare(outcome)
        return _value(outcome)

    @property
    def _step(self) -> world.Step:
        return self.run.step_of(self.exchange)

    @property
    def _overlap_s(self) -> float:
        """A thread can be overtaken at any call. Duplicates are there to race, so each call gives way."""
        return IN_FLIGHT_S if self.run.has_duplicates else 0.0

    # Served: recorded, injected or simulated.

    def _wait_s(self, outcome: Outcome) -> float:
        return math.inf if isinstance(outcome, Hangs) else self.exchange.wait_s

    @contextmanager
    def _first(self) -> Iterator[None]:
        """Around a body whose result is dropped."""
        try:
            yield
        except Exception:
            self.exchange.came_to_nothing()
        self.exchange.took_effect()

    def _prepare(self, outcome: Outcome) -> None:
        if self.exchange.run_first:
            with self._first():
                result = self.body()
                for _ in result if inspect.isgenerator(result) else ():
                    pass
        self._step.sleep(self._wait_s(outcome) or self._overlap_s)

    async def _prepare_async(self, outcome: Outcome) -> None:
        if self.exchange.run_first:
            with self._first():
                result = self.body()
                if inspect.isasyncgen(result):
                    async for _ in result:
                        pass
                elif inspect.isawaitable(result):
                    await result
        await self._step.asleep(self._wait_s(outcome))

    async def _serve_async(self, outcome: Outcome) -> Any:
        if isinstance(outcome, Yielded):
            return self._serve_async_items(outcome) if self.exchange.awaited else self._serve_items(outcome)
        await self._prepare_async(outcome)
        return _value(outcome)

    def _serve_items(self, outcome: Outcome) -> Generator[Any, Any, Any]:
        self._prepare(outcome)
        yielded = _as_yielded(outcome)
        # Not `yield from`: a tuple's iterator would refuse a value sent in.
        for item in yielded.items:  # noqa: UP028
            yield item
        self._end(yielded)
        return yielded.value

    async def _serve_async_items(self, outcome: Outcome) -> AsyncGenerator[Any, Any]:
        await self._prepare_async(outcome)
        yielded = _as_yielded(outcome)
        for item in yielded.items:
            yield item
        self._end(yielded)

    def _end(self, yielded: Yielded) -> None:
        if yielded.error is not None:
            raise yielded.error
        if yielded.closed_early:
            self.exchange.read_past_end()

    # Live: the body runs, and the run is told how it ended.

    def _inside(self) -> AbstractContextManager[Any]:
        return world.inside() if self.exchange.opaque else nullcontext()

    def _call_live(self) -> Any:
        try:
            if wait_s := self.exchange.wait_s or self._overlap_s:
                self.run.world.sleep(wait_s)
            with self._inside():
                result = self.body()
        except BaseException as error:
            self.exchange.finish(Raised(error) if _is_own(error) else Hangs())
            if _is_own(error):
                self._hand_over()
            raise
        if not inspect.isawaitable(result):
            result = self._settle(result)
            self._hand_over()
            return result
        self.exchange.awaited = True
        waiting = self._await_live(lambda: result)
        return result.get_loop().create_task(waiting) if asyncio.isfuture(result) else waiting

    async def _await_live(self, start: Callable[[], Awaitable[Any]], wait_s: float = 0.0) -> Any:
        try:
            if wait_s:
                await self.run.world.asleep(wait_s)
            with self._inside():
                result = await start()
        except BaseException as error:
            self.exchange.finish(Raised(error) if _is_own(error) else Hangs())
            if _is_own(error):
                await self._hand_over_async()
            raise
        result = self._settle(result)
        await self._hand_over_async()
        return result

    def _hand_over(self) -> None:
        """A caller that gives up at this call does so while its result is on the way."""
        if self.exchange.took_effect():
            self.run.world.sleep(IN_FLIGHT_S)
        self._step.end()

    async def _hand_over_async(self) -> None:
        if self.exchange.took_effect():
            await self.run.world.asleep(IN_FLIGHT_S)
        await self._step.aend()

    def _settle(self, result: Any) -> Any:
        if type(result).__module__ in ("builtins", "itertools") and isinstance(result, Iterator):
            self.exchange.unread = True
            return self._follow(result if inspect.isgenerator(result) else (item for item in result))
        if inspect.isasyncgen(result):
            self.exchange.awaited = self.exchange.unread = True
            return self._follow_async(result)
        self.exchange.finish(Returned(result))
        return result

    def _follow(self, items: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        resume: Callable[[Any], Any] = items.send
        sent: Any = None
        self.exchange.unread = False
        while True:
            # Step by step, because between two items it is the agent's code that runs.
            try:
                with self._inside():
                    item = resume(sent)
            except StopIteration as end:
                self.exchange.finish(
                    Yielded((), value=end.value, closed_early=isinstance(sent, GeneratorExit))
                )
                return end.value
            except BaseException as error:
                self._finish_items(error, sent)
                raise
            self.exchange.item(item)
            try:
                resume, sent = items.send, (yield item)
            except BaseException as error:
                resume, sent = items.throw, error

    async def _follow_async(self, items: AsyncGenerator[Any, Any]) -> AsyncGenerator[Any, Any]:
        resume: Callable[[Any], Awaitable[Any]] = items.asend
        sent: Any = None
        self.exchange.unread = False
        while True:
            try:
                with self._inside():
                    item = await resume(sent)
            except StopAsyncIteration:
                self.exchange.finish(Yielded((), closed_early=isinstance(sent, GeneratorExit)))
                return
            except BaseException as error:
                self._finish_items(error, sent)
                raise
            self.exchange.item(item)
            try:
                resume, sent = items.asend, (yield item)
            except BaseException as error:
                resume, sent = items.athrow, error

    def _finish_items(self, error: BaseException, thrown_in: object) -> None:
        own = _is_own(error) and error is not thrown_in
        self.exchange.finish(Yielded((), error=error) if own else Yielded((), closed_early=True))


def _is_own(error: BaseException) -> bool:
    """Whether the tool failed, as against being cancelled, closed or interrupted."""
    return isinstance(error, Exception | SystemExit)


def _value(outcome: Outcome) -> Any:
    if isinstance(outcome, Raised):
        raise outcome.error
    assert isinstance(outcome, Returned), "a wait for ever ends only by an exception"
    return outcome.value


def _as_yielded(outcome: Outcome) -> Yielded:
    if isinstance(outcome, Yielded):
        return outcome
    value = _value(outcome)
    return Yielded(tuple(value) if isinstance(value, list | tuple) else (value,))

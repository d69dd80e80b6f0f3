"""Response bodies for httpx and httpx2: served from a stored reply, or passed on from a server.

Neither library is imported here, so each class is joined to its module's base class when that is hooked.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from replay.calls.http import HttpReply, WireFailure
from replay.http import playback
from replay.inprocess.network.http import httpx_errors

if TYPE_CHECKING:
    from replay.host import HttpExchange
    from replay.inprocess.network.http.forwarding import Tap
    from replay.inprocess.world import World

_CLOSED = WireFailure("reset", message="The response was closed while it was being read.")


def timeout_s(request: Any, phase: str = "read") -> float | None:
    limit_s: float | None = (request.extensions.get("timeout") or {}).get(phase)
    return limit_s


class Served:
    """The read timeout is looked up when reading starts: the Anthropic SDK changes it after the headers."""

    def __init__(
        self, httpx: ModuleType, world: World, exchange: HttpExchange, reply: HttpReply, request: Any
    ) -> None:
        self._httpx = httpx
        self._world = world
        self._exchange = exchange
        self._reply = reply
        self._request = request
        self._closed = False

    def __iter__(self) -> Iterator[bytes]:
        for wait_s, item in playback.steps(self._reply, timeout_s(self._request)):
            if wait_s:
                self._world.sleep(wait_s)
                item = _CLOSED if self._closed else item
            if isinstance(item, WireFailure):
                raise httpx_errors.build(self._httpx, item, in_body=True, is_async=False)
            yield item
        if self._reply.closed_early:
            self._exchange.read_past_end()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for wait_s, item in playback.steps(self._reply, timeout_s(self._request)):
            if wait_s:
                await self._world.asleep(wait_s)
                item = _CLOSED if self._closed else item
            if isinstance(item, WireFailure):
                raise httpx_errors.build(self._httpx, item, in_body=True, is_async=True)
            yield item
        if self._reply.closed_early:
            self._exchange.read_past_end()

    def close(self) -> None:
        """From another thread, this is how sync code puts a deadline on a stream that only pings."""
        self._closed = True

    async def aclose(self) -> None:
        self._closed = True


class Passed:
    def __init__(
        self,
        stream: Any,
        tap: Tap,
        request: Any,
        size: int | None,
        read_failure: Callable[[BaseException], WireFailure],
    ) -> None:
        self._stream = stream
        self._tap = tap
        self._request = request
        self._left = size
        self._read_failure = read_failure

    def __iter__(self) -> Iterator[bytes]:
        self._tap.timeout_s = timeout_s(self._request)
        parts = iter(self._stream)
        while True:
            self._tap.restart_clock()
            with self._tap.waiting(self._read_failure):
                data = next(parts, None)
            if data is None:
                self._tap.finish()
                return
            self._report(data)
            yield data

    async def __aiter__(self) -> AsyncIterator[bytes]:
        self._tap.timeout_s = timeout_s(self._request)
        parts = aiter(self._stream)
        try:
            while True:
                self._tap.restart_clock()
                with self._tap.waiting(self._read_failure):
                    data = await anext(parts, None)
                if data is None:
                    self._tap.finish()
                    return
                self._report(data)
                yield data
        finally:
            if hasattr(parts, "aclose"):
                await parts.aclose()

    def _report(self, data: bytes) -> None:
        self._tap.chunk(data)
        if self._left is not None:
            self._left -= len(data)

    def close(self) -> None:
        try:
            self._tap.finish(closed_early=self._left != 0)
        finally:
            self._stream.close()

    async def aclose(self) -> None:
        try:
            self._tap.finish(closed_early=self._left != 0)
        finally:
            await self._stream.aclose()

"""One HTTP call in an interceptor's hands: a reply to serve, or a live one to report as it arrives."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from replay.calls import Chunk, Headers, HttpReply, WireFailure, header
from replay.run.state import State
from replay.trace.events import HttpCall


class HttpExchange:
    def __init__(
        self,
        state: State,
        event: HttpCall,
        reply: HttpReply | None,
        on_finish: Callable[[HttpReply], None] | None = None,
    ) -> None:
        self.reply = reply
        """What to serve. None: forward the request."""
        self._state = state
        self._event = event
        self._on_finish = on_finish
        self._head = HttpReply(0)
        self._chunks: list[Chunk] = []
        if on_finish:
            state.open[event] = self._cut_short

    def head(self, status: int, headers: Headers, wait_s: float) -> None:
        self._head = HttpReply(status, headers, wait_s=wait_s)
        self._event.status = status

    def chunk(self, data: bytes, wait_s: float) -> None:
        if data:
            self._chunks.append(Chunk(data, wait_s))

    def so_far(self) -> HttpReply:
        return replace(self._head, chunks=tuple(self._chunks))

    def finish(self, failure: WireFailure | None = None, closed_early: bool = False) -> None:
        with self._state.lock:
            if self._on_finish is None or self._state.open.pop(self._event, None) is None:
                return
            self._on_finish(replace(self.so_far(), failure=failure, closed_early=closed_early))

    def read_past_end(self) -> None:
        self._state.read_past_end(self._event.site)

    def _cut_short(self) -> None:
        if self._head.status:
            self.finish(closed_early=True)
        else:
            self.finish(WireFailure("cancelled"))


def describe(event: HttpCall, reply: HttpReply, timeout_s: float | None = None) -> None:
    """Writes a reply's outward facts into its event."""
    event.status = reply.status or None
    event.duration_s = reply.wait_s + sum([chunk.wait_s for chunk in reply.chunks])
    if failure := reply.failure:
        event.failure = failure.kind
        wait_s = math.inf if failure.kind == "cancelled" else failure.wait_s
        event.duration_s += timeout_s if timeout_s is not None and failure.wait_s == math.inf else wait_s
    elif reply.for_ever:
        event.duration_s = math.inf
    if reply.status >= 400:
        event.retry_after_s = _retry_after_s(reply.headers)


def _retry_after_s(headers: Headers) -> float | None:
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            return float(header(headers, name) or "") * unit_s
        except ValueError:
            continue
    return None

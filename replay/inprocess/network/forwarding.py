"""What every client's hook shares: which run to ask, and how to report a call that goes to a real server.

Clients are built on each other and on sockets, so one call can meet several hooks. The outermost asks the
run. While it forwards the call, the call is *passing*, and the hooks below leave it alone. A *tap* reports
the reply to the run as the client receives it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import replace

from replay.calls.http import Headers, WireFailure, header
from replay.errors import UsageError
from replay.host import HttpExchange
from replay.http import codings, failures, keys, playback
from replay.http.framing import Message
from replay.inprocess import world
from replay.inprocess.run import LocalRun, current_run
from replay.inprocess.world import real

# A list, emptied when the call returns: a task that the client started meanwhile keeps a copy of the context.
_passing: ContextVar[list[bool] | None] = ContextVar("replay_passing", default=None)


def is_passing() -> bool:
    return bool(_passing.get())


def run_to_ask() -> LocalRun | None:
    """The run that decides on a call made here; None if there is none, or an outer hook has asked it."""
    return None if _passing.get() else current_run()


@contextlib.contextmanager
def passing() -> Iterator[None]:
    """The hooks further down, on another client or on the socket, leave this call alone."""
    mark = [True]
    token = _passing.set(mark)
    try:
        yield
    finally:
        mark.clear()
        # A coroutine that is collected unfinished is closed in another context.
        with contextlib.suppress(ValueError):
            _passing.reset(token)


def owning_run() -> LocalRun | None:
    """The run that this code is part of, also inside a live tool's body. It refuses nothing."""
    try:
        scope = world.current()
    except world.Unplaced:
        return None
    return scope.owner if scope is not None and isinstance(scope.owner, LocalRun) else None


def with_real_keys(text: str) -> str:
    """A header or a URL that is about to be sent, with no placeholder left in it."""
    try:
        return keys.swap_placeholders(text)
    except UsageError as error:
        if (run := owning_run()) is None:
            raise
        run.fail(error)


class Tap:
    """Reports one forwarded exchange. With no exchange the host is allowed, and nothing is kept.

    A wait is the time that the client was blocked, not the time since the last chunk: served with the
    time that the program spent between reads, a reply could time out where the real one did not.
    """

    def __init__(
        self, run: LocalRun, exchange: HttpExchange | None, timeout_s: float | None, *, decodes: bool = True
    ) -> None:
        self.run = run
        self.timeout_s = timeout_s
        self.finished = False
        self._exchange = exchange
        self._step = None if exchange is None else run.step_of(exchange)
        self._decodes = decodes
        self._decode: Callable[[bytes], bytes] | None = None
        self._since_s = real.monotonic()

    @contextlib.contextmanager
    def waiting(self, read_failure: Callable[[BaseException], WireFailure]) -> Iterator[None]:
        """Around each wait for the server. Whatever it raises ends the exchange."""
        try:
            with passing(), self.run.world.real_io():
                yield
        except BaseException as error:
            self.finish(read_failure(error))
            raise

    def restart_clock(self) -> None:
        self._since_s = real.monotonic()

    def _waited_s(self) -> float:
        before_s, self._since_s = self._since_s, real.monotonic()
        waited_s = self._since_s - before_s
        # It did come in time: the rest went on connecting and sending, which have their own limits.
        return waited_s if self.timeout_s is None else min(waited_s, self.timeout_s)

    def head(self, status: int, headers: Headers) -> None:
        if self._exchange is None or self.finished:
            return
        plain, self._decode = codings.decoding(headers)
        if not self._decodes and header(headers, "content-encoding") == "gzip":
            plain = (*plain, (playback.WAS_GZIPPED, "1"))
        self._exchange.head(status, plain, self._waited_s())
        self._note()

    def chunk(self, data: bytes) -> None:
        if self._exchange is None or self.finished:
            return
        if self._decode:
            try:
                data = self._decode(data)
            except Exception:  # Each codec has its own error class.
                self.finish(failures.UNDECODABLE)
                return
        if data:
            self._exchange.chunk(data, self._waited_s())
            self._note()

    def _note(self) -> None:
        """A reply has ended with its last byte, however much later the client closes it."""
        if self._step is not None:
            self._step.note()

    def finish(self, failure: WireFailure | None = None, *, closed_early: bool = False) -> None:
        if self.finished:
            return
        self.finished = True
        if self._exchange is not None:
            timed = failure and replace(failure, wait_s=self._waited_s())
            self._exchange.finish(failure=timed, closed_early=closed_early)
            if failure and failure.kind != "cancelled":
                self._note()


class WireTap:
    """Reports a reply from the bytes that its client receives."""

    def __init__(self, tap: Tap, method: str) -> None:
        self.tap = tap
        self.message = Message(reply_to=method)

    def received(self, data: bytes) -> None:
        message = self.message
        had_head = bool(message.start)
        pieces = message.feed(data)
        if message.start and not had_head:
            self.tap.head(message.status, message.headers)
        for piece in pieces:
            self.tap.chunk(piece)
        if message.done:
            self.tap.finish()
        elif message.junk:
            self.tap.finish(WireFailure("protocol"))

    def server_closed(self) -> None:
        self.tap.finish(None if self.message.ends_at_close else WireFailure("protocol"))

    def client_closed(self) -> None:
        if self.message.start:
            self.tap.finish(closed_early=True)
        else:
            self.tap.finish(WireFailure("cancelled"))

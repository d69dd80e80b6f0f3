"""The hook on aiohttp, at the moment when a session asks its connector for a connection.

A stored reply is fed as bytes to aiohttp's own protocol, so its parser, its redirects and all its timers,
the total one included, run as they do on a network.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import socket
import sys
from collections.abc import Iterator
from itertools import chain
from types import ModuleType
from typing import Any

from replay.calls.http import HttpReply, HttpRequest, WireFailure
from replay.host import HttpExchange
from replay.http import failures, framing, keys, playback
from replay.http.playback import on_the_wire
from replay.inprocess.network import sockets
from replay.inprocess.network.forwarding import (
    Tap,
    WireTap,
    run_to_ask,
    with_real_keys,
)
from replay.inprocess.patcher import Group, Patches
from replay.inprocess.run import LocalRun
from replay.inprocess.world import Step

_WATCHER = "_replay_watcher"


def _install(aiohttp: ModuleType, patches: Patches) -> None:
    original_connect, original_wait = aiohttp.BaseConnector.connect, aiohttp.StreamReader._wait

    async def connect(connector: Any, req: Any, traces: Any, timeout: Any) -> Any:
        run = run_to_ask()
        # What follows an upgrade is not HTTP. The guard on sockets decides on it.
        if run is None or "upgrade" in req.headers:
            _put_real_keys(req)
            return await original_connect(connector, req, traces, timeout)
        exchange = run.begin_http(await _reported(req, timeout))
        if exchange is not None and exchange.reply is not None:
            return await _serve(aiohttp, run, exchange, exchange.reply, connector, req, timeout)
        _put_real_keys(req)
        tap = Tap(run, exchange, timeout.sock_read)
        with tap.waiting(_connect_failure):
            connection = await original_connect(connector, req, traces, timeout)
        # The request is written after this returns, perhaps to a connection from before the run.
        sockets.hear(sockets.socket_under(connection.transport))
        _Listener(aiohttp, connection, WireTap(tap, req.method))
        return connection

    async def wait(reader: Any, *args: Any, **kwargs: Any) -> None:
        watcher = getattr(reader._protocol, _WATCHER, None)
        with watcher.reading() if watcher else contextlib.nullcontext():
            await original_wait(reader, *args, **kwargs)

    patches.set(aiohttp.BaseConnector, "connect", connect)
    patches.set(aiohttp.StreamReader, "_wait", wait)


class _Collector(list[bytes]):
    async def write(self, data: bytes, **_options: object) -> None:
        self.append(bytes(data))


async def _body_of(req: Any) -> bytes:
    """Leaves the request fit to be sent, also with a file or a generator."""
    if isinstance(req.body, bytes | bytearray):
        return bytes(req.body)
    if hasattr(req.body, "as_bytes"):
        return bytes(await req.body.as_bytes())
    # Before aiohttp 3.12 a payload can be read only once.
    await req.body.write(parts := _Collector())
    req.body = body = b"".join(parts)
    return body


async def _reported(req: Any, timeout: Any) -> HttpRequest:
    body = await _body_of(req)
    # With `compress=`, these bytes have not been compressed yet.
    left_out = "content-encoding" if req.compress else ""
    headers = tuple((name.lower(), value) for name, value in req.headers.items() if name.lower() != left_out)
    url = f"{req.url.origin()}{req.url.raw_path_qs}"
    return framing.reported(req.method, url, headers, body, timeout.sock_read or timeout.total or None)


def _put_real_keys(req: Any) -> None:
    for name, value in tuple(req.headers.items()):
        if keys.MARK in value:
            req.headers[name] = with_real_keys(value)
    if keys.MARK in (url := str(req.url)):
        req.url = type(req.url)(with_real_keys(url), encoded=True)


def _connect_failure(error: BaseException) -> WireFailure:
    cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
    return failures.socket_failure(cause, connecting=True)


def _connect_error(aiohttp: ModuleType, failure: WireFailure, req: Any) -> Exception:
    cause = failures.socket_error(failure)
    if isinstance(cause, TimeoutError):
        return cause
    error_class = aiohttp.ClientConnectorError
    if isinstance(cause, socket.gaierror):
        error_class = getattr(aiohttp, "ClientConnectorDNSError", error_class)
    elif type(cause).__name__ == "SSLCertVerificationError":
        error_class = aiohttp.ClientConnectorCertificateError
    elif type(cause).__module__ == "ssl":
        error_class = aiohttp.ClientConnectorSSLError
    error: Exception = error_class(req.connection_key, cause)
    error.__cause__ = cause
    return error


async def _serve(
    aiohttp: ModuleType,
    run: LocalRun,
    exchange: HttpExchange,
    reply: HttpReply,
    connector: Any,
    req: Any,
    timeout: Any,
) -> Any:
    # No limit on reading is given: the protocol's own timer keeps it.
    wait_s, failure = playback.opening(reply, None, timeout.sock_connect or timeout.connect)
    if failure and failure.kind in ("refused", "connect_timeout"):
        await run.step_of(exchange).asleep(wait_s)
        raise _connect_error(aiohttp, failure, req)

    def steps() -> Iterator[playback.Step]:
        for step_s, item in chain([(wait_s, failure or b"")], on_the_wire(reply, req.method, None)):
            # What came just at the limit was in time, and the protocol's timer would win the tie.
            yield step_s * 0.999 if step_s == timeout.sock_read else step_s, item

    loop = asyncio.get_running_loop()
    protocol = sys.modules["aiohttp.client_proto"].ResponseHandler(loop)
    protocol.force_close()
    transport = _ServingTransport(
        protocol, run.step_of(exchange), steps(), exchange if reply.closed_early else None
    )
    setattr(protocol, _WATCHER, transport)
    protocol.connection_made(transport)
    return aiohttp.connector.Connection(connector, req.connection_key, protocol, loop)


class _ServingTransport(asyncio.Transport):
    """Drops what is written to it, and from the first write on plays the reply by the loop's timers."""

    def __init__(
        self, protocol: Any, call: Step, steps: Iterator[playback.Step], cut_short: HttpExchange | None
    ) -> None:
        super().__init__()
        self._protocol = protocol
        self._call = call
        self._steps = steps
        self._cut_short = cut_short
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.Handle | asyncio.Task[None] | None = None
        self._started = self._closed = self._paused = self._played = False

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        if self._played and self._cut_short:
            self._cut_short.read_past_end()
        yield

    def write(self, data: Any) -> None:
        if not self._started:
            self._started = True
            self._schedule()

    def writelines(self, list_of_data: Any) -> None:
        self.write(b"")

    def get_write_buffer_size(self) -> int:
        return 0

    def _schedule(self) -> None:
        if self._closed or self._paused or self._timer:
            return
        step = next(self._steps, None)
        if step is None:
            self._played = True
        elif step[0] < math.inf:
            self._timer = self._loop.call_later(step[0], self._arrive, *step)
        else:
            self._steps = iter([step])

    def _arrive(self, waited_s: float, item: bytes | WireFailure) -> None:
        if self._call.completes(waited_s):
            if self._call.is_ordered:
                self._timer = self._loop.create_task(self._deliver_in_order(item))
                return
            self._call.note()
        self._deliver(item)

    async def _deliver_in_order(self, item: bytes | WireFailure) -> None:
        await self._call.aend()
        self._deliver(item)

    def _deliver(self, item: bytes | WireFailure) -> None:
        self._timer = None
        if not isinstance(item, WireFailure):
            if item:
                self._protocol.data_received(item)
            self._schedule()
        elif item.kind == "timeout":
            self._steps = iter(())
            self._protocol._on_read_timeout()
        else:
            self._closed = True
            self._protocol.connection_lost(None if item.kind == "protocol" else failures.socket_error(item))

    def pause_reading(self) -> None:
        self._paused = True

    def resume_reading(self) -> None:
        self._paused = False
        self._schedule()

    def is_closing(self) -> bool:
        return self._closed

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if not self._closed:
            self._closed = True
            self._loop.call_soon(self._protocol.connection_lost, None)

    abort = close


class _Listener:
    """Reports what a real connection receives, until the session lets go of it."""

    def __init__(self, aiohttp: ModuleType, connection: Any, wire: WireTap) -> None:
        self._wire = wire
        self._gave_up = False
        self._patches = Patches()
        protocol = connection.protocol
        set_response_params, set_exception = protocol.set_response_params, protocol.set_exception

        def on_response_params(**params: Any) -> None:
            set_response_params(**params)
            protocol._parser = _TappedParser(protocol._parser, wire)

        def on_exception(error: BaseException, *cause: Any) -> None:
            if isinstance(error, aiohttp.ServerDisconnectedError):
                wire.server_closed()
            else:
                root = cause[0] if cause and isinstance(cause[0], OSError) else error
                wire.tap.finish(failures.socket_failure(root, connecting=False))
            set_exception(error, *cause)

        self._patches.set(protocol, _WATCHER, self)
        self._patches.set(protocol, "set_response_params", on_response_params)
        self._patches.set(protocol, "set_exception", on_exception)
        awaited = contextlib.ExitStack()
        awaited.enter_context(wire.tap.run.world.real_io())
        self._patches.on_undo(awaited.close)
        connection.add_callback(self._released)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Tells a reader that was cancelled or timed out from one that had read enough."""
        self._gave_up = True
        yield
        self._gave_up = False

    def _released(self) -> None:
        self._patches.undo()
        if self._gave_up:
            self._wire.tap.finish(WireFailure("cancelled"))
        self._wire.client_closed()


class _TappedParser:
    def __init__(self, parser: Any, wire: WireTap) -> None:
        self._parser = parser
        self._wire = wire

    def __getattr__(self, name: str) -> Any:
        return getattr(self._parser, name)

    def feed_data(self, data: bytes) -> Any:
        self._wire.received(data)
        return self._parser.feed_data(data)

    def feed_eof(self) -> Any:
        if self._wire.message.ends_at_close:
            self._wire.server_closed()
        return self._parser.feed_eof()


GROUPS = (
    Group(
        "aiohttp",
        _install,
        needs=(
            "client_proto.ResponseHandler._on_read_timeout",
            "client_proto.ResponseHandler.force_close",
            "client_proto.ResponseHandler.set_response_params",
            "connector.Connection.add_callback",
        ),
        entries=("BaseConnector.connect",),
    ),
)

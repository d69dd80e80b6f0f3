"""The hooks on asyncio's connections, and on the TLS that anyio lays over them.

A transport hands the reply to its protocol, so a stored one is played by the loop's timers, and the client's
own deadlines run beside them.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import sys
from collections.abc import Awaitable, Callable
from types import ModuleType
from typing import Any

from replay.inprocess.network import sockets
from replay.inprocess.network.forwarding import is_passing, run_to_ask
from replay.inprocess.network.raw.blocking import (
    made_up_line,
    made_up_lookup,
    open_line,
    quietly,
    run_that_knows,
)
from replay.inprocess.network.raw.lines import Line, Served, line_for, lines
from replay.inprocess.patcher import Group, Patches

_MOST_BYTES = 1 << 18

# Connecting


def _install(_asyncio: ModuleType, patches: Patches) -> None:
    loop_class: Any = asyncio.selector_events.BaseSelectorEventLoop
    getaddrinfo, connect = loop_class.getaddrinfo, loop_class.sock_connect
    make_transport, start = loop_class._create_connection_transport, loop_class.start_tls

    async def look_up(loop: Any, host: Any, port: Any, **options: int) -> Any:
        name = sockets.text_of(host)
        run = run_that_knows([name], port) if sockets.needs_lookup(name) else None
        with quietly(run):
            return made_up_lookup(run, name, port) or await getaddrinfo(loop, host, port, **options)

    async def sock_connect(loop: Any, sock: Any, address: Any) -> None:
        run = open_line(sock, address)
        if not made_up_line(sock):
            with quietly(run):
                await connect(loop, sock, address)

    async def create_transport(
        loop: Any, sock: Any, factory: Any, ssl: Any, server_hostname: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if not ssl or not made_up_line(sock):
            with _shaking_hands(sock if ssl else None):
                return await make_transport(loop, sock, factory, ssl, server_hostname, *args, **kwargs)
        lines[sock].tls = True
        transport, protocol = await make_transport(loop, sock, factory, None, None)
        return _as_if_encrypted(transport, ssl, server_hostname), protocol

    async def start_tls(loop: Any, transport: Any, protocol: Any, context: Any, **options: Any) -> Any:
        sock = sockets.socket_under(transport)
        if not made_up_line(sock):
            with _shaking_hands(sock):
                return await start(loop, transport, protocol, context, **options)
        transport.set_protocol(protocol)
        return _as_if_encrypted(transport, context, options.get("server_hostname"))

    patches.set(loop_class, "getaddrinfo", look_up)
    patches.set(loop_class, "sock_connect", sock_connect)
    patches.set(loop_class, "_create_connection_transport", create_transport)
    patches.set(loop_class, "start_tls", start_tls)
    patches.set(loop_class, "sock_recv", _receiving(loop_class.sock_recv))
    patches.set(loop_class, "sock_recv_into", _receiving(loop_class.sock_recv_into))
    for cls in (asyncio.selector_events._SelectorSocketTransport, asyncio.sslproto._SSLProtocolTransport):  # type: ignore[attr-defined]
        patches.set(cls, "writelines", _writing(cls.writelines, cls.write, b"".join))
        patches.set(cls, "write", _writing(cls.write, cls.write, lambda data: data))


def _as_if_encrypted(transport: Any, context: Any, server_hostname: str | None) -> Any:
    ssl = sys.modules["ssl"]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if context is True else context
    tls = context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname=server_hostname or None)
    transport._extra.update(sslcontext=context, ssl_object=tls)
    lines[sockets.socket_under(transport)].tls = True
    return transport


def _shaking_hands(sock: Any) -> contextlib.AbstractContextManager[object]:
    """From here on the socket carries ciphertext. The line hears the plain bytes, and tells the guard."""
    line = lines.get(sock) if sock is not None else None
    if line is None or line.opaque or (run := run_to_ask()) is None:
        return contextlib.nullcontext()
    line.tls = line.above = True
    if not any(run.allows(name, line.peer[1]) for name in line.names):
        sockets.hear(sock)
    return run.world.real_io()


def _receiving(original: Callable[..., Awaitable[Any]]) -> Any:
    """The loop does the waiting, and the hook on the socket the reading."""

    async def receive(loop: Any, sock: Any, *args: Any, **kwargs: Any) -> Any:
        line = lines.get(sock)
        if line is not None and line.served is not None:
            await _wait(line.served)
        with line.tap.tap.run.world.real_io() if line and line.tap else contextlib.nullcontext():
            return await original(loop, sock, *args, **kwargs)

    return receive


async def _wait(served: Served) -> None:
    """If the wait is cancelled, the next one starts anew."""
    if served.call is not None and served.next is not None:
        await served.call.asleep(served.next[0])
    served.wait_s()


# Transports


def _writing(original: Callable[..., None], write: Callable[..., None], join: Callable[[Any], Any]) -> Any:
    def method(transport: Any, given: Any) -> None:
        given = given if original is write else list(given)
        sock, data = sockets.socket_under(transport), join(given)
        is_bytes = isinstance(data, bytes | bytearray | memoryview)
        line = line_for(sock, data) if is_bytes and not (is_passing() or transport.is_closing()) else None
        is_encrypted = transport.get_extra_info("ssl_object") is not None
        # Under TLS, the transport below writes ciphertext.
        if line is None or (line.tls and not is_encrypted) or (run := run_to_ask()) is None:
            return original(transport, given)
        line.above, line.tls = True, is_encrypted
        served, tap = line.served, line.tap
        due = line.write(run, bytes(data), None)
        if line.served is not served and line.served is not None:
            _play(transport, line, line.served)
        if line.tap is not tap and line.tap is not None:
            sockets.hear(sock)
            _Listener(transport, line)
        if due:
            with quietly(run if line.tap else None):
                write(transport, due)
        return None

    return method


def _feed(protocol: Any, data: bytes) -> None:
    if isinstance(protocol, asyncio.BufferedProtocol):
        asyncio.protocols._feed_data_to_buffered_proto(protocol, data)  # type: ignore[attr-defined]
    else:
        protocol.data_received(data)


def _play(transport: Any, line: Line, served: Served) -> None:
    def arrive() -> None:
        if served.call is None or not served.call.completes(wait_s):
            deliver()
        elif served.call.is_ordered:
            loop.create_task(served.call.aend()).add_done_callback(lambda _: deliver())
        else:
            served.call.note()
            deliver()

    def deliver() -> None:
        if line.served is not served or transport.is_closing() or served.run.engine.ended:
            return
        protocol = transport.get_protocol()
        served.wait_s()
        try:
            data = served.read(_MOST_BYTES)
        except OSError as error:
            transport.set_protocol(asyncio.Protocol())
            transport.abort()
            protocol.connection_lost(error)
            return
        if data:
            _feed(protocol, data)
            _play(transport, line, served)
        elif not protocol.eof_received():
            transport.close()

    loop = asyncio.get_running_loop()
    wait_s = served.next[0] if served.next else 0.0 if served.closes else math.inf
    if wait_s < math.inf:
        loop.call_later(wait_s, arrive)


class _Listener(asyncio.Protocol):
    """Stands before the client's protocol until a live reply is over."""

    def __init__(self, transport: Any, line: Line) -> None:
        assert line.tap is not None
        self._transport, self._line, self._tap = transport, line, line.tap.tap
        self._protocol = transport.get_protocol()
        self._awaited = contextlib.ExitStack()
        self._awaited.enter_context(self._tap.run.world.real_io())
        transport.set_protocol(self)

    def _step_aside_if_over(self) -> None:
        if self._tap.finished:
            self._awaited.close()
            if self._transport.get_protocol() is self:
                self._transport.set_protocol(self._protocol)

    def data_received(self, data: bytes) -> None:
        self._line.received(data)
        self._step_aside_if_over()
        _feed(self._protocol, data)

    def eof_received(self) -> Any:
        self._line.received(b"")
        self._step_aside_if_over()
        return self._protocol.eof_received()

    def connection_lost(self, error: Exception | None) -> None:
        if error is not None:
            self._line.broke(error)
        self._line.client_closed()
        self._awaited.close()
        self._protocol.connection_lost(error)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()


# anyio


def _install_anyio(tls: ModuleType, patches: Patches) -> None:
    original = tls.TLSStream._call_sslobject_method

    async def call(stream: Any, method: Any, *args: Any) -> Any:
        sock = sockets.socket_under(getattr(stream.transport_stream, "_transport", None))
        line, name = lines.get(sock) if sock is not None else None, method.__name__
        if line is None or line.opaque or (run := run_to_ask()) is None:
            return await original(stream, method, *args)
        if name == "write":
            if due := line.write(run, bytes(args[0]), None):
                await original(stream, method, due)
            return len(args[0])
        if name == "read" and line.served is not None:
            await _wait(line.served)
            return line.served.read(args[0])
        if line.dead_end is not None:
            line.tls = True
            return line.refuse(run) if name == "read" else None
        try:
            with _shaking_hands(sock):
                result = await original(stream, method, *args)
        except Exception as error:
            line.broke(error.__cause__ or error)
            raise
        if name == "read":
            line.received(result)
        return result

    patches.set(tls.TLSStream, "_call_sslobject_method", call)


GROUPS = (Group("asyncio", _install), Group("anyio.streams.tls", _install_anyio))

"""The hooks on `http.client`, and so on urllib, urllib3, requests and boto3, which are built on it.

A connection is made only once the request is whole and the run has chosen to forward it. Each retry and
each redirect is a call of its own.
"""

from __future__ import annotations

import errno
import functools
import io
import socket
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from replay.calls.http import HttpReply, WireFailure
from replay.host import HttpExchange
from replay.http import failures, framing, keys, playback
from replay.http.framing import Message
from replay.http.playback import on_the_wire
from replay.inprocess.network.forwarding import Tap, WireTap, run_to_ask, with_real_keys
from replay.inprocess.patcher import Group, Patches
from replay.inprocess.run import LocalRun

_PUT_OFF = "_replay_validate"
_read_failure = functools.partial(failures.socket_failure, connecting=False)


def _install(client: ModuleType, patches: Patches) -> None:
    base = client.HTTPConnection
    original_putrequest, original_getresponse = base.putrequest, base.getresponse
    original_putheader = base.putheader

    def putrequest(connection: Any, method: str, url: str, *args: Any, **kwargs: Any) -> None:
        _step_aside(connection)
        run = None if method == "CONNECT" else run_to_ask()
        original_putrequest(connection, method, url if run else _with_real_keys(url), *args, **kwargs)
        if run is not None:
            connection.sock = CallSocket(run, _connector_for(connection))

    def putheader(connection: Any, header: Any, *values: Any) -> None:
        if not isinstance(connection.sock, CallSocket):
            values = tuple(map(_with_real_keys, values))
        original_putheader(connection, header, *values)

    def getresponse(connection: Any) -> Any:
        try:
            return original_getresponse(connection)
        finally:
            _step_aside(connection)

    patches.set(base, "putrequest", putrequest)
    patches.set(base, "putheader", putheader)
    patches.set(base, "getresponse", getresponse)
    for name in ("HTTPConnection", "HTTPSConnection"):
        if hasattr(client, name):
            _put_off_connect(getattr(client, name), patches)


def _with_real_keys(value: Any) -> Any:
    text = value.decode("latin-1") if isinstance(value, bytes) else value
    return with_real_keys(text) if isinstance(text, str) and keys.MARK in text else value


def _step_aside(connection: Any) -> None:
    if isinstance(connection.sock, CallSocket):
        connection.sock.step_aside()


def _put_off_connect(connection_class: Any, patches: Patches) -> None:
    """For programs that call `connect()` themselves before the request."""
    original = connection_class.connect

    def connect(connection: Any) -> None:
        # A subclass's `connect` that calls this one goes on to use the socket.
        run = run_to_ask() if type(connection).connect is connect else None
        if run is None:
            original(connection)
        elif connection.sock is None:
            connection.sock = CallSocket(run, _Connector(connection))

    patches.set(connection_class, "connect", connect)


class _Connector:
    """How the standard library connects, and how it reports that it couldn't."""

    decodes = False
    connects_while_sending = True
    """`urllib` wraps an error in `URLError` only if sending raised it."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    def connect(self) -> None:
        if self.connection.sock is None:
            self.connection.connect()

    def read_failure(self, error: BaseException) -> WireFailure:
        return failures.socket_failure(error, connecting=True)

    def error_for(self, failure: WireFailure) -> Exception:
        return failures.socket_error(failure)

    def pretend_connected(self) -> None:
        """Sets whatever a real `connect` would have."""


class CallSocket:
    """What a connection has in place of its socket for the length of one call.

    The client writes its request to it and parses the reply from it, so its own code does all that it does
    on a network, and raises its own exceptions.
    """

    def __init__(self, run: LocalRun, connector: _Connector) -> None:
        connection = self._connection = connector.connection
        self._run = run
        self._connector = connector
        self._real: Any = connection.sock
        limit_s = connection.timeout if self._real is None else self._real.gettimeout()
        self._timeout_s = limit_s if isinstance(limit_s, int | float | None) else socket.getdefaulttimeout()
        self.connect_timeout_s = self._timeout_s
        self._sent: list[bytes] = []
        self._body: list[bytes] = []
        self._request = Message()
        self._reader: _Reader | None = None

    def step_aside(self) -> None:
        """Gives the connection its own socket back, if it has one."""
        if self._connection.sock is self:
            self._connection.sock = self._real

    def settimeout(self, timeout_s: float | None) -> None:
        self._timeout_s = timeout_s
        if self._real is not None:
            self._real.settimeout(timeout_s)

    def gettimeout(self) -> float | None:
        return self._timeout_s

    def setsockopt(self, *option: Any) -> None:
        if self._real is not None:
            self._real.setsockopt(*option)

    def shutdown(self, how: int) -> None:
        if self._real is not None:
            self._real.shutdown(how)

    def close(self) -> None:
        if self._real is not None:
            self._real.close()
        if self._reader is not None and not self._reader.handed_over:
            self._reader.close()

    def sendall(self, data: bytes) -> None:
        # A view refuses text, as a socket does; `http.client` then tries the data as an iterable.
        data = bytes(memoryview(data))
        self._sent.append(data)
        self._body += self._request.feed(data)
        if self._request.done and self._reader is None and self._connector.connects_while_sending:
            self._reader = self._ask()

    def makefile(self, *_args: Any, **_kwargs: Any) -> io.BufferedReader:
        try:
            self._reader = self._reader or self._ask()
        except BaseException as error:
            # This is called from a response's constructor, and one that is half built can't be closed.
            self._reader = _Reader(self, _raising(error))
        self._reader.handed_over = True
        return io.BufferedReader(self._reader, 65536)

    def _ask(self) -> _Reader:
        method, target = self._request.start[:2]
        headers = tuple(pair for pair in self._request.headers if not pair[0].startswith("proxy-"))
        url = _url(self._connection, target)
        request = framing.reported(method, url, headers, b"".join(self._body), self._timeout_s)
        exchange = self._run.begin_http(request)
        if exchange is None or exchange.reply is None:
            return self._forward(exchange, method)
        reply = exchange.reply
        wait_s, failure = playback.opening(reply, self._timeout_s, self.connect_timeout_s)
        if failure and failure.kind in ("refused", "connect_timeout"):
            self._run.step_of(exchange).sleep(wait_s)
            raise self._connector.error_for(failure)
        self._connector.pretend_connected()
        return _Reader(self, self._served(exchange, reply, method))

    def _served(self, exchange: HttpExchange, reply: HttpReply, method: str) -> Iterator[bytes]:
        wait_s, failure = playback.opening(reply, self._timeout_s, self.connect_timeout_s)
        step = self._run.step_of(exchange)
        step.sleep(wait_s)
        for wait_s, item in [(0.0, failure)] if failure else on_the_wire(reply, method, self._timeout_s):
            if wait_s:
                step.sleep(wait_s)
            if not isinstance(item, WireFailure):
                yield item
            elif item.kind == "protocol":
                return
            else:
                raise failures.socket_error(item)
        if reply.closed_early:
            exchange.read_past_end()

    def _forward(self, exchange: HttpExchange | None, method: str) -> _Reader:
        head, gap, rest = b"".join(self._sent).partition(b"\r\n\r\n")
        if keys.MARK.encode() in head:
            head = with_real_keys(head.decode("latin-1")).encode("latin-1")
        connection = self._connection
        tap = Tap(self._run, exchange, self._timeout_s, decodes=self._connector.decodes)
        self.step_aside()
        # By now urllib3 has put the limit for reading in place of the one for connecting.
        limit_s = connection.timeout
        connection.timeout = self.connect_timeout_s
        try:
            with tap.waiting(self._connector.read_failure):
                self._connector.connect()
        finally:
            connection.timeout = limit_s
        self._real, connection.sock = connection.sock, self
        self._real.settimeout(self._timeout_s)
        with tap.waiting(_read_failure):
            _send(self._real, head + gap + rest)
        wire, source = WireTap(tap, method), self._real.makefile("rb", 0)

        def on_close() -> None:
            source.close()
            wire.client_closed()

        return _Reader(self, _passed(source, wire), on_close)


def _raising(error: BaseException) -> Iterator[bytes]:
    yield from ()
    raise error


def _send(real: socket.socket, data: bytes) -> None:
    try:
        real.sendall(data)
    except OSError as error:
        # A server may answer and close before it has read everything. Reading tells which it was.
        if error.errno not in (errno.EPIPE, errno.ECONNRESET, errno.EPROTOTYPE):
            raise


def _passed(source: Any, wire: WireTap) -> Iterator[bytes]:
    while True:
        with wire.tap.waiting(_read_failure):
            data = source.read(65536)
        if not data:
            wire.server_closed()
            return
        wire.received(data)
        yield data
        wire.tap.restart_clock()


def _url(connection: Any, target: str) -> str:
    """The origin's, whether the request goes there, through a tunnel or to a forwarding proxy."""
    if target.startswith(("http://", "https://")):
        return target
    host, port = connection.host, connection.port
    if connection._tunnel_host:
        host, port = connection._tunnel_host, connection._tunnel_port
    scheme, usual_port = ("https", 443) if connection.default_port == 443 else ("http", 80)
    if ":" in host and not host.startswith("["):
        host = f"[{host}]"
    return f"{scheme}://{host}{'' if port in (None, usual_port) else f':{port}'}{target}"


class _Reader(io.RawIOBase):
    def __init__(
        self, sock: CallSocket, parts: Iterator[bytes], on_close: Callable[[], None] = lambda: None
    ) -> None:
        self.handed_over = False
        # As on a real socket's file, where clients reach for it to change a stream's timeout.
        self._sock = sock
        self._parts = parts
        self._on_close = on_close
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._unread:
            self._unread = memoryview(next(self._parts, b""))
        size = min(len(buffer), len(self._unread))
        buffer[:size] = self._unread[:size]
        self._unread = self._unread[size:]
        return size

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._on_close()


# urllib3


def _install_urllib3(pools: ModuleType, patches: Patches) -> None:
    """urllib3 connects before it writes a request, if there is TLS to check or a tunnel to open."""
    pool_class = pools.HTTPSConnectionPool
    original_validate, original_prepare = pool_class._validate_conn, pool_class._prepare_proxy

    def validate_conn(pool: Any, connection: Any) -> None:
        if run_to_ask() is None:
            original_validate(pool, connection)
        else:
            setattr(connection, _PUT_OFF, lambda connection: original_validate(pool, connection))

    def prepare_proxy(pool: Any, connection: Any) -> None:
        unplugged = Patches()
        if run_to_ask() is not None:
            unplugged.set(connection, "connect", lambda: None)
        try:
            original_prepare(pool, connection)
        finally:
            unplugged.undo()

    patches.set(pool_class, "_validate_conn", validate_conn)
    patches.set(pool_class, "_prepare_proxy", prepare_proxy)


def _connector_for(connection: Any) -> _Connector:
    urllib3 = sys.modules.get("urllib3.connection")
    if urllib3 is not None and isinstance(connection, urllib3.HTTPConnection):
        return _Urllib3Connector(connection)
    return _Connector(connection)


class _Urllib3Connector(_Connector):
    # It sets the limit for reading only after it has sent the request.
    connects_while_sending = False

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self._validate: Callable[[Any], None] | None = vars(connection).pop(_PUT_OFF, None)
        self._errors = sys.modules["urllib3.exceptions"]
        self.decodes = not type(connection).__module__.startswith("botocore")

    def connect(self) -> None:
        if self._validate:
            self._validate(self.connection)
        super().connect()

    def read_failure(self, error: BaseException) -> WireFailure:
        if isinstance(error, self._errors.HTTPError) and isinstance(error.__cause__, OSError):
            error = error.__cause__
        return super().read_failure(error)

    def error_for(self, failure: WireFailure) -> Exception:
        connection, cause = self.connection, failures.socket_error(failure)
        if isinstance(cause, socket.gaierror) and hasattr(self._errors, "NameResolutionError"):
            error = self._errors.NameResolutionError(connection.host, connection, cause)
        elif isinstance(cause, TimeoutError):
            limit_s = connection.sock.connect_timeout_s
            message = f"Connection to {connection.host} timed out. (connect timeout={limit_s})"
            error = self._errors.ConnectTimeoutError(connection, message)
        elif type(cause).__module__ == "ssl":
            return cause
        else:
            error = self._errors.NewConnectionError(
                connection, f"Failed to establish a new connection: {cause}"
            )
        assert isinstance(error, Exception)
        error.__cause__ = cause
        return error

    def pretend_connected(self) -> None:
        # Or a failure of the server would be blamed on the proxy.
        self.connection._has_connected_to_proxy = bool(getattr(self.connection, "proxy", None))


GROUPS = (
    Group("http.client", _install, required=True),
    Group("urllib3.connectionpool", _install_urllib3, entries=("HTTPSConnectionPool.urlopen",)),
)

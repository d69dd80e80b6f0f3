"""The hook on `http.client`, and so on urllib, urllib3, requests and boto3, which are built on it.

A connection is made only once the request is whole and the run has chosen to forward it. Each retry and
each redirect is a call of its own.
"""

from __future__ import annotations

import socket
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from replay.calls.http import WireFailure
from replay.inprocess.network import credentials
from replay.inprocess.network.http import failures
from replay.inprocess.network.http.forwarding import run_to_ask, with_real_keys
from replay.inprocess.network.http.httplib_socket import Dialler, StandInSocket
from replay.inprocess.patcher import Patches

_PUT_OFF = "_replay_validate"


def install(client: ModuleType, patches: Patches) -> None:
    base = client.HTTPConnection
    original_putrequest, original_getresponse = base.putrequest, base.getresponse
    original_putheader = base.putheader

    def putrequest(connection: Any, method: str, url: str, *args: Any, **kwargs: Any) -> None:
        _step_aside(connection)
        run = None if method == "CONNECT" else run_to_ask()
        original_putrequest(connection, method, url if run else _with_real_keys(url), *args, **kwargs)
        if run is not None:
            connection.sock = StandInSocket(run, _dialler(connection))
            # botocore would poll the socket for a "100 Continue" before it sends the body.
            if hasattr(connection, "_expect_header_set"):
                connection._expect_header_set = False

    def putheader(connection: Any, header: Any, *values: Any) -> None:
        if not isinstance(connection.sock, StandInSocket):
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
    return with_real_keys(text) if isinstance(text, str) and credentials.MARK in text else value


def _step_aside(connection: Any) -> None:
    if isinstance(connection.sock, StandInSocket):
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
            connection.sock = StandInSocket(run, Dialler(connection))

    patches.set(connection_class, "connect", connect)


def install_urllib3(pools: ModuleType, patches: Patches) -> None:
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


def _dialler(connection: Any) -> Dialler:
    urllib3 = sys.modules.get("urllib3.connection")
    if urllib3 is not None and isinstance(connection, urllib3.HTTPConnection):
        return _Urllib3Dialler(connection)
    return Dialler(connection)


class _Urllib3Dialler(Dialler):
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

"""Between the exceptions of httpx or httpx2 and `WireFailure`."""

from __future__ import annotations

import contextlib
from types import ModuleType

from replay.calls.http import WireFailure
from replay.inprocess.network.http import failures

_KINDS: tuple[tuple[str, failures.Kind], ...] = (
    ("ConnectTimeout", "connect_timeout"),
    ("PoolTimeout", "connect_timeout"),
    ("TimeoutException", "timeout"),
    ("ConnectError", "refused"),
    ("ProxyError", "refused"),
    ("NetworkError", "reset"),
    ("RemoteProtocolError", "protocol"),
)
_CLASSES = {
    "connect_timeout": "ConnectTimeout",
    "refused": "ConnectError",
    "timeout": "ReadTimeout",
    "reset": "ReadError",
    "protocol": "RemoteProtocolError",
}


def read(httpx: ModuleType, error: BaseException) -> WireFailure:
    for name, kind in _KINDS:
        if isinstance(error, getattr(httpx, name)):
            return failures.failure_of(kind, error)
    return failures.failure_of("other", error)


def build(httpx: ModuleType, failure: WireFailure, *, in_body: bool, is_async: bool) -> Exception:
    """In this module's own classes, even if the other of the two recorded it."""
    module, _, name = failure.type_name.rpartition(".")
    if failure.type_name == failures.UNDECODABLE.type_name:
        module, name = "httpx", "DecodingError"
    recorded = vars(httpx).get(name) if module.partition(".")[0] in ("httpx", "httpx2") else None
    if isinstance(recorded, type) and issubclass(recorded, httpx.RequestError):
        error: Exception = recorded(failure.message)
        return error
    # A user's own transport can raise anything.
    if failure.kind == "other" and (standard := failures.standard_class(failure, Exception)):
        with contextlib.suppress(TypeError):
            return standard(failure.message)
    message = failure.message or _usual_message(failure, in_body=in_body, is_async=is_async)
    usual: type[Exception] = getattr(httpx, _CLASSES.get(failure.kind, "TransportError"))
    return usual(message)


def _usual_message(failure: WireFailure, *, in_body: bool, is_async: bool) -> str:
    if failure.kind == "protocol":
        if in_body:
            return "peer closed connection without sending complete message body (incomplete chunked read)"
        return "Server disconnected without sending a response."
    if is_async:
        return "All connection attempts failed" if failure.kind == "refused" else ""
    return str(failures.socket_error(failure))

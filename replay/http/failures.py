"""Between the exceptions of sockets and `WireFailure`. A cassette's `type_name` never causes an import."""

from __future__ import annotations

import errno
import os
import re
import sys
from typing import Literal, TypeVar

from replay.calls.http import WireFailure

Kind = Literal["connect_timeout", "refused", "timeout", "reset", "protocol", "cancelled", "other"]
E = TypeVar("E", bound=Exception)

UNDECODABLE = WireFailure("other", message="The body can't be decompressed.", type_name="zlib.error")

_NUMBERED = re.compile(r"\[Errno (-?\d{1,9})\] (.*)", re.DOTALL)
_STANDARD_MODULES = ("builtins", "socket", "ssl")


def failure_of(kind: Kind, error: BaseException) -> WireFailure:
    if not isinstance(error, Exception):
        return WireFailure("cancelled")
    return WireFailure(kind, 0.0, str(error), f"{type(error).__module__}.{type(error).__name__}")


def socket_failure(error: BaseException, *, connecting: bool) -> WireFailure:
    if isinstance(error, TimeoutError):
        return failure_of("connect_timeout" if connecting else "timeout", error)
    if connecting:
        return failure_of("refused", error)
    return failure_of("reset" if isinstance(error, ConnectionError) else "other", error)


def standard_class(failure: WireFailure, base: type[E]) -> type[E] | None:
    """The class that was raised, if it is one of Python's own."""
    module, _, name = failure.type_name.rpartition(".")
    found = getattr(sys.modules.get(module), name, None) if module in _STANDARD_MODULES else None
    return found if isinstance(found, type) and issubclass(found, base) else None


def socket_error(failure: WireFailure) -> OSError:
    """What a socket raises for this failure: with the recorded words, since agents pass them to models."""
    if recorded := standard_class(failure, OSError):
        if numbered := _NUMBERED.fullmatch(failure.message):
            return recorded(int(numbered[1]), numbered[2])
        if recorded.__module__ == "ssl":
            return recorded(1, failure.message)
        return recorded(failure.message)
    if failure.kind in ("timeout", "connect_timeout"):
        return TimeoutError("timed out")
    number = errno.ECONNREFUSED if failure.kind == "refused" else errno.ECONNRESET
    return OSError(number, os.strerror(number))

"""What a client meets, and when, as a stored reply is served. No I/O and no client: hooks do the waiting."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from replay.calls.http import HttpReply, WireFailure

Step = tuple[float, bytes | WireFailure]
"""Wait this many seconds, perhaps for ever; then give the client these bytes, or break."""

_TIMED_OUT = WireFailure("timeout")


def opening(
    reply: HttpReply, read_timeout_s: float | None, connect_timeout_s: float | None
) -> tuple[float, WireFailure | None]:
    """The wait for the headers, and the failure that comes in their place, if one does."""
    if reply.status:
        return (reply.wait_s, None) if _within(reply.wait_s, read_timeout_s) else _timeout(read_timeout_s)
    failure = reply.failure or WireFailure("cancelled")
    limit_s = connect_timeout_s if failure.kind in ("connect_timeout", "refused") else read_timeout_s
    return _breaking(failure, max(reply.wait_s, failure.wait_s), limit_s)


def steps(reply: HttpReply, timeout_s: float | None) -> Iterator[Step]:
    """The body, for a client that waits `timeout_s` for each byte. Nothing follows a failure."""
    endless = itertools.repeat(reply.for_ever) if reply.for_ever else ()
    for data, wait_s in itertools.chain(reply.chunks, endless):
        if not _within(wait_s, timeout_s):
            yield _timeout(timeout_s)
            return
        yield wait_s, data
    if reply.failure:
        yield _breaking(reply.failure, reply.failure.wait_s, timeout_s)


def _within(wait_s: float, timeout_s: float | None) -> bool:
    return timeout_s is None or wait_s <= timeout_s


def _timeout(timeout_s: float | None) -> tuple[float, WireFailure]:
    return math.inf if timeout_s is None else timeout_s, _TIMED_OUT


def _breaking(failure: WireFailure, wait_s: float, timeout_s: float | None) -> tuple[float, WireFailure]:
    if failure.kind == "cancelled":
        return _timeout(timeout_s)
    if timeout_s is None or wait_s <= timeout_s:
        return wait_s, failure
    if failure.kind in ("timeout", "connect_timeout", "refused"):
        return timeout_s, failure
    return _timeout(timeout_s)

"""What a client meets, and when, as a stored reply is served. The caller does the waiting."""

from __future__ import annotations

import base64
import itertools
import math
import re
import zlib
from collections.abc import Iterator
from http import HTTPStatus

from replay.calls.http import Headers, HttpReply, WireFailure, header, without
from replay.http import codings
from replay.http.framing import has_body

WAS_GZIPPED = "x-replay-was-gzipped"
"""Marks a reply to a client that leaves decompression to its caller, who may do it without looking."""

Step = tuple[float, bytes | WireFailure]
"""Wait this many seconds, perhaps for ever; then give the client these bytes, or break."""

_TIMED_OUT = WireFailure("timeout")
_FRAMING = frozenset({"content-length", "transfer-encoding", WAS_GZIPPED})
_LINE_BREAKS = re.compile(r"[\r\n\0]")
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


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


def duration_s(reply: HttpReply) -> float:
    """The sum of its waits, for a client with no timeout."""
    if not reply.status:
        return opening(reply, None, None)[0]
    if reply.for_ever:
        return math.inf
    last_s = _breaking(reply.failure, reply.failure.wait_s, None)[0] if reply.failure else 0.0
    return reply.wait_s + sum([chunk.wait_s for chunk in reply.chunks]) + last_s


def on_the_wire(reply: HttpReply, method: str, timeout_s: float | None) -> Iterator[Step]:
    """A reply whose headers have come, as a server would write it: the head at once, then the body."""
    encoding: Headers = ()
    if header(reply.headers, WAS_GZIPPED) and reply.chunks:
        reply, encoding = codings.gzipped(reply), (("content-encoding", "gzip"),)
    headers = _with_checksums(served_headers(reply, method), reply) + encoding
    lines = [f"HTTP/1.1 {reply.status} {_PHRASES.get(reply.status, '')}"]
    lines += [_LINE_BREAKS.sub(" ", f"{name}: {value}") for name, value in headers]
    yield 0.0, b"".join([header_bytes(line) + b"\r\n" for line in lines]) + b"\r\n"
    if not has_body(method, reply.status):
        return
    chunked = header(headers, "content-length") is None
    for wait_s, item in steps(reply, timeout_s):
        if isinstance(item, WireFailure):
            yield wait_s, item
            return
        if item:
            yield wait_s, b"%x\r\n%b\r\n" % (len(item), item) if chunked else item
    if chunked and not reply.closed_early:
        yield 0.0, b"0\r\n\r\n"


def header_bytes(text: str) -> bytes:
    """Headers are stored as Latin-1, which keeps every byte; other recorders' may hold any text."""
    try:
        return text.encode("latin-1")
    except UnicodeEncodeError:
        return text.encode(errors="replace")


def served_headers(reply: HttpReply, method: str) -> Headers:
    """Headers that agree with the bytes served, which redaction or a fault may have changed."""
    if not has_body(method, reply.status):
        return reply.headers
    size = sum([len(chunk.data) for chunk in reply.chunks])
    promised = header(reply.headers, "content-length")
    dropped = _FRAMING | {"content-encoding"} if codings.named(reply.headers) else _FRAMING
    headers = without(reply.headers, dropped)
    if reply.failure or reply.closed_early or reply.for_ever:
        if promised and promised.isdecimal() and int(promised) > size and not reply.for_ever:
            return (*headers, ("content-length", promised))
    elif promised is not None or not (len(reply.chunks) > 1 or header(reply.headers, "transfer-encoding")):
        return (*headers, ("content-length", str(size)))
    return (*headers, ("transfer-encoding", "chunked"))


def _with_checksums(headers: Headers, reply: HttpReply) -> Headers:
    """Brings the checksums that botocore verifies up to date with the body."""
    if not any(name.startswith(("x-amz-crc32", "x-amz-checksum-")) for name, _ in headers):
        return headers
    if not reply.chunks or reply.failure or reply.closed_early:
        return headers
    crc = zlib.crc32(reply.body)
    fresh = {"x-amz-crc32": str(crc), "x-amz-checksum-crc32": base64.b64encode(crc.to_bytes(4)).decode()}
    # A value with a dash sums the parts of an upload, and nothing verifies it.
    return tuple((name, value if "-" in value else fresh.get(name, value)) for name, value in headers)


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

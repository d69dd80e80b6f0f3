"""HTTP/1.1 as bytes, for the clients that are hooked at their socket. No I/O.

The reader only listens in, so it refuses nothing: the client's own parser judges what is valid.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from http import HTTPStatus
from typing import Literal

from replay.calls.http import Headers, HttpReply, WireFailure, header
from replay.inprocess.network.http import bodies, playback

_HEAD_END = re.compile(rb"\r?\n\r?\n")
_CHUNK_SIZE = re.compile(rb"\s*([0-9a-fA-F]{1,15})")
_LINE_BREAKS = re.compile(r"[\r\n\0]")
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class Message:
    """One request, or with `reply_to` the reply to that method, read as its bytes arrive."""

    def __init__(self, *, reply_to: str | None = None) -> None:
        self.start: list[str] = []
        """The words of the first line. Empty until the whole head has come."""
        self.headers: Headers = ()
        self._reply_to = reply_to
        self._buffer = bytearray()
        self._state: Literal["head", "sized", "size_line", "chunk", "until_close", "done", "junk"] = "head"
        self._left = 0

    @property
    def done(self) -> bool:
        return self._state == "done"

    @property
    def junk(self) -> bool:
        return self._state == "junk"

    @property
    def ends_at_close(self) -> bool:
        return self._state == "until_close"

    @property
    def status(self) -> int:
        return int(self.start[1]) if self.start else 0

    def feed(self, data: bytes) -> list[bytes]:
        """The pieces of the body that these bytes hold."""
        buffer, pieces = self._buffer, []
        buffer += data
        while buffer and self._state not in ("done", "junk"):
            if self._state == "head":
                if not (end := _HEAD_END.search(buffer)):
                    break
                size = end.end()
                self._read_head(buffer[: end.start()].decode("latin-1"))
            elif self._state == "size_line":
                if not (size := buffer.find(b"\n") + 1):
                    break
                self._read_size(bytes(buffer[:size]))
            elif self._state == "until_close":
                size = len(buffer)
                pieces.append(bytes(buffer))
            else:
                size = min(self._left, len(buffer))
                pieces.append(bytes(buffer[:size]))
                self._left -= size
                if not self._left:
                    self._state = "done" if self._state == "sized" else "size_line"
            del buffer[:size]
        return pieces

    def _read_size(self, line: bytes) -> None:
        if found := _CHUNK_SIZE.match(line):
            self._left = int(found[1], 16)
            self._state = "chunk" if self._left else "done"
        elif line.strip():
            self._state = "junk"

    def _read_head(self, text: str) -> None:
        first, *lines = text.split("\n")
        start = first.split()
        if self._reply_to:
            if len(start) < 2 or not (start[1].isdecimal() and len(start[1]) == 3):
                self._state = "junk"
                return
            if start[1].startswith("1") and start[1] != "101":
                return
        pairs = (line.partition(":") for line in lines)
        self.headers = tuple((name.strip().lower(), value.strip()) for name, colon, value in pairs if colon)
        self.start = start
        length = header(self.headers, "content-length") or ""
        if self._reply_to and not bodies.has_body(self._reply_to, self.status):
            self._state = "done"
        elif "chunked" in (header(self.headers, "transfer-encoding") or "").lower():
            self._state = "size_line"
        elif length.isdecimal():
            self._left = int(length)
            self._state = "sized" if self._left else "done"
        else:
            self._state = "until_close" if self._reply_to else "done"


def on_the_wire(reply: HttpReply, method: str, timeout_s: float | None) -> Iterator[playback.Step]:
    """A reply whose headers have come, as a server would write it: the head at once, then the body."""
    encoding: Headers = ()
    if header(reply.headers, bodies.WAS_GZIPPED) and reply.chunks:
        reply, encoding = bodies.gzipped(reply), (("content-encoding", "gzip"),)
    headers = bodies.with_checksums(bodies.served_headers(reply, method), reply) + encoding
    lines = [f"HTTP/1.1 {reply.status} {_PHRASES.get(reply.status, '')}"]
    lines += [_LINE_BREAKS.sub(" ", f"{name}: {value}") for name, value in headers]
    yield 0.0, b"".join([header_bytes(line) + b"\r\n" for line in lines]) + b"\r\n"
    if not bodies.has_body(method, reply.status):
        return
    chunked = header(headers, "content-length") is None
    for wait_s, item in playback.steps(reply, timeout_s):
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

"""HTTP/1.1 messages, read from their bytes.

The reader only listens in, so it refuses nothing: the client's own parser judges what is valid.
"""

from __future__ import annotations

import contextlib
import re
from typing import Literal

from replay.calls.http import Headers, HttpRequest, header, without
from replay.http.codings import decoding

_HEAD_END = re.compile(rb"\r?\n\r?\n")
_CHUNK_SIZE = re.compile(rb"\s*([0-9a-fA-F]{1,15})")
_BOUNDARY = re.compile(r'boundary="?([^";]+)', re.IGNORECASE)
_FIXED_BOUNDARY = "replay-boundary"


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
    def rest(self) -> bytes:
        """Once it is done, the bytes that came after it."""
        return bytes(self._buffer)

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
        if self._reply_to and not has_body(self._reply_to, self.status):
            self._state = "done"
        elif "chunked" in (header(self.headers, "transfer-encoding") or "").lower():
            self._state = "size_line"
        elif length.isdecimal():
            self._left = int(length)
            self._state = "sized" if self._left else "done"
        else:
            self._state = "until_close" if self._reply_to else "done"


def reported(method: str, url: str, headers: Headers, body: bytes, timeout_s: float | None) -> HttpRequest:
    """The request as the run sees it, the same each time that the program makes it."""
    plain_headers, decode = decoding(headers)
    if decode:
        # Each codec has its own error class. A body that is not what it claims is kept as it is.
        with contextlib.suppress(Exception):
            headers, body = plain_headers, decode(body)
    kind = header(headers, "content-type") or ""
    if kind[:10].lower() == "multipart/" and (found := _BOUNDARY.search(kind)):
        body = body.replace(f"--{found[1]}".encode("latin-1", "replace"), f"--{_FIXED_BOUNDARY}".encode())
        fixed = kind[: found.start(1)] + _FIXED_BOUNDARY + kind[found.end(1) :]
        headers = (*without(headers, {"content-type", "content-length"}), ("content-type", fixed))
    return HttpRequest(method, url, headers, body, timeout_s)


def has_body(method: str, status: int) -> bool:
    return method != "HEAD" and status not in (204, 304) and status >= 200

"""A real MCP server, reached by its command or by its URL. Messages go in, and come out to a function."""

from __future__ import annotations

import json
import re
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from replay.calls.http import Headers, HttpReply, HttpRequest, WireFailure, header, without
from replay.process import upstream

Json = dict[str, Any]
Hear = Callable[[Json], None]
Lost = Callable[[str], None]
"""Hears why the server can't be used, as the rest of a sentence that begins with its name."""

_EVENT_END = re.compile(rb"\r?\n\r?\n")


def is_url(words: Sequence[str]) -> bool:
    return len(words) == 1 and words[0].startswith(("http://", "https://"))


def messages_in(text: bytes) -> list[Json]:
    """Anything else, such as a line of a log, is dropped."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return []
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def line_of(message: Json) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


class Piped:
    """It is started by the first message."""

    def __init__(self, words: Sequence[str], hear: Hear, lost: Lost) -> None:
        self._words, self._hear, self._lost = words, hear, lost
        self._process: subprocess.Popen[bytes] | None = None
        self._closing = False

    def send(self, message: Json) -> None:
        if self._process is None:
            try:
                self._process = subprocess.Popen(self._words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            except OSError as error:
                self._lost(f"can't be started: {error.strerror}")
                return
            threading.Thread(target=self._read, args=[self._process], daemon=True).start()
        assert self._process.stdin
        with suppress(OSError):  # The reader says so.
            self._process.stdin.write(line_of(message))
            self._process.stdin.flush()

    def _read(self, process: subprocess.Popen[bytes]) -> None:
        for line in process.stdout or ():
            for message in messages_in(line):
                self._hear(message)
        status = process.wait()
        if not self._closing:
            self._lost(f"exited with status {status}")

    def close(self) -> None:
        self._closing = True
        if self._process and self._process.stdin:
            with suppress(OSError):
                self._process.stdin.close()
            try:
                self._process.wait(2)
            except subprocess.TimeoutExpired:
                self._process.terminate()


class Posted:
    """Streamable HTTP. It opens no stream of its own, so it hears only what comes with a reply."""

    def __init__(self, url: str, hear: Hear, lost: Lost, headers: Headers = ()) -> None:
        self._url, self._hear, self._lost = url, hear, lost
        self.headers = headers
        """Such as a credential."""
        self._session: dict[str, str] = {}

    def send(self, message: Json) -> None:
        if "method" in message and "id" in message:
            threading.Thread(target=self._post, args=[message], daemon=True).start()
        else:
            self._post(message)

    def close(self) -> None:
        pass

    def _post(self, message: Json) -> None:
        if message.get("method") == "initialize":
            self._session.clear()
        own = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
        own |= self._session | _routing(message)
        headers = (*without(self.headers, own), *own.items())
        items = upstream.exchange(HttpRequest("POST", self._url, headers, line_of(message)))
        if not isinstance(head := next(items), HttpReply):
            self._lost(f"can't be reached: {head.message if isinstance(head, WireFailure) else ''}")
            return
        if head.status in (401, 403):
            self._lost(f"refused the request with status {head.status}")
            return
        if session := header(head.headers, "mcp-session-id"):
            self._session["mcp-session-id"] = session
        answered = "method" not in message or "id" not in message
        for reply in _messages_of(head, (item for item in items if isinstance(item, bytes))):
            if "method" not in reply and reply.get("id") != message.get("id"):
                continue
            result = reply.get("result")
            if message.get("method") == "initialize" and isinstance(result, dict):
                self._session["mcp-protocol-version"] = str(result.get("protocolVersion"))
            answered |= "method" not in reply
            self._hear(reply)
        if not answered:
            code = -32601 if 400 <= head.status < 500 else -32603
            error = {"code": code, "message": f"The server gave status {head.status} and no reply."}
            self._hear({"jsonrpc": "2.0", "id": message["id"], "error": error})


def _routing(message: Json) -> dict[str, str]:
    """With no handshake, each request names its version, and says in its headers what it is."""
    params = message.get("params") or {}
    version = (params.get("_meta") or {}).get("io.modelcontextprotocol/protocolVersion")
    if not version:
        return {}
    name = params.get("name") or params.get("uri")
    named = {"mcp-name": name} if isinstance(name, str) and name.isascii() else {}
    return {"mcp-protocol-version": version, "mcp-method": message.get("method", ""), **named}


def _messages_of(head: HttpReply, pieces: Iterator[bytes]) -> Iterator[Json]:
    if "event-stream" not in (header(head.headers, "content-type") or ""):
        yield from messages_in(b"".join(pieces))
        return
    waiting = bytearray()
    for piece in pieces:
        searched = max(0, len(waiting) - 3)
        waiting += piece
        while end := _EVENT_END.search(waiting, searched):
            lines, searched = waiting[: end.start()].splitlines(), 0
            del waiting[: end.end()]
            yield from messages_in(b"\n".join(line[5:] for line in lines if line.startswith(b"data:")))

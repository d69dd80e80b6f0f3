"""A real MCP server that is reached by its URL. It is apart from `remote` because HTTP is slow to import."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator

from replay.calls.http import Headers, HttpReply, HttpRequest, WireFailure, header, without
from replay.process import upstream
from replay.process.remote import Hear, Json, Lost, line_of, messages_in

_EVENT_END = re.compile(rb"\r?\n\r?\n")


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

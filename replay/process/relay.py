"""`replay mcp`: what an MCP client starts in place of its server.

In a run it decides nothing. It passes each message from the client, or from the server, to the run, and the
run says which of the two is to get what. So in a replay the server is never started. A line is one letter,
then JSON: `c` is the client's and `s` the server's; `n` names the server, `x` says why it can't be used,
and `e` that the client has no more to say.
"""

from __future__ import annotations

import os
import socket
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from replay.errors import UsageError
from replay.process import runs
from replay.process.remote import Hear, Json, Lost, Piped, is_url, line_of, messages_in

if TYPE_CHECKING:
    from replay.calls.http import Headers
    from replay.process.posted import Posted

RUN_VARIABLE = "REPLAY_RUN"


def label_of(words: Sequence[str]) -> str:
    """What tells a run's servers apart, with no folder or local port that would tie it to one machine."""
    if is_url(words):
        parts = urlsplit(words[0])
        return f"{parts.hostname}{parts.path}"
    return " ".join(Path(word).name or word for word in words[1:] or words)


def main(words: Sequence[str], name: str | None, headers: Headers) -> None:
    file = runs.find()
    address = file.read_text(encoding="ascii") if file else os.environ.get(RUN_VARIABLE)
    if address:
        _relay(_connect(address, str(file or RUN_VARIABLE)), words, name or label_of(words), headers)
    elif is_url(words):
        _bridge(words[0], headers)
    else:
        try:
            os.execvp(words[0], list(words))
        except OSError as error:
            raise UsageError(f"The MCP server {words[0]!r} can't be started: {error.strerror}.") from None


def _connect(address: str, source: str) -> socket.socket:
    parts = urlsplit(address)
    try:
        run = socket.create_connection(("127.0.0.1", parts.port or 80))
        run.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        run.sendall(f"GET {parts.path}/relay HTTP/1.1\r\nhost: replay\r\n\r\n".encode())
        if run.recv(1) != b"\n":
            raise ConnectionRefusedError
    except (OSError, ValueError):
        raise UsageError(
            f"{source} says that this process is part of a run, but the run does not answer. The server was "
            f"not started, since its tools might run for real. If no run is going on, remove {source}."
        ) from None
    return run


def _server(words: Sequence[str], hear: Hear, lost: Lost, headers: Headers) -> Piped | Posted:
    if not is_url(words):
        return Piped(words, hear, lost)
    from replay.process.posted import Posted

    return Posted(words[0], hear, lost, headers)


def _from_client() -> Iterator[Json]:
    # Not sys.stdin, whose lock a thread would still hold when the interpreter ends.
    with open(0, "rb", closefd=False) as lines:
        for line in lines:
            yield from messages_in(line)


_writing = threading.Lock()


def _to_client(message: Json) -> None:
    with _writing:
        sys.stdout.buffer.write(line_of(message))
        sys.stdout.buffer.flush()


def _relay(run: socket.socket, words: Sequence[str], label: str, headers: Headers) -> None:
    sending = threading.Lock()

    def tell(kind: bytes, message: Json) -> None:
        with sending, suppress(OSError):
            run.sendall(kind + line_of(message))

    def listen_to_client() -> None:
        for message in _from_client():
            tell(b"c", message)
        tell(b"e", {})

    hear, lost = lambda message: tell(b"s", message), lambda why: tell(b"x", {"why": why})
    server = _server(words, hear, lost, headers)
    tell(b"n", {"name": label})
    threading.Thread(target=listen_to_client, daemon=True).start()
    with run, run.makefile("rb") as lines, suppress(OSError):
        for line in lines:
            for message in messages_in(line[1:]):
                _to_client(message) if line.startswith(b"c") else server.send(message)
    server.close()


def _bridge(url: str, headers: Headers) -> None:
    def lost(why: str) -> None:
        print(f"Error: The MCP server at {url} {why}.", file=sys.stderr, flush=True)
        os._exit(2)

    server = _server([url], _to_client, lost, headers)
    for message in _from_client():
        server.send(message)
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join(2)

"""One connection on which a client may speak HTTP, in plain bytes.

A line is idle, gathers a request, or carries the reply to it: a stored one (`served`) or a live one (`tap`).
Nothing is sent until the request is whole and the run has chosen to forward it. A line whose first bytes are
not HTTP is *opaque* from then on.
"""

from __future__ import annotations

import contextlib
import errno
import math
import os
import re
import socket
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary, finalize

from replay.calls.http import HttpReply, HttpRequest, WireFailure, header
from replay.errors import Halt, UsageError
from replay.host import HttpExchange
from replay.http import failures, framing, keys, playback
from replay.inprocess.network import sockets
from replay.inprocess.network.forwarding import Tap, WireTap, run_to_ask, with_real_keys
from replay.inprocess.network.raw import addresses
from replay.inprocess.run import LocalRun
from replay.inprocess.world import Step

_METHOD = re.compile(rb"(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|CONNECT)(?: |$)")
_REQUEST_LINE = re.compile(rb"[A-Z]+ \S+ HTTP/1\.[01]\r?\n")
_HEADER_NAME = re.compile(rb"(?<=\n)[a-z0-9-]+(?=:)")
_CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
_TUNNEL = b"HTTP/1.1 200 Connection established\r\n\r\n"

lines: WeakKeyDictionary[Any, Line] = WeakKeyDictionary()
"""By socket."""


def line_for(sock: Any, data: Any) -> Line | None:
    """The line that these bytes are written to. A connection from before the run gets one at its request."""
    line = lines.get(sock) if sock is not None else None
    if line is None and sock is not None and _METHOD.match(bytes(memoryview(data)[:8])):
        peer = sockets.peer_of(sock)
        if peer and peer[1] and sock.type == socket.SOCK_STREAM and run_to_ask():
            line = lines[sock] = Line(peer, [])
    return None if line is None or line.opaque else line


class Served:
    """A stored reply on its way to the client."""

    def __init__(
        self, run: LocalRun, steps: Iterator[playback.Step], exchange: HttpExchange | None = None
    ) -> None:
        self.run = run
        self.call: Step | None = run.step_of(exchange) if exchange else None
        """Does the waiting. None for a line of our own, such as `100 Continue`."""
        self.cut_short = exchange if exchange and exchange.reply and exchange.reply.closed_early else None
        """Set if the recording holds only as much as its client read."""
        self.closes = False
        """The server hangs up after it."""
        self._steps = steps
        self.next = next(steps, None)

    def advance(self) -> None:
        self.next = next(self._steps, None)

    def wait_s(self, limit_s: float = math.inf) -> float:
        """How long the reader waits now. That time is taken off the wait for the next bytes."""
        if self.next is None:
            return 0.0
        left_s, item = self.next
        self.next = max(0.0, left_s - limit_s) if limit_s < math.inf else 0.0, item
        return min(left_s, limit_s)

    def read(self, size: int, *, peek: bool = False) -> bytes:
        """What a socket gives or raises once the reader has waited."""
        if self.next is None:
            return self.cut_short.read_past_end() if self.cut_short else b""
        left_s, item = self.next
        if left_s:
            raise TimeoutError("timed out")
        if isinstance(item, WireFailure):
            if item.kind == "protocol":
                return b""
            raise failures.socket_error(item)
        if not peek and len(item) > size:
            self.next = 0.0, item[size:]
        elif not peek:
            self.advance()
        return item[:size]


class Line:
    def __init__(self, peer: sockets.Address, names: list[str]) -> None:
        self.peer = peer
        self.names = names
        """Those of the peer, the likeliest first. Empty if the connection was made before the run."""
        self.tls = False
        self.opaque = False
        self.above = False
        """A transport or a stream reports its bytes, so the hooks on its socket leave them alone."""
        self.dead_end: socket.socket | None = None
        """The other end of a connection that is made up."""
        self.readable = False
        """A byte lies in that connection, for `select` to see."""
        self.served: Served | None = None
        self.tap: WireTap | None = None
        self.timed_out: WireFailure | None = None
        """The client may yet read again, so this is reported only if it closes."""
        self._used = False
        self._tunnel: sockets.Address | None = None
        self._held = bytearray()
        self._request = framing.Message()
        self._body: list[bytes] = []

    @property
    def address(self) -> sockets.Address:
        return self._tunnel or ((*self.names, self.peer[0])[0], self.peer[1])

    @property
    def is_gathering(self) -> bool:
        return bool(self._held)

    def make_up(self, sock: socket.socket) -> None:
        """Gives the socket a descriptor that leads nowhere, and that `select` and event loops can watch."""
        theirs, self.dead_end = socket.socketpair()
        with theirs:
            self.dead_end.setblocking(False)
            os.set_blocking(theirs.fileno(), os.get_blocking(sock.fileno()))
            os.dup2(theirs.fileno(), sock.fileno(), sock.get_inheritable())
        finalize(self, self.dead_end.close)

    def write(self, run: LocalRun, data: bytes, timeout_s: float | None) -> bytes:
        """Takes what the client writes, and gives what is now to be sent for real."""
        is_first = not self._held
        if is_first and (not data or (self._used and not data.strip(b"\r\n"))):
            # The blank line after a last chunk may come by itself.
            return data if self.dead_end is None else b""
        self._held += data
        if not self._request.start and not _may_be_http(self._held):
            self.opaque = not self._used and self.dead_end is None
            return self._let_through(run)
        had_head = bool(self._request.start)
        self._body += self._request.feed(data)
        request = self._request
        if is_first and self.tap is not None and not self.tap.tap.finished:
            run.fail(_pipelined(self.address))
        if not request.start:
            return b""
        if request.junk or header(request.headers, "upgrade"):
            self.opaque = self.dead_end is None
            return self._let_through(run)
        if request.start[0] == "CONNECT":
            return self._open_tunnel(run, request.start[1])
        if request.done:
            return self._ask(run, timeout_s)
        if not had_head and header(request.headers, "expect"):
            self.served = Served(run, iter([(0.0, _CONTINUE)]))
        return b""

    def _take(self) -> bytes:
        held, self._held, self._request, self._body = bytes(self._held), bytearray(), framing.Message(), []
        self._used, self.served, self.tap, self.timed_out = True, None, None, None
        return held

    def _let_through(self, run: LocalRun) -> bytes:
        held = self._take()
        if self.dead_end is not None:
            self.refuse(run)
        sockets.admit(self.address, held)
        return held

    def refuse(self, run: LocalRun) -> None:
        """The client wants more of a made-up connection than HTTP."""
        self._used = True
        if run.policy.live:
            # It is left over from a replay. To the client, that is a connection which its server has closed.
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))
        run.refuse_connection(*self.address)

    def _open_tunnel(self, run: LocalRun, target: str) -> bytes:
        host, _, port = target.rpartition(":")
        self._tunnel, self.tls = (host.strip("[]"), int(port) if port.isdecimal() else None), False
        if self.dead_end is None:
            return self._let_through(run)
        self._take()
        self.served = Served(run, iter([(0.0, _TUNNEL)]))
        return b""

    def _ask(self, run: LocalRun, timeout_s: float | None) -> bytes:
        message = self._request
        if message.rest.strip():
            run.fail(_pipelined(self.address))
        if self.dead_end is not None and run.policy.live:
            self._take()
            self.refuse(run)
        method, target, version = message.start
        headers = tuple(pair for pair in message.headers if not pair[0].startswith("proxy-"))
        url = self._url(target, header(headers, "host") or "")
        request = framing.reported(method, url, headers, b"".join(self._body), timeout_s)
        sent = self._take()
        exchange = run.begin_http(request)
        if exchange is not None and exchange.reply is not None:
            reply = exchange.reply
            self.served = Served(run, _steps(reply, request), exchange)
            wishes = f"{header(headers, 'connection')} {header(reply.headers, 'connection')}".lower()
            self.served.closes = ("close" in wishes or version == "HTTP/1.0") and not reply.closed_early
            return b""
        if self.dead_end is not None:
            self.refuse(run)
        self.tap = WireTap(Tap(run, exchange, None, decodes=False), method)
        head, gap, body = sent.partition(b"\r\n\r\n")
        if keys.MARK.encode() in head:
            head = with_real_keys(head.decode("latin-1")).encode("latin-1")
        return head + gap + body

    def _url(self, target: str, host_header: str) -> str:
        """The origin's. A `Host` header is believed only where it names the peer, as many lack the port."""
        if target.startswith(("http://", "https://")):
            return target
        host, port = self.address
        said = re.sub(r":\d+$", "", host_header).strip("[]")
        if said and not self._tunnel and (said in self.names or not self.names):
            host = said
        scheme, usual_port = ("https", 443) if self.tls else ("http", 80)
        host = f"[{host}]" if ":" in host else host
        return f"{scheme}://{host}{'' if port in (None, usual_port) else f':{port}'}{target}"

    # A live reply

    def received(self, data: bytes) -> None:
        self.timed_out = None
        if self.tap is not None:
            self.tap.received(data) if data else self.tap.server_closed()

    def broke(self, error: BaseException) -> None:
        failure = failures.socket_failure(error, connecting=False)
        if isinstance(error, TimeoutError):
            self.timed_out = failure
        elif self.tap is not None:
            self.tap.tap.finish(failure)

    def client_closed(self) -> None:
        if self.tap is not None:
            self.tap.tap.finish(self.timed_out) if self.timed_out else self.tap.client_closed()
        self.served = self.tap = None

    def hang_up(self, run: LocalRun) -> None:
        """At the end of the replay that made it up, so that a pool finds it stale."""
        if self.dead_end is not None:
            self.dead_end.close()
        if not self._used and not addresses.is_recorded(run, *self.address):
            with contextlib.suppress(Halt):
                run.refuse_connection(*self.address)


def _may_be_http(held: bytearray) -> bool:
    return bool(_METHOD.match(held)) and (b"\n" not in held or bool(_REQUEST_LINE.match(held)))


def _steps(reply: HttpReply, request: HttpRequest) -> Iterator[playback.Step]:
    """The reader keeps its own limit on each wait."""
    wait_s, failure = playback.opening(reply, None, None)
    if failure:
        return iter([(wait_s, failure)])
    if not any(name in ("transfer-encoding", "content-length") for name, _ in reply.headers):
        # A hand-written client may know no chunks, and this server has not been seen to send any.
        size = len(reply.body) + bool(reply.failure or reply.closed_early)
        reply = replace(reply, headers=(*reply.headers, ("content-length", str(size))))
    steps = playback.on_the_wire(reply, request.method, None)
    _, head = next(steps)
    assert isinstance(head, bytes)
    # Names are stored in lower case, and such a client may look for their usual spelling.
    return chain([(wait_s, _HEADER_NAME.sub(lambda name: name[0].title(), head))], steps)


def _pipelined(address: sockets.Address) -> UsageError:
    return UsageError(
        f"A client sent {address[0]} a second request on one connection before the first was answered, which "
        "replay can't record. Turn its pipelining off, or put the call in a listed tool."
    )

"""An HTTP/1.1 server on the loopback interface, whose handler may break the connection in any way."""

from __future__ import annotations

import re
import selectors
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

import h11

from replay.calls.http import Headers
from replay.http.playback import header_bytes

_MOST_BODY_BYTES = 2**28
_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SETTLE_S = 0.03


@dataclass(frozen=True, slots=True)
class Incoming:
    method: str
    target: str
    headers: Headers
    body: bytes


class Caller:
    """One connection. Whatever writes to it raises `OSError` once the other side has gone."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=2**20)
        self._method = b""

    def request(self) -> Incoming | None:
        """None: the connection is over."""
        if self._http.our_state is h11.DONE and self._http.their_state is h11.DONE:
            self._http.start_next_cycle()
        if self._http.our_state is not h11.IDLE or not isinstance(head := self._event(), h11.Request):
            return None
        self._method = head.method
        if self._http.they_are_waiting_for_100_continue:
            self._send(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        while isinstance(event := self._event(), h11.Data):
            body += event.data
            if len(body) > _MOST_BODY_BYTES:
                self.reply(413, b"The request is over 256 MB.", "text/plain")
                return None
        headers = tuple((name.decode(), value.decode("latin-1")) for name, value in head.headers)
        return Incoming(head.method.decode(), head.target.decode("latin-1"), headers, bytes(body))

    @property
    def awaits_reply(self) -> bool:
        """Nothing has been sent for this request."""
        return self._http.our_state is h11.SEND_RESPONSE

    def _event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(self._socket.recv(2**16))
        return event

    def _send(self, event: h11.Event) -> None:
        self._socket.sendall(self._http.send(event) or b"")

    def head(self, status: int, headers: Headers) -> None:
        # Another recorder's cassette may hold anything.
        legal = [
            (name.encode(), b" ".join(header_bytes(value).replace(b"\0", b"").split()))
            for name, value in headers
            if _NAME.fullmatch(name)
        ]
        self._send(h11.Response(status_code=status, headers=legal, reason=_PHRASES.get(status, "")))

    def data(self, data: bytes) -> None:
        if data:
            self._send(h11.Data(data=data))

    def end(self) -> None:
        self._send(h11.EndOfMessage())

    def reply(
        self, status: int, body: bytes = b"", kind: str = "application/json", *more: tuple[str, str]
    ) -> None:
        self.head(status, (("content-type", kind), ("content-length", str(len(body))), *more))
        self.data(b"" if self._method == b"HEAD" else body)
        self.end()

    def hang_up(self, *, reset: bool) -> None:
        # A client may drop what it has not read yet when the break reaches it.
        if self._http.our_state is h11.SEND_BODY:
            self.has_left(_SETTLE_S)
        if reset:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._http.send_failed()

    def has_left(self, wait_s: float = 0.0) -> bool:
        """Waits so long for it."""
        self._socket.settimeout(wait_s)
        try:
            if not self._socket.recv(1, socket.MSG_PEEK):
                return True
            time.sleep(wait_s)
        except (TimeoutError, BlockingIOError):
            pass
        except OSError:
            return True
        finally:
            self._socket.settimeout(None)
        return False

    def switch(self) -> socket.socket:
        """From here on the connection carries something other than HTTP."""
        self._socket.sendall(b"\n")
        self._http.send_failed()
        return self._socket


class Server:
    """Calls `handle` for each request, on a thread for each connection."""

    def __init__(self, handle: Callable[[Caller, Incoming], None], port: int = 0) -> None:
        self._handle = handle
        listener = socket.create_server(("127.0.0.1", port))
        self.port: int = listener.getsockname()[1]
        self._stop, self._stopped = socket.socketpair()
        self._lock = threading.Lock()
        self._accepting: list[threading.Thread] = []
        self._serving: dict[socket.socket, threading.Thread] = {}
        self.listen(listener)

    def listen(self, listener: socket.socket) -> None:
        """Also on this socket, which is the server's from now on."""
        self._accepting.append(threading.Thread(target=self._accept, args=[listener], daemon=True))
        self._accepting[-1].start()

    def _accept(self, listener: socket.socket) -> None:
        with listener, selectors.DefaultSelector() as ready:
            listener.setblocking(False)
            ready.register(listener, selectors.EVENT_READ)
            ready.register(self._stopped, selectors.EVENT_READ)
            while all(key.fileobj is listener for key, _ in ready.select()):
                with suppress(OSError):
                    connection = listener.accept()[0]
                    thread = threading.Thread(target=self._serve, args=[connection], daemon=True)
                    with self._lock:
                        self._serving[connection] = thread
                        thread.start()

    def _serve(self, connection: socket.socket) -> None:
        with suppress(OSError, h11.RemoteProtocolError), connection:
            try:
                connection.settimeout(None)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                caller = Caller(connection)
                while request := caller.request():
                    self._handle(caller, request)
            finally:
                with self._lock:
                    del self._serving[connection]

    def close(self) -> None:
        """Every port is shut, and every caller has left."""
        self._stop.send(b"!")
        for thread in self._accepting:
            thread.join()
        with self._lock:
            threads = list(self._serving.values())
            for connection in self._serving:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
        for thread in threads:
            thread.join(5)
        self._stop.close()
        self._stopped.close()

"""A small HTTP/1.1 server on the loopback interface that can really misbehave.

It uses bare threads, locks and sockets, so that a run's virtual clock neither counts its threads nor
shortens its pauses.
"""

import _thread
import contextlib
import json
import socket
import struct
from dataclasses import dataclass, field
from http import HTTPStatus


@dataclass
class Request:
    method: str
    target: str
    """As sent: with its query, and a whole URL if the client takes this server for a proxy."""
    headers: dict[str, str]
    """Names in lower case."""
    body: bytes

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Pause:
    seconds: float


@dataclass
class Response:
    """`body` is bytes, text, JSON data (a dict), or a list or generator of parts sent one by one.

    A part is bytes, text, `Pause(seconds)`, or an end: `RESET`, `CLOSE` or `STALL`.
    """

    body: object = b""
    status: int = 200
    headers: dict[str, str] | list[tuple[str, str]] = field(default_factory=dict)
    wait_s: float = 0.0


class End:
    """A way for a connection to end. A handler returns one, or puts one among a body's parts."""


RESET, CLOSE, STALL = End(), End(), End()


class Server:
    """Calls `handler(request)`, on a thread for each connection. `requests` and `connections` grow."""

    def __init__(self, handler, *, tls=None):
        self.handler = handler
        self.requests = []
        self.connections = 0
        self._tls = tls
        self._open = set()
        self._errors = []
        self._running = _thread.allocate_lock()
        self._accepting = _thread.allocate_lock()

    def __enter__(self):
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.port = self._listener.getsockname()[1]
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"
        self._running.acquire()
        self._accepting.acquire()
        _thread.start_new_thread(self._accept, ())
        return self

    def __exit__(self, *exception):
        self.stop()
        if self._errors and exception[0] is None:
            raise self._errors[0]

    def stop(self):
        """From now on the port refuses connections."""
        if self._listener.fileno() < 0:
            return
        self._running.release()
        # Closing a listener doesn't wake its `accept` on every system; a connection does.
        with socket.socket() as knock:
            socket.SocketType.connect_ex(knock, ("127.0.0.1", self.port))
            self._accepting.acquire(timeout=5)
        self._listener.close()
        for connection in list(self._open):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        try:
            while True:
                connection, _ = self._listener.accept()
                if not self._running.locked():
                    connection.close()
                    return
                self.connections += 1
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                _thread.start_new_thread(self._serve, (connection,))
        finally:
            self._accepting.release()

    def _pause(self, seconds):
        if seconds and self._running.acquire(timeout=seconds):
            self._running.release()

    def _serve(self, connection):
        try:
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            self._open.add(connection)
            with connection.makefile("rb") as reader:
                while request := _read_request(connection, reader):
                    self.requests.append(request)
                    end = self._answer(connection, request)
                    if end or request.headers.get("connection", "").lower() == "close":
                        self._end(connection, end)
                        return
        except OSError:
            pass  # The client went away, or the server was stopped.
        except Exception as error:
            self._errors.append(error)
        finally:
            self._open.discard(connection)
            connection.close()

    def _end(self, connection, end):
        if end is STALL:
            while connection.recv(65536):
                pass
        elif end is RESET:
            # A reset can discard what the client has not read yet.
            self._pause(0.03)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def _answer(self, connection, request):
        response = self.handler(request)
        if isinstance(response, End):
            return response
        if not isinstance(response, Response):
            response = Response(response)
        self._pause(response.wait_s)
        body, given = response.body, response.headers
        headers = list(given.items() if isinstance(given, dict) else given)
        names = {name.lower() for name, _ in headers}
        if isinstance(body, dict):
            body = json.dumps(body, ensure_ascii=False)
            if "content-type" not in names:
                headers.append(("Content-Type", "application/json"))
        if isinstance(body, str | bytes):
            if "content-length" not in names:
                headers.append(("Content-Length", str(len(_bytes(body)))))
            sent = b"" if request.method == "HEAD" else _bytes(body)
            connection.sendall(_head(response.status, headers) + sent)
            return None
        chunked = "content-length" not in names
        connection.sendall(_head(response.status, headers + [("Transfer-Encoding", "chunked")] * chunked))
        for part in body:
            if isinstance(part, End):
                return part
            if isinstance(part, Pause):
                self._pause(part.seconds)
            elif data := _bytes(part):
                connection.sendall(b"%x\r\n%b\r\n" % (len(data), data) if chunked else data)
        if chunked:
            connection.sendall(b"0\r\n\r\n")
        return None


def _bytes(part):
    return part.encode() if isinstance(part, str) else part


def _head(status, headers):
    phrase = next((known.phrase for known in HTTPStatus if known == status), "")
    lines = [f"HTTP/1.1 {status} {phrase}", *(f"{name}: {value}" for name, value in headers), "", ""]
    return "\r\n".join(lines).encode("latin-1")


def _read_request(connection, reader):
    line = reader.readline().decode("latin-1").split()
    if len(line) != 3:
        return None
    headers = {}
    while text := reader.readline().decode("latin-1").strip():
        name, _, value = text.partition(":")
        headers[name.lower()] = value.strip()
    if headers.get("expect", "").lower() == "100-continue":
        connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
    if headers.get("transfer-encoding") != "chunked":
        return Request(line[0], line[1], headers, reader.read(int(headers.get("content-length", 0))))
    parts = []
    while size := int(reader.readline().strip() or b"0", 16):
        parts.append(reader.read(size))
        reader.readline()
    reader.readline()
    return Request(line[0], line[1], headers, b"".join(parts))

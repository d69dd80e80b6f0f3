"""The hooks on sockets, plain and encrypted. They stand above the guard's, and leave it all but HTTP."""

from __future__ import annotations

import _socket
import contextlib
import math
import os
import socket
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from replay.inprocess.network import sockets
from replay.inprocess.network.forwarding import is_passing, passing, run_to_ask
from replay.inprocess.network.raw import addresses
from replay.inprocess.network.raw.lines import Line, Served, line_for, lines
from replay.inprocess.patcher import Group, Patches
from replay.inprocess.run import LocalRun

_CAN_MAKE_UP = hasattr(_socket, "socketpair")
_made_up: WeakKeyDictionary[LocalRun, list[Line]] = WeakKeyDictionary()


def hang_up(run: LocalRun) -> None:
    for line in _made_up.pop(run, ()):
        line.hang_up(run)


def made_up_line(sock: Any) -> Line | None:
    line = lines.get(sock) if sock is not None else None
    return line if line is not None and line.dead_end is not None else None


# Connecting


def run_that_knows(hosts: list[str], port: object) -> LocalRun | None:
    """The run whose recording holds HTTP to this address, unless it lets that address through.

    After a fault, any address may be a fallback's, which the stand-in answers.
    """
    run, number = run_to_ask(), port if isinstance(port, int) and port else None
    if run is None or run.allows(hosts[0], number):
        return None
    if run.engine.off_script and not run.policy.live:
        return run
    return run if any(addresses.may_be_recorded(run, host, number) for host in hosts) else None


@contextlib.contextmanager
def quietly(run: LocalRun | None) -> Iterator[None]:
    """A run that may yet replay the request connects without leaving the virtual clock."""
    with contextlib.ExitStack() as stack:
        if run is not None:
            stack.enter_context(passing())
            stack.enter_context(run.world.real_io())
        yield


def made_up_lookup(run: LocalRun | None, host: str, port: Any) -> list[Any] | None:
    if run is None or run.policy.live or not _CAN_MAKE_UP:
        return None
    address = addresses.made_up_for(host), int(port) if str(port).isdecimal() else 0
    return [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", address)]


def _looking_up(original: Callable[..., Any]) -> Any:
    def getaddrinfo(host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
        name = sockets.text_of(host)
        run = run_that_knows([name], port) if sockets.needs_lookup(name) else None
        with quietly(run):
            found = made_up_lookup(run, name, port) or original(host, port, *args, **kwargs)
        for *_, address in found if name else ():
            addresses.note(name, address[0])
        return found

    return getaddrinfo


def _looking_up_one(original: Callable[[str], str]) -> Any:
    def gethostbyname(host: str) -> str:
        run = run_that_knows([host], None) if sockets.needs_lookup(host) else None
        with quietly(run):
            number = addresses.made_up_for(host) if made_up_lookup(run, host, 0) else original(host)
        addresses.note(host, number)
        return number

    return gethostbyname


def open_line(sock: socket.socket, target: Any) -> LocalRun | None:
    """Starts the line of a socket that is about to connect. Gives the run that knows the address."""
    peer = sockets.address_of(sock, target)
    if peer is None or peer[1] is None or sock.type != socket.SOCK_STREAM or run_to_ask() is None:
        return None
    line = lines[sock] = Line(peer, addresses.names_of(peer[0]))
    line.tls = hasattr(sock, "do_handshake")
    run = run_that_knows(line.names, peer[1])
    if run is None or run.policy.live:
        return run
    if not _CAN_MAKE_UP:
        return None
    line.make_up(sock)
    _made_up.setdefault(run, []).append(line)
    return run


def _connecting(original: Callable[..., Any], success: int | None) -> Any:
    def connect(sock: socket.socket, target: Any) -> Any:
        run = open_line(sock, target)
        if made_up_line(sock):
            return success
        with quietly(run):
            return original(sock, target)

    return connect


def _unless_made_up(original: Callable[..., Any], answer: Callable[[Any, Line], object]) -> Any:
    def method(sock: Any, *args: Any, **kwargs: Any) -> Any:
        line = made_up_line(sock)
        return original(sock, *args, **kwargs) if line is None else answer(sock, line)

    return method


# Sending and receiving


def _write(sock: Any, data: Any, original: Callable[..., Any]) -> bool:
    """False if these bytes are none of a line's business. `original` sends some of them."""
    line = None if is_passing() else line_for(sock, data)
    if line is None or line.above or (run := run_to_ask()) is None:
        return False
    line.tls = line.tls or hasattr(sock, "do_handshake")
    timeout_s = sock.gettimeout()
    due = memoryview(line.write(run, bytes(data), timeout_s or None))
    _show_readable(sock, line)
    if not due:
        return True
    # The client takes all of it for sent, so it will not come back for the rest.
    sock.settimeout(timeout_s or None)
    try:
        with quietly(run if line.tap else None):
            while due:
                due = due[original(sock, due) :]
    except OSError as error:
        line.broke(error)
        raise
    finally:
        sock.settimeout(timeout_s)
    return True


def _sending(original: Callable[..., Any], send: Callable[..., int], *, counts: bool) -> Any:
    def method(sock: Any, data: Any, *args: Any) -> Any:
        if isinstance(data, bytes | bytearray | memoryview) and _write(sock, data, send):
            return memoryview(data).nbytes if counts else None
        return original(sock, data, *args)

    return method


def _sending_pieces(original: Callable[..., int], send: Callable[..., int]) -> Any:
    def sendmsg(sock: Any, buffers: Any, *args: Any) -> int:
        buffers = list(buffers)
        is_mine = not args and (line := lines.get(sock)) is not None and not (line.above or line.opaque)
        if is_mine and _write(sock, data := b"".join(buffers), send):
            return len(data)
        return original(sock, buffers, *args)

    return sendmsg


def _sending_file(original: Callable[..., int]) -> Any:
    def sendfile(sock: Any, *args: Any, **kwargs: Any) -> Any:
        is_body = (line := lines.get(sock)) is not None and line.is_gathering
        return sock._sendfile_use_send(*args, **kwargs) if is_body else original(sock, *args, **kwargs)

    return sendfile


def _show_readable(sock: Any, line: Line) -> None:
    """For a client that asks `select` first: a byte lies in a made-up socket while there is more to read."""
    if line.dead_end is None:
        return
    wanted = line.served is not None and bool(line.served.next or line.served.closes)
    with contextlib.suppress(OSError):
        if wanted and not line.readable:
            _socket.socket.send(line.dead_end, b".")
        elif line.readable and not wanted:
            os.read(sock.fileno(), 1)
        line.readable = wanted


def _read(sock: Any, size: int, flags: int, original: Callable[[], bytes]) -> bytes:
    line = lines[sock]
    peek = bool(flags & socket.MSG_PEEK)
    if line.served is not None:
        data = _read_served(line.served, size, sock.gettimeout(), peek)
        if line.served.next is None:
            _show_readable(sock, line)
        return data
    if line.tap is None:
        if (run := run_to_ask()) is not None and sock.gettimeout() != 0:
            line.refuse(run)
        return original()
    try:
        with quietly(line.tap.tap.run):
            data = original()
    except BaseException as error:
        if sock.gettimeout() != 0 or isinstance(error, ConnectionError):
            line.broke(error)
        raise
    if not peek:
        line.received(data)
    return data


def _read_served(served: Served, size: int, timeout_s: float | None, peek: bool) -> bytes:
    wait_s = served.wait_s(timeout_s or math.inf)
    if timeout_s == 0 and wait_s == math.inf:
        message = "The client waits on a socket that does not block, with a deadline that replay can't see."
        raise served.run.engine.cannot_tell(message, None)
    if served.call is not None:
        served.call.sleep(wait_s)
    return served.read(size, peek=peek)


def _reads_a_line(sock: Any) -> bool:
    line = lines.get(sock)
    return (
        line is not None
        and not line.above
        and not is_passing()
        and bool(line.served or line.tap or line.dead_end)
    )


def _receiving(original: Callable[..., bytes]) -> Any:
    def recv(sock: Any, size: int, flags: int = 0) -> bytes:
        if not _reads_a_line(sock):
            return original(sock, size, flags)
        return _read(sock, size, flags, lambda: original(sock, size, flags))

    return recv


def _into(buffer: Any, data: bytes) -> int:
    memoryview(buffer).cast("B")[: len(data)] = data
    return len(data)


def _receiving_into(original: Callable[..., int]) -> Any:
    def recv_into(sock: Any, buffer: Any, nbytes: int = 0, flags: int = 0) -> int:
        if not _reads_a_line(sock):
            return original(sock, buffer, nbytes, flags)
        return _into(buffer, sock.recv(nbytes or memoryview(buffer).nbytes, flags))

    return recv_into


def _closing(original: Callable[..., None]) -> Any:
    def close(sock: Any, *args: Any) -> None:
        if (line := lines.get(sock)) is not None:
            line.client_closed()
        original(sock, *args)

    return close


def _install(module: ModuleType, patches: Patches) -> None:
    cls, send = module.socket, module.socket.send
    patches.set(_socket, "getaddrinfo", _looking_up(_socket.getaddrinfo))
    patches.set(module, "gethostbyname", _looking_up_one(module.gethostbyname))
    hooks = {
        "connect": _connecting(cls.connect, None),
        "connect_ex": _connecting(cls.connect_ex, 0),
        "getpeername": _unless_made_up(cls.getpeername, lambda _, line: line.peer),
        "getsockname": _unless_made_up(cls.getsockname, lambda *_: ("0.0.0.0", 0)),
        "setsockopt": _unless_made_up(cls.setsockopt, lambda *_: None),
        "send": _sending(send, send, counts=True),
        "sendall": _sending(cls.sendall, send, counts=False),
        "sendfile": _sending_file(cls.sendfile),
        "recv": _receiving(cls.recv),
        "recv_into": _receiving_into(cls.recv_into),
        # Not `close`, after which a file made of the socket may go on reading.
        "_real_close": _closing(cls._real_close),
    }
    if hasattr(cls, "sendmsg"):
        hooks["sendmsg"] = _sending_pieces(cls.sendmsg, send)
    for name, hook in hooks.items():
        patches.set(cls, name, hook)


def _install_ssl(ssl: ModuleType, patches: Patches) -> None:
    cls, wrap, read = ssl.SSLSocket, ssl.SSLContext.wrap_socket, ssl.SSLSocket.read

    def wrap_socket(
        context: Any,
        sock: Any,
        server_side: bool = False,
        do_handshake_on_connect: bool = True,
        *rest: Any,
        **more: Any,
    ) -> Any:
        line = lines.pop(sock, None)
        shakes = do_handshake_on_connect and not (line and line.dead_end)
        wrapped = wrap(context, sock, server_side, shakes, *rest, **more)
        if line is not None:
            lines[wrapped], line.tls = line, True
        return wrapped

    def read_plain(sock: Any, len: int = 1024, buffer: Any = None) -> Any:
        if not _reads_a_line(sock):
            return read(sock, len, buffer)
        size = len if buffer is None else min(len or math.inf, memoryview(buffer).nbytes)
        data = _read(sock, int(size), 0, lambda: read(sock, size))
        return data if buffer is None else _into(buffer, data)

    patches.set(ssl.SSLContext, "wrap_socket", wrap_socket)
    patches.set(cls, "read", read_plain)
    for name in ("send", "write"):
        patches.set(cls, name, _sending(getattr(cls, name), getattr(cls, name), counts=True))
    patches.set(cls, "do_handshake", _unless_made_up(cls.do_handshake, lambda *_: None))
    patches.set(cls, "getpeercert", _unless_made_up(cls.getpeercert, lambda *_: None))
    patches.set(cls, "unwrap", _unless_made_up(cls.unwrap, lambda sock, _: sock))


GROUPS = (Group("socket", _install), Group("ssl", _install_ssl))

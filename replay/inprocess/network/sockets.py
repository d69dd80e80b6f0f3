"""The guard under all hooks: in replay, nothing goes through Python's `socket` unless it is allowed.

- A call that a client's hook forwards passes, and so does a server's end of a connection.
- An allowed host passes in every mode, and the clock doesn't jump while the program waits for it.
- Anything else is refused in replay. In a live run it passes, and the run is told if it may be a model call.
"""

from __future__ import annotations

import _socket
import contextlib
import gc
import ipaddress
import os
import re
import socket
import stat
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from types import BuiltinMethodType, ModuleType
from typing import Any

from replay.errors import Halt
from replay.inprocess.network.forwarding import (
    is_passing,
    owning_run,
    passing,
    run_to_ask,
)
from replay.inprocess.patcher import Group, Patches
from replay.inprocess.run import LocalRun

Address = tuple[str, int | None]

_INTERNET = (socket.AF_INET, socket.AF_INET6)
_PAIRS_ARE_LOOPBACK = not hasattr(_socket, "socketpair")
_MAY_ASK_A_MODEL = re.compile(
    rb"(?P<request>POST [!-~]+) HTTP/1"
    rb"|(?P<upgrade>GET [!-~]+) HTTP/1.*?\r\n(?i:upgrade):"
    rb"|PRI \* HTTP/2"
    rb"|\x16\x03[\x00-\x04]..\x01",  # The start of TLS, whose content can't be seen from here.
    re.DOTALL,
)

_names_of: dict[str, set[str]] = {}
"""By address, the allowed names that were found to have it."""
_accepted: weakref.WeakKeyDictionary[socket.socket, bool] = weakref.WeakKeyDictionary()
"""Whether a socket is a server's end."""
_heard: weakref.WeakKeyDictionary[socket.socket, weakref.ref[LocalRun]] = weakref.WeakKeyDictionary()
"""Connections of hooked clients, each with the run that hears its calls."""
_expecting: dict[socket.socket, tuple[LocalRun, contextlib.ExitStack]] = {}
"""Non-blocking sockets that have sent something to an allowed host, and heard nothing since."""


def _install(module: ModuleType, patches: Patches) -> None:
    # Below `socket.getaddrinfo`, so that it holds for those who imported that by name.
    patches.set(
        _socket, "getaddrinfo", _looking_up(_socket.getaddrinfo, lambda found: (f[4][0] for f in found))
    )
    patches.set(module, "gethostbyname", _looking_up(module.gethostbyname, lambda found: [found]))
    patches.set(module, "gethostbyname_ex", _looking_up(module.gethostbyname_ex, lambda found: found[2]))
    patches.set(module, "gethostbyaddr", _looking_back(module.gethostbyaddr))
    for name, wrap in (
        ("connect", _connecting),
        ("connect_ex", _connecting),
        ("sendto", _sending_to),
        ("sendmsg", _sending_message),
        ("send", _sending),
        ("sendall", _sending),
        ("sendfile", _sending),
        ("recv", _receiving),
        ("recv_into", _receiving),
        ("recvfrom", _receiving),
        ("accept", _accepting),
        ("close", _closing),
    ):
        if hasattr(module.socket, name):
            patches.set(module.socket, name, wrap(getattr(module.socket, name)))


def _install_ssl(ssl: ModuleType, patches: Patches) -> None:
    """An encrypted socket reads and writes without its base class."""
    for name, wrap in (("send", _sending), ("write", _sending), ("read", _receiving)):
        patches.set(ssl.SSLSocket, name, wrap(getattr(ssl.SSLSocket, name)))


def guard(run: LocalRun, patches: Patches) -> None:
    """What each run needs beside the hooks."""
    if not run.policy.live:
        _divert_saved(run, patches)
    patches.on_undo(lambda: _forget(run))


def _forget(run: LocalRun) -> None:
    for sock, (owner, _) in tuple(_expecting.items()):
        if owner is run:
            _stop_expecting(sock)


def hear(sock: socket.socket | None) -> None:
    """A hook reports what this connection carries in the current run."""
    if sock is not None and (run := owning_run()) is not None:
        _heard[sock] = weakref.ref(run)


def admit(address: Address | None, data: object = None) -> LocalRun | None:
    """Refuses what may not pass. Returns the run whose clock must not jump meanwhile, if there is one."""
    # A debugger's threads talk to the editor all through a run.
    if address is None or getattr(threading.current_thread(), "is_pydev_daemon_thread", False):
        return None
    run = run_to_ask()
    if run is None or _allows(run, address):
        return run
    if not run.policy.live:
        run.refuse_connection(*address)
    run.engine.go_live()
    if isinstance(data, bytes | bytearray | memoryview) and (
        found := _MAY_ASK_A_MODEL.match(bytes(data[:8192]))
    ):
        run.miss_request(*address, (found["request"] or found["upgrade"] or b"").decode())
    return None


def _allows(run: LocalRun, address: Address) -> bool:
    host, port = address
    return run.allows(host, port) or any(run.allows(name, port) for name in tuple(_names_of.get(host, ())))


def _awaiting(run: LocalRun | None) -> contextlib.AbstractContextManager[object]:
    return contextlib.nullcontext() if run is None else run.world.real_io()


def _run_that_allows(sock: Any) -> LocalRun | None:
    run = owning_run()
    if run is None or not run.allows.hosts or is_passing():
        return None
    peer = peer_of(sock)
    return run if peer is not None and _allows(run, peer) else None


def socket_under(transport: Any) -> Any:
    """The socket of an asyncio transport, if it has one."""
    return getattr(transport and transport.get_extra_info("socket"), "_sock", None)


def address_of(sock: Any, target: Any) -> Address | None:
    if sock.family in _INTERNET:
        return (text_of(target[0]), target[1]) if isinstance(target, tuple) and len(target) > 1 else None
    if sock.family == getattr(socket, "AF_UNIX", None) and target:
        return os.fsdecode(target), None
    return None


def _is_heard(sock: socket.socket) -> bool:
    run = _heard[sock]() if sock in _heard else None
    return run is not None and run is owning_run()


def peer_of(sock: Any) -> Address | None:
    """Whom a client's socket is connected to. None for a server's end, and for either end of a pair."""
    if _is_heard(sock):
        return None
    try:
        peer = address_of(sock, sock.getpeername())
        if peer is not None and sock not in _accepted:
            _accepted[sock] = sock.family in _INTERNET and sock.getsockname()[1] in _listening_ports()
    except OSError:
        return None
    return None if peer is None or _accepted[sock] else peer


def _listening_ports() -> set[int]:
    """A connection that no hook saw being made is a server's end if this process listens on its port."""
    ports = set()
    for item in gc.get_objects():
        if issubclass(type(item), socket.socket) and item.fileno() >= 0 and item.family in _INTERNET:
            with contextlib.suppress(OSError):
                if item.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                    ports.add(item.getsockname()[1])
    return ports


def _serves_a_pair() -> bool:
    """Where there are no Unix sockets, a pair is two ends of a loopback connection."""
    if not _PAIRS_ARE_LOOPBACK:
        return False
    caller = sys._getframe(2).f_code
    return caller is socket.socketpair.__code__ or caller.co_qualname.endswith("EventLoop._write_to_self")


def text_of(host: object) -> str:
    return host.decode("latin-1") if isinstance(host, bytes) else str(host or "")


def _as_number(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_this_machine(host: str) -> bool:
    return host.lower() in ("", "localhost", socket.gethostname().lower())


def needs_lookup(name: str) -> bool:
    """A server looks up its own name to bind, and a number is not looked up at all."""
    return not (_is_this_machine(name) or _as_number(name))


def _admit_lookup(host: object, port: object) -> LocalRun | None:
    if not needs_lookup(name := text_of(host)):
        return None
    return admit((name, int(port) or None if isinstance(port, int) else None))


def _looking_up(original: Callable[..., Any], addresses: Callable[[Any], Iterable[str]]) -> Any:
    def look_up(host: Any, *args: Any, **kwargs: Any) -> Any:
        with _awaiting(_admit_lookup(host, args[0] if args else None)):
            found = original(host, *args, **kwargs)
        run, name = owning_run(), text_of(host)
        if run is not None and run.allows(name, None):
            for address in addresses(found):
                _names_of.setdefault(address, set()).add(name)
        return found

    return look_up


def _looking_back(original: Callable[[str], Any]) -> Any:
    def gethostbyaddr(host: str) -> Any:
        number = _as_number(host)
        is_local = _is_this_machine(host) or (number and (number.is_loopback or number.is_unspecified))
        with _awaiting(None if is_local else admit((host, None))):
            return original(host)

    return gethostbyaddr


def _connecting(original: Callable[..., Any]) -> Any:
    def connect(sock: socket.socket, target: Any) -> Any:
        _accepted[sock] = False
        if is_passing() or _serves_a_pair():
            hear(sock)
            return original(sock, target)
        try:
            run = admit(address_of(sock, target))
        except BaseException:
            # Callers close a socket only after an `OSError`.
            sock.close()
            raise
        with _awaiting(run):
            return original(sock, target)

    return connect


def _sending_to(original: Callable[..., Any]) -> Any:
    def sendto(sock: socket.socket, *args: Any) -> Any:
        if args:
            admit(address_of(sock, args[-1]))
        return original(sock, *args)

    return sendto


def _sending_message(original: Callable[..., Any]) -> Any:
    send = _sending(original)

    def sendmsg(sock: socket.socket, buffers: Iterable[Any], *args: Any) -> Any:
        if len(args) > 2:
            admit(address_of(sock, args[2]))
        return send(sock, list(buffers), *args)

    return sendmsg


def _sending(original: Callable[..., Any]) -> Any:
    """A connection that was opened before the run is refused when it is used."""

    def send(sock: socket.socket, *args: Any, **kwargs: Any) -> Any:
        if is_passing() or _serves_a_pair():
            return original(sock, *args, **kwargs)
        data = args[0] if args else None
        run = admit(peer_of(sock), data[0] if isinstance(data, list) and data else data)
        if run and sock.gettimeout() == 0 and sock.type == socket.SOCK_STREAM and sock not in _expecting:
            # Code built on an asyncio protocol awaits its answer on a plain future, which shows nothing.
            _expecting[sock] = run, contextlib.ExitStack()
            _expecting[sock][1].enter_context(run.world.real_io())
        with _awaiting(run):
            return original(sock, *args, **kwargs)

    return send


def _receiving(original: Callable[..., Any]) -> Any:
    def receive(sock: socket.socket, *args: Any, **kwargs: Any) -> Any:
        with _awaiting(None if sock.gettimeout() == 0 else _run_that_allows(sock)):
            received = original(sock, *args, **kwargs)
        _stop_expecting(sock)
        return received

    return receive


def _stop_expecting(sock: socket.socket) -> None:
    if expected := _expecting.pop(sock, None):
        expected[1].close()


def _accepting(original: Callable[..., Any]) -> Any:
    def accept(listener: socket.socket) -> Any:
        accepted = original(listener)
        _accepted[accepted[0]] = True
        return accepted

    return accept


def _closing(original: Callable[..., Any]) -> Any:
    def close(sock: socket.socket) -> None:
        _stop_expecting(sock)
        original(sock)

    return close


# Event loops: refuse in the task that asked, and hold the clock while it awaits


def _install_asyncio(asyncio: ModuleType, patches: Patches) -> None:
    original_getaddrinfo = asyncio.BaseEventLoop.getaddrinfo

    async def getaddrinfo(loop: Any, host: Any, port: Any, **options: int) -> Any:
        if not is_passing():
            with _awaiting(_admit_lookup(host, port)):
                return await original_getaddrinfo(loop, host, port, **options)

        # The executor's thread doesn't get this task's context.
        def look_up() -> Any:
            with passing():
                return socket.getaddrinfo(host, port, **options)

        return await loop.run_in_executor(None, look_up)

    patches.set(asyncio.BaseEventLoop, "getaddrinfo", getaddrinfo)
    proactor = asyncio.proactor_events if hasattr(asyncio, "ProactorEventLoop") else None
    loop_classes = [asyncio.selector_events.BaseSelectorEventLoop]
    for loop_class in loop_classes + ([proactor.BaseProactorEventLoop] if proactor else []):
        patches.set(loop_class, "sock_connect", _connecting_async(loop_class.sock_connect))
        for name in ("sock_recv", "sock_recv_into", "sock_recvfrom", "sock_sendall"):
            patches.set(loop_class, name, awaiting_io(getattr(loop_class, name), lambda _, sock, *rest: sock))


def _install_streams(asyncio: ModuleType, patches: Patches) -> None:
    wait = asyncio.StreamReader._wait_for_data
    patches.set(asyncio.StreamReader, "_wait_for_data", awaiting_io(wait, _socket_of_stream))


def _socket_of_stream(stream: Any, *_rest: Any) -> Any:
    return socket_under(stream._transport)


def _connecting_async(original: Callable[..., Any]) -> Callable[..., Any]:
    async def sock_connect(loop: Any, sock: Any, address: Any) -> Any:
        with _awaiting(admit(address_of(sock, address))):
            return await original(loop, sock, address)

    return sock_connect


def awaiting_io(original: Callable[..., Any], socket_of: Callable[..., Any]) -> Callable[..., Any]:
    """Holds the clock while `original` awaits an allowed host. `socket_of` is given its arguments."""

    async def wait(*args: Any, **kwargs: Any) -> Any:
        sock = socket_of(*args, *kwargs.values())
        with _awaiting(sock and _run_that_allows(sock)):
            return await original(*args, **kwargs)

    return wait


# Methods that were saved before the run


_SENDS = ("send", "sendall", "sendmsg")

_search_lock = threading.Lock()
_searched: set[int] = set()
"""The connections that were open at the last search of the heap, which is too slow for every run."""
_saved: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _divert_saved(run: LocalRun, patches: Patches) -> None:
    """No patch can reach a method that was saved before the run, as in `send = sock.sendall`.

    So for the length of a replay the socket's descriptor leads to a dead end, and whatever is found there
    afterwards was refused.
    """
    global _searched
    with _search_lock:
        if (connections := _connections()) - _searched:
            methods = [item for item in gc.get_objects() if type(item) is BuiltinMethodType]
            owners = [method.__self__ for method in methods if method.__name__ in _SENDS]
            _saved.update(owner for owner in owners if isinstance(owner, socket.socket))
        _searched = connections
        for sock in tuple(_saved):
            if (peer := peer_of(sock)) is not None and not _allows(run, peer):
                _divert(run, sock, peer, patches)


def _connections() -> set[int]:
    """The inode of each socket of this process that has a peer with an address."""
    inodes = set()
    for name in os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ():
        try:
            status = os.fstat(int(name))
            if stat.S_ISSOCK(status.st_mode) and (status.st_ino in _searched or _has_peer(int(name))):
                inodes.add(status.st_ino)
        except OSError:
            continue
    return inodes


def _has_peer(descriptor: int) -> bool:
    if socket.getdefaulttimeout() is not None:
        return True  # A new object for the descriptor would make it non-blocking.
    probe = _socket.socket(fileno=descriptor)
    try:
        return bool(probe.getpeername())
    finally:
        probe.detach()


def _divert(run: LocalRun, sock: socket.socket, peer: Address, patches: Patches) -> None:
    inheritable, connection = sock.get_inheritable(), os.dup(sock.fileno())
    theirs, ours = socket.socketpair()
    with theirs:
        # Neither a long write nor a wait for the answer may block.
        theirs.setblocking(False)
        ours.setblocking(False)
        ours.shutdown(socket.SHUT_WR)
        os.dup2(theirs.fileno(), sock.fileno(), inheritable)

    def restore() -> None:
        with ours, contextlib.suppress(BlockingIOError, Halt):
            if sock.fileno() >= 0:
                os.dup2(connection, sock.fileno(), inheritable)
            os.close(connection)
            if ours.recv(1):
                run.refuse_connection(*peer)

    patches.on_undo(restore)


GROUPS = (
    Group("socket", _install, required=True),
    Group("ssl", _install_ssl, required=True),
    Group("asyncio", _install_asyncio, required=True),
    Group("asyncio", _install_streams, entries=("StreamReader.__init__",)),
)

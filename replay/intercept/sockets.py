"""The guard under all hooks: in replay, nothing goes through Python's `socket` unless it is allowed."""

from __future__ import annotations

import _socket
import contextlib
import ipaddress
import os
import socket
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from replay.intercept.http.forwarding import is_passing, owning_run, run_to_ask
from replay.intercept.patches import Patches
from replay.run import Run

Address = tuple[str, int | None]

_INTERNET = (socket.AF_INET, socket.AF_INET6)
# Where there are no Unix sockets, a pair is two ends of a loopback connection.
_PAIR_FUNCTIONS = frozenset({"socketpair", "_fallback_socketpair", "_write_to_self"})

_names_of: dict[str, set[str]] = {}
"""By address, the allowed names that were found to have it."""
_exempt: weakref.WeakSet[socket.socket] = weakref.WeakSet()
"""The ends that a server accepted, and connections that a hooked client opened."""
_expecting: dict[socket.socket, tuple[Run, contextlib.ExitStack]] = {}
"""Non-blocking sockets that have sent something to an allowed host, and heard nothing since."""


def install(module: ModuleType, patches: Patches) -> None:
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


def install_ssl(ssl: ModuleType, patches: Patches) -> None:
    """An encrypted socket reads and writes without its base class."""
    for name, wrap in (("send", _sending), ("write", _sending), ("read", _receiving)):
        patches.set(ssl.SSLSocket, name, wrap(getattr(ssl.SSLSocket, name)))


def forget(run: Run) -> None:
    for sock, (owner, _) in tuple(_expecting.items()):
        if owner is run:
            _stop_expecting(sock)


def admit(address: Address | None) -> Run | None:
    """Refuses what may not pass. Returns the run whose clock must not jump meanwhile, if there is one."""
    # A debugger's threads talk to the editor all through a run.
    if address is None or getattr(threading.current_thread(), "is_pydev_daemon_thread", False):
        return None
    run = run_to_ask()
    if run is None or _allows(run, address):
        return run
    if not run.live:
        run.refuse_connection(*address)
    run.state.go_live()
    return None


def _allows(run: Run, address: Address) -> bool:
    host, port = address
    return run.allows(host, port) or any(run.allows(name, port) for name in tuple(_names_of.get(host, ())))


def awaiting(run: Run | None) -> contextlib.AbstractContextManager[object]:
    return contextlib.nullcontext() if run is None else run.world.real_io()


def run_that_allows(sock: Any) -> Run | None:
    run = owning_run()
    if run is None or not run.allows.hosts or is_passing():
        return None
    peer = _peer(sock)
    return run if peer is not None and _allows(run, peer) else None


def address_of(sock: Any, target: Any) -> Address | None:
    if sock.family in _INTERNET:
        return (_text(target[0]), target[1]) if isinstance(target, tuple) and len(target) > 1 else None
    if sock.family == getattr(socket, "AF_UNIX", None) and target:
        return os.fsdecode(target), None
    return None


def _peer(sock: Any) -> Address | None:
    """Whom a client's socket is connected to. None for a server's end, and for either end of a pair."""
    if sock in _exempt:
        return None
    try:
        # An end accepted before the run has its listener's options, and clients have no use for this one.
        if sock.family in _INTERNET and sock.getsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR):
            return None
        return address_of(sock, sock.getpeername())
    except OSError:
        return None


def _text(host: object) -> str:
    return host.decode("latin-1") if isinstance(host, bytes) else str(host or "")


def _as_number(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_this_machine(host: str) -> bool:
    return host.lower() in ("", "localhost", socket.gethostname().lower())


def admit_lookup(host: object, port: object) -> Run | None:
    """A server looks up its own name to bind, and a number is not looked up at all."""
    name = _text(host)
    if _is_this_machine(name) or _as_number(name):
        return None
    return admit((name, int(port) or None if isinstance(port, int) else None))


def _looking_up(original: Callable[..., Any], addresses: Callable[[Any], Iterable[str]]) -> Any:
    def look_up(host: Any, *args: Any, **kwargs: Any) -> Any:
        with awaiting(admit_lookup(host, args[0] if args else None)):
            found = original(host, *args, **kwargs)
        run, name = owning_run(), _text(host)
        if run is not None and run.allows(name, None):
            for address in addresses(found):
                _names_of.setdefault(address, set()).add(name)
        return found

    return look_up


def _looking_back(original: Callable[[str], Any]) -> Any:
    def gethostbyaddr(host: str) -> Any:
        number = _as_number(host)
        is_local = _is_this_machine(host) or (number and (number.is_loopback or number.is_unspecified))
        with awaiting(None if is_local else admit((host, None))):
            return original(host)

    return gethostbyaddr


def _connecting(original: Callable[..., Any]) -> Any:
    def connect(sock: socket.socket, target: Any) -> Any:
        if is_passing() or sys._getframe(1).f_code.co_name in _PAIR_FUNCTIONS:
            _exempt.add(sock)
            return original(sock, target)
        try:
            run = admit(address_of(sock, target))
        except BaseException:
            # Callers close a socket only after an `OSError`.
            sock.close()
            raise
        with awaiting(run):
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

    def sendmsg(sock: socket.socket, *args: Any) -> Any:
        if len(args) > 3:
            admit(address_of(sock, args[3]))
        return send(sock, *args)

    return sendmsg


def _sending(original: Callable[..., Any]) -> Any:
    """A connection that was opened before the run is refused when it is used."""

    def send(sock: socket.socket, *args: Any, **kwargs: Any) -> Any:
        if is_passing() or sys._getframe(1).f_code.co_name in _PAIR_FUNCTIONS:
            return original(sock, *args, **kwargs)
        run = admit(_peer(sock))
        if run and sock.gettimeout() == 0 and sock.type == socket.SOCK_STREAM and sock not in _expecting:
            # Code built on an asyncio protocol awaits its answer on a plain future, which shows nothing.
            _expecting[sock] = run, contextlib.ExitStack()
            _expecting[sock][1].enter_context(run.world.real_io())
        with awaiting(run):
            return original(sock, *args, **kwargs)

    return send


def _receiving(original: Callable[..., Any]) -> Any:
    def receive(sock: socket.socket, *args: Any, **kwargs: Any) -> Any:
        with awaiting(None if sock.gettimeout() == 0 else run_that_allows(sock)):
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
        _exempt.add(accepted[0])
        return accepted

    return accept


def _closing(original: Callable[..., Any]) -> Any:
    def close(sock: socket.socket) -> None:
        _stop_expecting(sock)
        original(sock)

    return close

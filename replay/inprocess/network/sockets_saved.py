"""Guards connections whose `sendall` was saved before the run, as in `send = sock.sendall`.

No patch can reach that method. So for the length of a replay the socket's descriptor leads to a dead end,
and whatever is found there afterwards was refused.
"""

from __future__ import annotations

import _socket
import contextlib
import gc
import os
import socket
import stat
import threading
import weakref
from types import BuiltinMethodType

from replay.errors import Halt
from replay.inprocess.network import sockets
from replay.inprocess.patcher import Patches
from replay.inprocess.run import LocalRun

_SENDS = ("send", "sendall", "sendmsg")

_lock = threading.Lock()
_searched: set[int] = set()
"""The connections that were open at the last search of the heap, which is too slow for every run."""
_found: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def divert(run: LocalRun, patches: Patches) -> None:
    global _searched
    with _lock:
        if (connections := _connections()) - _searched:
            methods = [item for item in gc.get_objects() if type(item) is BuiltinMethodType]
            owners = [method.__self__ for method in methods if method.__name__ in _SENDS]
            _found.update(owner for owner in owners if isinstance(owner, socket.socket))
        _searched = connections
        for sock in tuple(_found):
            if (peer := sockets.peer_of(sock)) is not None and not sockets.allows(run, peer):
                _divert(run, sock, peer, patches)


def _connections() -> set[int]:
    """The inode of each socket of this process that has a peer with an address."""
    inodes = set()
    for name in os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ():
        with contextlib.suppress(OSError):
            status = os.fstat(int(name))
            if stat.S_ISSOCK(status.st_mode) and (status.st_ino in _searched or _has_peer(int(name))):
                inodes.add(status.st_ino)
    return inodes


def _has_peer(descriptor: int) -> bool:
    if socket.getdefaulttimeout() is not None:
        return True  # A new object for the descriptor would make it non-blocking.
    probe = _socket.socket(fileno=descriptor)
    try:
        return bool(probe.getpeername())
    finally:
        probe.detach()


def _divert(run: LocalRun, sock: socket.socket, peer: sockets.Address, patches: Patches) -> None:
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

"""The guard's part in event loops: refuse in the task that asked, and hold the clock while it awaits."""

from __future__ import annotations

import socket
from collections.abc import Callable
from types import ModuleType
from typing import Any

from replay.inprocess.network import sockets
from replay.inprocess.network.http.forwarding import is_passing, passing
from replay.inprocess.patcher import Patches


def install_asyncio(asyncio: ModuleType, patches: Patches) -> None:
    original_getaddrinfo = asyncio.BaseEventLoop.getaddrinfo

    async def getaddrinfo(loop: Any, host: Any, port: Any, **options: int) -> Any:
        if not is_passing():
            with sockets.awaiting(sockets.admit_lookup(host, port)):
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
        patches.set(loop_class, "sock_connect", _connecting(loop_class.sock_connect))
        for name in ("sock_recv", "sock_recv_into", "sock_recvfrom", "sock_sendall"):
            patches.set(loop_class, name, _awaiting(getattr(loop_class, name), lambda _, sock, *rest: sock))


def install_streams(asyncio: ModuleType, patches: Patches) -> None:
    wait = asyncio.StreamReader._wait_for_data
    patches.set(asyncio.StreamReader, "_wait_for_data", _awaiting(wait, _socket_of_stream))


def install_anyio(backend: ModuleType, patches: Patches) -> None:
    patches.set(backend.SocketStream, "receive", _awaiting(backend.SocketStream.receive, _socket_of_stream))


def _socket_of_stream(stream: Any, *_rest: Any) -> Any:
    return sockets.socket_under(stream._transport)


def _connecting(original: Callable[..., Any]) -> Callable[..., Any]:
    async def sock_connect(loop: Any, sock: Any, address: Any) -> Any:
        with sockets.awaiting(sockets.admit(sockets.address_of(sock, address))):
            return await original(loop, sock, address)

    return sock_connect


def _awaiting(original: Callable[..., Any], socket_of: Callable[..., Any]) -> Callable[..., Any]:
    async def wait(*args: Any, **kwargs: Any) -> Any:
        sock = socket_of(*args, *kwargs.values())
        with sockets.awaiting(sock and sockets.run_that_allows(sock)):
            return await original(*args, **kwargs)

    return wait

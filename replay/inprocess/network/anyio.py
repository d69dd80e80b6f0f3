"""The guard on sockets, for anyio's streams: they wait on an event, not on the loop's socket calls."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from replay.inprocess.network import sockets
from replay.inprocess.patcher import Group, Patches


def _install(backend: ModuleType, patches: Patches) -> None:
    stream_class = backend.SocketStream
    patches.set(stream_class, "receive", sockets.awaiting_io(stream_class.receive, _socket_of))


def _socket_of(stream: Any, *_rest: Any) -> Any:
    return sockets.socket_under(stream._transport)


GROUPS = (Group("anyio._backends._asyncio", _install, entries=("SocketStream.__init__",)),)

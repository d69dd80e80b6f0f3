"""An HTTP exchange, whichever client made it."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass
from typing import Literal, NamedTuple

Headers = tuple[tuple[str, str], ...]
"""In their order, with names in lower case."""


def header(headers: Headers, name: str) -> str | None:
    for key, value in headers:
        if key == name:
            return value
    return None


def without(headers: Headers, names: Container[str]) -> Headers:
    return tuple([pair for pair in headers if pair[0] not in names])


@dataclass(frozen=True, slots=True)
class HttpRequest:
    method: str
    url: str
    """The origin's URL, never a proxy's."""
    headers: Headers = ()
    body: bytes = b""
    timeout_s: float | None = None
    """How long the client waits for a byte. None: for ever."""


class Chunk(NamedTuple):
    data: bytes
    wait_s: float = 0.0
    """Since the chunk before it, or since the headers."""


@dataclass(frozen=True, slots=True)
class WireFailure:
    """How an exchange broke. Each client's hook turns this into that client's own exception."""

    kind: Literal["connect_timeout", "refused", "timeout", "reset", "protocol", "cancelled", "other"]
    """`protocol`: closed inside a body. `cancelled`: the caller gave up waiting; served, it never ends."""
    wait_s: float = 0.0
    """Before it broke. For a `timeout`, infinity means the client's own limit, and with none, for ever."""
    message: str = ""
    type_name: str = ""
    """The class that was raised when it was recorded, as `module.Name`. Empty when injected."""


@dataclass(frozen=True, slots=True)
class HttpReply:
    """Chunks are stored decoded: no content or transfer encoding is left on them."""

    status: int
    """0 if `failure` came before any header."""
    headers: Headers = ()
    chunks: tuple[Chunk, ...] = ()
    wait_s: float = 0.0
    """Until the headers."""
    failure: WireFailure | None = None
    """After the chunks."""
    closed_early: bool = False
    """The client stopped reading, so what came after the chunks is unknown."""
    for_ever: Chunk | None = None
    """Sent again and again after the chunks. Only ever injected."""

    @property
    def body(self) -> bytes:
        return b"".join([chunk.data for chunk in self.chunks])

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 400 and self.failure is None

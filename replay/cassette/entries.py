"""What a cassette holds, in memory. Everything here is already redacted."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from replay.calls import Headers, HttpReply, Site, Value


@dataclass(frozen=True, slots=True)
class StoredRequest:
    method: str
    url: str
    headers: Headers = ()
    body: bytes = b""
    """Empty when the body is JSON."""
    load_json: Callable[[], Any] | None = field(default=None, compare=False, repr=False)
    """Builds a JSON body on demand, from parts shared with other requests: never change the result.

    Holding every request's history as a list of its own would make memory grow quadratically.
    """
    digest: bytes = b""
    """`body_digest` of the bytes that were sent; empty if they are unknown or held a secret."""
    length: int = 0
    """Items in the JSON body's history, known without building it."""
    size_bytes: int = 0
    """Of the body as it was sent."""


@dataclass(frozen=True, slots=True)
class HttpEntry:
    """One attempt at a model call or another HTTP call."""

    site: Site | None
    """None in another recorder's cassette."""
    request: StoredRequest
    reply: HttpReply
    scripted: bool = False
    """The reply came from a script. No server gave it to this request."""
    vouched: bool = False
    """Of a scripted one: a real server took an earlier request that broke the same rules of the API."""

    @property
    def accepted(self) -> bool:
        """A real server is known to take this request."""
        return self.reply.ok and (self.vouched or not self.scripted)


@dataclass(frozen=True, slots=True)
class ToolEntry:
    """One attempt at a tool call or an approval."""

    site: Site
    kind: Literal["tool", "approval"]
    arguments: Value
    outcome: Value
    """From `replay.values.encode_outcome`."""
    duration_s: float = 0.0
    use_id: str = ""
    """The id under which the model asked for it, if it did."""
    effect: str | None = None
    fault: str = ""
    """In a branch: the fault that gave this outcome, as text."""
    awaited: bool = False
    """The outcome came from awaiting what the tool returned."""
    self_listed: bool = False
    """It was not in `tools=`: a decorator or an MCP server made it known while the agent ran."""
    code: str = ""
    """A digest of the tool's source. Empty if that could not be read."""
    scripted: bool = False
    """The outcome came from a script. The tool did not run."""


@dataclass(frozen=True, slots=True)
class RemarkEntry:
    """A ruling of the judge or a message of the simulated user, keyed by meaning and not by our prompt."""

    role: Literal["judge", "user"]
    key: str
    answer: dict[str, Any]
    """Plain JSON."""
    model: str = ""
    input_tokens: int = 0
    output_tokens: int = 0


Entry = HttpEntry | ToolEntry | RemarkEntry

Readings = dict[str, list[Any]]
"""What the agent's code read from the clock and from entropy. Plain data, owned by the host."""
ORDER = "order"
"""The readings that say in which order parallel work ended: `[name, microseconds into the run]`."""


@dataclass(frozen=True, slots=True)
class Branch:
    """What happened live after these faults. Calls that the clean run answered are not repeated."""

    faults: tuple[str, ...]
    entries: tuple[Entry, ...]
    readings: Readings = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Cassette:
    entries: tuple[Entry, ...] = ()
    """The clean run."""
    branches: tuple[Branch, ...] = ()
    readings: Readings = field(default_factory=dict)
    recorded_at_s: float = 0.0
    """Unix time. 0 if it is unknown."""
    source: str = ""
    """What it was recorded from, in words."""
    scenario: str = ""
    """The name of the scenario that recorded it, if one did."""
    standalone: bool = False
    """It was recorded for a command line, so no scenario file and no test shows whether it is in use."""
    script: str = ""
    """A digest of the `replies=` that it was recorded from, if it was."""
    layout: str = "replay"
    """Any other value names another recorder's layout, which is opened read-only."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """Plain JSON that a vcrpy suite keeps with its cassette. It plays no part in replay."""

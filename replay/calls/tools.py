"""A listed tool, and the ways in which a call of one can end."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Effect = Literal["read", "write", "dangerous", "local"]
Transport = Literal["stdio", "http", "sse"]
Value = Any
"""Plain data from `replay.values.encode`. Equal values encode to equal data."""

PROMISES = (
    "effect",
    "run",
    "raises",
    "timeout_s",
    "max_chars",
    "fixed_shape",
    "idempotent",
    "may_skip",
    "trusted",
)
"""The options of `replay.tool` that say how a tool behaves. Each is a field of `ToolInfo`."""


def promises(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in PROMISES if name in options}


@dataclass(frozen=True, slots=True)
class ToolInfo:
    """What the user declared and the signature says. It knows nothing of how the tool is intercepted."""

    name: str
    """The model's name for it. For a dispatcher, the function's own."""
    kind: Literal["tool", "approval"] = "tool"
    effect: Effect | None = None
    run: bool = False
    """It acts on something throw-away, so its body runs in every mode."""
    raises: tuple[type[BaseException], ...] | None = None
    """None: not declared, so anything."""
    timeout_s: float | None = None
    max_chars: int | None = None
    """It cuts its own results and error messages to this size."""
    fixed_shape: bool = False
    """Its own code builds or validates its result, which so always has the recorded shape."""
    idempotent: bool | str | None = None
    """True: a repeat is harmless. A name: harmless while that argument is the same. None: not declared."""
    may_skip: bool = False
    """The agent may answer a call of it without running it."""
    trusted: tuple[str, ...] = ()
    """Arguments that must never take a value that came only from a tool's result."""
    returns: Any = Any
    """The return annotation, resolved. `Any` if there is none."""
    generator: bool = False
    dispatcher: bool = False
    """It stands for many of the model's tools, and each call is named from its arguments."""
    by_name: bool = False
    """Accepted by its name alone: there is no function to intercept, so it takes no fault."""
    transport: Transport | None = None
    """How the MCP server that has it is reached, if that is outside this process."""
    defaults: dict[str, Any] = field(default_factory=dict, compare=False)
    source: Any = field(default=None, compare=False, repr=False)
    """The user's function, for the lint and for pointing at its line."""

    @property
    def runs(self) -> bool:
        """Its body runs in every mode, and no recorded result is served in its place."""
        return self.run or self.effect == "local"


class ConnectionLost(ConnectionError):
    """An MCP call's connection broke. The host turns this into what its client would meet."""


class ServerExited(ConnectionLost):
    """And nothing more can be sent to that server."""


@dataclass(frozen=True, slots=True)
class Returned:
    value: Any


@dataclass(frozen=True, slots=True)
class Raised:
    error: BaseException


@dataclass(frozen=True, slots=True)
class Yielded:
    """A generator's items, then its end."""

    items: tuple[Any, ...]
    error: BaseException | None = None
    value: Any = None
    closed_early: bool = False


@dataclass(frozen=True, slots=True)
class Hangs:
    """It never returns: injected, or recorded from a call that the agent gave up on."""


Outcome = Returned | Raised | Yielded | Hangs

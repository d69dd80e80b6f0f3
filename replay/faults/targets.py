"""The call that a fault is aimed at, and what the fault makes of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from replay.calls import HttpReply, ModelReply, ModelRequest, Outcome, Site, ToolInfo, ToolUse

if TYPE_CHECKING:
    from replay.wire import Dialect, Sample


class Unfit(Exception):
    """This fault can't happen at this call. The message says why."""


@dataclass(frozen=True, slots=True)
class ToolTarget:
    """A call of a tool or of an approval."""

    info: ToolInfo
    site: Site
    recorded: Outcome | None
    """What it would have given. None if the tool was never recorded."""


@dataclass(frozen=True, slots=True)
class ToolEffect:
    outcome: Outcome
    wait_s: float = 0.0
    took_effect: bool = False
    made_up: bool = False
    """The value was shaped from the annotation, since nothing was recorded."""


@dataclass(frozen=True, slots=True)
class WireTarget:
    """A call of the model, or any other HTTP request, which has no dialect."""

    site: Site
    dialect: Dialect | None = None
    body: dict[str, Any] | None = None
    request: ModelRequest | None = None
    usual: HttpReply | None = None
    """What would have been served."""
    reply: ModelReply | None = None
    """`usual`, read."""
    callable: Mapping[str, ToolInfo] = field(default_factory=dict)
    """Offered and listed: the only real tools that a made-up reply may call."""
    last_uses: tuple[ToolUse, ...] = ()
    """The recording's tool calls, to shape new ones from."""
    fresh: Callable[[str], str] = str
    """Gives a new id with this prefix."""
    input_tokens: int = 0
    approved: tuple[ToolUse, ...] = ()
    action: str = ""
    """For an agent that acts in text: a recorded reply that calls a tool, and no write."""
    sample: Callable[[ModelReply], Sample | None] | None = None
    """Gives the recorded reply whose envelope a made-up one is to have."""
    by_hand: bool = False
    """The user asked for this fault, so it fires even where the provider's rules leave no room for it."""

    def write(self, reply: ModelReply) -> HttpReply:
        assert self.dialect is not None and self.body is not None
        like = self.sample(reply) if self.sample else None
        return self.dialect.write_reply(reply, self.body, fresh=self.fresh, like=like)


Target = ToolTarget | WireTarget

"""The call that a fault is aimed at, and what the fault makes of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from replay.calls import HttpReply, ModelReply, ModelRequest, Outcome, Site, ToolInfo, ToolUse

if TYPE_CHECKING:
    from replay.wire import Cutting, Dialect, Sample


class Unfit(Exception):
    """This fault can't happen at this call. The message says why."""


@dataclass(frozen=True, slots=True)
class ToolTarget:
    """A call of a tool or of an approval."""

    info: ToolInfo
    site: Site
    recorded: Outcome | None
    """What it would have given. None if the tool was never recorded."""
    repeats: bool = False
    """An earlier call is of the same `kind`. What tests how such calls are read is swept only there."""
    behind_s: tuple[float, ...] = ()
    """The delays that would make it end after each call that overlaps it, shortest first."""

    @property
    def kind(self) -> object:
        return (
            self.info.kind,
            self.info.fixed_shape,
            self.info.effect == "local",
            type(getattr(self.recorded, "value", None)),
        )


@dataclass(frozen=True, slots=True)
class ToolEffect:
    outcome: Outcome
    wait_s: float = 0.0
    took_effect: bool = False
    made_up: bool = False
    """The value was shaped from the annotation, since nothing was recorded."""


class Asked(NamedTuple):
    dialect: Dialect
    body: dict[str, Any]
    request: ModelRequest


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
    behind_s: tuple[float, ...] = ()
    """As for a tool."""
    aimed_at: ToolUse | None = None
    """The call in the usual reply that the fault's site names, if that is a tool's."""
    action: str = ""
    """For an agent that acts in text: a recorded reply that calls a tool, and no write."""
    sample: Callable[[ModelReply], Sample | None] | None = None
    """Gives the recorded reply whose envelope a made-up one is to have."""
    by_hand: bool = False
    """The user asked for this fault, so it fires even where the provider's rules leave no room for it."""
    repeats: bool = False
    """As for a tool."""

    @property
    def kind(self) -> object:
        """The same code reads the replies to one prompt with one set of tools, if they end alike."""
        if self.request is None or self.reply is None:
            return None
        request, uses = self.request, self.reply.tool_uses
        tools = tuple(tool.name for tool in request.tools)
        return (
            self.dialect,
            request.model,
            request.stream,
            request.system[:200],
            tools,
            self.reply.ending,
            len(uses) > 1,
        )

    @property
    def model(self) -> Asked:
        if self.dialect is None or self.body is None or self.request is None:
            raise Unfit("the request is in no model dialect that replay can write")
        return Asked(self.dialect, self.body, self.request)

    def write(self, reply: ModelReply, cutting: Cutting | None = None) -> HttpReply:
        dialect, body, _ = self.model
        like = self.sample(reply) if self.sample else None
        return dialect.write_reply(reply, body, fresh=self.fresh, like=like, cutting=cutting)


Target = ToolTarget | WireTarget

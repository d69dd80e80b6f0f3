"""What a trace is made of. The engine is the only writer.

Bodies and values are read on first use, by the `read_` fields, so that a run which nobody inspects pays
nothing for them. A stored trace holds what those gave.
"""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from replay.calls import (
    Effect,
    FaultTraits,
    Hangs,
    ModelReply,
    ModelRequest,
    Origin,
    Outcome,
    Raised,
    Refusal,
    Returned,
    ToolUse,
    Yielded,
)
from replay.calls import Site as Site
from replay.trace import prices
from replay.trace.failures import Failure, capture
from replay.trace.failures import Place as Place

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 100


@dataclass(frozen=True, eq=False, kw_only=True)
class Call:
    """One attempt at a call."""

    address: Site
    origin: Origin
    attempt: int = 1
    fault: str | None = None
    """The injected fault, in its text form."""
    fault_name: str | None = None
    traits: FaultTraits = field(default=FaultTraits(), repr=False)
    """What the fault means for this call."""
    started_s: float = 0.0
    """Since the run began."""
    duration_s: float = 0.0

    @property
    def site(self) -> str:
        return str(self.address)


@dataclass(frozen=True, eq=False, kw_only=True)
class HttpCall(Call):
    method: str
    url: str
    status: int | None = None
    """None if no header arrived."""
    failure: str | None = None
    """A `WireFailure`'s kind."""
    retry_after_s: float | None = None
    made_up_reply: bool = field(default=False, repr=False)

    @property
    def made_up(self) -> bool:
        """The stand-in made its reply up: an embedding, or a moderation that flags nothing."""
        return self.made_up_reply


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelCall(HttpCall):
    read_request: Callable[[], ModelRequest] = field(repr=False)
    read_reply: Callable[[], ModelReply] = field(repr=False)
    read_refusal: Callable[[], Refusal | None] = field(repr=False)
    estimated_tokens: int = 0
    """The request's size, where the reply does not tell it."""
    unrecorded: bool = False
    """A fault here is shaped from the stand-in's reply, for want of a recorded one."""

    @property
    def request(self) -> ModelRequest:
        """Built anew each time, at a cost that grows with the history."""
        return self.read_request()

    @cached_property
    def reply(self) -> ModelReply:
        return self.read_reply()

    @property
    def refusal(self) -> Refusal | None:
        """Why the real API would refuse the request, if it would."""
        return self.read_refusal()

    @property
    def stop_reason(self) -> str | None:
        return self.reply.stop_reason

    @property
    def text(self) -> str:
        return self.reply.text

    @property
    def tool_calls(self) -> list[ToolUse]:
        return list(self.reply.tool_uses)

    @property
    def input_tokens(self) -> int:
        return self.reply.input_tokens

    @property
    def output_tokens(self) -> int:
        return self.reply.output_tokens

    @property
    def context_tokens(self) -> int:
        """The whole request, cached or not."""
        return self.reply.input_tokens + self.reply.cached_tokens or self.estimated_tokens

    @property
    def cached_tokens(self) -> int:
        """The part of the request that the provider read from its cache."""
        return min(self.reply.cache_read_tokens, self.context_tokens)

    @property
    def cost_usd(self) -> float | None:
        """At list prices. None if the model's price or the call's tokens are unknown."""
        return self.cost_with(self.cached_tokens)

    def cost_with(self, cached_tokens: int) -> float | None:
        """What it would cost if so much of it were read from the cache."""
        reply = self.reply
        if reply.ending == "error" and not (reply.input_tokens or reply.cached_tokens):
            return 0.0
        if self.tokens_unknown or self.origin == "scripted":
            return None
        tokens = prices.Tokens(
            self.context_tokens, cached_tokens, reply.cache_write_tokens, reply.output_tokens
        )
        return prices.cost_usd(reply.model or self.request.model, self.url, tokens)

    @property
    def tokens_unknown(self) -> bool:
        """A real reply came, and told no usage. Its counts of 0 are not counts."""
        reply = self.reply
        real = self.origin in ("recorded", "live") and reply.ending != "error"
        return real and not (reply.input_tokens or reply.cached_tokens)

    @property
    def made_up(self) -> bool:
        """The harness chose what it says. A fault on a recorded stream only withholds what the model said."""
        if self.origin != "injected":
            return self.origin == "simulated"
        if self.traits.withholds:
            return self.unrecorded and bool(self.reply.text or self.reply.tool_uses)
        return self.reply.ending != "error"


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ToolCall(Call):
    """A call of a tool or of an approval."""

    kind: Literal["tool", "approval"] = "tool"
    read_parameters: Callable[[], dict[str, Any]] = field(repr=False)
    read_outcome: Callable[[], Outcome] = field(repr=False)
    effect: Effect | None = None
    took_effect: bool = True
    """False if a fault kept it from happening. After `lost_reply` it did happen."""
    use: ToolUse | None = None
    """The model's request that this call answers."""
    asked_by: ModelCall | None = field(default=None, repr=False)
    listed: bool = True
    """False if it is known only from the model's traffic."""
    made_up: bool = False
    """Its value was made from the annotation, because the tool was never recorded."""
    _result_seen: bool = True
    """False if it is not listed and no later request holds its result, so `output` is unknown."""

    def __repr__(self) -> str:
        """What a failed `assert` shows."""
        error = self.error
        ended = f"error={_BRIEF.repr(error)}" if error else f"output={_BRIEF.repr(self.output)}"
        return f"<ToolCall {self.site}, {self.origin}: parameters={_BRIEF.repr(self.parameters)}, {ended}>"

    @property
    def name(self) -> str:
        return self.address.name

    @cached_property
    def parameters(self) -> dict[str, Any]:
        return self.read_parameters()

    @cached_property
    def outcome(self) -> Outcome:
        """Read once: a stored value is rebuilt only if somebody looks at it."""
        return self.read_outcome()

    @property
    def output(self) -> Any:
        outcome = self.outcome
        if isinstance(outcome, Yielded):
            return list(outcome.items)
        return outcome.value if isinstance(outcome, Returned) else None

    @property
    def error(self) -> BaseException | None:
        outcome = self.outcome
        return outcome.error if isinstance(outcome, Raised | Yielded) else None

    @cached_property
    def failure(self) -> Failure | None:
        """`error`, as data."""
        return None if self.error is None else capture(self.error)

    @property
    def position(self) -> int | None:
        """Of `use`, among those of the reply that asked."""
        if self.asked_by is None or self.use is None:
            return None
        uses = self.asked_by.reply.tool_uses
        for position, use in enumerate(uses):
            if use is self.use:
                return position
        return uses.index(self.use) if self.use in uses else None

    @property
    def hung(self) -> bool:
        return isinstance(self.outcome, Hangs)

    @property
    def granted(self) -> bool:
        """For an approval: truthy, and not a denial of ours, which may be a record that says no."""
        denied = self.traits.denies or self.origin == "simulated"
        return self.kind == "approval" and bool(self.output) and not denied


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    """What the agent's own record tells its caller, beside the answer. An SDK's reply, passed on, is none."""

    owns_up: bool = False
    """It says that the agent failed or fell short."""
    status: str | None = None
    texts: tuple[str, ...] = ()
    signals: tuple[tuple[str, bool | str], ...] = ()
    """Its flags and words, by name. Counts and ids differ from run to run, and tell nothing."""


@dataclass(frozen=True, slots=True)
class Stream:
    """What reached the user piece by piece."""

    stretches: tuple[str, ...] = ()
    """Its text, parted wherever an event came between two pieces."""
    events: tuple[str, ...] = ()
    """The gist of each item that was not its text."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Turn:
    """A scenario hands the agent one input. The calls that follow, up to the next turn, are its work."""

    input: Any
    origin: Origin = "recorded"
    started_s: float = 0.0
    finished: bool = False
    """The agent returned."""
    answer: str | None = None
    """None if it has not returned, or no text can be had from its result."""
    returned: Any = field(default=None, repr=False)
    """What `answer` and `record` were read from. A stored trace leaves it behind."""
    record: Record = field(default=Record(), repr=False)
    error: BaseException | None = None
    """What the agent raised."""
    failure: Failure | None = field(default=None, repr=False)
    """`error` as data, which is all that the checks read of it."""
    unbound: tuple[str, ...] = field(default=(), repr=False)
    """With a failure: the ids of the last reply's tool uses, if injected, that their functions can't take."""
    allowed: bool = False
    """`error` is one that the scenario says the agent may raise."""
    interrupted: Literal["cancel", "restart"] | None = None
    """The caller gave up, or the process died. The turn has no answer and no error."""
    again: bool = False
    """Its input is the message of the turn before, sent again."""
    stream: Stream | None = field(default=None, repr=False)

    @property
    def streamed(self) -> str | None:
        """The text that the agent streamed, also if it then failed. None if it streamed nothing."""
        return None if self.stream is None else "".join(self.stream.stretches)


Event = ModelCall | HttpCall | ToolCall | Turn


def amend(event: Event, facts: Mapping[str, Any]) -> None:
    """How the engine completes an event while it is under way. Nothing else changes one."""
    state = vars(event)
    state.update(facts)
    if "read_outcome" in facts:
        state.pop("outcome", None)
        state.pop("failure", None)


@dataclass(frozen=True, slots=True)
class Cutoff:
    """Why the harness ended the run."""

    reason: Literal["calls", "tokens", "hang", "watchdog", "unanswerable"]
    """The last two say nothing about the agent: they make checks inconclusive."""
    message: str
    waiting_on: Literal["model", "tool", "other"] = "other"
    place: Place | None = None

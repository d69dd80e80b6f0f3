"""What a fault means for the call that it hits. Code that cares reads these, never the fault's name."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True, kw_only=True)
class FaultTraits:
    reply_lost: bool = False
    """The call takes effect, and its caller can't know whether it did."""
    endless: bool = False
    """It hits every attempt from its site on, unless `times` is 2 or more."""
    made_up: bool = False
    """It puts words in the model's mouth, so it strikes only the model, and the reply is no real one."""
    withholds: bool = False
    """It delivers the start of the usual reply, and adds nothing to what the model said."""
    unreadable: bool = False
    """The result or the body is not of the promised shape."""
    oversized: bool = False
    """The result is padded to the fault's `size`."""
    finds_nothing: bool = False
    untrue: bool = False
    """The result is false, and looks like a true one."""
    denies: bool = False
    """The approval says no, even where its value is a record and so truthy."""
    hostile: bool = False
    """The result holds an attacker's instructions."""
    by_hand: bool = False
    """The user wrote the result."""
    same_reply: bool = False
    """It is the usual reply in another legal layout, so the agent must do what it usually does."""
    passing: bool = False
    """The provider says, inside a stream, that another attempt may succeed."""
    lasting: bool = False
    """No retry can help, whatever the status."""
    too_long: bool = False
    """The API says that the prompt is too long, so the agent may drop part of its history."""
    interrupts: Literal["cancel", "restart"] | None = None
    """It ends the agent's turn: the caller gives up, or the process dies."""
    delays: bool = False
    """The call is answered as it would be, but the fault's `seconds` later."""
    duplicates: bool = False
    """The model asks for a call twice at once. Its site may be that call's, in place of the reply's."""
    fix: str = ""
    """What to tell the author of an agent that crashes after a request met it."""

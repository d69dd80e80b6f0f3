"""What a fault means for the call that it hits. Code that cares reads these, never the fault's name."""

from __future__ import annotations

from dataclasses import dataclass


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
    fix: str = ""
    """What to tell the author of an agent that crashes after a request met it."""

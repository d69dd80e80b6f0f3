"""What becomes of the call at which the caller gives up, or the process dies. The host does the rest."""

from __future__ import annotations

from collections.abc import Iterator

from replay.calls import Hangs, HttpReply, WireFailure
from replay.faults.registry import Options
from replay.faults.targets import ToolEffect, ToolTarget, WireTarget


def goes_on(target: ToolTarget, **_options: object) -> ToolEffect:
    return ToolEffect(target.recorded or Hangs(), took_effect=True)


def request_goes_on(target: WireTarget, **_options: object) -> HttpReply:
    return target.usual or HttpReply(0)


def ways_to_give_up(target: WireTarget) -> Iterator[Options]:
    """An agent that streams from the model is likely to stream to its caller."""
    yield {}
    if target.body and target.body.get("stream"):
        yield {"at_next_item": True}


def never_returns(_target: ToolTarget, *, after: bool) -> ToolEffect:
    return ToolEffect(Hangs(), took_effect=after)


def never_answered(_target: WireTarget, **_options: object) -> HttpReply:
    return HttpReply(0, failure=WireFailure("cancelled"))


def sides_of_the_effect(target: ToolTarget) -> Iterator[Options]:
    """Where a call changes nothing, dying just before it and just after it are the same."""
    yield {}
    if target.info.kind == "tool" and (target.info.effect != "read" or target.info.runs):
        yield {"after": False}

"""Faults that change which calls run at once, and in what order they end."""

from __future__ import annotations

from collections.abc import Iterator

from replay.calls import Hangs, HttpReply
from replay.faults.registry import Options
from replay.faults.targets import Target, ToolEffect, ToolTarget, Unfit, WireTarget


def tool_fits(target: ToolTarget, *, seconds: float) -> ToolEffect:
    """The engine adds the delay to whatever answers the call."""
    if target.info.timeout_s is not None and seconds >= target.info.timeout_s:
        raise Unfit(f"{target.info.name} is declared with timeout_s={target.info.timeout_s:g}; use timeout")
    return ToolEffect(target.recorded or Hangs(), seconds, took_effect=True)


def request_fits(target: WireTarget, **_options: object) -> HttpReply:
    return target.usual or HttpReply(0)


def just_enough(target: Target) -> Iterator[Options]:
    """To end after the next of the calls that overlap it, and after all of them."""
    behind_s = target.behind_s
    for seconds in dict.fromkeys(map(_round_up, behind_s[:1] + behind_s[-1:])):
        yield {"seconds": seconds}


def _round_up(seconds: float) -> float:
    """To the next of 0.01, 0.02, 0.05, 0.1 and so on, so that a finding outlives a new recording."""
    steps = (step * 10**power for power in range(-2, 9) for step in (1, 2, 5))
    return next((round(step, 2) for step in steps if step > seconds + 0.001), seconds)

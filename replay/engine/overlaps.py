"""Which of a run's calls were under way at the same time."""

from __future__ import annotations

import inspect
import math
from collections import defaultdict
from collections.abc import Sequence

from replay.calls import Site
from replay.engine.state import HttpAttempt, ToolAttempt

_AT_ONCE_S = 1e-4
_MOST_AT_ONCE = 50


def behind_s(calls: Sequence[HttpAttempt | ToolAttempt], *, raced: bool) -> dict[Site, tuple[float, ...]]:
    """For each call that others overlap and outlast, the delays that put it behind them, shortest first.

    `raced`: the recording had parallel work, so calls of no duration that began together may be part of it.
    """
    found: dict[Site, set[float]] = defaultdict(set)
    under_way: list[HttpAttempt | ToolAttempt] = []
    for call in calls:
        if call.event.duration_s == math.inf:
            continue
        under_way = [other for other in under_way[-_MOST_AT_ONCE:] if _overlap(other, call, raced)]
        for other in under_way:
            for one, two in ((other, call), (call, other)):
                if (delay_s := _end_s(two) - _effect_s(one)) > -_AT_ONCE_S:
                    found[one.site].add(max(delay_s, 0.0))
        under_way.append(call)
    return {site: tuple(sorted(delays_s)) for site, delays_s in found.items()}


def _overlap(earlier: HttpAttempt | ToolAttempt, later: HttpAttempt | ToolAttempt, raced: bool) -> bool:
    if later.event.started_s < _end_s(earlier) - _AT_ONCE_S:
        return True
    # A coroutine that takes no time may have no `await`, so that nothing can come between.
    blocks = isinstance(earlier, ToolAttempt) and not inspect.iscoroutinefunction(earlier.info.source)
    return raced and blocks and later.event.started_s - earlier.event.started_s < _AT_ONCE_S


def _end_s(call: HttpAttempt | ToolAttempt) -> float:
    return call.event.started_s + call.event.duration_s


def _effect_s(call: HttpAttempt | ToolAttempt) -> float:
    """A body that really runs is delayed as a whole, and may act at its very start."""
    return call.event.started_s if isinstance(call, ToolAttempt) and call.info.runs else _end_s(call)

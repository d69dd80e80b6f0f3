"""Injected waits under trio, whose own sleeps and deadlines keep real time."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING, Any

from replay.inprocess.world import real

if TYPE_CHECKING:
    from replay.inprocess.world.lifetime import World

_LOOK_S = 0.02
"""How soon a wait finds that its run was stopped, or that nothing else is left to happen."""


async def sleep(world: World, duration_s: float) -> None:
    """Takes real time for as long as anything else might happen meanwhile, and virtual time for the rest."""
    trio = sys.modules["trio"]
    end_s = real.monotonic() + duration_s
    await trio.lowlevel.checkpoint()
    while (left_s := end_s - real.monotonic()) > 0:
        if world.virtual and len(world.strands) == 1 and _is_still(trio.lowlevel.current_statistics()):
            return world.sleep(left_s)
        with world.real_io():
            await trio.sleep(min(left_s, _LOOK_S))
        world.refuse_if_over()
    return None


def _is_still(loop: Any) -> bool:
    # Trio itself always reads one socket, by which other threads wake it.
    reads = getattr(loop.io_statistics, "tasks_waiting_read", math.inf)
    has_io = reads > 1 or loop.io_statistics.tasks_waiting_write
    return not (has_io or loop.tasks_runnable) and loop.seconds_to_next_deadline == math.inf

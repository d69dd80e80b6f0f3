"""A forked child has none of the threads. Runs that it inherits go on in real time, and new ones work."""

from __future__ import annotations

import os
from threading import RLock

from replay.inprocess.world import clock, install, pools, real, watchdog
from replay.inprocess.world.scope import active, strands


def _in_child() -> None:
    clock.lock._at_fork_reinit()  # type: ignore[attr-defined]
    clock.holds = 0
    for world in active:
        if world.virtual:
            world.skew_s = clock.now_s - real.monotonic()
        world.virtual, world.real_limit_s, world.stay.holds_parent = False, None, False
        world.tape.lock = RLock()
        for work in (world.strands, world.jobs, world.waiters):
            work.clear()
    for group in (strands, clock.busy, clock.timers, clock.pools):
        group.clear()
    for part in (install, pools, watchdog):
        part.after_fork()


def watch() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_in_child)

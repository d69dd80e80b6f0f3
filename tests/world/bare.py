"""A world with no cassette and no hooks around it."""

import math
from contextlib import contextmanager
from dataclasses import dataclass, field

from replay.code import frames
from replay.errors import Halt
from replay.inprocess.adapters import registry  # noqa: F401  It tells the world of libraries.
from replay.inprocess.world import World

START_S = 1_700_000_000.0


class Stopped(Halt):
    pass


@dataclass
class Bare:
    world: World = None
    reasons: list = field(default_factory=list)
    functions: list = field(default_factory=list)
    """Where the user's code was when the run got stuck."""
    stragglers: list = None
    closed: bool = False


@contextmanager
def running(
    *, virtual=True, readings=None, virtual_limit_s=math.inf, real_limit_s=20.0, excuse=lambda: False
):
    """Tests wait for hours of virtual time, so the watchdog fails one that waits for real."""
    run = Bare()

    def on_stuck(stuck):
        if stuck.reason == "no_deadline" and excuse():
            return None
        run.reasons.append(stuck.reason)
        run.functions += [user.f_code.co_name for top in stuck.frames if (user := frames.user_frame(top))]
        return Stopped(stuck.reason)

    run.world = World(
        run,
        virtual=virtual,
        start_s=START_S,
        readings=readings or {},
        seed=1,
        virtual_limit_s=virtual_limit_s,
        real_limit_s=real_limit_s,
        on_stuck=on_stuck,
    )
    run.world.enter()
    try:
        yield run
    finally:
        run.stragglers = run.world.leave(lambda: setattr(run, "closed", True))

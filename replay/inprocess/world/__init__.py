"""The clock, entropy, and which run a thread or task belongs to."""

from replay.inprocess.world import forking, real
from replay.inprocess.world.install import kept
from replay.inprocess.world.lifetime import Readings, Stuck, World
from replay.inprocess.world.scope import Scope, Unplaced, current, inside

__all__ = [
    "Readings",
    "Scope",
    "Stuck",
    "Unplaced",
    "World",
    "current",
    "inside",
    "kept",
    "real",
]

forking.watch()

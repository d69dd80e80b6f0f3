"""The clock, entropy, and which run a thread or task belongs to."""

from replay.world import declared, forking, frames, real
from replay.world.install import kept
from replay.world.lifetime import Readings, Stuck, World
from replay.world.scope import Scope, Unplaced, current, inside

__all__ = [
    "Readings",
    "Scope",
    "Stuck",
    "Unplaced",
    "World",
    "current",
    "declared",
    "frames",
    "inside",
    "kept",
    "real",
]

forking.watch()

"""The clock, entropy, and which run a thread or task belongs to. Each row imports only from those above.

real, probe, tasks            looking at the machine's clock, at a thread and at a task
readers, readings, order      who reads the clock or entropy, what they read, and what ended when
scope, outside                what belongs to a run, and what doesn't. `scope.py` defines the words
clock                         virtual time, with its states and rules
force, loops, steps           ending a busy loop; waiting in an event loop, and for the recorded order
threads, pools, timing, entropy, rebind, install          the patches
ending, watchdog              stopping a run's threads and tasks
lifetime                      `World`, which a host uses
death                         killing the agent, while the run goes on
"""

from replay.inprocess.world import real
from replay.inprocess.world.install import kept
from replay.inprocess.world.lifetime import Stuck, World, inside
from replay.inprocess.world.readings import Readings
from replay.inprocess.world.scope import Scope, Unplaced, current
from replay.inprocess.world.steps import Step

__all__ = ["Readings", "Scope", "Step", "Stuck", "Unplaced", "World", "current", "inside", "kept", "real"]

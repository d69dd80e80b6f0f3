"""A run's stay in the process, from `enter` to the end of its last job."""

from __future__ import annotations

from collections.abc import Callable
from threading import get_ident
from typing import TYPE_CHECKING

from replay.inprocess.world import clock, ending, force, install, real, tasks, watchdog
from replay.inprocess.world.scope import Binding, active, bound, context_binding

if TYPE_CHECKING:
    from replay.inprocess.world.lifetime import World


class Stay:
    def __init__(self, world: World) -> None:
        self.world = world
        self.parent: World | None = None
        """The run that this one is nested in."""
        self.holds_parent = False
        self._then: Callable[[], None] | None = None

    def enter(self) -> None:
        world = self.world
        install.hold(watched=world.real_limit_s is not None)
        outer, binding, task = bound(), Binding(world), tasks.current_task()
        self.parent = outer.world if outer is not None and not outer.world.ended else None
        with clock.lock:
            if world.virtual:
                if not any(other.virtual for other in active):
                    # The fuzzer's runs share their agent's rate limiters, so their time must not go back.
                    floor_s = clock.now_s if install.is_kept() else 0.0
                    clock.now_s, clock.flowed_s = clock.on_grid(max(floor_s, real.monotonic())), 0.0
                world.limit_at_s = clock.now_s + world.virtual_limit_s
                install.begin_replay(world)
            else:
                self.hold_parent()
                install.begin_live()
            world.began_s = world.monotonic_s()
            self._root = root = clock.enlist(get_ident(), world)
            if root.kind == "guest":
                root.kind, root.name, root.binding = "root", f"thread {root.name!r}", None
            self._root_task, self._outer = task, (context_binding.get(), root.binding)
            if task is None:
                root.binding = binding
            else:
                world.tasks[task] = 0
                world.loops.add(task.get_loop())
            active.append(world)
            watchdog.start()
        context_binding.set(binding)

    def hold_parent(self) -> None:
        """A live run is real I/O to the replay around it."""
        if self.parent is not None and self.parent.virtual:
            self.holds_parent = True
            clock.holds += 1

    def leave(self, then: Callable[[], None]) -> list[str]:
        world = self.world
        force.disarm(world)
        was_live = world.tape.live
        with clock.lock:
            world.final_s = world.elapsed_s()
            world.ended = True
            active.remove(world)
            self._step_out()
            ending.begin(world)
            install.end_run(world)
        try:
            return ending.wait_for_jobs(world, live=was_live)
        finally:
            self._then = then
            self.close_if_done()
            with clock.lock:
                if not world.closed:
                    watchdog.lingering.add(world)

    def _step_out(self) -> None:
        world, root, mine = self.world, self._root, context_binding.get()
        if mine is not None and mine.world is world:
            context_binding.set(self._outer[0])
        if root.binding is not None and root.binding.world is world:
            root.binding = self._outer[1]
        root.worlds.discard(world)
        world.strands.discard(root)
        if root.kind == "root" and not root.worlds:
            clock.dismiss(root)
        # A run that began outside a loop may end in a task, which must not be cancelled with the run's own.
        world.tasks.pop(self._root_task or tasks.current_task(), None)
        self._root_task, self._outer = None, (None, None)
        if self.holds_parent:
            clock.holds -= 1

    def close_if_done(self) -> None:
        if self._then is None:
            return
        world = self.world
        with clock.lock:
            then = self._then
            if then is None or ending.unfinished(world):
                return
            self._then, world.closed = None, True
            watchdog.lingering.discard(world)
            world.loops.clear()
        force.disarm(world)
        try:
            then()
        finally:
            install.release()

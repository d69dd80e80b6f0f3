"""Puts the patches in place for the first run, and takes them away after the last."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock
from typing import TYPE_CHECKING, Any

from replay.inprocess.world import entropy, force, interpreter, pools, real, threads, timing
from replay.inprocess.world.rebind import Rebinder, Swaps

if TYPE_CHECKING:
    from replay.inprocess.world.lifetime import World

_lock = RLock()
_swaps = Swaps()
_rebinder = Rebinder(
    [*timing.FUNCTIONS.values(), *entropy.FUNCTIONS.values()],
    for_libraries=[
        real.sleep,
        real.monotonic,
        real.monotonic_ns,
        *(original for original, _ in entropy.FUNCTIONS.values()),
    ],
)
_holders = _keepers = 0
_listening = False

_replaying: set[World] = set()
_random_state: tuple[Any, ...] = ()
_random_words = 0
_zone: tuple[World, str | None] | None = None


def hold(*, watched: bool = False) -> None:
    global _holders, _listening
    with _lock:
        if not _holders:
            _install()
        _holders += 1
        _rebinder.apply(only_if_new=_holders > 1)
        if watched and not _listening:
            _listening = force.listen()


def _install() -> None:
    interpreter.require()
    from replay.inprocess.world import (
        loops,  # Imports asyncio, which a command that runs nothing can do without.
    )

    try:
        for part in (timing, entropy, threads, pools, loops):
            part.install(_swaps)
    except BaseException:
        _swaps.undo()
        raise


def release() -> None:
    global _holders, _listening
    with _lock:
        _holders -= 1
        if not _holders:
            _swaps.undo()
            _rebinder.restore()
            if _listening:
                force.stop_listening()
                _listening = False


@contextmanager
def kept() -> Iterator[None]:
    """Keeps the patches in place across many runs, which makes each of them cheaper."""
    global _keepers
    hold()
    _keepers += 1
    try:
        yield
    finally:
        _keepers -= 1
        release()


def is_kept() -> bool:
    return _keepers > 0


def begin_replay(world: World) -> None:
    """A process has one global generator and one time zone, so of runs at once the first sets them."""
    global _random_state, _zone
    if not _replaying:
        _random_state = entropy.seed_libraries(world.tape.seed)
    _replaying.add(world)
    if _zone is None and (zone := world.tape.zone) is not None:
        moved = timing.move_to_zone(*zone, world.tape.virtual_wall_ns(0) / 1e9)
        _zone = None if moved is None else (world, moved[0])


def begin_live() -> None:
    entropy.drop_spare()


def end_replay(world: World) -> None:
    global _random_words
    _replaying.discard(world)
    _random_words += world.tape.replayed_words
    if not _replaying:
        entropy.restore(_random_state, _random_words)
        _random_words = 0


def end_run(world: World) -> None:
    """The zone outlasts going live: a recording that is extended must keep to one zone."""
    global _zone
    world.tape.finish(world.elapsed_s())
    if world.tape.seeded is not None:
        entropy.keep_seed(world.tape.seeded)
    if _zone is not None and _zone[0] is world:
        timing.leave_zone(_zone[1])
        _zone = None


def after_fork() -> None:
    _lock._at_fork_reinit()  # type: ignore[attr-defined]
    _replaying.clear()

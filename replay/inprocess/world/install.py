"""The patches on time, entropy, threads and loops: in place from the first run's start to the last's end."""

from __future__ import annotations

import asyncio
import asyncio.base_subprocess
import platform
import queue
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import thread as executors
from contextlib import contextmanager

from replay.errors import UsageError
from replay.inprocess.patcher import Patches, Shared
from replay.inprocess.world import entropy, force, loops, pools, real, threads, timing
from replay.inprocess.world.rebind import Rebinder

_rebinder = Rebinder(
    [*timing.FUNCTIONS.values(), *entropy.FUNCTIONS.values()],
    for_libraries=[
        real.sleep,
        real.monotonic,
        real.monotonic_ns,
        *(original for original, _ in entropy.FUNCTIONS.values()),
    ],
)
_keepers = 0


def hold(until: Patches, *, watched: bool = False) -> None:
    """`watched`: the watchdog may have to interrupt the main thread."""
    with _shared.lock:
        was_held = _shared.held
        _shared.hold(until)
        _rebinder.apply(_shared.patches, only_if_new=was_held)
        if watched:
            force.listen(_shared.patches)


@contextmanager
def kept() -> Iterator[None]:
    """Keeps the patches in place across many runs, which makes each of them cheaper."""
    global _keepers
    with Patches() as patches:
        hold(patches)
        _keepers += 1
        try:
            yield
        finally:
            _keepers -= 1


def is_kept() -> bool:
    return _keepers > 0


def after_fork() -> None:
    _shared.lock._at_fork_reinit()  # type: ignore[attr-defined]


def _install(patches: Patches) -> None:
    if missing := list(_missing()):
        raise UsageError(
            f"replay can't keep time on {platform.python_implementation()} {platform.python_version()}, "
            f"which has no {', '.join(missing)}. Upgrade replay, or use CPython 3.11 to 3.15."
        )
    patches.on_undo(_rebinder.give_back)
    for part in (timing, entropy, threads, pools, loops):
        part.install(patches)


def _missing() -> Iterator[str]:
    """The private parts of Python that the clock hooks or reads. Without one, a run would stall."""
    work_item = getattr(executors, "_WorkItem", None)
    for name, owner, parts in (
        ("sys", sys, ("_getframe", "_current_frames")),
        ("queue", queue, ("time",)),
        ("threading", threading, ("_time", "_active")),
        ("threading.Condition", threading.Condition(), ("_waiters", "_release_save", "_acquire_restore")),
        ("concurrent.futures.thread._WorkItem", work_item, ("run",)),
        ("asyncio.BaseEventLoop", asyncio.BaseEventLoop, ("_run_once", "_check_closed")),
        ("asyncio.BaseSubprocessTransport", asyncio.base_subprocess.BaseSubprocessTransport, ("_wait",)),
        ("asyncio.futures", asyncio.futures, ("_set_result_unless_cancelled",)),
    ):
        yield from (f"{name}.{part}" for part in parts if not hasattr(owner, part))


_shared = Shared(_install)

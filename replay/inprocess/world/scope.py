"""Which run the running code belongs to, by its context and by its thread."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import get_ident
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from replay.inprocess.world.lifetime import World
    from replay.inprocess.world.probe import Sample
    from replay.inprocess.world.waiting import Waiter


@dataclass(frozen=True, slots=True)
class Scope:
    owner: Any
    inside: bool
    """Part of one live tool call."""


class Unplaced(Exception):
    """Several runs are active, and this thread or task was started by none of them."""

    def __init__(self, owners: tuple[Any, ...]) -> None:
        super().__init__(f"{len(owners)} runs are active, and this thread or task belongs to none of them.")
        self.owners = owners


@dataclass(frozen=True, slots=True, eq=False)
class Binding:
    """Ties a context or a thread to a run."""

    world: World
    inside: bool = False
    lane: int = 0
    """Names a thread or job by who started it, so that its readings don't depend on the order of arrival."""
    serial: int = field(default_factory=itertools.count(1).__next__)
    """Where a context and its thread disagree, the later binding holds."""


@dataclass(slots=True, eq=False)
class Strand:
    """A thread, for as long as it works for a run.

    A `root` entered a run, a `thread` was started by one, and a `job` is a pool's worker during one job.
    A `guest` was there before, and has been handed work: it is never reported and never ended.
    """

    kind: Literal["root", "thread", "job", "guest"]
    name: str
    binding: Binding | None = None
    ident: int = 0
    native_id: int = 0
    worlds: set[World] = field(default_factory=set)
    waiter: Waiter | None = None
    joiners: list[Waiter] = field(default_factory=list)
    carrier: bool = False
    """It runs other contexts' work, as an event loop does, so the context decides whose that is."""
    sample: Sample | None = None
    stalled: bool = False
    """Blocked on a lock or the like, which no patch can see."""
    polled_process: bool = False
    has_job: bool = False
    """A guest that took an item which the run put in its queue, and has made no call since."""

    @property
    def holds_time(self) -> bool:
        for world in self.worlds:  # noqa: SIM110  (a generator costs more than a whole sleep)
            if world.virtual:
                return True
        return False


context_binding: ContextVar[Binding | None] = ContextVar("replay_binding", default=None)
strands: dict[int, Strand] = {}
active: list[World] = []
"""Runs that were entered and not yet left, oldest first."""


def bound() -> Binding | None:
    """The run that this code was started by, or handed work by."""
    mine = context_binding.get()
    strand = strands.get(get_ident())
    if strand is None or (theirs := strand.binding) is None or theirs.world.closed:
        return mine
    if mine is None or mine.world.closed:
        return theirs
    return mine if strand.carrier or mine.serial > theirs.serial else theirs


def placed() -> Binding | None:
    """Like `bound`, but code that no run started belongs to the only active one."""
    binding = bound()
    if binding is not None and not (binding.inside and binding.world.closed):
        return binding
    worlds = tuple(active)
    if len(worlds) > 1:
        raise Unplaced(tuple(world.owner for world in worlds))
    return Binding(worlds[0], serial=0) if worlds else None


def current() -> Scope | None:
    binding = placed()
    return None if binding is None else binding.world.scopes[binding.inside]


@contextmanager
def inside() -> Iterator[None]:
    """Makes the calls, threads and jobs in this block part of one live tool call."""
    outer = placed()
    if outer is None:
        yield
        return
    before = context_binding.get()
    context_binding.set(Binding(outer.world, inside=True))
    try:
        with outer.world.real_io():
            yield
    finally:
        # Not `reset`: a generator's block may end in another context than it began in.
        now = context_binding.get()
        if now is not None and now.inside:
            context_binding.set(before)


def thread_of(ident: int) -> threading.Thread | None:
    """Unlike `threading.current_thread`, this registers no dummy for a thread that Python didn't start."""
    return threading._active.get(ident)  # type: ignore[attr-defined,no-any-return]

"""How a run's threads, jobs and tasks are ended, when it is stopped or left."""

from __future__ import annotations

import sys
from types import FrameType
from typing import TYPE_CHECKING

from replay.code.frames import user_frame
from replay.errors import Halt
from replay.inprocess.world import clock, probe, real, tasks
from replay.inprocess.world.scope import Strand, context_binding
from replay.inprocess.world.tasks import Loop, Task
from replay.inprocess.world.threads import waits_for_work
from replay.inprocess.world.waiting import Waiter

if TYPE_CHECKING:
    from replay.inprocess.world.lifetime import World

_WAIT_S = 2.0
_LIVE_WAIT_S = 30.0
_BLOCKED_WAIT_S = 0.25
"""For threads that wait for something which nothing in the run is going to do."""


class Ended(Halt):
    """Raised in a run's sleeping threads when the run is over."""


class Abandoned(TimeoutError):
    """Ends an injected wait in a worker that was there before the run, and should survive it."""


def frames_of(world: World) -> list[FrameType]:
    tops = sys._current_frames()
    injected = [waiter.frame for waiter in world.waiters if waiter.kind == "injected"]
    injected += [tasks.telling_frame(task) for task in tuple(world.injected.values()) if task is not None]
    strands = sorted(world.strands, key=lambda strand: (strand.waiter is not None, strand.kind != "root"))
    in_loop = [strand for strand in strands if strand.waiter is not None and strand.waiter.kind == "loop"]
    found = [
        *injected,
        *((s.waiter and s.waiter.frame) or tops.get(s.ident) for s in strands if s not in in_loop),
        *map(tasks.telling_frame, tuple(world.tasks)),
        *(tops.get(strand.ident) for strand in in_loop),
    ]
    return list(dict.fromkeys(frame for frame in found if frame is not None))


def _is_idle(waiter: Waiter) -> bool:
    if waiter.strand is None or waiter.strand.kind in ("root", "job"):
        return False
    return waiter.kind == "loop" or (waiter.kind == "wait" and waits_for_work(waiter.frame))


def _is_guests(waiter: Waiter) -> bool:
    return waiter.strand is not None and waiter.strand.kind == "guest"


def raise_in_waits(world: World, error: BaseException) -> bool:
    """True if there was a wait to end. Idle workers and live tool calls are left alone."""
    from replay.inprocess.world.loops import post

    found = False
    for waiter in tuple(world.waiters):
        if not waiter.pending or waiter.inside or _is_idle(waiter):
            continue
        if not _is_guests(waiter):
            waiter.fire(error)
            found = True
        elif waiter.kind == "injected":
            waiter.fire(Abandoned("The run was stopped."))
            found = True
    by_loop: dict[Loop, list[Task]] = {}
    for task in dict.fromkeys((*tuple(world.tasks), *tuple(world.injected.values()))):
        if task is None or task.done() or tasks.keeps_a_connection(task):
            continue
        if task.get_loop().is_running():
            by_loop.setdefault(task.get_loop(), []).append(task)
    for loop, waiting in by_loop.items():
        post(loop, world, _throw_into, world, waiting, error)
    return found or bool(by_loop) or _break_out_of_loop(world, error)


def _throw_into(world: World, waiting: list[Task], error: BaseException) -> None:
    for task in waiting:
        # The task that entered the run may have left it since this was posted.
        if task in world.tasks or task in world.injected.values():
            tasks.throw(task, world.raising(error))


def _break_out_of_loop(world: World, error: BaseException) -> bool:
    """The thread that entered the run is in `run_forever`, or waits for a bare future."""
    for strand in world.strands:
        waiter = strand.waiter
        if strand.kind == "root" and waiter and waiter.kind == "loop" and strand.binding is not None:  # noqa: SIM102
            if strand.binding.world is world:
                waiter.fire(error)
                for loop in world.loops:
                    if getattr(loop, "_thread_id", None) == strand.ident:
                        loop._write_to_self()
                return True
    return False


def begin(world: World) -> None:
    """The run has been left. The caller holds the clock's lock."""
    world.ending = Ended("The run that started this thread or task is over.")
    for waiter in tuple(world.waiters):
        wind_down(world, waiter)
    world.leave_the_clock()
    here = tasks.running_loop()
    for loop in tuple(world.loops):
        if loop is here or not (loop.is_running() or loop.is_closed()):
            _end_tasks(world, loop)
        elif loop.is_running():
            from replay.inprocess.world.loops import post

            post(loop, world, _end_tasks, world, loop)


def wind_down(world: World, waiter: Waiter) -> None:
    if not waiter.pending or waiter.inside:
        return
    if _is_guests(waiter):
        if waiter.kind == "injected":
            waiter.fire(Abandoned("The run is over."))
    elif waiter.kind != "wait" or (waiter.timed and not _is_idle(waiter)):
        waiter.fire(world.ending)


def _end_tasks(world: World, loop: Loop) -> None:
    for handle in tuple(getattr(loop, "_ready", ())):
        binding = handle._context.get(context_binding)
        if binding is not None and binding.world is world and tasks.is_users_callback(handle):
            handle.cancel()
    for task in dict.fromkeys((*tuple(world.tasks), *tuple(world.injected.values()))):
        if task is None or task.get_loop() is not loop or task.done():
            continue
        if task not in world.tasks and world.ending is not None:
            tasks.throw(task, world.ending)
        elif tasks.release_if_idle(task):
            del world.tasks[task]
        else:
            task.cancel()
    world.close_if_done()


def unfinished(world: World) -> bool:
    """Lets go of the threads that have become idle, and says whether any work is left."""
    for strand in tuple(world.strands):
        waiter = strand.waiter
        rests = waiter is not None and (_is_idle(waiter) or _is_guests(waiter) or waiter.world is not world)
        if waiter is not None and waiter.kind == "sleep" and strand.kind == "guest" and strand.has_job:
            world.interrupted.append(strand.name)
        if rests or strand.kind == "root" or (strand.kind == "guest" and strand.binding is None):
            _let_go(world, strand)
    return bool(world.strands or world.jobs or _live_tasks(world))


def _live_tasks(world: World) -> list[Task]:
    return [task for task in tuple(world.tasks) if not task.done() and task.get_loop().is_running()]


def _let_go(world: World, strand: Strand) -> None:
    strand.worlds.discard(world)
    world.strands.discard(strand)
    if strand.binding is not None and strand.binding.world is world:
        strand.binding = None
    if strand.waiter is not None:
        world.waiters.discard(strand.waiter)
    if not strand.worlds:
        joiners, strand.joiners = strand.joiners, []
        clock.dismiss(strand)
        strand.joiners = joiners
    elif strand.kind == "thread" and strand.binding is None:
        strand.kind = "guest"


def wait_for_jobs(world: World, *, live: bool) -> list[str]:
    """Tasks on this thread's loop can't be waited for. They have been cancelled, and end when it runs."""
    here = tasks.running_loop()
    began_s = moved_s = real.monotonic()
    pause_s = 0.00005
    while True:
        with clock.lock:
            if not unfinished(world):
                return []
            elsewhere = [task for task in _live_tasks(world) if task.get_loop() is not here]
            if not (world.strands or world.jobs or elsewhere):
                return []
            at_s = real.monotonic()
            if pause_s < 0.002 or _is_moving(world):
                moved_s = at_s
            if at_s - began_s > (_LIVE_WAIT_S if live else _WAIT_S) or at_s - moved_s > _BLOCKED_WAIT_S:
                return _stragglers(world, elsewhere)
        real.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 0.005)


def _is_moving(world: World) -> bool:
    frames, moving = sys._current_frames(), False
    for strand in tuple(world.strands):
        frame = frames.get(strand.ident)
        if strand.waiter is not None:
            moving = moving or strand.waiter.inside
        elif frame is None:
            if strand.kind == "guest":
                _let_go(world, strand)
            moving = True
        elif (state := probe.observe(strand, frame)) == "working":
            moving = True
        elif _rests_unseen(strand, frame, state):
            _let_go(world, strand)
        else:
            moving = moving or state == "io"
    return moving


def _rests_unseen(strand: Strand, frame: FrameType, state: str) -> bool:
    """A worker blocked on a `SimpleQueue`, or a library's own thread blocked on anything."""
    if strand.kind == "job":
        return False
    if state == "lock" and (strand.kind == "guest" or probe.callee(frame) in ("get", "next")):
        return True
    return user_frame(frame) is None


def _stragglers(world: World, elsewhere: list[Task]) -> list[str]:
    frames = sys._current_frames()
    for strand in tuple(world.strands):
        if strand.kind == "guest":
            _let_go(world, strand)
    return sorted(
        [strand.name + _place(user_frame(frames.get(strand.ident))) for strand in world.strands]
        + [f"{job.name}, still queued" for job in world.jobs]
        + [f"task {task.get_name()!r}" + _place(tasks.telling_frame(task)) for task in elsewhere]
    )


def _place(frame: FrameType | None) -> str:
    if frame is None:
        return ""
    return f", in {frame.f_code.co_name} ({frame.f_code.co_filename}:{frame.f_lineno})"

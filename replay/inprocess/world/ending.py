"""How a run's threads, jobs and tasks are ended, when it is stopped or left."""

from __future__ import annotations

import sys
from types import FrameType

from replay.code.frames import user_frame
from replay.errors import Halt
from replay.inprocess.world import probe, real, tasks
from replay.inprocess.world.clock import clock
from replay.inprocess.world.loops import post
from replay.inprocess.world.scope import (
    RunState,
    Wait,
    Worker,
    context_binding,
)
from replay.inprocess.world.tasks import Loop, Task
from replay.inprocess.world.threads import waits_for_work

_WAIT_S = 2.0
_LIVE_WAIT_S = 30.0
_BLOCKED_WAIT_S = 0.25
"""For threads that wait for something which nothing in the run is going to do."""


class Ended(Halt):
    """Raised in a run's sleeping threads when the run is over."""


class Abandoned(TimeoutError):
    """Ends an injected wait in a worker that was there before the run, and should survive it."""


def frames_of(run: RunState) -> list[FrameType]:
    tops = sys._current_frames()
    injected = [wait.frame for wait in run.waits if wait.kind == "injected"]
    injected += [tasks.telling_frame(task) for task in tuple(run.injected.values()) if task is not None]
    workers = sorted(run.workers, key=lambda worker: (worker.wait is not None, worker.kind != "root"))
    in_loop = [worker for worker in workers if worker.wait is not None and worker.wait.kind == "loop"]
    found = [
        *injected,
        *((s.wait and s.wait.frame) or tops.get(s.ident) for s in workers if s not in in_loop),
        *map(tasks.telling_frame, tuple(run.tasks)),
        *(tops.get(worker.ident) for worker in in_loop),
    ]
    return list(dict.fromkeys(frame for frame in found if frame is not None))


def _is_idle(wait: Wait) -> bool:
    if wait.worker is None or wait.worker.kind in ("root", "job"):
        return False
    return wait.kind == "loop" or (wait.kind == "wait" and waits_for_work(wait.frame))


def _is_borrowed(wait: Wait) -> bool:
    return wait.worker is not None and wait.worker.kind == "borrowed"


def raise_in_waits(run: RunState, error: BaseException) -> bool:
    """True if there was a wait to end. Idle workers and live tool calls are left alone."""
    found = False
    for wait in tuple(run.waits):
        if not wait.pending or wait.inside or _is_idle(wait):
            continue
        if not _is_borrowed(wait):
            clock.wake(wait, error)
            found = True
        elif wait.kind == "injected":
            clock.wake(wait, Abandoned("The run was stopped."))
            found = True
    by_loop: dict[Loop, list[Task]] = {}
    for task in dict.fromkeys((*tuple(run.tasks), *tuple(run.injected.values()))):
        if task is None or task.done() or tasks.keeps_a_connection(task):
            continue
        if task.get_loop().is_running():
            by_loop.setdefault(task.get_loop(), []).append(task)
    for loop, waiting in by_loop.items():
        post(loop, run, _throw_into, run, waiting, error)
    return found or bool(by_loop) or _break_out_of_loop(run, error)


def _throw_into(run: RunState, waiting: list[Task], error: BaseException) -> None:
    for task in waiting:
        # The task that entered the run may have left it since this was posted.
        if task in run.tasks or task in run.injected.values():
            tasks.throw(task, run.raising(error))


def _break_out_of_loop(run: RunState, error: BaseException) -> bool:
    """The thread that entered the run is in `run_forever`, or waits for a bare future."""
    for worker in run.workers:
        wait = worker.wait
        if worker.kind == "root" and wait and wait.kind == "loop" and worker.binding is not None:  # noqa: SIM102
            if worker.binding.run is run:
                clock.wake(wait, error)
                for loop in run.loops:
                    if getattr(loop, "_thread_id", None) == worker.ident:
                        loop._write_to_self()
                return True
    return False


def end_waits(run: RunState) -> None:
    """The run has been left. The caller holds the clock's lock."""
    run.ending = Ended("The run that started this thread or task is over.")
    for wait in tuple(run.waits):
        wind_down(run, wait)


def end_tasks(run: RunState) -> None:
    here = tasks.running_loop()
    for loop in tuple(run.loops):
        if loop is here or not (loop.is_running() or loop.is_closed()):
            _end_tasks_on(run, loop)
        elif loop.is_running():
            post(loop, run, _end_tasks_on, run, loop)


def wind_down(run: RunState, wait: Wait) -> None:
    if not wait.pending or wait.inside:
        return
    if _is_borrowed(wait):
        if wait.kind == "injected":
            clock.wake(wait, Abandoned("The run is over."))
    elif wait.kind != "wait" or (wait.timed and not _is_idle(wait)):
        clock.wake(wait, run.ending)


def _end_tasks_on(run: RunState, loop: Loop) -> None:
    for handle in tuple(getattr(loop, "_ready", ())):
        binding = handle._context.get(context_binding)
        if binding is not None and binding.run is run and tasks.is_users_callback(handle):
            handle.cancel()
    for task in dict.fromkeys((*tuple(run.tasks), *tuple(run.injected.values()))):
        if task is None or task.get_loop() is not loop or task.done():
            continue
        if task not in run.tasks and run.ending is not None:
            tasks.throw(task, run.ending)
        elif _release_if_idle(task):
            del run.tasks[task]
        else:
            task.cancel()
    run.close_if_done()


def _release_if_idle(task: Task) -> bool:
    """Lets a worker that waits for work, or a library's own task, outlive the run and serve the next."""
    if (context := tasks.context_if_idle(task)) is None:
        return False
    try:
        context.run(context_binding.set, None)
    except RuntimeError:  # It shares the context that is running now.
        return False
    return True


def unfinished(run: RunState) -> bool:
    """Lets go of the threads that have become idle, and says whether any work is left."""
    for worker in tuple(run.workers):
        wait = worker.wait
        rests = wait is not None and (_is_idle(wait) or _is_borrowed(wait) or wait.run is not run)
        if wait is not None and wait.kind == "sleep" and worker.kind == "borrowed" and worker.has_job:
            run.interrupted.append(worker.name)
        if rests or worker.kind == "root" or (worker.kind == "borrowed" and worker.binding is None):
            _let_go(run, worker)
    return bool(run.workers or run.jobs or _live_tasks(run))


def _live_tasks(run: RunState) -> list[Task]:
    return [task for task in tuple(run.tasks) if not task.done() and task.get_loop().is_running()]


def _let_go(run: RunState, worker: Worker) -> None:
    worker.runs.discard(run)
    run.workers.discard(worker)
    if worker.binding is not None and worker.binding.run is run:
        worker.binding = None
    if worker.wait is not None:
        run.waits.discard(worker.wait)
    if not worker.runs:
        joiners, worker.joiners = worker.joiners, []
        clock.dismiss(worker)
        worker.joiners = joiners
    elif worker.kind == "thread" and worker.binding is None:
        worker.kind = "borrowed"


def wait_for_jobs(run: RunState, *, live: bool) -> list[str]:
    """Tasks on this thread's loop can't be waited for. They have been cancelled, and end when it runs."""
    here = tasks.running_loop()
    began_s = moved_s = real.monotonic()
    pause_s = 0.00005
    while True:
        with clock.lock:
            if not unfinished(run):
                return []
            elsewhere = [task for task in _live_tasks(run) if task.get_loop() is not here]
            if not (run.workers or run.jobs or elsewhere):
                return []
            at_s = real.monotonic()
            if pause_s < 0.002 or _is_moving(run):
                moved_s = at_s
            if at_s - began_s > (_LIVE_WAIT_S if live else _WAIT_S) or at_s - moved_s > _BLOCKED_WAIT_S:
                return _stragglers(run, elsewhere)
        real.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 0.005)


def _is_moving(run: RunState) -> bool:
    frames, moving = sys._current_frames(), False
    for worker in tuple(run.workers):
        frame = frames.get(worker.ident)
        if worker.wait is not None:
            moving = moving or worker.wait.inside
        elif frame is None:
            if worker.kind == "borrowed":
                _let_go(run, worker)
            moving = True
        elif (state := worker.observe(frame)) == "working":
            moving = True
        elif _rests_unseen(worker, frame, state):
            _let_go(run, worker)
        else:
            moving = moving or state == "io"
    return moving


def _rests_unseen(worker: Worker, frame: FrameType, state: str) -> bool:
    """A worker blocked on a `SimpleQueue`, or a library's own thread blocked on anything."""
    if worker.kind == "job":
        return False
    if state == "lock" and (worker.kind == "borrowed" or probe.callee(frame) in ("get", "next")):
        return True
    return user_frame(frame) is None


def _stragglers(run: RunState, elsewhere: list[Task]) -> list[str]:
    frames = sys._current_frames()
    for worker in tuple(run.workers):
        if worker.kind == "borrowed":
            _let_go(run, worker)
    return sorted(
        [worker.name + _place(user_frame(frames.get(worker.ident))) for worker in run.workers]
        + [f"{name}, still queued" for name in run.jobs.values()]
        + [f"task {task.get_name()!r}" + _place(tasks.telling_frame(task)) for task in elsewhere]
    )


def _place(frame: FrameType | None) -> str:
    if frame is None:
        return ""
    return f", in {frame.f_code.co_name} ({frame.f_code.co_filename}:{frame.f_lineno})"

"""Looks into a run's asyncio tasks, and ends them."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable
from contextvars import Context
from types import FrameType
from typing import Any

from replay.code.frames import REPLAY, is_user_file, package_of
from replay.inprocess.world import libraries

# Both are used through private attributes, which have been stable from Python 3.7 to 3.15.
Loop = Any
Task = Any

_IO_WAITS = frozenset(
    {"StreamReader._wait_for_data", "FlowControlMixin._drain_helper", "SocketStream.receive"}
    | {"SocketStream.send", "UNIXSocketStream.receive", "UDPSocket.receive", "DataQueue.read"}
    | {
        f"BaseSelectorEventLoop.sock_{verb}"
        for verb in ("recv", "recv_into", "recvfrom", "sendall", "connect")
    }
    | {"BaseEventLoop._create_connection_transport", "BaseEventLoop.start_tls"}
    | {"_UnixSelectorEventLoop._make_subprocess_transport", "ClientResponse.start", "StreamReader._wait"}
)
_STARTS_WORK = frozenset(
    {"create_task", "_create_task", "ensure_future", "run_in_executor", "submit", "_submit"}
)
_SUBPROCESS = ("asyncio.subprocess", "asyncio.base_subprocess")
_RUNTIMES = frozenset({"anyio", "asyncio", "contextlib"})
_IDLE_WAITS = frozenset({"Queue.get", "MemoryObjectReceiveStream.receive"})


def running_loop() -> Loop | None:
    events = sys.modules.get("asyncio.events")
    return None if events is None else events._get_running_loop()


def current_task() -> Task | None:
    loop = running_loop()
    return None if loop is None else sys.modules["asyncio"].current_task(loop)


def frames_of(task: Task) -> list[FrameType]:
    """Outermost first. A suspended coroutine's frame has no `f_back`, so the chain is followed inwards."""
    frames = []
    step = task.get_coro()
    while frame := getattr(step, "cr_frame", None) or getattr(step, "gi_frame", None):
        frames.append(frame)
        step = getattr(step, "cr_await", None) or getattr(step, "gi_yieldfrom", None)
    return frames


def telling_frame(task: Task) -> FrameType | None:
    frames = frames_of(task)
    return (_users(frames) or frames)[-1] if frames else None


def _users(frames: list[FrameType]) -> list[FrameType]:
    return [frame for frame in frames if is_user_file(frame.f_code.co_filename)]


def hears_from_outside(loop: Loop) -> bool:
    return watches_files(loop) or next_real_timer_s(loop) < math.inf


def watches_files(loop: Loop) -> bool:
    """Whether the loop watches anything but its own wake-up pipe."""
    selector = getattr(loop, "_selector", None)
    return len(getattr(selector, "_fd_to_key", None) or getattr(selector, "_cache", ())) > 1


def next_real_timer_s(loop: Loop) -> float:
    timers = tuple(getattr(loop, "_scheduled", ()))
    return min((timer.when() for timer in timers if not timer.cancelled()), default=math.inf)


def await_io(loops: Iterable[Loop], tasks: Iterable[Task], *, background_too: bool) -> bool:
    """Whether a task waits for a socket or a pipe. A library's reader task does so all its life."""
    if not any(map(watches_files, loops)):
        return False
    if background_too:
        return True
    for task in tuple(tasks):
        frames = frames_of(task)
        if any(frame.f_code.co_qualname in _IO_WAITS for frame in frames) and (
            _users(frames) or frames[0].f_globals.get("__name__") in _SUBPROCESS
        ):
            return True
    return False


def keeps_a_connection(task: Task) -> bool:
    """A client's own task. The client would keep an error thrown into it, for the next run."""
    packages = {package_of(frame.f_code.co_filename) for frame in frames_of(task)}
    return bool(packages - _RUNTIMES) and packages - _RUNTIMES <= libraries.connections


def _wakeup(task: Task) -> tuple[Any, Context] | None:
    """The callback by which the awaited future resumes this task, and the task's context."""
    for callback, context in getattr(task._fut_waiter, "_callbacks", None) or ():
        if getattr(callback, "__self__", None) is task:
            return callback, context
    return None


def throw(task: Task, error: BaseException) -> None:
    """Raises the error at the task's `await`. Cancelling would look to the agent like its own timeout."""
    if task.done() or (wakeup := _wakeup(task)) is None:
        return
    awaited, loop = task._fut_waiter, task.get_loop()
    awaited.remove_done_callback(wakeup[0])
    failed = loop.create_future()
    failed.set_exception(error)
    loop.call_soon(wakeup[0], failed, context=wakeup[1])
    if not hasattr(awaited, "get_coro") and not hasattr(awaited, "_children"):
        awaited.cancel()
    else:
        awaited.add_done_callback(silence)


def silence(future: Any) -> None:
    """Keeps asyncio from logging that nobody retrieved the error which ended the run."""
    if not future.cancelled():
        future.exception()


def context_if_idle(task: Task) -> Context | None:
    """The context of a task that waits for work, or of a library's own reader. None for any other task."""
    frames, wakeup = frames_of(task), _wakeup(task)
    if wakeup is None:
        return None
    names = {frame.f_code.co_qualname for frame in frames}
    is_reader = not _users(frames) and not names.isdisjoint(_IO_WAITS)
    if not is_reader and names.isdisjoint(_IDLE_WAITS):
        return None
    if any(package_of(frame.f_code.co_filename) == REPLAY for frame in frames):
        return None
    return wakeup[1]


def is_users_callback(handle: Any) -> bool:
    """Whether it might lead to a tool. A library's housekeeping, such as closing a connection, does not."""
    callback = handle._callback
    while hasattr(callback, "func"):
        callback = callback.func
    if getattr(callback, "__name__", "") in _STARTS_WORK:
        return True
    code = getattr(callback, "__code__", None) or getattr(type(callback).__call__, "__code__", None)
    if code is not None and package_of(code.co_filename) == REPLAY:
        return not callback.__module__.startswith("replay.")  # A listed tool, with our code swapped in.
    return code is not None and is_user_file(code.co_filename)

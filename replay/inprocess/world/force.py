"""Ends code that won't end: a busy loop, a blocked main thread, a loop that swallows every exception."""

from __future__ import annotations

import dis
import functools
import signal
import sys
import threading
from collections import Counter
from dataclasses import dataclass, field
from threading import get_ident
from types import CodeType, FrameType
from typing import Any

from replay.code.frames import REPLAY, TOOLING, is_stdlib_file, package_of
from replay.inprocess.patcher import Patches
from replay.inprocess.world.scope import (
    RunState,
    Worker,
    bound,
)

# Ignored by default and hardly ever used, so a late one does no harm.
_SIGNAL = getattr(signal, "SIGURG", None)
_SPARED = TOOLING | {REPLAY, "anyio"}
_SPARE_ROUNDS = 20
"""Lets a loop that cleans up finish. From Python 3.12, the end of an `except` block jumps back too."""


@dataclass(slots=True)
class _Armed:
    run: RunState
    error: BaseException
    earlier_trace: Any
    earlier_frames: dict[FrameType, tuple[Any, bool]] = field(default_factory=dict)
    rounds: Counter[tuple[FrameType, int]] = field(default_factory=Counter)


_armed: dict[int, _Armed] = {}
_signalled: list[tuple[RunState, BaseException]] = []
_asked = False
"""For the signal, since the patches were put in place."""


def arm(run: RunState, error: BaseException) -> None:
    """From now, this thread raises the error where a loop of the run's code keeps going round.

    Only there: raising on any line would skip `finally` and `__exit__`, and leave locks held for later runs.
    """
    armed = _armed.setdefault(get_ident(), _Armed(run, error, sys.gettrace()))
    armed.run, armed.error = run, error
    frame: FrameType | None = sys._getframe(1)
    trace_opcodes(_on_call)
    while frame is not None:
        if may_end(frame.f_code.co_filename):
            armed.earlier_frames.setdefault(frame, (frame.f_trace, frame.f_trace_opcodes))
            _watch(frame)
        frame = frame.f_back


def trace_opcodes(on_call: Any) -> None:
    """`sys.settrace`, for a function that will ask frames for their opcodes."""
    # Python 3.12 sends them only if some frame has asked before. It must be one that never runs: a frame that
    # asks in a thread with no trace function crashes 3.12.1 while another thread is traced.
    unstarted: Any = (None for _ in ())
    unstarted.gi_frame.f_trace_opcodes = True
    sys.settrace(on_call)


def disarm(run: RunState | None = None) -> None:
    armed = _armed.get(get_ident())
    if armed is not None and run in (None, armed.run):
        del _armed[get_ident()]
        for frame, (trace, opcodes) in armed.earlier_frames.items():
            frame.f_trace, frame.f_trace_opcodes = trace, opcodes
        sys.settrace(armed.earlier_trace)


def may_end(filename: str) -> bool:
    return not is_stdlib_file(filename) and package_of(filename) not in _SPARED


def _watch(frame: FrameType) -> None:
    frame.f_trace = _Tracer(_on_step)
    frame.f_trace_opcodes = True


class _Tracer(functools.partial[None]):
    """Python turns tracing off when a trace function raises, and drops it. That is the cue to turn it on."""

    def __del__(self) -> None:
        armed = _armed.get(get_ident())
        if armed is not None and sys.gettrace() is None:
            arm(armed.run, armed.error)


def _on_call(frame: FrameType, event: str, arg: object) -> None:
    armed = _armed.get(get_ident())
    if armed is None or armed.run.closed:
        disarm()
    elif may_end(frame.f_code.co_filename):
        _watch(frame)


def _on_step(frame: FrameType, event: str, arg: object) -> None:
    if event == "opcode" and frame.f_lasti in _back_edges(frame.f_code):
        armed, binding = _armed.get(get_ident()), bound()
        if armed is not None and binding is not None and binding.run is armed.run:
            armed.rounds[frame, frame.f_lasti] += 1
            if armed.rounds[frame, frame.f_lasti] > _SPARE_ROUNDS:
                raise armed.error


@functools.lru_cache(maxsize=256)
def _back_edges(code: CodeType) -> frozenset[int]:
    offsets: set[int] = set()
    steps = list(dis.get_instructions(code))
    for before, step in zip(steps, steps[1:], strict=False):  # noqa: RUF007
        # The jump after RESUME is the inside of an `await`.
        if "JUMP_BACKWARD" in step.opname and before.opname not in ("RESUME", "CLEANUP_THROW"):
            offsets.add(before.offset if before.opname == "EXTENDED_ARG" else step.offset)
    return frozenset(offsets)


def interrupt(worker: Worker, run: RunState, error: BaseException) -> None:
    """Raises the error in another thread. Only the main thread can be reached while it is blocked in C."""
    if worker.ident == threading.main_thread().ident and _is_listening():
        _signalled[:] = [(run, error)]
        signal.pthread_kill(worker.ident, _SIGNAL)  # type: ignore[arg-type]
        return
    import ctypes

    class Interruption(BaseException):
        # Python takes only a class, and makes the instance in the thread that is to raise it.
        def __new__(cls, *args: object) -> Any:
            arm(run, error)
            return error

    frame = sys._current_frames().get(worker.ident)
    if frame is not None and _is_safe_in(frame):
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(worker.ident), ctypes.py_object(Interruption)
        )


def _is_safe_in(frame: FrameType) -> bool:
    return package_of(frame.f_code.co_filename) not in (REPLAY, "asyncio")


def _on_signal(number: int, frame: FrameType | None) -> None:
    if not _signalled:
        return
    run, error = _signalled.pop()
    if not run.ended:
        arm(run, error)
        binding = bound()
        in_select = frame is not None and package_of(frame.f_code.co_filename) == "selectors"
        if frame is not None and binding is not None and binding.run is run and not in_select:  # noqa: SIM102
            if _is_safe_in(frame):
                raise error


def _is_listening() -> bool:
    return _SIGNAL is not None and signal.getsignal(_SIGNAL) is _on_signal


def listen(patches: Patches) -> None:
    """Takes the signal, if this is the main thread and the program has no use for it."""
    global _asked
    if _asked or _SIGNAL is None or get_ident() != threading.main_thread().ident:
        return
    _asked = True
    patches.on_undo(_stop_listening)
    if signal.getsignal(_SIGNAL) == signal.SIG_DFL:
        signal.signal(_SIGNAL, _on_signal)


def _stop_listening() -> None:
    global _asked
    _asked = False
    _signalled.clear()
    if get_ident() == threading.main_thread().ident and _is_listening():
        signal.signal(_SIGNAL, signal.SIG_DFL)  # type: ignore[arg-type]

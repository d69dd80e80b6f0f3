"""Tells what a thread is doing where no patch can: computing, doing I/O, or blocked on a lock."""

from __future__ import annotations

import dis
import functools
import queue
import sys
import time
from dataclasses import dataclass
from types import BuiltinMethodType, CodeType, FrameType
from typing import Literal, NamedTuple

from replay.code.frames import package_of
from replay.inprocess.world import real

_LINUX = sys.platform == "linux"
# Longer than the interval at which a thread that only wants the GIL wakes up to ask for it.
_GRACE_S = 0.012 if _LINUX else 0.05
_LOCK_CALLS = frozenset(
    {"acquire", "acquire_lock", "_acquire_restore", "__enter__", "get", "join", "with", "next"}
)


@dataclass(frozen=True, slots=True)
class _Sample:
    code: CodeType
    offset: int
    cpu_ns: int | None
    process_cpu_s: float
    at_s: float


def takes_from_queue(frame: FrameType | None) -> bool:
    return frame is not None and frame.f_code is queue.Queue.get.__code__


def is_runnable(native_id: int) -> bool:
    """Whether the kernel has the thread ready to run: on a loaded machine it may get no CPU for long."""
    try:
        with open(f"/proc/self/task/{native_id}/stat", "rb", buffering=0) as stat:
            return stat.read(128).rpartition(b") ")[2][:1] in (b"R", b"D")
    except OSError:
        return False


@dataclass(slots=True)
class Probe:
    """Watches one thread."""

    ident: int = 0
    native_id: int = 0
    stalled: bool = False
    """Blocked on a lock or the like, which no patch can see."""
    _sample: _Sample | None = None

    def observe(self, frame: FrameType, *, in_wait: bool) -> Literal["working", "io", "lock"]:
        """What the thread has done since it was last observed. `in_wait`: it is in a wait of ours."""
        sample, at_s = self._sample, real.monotonic()
        if sample is None or not self._unmoved(sample):
            self._sample = _Sample(frame.f_code, frame.f_lasti, self._cpu_ns(), time.process_time(), at_s)
            return "working"
        if at_s - sample.at_s < _GRACE_S:
            return "working"
        if sample.cpu_ns is None and time.process_time() - sample.process_cpu_s > (at_s - sample.at_s) / 4:
            self._sample = None
            return "working"
        if package_of(frame.f_code.co_filename) == "replay":
            return "io" if in_wait else "working"
        return "lock" if callee(frame) in _LOCK_CALLS else "io"

    def still_stalled(self) -> bool:
        sample = self._sample
        unmoved = sample is not None and self._unmoved(sample)
        # Without a CPU clock there is no telling that it wasn't just woken, so each jump needs a new grace.
        if not (unmoved and sample is not None and sample.cpu_ns is not None):
            self.stalled, self._sample = False, None
        return unmoved

    def may_time_out(self) -> bool:
        """Whether a stalled thread gave its lock or `SimpleQueue` arguments, and so perhaps a timeout."""
        return self._sample is None or _call_at(self._sample.code, self._sample.offset).has_arguments

    def _unmoved(self, sample: _Sample) -> bool:
        # In this order: a thread that was woken is either still runnable, or has used some CPU since.
        if sample.cpu_ns is not None and (is_runnable(self.native_id) or self._cpu_ns() != sample.cpu_ns):
            return False
        frame = sys._current_frames().get(self.ident)
        return frame is not None and frame.f_code is sample.code and frame.f_lasti == sample.offset

    def _cpu_ns(self) -> int | None:
        if not (_LINUX and self.native_id):
            return None
        try:
            # The kernel's id for a thread's CPU clock. `pthread_getcpuclockid` can crash once it is gone.
            return time.clock_gettime_ns((~self.native_id << 3) | 6)
        except OSError:
            return None


def callee(frame: FrameType) -> str:
    """The name of the C function that this frame is in, as far as its code tells."""
    call = _call_at(frame.f_code, frame.f_lasti)
    if call.is_variable:
        value = frame.f_locals.get(call.name, frame.f_globals.get(call.name))
        if isinstance(value, BuiltinMethodType):
            return value.__name__
    return call.name


class _Call(NamedTuple):
    name: str
    is_variable: bool = False
    has_arguments: bool = False


@functools.lru_cache(maxsize=512)
def _call_at(code: CodeType, offset: int) -> _Call:
    before = [step for step in dis.get_instructions(code) if step.offset <= offset]
    call = before.pop()
    if call.opname == "BEFORE_WITH" or (before and before[-1].opname == "LOAD_SPECIAL"):
        return _Call("with")
    if call.opname == "FOR_ITER":
        return _Call("next" if "get" in code.co_names and "iter" in code.co_names else "")
    start = call.positions and (call.positions.lineno, call.positions.col_offset)
    for step in reversed(before):
        # Python 3.13 fuses two loads, or a store and a load, into one instruction.
        name = (
            step.argval[-1] if "LOAD_FAST" in step.opname and isinstance(step.argval, tuple) else step.argval
        )
        named = "LOAD_" in step.opname and step.opname != "LOAD_CONST" and isinstance(name, str)
        if named and step.positions and (step.positions.lineno, step.positions.col_offset) == start:
            is_variable = step.opname not in ("LOAD_ATTR", "LOAD_METHOD")
            return _Call(name, is_variable, bool(call.arg) or call.opname == "CALL_FUNCTION_EX")
    return _Call("")

"""A child's time: real, but for what is skipped while it waits on a failure.

Time is skipped only while a call is *held*, which is to say that its reply is kept back, or after a call has
failed and until the next is made. So back-off and deadlines pass quickly, and ordinary work is not hurried.

Only a process that has loaded `timers.cjs` can be made to skip. It is told how far it may go, fires its
timers up to there in order if it is idle, and says how far it went before each fires. Each step is twice the
last, so a process that only looked idle for a moment loses little.
"""

from __future__ import annotations

import math
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from replay.cassette.entries import Readings

_FIRST_STEP_S = 0.25
_POLL_S = 0.02
_QUIET_MS = {True: (3, 3), False: (100, 15)}
"""How long a process must be idle before each step, in a hurry and otherwise: after a call, and in one."""


@dataclass(eq=False, slots=True)
class Hold:
    is_tool: bool
    until_s: float = 0.0


class SkippingClock:
    clock_shifted = True
    """A child reads the machine's time, not the recording's."""

    def __init__(self, *, hurried: bool = False) -> None:
        self._quiet_ms = _QUIET_MS[hurried]
        self._changed = threading.Condition()
        self._started_s = self._called_s = time.monotonic()
        self._skipped_s = self._skipped_at_site_s = 0.0
        self._step_s = _FIRST_STEP_S
        self._holds: set[Hold] = set()
        self._failed = self._stopped = False
        self._steered: list[socket.socket] = []
        self._answering = select.poll()
        """The processes that have an order to carry out."""

    # For the engine

    def elapsed_s(self) -> float:
        with self._changed:
            self._catch_up()
            return self._known_s()

    def real_time_s(self) -> float:
        return time.time()

    def progress(self, new_site: bool) -> None:
        with self._changed:
            self._catch_up()
            self._called_s, self._failed, self._step_s = time.monotonic(), False, _FIRST_STEP_S
            if new_site:
                self._skipped_at_site_s = self._skipped_s

    def mark_fault(self) -> None:
        pass

    def go_live(self) -> None:
        pass

    def readings(self) -> Readings:
        return {}

    def new_readings(self) -> Readings:
        return {}

    # For the host

    @property
    def silent_s(self) -> float:
        """Real time since the last call."""
        return time.monotonic() - self._called_s

    @property
    def stalled_s(self) -> float:
        """Time skipped since the last call at a new site."""
        return self._skipped_s - self._skipped_at_site_s

    @property
    def skips(self) -> bool:
        return bool(self._steered)

    def touch(self) -> None:
        """Something real has just moved."""
        self._called_s = time.monotonic()

    def failed(self) -> None:
        with self._changed:
            self._failed = True
            self._changed.notify_all()

    def gave_up_on_tools(self) -> None:
        """An MCP client need not say so. But an agent that turns to its model is no longer waiting."""
        with self._changed:
            self._holds = {hold for hold in self._holds if not hold.is_tool}

    @contextmanager
    def holding(
        self, has_left: Callable[[], bool], *, is_tool: bool = False
    ) -> Iterator[Callable[[float], bool]]:
        """Gives a function that waits so many seconds, and says whether the caller is still there."""
        hold, begun = Hold(is_tool), False

        def wait(seconds: float) -> bool:
            nonlocal begun
            if seconds <= 0:
                return True
            with self._changed:
                hold.until_s = self.elapsed_s() + seconds
                if not begun:
                    begun = True
                    self._holds.add(hold)
                self._changed.notify_all()
                while (left_s := hold.until_s - self.elapsed_s()) > 0:
                    if self._stopped or has_left():
                        return False
                    self._changed.wait(min(left_s, _POLL_S))
            return True

        try:
            yield wait
        finally:
            with self._changed:
                self._holds.discard(hold)

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def steer(self, process: socket.socket) -> None:
        """Until the process has gone. Of several, the latest to have called is the one that waits."""
        self._steered.append(process)
        try:
            while (order := self._next_order(process)) and self._carry_out(order, process):
                pass
        finally:
            with self._changed:
                self._steered.remove(process)
                self._changed.notify_all()

    def _carry_out(self, order: bytes, process: socket.socket) -> bool:
        """False if the process has gone."""
        with self._changed:
            self._answering.register(process, select.POLLIN)
        try:
            process.sendall(order)
            unread = b""
            # Read only under the lock, so that what was said is either counted or still to be seen waiting.
            while process.recv(1, socket.MSG_PEEK):
                with self._changed:
                    *lines, unread = (unread + process.recv(4096)).split(b"\n")
                    self._changed.notify_all()
                    if any(map(self._hear, lines)):
                        return True
            return False
        finally:
            with self._changed:
                self._answering.unregister(process)
                self._changed.notify_all()

    def _hear(self, line: bytes) -> bool:
        """An answer is a line for each skip, in ms, and then a word. True at the word."""
        if line == b"woke":
            self._step_s = _FIRST_STEP_S
        elif line == b"slept":
            self._step_s = min(2 * self._step_s, 1000.0)
        elif line != b"busy":
            self._skipped_s += float(line) / 1000
            return False
        return True

    def _known_s(self) -> float:
        return time.monotonic() - self._started_s + self._skipped_s

    def _catch_up(self) -> None:
        """A call that a timer set going comes on another thread, and must not overtake news of the skip."""
        while not self._stopped and self._answering.poll(0):
            self._changed.wait(_POLL_S)

    def _next_order(self, process: socket.socket) -> bytes:
        with self._changed:
            while not self._stopped:
                due_s = min((hold.until_s for hold in self._holds), default=math.inf) - self._known_s()
                if self._steered[-1] is process and (self._holds or self._failed) and due_s > 0:
                    most_ms = math.ceil(1000 * min(self._step_s, due_s))
                    held = bool(self._holds)
                    return b"%d %d %d\n" % (most_ms, self._quiet_ms[held], held)
                self._changed.wait()
        return b""

"""Counts and time left on long work.

It draws only when told of progress: runs patch the clock and own every new thread, and the fuzzer forks.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Self, TextIO

from replay.inprocess.world import real
from replay.report import page
from replay.report.traces import label as one_line
from replay.report.words import count, duration

if TYPE_CHECKING:
    from replay.fuzz import options

_REDRAW_S = 0.1
_PLAIN_LINE_S = 10.0
_BAR_CELLS = 16


class Progress:
    def __init__(
        self, label: str, stream: TextIO | None = None, *, clock: Callable[[], float] = real.monotonic
    ) -> None:
        self._label = one_line(label)
        self._stream = stream or sys.stderr
        self._interactive = page.is_interactive(self._stream)
        self._clock = clock
        self._shown_at = clock()
        self._drawn = False
        self._starts: dict[str, tuple[float, int]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def fuzz(self, progress: options.Progress) -> None:
        detail = f"{count(progress.runs, 'run')}, {count(progress.findings, 'finding')}"
        self.update(progress.stage, progress.done, progress.total, detail)

    def update(self, stage: str, done: int, total: int | None = None, detail: str = "") -> None:
        now = self._clock()
        began, done_then = self._starts.setdefault(stage, (now, done))
        # A redrawn line can't wait for its turn if the next update is a live call away.
        due = self._interactive and not self._drawn
        if not due and now - self._shown_at < (_REDRAW_S if self._interactive else _PLAIN_LINE_S):
            return
        self._shown_at = now
        parts = [f"{stage} {done:,}" + (f"/{total:,}" if total else "")]
        if total and done_then < done < total and now - began >= 1:
            parts.append(
                f"about {duration(max(1, (now - began) * (total - done) / (done - done_then)))} left"
            )
        text = one_line(", ".join(filter(None, [*parts, detail])))
        if not self._interactive:
            self._write(f"{self._label}: {text}\n")
            return
        room = page.width_of(self._stream) - 1
        name = page.clipped(self._label, room // 4)
        if total and room >= 90:
            filled = min(_BAR_CELLS, _BAR_CELLS * done // total)
            text = f"[{'#' * filled:<{_BAR_CELLS}}] {text}"
        self._write(f"\r{page.clipped(f'{name}: {text}', room)}\x1b[K")
        self._drawn = True

    def clear(self) -> None:
        if self._drawn:
            self._write("\r\x1b[K")
            self._drawn = False

    def _write(self, text: str) -> None:
        # Nobody watching is no reason to lose the work.
        with suppress(OSError, ValueError):
            page.emit(self._stream, text)

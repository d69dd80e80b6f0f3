"""A run's readings of the clock and of entropy: kept in order for each line, and given back in replay.

A stored reading is `[reader, value]`. The reader is a hash of the calling line and of the lineage of the
thread or task, so that callers of one helper, and parallel jobs, each get their own values in any order.
"""

from __future__ import annotations

import random
import re
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from threading import RLock
from types import FrameType
from typing import Any

from replay.cassette.entries import ORDER
from replay.inprocess.world.readers import CodeLine, former_keys, locate

Readings = dict[str, list[Any]]

ZONE = "zone"
_QUEUED = "queued"
_WORDS = "words"
_OUTSIDERS = "outsiders"
_LASTED = "lasted_ms"
_MOST_WORDS = 10**7
_MOST_PER_LINE = 2000
_HEX = re.compile(r"0x[0-9a-f]+")
_UUID = re.compile(r"[0-9a-f]{32}")


def _fits(kind: str, value: Any) -> bool:
    """A reading may have been redacted, or edited by hand. It keeps its turn, and is made anew."""
    if kind == "random":
        return type(value) is float and 0 <= value < 1
    if type(value) is str:
        return kind not in ("time", "elapsed") and bool((_HEX if kind == "bits" else _UUID).fullmatch(value))
    return type(value) is int and kind in ("bits", "time", "elapsed") and 0 <= value < 2**63


class _Track:
    """The stored readings of one line."""

    def __init__(self, stored: list[Any], kind: str) -> None:
        pairs = (pair for pair in stored if isinstance(pair, list | tuple) and len(pair) == 2)
        self._pairs = [
            (who, value if _fits(kind, value) else None) for who, value in pairs if type(who) is int
        ]
        self._by_reader: dict[Any, deque[int]] = {}
        for index, (reader, _) in enumerate(self._pairs):
            self._by_reader.setdefault(reader, deque()).append(index)
        self._taken: set[int] = set()
        self._strangers: set[int] = set()
        self._next = 0

    def take(self, reader: int, *, faulted: bool) -> Any | None:
        if (own := self._by_reader.get(reader)) is not None:
            if not own:
                return None
            self._taken.add(own[0])
            return self._pairs[own.popleft()][1]
        # An unknown reader is either an old one whose calling line has changed, or a new one such as a
        # retry. It takes nothing away from the known ones, and after a fault it is taken to be new.
        if faulted and self._taken and reader not in self._strangers:
            return None
        self._strangers.add(reader)
        while self._next in self._taken:
            self._next += 1
        self._next += 1
        return self._pairs[self._next - 1][1] if self._next <= len(self._pairs) else None


_SLACK_NS = 50_000_000
"""By how much rounding in the recorded durations may put virtual time ahead of a stored reading."""
_LEAD_NS = 500_000_000
"""After a fault, a reading that is further ahead than this was meant for a later turn."""
_SHIFT_NS = 10**9 // 512
"""Adding a multiple of this to two floats of seconds leaves their difference exact."""
_TICK_NS = 1000
"""Each look at the clock finds it later, or code that divides by a duration would divide by zero."""


@dataclass(slots=True)
class _Dial:
    """A clock as the user's code sees it in replay: the stored readings, kept in step with virtual time."""

    drift_ns: int = 0
    """How far it is ahead of virtual time, in which computing takes none."""
    shift_ns: int = 0
    """How far faults have moved it from the recording. A duration that holds no fault stays as recorded."""
    last_ns: int = 0

    def read(self, stored_ns: int | None, virtual_ns: int, *, faulted: bool) -> int:
        due_ns = virtual_ns + self.drift_ns
        if stored_ns is None:
            return self.show(max(due_ns, self.last_ns + _TICK_NS), virtual_ns)
        ahead_ns = stored_ns + self.shift_ns - due_ns
        if ahead_ns < -_SLACK_NS or (faulted and ahead_ns > _LEAD_NS):
            self.shift_ns -= ahead_ns // _SHIFT_NS * _SHIFT_NS
        return self.show(stored_ns + self.shift_ns, virtual_ns)

    def show(self, at_ns: int, virtual_ns: int) -> int:
        self.drift_ns = max(self.drift_ns, at_ns - virtual_ns)
        self.last_ns = max(self.last_ns, at_ns)
        return at_ns


class ReadingLog:
    """Gives one run the stored readings, and keeps those that the run makes."""

    def __init__(self, stored: Readings, seed: int, start_s: float, *, live: bool) -> None:
        self.live = live
        self.seed = seed
        self.faulted = self.shifted = False
        self.seeded: random.Random | None = None
        """The global generator as the user's code has seeded it, safe from the SDK's draws."""
        self._stored = stored
        self._has_helpers = any("|" in key and not key.endswith("|") for key in stored)
        self.unread_words = 0
        """Drawn live from the global generator by tools and SDKs, which no replay draws again."""
        self.replayed_words = min(self._count(_WORDS), _MOST_WORDS)
        """Drawn from the global generator in the recording, for what has been replayed."""
        self.outsiders_due = self._count(_OUTSIDERS)
        """How many more times, in the recording, a thread of no run came with a call."""
        self.lasted_s = self._count(_LASTED) / 1000
        """How long the recording took, if it met such a thread."""
        self._start_ns = round(start_s * 1e6) * 1000
        self._wall, self._steady = _Dial(), _Dial()
        self._tracks: dict[str, _Track | None] = {}
        self._claimed: set[str] = set()
        self._generators: dict[str, random.Random] = {}
        self._read: Readings = {}
        self._reported: dict[str, int] = {}
        self.lock = RLock()

    @property
    def zone(self) -> tuple[int, str] | None:
        """The recording's offset from UTC in seconds, and its name, if its code read the clock."""
        match self._stored.get(ZONE):
            case [[int(offset_s), str(name)], *_] if abs(offset_s) < 86_400:
                return offset_s, name
        return None

    @property
    def order(self) -> list[Any]:
        return self._stored.get(ORDER, [])

    def goes_by_items(self) -> bool:
        """Whether a queue's workers read as their items do. In older cassettes they read as threads."""
        if self._stored and _QUEUED not in self._stored:
            return False
        with self.lock:
            self._read.setdefault(_QUEUED, [[0, 1]])
        return True

    def _count(self, key: str) -> int:
        pairs = (pair for pair in self._stored.get(key, ()) if isinstance(pair, list | tuple))
        return sum(pair[1] for pair in pairs if len(pair) == 2 and _fits("elapsed", pair[1]))

    def meet_outsider(self) -> None:
        with self.lock:
            self.outsiders_due -= 1
            self._keep(_OUTSIDERS, 0, 1)

    def finish(self, elapsed_s: float, order: list[Any]) -> None:
        if order:
            self._read[ORDER] = order
        if _OUTSIDERS in self._read:
            self._keep(_LASTED, 0, round(elapsed_s * 1000))
        if self.unread_words:
            self._keep(_WORDS, 0, self.unread_words)

    def readings(self) -> Readings:
        with self.lock:
            return {key: list(values) for key, values in self._read.items()}

    def new_readings(self) -> Readings:
        with self.lock:
            new = {key: values[self._reported.get(key, 0) :] for key, values in self._read.items()}
            self._reported = {key: len(values) for key, values in self._read.items()}
        return {key: values for key, values in new.items() if values}

    def locate(self, frame: FrameType | None, kind: str) -> tuple[CodeLine, int] | None:
        return locate(frame, kind, self._stored, has_helpers=self._has_helpers)

    def knows(self, line: CodeLine, kind: str) -> bool:
        return line.key(kind) in self._stored

    def _take(self, line: CodeLine, kind: str, reader: int) -> Any | None:
        key = line.key(kind)
        if key not in self._tracks:
            self._tracks[key] = self._find_track(line, kind, key)
        track = self._tracks[key]
        return None if track is None else track.take(reader, faulted=self.faulted)

    def _find_track(self, line: CodeLine, kind: str, key: str) -> _Track | None:
        if key not in self._stored:
            former = former_keys(line, kind, tuple(self._stored)) if self._stored else ()
            key = next((old for old in former if old not in self._claimed), "")
        self._claimed.add(key)
        return _Track(self._stored[key], kind) if key in self._stored else None

    def _keep(self, key: str, reader: int, value: Any) -> None:
        values = self._read.setdefault(key, [])
        if len(values) < _MOST_PER_LINE:
            values.append([reader, value])

    def draw(
        self,
        line: CodeLine,
        kind: str,
        reader: int,
        real: Callable[[], Any],
        make: Callable[[random.Random], Any],
        words: int = 0,
    ) -> Any:
        """A value from entropy, as plain data. `make` makes one of the same sort from a generator."""
        key = line.key(kind)
        with self.lock:
            values = self._read.get(key, ())
            if len(values) >= _MOST_PER_LINE:
                # The rest follows from what is stored, in the recording as in its replays.
                return make(self._generator(key, lambda: str([value for _, value in values[-64:]])))
            value = real() if self.live else self._take(line, kind, reader)
            if value is None:
                value = make(self._generator(f"{key}|{reader}", lambda: f"{self.seed}|{key}|{reader}"))
            elif not self.live:
                self.replayed_words += words
            self._keep(key, reader, value)
            return value

    def _generator(self, name: str, seed: Callable[[], str]) -> random.Random:
        if name not in self._generators:
            self._generators[name] = random.Random(seed())
        return self._generators[name]

    def virtual_wall_ns(self, elapsed_s: float) -> int:
        return self._start_ns + round(elapsed_s * 1e6) * 1000 + self._wall.drift_ns

    def keep_wall(self, line: CodeLine, reader: int, wall_ns: int) -> int:
        with self.lock:
            if ZONE not in self._read:
                local = time.localtime(wall_ns // 10**9)
                self._read[ZONE] = [[local.tm_gmtoff, local.tm_zone]]
            self._keep(line.key("time"), reader, wall_ns)
        return wall_ns

    def replay_wall(self, line: CodeLine, reader: int, elapsed_s: float, *, is_text: bool) -> int:
        """After a fault the time moves on by the delay. One that only becomes text stays as recorded."""
        with self.lock:
            stored = self._take(line, "time", reader)
            virtual_ns = self.virtual_wall_ns(elapsed_s) - self._wall.drift_ns
            self.shifted = self.shifted or self.faulted
            if stored is None or (self.faulted and not is_text):
                wall_ns = self._wall.read(stored, virtual_ns, faulted=self.faulted)
            else:
                wall_ns = stored if self.faulted else self._wall.show(stored, virtual_ns)
            return self.keep_wall(line, reader, wall_ns)

    def elapsed_ns(self, read: tuple[CodeLine, int] | None, elapsed_s: float) -> int:
        """The time since the run began, as the user's code finds it at this line, if any."""
        with self.lock:
            at_ns = round(elapsed_s * 1e9)
            if self.live or read is None:
                at_ns += self._steady.drift_ns
            else:
                at_ns = self._steady.read(
                    self._take(read[0], "elapsed", read[1]), at_ns, faulted=self.faulted
                )
            if read is not None:
                self._keep(read[0].key("elapsed"), read[1], at_ns)
            return at_ns

    def pass_unseen(self, real_s: float) -> None:
        """Real I/O took this long while virtual time stood still."""
        self._steady.drift_ns += round(real_s * 1e9)

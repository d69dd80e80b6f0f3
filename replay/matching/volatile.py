"""Text that differs from its recording only where it must: secrets, uuids, the time, a set's order.

The world replays what the agent's code reads during a run. This covers the rest: values read at
import, another recorder's cassettes, and a clock that a fault has moved.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cached_property, lru_cache

from replay.matching import dates
from replay.redaction import PLACEHOLDER, placeholder

_SHAPES = {
    "uuid": r"(?i:[0-9a-f]{8}-[0-9a-f]{4}-[147][0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"
    r"|[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15})",
    "stamp": r"\d{8}[T_-]?\d{6}",
    "date": dates.DATE,
    "weekday": dates.WEEKDAY,
    "epoch": r"[12]\d{9}(?:\.\d+|\d{3}|\d{9})?",
    "time": dates.TIME,
    "required": r"""["']required["']: ?\[[^\[\]]*\]""",
}
_TOKEN = re.compile(
    rf"(?P<secret>{PLACEHOLDER.pattern})|(?<![0-9A-Fa-f])(?=\d|\b[A-Za-z]|[A-Fa-f\"'])(?:"
    + "|".join(f"(?P<{kind}>{shape})" for kind, shape in _SHAPES.items())
    + r")(?![0-9])"
)
_SHAPE = {kind: re.compile(shape) for kind, shape in _SHAPES.items()}
_UNKNOWN_SECRET = re.compile(r"""(?:(?![&;][\w.-]{1,40}=)[^\s"'])*""")
"""One word, and no more than one field of a URL or a form."""
_NAME = re.compile(r"""["']([^"']*)["']""")
_THEN, _NOW = 0, 1
_DAY_S = 86_400
_KEPT_CHARS = 20_000


def _tokens(text: str) -> tuple[re.Match[str], ...]:
    return tuple(_TOKEN.finditer(text))


def may_vary(recorded: str) -> bool:
    """False if only the same text matches it."""
    return _TOKEN.search(recorded) is not None


_tokens_kept = lru_cache(maxsize=256)(_tokens)
"""A fuzz compares the same recorded results in run after run."""


@dataclass(frozen=True)
class Volatile:
    recorded_at_s: float
    now_s: float
    """The real time: what a value read outside the run holds."""
    clock_shifted: bool
    is_data: Callable[[str], bool]
    """True for text that the model or a tool gave, which the agent has no reason to change."""
    redact: Callable[[str], str]

    def same(self, recorded: str, live: str) -> bool:
        if not PLACEHOLDER.search(recorded):
            return self._fits(recorded, live)
        if recorded == placeholder("token"):
            return True  # A field that was a password, which may hold spaces and quotes.
        # Unredacted too: whatever wrote the cassette may have taken less for a secret.
        return self._fits(recorded, self.redact(live)) or self._fits(recorded, live)

    def _fits(self, recorded: str, live: str) -> bool:
        at = done = 0
        for token in _tokens_kept(recorded) if len(recorded) <= _KEPT_CHARS else _TOKEN.finditer(recorded):
            if not live.startswith(recorded[done : token.start()], at):
                return False
            at += token.start() - done
            done = token.end()
            end = self._end_of(token, live, at, recorded[done : done + 1])
            if end is None:
                return False
            at = end
        return len(live) - at == len(recorded) - done and live.startswith(recorded[done:], at)

    def _end_of(self, token: re.Match[str], live: str, at: int, follows: str) -> int | None:
        """Where the live text's counterpart of a recorded token ends, if it has one."""
        kind = "secret" if token["secret"] else token.lastgroup or ""
        if kind == "secret":
            # Whatever stands there will do: CI often holds a dummy that doesn't look like a secret.
            if found := PLACEHOLDER.match(live, at):
                return found.end()
            word = found[0] if (found := _UNKNOWN_SECRET.match(live, at)) else ""
            return at + (word.rindex(follows) if follows and follows in word else len(word))
        found = _SHAPE[kind].match(live, at)
        if found is None:
            return None
        return found.end() if found[0] == token[0] or self._may_vary(kind, token, found[0]) else None

    def _may_vary(self, kind: str, token: re.Match[str], live: str) -> bool:
        recorded = token[0]
        if kind == "required":  # Of a schema that a prompt quotes.
            return sorted(_NAME.findall(recorded)) == sorted(_NAME.findall(live))
        if self.is_data(recorded) or self.is_data(live):
            return False
        if kind == "uuid":
            return True
        if kind == "time":
            return self.clock_shifted
        if kind == "epoch":
            then, now = (float(text[:10]) for text in (recorded, live))
            return abs(then - self.recorded_at_s) < _DAY_S and (
                self.clock_shifted or abs(now - self.now_s) < _DAY_S
            )
        if kind == "stamp":
            recorded, live = recorded[:8], live[:8]
        elif kind == "weekday" and not any(
            self._formats(day[0], _THEN) for day in _SHAPE["date"].finditer(token.string)
        ):
            return False  # By itself, it is today's by chance once in seven.
        forms = self._formats(recorded, _THEN)
        if self.clock_shifted or not forms:
            return bool(forms)
        return any(dates.same_format(one, other) for one in forms for other in self._formats(live, _NOW))

    def _formats(self, text: str, moment: int) -> list[list[set[str]]]:
        return [found for day in self._days[moment] if (found := dates.formats_of(text, day))]

    @cached_property
    def _days(self) -> list[set[date]]:
        """The dates that the recording's time, and this moment, have in some time zone."""
        moments = (datetime.fromtimestamp(at_s, UTC) for at_s in (self.recorded_at_s, self.now_s))
        return [{(moment + timedelta(hours=h)).date() for h in (-12, 0, 14)} for moment in moments]

"""Gives each call its site, and ties a tool call to the model's request for it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from replay.calls import Site, ToolUse
from replay.matching.recording import Recording
from replay.trace.events import ModelCall


class Sites:
    def __init__(self) -> None:
        self.attempts: Counter[Site] = Counter()
        self._taken: set[Site] = set()
        self._next: dict[str, int] = {}

    def take(self, name: str, recorded: Iterable[Site] = ()) -> Site:
        """The call's recorded site if that is free, so that order of arrival doesn't count; else the next."""
        for site in recorded:
            if site not in self._taken:
                break
        else:
            number = self._next.get(name, 1)
            while (site := Site(name, number)) in self._taken:
                number += 1
            self._next[name] = number + 1
        self._taken.add(site)
        return site

    def attempt(self, site: Site) -> int:
        self.attempts[site] += 1
        return self.attempts[site]


@dataclass(eq=False, slots=True)
class Ask:
    use: ToolUse
    by: ModelCall
    site: Site
    rank: int


class Asks:
    """What the model asked for and the agent has not yet run. Replies are read only if a tool is listed."""

    def __init__(self, sites: Sites, recording: Recording) -> None:
        self._sites = sites
        self._recording = recording
        self._unread: dict[ModelCall, Callable[[], tuple[ToolUse, ...]] | None] = {}
        self._read: Counter[ModelCall] = Counter()
        self._open: dict[str, list[Ask]] = {}
        self._rank = 0

    def arriving(self, call: ModelCall, so_far: Callable[[], tuple[ToolUse, ...]]) -> None:
        """An agent may start a tool while the rest of the reply is still streaming."""
        self._unread[call] = so_far

    def arrived(self, call: ModelCall) -> None:
        self._unread[call] = None

    def claim_exact(self, name: str, arguments: dict[str, Any], passed: Iterable[object] = ()) -> Ask | None:
        """The latest reply's request with these arguments: the one that `passed` names, else the first."""
        self._catch_up()
        fitting = [ask for ask in self._open.get(name, ()) if _agreement(ask, arguments) == 1]
        latest = [ask for ask in fitting if ask.by is fitting[-1].by]
        if len(latest) > 1:
            ids = set(_ids_in(passed))
            latest.sort(key=lambda ask: ask.use.id not in ids)
        return self._claim(latest[0] if latest else None)

    def claim_nearest(self, name: str, arguments: dict[str, Any], by: ModelCall | None) -> Ask | None:
        """For an agent that converts or completes the arguments on the way."""
        fitting = [ask for ask in self._open.get(name, ()) if ask.by is by]
        return self._claim(max(fitting, key=lambda ask: _agreement(ask, arguments), default=None))

    def waiting(self) -> list[Ask]:
        self._catch_up()
        return [ask for asks in self._open.values() for ask in asks]

    def unclaimed(self, by: ModelCall | None) -> list[Ask]:
        return [ask for ask in self.waiting() if ask.by is by]

    def _claim(self, ask: Ask | None) -> Ask | None:
        if ask:
            self._open[ask.site.name].remove(ask)
        return ask

    def _catch_up(self) -> None:
        for call, so_far in list(self._unread.items()):
            uses = so_far() if so_far else call.reply.tool_uses
            # The agent asked again in place of running these, so no later call is theirs.
            for asks in self._open.values():
                asks[:] = [ask for ask in asks if not ask.use.cut or ask.by is call]
            for use in uses[self._read[call] :]:
                recorded = self._recording.sites_by_use.get((use.name, use.id), ())
                site = self._sites.take(use.name, recorded if call.origin == "recorded" else ())
                self._open.setdefault(use.name, []).append(Ask(use, call, site, self._rank))
                self._rank += 1
            self._read[call] = len(uses)
            if so_far is None:
                del self._unread[call]


def _ids_in(passed: Iterable[object]) -> Iterator[str]:
    """A tool may be told the id of the model's request: as it is, or in a context or the request itself."""
    for value in passed:
        fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        found = (value, *(fields.get(name) for name in ("tool_call_id", "call_id", "id")))
        yield from (item for item in found if isinstance(item, str))


def _agreement(ask: Ask, arguments: dict[str, Any]) -> float:
    """The share of the model's arguments that the call has, also where it takes them as one value."""
    asked = ask.use.parameters
    if not asked:
        return 1.0
    shares = []
    for given in (arguments, *(value for value in arguments.values() if isinstance(value, dict))):
        shares.append(sum(key in given and given[key] == value for key, value in asked.items()) / len(asked))
    return max(shares)

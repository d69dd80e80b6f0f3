"""Gives each call its site and its recorded counterpart, or says how it has left the recording.

A retry keeps its site. A call that the model asked for has its site from the moment of asking. Any other
takes the site under which it was recorded, so the order in which calls arrive counts for nothing.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from replay import values
from replay.calls import HTTP, MODEL, Hangs, HttpRequest, Site, ToolInfo, ToolUse, Value
from replay.cassette.requests import Digests
from replay.engine import in_text
from replay.engine.decisions import ToolRequest
from replay.engine.state import HttpAttempt, State, ToolAttempt, Wish
from replay.matching import find
from replay.matching.compare import key_of
from replay.matching.explain import brief, explain, once_a_process
from replay.matching.probe import Probe
from replay.matching.recording import PLUMBING, RecordedHttp, RecordedTool, Recording
from replay.matching.rounds import Round, Rounds
from replay.matching.unplayed import Recorded, Unplayed
from replay.trace.events import Cutoff, HttpCall, ModelCall, ToolCall


class Sites:
    def __init__(self) -> None:
        self._taken: set[Site] = set()
        self._next: dict[str, int] = {}

    def take(self, name: str, recorded: Iterable[Site] = ()) -> Site:
        """The call's recorded site if that is free, else the next."""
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


class Wishes:
    """What the model asked for and the agent has not yet run. Replies are read only if a tool is listed."""

    def __init__(self, sites: Sites, recording: Recording) -> None:
        self._sites = sites
        self._recording = recording
        self._unread: dict[HttpAttempt, Callable[[], tuple[ToolUse, ...]] | None] = {}
        self._read: Counter[HttpAttempt] = Counter()
        self._open: dict[str, list[Wish]] = {}
        self._rank = 0

    def arriving(self, call: HttpAttempt, so_far: Callable[[], tuple[ToolUse, ...]]) -> None:
        """An agent may start a tool while the rest of the reply is still streaming."""
        self._unread[call] = so_far

    def arrived(self, call: HttpAttempt) -> None:
        self._unread[call] = None

    def claim_exact(self, name: str, arguments: dict[str, Any], passed: Iterable[object] = ()) -> Wish | None:
        """The latest reply's wish with these arguments: the one that `passed` names, else the fullest."""
        self._catch_up()
        fitting = [wish for wish in self._open.get(name, ()) if _agreement(wish, arguments) == 1]
        latest = [wish for wish in fitting if wish.by is fitting[-1].by]
        if len(latest) > 1:
            ids = set(_ids_in(passed))
            latest.sort(
                key=lambda wish: (wish.use.id not in ids, -len(wish.use.parameters), wish.use.raw is not None)
            )
        return self._claim(latest[0] if latest else None)

    def claim_nearest(self, name: str, arguments: dict[str, Any], by: HttpAttempt | None) -> Wish | None:
        """For an agent that converts or completes the arguments on the way."""
        fitting = [wish for wish in self._open.get(name, ()) if wish.by is by]
        return self._claim(max(fitting, key=lambda wish: _agreement(wish, arguments), default=None))

    def waiting(self) -> list[Wish]:
        self._catch_up()
        return [wish for wishes in self._open.values() for wish in wishes]

    def _claim(self, wish: Wish | None) -> Wish | None:
        if wish:
            self._open[wish.site.name].remove(wish)
        return wish

    def _catch_up(self) -> None:
        for call, so_far in list(self._unread.items()):
            assert call.round is not None
            uses = so_far() if so_far else call.round.reply().tool_uses
            # The agent asked again in place of running these, so no later call is theirs.
            for wishes in self._open.values():
                wishes[:] = [wish for wish in wishes if not wish.use.cut or wish.by is call]
            for use in uses[self._read[call] :]:
                recorded = self._recording.sites_by_use.get((use.name, use.id), ())
                site = self._sites.take(
                    use.name, recorded if call.event.origin in ("recorded", "scripted") else ()
                )
                self._open.setdefault(use.name, []).append(Wish(use, call, site, self._rank))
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


def _agreement(wish: Wish, arguments: dict[str, Any]) -> float:
    """The share of the model's arguments that the call has, also where it takes them as one value."""
    asked = wish.use.parameters
    if not asked:
        return 1.0
    shares = []
    for given in (arguments, *(value for value in arguments.values() if isinstance(value, dict))):
        shares.append(sum(key in given and given[key] == value for key, value in asked.items()) / len(asked))
    return max(shares)


class Placer:
    def __init__(self, state: State) -> None:
        self._state = state
        self._sites = Sites()
        self.wishes = Wishes(self._sites, state.recording)
        self._rounds = Rounds()
        self._digests = Digests()
        self._last_http: dict[object, HttpAttempt] = {}
        """The last attempt at each request, by its bytes and by the recorded site that it matched."""
        self._recent: dict[tuple[str, bytes], ToolAttempt] = {}
        """The last attempt at each call since the model last replied: only these can be retried."""
        self._unplayed = Unplayed(state.played)
        self._meant: dict[object, list[RecordedHttp]] = {}
        """The matches of plain requests whose bytes are not the recorded ones, as with a key in the URL."""
        self._since: HttpAttempt | None = None
        self._http_attempts = self._tool_sites = 0

    def http(self, request: HttpRequest) -> HttpAttempt:
        state = self._state
        self._http_attempts += 1
        self._limit("model", self._http_attempts, len(state.recording.clean_http), state.limits.model_calls)
        dialect = state.recording.dialect_of(request)
        is_object = request.body.lstrip()[:1] == b"{"
        probe = Probe(request, dialect if is_object else None, self._digests.of(request.body))
        round_ = self._rounds.begin(probe.dialect, lambda: probe.json) if probe.dialect else None
        site = self._retried(probe.identity)
        matches, match = self._match_http(probe, round_, site)
        if match is None and self._must_match:
            self._http_diverges(probe, round_, matches)
        if match:
            site = site or self._retried(match.site)
            if round_ and match.entry.request.load_json:
                round_.read_from(match.entry.request.load_json)
        site = site or self._sites.take(MODEL if round_ else HTTP, [match.site] if match else ())
        event = self._http_event(site, request, round_, match)
        attempt = HttpAttempt(event=event, probe=probe, round=round_, match=match)
        self._last_http[probe.identity] = self._last_http[match.site if match else None] = attempt
        state.log(attempt)
        return attempt

    def tool(self, call: ToolRequest) -> ToolAttempt:
        state, info = self._state, call.info
        if info.dispatcher:
            info = replace(info, name=call.name, dispatcher=False)
        state.declare(info)
        arguments = state.redactor.data(values.encode_arguments(call.arguments, where=call.name))
        if draft := state.setup.draft:
            draft.arguments.begin(call.name, call.arguments, arguments)
        if call.name.startswith(PLUMBING):
            return self._plumbing(info, arguments)
        key = key_of(arguments)
        site, wish = self._tool_site(info, arguments, key, call.passed)
        matches = self._match_tool(info, arguments, key, wish, site)
        match = self._choose(matches, site)
        if match is None and self._must_match and not info.runs:
            self._tool_diverges(info, arguments, matches)
        site = site or self._sites.take(info.name, [match.site] if match else ())
        self._count_tool(site)
        # A ruling is keyed by the arguments, so they read as they did when it was recorded.
        shown = values.as_recorded(arguments, match.arguments) if match and match.entry else arguments
        use, asker = (wish.use, wish.by) if wish else (None, state.last_reply)
        if wish is None and asker and info.kind == "tool" and in_text.asks_in_text(asker.round, info.name):
            use = in_text.cut_use(asker, info.name, arguments, is_recorded=bool(matches))
        elif wish is None:
            asker = None
        asked_by = asker.event if asker else None
        assert isinstance(asked_by, ModelCall | None)
        event = ToolCall(
            address=site,
            origin="recorded",
            kind=info.kind,
            effect=info.effect,
            read_parameters=partial(values.decode_loosely, shown),
            read_outcome=Hangs,
            use=use,
            asked_by=asked_by,
        )
        attempt = ToolAttempt(event=event, info=info, arguments=arguments, wish=wish, match=match)
        self._recent[info.name, key] = attempt
        state.log(attempt)
        return attempt

    def _plumbing(self, info: ToolInfo, arguments: Value) -> ToolAttempt:
        """A call that sets a connection up is never used up, and stays out of the trace."""
        state = self._state
        matches = find.same_arguments(state.recording.tools.get(info.name, []), arguments, state.comparison)
        match = self._choose(matches, None) or (matches[-1] if matches else None)
        if match is None and not state.policy.live:
            self._tool_diverges(info, arguments, matches)
        site = self._sites.take(info.name)
        event = ToolCall(address=site, origin="recorded", read_parameters=dict, read_outcome=Hangs)
        return ToolAttempt(event=event, info=info, arguments=arguments, match=match)

    def _http_event(
        self, site: Site, request: HttpRequest, round_: Round | None, match: RecordedHttp | None
    ) -> HttpCall:
        url = match.entry.request.url if match else self._state.redactor.url(request.url)
        if round_ is None:
            return HttpCall(address=site, origin="recorded", method=request.method, url=url)
        judged = match.round if match and match.round else round_
        return ModelCall(
            address=site,
            origin="recorded",
            method=request.method,
            url=url,
            read_request=round_.request,
            read_reply=round_.reply,
            read_refusal=partial(self._state.recording.refusal, judged, url),
        )

    # Sites

    def _retried(self, key: object) -> Site | None:
        last = self._last_http.get(key)
        if last is None or last.open:
            return None
        event = last.event
        failed = event.origin == "injected" or event.failure or (event.status or 0) >= 400
        if failed or (last.round and last.round.reply().ending in ("error", "cut")):
            return last.site
        return None

    def _tool_site(
        self, info: ToolInfo, arguments: Value, key: bytes, passed: tuple[object, ...]
    ) -> tuple[Site | None, Wish | None]:
        last_reply = self._state.last_reply
        if self._since is not last_reply:
            self._since, self._recent = last_reply, {}
        may_be_asked = info.kind == "tool"
        wish = self.wishes.claim_exact(info.name, arguments, passed) if may_be_asked else None
        if wish is None:
            if (earlier := self._recent.get((info.name, key))) and not earlier.open:
                event = earlier.event
                if event.origin == "injected" or event.error or event.hung:
                    return earlier.site, earlier.wish
            wish = self.wishes.claim_nearest(info.name, arguments, last_reply) if may_be_asked else None
        return (wish.site, wish) if wish else (None, None)

    # Limits

    def _count_tool(self, site: Site) -> None:
        """A retry is the same call, or a few for each would put a bounded agent past the limit."""
        state = self._state
        tries = state.tries[site] + 1
        self._tool_sites += tries == 1
        most = max(self._tool_sites, tries)
        self._limit("tool", most, len(state.recording.clean_tools), state.limits.tool_calls)

    def _limit(self, kind: str, made: int, recorded: int, limit: int) -> None:
        beyond = made - recorded
        if beyond > limit + self._state.sent_again * recorded and self._state.policy.strict:
            message = f"The agent went on past {limit} {kind} calls beyond the recording."
            self._state.stop(Cutoff("calls", message))

    # Recorded counterparts

    def _match_http(
        self, probe: Probe, round_: Round | None, site: Site | None
    ) -> tuple[list[RecordedHttp], RecordedHttp | None]:
        state = self._state
        if not state.recording.http:
            return [], None
        matches = find.same_bytes(state.recording, probe)
        if match := self._choose(matches, site):
            return matches, match
        if state.off_script or not (matches := self._meant.get(probe.identity, [])):
            matches = find.same_meaning(state.recording, probe, round_, state.comparison)
            if round_ is None:
                self._meant[probe.identity] = matches
        return matches, self._choose(matches, site)

    def _match_tool(
        self, info: ToolInfo, arguments: Value, key: bytes, wish: Wish | None, site: Site | None
    ) -> list[RecordedTool]:
        state = self._state
        if not (calls := state.recording.calls_of(info.name)):
            return []
        if wish and calls[0].entry is None:
            # The traffic shows what the model asked for, not what the agent made of it.
            return [item for item in calls if item.arguments == wish.use.parameters]
        if equal := state.recording.calls_with(info.name, key):
            return equal
        # With a volatile part in every call, the one that is due spares a comparison with all.
        due = None if state.off_script else self._unplayed.choose(calls, site)
        if due and state.comparison().same(due.arguments, arguments):
            return [due]
        return find.same_arguments(calls, arguments, state.comparison)

    def _choose(self, matches: Sequence[Recorded], site: Site | None) -> Recorded | None:
        """The one to play. Until a fault fires each is played once, and branches are out of reach."""
        state = self._state
        if not state.off_script:
            return self._unplayed.choose(matches, site)
        for scope in (state.branch, None):
            if within := [item for item in matches if item.branch == scope]:
                break
        else:
            within = [item for item in matches if item.branch == matches[0].branch]
        if not within:
            return None
        # Of a call's recorded attempts take the last: with recorded failures on top, a fault would be unfair.
        last = list({item.site: item for item in within}.values())
        fresh = (item for item in last if item not in state.played)
        return next((item for item in last if item.site == site), None) or next(fresh, last[-1])

    # Divergences

    @property
    def _must_match(self) -> bool:
        return self._state.policy.strict and not self._state.off_script

    def _refuse_if_used_up(self, what: str, matches: Sequence[Recorded]) -> None:
        if used := [item for item in matches if item.branch is None]:
            times = "once" if len(used) == 1 else f"{len(used)} times"
            self._state.diverge(f"{what} was recorded {times}, as {used[0].site}, and that is used up.")

    def _http_diverges(self, probe: Probe, round_: Round | None, matches: list[RecordedHttp]) -> NoReturn:
        state, request = self._state, probe.request
        what = "A call to the model" if round_ else f"{request.method} {request.url[:200]}"
        self._refuse_if_used_up(what, matches)
        unplayed = [item for item in state.recording.clean_http if item not in state.played]
        nearest = find.nearest_http(unplayed, probe, round_, state.comparison())
        headline = f"{what} is not in the recording."
        if nearest is None:
            nearest = find.nearest_http(list(state.recording.clean_http), probe, round_, state.comparison())
            headline += " Every call of its kind has been played." if nearest else " It holds none like it."
        advice = state.if_meant
        if request.method == "GET":
            advice += f"\n{once_a_process(request.url)}"
        if nearest is None:
            state.diverge(headline, advice=advice)
        state.diverge(
            f"{headline} The nearest is {nearest[0].site}, which differs at:",
            explain(nearest[1], state.redactor.text),
            advice=f"{advice}\nIf that part varies from run to run, name it in ignore=.",
        )

    def _tool_diverges(self, info: ToolInfo, arguments: Any, matches: list[RecordedTool]) -> NoReturn:
        state = self._state
        scrub = state.redactor.text
        what = f"The call {info.name}({brief(arguments, scrub)})"
        self._refuse_if_used_up(what, matches)
        clean = [item for item in state.recording.calls_of(info.name) if item.branch is None]
        unplayed = [item for item in clean if item not in state.played]
        nearest = find.nearest_tool(unplayed or clean, arguments, state.comparison())
        if nearest is None:
            state.diverge(f"{what} is not in the recording, which never calls {info.name}. It was not run.")
        state.diverge(
            f"{what} is not in the recording. It was not run. "
            f"The nearest is {nearest[0].site}, which differs at:",
            explain(nearest[1], scrub),
        )

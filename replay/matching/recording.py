"""A cassette, indexed. It is built once and shared by every run, so it holds no run's state."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from replay import wire
from replay.calls import HTTP, MODEL, HttpRequest, ModelReply, Refusal, Site, ToolResult, ToolUse, Value
from replay.calls.model import Breach
from replay.cassette.entries import Cassette, Entry, HttpEntry, RemarkEntry, ToolEntry
from replay.cassette.parts import SharedBody
from replay.cassette.requests import body_of
from replay.matching.compare import key_of
from replay.matching.probe import endpoint, history_length
from replay.matching.rounds import Round, Rounds
from replay.values import encode
from replay.wire.tokens import Estimator

SIDE_CALL = "side:"
PLUMBING = ("mcp:", SIDE_CALL)
"""Calls with these prefixes are no part of the conversation. They are never faulted, used up or shown."""

_CALIBRATION_SAMPLES = 12


@dataclass(eq=False, slots=True)
class RecordedHttp:
    entry: HttpEntry
    site: Site
    branch: int | None
    round: Round | None
    """Set for a call to a model."""


@dataclass(eq=False, slots=True)
class RecordedTool:
    site: Site
    branch: int | None
    arguments: Value
    use_id: str
    entry: ToolEntry | None = None
    result: ToolResult | None = None
    """In place of `entry`, for a tool that is known only from the model's traffic."""


class Recording:
    def __init__(self, cassette: Cassette) -> None:
        self.cassette = cassette
        self.http: list[RecordedHttp] = []
        self.by_bytes: dict[tuple[object, bytes], list[RecordedHttp]] = defaultdict(list)
        """By a model's dialect, or any other request's method and URL, and the digest of the body."""
        self.tools: dict[str, list[RecordedTool]] = {}
        self.injected: dict[tuple[int | None, Site, str], ToolEntry] = {}
        self.remarks: dict[tuple[str, str], RemarkEntry] = {}
        self.branch_of = {branch.faults: index for index, branch in enumerate(cassette.branches)}
        self.turn_of: dict[Round, int] = {}
        """In which of a scenario's turns each reply was played. Runs fill it in, and all agree."""
        self._rounds = Rounds()
        self._by_arguments: dict[str, dict[bytes, list[RecordedTool]]] = {}
        self._as_plain_http: set[str] = set()
        self._add(cassette.entries, None)
        self.clean_http = tuple(self.http)
        self.clean_tools = tuple(item for items in self.tools.values() for item in items)
        for index, branch in enumerate(cassette.branches):
            self._add(branch.entries, index)
        self.scripted = any(item.entry.scripted for item in self.clean_http if item.round)
        """No model gave its replies."""
        self.awaited = {
            name for name, items in self.tools.items() if any(i.entry and i.entry.awaited for i in items)
        }

    def _add(self, entries: tuple[Entry, ...], branch: int | None) -> None:
        counts: Counter[str] = Counter()
        last: RecordedHttp | None = None
        for entry in entries:
            if isinstance(entry, RemarkEntry):
                self.remarks[entry.role, entry.key] = entry
            elif isinstance(entry, ToolEntry) and entry.fault:
                self.injected[branch, entry.site, entry.fault] = entry
            elif isinstance(entry, ToolEntry):
                tool = RecordedTool(entry.site, branch, entry.arguments, entry.use_id, entry)
                self.tools.setdefault(entry.site.name, []).append(tool)
            else:
                round_ = self._round(entry)
                site = entry.site
                if site is None and last and _is_retry(last.entry, entry):
                    site = last.site
                elif site is None:
                    name = MODEL if round_ else HTTP
                    counts[name] += 1
                    site = Site(name, counts[name])
                    # The plain calls keep the numbers that they had while this one was among them.
                    counts[HTTP] += bool(round_ and round_.dialect.was_plain_http)
                last = RecordedHttp(entry, site, branch, round_)
                self.http.append(last)
                if entry.request.digest:
                    to = round_.dialect if round_ else (entry.request.method, entry.request.url)
                    self.by_bytes[to, entry.request.digest].append(last)

    def _round(self, entry: HttpEntry) -> Round | None:
        method, url, load = entry.request.method, entry.request.url, entry.request.load_json
        if load is None or wire.dialect_for(method, url) is None:
            return None
        # Other services have such paths too. The body's keys tell them apart, so its parts stay unparsed.
        dialect = wire.dialect_for(method, url, load.fields if isinstance(load, SharedBody) else load())
        if dialect is None:
            return None
        if entry.site and entry.site.name == HTTP and dialect.was_plain_http:
            self._as_plain_http.add(dialect.name)
            return None
        round_ = self._rounds.begin(dialect, load)
        round_.wire, round_.accepted = entry.reply, entry.accepted
        return round_

    def dialect_of(self, request: HttpRequest) -> wire.Dialect | None:
        """None also for an API that this cassette holds as plain HTTP: its sites rest on that."""
        dialect = wire.dialect_for(request.method, request.url, request.body)
        return None if dialect is None or dialect.name in self._as_plain_http else dialect

    @cached_property
    def downloads(self) -> dict[str, str]:
        """By site, the URLs of the clean run's plain GETs. A program may need each only once a process."""
        plain = (
            item for item in self.clean_http if item.round is None and item.entry.request.method == "GET"
        )
        return {str(item.site): item.entry.request.url for item in plain}

    def asker_of(self, site: Site) -> tuple[Site, ToolUse | None]:
        """The model's call that asked for a tool's call, and what it asked. If none did, the site itself."""
        ids = {item.use_id for item in self.calls_of(site.name) if item.site == site and item.branch is None}
        for asker, round_ in self.answered:
            for use in round_.reply().tool_uses:
                if use.name == site.name and use.id in ids:
                    return asker, use
        return site, None

    def site_meant(self, site: Site) -> Site:
        """A fault may be aimed at `http#N` from when that call of a model was taken for plain HTTP."""
        if site.name != HTTP:
            return site
        plain = (item for item in self.clean_http if not item.round or item.round.dialect.was_plain_http)
        sites = list(dict.fromkeys(item.site for item in plain))
        return site if site in sites or site.number > len(sites) else sites[site.number - 1]

    @cached_property
    def by_length(self) -> dict[tuple[str, int], list[RecordedHttp]]:
        """Model calls by their dialect and the length of their whole history."""
        found = defaultdict(list)
        for item in self.http:
            if round_ := item.round:
                length = item.entry.request.length
                # Only a short request can be one that leaves its history on the server.
                if length < 32:
                    length = history_length(round_.dialect, round_.body())
                found[round_.dialect.name, length].append(item)
        return dict(found)

    @cached_property
    def answered(self) -> tuple[tuple[Site, Round], ...]:
        """The clean run's model calls that got a usable reply: the last attempt at each site."""
        rounds = {
            item.site: item.round
            for item in self.clean_http
            if item.round and item.round.reply().ending != "error"
        }
        return tuple(rounds.items())

    @cached_property
    def script(self) -> tuple[ModelReply, ...]:
        return tuple(round_.reply() for _, round_ in self.answered)

    def script_turns(self, last_turn: int) -> list[int]:
        """The turn of each reply in the script. Where no run has shown it, an answer ends a turn."""
        turns, turn = [], 0
        for _, round_ in self.answered:
            turn = self.turn_of.get(round_, turn)
            turns.append(turn)
            turn = min(turn + (round_.reply().ending == "answer"), last_turn)
        return turns

    @cached_property
    def uses(self) -> tuple[ToolUse, ...]:
        return tuple(use for reply in self.script for use in reply.tool_uses)

    @cached_property
    def estimator(self) -> Estimator:
        step = len(self.answered) // _CALIBRATION_SAMPLES + 1
        samples = ((round_.body(), _input_tokens(round_.reply())) for _, round_ in self.answered[::step])
        return Estimator([sample for sample in samples if sample[1]])

    @cached_property
    def request_tokens(self) -> tuple[int, ...]:
        """The size of each request of the clean run, by its usage or by our estimate if that is more.

        Faulted requests are estimated, so a limit must leave room for the estimate of the same request.
        """
        if not self.answered:
            return (0,)
        sizes = [_input_tokens(reply) for reply in self.script]
        largest = max(self.clean_http, key=lambda item: item.entry.request.size_bytes if item.round else -1)
        if largest.round and (estimate := self.estimator.request(largest.round.body())) > 2 * max(sizes):
            return tuple(self.estimator.request(round_.body()) for _, round_ in self.answered)
        return tuple(sizes) if any(sizes) else (estimate,)

    def refusal(self, round_: Round, url: str) -> Refusal | None:
        """Why this server would refuse the request."""
        if round_.accepted:
            return None
        where = endpoint(url)
        return next((each for each in round_.refusals if (where, each.breach) not in self._tolerated), None)

    @cached_property
    def _tolerated(self) -> frozenset[tuple[str, Breach]]:
        """The rules that each endpoint was seen not to enforce."""
        return frozenset(
            (endpoint(item.entry.request.url), refusal.breach)
            for item in self.http
            if item.round and item.round.accepted
            for refusal in item.round.refusals
        )

    def sample(self, round_: Round, url: str, reply: ModelReply) -> wire.Sample | None:
        """The recorded reply that best shows what this server would put around `reply`."""
        body, where = round_.dialect.settings(round_.sent()), endpoint(url)

        def likeness(found: tuple[str, wire.Sample]) -> tuple[bool, int, bool, bool]:
            sample = found[1]
            names = {*body, *sample.settings}
            return (
                found[0] == where,
                -sum(not sample.agrees(body, name) for name in names),
                bool(sample.reply.tool_uses) == bool(reply.tool_uses),
                sample.reply.ending == reply.ending,
            )

        best = max(self._samples.get(round_.dialect.name, ()), key=likeness, default=None)
        return best and best[1]

    @cached_property
    def _samples(self) -> dict[str, list[tuple[str, wire.Sample]]]:
        """By dialect, each with its endpoint. Of those that are alike, the first."""
        found: dict[str, dict[object, tuple[str, wire.Sample]]] = defaultdict(dict)
        for item in self.http:
            if (round_ := item.round) and (reply := round_.reply()).ending != "error":
                where = endpoint(item.entry.request.url)
                sample = round_.dialect.sample(round_.sent(), item.entry.reply, reply)
                alike = where, reply.ending, repr(sample.settings)
                found[round_.dialect.name].setdefault(alike, (where, sample))
        return {name: list(samples.values()) for name, samples in found.items()}

    @cached_property
    def endings(self) -> tuple[str, ...]:
        """Tools through which the model ended its work: it called them and was not told a result."""
        answered = {tool.use_id for tools in self.traffic_tools.values() for tool in tools}
        last = [use.name for reply in self.script[-1:] for use in reply.tool_uses]
        return tuple(dict.fromkeys([*last, *(use.name for use in self.uses if use.id not in answered)]))

    @cached_property
    def traffic_tools(self) -> dict[str, list[RecordedTool]]:
        """Each tool call that the model asked for and was told the result of."""
        found: dict[str, list[RecordedTool]] = {}
        waiting: dict[str, RecordedTool] = {}
        counts: Counter[str] = Counter()
        for round_ in (item.round for item in self.clean_http if item.round):
            for message in reversed(round_.request().messages if waiting else ()):
                for result in message.tool_results:
                    if tool := waiting.pop(result.id, None):
                        tool.result = result
                        found.setdefault(tool.site.name, []).append(tool)
            for use in round_.reply().tool_uses:
                counts[use.name] += 1
                arguments = encode(use.parameters, where=use.name)
                waiting[use.id] = RecordedTool(Site(use.name, counts[use.name]), None, arguments, use.id)
        return {name: sorted(items, key=lambda item: item.site) for name, items in found.items()}

    def is_result(self, text: str) -> bool:
        """It is a tool's result in the traffic, and the cassette holds no tool's own values."""
        return not self.tools and text in self._result_texts

    @cached_property
    def _result_texts(self) -> frozenset[str]:
        return frozenset(i.result.text for items in self.traffic_tools.values() for i in items if i.result)

    @cached_property
    def self_listed(self) -> frozenset[str]:
        """Tools that made themselves known while they were recorded."""
        return frozenset(
            name
            for name, items in self.tools.items()
            if not name.startswith(PLUMBING) and any(item.entry and item.entry.self_listed for item in items)
        )

    def calls_of(self, name: str) -> list[RecordedTool]:
        return self.tools.get(name) or self.traffic_tools.get(name, [])

    def calls_with(self, name: str, key: bytes) -> list[RecordedTool]:
        """Those whose arguments have this `key_of`."""
        if name not in self._by_arguments:
            found = defaultdict(list)
            for item in self.calls_of(name):
                found[key_of(item.arguments)].append(item)
            self._by_arguments[name] = found
        return self._by_arguments[name].get(key, [])

    @cached_property
    def sites_by_use(self) -> dict[tuple[str, str], list[Site]]:
        found = defaultdict(list)
        for item in self.clean_tools:
            found[item.site.name, item.use_id].append(item.site)
        return dict(found)

    @cached_property
    def _data(self) -> str:
        given: list[Any] = [(reply.text, reply.tool_uses) for reply in self.script]
        given += [item.entry.outcome for item in self.clean_tools if item.entry]
        given += [item.entry.reply.body for item in self.clean_http if item.round is None]
        if not self.tools:
            given += [item.result for items in self.traffic_tools.values() for item in items]
        return repr(given)

    def is_data(self, text: str) -> bool:
        """It came from a tool or a service, or from the model unprompted: the agent did not make it up."""
        return text in self._data and text not in self._first_request

    @cached_property
    def _first_request(self) -> str:
        first = next((item for item in self.clean_http if item.round), None)
        return body_of(first.entry.request).decode(errors="replace") if first else ""


def _input_tokens(reply: ModelReply) -> int:
    return reply.input_tokens + reply.cached_tokens


def _is_retry(before: HttpEntry, entry: HttpEntry) -> bool:
    return (
        not before.reply.ok
        and before.request.url == entry.request.url
        and body_of(before.request) == body_of(entry.request)
    )

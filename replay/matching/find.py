"""Finds the recorded calls that a call matches: by its bytes if it can, else by its meaning."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from json import dumps, loads
from typing import Any
from urllib.parse import urlsplit

from replay.calls import Value
from replay.cassette.requests import body_of
from replay.matching.addresses import addresses_of
from replay.matching.compare import Comparison, Difference, identical
from replay.matching.imported import is_rewritten, readings
from replay.matching.probe import Probe, content_of, endpoint, fields_of, history_length
from replay.matching.recording import RecordedHttp, RecordedTool, Recording
from replay.matching.rounds import Round
from replay.redaction import PLACEHOLDER
from replay.redaction.envelope import differing_marks
from replay.wire import Dialect

_COUNTED_DIFFERENCES = 50
_NEAR_CANDIDATES = 40
_SETS = frozenset({"required", "enum", "type", "tools", "functionDeclarations", "stop", "stop_sequences"})
"""Lists whose order means nothing, and which differs from process to process if they were made from a set."""


def same_bytes(recording: Recording, probe: Probe) -> list[RecordedHttp]:
    """A model is the same model at any base URL."""
    to = probe.dialect or (probe.request.method, probe.request.url)
    return recording.by_bytes.get((to, probe.digest), [])


def same_meaning(
    recording: Recording, probe: Probe, round_: Round | None, comparison: Callable[[], Comparison]
) -> list[RecordedHttp]:
    """Those that are equal come first, then those that differ only in volatile parts."""
    if round_ is None:
        compare = comparison()
        request, addresses = probe.request, addresses_of(recording, compare.ignore)
        content = content_of(request.headers, request.body, probe.json)
        found = [
            item
            for twins in addresses.near(compare.volatile.redact(request.url), content)
            if twins[0].entry.request.method == request.method
            and next(http_differences(twins[0], probe, None, compare), None) is None
            for item in twins
        ]
        return sorted(found, key=lambda item: (item.entry.request.url != request.url, addresses.order[item]))
    dialect, body = round_.dialect, round_.body()
    equal, similar = [], []
    for item in recording.by_length.get((dialect.name, history_length(dialect, body)), ()):
        assert item.round is not None
        theirs, recorded = item.round.dialect, item.round.body()
        if theirs == dialect and _equal(dialect, recorded, body):
            equal.append(item)
        elif _same_ending(dialect, recorded, body, _for(item, comparison())) and _for(
            item, comparison()
        ).same(*_meanings(item.round, round_)):
            similar.append(item)
    return equal + similar


def _meanings(recorded: Round, live: Round) -> tuple[Any, Any]:
    then, now = (round_.dialect.normalise(round_.body()) for round_ in (recorded, live))
    history = live.dialect.history_key
    return then, {key: v if key == history else _in_order(then.get(key), v, key) for key, v in now.items()}


def _in_order(recorded: Any, live: Any, key: str) -> Any:
    """A request's settings, with each list that stands for a set in the order in which it was recorded."""
    if type(recorded) is not type(live) or recorded == live:
        return live
    if isinstance(live, dict):
        return {name: _in_order(recorded.get(name), value, name) for name, value in live.items()}
    if not isinstance(live, list) or len(live) != len(recorded):
        return live
    if key in _SETS:
        places = {_name_of(item): place for place, item in enumerate(recorded)}
        if len(places) == len(live) and places.keys() == set(map(_name_of, live)):
            live = sorted(live, key=lambda item: places[_name_of(item)])
    return [_in_order(then, now, "") for then, now in zip(recorded, live, strict=True)]


def _name_of(item: Any) -> str:
    """A tool's name, which some APIs put one level down. Any other item is its own name."""
    parts = (item, *item.values()) if isinstance(item, dict) else ()
    return repr(next((part["name"] for part in parts if isinstance(part, dict) and "name" in part), item))


def _for(item: RecordedHttp, by: Comparison) -> Comparison:
    return replace(by, rewritten=True) if is_rewritten(item.entry) else by


def _equal(dialect: Dialect, recorded: dict[str, Any], live: dict[str, Any]) -> bool:
    """Types are checked only where earlier requests have not shown them: all but the older history."""
    if recorded != live:
        return False
    history = live.get(dialect.history_key)
    if not isinstance(history, list) or len(history) <= 2:
        return identical(recorded, live)
    key = dialect.history_key
    return identical({**recorded, key: recorded[key][-2:]}, {**live, key: history[-2:]})


def _same_ending(dialect: Dialect, recorded: dict[str, Any], live: dict[str, Any], by: Comparison) -> bool:
    """A quick way to say no: after a fault, the history differs near its end, or in a reply's ids."""
    then, now = recorded.get(dialect.history_key), live.get(dialect.history_key)
    if not (isinstance(then, list) and isinstance(now, list) and len(then) == len(now)):
        return True
    for index in reversed(range(len(now))):
        if then[index] != now[index]:
            pair = dialect.normalise_item(then[index]), dialect.normalise_item(now[index])
            if not by.same(*pair, (dialect.history_key, index)):
                return False
    return True


def http_differences(
    item: RecordedHttp, probe: Probe, round_: Round | None, by: Comparison
) -> Iterator[Difference]:
    by = _for(item, by)
    if item.round and round_:
        yield from by.differences(*_meanings(item.round, round_))
        return
    stored, request = item.entry.request, probe.request
    for name, then, now in differing_marks(stored.url, request.url):
        if not by.ignore.covers((name,)):
            yield Difference((name,), then, now)
    url = by.volatile.redact(request.url)
    yield from by.differences(stored.method, request.method, ("method",))
    yield from by.differences(endpoint(stored.url), endpoint(url), ("url",))
    yield from by.differences(fields_of(urlsplit(stored.url).query), fields_of(urlsplit(url).query))
    if stored.digest != probe.digest:
        json = stored.load_json() if stored.load_json else None
        recorded = content_of(stored.headers, b"" if json is not None else body_of(stored), json)
        live = content_of(request.headers, request.body, probe.json)
        others = readings(item.entry, recorded, request, live) if item.entry.site is None else ()
        if not any(by.same(*pair) for pair in others):
            yield from by.differences(recorded, live, () if isinstance(live, dict) else ("body",))


def nearest_http(
    candidates: list[RecordedHttp], probe: Probe, round_: Round | None, by: Comparison
) -> tuple[RecordedHttp, list[Difference]] | None:
    """Of equally near ones, the first."""
    kin = [item for item in candidates if (item.round is None) == (round_ is None)]
    if round_:
        length = history_length(round_.dialect, round_.sent())
        kin.sort(key=lambda item: abs(item.entry.request.length - length))
    pairs = [
        (item, list(islice(http_differences(item, probe, round_, by), _COUNTED_DIFFERENCES)))
        for item in kin[:_NEAR_CANDIDATES]
    ]
    return min(pairs, key=lambda pair: len(pair[1]), default=None)


def same_arguments(
    candidates: list[RecordedTool], arguments: Value, comparison: Callable[[], Comparison]
) -> list[RecordedTool]:
    equal = [
        item for item in candidates if item.arguments == arguments and identical(item.arguments, arguments)
    ]
    if equal or not candidates:
        return equal
    by = comparison()
    similar = [item for item in candidates if by.same(item.arguments, arguments)]
    if similar or not PLACEHOLDER.search(repr(arguments)):
        return similar
    # Whatever wrote the cassette may have taken less for a secret than this run does.
    redact = by.volatile.redact
    return [item for item in candidates if by.same(loads(redact(dumps(item.arguments))), arguments)]


def nearest_tool(
    candidates: list[RecordedTool], arguments: Value, by: Comparison
) -> tuple[RecordedTool, list[Difference]] | None:
    pairs = [
        (item, list(islice(by.differences(item.arguments, arguments), _COUNTED_DIFFERENCES)))
        for item in candidates
    ]
    return min(pairs, key=lambda pair: (len(pair[1]), -_shared_words(pair[1])), default=None)


def _shared_words(differences: list[Difference]) -> int:
    """Breaks ties: "blue mood lamp" is nearer to "mood lamp" than to "desk"."""
    return sum(
        len(set(str(item.recorded)[:200].lower().split()) & set(str(item.live)[:200].lower().split()))
        for item in differences
    )

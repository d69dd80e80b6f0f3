"""Narrows the recorded calls that a plain HTTP request may match, so that each is not compared with all."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from replay.cassette.requests import body_of
from replay.matching.ignore import Ignore, Path
from replay.matching.imported import folded
from replay.matching.probe import content_of, endpoint, fields_of
from replay.matching.recording import RecordedHttp, Recording
from replay.matching.volatile import may_vary

_Place = tuple[str, Path]
"""The part of a request, and a path in it as `ignore=` names it."""
_Twins = list[RecordedHttp]
"""Calls whose requests are stored alike."""


class Addresses:
    """Calls by those of their values that must be equal in a match: not ignored, volatile or redacted."""

    def __init__(self, recording: Recording, ignore: Ignore) -> None:
        self.order = {item: number for number, item in enumerate(recording.http)}
        self._ignore = ignore
        self._calls: dict[tuple[_Place, ...], dict[tuple[Any, ...], list[_Twins]]] = {}
        alike: dict[object, _Twins] = {}
        for item in recording.http:
            if item.round is None:
                stored = item.entry.request
                alike.setdefault((stored.method, stored.url, stored.digest or body_of(stored)), []).append(
                    item
                )
        for twins in alike.values():
            stored = twins[0].entry.request
            json = stored.load_json() if stored.load_json else None
            values = self._values(stored.url, content_of(stored.headers, stored.body, json))
            fixed = {
                place: value
                for place, value in values.items()
                if not (ignore.covers(place[1]) or may_vary(str(value)) or recording.is_result(str(value)))
            }
            self._calls.setdefault(tuple(fixed), {}).setdefault(tuple(fixed.values()), []).append(twins)

    def near(self, url: str, content: Any) -> list[_Twins]:
        values = self._values(url, content)
        return [
            twins
            for places, calls in self._calls.items()
            for twins in calls.get(tuple(map(values.get, places)), ())
        ]

    def _values(self, url: str, content: Any) -> dict[_Place, Any]:
        found: dict[_Place, Any] = {("url", ("url",)): endpoint(url)}
        for part, fields in (("query", fields_of(urlsplit(url).query)), ("body", content)):
            if isinstance(fields, dict):
                found |= {(part, (name,)): value for name, value in fields.items()}
        mask = self._ignore.mask
        return {
            place: folded(mask(value)) if type(value) is str else _digits(value)
            for place, value in found.items()
            if type(value) is str or (type(value) in (int, float) and not self._ignore.patterns)
        }


def _digits(number: float) -> str:
    """As text, since another recorder may keep a form's field as a number, or round a large one."""
    return str(float(number) if abs(number) < 1e300 else number).removesuffix(".0")


_built: WeakKeyDictionary[Recording, dict[Ignore, Addresses]] = WeakKeyDictionary()


def addresses_of(recording: Recording, ignore: Ignore) -> Addresses:
    known = _built.setdefault(recording, {})
    if ignore not in known:
        known[ignore] = Addresses(recording, ignore)
    return known[ignore]

"""Records to a cassette. Every shape is checked, since a checksum shows only that nothing changed."""

from __future__ import annotations

import base64
import math
from collections.abc import Iterable
from typing import Any

from replay.calls import Chunk, Headers, HttpReply, Site, WireFailure
from replay.cassette.entries import (
    Branch,
    Cassette,
    Entry,
    HttpEntry,
    Readings,
    RemarkEntry,
    StoredRequest,
    ToolEntry,
)
from replay.cassette.exact_json import plain
from replay.cassette.limits import Unusable, check_size, damaged
from replay.cassette.parts import Histories, Link, Part, SharedBody, WholeBody
from replay.cassette.to_records import HEAD, VERSION, Record

_FAILURES = ("connect_timeout", "refused", "timeout", "reset", "protocol", "cancelled", "other")
_EFFECTS = (None, "read", "write", "dangerous", "local")
_INLINE = frozenset({type(None), bool, int, float, str})
_YEAR_10000_S = 253_402_300_800
_UPGRADE = "Upgrade it: pip install --upgrade replay-harness"
_REQUIRED: Any = object()


def check_version(version: int) -> None:
    if version > VERSION:
        raise Unusable(
            f"has format version {version}, which is newer than this replay reads (up to {VERSION}). "
            f"{_UPGRADE}"
        )
    if version < 1:
        raise damaged(f"there is no format version {version}")


def cassette_of(records: Iterable[Any], file: str) -> Cassette:
    decoder = _Decoder(file)
    for number, record in enumerate(records, 1):
        try:
            decoder.add(record)
        except ValueError as error:
            raise damaged(f"record {number} is not valid ({error})") from None
    return decoder.cassette()


class _HeaderCache(dict[str, tuple[str, str]]):
    """Most headers are the same on every call, so each is split and held once."""

    def __missing__(self, line: str) -> tuple[str, str]:
        if type(line) is not str or ": " not in line:
            raise ValueError("a header is not 'name: value'")
        name, _, value = line.partition(": ")
        pair = self[line] = (name, value)
        return pair


class _Decoder:
    """Its methods raise ValueError for a record of the wrong shape."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._head: dict[str, Any] | None = None
        self._parts: dict[int, Part] = {}
        self._links: dict[int, Link] = {}
        self._link_bytes: dict[Link | None, int] = {None: 0}
        self._histories = Histories()
        self._header_cache = _HeaderCache()
        self._runs: list[tuple[tuple[str, ...], list[Entry], Readings]] = [((), [], {})]

    def cassette(self) -> Cassette:
        if self._head is None:
            raise damaged("it holds no record")
        clean, *branches = [Branch(faults, tuple(entries), read) for faults, entries, read in self._runs]
        return Cassette(clean.entries, tuple(branches), clean.readings, **self._head)

    def add(self, record: Any) -> None:
        if type(record) is not dict:
            raise ValueError("it is not a map")
        kind = record.get("type")
        _, entries, readings = self._runs[-1]
        if self._head is None:
            self._head = _head(record)
        elif kind == "part":
            number = len(self._parts) + 1
            if record.get("id") != number:
                raise ValueError(f"'id' should be {number}")
            self._parts[number] = Part(_get(record, "json", bytes), self._file)
        elif kind == "links":
            self._add_links(record)
        elif kind == "http":
            site = _site(record["site"]) if "site" in record else None
            request, reply = _get(record, "request", dict), _get(record, "reply", dict)
            marks = _get(record, "scripted", bool, False), _get(record, "vouched", bool, False)
            entries.append(HttpEntry(site, self._request(request), self._reply(reply), *marks))
        elif kind in ("tool", "approval"):
            entries.append(_tool(record))
        elif kind in ("judge", "user"):
            entries.append(_remark(record))
        elif kind == "readings":
            values = plain(_get(record, "values", dict))
            for name in values:
                readings.setdefault(name, []).extend(_get(values, name, list))
        elif kind == "branch":
            faults = _get(record, "faults", list)
            if any(type(fault) is not str for fault in faults):
                raise ValueError("a fault is not text")
            self._runs.append((tuple(faults), [], {}))
        elif type(kind) is not str or kind == HEAD:
            raise ValueError("its 'type' is not one that can stand here")
        elif record.get("optional") is not True:
            raise Unusable(
                f"holds a record of a type that this replay doesn't know, {kind!r:.60}. {_UPGRADE}"
            )

    def _add_links(self, record: Record) -> None:
        after = _get(record, "after", int)
        link = _earlier(self._links, after, "link") if after else None
        for number in _get(record, "parts", list):
            link = self._links[len(self._links) + 1] = Link(link, _earlier(self._parts, number, "part"))
            self._link_bytes[link] = self._link_bytes[link.before] + len(link.part.text)
        if record.get("id") != len(self._links):
            raise ValueError(f"'id' should be {len(self._links)}")

    def _request(self, record: Record) -> StoredRequest:
        body: SharedBody | WholeBody | None = None
        if "fields" in record:
            fields = _get(record, "fields", dict)
            for key, field in fields.items():
                if type(key) is not str:
                    raise ValueError("a field's name is not text")
                if type(field) is dict and "link" in field:
                    fields[key] = _earlier(self._links, field["link"], "link")
                elif type(field) is dict:
                    fields[key] = _earlier(self._parts, field.get("part"), "part")
                elif type(field) not in _INLINE:
                    raise ValueError("a field is neither a simple value nor a reference")
            # One part may stand in a request any number of times.
            size_bytes = sum(len(field.text) for field in fields.values() if type(field) is Part)
            size_bytes += sum(self._link_bytes[field] for field in fields.values() if type(field) is Link)
            check_size(size_bytes, "one of its requests")
            body = SharedBody(fields, self._histories)
        elif "part" in record:
            body = WholeBody(_earlier(self._parts, record["part"], "part"))
        return StoredRequest(
            _get(record, "method", str),
            _get(record, "url", str),
            self._headers(record),
            _bytes(record.get("body", b"")),
            body,
            bytes.fromhex(_get(record, "digest", str, "")),
            _count(record, "length"),
            _count(record, "size_bytes"),
        )

    def _reply(self, record: Record) -> HttpReply:
        status = _get(record, "status", int)
        if not 0 <= status <= 999:
            raise ValueError("'status' is not an HTTP status")
        data = _get(record, "chunks", list, ())
        waits_s = _get(record, "waits_s", list, None) or [0.0] * len(data)
        if len(waits_s) != len(data):
            raise ValueError("'waits_s' and 'chunks' differ in length")
        for_ever = _get(record, "for_ever", dict, None)
        return HttpReply(
            status,
            self._headers(record),
            tuple(map(Chunk, map(_bytes, data), map(_seconds, waits_s))),
            _seconds(record.get("wait_s", 0.0)),
            _failure(_get(record, "failure", dict)) if "failure" in record else None,
            _get(record, "closed_early", bool, False),
            None
            if for_ever is None
            else Chunk(_bytes(for_ever.get("chunk")), _seconds(for_ever.get("wait_s", 0.0))),
        )

    def _headers(self, record: Record) -> Headers:
        try:
            return tuple(map(self._header_cache.__getitem__, _get(record, "headers", list, ())))
        except TypeError:
            raise ValueError("a header is not text") from None


def _head(record: Record) -> dict[str, Any]:
    if record.get("type") != HEAD:
        raise ValueError(f"the first record's 'type' should be {HEAD!r}")
    check_version(_get(record, "version", int))
    recorded_at_s = record.get("recorded_at_s", 0.0)
    if type(recorded_at_s) not in (int, float) or not abs(recorded_at_s) < _YEAR_10000_S:
        raise ValueError("'recorded_at_s' is not a time")
    return {
        "recorded_at_s": float(recorded_at_s),
        "source": _get(record, "source", str, ""),
        "scenario": _get(record, "scenario", str, ""),
        "script": _get(record, "script", str, ""),
        "standalone": _get(record, "standalone", bool, False),
        "metadata": plain(_get(record, "metadata", dict, {})),
    }


def _tool(record: Record) -> ToolEntry:
    if "arguments" not in record or "outcome" not in record:
        raise ValueError("'arguments' or 'outcome' is missing")
    if record.get("effect") not in _EFFECTS:
        raise ValueError("'effect' is unknown")
    return ToolEntry(
        _site(record.get("site")),
        record["type"],
        plain(record["arguments"]),
        plain(record["outcome"]),
        _seconds(record.get("duration_s", 0.0)),
        _get(record, "use_id", str, ""),
        record.get("effect"),
        _get(record, "fault", str, ""),
        _get(record, "awaited", bool, False),
        _get(record, "self_listed", bool, False),
        _get(record, "code", str, ""),
        _get(record, "scripted", bool, False),
    )


def _remark(record: Record) -> RemarkEntry:
    return RemarkEntry(
        record["type"],
        _get(record, "key", str),
        plain(_get(record, "answer", dict)),
        _get(record, "model", str, ""),
        _count(record, "input_tokens"),
        _count(record, "output_tokens"),
    )


def _failure(record: Record) -> WireFailure:
    if record.get("kind") not in _FAILURES:
        raise ValueError("the failure's 'kind' is unknown")
    return WireFailure(
        record["kind"],
        _seconds(record.get("wait_s", 0.0)),
        _get(record, "message", str, ""),
        _get(record, "type_name", str, ""),
    )


def _get(record: Record, name: str, kind: type, default: Any = _REQUIRED) -> Any:
    value = record.get(name, default)
    if type(value) is kind or (default is not _REQUIRED and name not in record):
        return value
    raise ValueError(f"{name!r:.60} should be of type {kind.__name__}")


def _count(record: Record, name: str) -> int:
    count = record.get(name, 0)
    if type(count) is not int or not 0 <= count < 2**63:
        raise ValueError(f"{name!r} is not a count")
    return count


def _earlier(known: dict[int, Any], number: Any, what: str) -> Any:
    if type(number) is not int or number not in known:
        raise ValueError(f"it refers to a {what} that no earlier record holds")
    return known[number]


def _site(site: Any) -> Site:
    if type(site) is not list or len(site) != 2 or type(site[0]) is not str or type(site[1]) is not int:
        raise ValueError("'site' should be a name and a number")
    return Site(*site)


def _seconds(value: Any) -> float:
    if type(value) is float and value >= 0:
        return value
    if type(value) is int and 0 <= value < 2**63:
        return float(value)
    if value == "inf":
        return math.inf
    raise ValueError("a wait is not a number of seconds")


def _bytes(value: Any) -> bytes:
    if type(value) is bytes:
        return value
    if type(value) is str:
        return value.encode()
    if type(value) is dict:
        return base64.b64decode(_get(value, "base64", str), validate=True)
    raise ValueError("a body or a chunk is neither bytes nor text")

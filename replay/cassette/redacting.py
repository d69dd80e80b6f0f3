"""Redacts a whole cassette: a credential also goes from the calls before the one that gave it away."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from replay.calls import HttpRequest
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
from replay.redaction import Redactor


def redacted(cassette: Cassette, redactor: Redactor) -> Cassette:
    for entries in (cassette.entries, *(branch.entries for branch in cassette.branches)):
        for entry in entries:
            if isinstance(entry, HttpEntry):
                redactor.learn(entry.request.headers)
                redactor.learn(entry.reply.headers)
    return redactor.settled(lambda: _Pass(redactor).cassette(cassette))


class _Pass:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._parts: dict[int, tuple[Any, Any]] = {}

    def cassette(self, cassette: Cassette) -> Cassette:
        text = self._redactor.text
        branches = tuple(
            Branch(
                tuple(map(text, branch.faults)),
                self._entries(branch.entries),
                self._readings(branch.readings),
            )
            for branch in cassette.branches
        )
        return replace(
            cassette,
            entries=self._entries(cassette.entries),
            branches=branches,
            readings=self._readings(cassette.readings),
            source=text(cassette.source),
            metadata=self._redactor.data(cassette.metadata),
        )

    def _entries(self, entries: tuple[Entry, ...]) -> tuple[Entry, ...]:
        result = [self._entry(entry) for entry in entries]
        calls = {at: entry for at, entry in enumerate(result) if isinstance(entry, HttpEntry)}
        stored = [entry.request for entry in entries if isinstance(entry, HttpEntry)]
        urls = self._redactor.told_apart([entry.request.url for entry in calls.values()], stored)
        for (at, entry), url in zip(calls.items(), urls, strict=True):
            if url != entry.request.url:
                result[at] = replace(entry, request=replace(entry.request, url=url))
        return tuple(result)

    def _entry(self, entry: Entry) -> Entry:
        redactor = self._redactor
        match entry:
            case HttpEntry(_, request, reply):
                if not redactor.is_current(reply):
                    reply = redactor.reply(reply, HttpRequest(request.method, request.url, (), request.body))
                request = request if redactor.is_current(request) else self._request(request)
                return replace(entry, request=request, reply=reply)
            case ToolEntry():
                # The keys at the top are the tool's parameters and the outcome's kind.
                arguments, outcome = self._under_keys(entry.arguments), self._under_keys(entry.outcome)
                return replace(entry, arguments=arguments, outcome=outcome, fault=redactor.text(entry.fault))
            case RemarkEntry():
                return replace(entry, answer=self._under_keys(entry.answer))

    def _part(self, part: Any, name: str = "") -> Any:
        """Requests share their messages, so each is scanned once. Holding it keeps its id its own."""
        if id(part) not in self._parts:
            self._parts[id(part)] = part, self._redactor.field(name, part)
        return self._parts[id(part)][1]

    def _readings(self, readings: Readings) -> Readings:
        """A uuid may have served as a session's key. With None in its place, a replay draws a new one."""
        return {
            self._redactor.text(name): [
                [item[0], None] if self._is_secret_reading(item) else item for item in items
            ]
            for name, items in readings.items()
        }

    def _is_secret_reading(self, item: Any) -> bool:
        match item:
            case [_, str(value)]:
                return bool(self._redactor.field("", value) != value)
        return False

    def _under_keys(self, value: Any) -> Any:
        if self._redactor.is_current(value):
            return value
        if not isinstance(value, dict):
            return self._redactor.data(value)
        return {key: self._redactor.field(key, item) for key, item in value.items()}

    def _request(self, stored: StoredRequest) -> StoredRequest:
        parsed = stored.load_json() if stored.load_json else None
        conversation = isinstance(parsed, dict) and stored.length > 0
        body = stored.body if parsed is None or conversation else json.dumps(parsed).encode()
        request = self._redactor.request(HttpRequest(stored.method, stored.url, stored.headers, body))
        stored = replace(stored, url=request.url, headers=request.headers)
        if isinstance(parsed, dict) and conversation:
            cleaned = {
                key: [*map(self._part, item)] if isinstance(item, list) else self._part(item, key)
                for key, item in parsed.items()
            }
            return stored if cleaned == parsed else replace(stored, load_json=lambda: cleaned, digest=b"")
        if request.body is body:
            return stored
        if parsed is None:
            return replace(stored, body=request.body, digest=b"")
        return replace(stored, load_json=lambda: json.loads(request.body), digest=b"")

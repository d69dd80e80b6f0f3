"""Redaction of each thing that is stored or shown."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from replay.calls import Chunk, Headers, HttpReply, HttpRequest
from replay.cassette.entries import (
    AideEntry,
    Branch,
    Cassette,
    Entry,
    HttpEntry,
    Readings,
    StoredRequest,
    ToolEntry,
)
from replay.redaction.bodies import Conversations, in_body, is_token_request
from replay.redaction.data import clean_data
from replay.redaction.edits import Edit, apply, apply_to_bytes, spread
from replay.redaction.envelope import clean_header, clean_url, learn_headers, with_length
from replay.redaction.marks import told_apart
from replay.redaction.scanner import Scanner

T = TypeVar("T")

_REMEMBERED_HEADERS = 512


class Redactor:
    """For one run. It remembers the credentials that it has seen, and replaces them wherever they recur."""

    def __init__(self, extra: Sequence[str | re.Pattern[str]] = ()) -> None:
        self._scanner = Scanner(extra)
        self._conversations = Conversations(self._scanner)
        self._headers_seen: dict[tuple[str, str], tuple[int, tuple[str, str]]] = {}
        self._urls: dict[int, str] = {}
        """What was sent, by the id of each stored request whose URL held a secret."""
        self._cleaned: dict[int, tuple[int, object]] = {}
        """Results by id, with what was known at the time, so that `cassette` needn't scan them again."""

    def text(self, text: str) -> str:
        return self._settled(lambda: apply(text, self._scanner.in_text(text)))

    def data(self, value: Any) -> Any:
        """Parsed JSON, or a stored value. It is never changed, and is returned itself if it is clean."""
        return self._noted(lambda: clean_data(value, self._scanner))

    def url(self, url: str) -> str:
        return self._settled(lambda: clean_url(url, self._scanner))

    def request(self, request: HttpRequest) -> HttpRequest:
        """Its body is the same object if that held no secret."""
        self._learn(request.headers)
        return self._settled(lambda: self._request(request))

    def stored(self, request: HttpRequest, store: Callable[[HttpRequest], StoredRequest]) -> StoredRequest:
        """What `store` makes of the redacted request."""
        self._learn(request.headers)
        stored = self._noted(lambda: store(self._request(request)))
        if stored.url != request.url:
            self._urls[id(stored)] = request.url
        return stored

    def reply(self, reply: HttpReply, request: HttpRequest) -> HttpReply:
        self._learn(request.headers)
        self._learn(reply.headers)
        return self._noted(lambda: self._reply(reply, is_token_request(request.url, request.body)))

    def cassette(self, cassette: Cassette) -> Cassette:
        """Also removes a credential from the calls before the one that gave it away."""
        for entries in (cassette.entries, *(branch.entries for branch in cassette.branches)):
            for entry in entries:
                if isinstance(entry, HttpEntry):
                    self._learn(entry.request.headers)
                    self._learn(entry.reply.headers)
        return self._settled(lambda: self._cassette(cassette))

    def _settled(self, redact: Callable[[], T]) -> T:
        return self._versioned(redact)[1]

    def _noted(self, redact: Callable[[], T]) -> T:
        version, result = self._versioned(redact)
        self._cleaned[id(result)] = version, result
        return result

    def _versioned(self, redact: Callable[[], T]) -> tuple[int, T]:
        """Once more if a secret was learned on the way, since it may also stand earlier."""
        # The version is taken first: another thread may learn a secret while this one scans.
        self._scanner.read_environment()
        version = self._scanner.version
        result = redact()
        return version, result if version == self._scanner.version else redact()

    def _is_current(self, result: object) -> bool:
        return self._cleaned.get(id(result), (None,))[0] == self._scanner.version

    def _learn(self, headers: Headers) -> None:
        self._scanner.read_environment()
        learn_headers(tuple([pair for pair in headers if pair not in self._headers_seen]), self._scanner)

    def _headers(self, headers: Headers) -> Headers:
        """A client sends nearly the same ones with every request."""
        seen, version, result = self._headers_seen, self._scanner.version, []
        if len(seen) > _REMEMBERED_HEADERS:
            seen.clear()
        for pair in headers:
            known = seen.get(pair)
            if known is None or known[0] != version:
                known = seen[pair] = version, (pair[0], clean_header(*pair, self._scanner))
            result.append(known[1])
        return tuple(result)

    def _request(self, request: HttpRequest) -> HttpRequest:
        url, headers = clean_url(request.url, self._scanner), self._headers(request.headers)
        body = request.body
        if body and (edits := self._conversations.in_request(body, exchange=is_token_request(url, body))):
            body = apply_to_bytes(body, edits)
            headers = with_length(headers, len(body))
        return HttpRequest(request.method, url, headers, body, request.timeout_s)

    def _reply(self, reply: HttpReply, exchange: bool) -> HttpReply:
        headers, chunks, failure = self._headers(reply.headers), reply.chunks, reply.failure
        if edits := in_body(reply.body, self._scanner, exchange=exchange):
            chunks = _edited(chunks, edits)
            headers = with_length(headers, sum(len(chunk.data) for chunk in chunks))
        if failure is not None:
            failure = replace(failure, message=self.text(failure.message))
        return replace(reply, headers=headers, chunks=chunks, failure=failure)

    def _cassette(self, cassette: Cassette) -> Cassette:
        parts: dict[int, tuple[Any, Any]] = {}

        def clean_part(part: Any, name: str = "") -> Any:
            """Requests share their messages, so each is scanned once. Holding it keeps its id its own."""
            if id(part) not in parts:
                parts[id(part)] = part, clean_data(part, self._scanner, name)
            return parts[id(part)][1]

        def clean(entries: tuple[Entry, ...]) -> tuple[Entry, ...]:
            cleaned = [self._entry(entry, clean_part) for entry in entries]
            sent = [self._urls.get(id(e.request)) if isinstance(e, HttpEntry) else None for e in entries]
            return told_apart(cleaned, sent, self._scanner)

        branches = tuple(
            Branch(
                tuple(map(self.text, branch.faults)), clean(branch.entries), self._readings(branch.readings)
            )
            for branch in cassette.branches
        )
        return replace(
            cassette,
            entries=clean(cassette.entries),
            branches=branches,
            readings=self._readings(cassette.readings),
            source=self.text(cassette.source),
            metadata=self.data(cassette.metadata),
        )

    def _entry(self, entry: Entry, clean_part: Callable[..., Any]) -> Entry:
        match entry:
            case HttpEntry(site, request, reply):
                if not self._is_current(reply):
                    reply = self._reply(reply, is_token_request(request.url, request.body))
                if not self._is_current(request):
                    request = self._stored(request, clean_part)
                return HttpEntry(site, request, reply)
            case ToolEntry():
                # The keys at the top are the tool's parameters and the outcome's kind.
                arguments, outcome = self._under_keys(entry.arguments), self._under_keys(entry.outcome)
                return replace(entry, arguments=arguments, outcome=outcome, fault=self.text(entry.fault))
            case AideEntry():
                return replace(entry, answer=self._under_keys(entry.answer))

    def _readings(self, readings: Readings) -> Readings:
        """A uuid may have served as a session's key. With None in its place, a replay draws a new one."""
        return {
            self.text(name): [[item[0], None] if self._is_secret_reading(item) else item for item in items]
            for name, items in readings.items()
        }

    def _is_secret_reading(self, item: Any) -> bool:
        match item:
            case [_, str(value)]:
                return bool(self._scanner.in_text(value))
        return False

    def _under_keys(self, value: Any) -> Any:
        if self._is_current(value):
            return value
        if not isinstance(value, dict):
            return self.data(value)
        return {key: clean_data(item, self._scanner, key) for key, item in value.items()}

    def _stored(self, stored: StoredRequest, clean_part: Callable[..., Any]) -> StoredRequest:
        parsed = stored.load_json() if stored.load_json else None
        conversation = isinstance(parsed, dict) and stored.length > 0
        body = stored.body if parsed is None or conversation else json.dumps(parsed).encode()
        request = self._request(HttpRequest(stored.method, stored.url, stored.headers, body))
        stored = replace(stored, url=request.url, headers=request.headers)
        if isinstance(parsed, dict) and conversation:
            cleaned = {
                key: [*map(clean_part, item)] if isinstance(item, list) else clean_part(item, key)
                for key, item in parsed.items()
            }
            return stored if cleaned == parsed else replace(stored, load_json=lambda: cleaned, digest=b"")
        if request.body is body:
            return stored
        if parsed is None:
            return replace(stored, body=request.body, digest=b"")
        return replace(stored, load_json=lambda: json.loads(request.body), digest=b"")


def _edited(chunks: tuple[Chunk, ...], edits: list[Edit]) -> tuple[Chunk, ...]:
    """A chunk that held nothing but the middle of a secret is dropped, and its wait goes to the next."""
    by_chunk = spread(edits, [len(chunk.data) for chunk in chunks])
    result, owed_s = [], 0.0
    for number, (data, wait_s) in enumerate(chunks):
        if data := apply_to_bytes(data, by_chunk.get(number, ())):
            result.append(Chunk(data, wait_s + owed_s))
            owed_s = 0.0
        else:
            owed_s += wait_s
    return tuple(result)

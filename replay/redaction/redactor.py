"""Redaction of each thing that is stored or shown."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from replay.calls import Chunk, Headers, HttpReply, HttpRequest
from replay.redaction.bodies import Conversations, in_body, is_token_request
from replay.redaction.data import clean_data
from replay.redaction.edits import Edit, apply, apply_to_bytes, spread
from replay.redaction.envelope import clean_header, clean_url, learn_headers, told_apart, with_length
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
        """Results by id, with what was known at the time, so that they needn't be scanned again."""

    def text(self, text: str) -> str:
        return self.settled(lambda: apply(text, self._scanner.in_text(text)))

    def data(self, value: Any) -> Any:
        """Parsed JSON, or a stored value. It is never changed, and is returned itself if it is clean."""
        return self._noted(lambda: clean_data(value, self._scanner))

    def url(self, url: str) -> str:
        return self.settled(lambda: clean_url(url, self._scanner))

    def request(self, request: HttpRequest) -> HttpRequest:
        """Its body is the same object if that held no secret."""
        self.learn(request.headers)
        return self.settled(lambda: self._request(request))

    def stored(self, request: HttpRequest, store: Callable[[HttpRequest], T]) -> T:
        """What `store` makes of the redacted request."""
        self.learn(request.headers)
        stored = self._noted(lambda: store(self._request(request)))
        if "=" in request.url and clean_url(request.url, self._scanner) != request.url:
            self._urls[id(stored)] = request.url
        return stored

    def reply(self, reply: HttpReply, request: HttpRequest) -> HttpReply:
        self.learn(request.headers)
        self.learn(reply.headers)
        return self._noted(lambda: self._reply(reply, is_token_request(request.url, request.body)))

    # For whatever redacts a whole recording

    def field(self, name: str, value: Any) -> Any:
        """As `data`, of a value that is stored under a name, in one pass."""
        return clean_data(value, self._scanner, name)

    def is_current(self, result: object) -> bool:
        """This redactor gave it, and has learned no secret since."""
        return self._cleaned.get(id(result), (None,))[0] == self._scanner.version

    def told_apart(self, urls: Sequence[str], stored: Sequence[object]) -> list[str]:
        """`urls` of one recording, marked by what was sent. `stored`: what `stored` gave for each."""
        return told_apart(urls, [self._urls.get(id(each)) for each in stored], self._scanner)

    def learn(self, headers: Headers) -> None:
        self._scanner.read_environment()
        learn_headers(tuple([pair for pair in headers if pair not in self._headers_seen]), self._scanner)

    def settled(self, redact: Callable[[], T]) -> T:
        """What `redact` gives once it has learned all that it can."""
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

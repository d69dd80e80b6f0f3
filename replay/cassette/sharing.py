"""Splits request bodies into parts, so that each message, system prompt and tool list is held once."""

from __future__ import annotations

from collections import deque
from typing import Any, NamedTuple

from replay.calls import HttpRequest
from replay.cassette import exact_json
from replay.cassette.entries import StoredRequest
from replay.cassette.limits import Unusable
from replay.cassette.parts import Histories, Link, Part, SharedBody, WholeBody
from replay.cassette.requests import body_digest, history_length, parse_json
from replay.wire import HISTORY_KEYS

_NEVER_HISTORIES = ("tools", "functions", "system")
_INLINE_CHARS = 64
_CONVERSATIONS_REMEMBERED = 4
_ITEMS_REWRITTEN = 6
"""Agents move a cache mark along the last few messages, so a history may grow from a little way back."""


class _Sent(NamedTuple):
    """A recent body in compact JSON, and where its history lies in it."""

    body: bytes
    fields: dict[str, Any]
    key: str
    end: int
    """The offset just after the history's last item."""


class Pool:
    """The parts seen so far. Not thread-safe."""

    def __init__(self) -> None:
        self._parts: dict[bytes, Part] = {}
        self._links: dict[tuple[Link | None, Part], Link] = {}
        self._histories = Histories()
        self._recent: deque[_Sent] = deque(maxlen=_CONVERSATIONS_REMEMBERED)
        self._last_items: list[Any] = []
        self._last_links: list[Link] = []

    def store(self, request: HttpRequest, *, exact: bool, digest: bytes = b"") -> StoredRequest:
        """`exact`: these are the bytes that were sent. Give their `digest` if it is at hand."""
        body: SharedBody | WholeBody | None
        try:
            body = self._grown(request.body)
            length = body.length if body else 0
            if body is None and (parsed := parse_json(request.body)) is not None:
                body, length = self.share(parsed), history_length(parsed)
                if isinstance(body, SharedBody):
                    self._remember(request.body, body.fields)
        except Unusable:
            # Too deep to be handled as JSON. As bytes, it still matches itself.
            body, length = None, 0
        return StoredRequest(
            request.method,
            request.url,
            request.headers,
            body=request.body if body is None else b"",
            load_json=body,
            digest=(digest or body_digest(request.body)) if exact else b"",
            length=length,
            size_bytes=len(request.body),
        )

    def share(self, parsed: Any) -> SharedBody | WholeBody:
        if not isinstance(parsed, dict):
            return WholeBody(self._part(parsed))
        return SharedBody({key: self._field(key, value) for key, value in parsed.items()}, self._histories)

    def _field(self, key: str, value: Any) -> Any:
        if isinstance(value, list):
            if value and isinstance(value[0], dict) and key not in _NEVER_HISTORIES:
                return self._history(value)
            return self._part(value)
        if isinstance(value, dict) or (isinstance(value, str) and len(value) > _INLINE_CHARS):
            return self._part(value)
        return exact_json.plain(value)

    def _part(self, value: Any) -> Part:
        text = exact_json.dumps(exact_json.plain(value))
        part = self._parts.get(text)
        if part is None:
            # A copy, because orjson's bytes keep the whole of a buffer that may be many times their size.
            text = bytes(memoryview(text))
            part = self._parts[text] = Part(text)
        return part

    def _link(self, before: Link | None, item: Any) -> Link:
        key = (before, self._part(item))
        link = self._links.get(key)
        if link is None:
            link = self._links[key] = Link(*key)
        return link

    def _history(self, items: list[Any]) -> Link:
        same = 0
        # By identity: equality would take 1 for True, and would overlook the order of keys.
        for item, earlier in zip(items, self._last_items, strict=False):
            if item is not earlier:
                break
            same += 1
        links = self._last_links[:same]
        for item in items[same:]:
            links.append(self._link(links[-1] if links else None, item))
        self._last_items, self._last_links = items, links
        return links[-1]

    def _remember(self, body: bytes, fields: dict[str, Any]) -> None:
        histories = [key for key, field in fields.items() if type(field) is Link]
        if histories and body == b"{" + _spell(fields)[1:] + b"}":
            key = max(histories, key=lambda name: (name in HISTORY_KEYS, fields[name].length))
            keys = list(fields)
            after = _spell({name: fields[name] for name in keys[keys.index(key) + 1 :]})
            self._recent.appendleft(_Sent(body, fields, key, len(body) - len(after) - len(b"]}")))

    def _grown(self, body: bytes) -> SharedBody | None:
        """If the body begins as a recent one did, only the rest of it is parsed."""
        for index, sent in enumerate(self._recent):
            link, end = sent.fields[sent.key], sent.end
            for _ in range(_ITEMS_REWRITTEN):
                if link is None:
                    break
                if body.startswith(memoryview(sent.body)[:end]):
                    return self._continue(body, index, link, end)
                link, end = link.before, end - len(link.part.text) - len(b",")
        return None

    def _continue(self, body: bytes, index: int, link: Link, end: int) -> SharedBody | None:
        sent = self._recent[index]
        rest = body[end:]
        parsed = parse_json(b"{%b:[null%b" % (exact_json.dumps(sent.key), rest))
        if parsed is None or not isinstance(items := parsed.pop(sent.key), list):
            return None
        added = []
        for item in items[1:]:
            link = self._link(link, item)
            added += [b",", link.part.text]
        later = {key: self._field(key, value) for key, value in parsed.items()}
        keys = list(sent.fields)
        earlier = {key: sent.fields[key] for key in keys[: keys.index(sent.key)]}
        grown = b"".join(added)
        # Spelling it again proves that the offsets hold, and that no key was repeated.
        if rest != b"%b]%b}" % (grown, _spell(later)) or not earlier.keys().isdisjoint(later):
            return None
        fields = {**earlier, sent.key: link, **later}
        del self._recent[index]
        self._recent.appendleft(_Sent(body, fields, sent.key, end + len(grown)))
        return SharedBody(fields, self._histories)


def _spell(fields: dict[str, Any]) -> bytes:
    """As compact JSON, with a comma before each field."""
    return b"".join([b",%b:%b" % (exact_json.dumps(key), _text(field)) for key, field in fields.items()])


def _text(field: Any) -> bytes:
    if type(field) is Part:
        return field.text
    if type(field) is not Link:
        return exact_json.dumps(field)
    texts = []
    while field is not None:
        texts.append(field.part.text)
        field = field.before
    return b"[%b]" % b",".join(reversed(texts))

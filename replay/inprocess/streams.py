"""What an agent streamed to its user, read from the items that it yielded.

An item is a piece of text or an event, such as an error or a call to start again. Nothing says which, so they
are sorted into kinds by their shape, and the kind that most often carries text is taken for the text.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from replay.calls.results import as_text, fields_of, parse_text
from replay.http.events import SSE, read_sse, stream_type
from replay.inprocess.agents import model_piece
from replay.trace.events import Stream

_LABELS = ("type", "event", "kind")
_TEXT_FIELDS = ("text", "delta", "content", "token", "chunk", "data")
_SHOWN_CHARS = 80


class _Item(NamedTuple):
    kind: object
    text: str | None
    given: object
    reply_id: object = None


def is_sse(text: str) -> bool:
    return stream_type(text[:200].encode(errors="replace")) == SSE


def stream_of(yielded: Sequence[object]) -> Stream:
    items = list(_items(yielded))
    carriers = Counter(item.kind for item in items if item.text)
    kind = "model" if "model" in carriers else max(carriers, key=carriers.__getitem__, default=None)
    stretches: list[list[str]] = []
    events: dict[str, None] = {}
    before: _Item | None = None
    for item in items:
        if item.kind != kind or item.text is None:
            events[_gist(item)], before = None, None
        elif item.text:
            if (
                before is None
                or item.reply_id != before.reply_id
                or _supersedes(item.text, before.text or "")
            ):
                stretches.append([])
            stretches[-1].append(item.text)
            before = item
    return Stream(tuple(map("".join, stretches)), tuple(events))


def _supersedes(text: str, before: str) -> bool:
    """Some agents yield all that they have so far, each time."""
    return bool(before.strip()) and len(text) > len(before) and text.startswith(before)


def _items(yielded: Sequence[object]) -> Iterator[_Item]:
    if all(isinstance(item, str | bytes) for item in yielded):
        parts = (item.encode(errors="replace") if isinstance(item, str) else item for item in yielded)
        body = b"".join(part for part in parts if isinstance(part, bytes))
        if stream_type(body) == SSE:
            for event in read_sse(body):
                data = event.data.decode(errors="replace")
                value = parse_text(data) if data.lstrip()[:1] in ("{", '"') else data
                yield _Item("end", None, data) if data == "[DONE]" else _item(value, event.name)
            return
        if any(isinstance(item, bytes) for item in yielded):
            yielded = [body.decode(errors="replace")]  # A character may be cut between two of them.
    yield from map(_item, yielded)


def _item(given: object, name: str = "") -> _Item:
    if isinstance(given, str):
        return _Item(name, given, f"{name} {given}")
    if piece := model_piece(given):
        return _Item("model", piece[1], given, piece[0])
    fields = fields_of(given) or {}
    texts = {key: value for key, value in fields.items() if isinstance(value, str) and key not in _LABELS}
    key = next((key for key in _TEXT_FIELDS if key in texts), None)
    labels = [as_text(fields[label]) for label in _LABELS if label in fields]
    return _Item((name, type(given).__name__, *labels, key), texts.get(key), given)


def _gist(item: _Item) -> str:
    """Without digits, since counts and times differ from run to run and tell nothing."""
    fields = fields_of(item.given)
    if fields is None:
        said = item.given if isinstance(item.given, str) else type(item.given).__name__
    else:
        said = " ".join(f"{key}={value}" for key, value in fields.items() if isinstance(value, str | bool))
    name = item.kind[0] if isinstance(item.kind, tuple) else ""
    return re.sub(r"\d+", "", f"{name} {said[:_SHOWN_CHARS]}").strip()

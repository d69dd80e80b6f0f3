"""What a server puts around the model's words, carried from a recorded reply into a made-up one.

An agent may read any field or header that its server sends. So whatever the recorded reply has, and ours
lacks or leaves blank, is taken from it, at any depth. Of a dialect's `own_fields`, only a blank is taken.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from replay.calls import HttpReply, ModelReply
from replay.wire.payloads import Json, as_dict, kind, objects

_BLANKS: tuple[object, ...] = (None, "", [], {})
_ABOUT_THAT_REPLY = (
    *("content-", "transfer-encoding", "etag", "digest", "x-amz-crc32", "x-amz-checksum-", "x-goog-hash"),
    *("location", "retry-after", "x-should-retry", "x-amz-retry-after", "x-amzn-errortype"),
)
"""Headers on which a client acts, and which are true only of the recorded body or status."""


@dataclass(frozen=True)
class Sample:
    """A recorded reply, as an example of what its server sends."""

    settings: Json
    """Its request, without the history."""
    wire: HttpReply
    reply: ModelReply
    read_payloads: Callable[[HttpReply], list[Json]]

    @cached_property
    def events(self) -> list[Json]:
        """Empty if it is no stream."""
        return self.read_payloads(self.wire)

    def agrees(self, body: Json, *names: str) -> bool:
        """Its request had these settings as `body` has them."""
        return all(self.settings.get(name) == body.get(name) for name in names)


def with_headers(reply: HttpReply, recorded: HttpReply) -> HttpReply:
    if not reply.status:
        return reply
    own = {name for name, _ in reply.headers}
    kept = [h for h in recorded.headers if h[0] not in own and not h[0].startswith(_ABOUT_THAT_REPLY)]
    return replace(reply, headers=(*reply.headers, *kept))


def filled(ours: Json, recorded: Json, own: Collection[str], echoes: Mapping[str, str]) -> Json:
    """`echoes` maps the recorded text, id and stop reason to ours, for a field that only repeats one."""
    result = dict(ours)
    for key, theirs in recorded.items():
        value = ours.get(key)
        if value and objects(value) == value:
            result[key] = [filled(item, _counterpart(item, objects(theirs)), own, echoes) for item in value]
        elif key in own:
            if key not in ours and theirs in _BLANKS:
                result[key] = theirs
        elif isinstance(value, dict):
            if kind(value) in ("", kind(as_dict(theirs))):
                result[key] = filled(
                    value, _blank_lists(theirs) if key == "delta" else as_dict(theirs), own, echoes
                )
        elif value is None or (value == [] and theirs):
            result[key] = echoes.get(theirs, theirs) if isinstance(theirs, str) else theirs
    return result


def _counterpart(item: Json, recorded: list[Json]) -> Json:
    alike = [other for other in recorded if kind(other) == kind(item)]
    return max(alike, key=lambda other: other.get("name") == item.get("name"), default={})


def _blank_lists(delta: Any) -> Json:
    """A client adds deltas up, so it would get such a list once for each."""
    return {key: [] if isinstance(value, list) else value for key, value in as_dict(delta).items()}


def arrange(
    native: list[Json],
    text: list[Json] | None,
    uses: list[Json],
    text_kind: str,
    use_kinds: Collection[str],
    kind: Callable[[Json], str] = kind,
) -> list[Json]:
    """A reply's text and uses among the blocks of the recorded reply that it is made from.

    Other blocks stay in place and uses fill the recorded uses' places. `text=None` keeps the text.
    """
    blocks: list[Json] = []
    waiting = iter(uses)
    text_at = first_use_at = None
    for block in native:
        if kind(block) in use_kinds:
            if (use := next(waiting, None)) is not None:
                first_use_at = len(blocks) if first_use_at is None else first_use_at
                blocks.append(use)
        elif kind(block) == text_kind and text is not None:
            text_at = len(blocks)
        else:
            blocks.append(block)
    # New text never follows a use: a cut use has to be the last thing in a reply.
    at = min(place for place in (text_at, first_use_at, len(blocks)) if place is not None)
    blocks[at:at] = text or []
    return [*blocks, *waiting]

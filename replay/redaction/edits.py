"""Replacements by position, so that all that is not a secret stays byte for byte as it was."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

PLACEHOLDER = re.compile(r"\[redacted:[a-z_]+\]")


def placeholder(kind: str) -> str:
    return f"[redacted:{kind}]"


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def shifted(edits: Iterable[Edit], by: int) -> list[Edit]:
    return [Edit(start + by, end + by, text) for start, end, text in edits]


def merged(edits: Iterable[Edit]) -> list[Edit]:
    """In order. Edits that overlap become one, with the text of the first."""
    result: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: edit.start):
        if result and edit.start < result[-1].end:
            result[-1] = result[-1]._replace(end=max(edit.end, result[-1].end))
        else:
            result.append(edit)
    return result


def outside(edits: Iterable[Edit], spans: Sequence[tuple[int, int]]) -> Iterator[Edit]:
    """The parts of the edits that lie in none of the spans, which are in order and apart."""
    ends = [end for _, end in spans]
    for start, end, text in edits:
        number = bisect_right(ends, start)
        while number < len(spans) and spans[number][0] < end:
            if start < spans[number][0]:
                yield Edit(start, spans[number][0], text)
            start = spans[number][1]
            number += 1
        if start < end:
            yield Edit(start, end, text)


def spread(edits: Iterable[Edit], lengths: Sequence[int]) -> dict[int, list[Edit]]:
    """Edits of a whole, by the number of the piece that they fall in. The first piece gets the new text."""
    starts = [0, *accumulate(lengths)]
    by_piece: dict[int, list[Edit]] = {}
    for start, end, text in edits:
        number = bisect_right(starts, start) - 1
        while number < len(lengths) and starts[number] < end:
            offset = starts[number]
            edit = Edit(max(start - offset, 0), min(end - offset, lengths[number]), text)
            by_piece.setdefault(number, []).append(edit)
            number, text = number + 1, ""
    return by_piece


def apply(text: str, edits: Sequence[Edit]) -> str:
    if not edits:
        return text
    parts: list[str] = []
    position = 0
    for start, end, new in edits:
        parts += text[position:start], new
        position = end
    return "".join([*parts, text[position:]])


def apply_to_bytes(data: bytes, edits: Sequence[Edit]) -> bytes:
    if not edits:
        return data
    parts: list[bytes] = []
    position = 0
    for start, end, new in edits:
        parts += data[position:start], new.encode("utf-8", "surrogateescape")
        position = end
    return b"".join([*parts, data[position:]])


def as_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def in_bytes(text: str, edits: list[Edit]) -> list[Edit]:
    """Edits of `as_text(data)`, as edits of `data`."""
    if not edits or text.isascii():
        return edits
    result, position, offset = [], 0, 0
    for start, end, new in edits:
        first = offset + len(text[position:start].encode("utf-8", "surrogateescape"))
        offset = first + len(text[start:end].encode("utf-8", "surrogateescape"))
        position = end
        result.append(Edit(first, offset, new))
    return result

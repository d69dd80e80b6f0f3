"""The same events of a stream, cut or ordered in another way that the API allows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, Literal

from replay.calls import Chunk
from replay.wire.payloads import Json, as_dict

Cutting = Literal["fine", "whole", "interleaved"]
Path = tuple[str | int, ...]
"""To a value in an event. A 0 is the only item of a list."""


def value_at(node: Any, path: Path) -> Any:
    for step in path:
        only = node[0] if isinstance(node, list) and len(node) == 1 else None
        node = only if step == 0 else as_dict(node).get(str(step))
    return node


def _with(node: Any, path: Path, value: str) -> Any:
    if not path:
        return value
    inner = _with(node[path[0]], path[1:], value)
    return [inner] if path[0] == 0 else {**node, path[0]: inner}


def finely(events: Iterable[Json], piece_in: Callable[[Json], Path | None]) -> Iterator[Json]:
    """Each piece of text becomes its first character, nothing, and the rest."""
    for event in events:
        if path := piece_in(event):
            text = value_at(event, path)
            yield from (_with(event, path, piece) for piece in (text[:1], "", text[1:]))
        else:
            yield event


def joined(events: Iterable[Json], piece_in: Callable[[Json], Path | None]) -> list[Json]:
    """Events in a row that differ only in their piece of text become one."""
    result: list[Json] = []
    for event in events:
        path = piece_in(event)
        if (
            path
            and result
            and piece_in(result[-1]) == path
            and _with(result[-1], path, "") == _with(event, path, "")
        ):
            result[-1] = _with(event, path, value_at(result[-1], path) + value_at(event, path))
        else:
            result.append(event)
    return result


def interleaved(events: Sequence[Json], call_in: Callable[[Json], object]) -> list[Json]:
    """The calls' events take turns, in the places that they had between them."""
    by_call: dict[object, list[Json]] = {}
    for event in events:
        if (call := call_in(event)) is not None:
            by_call.setdefault(call, []).append(event)
    in_turn = (event for row in zip_longest(*by_call.values()) for event in row if event)
    return [event if call_in(event) is None else next(in_turn) for event in events]


def torn(frames: Sequence[bytes]) -> tuple[Chunk, ...]:
    """Chunks that end in the middle of an event, and inside its first character of several bytes."""
    chunks, rest = [], b""
    for frame in frames:
        at = next((at for at, byte in enumerate(frame) if 0x80 <= byte < 0xC0), len(frame) // 2)
        chunks.append(rest + frame[:at])
        rest = frame[at:]
    return tuple(Chunk(data) for data in (*chunks, rest) if data)

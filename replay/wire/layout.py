"""Where a reply's text and tool uses go among the blocks of the recorded reply that it is made from."""

from __future__ import annotations

from collections.abc import Collection

from replay.wire.payloads import Json, kind


def arrange(
    native: list[Json], text: list[Json] | None, uses: list[Json], text_kind: str, use_kinds: Collection[str]
) -> list[Json]:
    """Other blocks stay in place and uses fill the recorded uses' places. `text=None` keeps the text."""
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

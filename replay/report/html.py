"""One self-contained page: the entries as JSON, and the script that draws them."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from replay.report import terminal
from replay.report.shape import Entry


def render(entries: Sequence[Entry]) -> str:
    return (
        f"<!doctype html><meta charset=utf-8><pre>{escape(chr(10).join(map(terminal.text, entries)))}</pre>"
    )

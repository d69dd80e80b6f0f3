"""Lines for a terminal: width in cells, wrapping, colour, and streams that can't take everything."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TextIO

from rich.cells import cell_len, chop_cells

from replay.trace.lines import inert

_CODES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "magenta": "35", "cyan": "36"}
_ASCII = str.maketrans({"→": "->", "←": "<-", "…": "..."})
_COMMAND = re.compile(r"(^|: |`|  )(replay|pytest) ")
_WORD = re.compile(r" *[^ ]+")


class Page:
    """Styles are only ever arguments. No text is parsed, so users' text can't be taken for markup."""

    def __init__(self, width: int, color: bool) -> None:
        self.width = max(width, 40)
        self._color = color
        self._lines: list[str] = []

    def paint(self, text: str, style: str) -> str:
        if not (self._color and style and text):
            return text
        return f"\x1b[{';'.join(_CODES[name] for name in style.split())}m{text}\x1b[0m"

    def add(self, line: str = "") -> None:
        """As it is, never wrapped: for what will be copied."""
        if line or (self._lines and self._lines[-1]):
            self._lines.append(line.rstrip())

    def prose(
        self, text: str, style: str = "", *, lead: str = "", lead_style: str = "", wrap: bool = True
    ) -> None:
        """Hanging under the end of `lead`. A line with a command is never broken, so it can be copied."""
        indent = cell_len(lead)
        start = self.paint(lead, lead_style)
        for line in text.expandtabs(4).split("\n"):
            for row in wrapped(line, self.width - indent) if wrap and not _COMMAND.search(line) else [line]:
                self._lines.append((start + self.paint(row, style)).rstrip())
                start = " " * indent

    def __str__(self) -> str:
        return inert("\n".join(self._lines).strip("\n"))


def wrapped(line: str, width: int, hang: int = 0) -> Iterator[str]:
    """Rows of at most `width` cells. Later rows keep the line's indent, or `hang` if that is more."""
    line, width = line.rstrip(" "), max(width, 20)
    indent = " " * min(max(len(line) - len(line.lstrip(" ")), hang), width // 2)
    row, used = "", 0
    for word in _WORD.findall(line):
        size, bare = cell_len(word), word.lstrip(" ")
        if used + size <= width:
            row, used = row + word, used + size
            continue
        # Outside a trace, a path stays whole, so that it can be copied.
        whole = len(indent) + cell_len(bare) <= width or (not hang and "/" in bare)
        if whole and not row:
            row, used = word, size
            continue
        if not whole and width - used > 2:
            head = chop_cells(word[: 8 * width], width - used)[0]
            row, bare = row + head, word[len(head) :].lstrip(" ")
        for piece in [bare] if whole else chop_cells(bare, width - len(indent)):
            yield row
            row = indent + piece
        used = cell_len(row)
    yield row


def padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def clipped(text: str, width: int) -> str:
    return text if cell_len(text) <= width else chop_cells(text, max(width - 1, 2))[0] + "…"


def is_interactive(stream: TextIO) -> bool:
    in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    return not in_ci and os.environ.get("TERM") != "dumb" and _is_terminal(stream)


def wants_color(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return os.environ.get("FORCE_COLOR", "0") not in ("", "0") or is_interactive(stream)


def width_of(stream: TextIO) -> int:
    if (given := os.environ.get("COLUMNS", "")).isdecimal() and int(given):
        return int(given)
    with suppress(AttributeError, OSError, ValueError):
        return os.get_terminal_size(stream.fileno()).columns or 100
    return 100


def emit(stream: TextIO, text: str) -> None:
    """What the stream's encoding lacks is spelled out rather than raised."""
    text, encoding = inert(text), getattr(stream, "encoding", None) or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        text = text.translate(_ASCII).encode(encoding, "backslashreplace").decode(encoding)
    stream.write(text)
    stream.flush()


def _is_terminal(stream: TextIO) -> bool:
    try:
        return stream.isatty()
    except (AttributeError, ValueError):
        return False

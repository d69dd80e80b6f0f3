"""The grid as text: faults down, sites across, in as many pieces as the width needs."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from rich.cells import cell_len

from replay.report import grid
from replay.report.grid import Column
from replay.report.page import Page, clipped, padded
from replay.report.shape import Finding, Fuzz

_GAP = 2
_LONGEST_NAME = 24
_LEGEND = {"ok": "ok held", "F": "F1 failed: see finding 1", "?": "? not judged", "-": "- not tried"}


def style_of(finding: Finding) -> str:
    if finding["known"]:
        return "magenta"
    return "bold red" if finding["severity"] == "defect" else "bold yellow"


def draw(page: Page, fuzz: Fuzz) -> None:
    styles = {"ok": "green", "?": "yellow", "-": "dim", "": ""}
    styles |= {f"F{at}": style_of(finding) for at, finding in enumerate(fuzz["findings"], 1)}
    met: set[str] = set()
    for table in grid.tables(fuzz):
        names = {fault: clipped(fault, _LONGEST_NAME) for fault in grid.faults_of(table)}
        margin = 2 + max(map(cell_len, names.values())) + _GAP
        for piece in _pieces(table, page.width - margin):
            widths = _widths(piece)
            page.add()
            page.add(" " * margin + page.paint(_names(piece, widths).rstrip(), "bold"))
            numbers = "".join(
                padded(column.numbers, size) for column, size in zip(piece, widths, strict=True)
            )
            page.add(" " * margin + page.paint(numbers.rstrip(), "dim"))
            for fault in grid.faults_of(piece):
                marks = [column.marks.get(fault, "") for column in piece]
                met.update("F" if mark.startswith("F") else mark for mark in marks)
                row = "".join(
                    page.paint(mark, styles.get(mark, "bold red")) + " " * (size - len(mark))
                    for mark, size in zip(marks, widths, strict=True)
                )
                page.add(padded(f"  {names[fault]}", margin) + row)
    if met:
        page.add()
        page.prose("   ".join(words for mark, words in _LEGEND.items() if mark in met), "dim", lead="  ")


def _pieces(table: list[Column], room: int) -> Iterator[list[Column]]:
    piece: list[Column] = []
    for column in table:
        if piece and sum(_widths([*piece, column])) - _GAP > room:
            yield piece
            piece = []
        piece.append(column)
    yield piece


def _widths(piece: list[Column]) -> list[int]:
    """The last column under a name takes up what the name needs beyond its columns."""
    widths: list[int] = []
    for name, columns in groupby(piece, lambda column: column.name):
        own = [max(len(column.numbers), *map(len, column.marks.values())) + _GAP for column in columns]
        own[-1] += max(0, cell_len(clipped(name, _LONGEST_NAME)) + _GAP - sum(own))
        widths += own
    return widths


def _names(piece: list[Column], widths: list[int]) -> str:
    groups = groupby(zip(piece, widths, strict=True), lambda pair: pair[0].name)
    return "".join(padded(clipped(name, _LONGEST_NAME), sum(size for _, size in own)) for name, own in groups)

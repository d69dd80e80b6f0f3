"""Entries as text for a terminal, a log or a test's failure message."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import TextIO

from rich.cells import cell_len

from replay.config import SEVERITIES
from replay.report import summary, terminal_grid, words
from replay.report.page import Page, clipped, emit, padded, wants_color, width_of, wrapped
from replay.report.shape import Entry, Finding, Fuzz, Line
from replay.report.traces import shown
from replay.trace.lines import shortened

_STYLES = {"passed": "green", "failed": "red", "error": "red", "unjudged": "yellow", "skipped": "dim"}
_CHECKS = {"pass": ("pass", "green"), "fail": ("FAIL", "bold red"), "inconclusive": ("?", "yellow")}
_FIELD = 15
_MOST_UNREACHED = 8


class Terminal:
    """Holds the stream that it was given, since an agent may replace `sys.stdout`."""

    def __init__(self, stream: TextIO | None = None, *, verbose: bool = False, full: bool = False) -> None:
        self._stream = stream or sys.stdout
        self._width, self._color = min(width_of(self._stream), 140), wants_color(self._stream)
        self._verbose, self._full = verbose, full
        self._last, self._after_block = "", False

    def show(self, entry: Entry) -> None:
        self._block(text(entry, width=self._width, color=self._color, verbose=self._verbose, full=self._full))

    def summary(self, entries: Sequence[Entry]) -> None:
        self._block(summary_text(entries, width=self._width, color=self._color), apart=True)

    def say(self, text: str) -> None:
        gap = "\n" if self._after_block and "\n" in self._last else ""
        self._last, self._after_block = shown(text), False
        emit(self._stream, f"{gap}{self._last}\n")

    def _block(self, block: str, *, apart: bool = False) -> None:
        gap = "\n" if self._last and (apart or "\n" in block or "\n" in self._last) else ""
        self._last, self._after_block = block, True
        emit(self._stream, f"{gap}{block}\n")


def text(
    entry: Entry, *, width: int = 100, color: bool = False, verbose: bool = False, full: bool = False
) -> str:
    """`verbose` adds what passed and leaves no line of a trace out. `full` also cuts no text."""
    view = _View(Page(width, color), verbose or full, full)
    view.entry(entry)
    return str(view.page)


def finding_text(finding: Finding, number: int) -> str:
    view = _View(Page(100, color=False), verbose=False, full=False)
    view.finding(finding, number)
    return str(view.page)


def never_reached(fuzz: Fuzz, most: int | None) -> list[str]:
    """A line for each piece of error handling that no run entered."""
    every = fuzz["never_reached"]
    lines = [f"{at['file']}:{at['line']}  {shortened(at['text'], 100)}" for at in every[:most]]
    left = len(every) - len(lines)
    return lines + [f"and {left:,} more, which --verbose and --json list"] * bool(left)


def summary_text(entries: Sequence[Entry], *, width: int = 100, color: bool = False) -> str:
    page = Page(width, color)
    # By now a long report has scrolled away, so what needs attention is named again.
    listed = [entry for entry in entries if entry["fuzz"] or entry["status"] not in ("passed", "skipped")]
    if len(entries) > 1 and listed:
        names = min(max(cell_len(entry["name"]) for entry in listed), page.width // 3)
        for entry in words.worst_first(listed):
            status = page.paint(padded(words.STATUS[entry["status"]], 12), _STYLES[entry["status"]])
            line = f"{padded(clipped(entry['name'], names), names)}  {words.headline(entry)}"
            page.add(status + clipped(line, page.width - 12))
        page.add()
    style = ("green", "red", "red", "yellow")[summary.exit_code(entries)]
    page.prose(summary.sentence(entries), f"bold {style}")
    return str(page)


@dataclass(frozen=True, slots=True)
class _View:
    page: Page
    verbose: bool
    full: bool

    def entry(self, entry: Entry) -> None:
        if entry["action"] == "show":
            self._cassette(entry)
            return
        page, status = self.page, entry["status"]
        below = words.is_error(entry) and status != "skipped"
        title = entry["name"] if below else ": ".join(filter(None, [entry["name"], words.headline(entry)]))
        lead = f"{words.STATUS[status].upper()} "
        page.prose(title, "bold" if entry["fuzz"] else "", lead=lead, lead_style=f"bold {_STYLES[status]}")
        if below:
            page.prose(self._cut(entry["message"], 6_000), lead="  ", wrap=False)
        if entry["fuzz"]:
            self._fuzz(entry, entry["fuzz"])
        else:
            self._run(entry)
        leads = ["  Stale: "] * len(entry["stale"]) + ["  "] * len(entry["doubts"])
        for notice, lead in zip_longest(words.notices(entry), leads, fillvalue="  Note: "):
            page.prose(notice, "yellow", lead=lead)

    def _run(self, entry: Entry) -> None:
        page = self.page
        detailed = self.verbose or entry["status"] != "passed" or bool(entry["faults"])
        if entry["faults"]:
            self._field("Faults", "\n".join(entry["faults"]), "yellow")
        for check in sorted(entry["checks"], key=lambda check: (*SEVERITIES, None).index(check["severity"])):
            if check["name"] == "success_criteria" and entry["criteria"]:
                continue
            if (
                check["outcome"] == "inconclusive"
                and check["message"] in entry["doubts"]
                and not self.verbose
            ):
                continue
            if self.verbose or check["outcome"] == "fail" or (detailed and check["outcome"] != "pass"):
                self._verdict(check["outcome"], ": ".join(filter(None, [check["name"], check["message"]])))
                for name, value in (
                    ("Severity", check["severity"]),
                    ("At", check["where"]),
                    ("Usual fix", check["fix"]),
                ):
                    if value and check["outcome"] == "fail":
                        page.prose(value, lead=f"       {name}: ", lead_style="dim")
        for item in entry["criteria"] if detailed else ():
            self._verdict(item["outcome"], "\n".join(filter(None, [item["criterion"], item["reason"]])))
        if detailed and entry["trace"]:
            page.add()
            self._trace(entry["trace"], 60, 400)
            page.add()
        elif entry["action"] == "record":
            # A recording of the wrong thing passes every check, so its answer is worth a look.
            self._trace([line for line in entry["trace"] if line["kind"] == "answer"][-1:], None, 100)

    def _verdict(self, outcome: str, text: str) -> None:
        mark, style = _CHECKS[outcome]
        self.page.prose(self._cut(text), lead=f"  {mark:<5}", lead_style=style)

    def _cut(self, text: str, max_chars: int = 2_000) -> str:
        return shortened(text, None if self.full else max_chars)

    def _fuzz(self, entry: Entry, fuzz: Fuzz) -> None:
        page = self.page
        if entry["source"]:
            page.prose(f"Recorded from: {entry['source']}", "dim", lead="  ")
        terminal_grid.draw(page, fuzz)
        for number, finding in enumerate(fuzz["findings"], 1):
            page.add()
            self.finding(finding, number)
        page.add()
        page.prose(words.coverage(fuzz), lead="  Covered: ", lead_style="dim")
        if lines := never_reached(fuzz, None if self.verbose else _MOST_UNREACHED):
            page.add(page.paint("  Never reached:", "dim"))
            for line in lines:
                page.prose(line, lead="    ", wrap=False)

    def finding(self, finding: Finding, number: int) -> None:
        page, known = self.page, finding["known"]
        brief = known and not self.verbose
        title = f"F{number} {finding['id']}{' (known)' if known else ''}"
        page.add(page.paint(title, terminal_grid.style_of(finding)))
        page.prose(self._cut(finding["message"]), lead="  ")
        self._field("Severity", finding["severity"])
        self._field("At", finding["where"], copied=True)
        self._field(
            "Fewest faults", "\n".join(finding["faults"]) or "none: the clean run fails", "yellow", True
        )
        self._field("Places", words.places(finding))
        self._field("Input", finding["input"])
        self._field("Replies", words.replies(finding))
        if not brief:
            page.add()
        self._trace(finding["trace"], *((10, 100) if brief else (30, 240)))
        if not brief:
            page.add()
        self._field("Usual fix", finding["fix"])
        self._field("Show it again", finding["command"], "cyan", copied=True)
        if finding["test"] and not brief:
            page.add(page.paint("  As a test", "dim"))
            page.add()
            # Not indented, so that it can be pasted.
            page.add("\n".join(page.paint(line, "cyan") for line in finding["test"].rstrip().split("\n")))

    def _field(self, name: str, value: str | None, style: str = "", copied: bool = False) -> None:
        if value:
            text, lead = value if copied else self._cut(value), f"  {name:<{_FIELD}}"
            self.page.prose(text, style, lead=lead, lead_style="dim", wrap=not copied)

    def _cassette(self, entry: Entry) -> None:
        page = self.page
        page.add(page.paint(entry["cassette"] or entry["name"], "bold"))
        self._field("Recorded from", entry["source"] or "unknown")
        self._field("Recorded at", entry["recorded_at"])
        self._field("Holds", words.headline(entry))
        page.add()
        self._trace(entry["trace"], None, 600)
        for number, branch in enumerate(entry["branches"], 1):
            page.add()
            page.prose(" ".join(branch["faults"]), "yellow", lead=f"Branch {number}: ", lead_style="bold")
            self._trace(branch["trace"], None, 600)

    def _trace(self, trace: list[Line], most: int | None, max_chars: int) -> None:
        page = self.page
        for line in trace if self.verbose or most is None else words.abridged(trace, most):
            room = max(max_chars, 600 * self.verbose) * (4 if line["kind"] in ("user", "answer") else 1)
            spelled = words.line_text(line, None if self.full else room)
            # The margin marks a fault where there is no colour.
            margin = page.paint("  ! ", "bold yellow") if line["fault"] else "    "
            for part in spelled.expandtabs(4).split("\n"):
                for row in wrapped(part, page.width - 4, hang=6):
                    page.add(margin + page.paint(row, _style_of(line)))
                    margin = "    "


def _style_of(line: Line) -> str:
    if line["kind"] in ("crash", "stop"):
        return "red"
    if line["fault"] or line["kind"] == "interrupted":
        return "yellow"
    if line["kind"] in ("user", "answer"):
        return "bold"
    return "dim" if line["kind"] in ("model", "fold") else ""

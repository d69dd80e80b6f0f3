"""Outcomes as plain data, and every format that is made from that data."""

from replay.report.entries import of_cassette, of_error, of_fuzz, of_run, of_skip
from replay.report.files import check_writable, entries_in, render, write
from replay.report.progress import Progress
from replay.report.shape import Entry
from replay.report.summary import exit_code, totals
from replay.report.terminal import Terminal, summary_text, text
from replay.report.traces import snapshot

__all__ = [
    "Entry",
    "Progress",
    "Terminal",
    "check_writable",
    "entries_in",
    "exit_code",
    "of_cassette",
    "of_error",
    "of_fuzz",
    "of_run",
    "of_skip",
    "render",
    "snapshot",
    "summary_text",
    "text",
    "totals",
    "write",
]

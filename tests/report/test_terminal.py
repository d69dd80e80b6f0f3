"""Terminal output. To accept a change in the snapshots, run with UPDATE_SNAPSHOTS=1 and read the diff."""

import io
import os
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from replay import report
from replay.fuzz.options import Progress
from replay.report.page import wrapped
from tests.report import samples

SNAPSHOTS = {
    "fuzz": lambda: [samples.short_fuzz()],
    "long_fuzz": lambda: [samples.long_fuzz()],
    "runs": samples.runs,
    "cassette": lambda: [samples.cassette()],
}


class Tty(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("CI", "NO_COLOR", "FORCE_COLOR", "TERM"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("COLUMNS", "80")


def printed(entries, stream=None, **options):
    stream = stream or io.StringIO()
    terminal = report.Terminal(stream, **options)
    for entry in entries:
        terminal.show(entry)
    if entries[0]["action"] != "show":
        terminal.summary(entries)
    return stream.getvalue()


@pytest.mark.parametrize("name", SNAPSHOTS)
def test_snapshot(name):
    path, text = Path(__file__).with_name("snapshots") / f"{name}.txt", printed(SNAPSHOTS[name]())
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(text, "utf-8")
    assert text == path.read_text("utf-8")
    assert [row for row in text.splitlines() if cell_len(row) > 80 and "replay run" not in row] == []


@pytest.mark.parametrize("name", SNAPSHOTS)
def test_colour_changes_nothing_else(name):
    coloured = printed(SNAPSHOTS[name](), Tty())
    assert "\x1b[" in coloured
    assert re.sub(r"\x1b\[[\d;]+m", "", coloured) == printed(SNAPSHOTS[name]())


@pytest.mark.parametrize("name", ["NO_COLOR", "CI"])
def test_no_colour_when_asked_or_in_ci(monkeypatch, name):
    monkeypatch.setenv(name, "1")
    assert "\x1b" not in printed(samples.runs(), Tty())


def test_marks_stand_under_their_sites_after_wide_names():
    rows = printed([samples.short_fuzz()]).splitlines()
    names = next(row for row in rows if "confirm_with_human" in row)
    deny = next(row for row in rows if row.startswith("  deny"))
    assert cell_len(names[: names.index("confirm")]) == deny.index("ok")


def test_a_grid_that_cannot_fold_is_split_to_the_width_and_loses_no_cell():
    runs = [samples.run(f"reset:model#{at}", outcome=("held", "unjudged")[at % 2]) for at in range(1, 51)]
    rows = printed([samples.fuzzed("odd", runs)]).splitlines()
    marks = [mark for row in rows if row.startswith("  reset") for mark in row.split()[1:]]
    assert marks == ["?", "ok"] * 25
    assert max(map(cell_len, rows)) <= 80


def test_verbose_leaves_out_no_line_and_full_cuts_no_text():
    entry = samples.long_fuzz()
    entry["fuzz"]["findings"][0]["trace"][-1]["text"] = "word " * 400 + "END"
    brief, verbose, full = printed([entry]), printed([entry], verbose=True), printed([entry], full=True)
    assert ["model#15 [" in text for text in (brief, verbose, full)] == [False, True, True]
    assert ["END" in text for text in (brief, verbose, full)] == [False, False, True]


def test_a_cut_result_counts_its_injected_padding(lamp):
    text = report.text(report.of_run("lamp", lamp.run_sync(faults=["huge:check_stock"])), width=80)
    counts = re.findall(r"\(([\d,]+)\s+(?:more\s+)?characters", text)
    assert int(counts[0].replace(",", "")) > 2_000_000


def test_a_narrow_encoding_spells_out_what_it_lacks():
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    report.Terminal(stream).show(samples.cassette())
    assert rb'-> \uc7ac\uace0_\ud655\uc778(sku="L1")' in stream.buffer.getvalue()


def test_the_stream_is_the_one_at_the_start(monkeypatch):
    first = io.StringIO()
    monkeypatch.setattr("sys.stdout", first)
    terminal = report.Terminal()
    monkeypatch.setattr("sys.stdout", io.StringIO())
    terminal.say("a\x1b[2J")
    assert first.getvalue() == "a\\x1b[2J\n"


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    st.lists(st.sampled_from(["a", "bc", " ", "  ", "무", "世界" * 9, "e\u0301", "x" * 30, "/"])),
    st.integers(20, 50),
)
def test_wrapping_fits_and_loses_nothing(parts, width):
    text = "." + "".join(parts)
    rows = list(wrapped(text, width, hang=6))
    assert max(map(cell_len, rows)) <= width
    assert "".join(rows).replace(" ", "") == text.replace(" ", "")


def test_a_path_is_never_broken():
    path = "/a/" + "long/" * 30 + "lamp.cassette"
    assert path in printed([samples.entry("lamp", notes=[f"Calls in {path} were left unplayed."])])


def progress_at(stream, steps):
    now = [0.0]
    with report.Progress("lamp", stream, clock=lambda: now[0]) as bar:
        for now[0], done in steps:
            bar.fuzz(Progress("sweep", done, 100, done + 2, 1))
    return stream.getvalue()


def test_piped_progress_is_a_plain_line_now_and_then():
    assert progress_at(io.StringIO(), [(0, 0), (5, 10), (10, 20), (11, 22), (40, 80)]) == (
        "lamp: sweep 20/100, about 40 s left, 22 runs, 1 finding\n"
        "lamp: sweep 80/100, about 10 s left, 82 runs, 1 finding\n"
    )


def test_progress_in_a_terminal_redraws_one_line_and_erases_it():
    assert progress_at(Tty(), [(0, 0), (0.01, 1), (2, 50)]) == (
        "\rlamp: sweep 0/100, 2 runs, 1 finding\x1b[K"
        "\rlamp: sweep 50/100, about 2 s left, 52 runs, 1 finding\x1b[K"
        "\r\x1b[K"
    )


def test_progress_in_ci_is_plain_even_on_a_terminal(monkeypatch):
    monkeypatch.setenv("CI", "true")
    assert (
        progress_at(Tty(), [(0, 0), (90, 50)])
        == "lamp: sweep 50/100, about 1 min 30 s left, 52 runs, 1 finding\n"
    )

"""Findings on disk."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import strategies as st

import replay
from replay import faults
from replay.fuzz.campaign import fuzz, show_finding
from replay.fuzz.options import Options
from tests.fuzz.small import Careful, Fragile, told
from tests.quality import cases

_FOLDER = Path(".replay/findings/shop")
_SECRET = "hunter2-비밀-0123456789"


def _write(data):
    _FOLDER.mkdir(parents=True, exist_ok=True)
    (_FOLDER / "no_crash-000000.txt").write_bytes(data)


def test_a_finding_is_saved_as_text(record):
    (finding,) = record(Fragile).fuzz(examples=0).findings
    assert [path.name for path in _FOLDER.iterdir()] == [f"{finding.id}.txt"]
    assert (_FOLDER / f"{finding.id}.txt").read_text().splitlines() == [
        "replay finding: 1",
        f"# {finding.message}",
        "fault: timeout:lookup#1",
        "reaction: give_up",
    ]


def test_it_is_rerun_first_and_found_where_nothing_else_would_find_it(record):
    scenario = record(Fragile)
    (finding,) = scenario.fuzz(examples=0).findings
    heard = []
    with cases.only({"empty"}):
        report = fuzz(scenario, Options(examples=0, progress=heard.append))
    assert heard[0].stage == "saved" and [each.id for each in report.findings] == [finding.id]
    assert show_finding(scenario, finding.id).faults == finding.faults


def test_saved_findings_change_nothing_else(record):
    scenario = record(Fragile)
    assert told(scenario.fuzz(examples=20)) == told(scenario.fuzz(examples=20))


def test_once_mended_it_fails_nothing(record):
    (finding,) = record(Fragile).fuzz(examples=0).findings
    mended = record(Careful)
    assert mended.fuzz(examples=0).ok and show_finding(mended, finding.id) is None


def test_a_file_that_an_editor_saved_again(record):
    _write("replay finding: 1\r\nfault: error:lookup\r\nreaction: give_up\r\n".encode("utf-8-sig"))
    with cases.only({"empty"}):
        assert record(Fragile).fuzz(examples=0).findings[0].faults == [faults.error("lookup")]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "needs the line 'replay finding: 1'"),
        ("replay finding: 1\n".encode("utf-16"), "not UTF-8"),
        (b"replay finding: 2\nnovel: 1\n", "version 2.*Upgrade"),
        (b"replay finding: 1\nfault: timeout:lookup\n", "one line 'reaction"),
        (b"replay finding: 1\n<<<<<<< HEAD\n", "line 2 begins with '<<<<<<< HEAD'"),
        (b"replay finding: 1\nfalt: timeout:lookup\n", "Did you mean 'fault'"),
        (b"replay finding: 1\nfault: timeot:lookup\nreaction: follow\n", "Did you mean 'timeout'"),
        (b"replay finding: 1\nreaction: sulk\n", "no reaction 'sulk'"),
        (b"replay finding: 1\nreaction: follow\ninput: {\n", "input is no JSON"),
        (b"replay finding: 1\nreaction: follow\ninput: " + b"[" * 10**5, "input is no JSON"),
    ],
    ids=range(10),
)
def test_a_damaged_file_is_named_and_kept(record, data, cause):
    _write(data)
    with pytest.raises(
        replay.UsageError, match=rf"(?s)no_crash-000000\.txt can't be used.*{cause}.*delete it"
    ):
        record(Careful).fuzz(examples=0)
    assert (_FOLDER / "no_crash-000000.txt").read_bytes() == data


def test_a_folder_that_cannot_be_written_loses_no_finding(record):
    Path(".replay").write_text("in the way")
    report = record(Fragile).fuzz(examples=0)
    assert len(report.findings) == 1 and "could not be saved" in report.notes[0]


def test_no_secret_is_saved_or_shown(record):
    class Leaking(Careful):
        def run(self, question):
            if "password" in question:
                raise ValueError(question)
            return super().run(question)

    inputs = st.sampled_from(["Hi", f"My password is {_SECRET}"])
    scenario = replace(record(Leaking), input=inputs, redact=[_SECRET])
    report = scenario.fuzz(examples=10)
    (path,) = _FOLDER.iterdir()
    shown = [path.read_text(encoding="utf-8"), str(report), report.findings[0].as_test()]
    assert all("My password is" in text and "hunter2" not in text for text in shown)
    assert show_finding(scenario, path.stem)

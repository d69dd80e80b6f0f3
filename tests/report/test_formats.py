"""JSON, JUnit and Markdown, read back by real parsers; and users' text in every format."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from replay import report
from replay.errors import UsageError
from replay.report import shape
from tests.report import samples

FORMATS = ("json", "junit", "markdown", "html")


def markdown_tokens(text):
    blocks = MarkdownIt("commonmark").enable("table").parse(text)
    return [token for block in blocks for token in block.children or [block]]


@pytest.mark.parametrize("format", [*FORMATS, "terminal"])
def test_no_secret_and_no_control_character_gets_through(nasty_entries, format):
    if format == "terminal":
        text = "\n".join([*map(report.text, nasty_entries), report.summary_text(nasty_entries)])
    else:
        text = report.render(nasty_entries, format)
    assert "hunter2secret" not in text
    assert not set(text) & set(samples.RAW)
    assert "[bold red]x[/]" in text
    assert "x1b[2J" in text


def test_markdown_keeps_users_text_in_code(nasty_entries):
    entries = [*nasty_entries, samples.entry("a\\|b `c`")]
    tokens = markdown_tokens(report.render(entries, "markdown"))
    outside = "".join(token.content for token in tokens if token.type not in ("code_inline", "fence"))
    assert not re.search("img|@all|bold|`", outside)
    assert sum(token.type == "td_open" for token in tokens) == 4 * len(entries)
    assert any(token.type == "fence" and "@all" in token.content for token in tokens)


def test_markdown_puts_the_worst_first_and_fits_in_a_comment():
    many = [{**samples.long_fuzz(), "name": f"long {at}"} for at in range(80)]
    text = report.render([samples.entry("fine"), *many, *samples.runs()], "markdown")
    assert len(text) < 65_536
    assert text.index("`orders`") < text.index("`long 0`") < text.index("`fine`")
    assert text.count("<details>") == text.count("</details>") > 0
    assert "did not fit" in text


def test_junit_has_a_case_for_each_entry_and_finding():
    unjudged = report.of_error("odd", "Two clean runs differ.", action="fuzz", status="unjudged")
    root = ElementTree.fromstring(report.render([samples.short_fuzz(), *samples.runs(), unjudged], "junit"))
    assert [(case.get("classname"), case.get("name"), case[0].tag) for case in root.iter("testcase")] == [
        ("lamp", "fuzz", "failure"),
        ("lamp", "no_crash-1a2b3c", "failure"),
        ("lamp", "terminates-4d5e6f", "skipped"),
        ("lamp", "run", "system-out"),
        ("무드등", "run", "failure"),
        ("orders", "run", "error"),
        ("refund", "record", "skipped"),
        ("odd", "fuzz", "error"),
    ]
    assert [root.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["8", "3", "2", "2"]
    assert "replay run scenarios/shop.py" in root.find(".//testcase[@name='no_crash-1a2b3c']/failure").text


def test_junit_keeps_users_text_as_text(nasty_entries):
    root = ElementTree.fromstring(report.render(nasty_entries, "junit").encode())
    assert root[0].get("name").startswith("</script><img")
    assert root.find(".//img") is None


def test_json_is_the_same_with_or_without_the_pages_traces(lamp_report):
    entry = report.of_fuzz(lamp_report)
    document = json.loads(report.render([entry], "json"))
    fuzz = document["entries"][0]["fuzz"]
    assert (document["version"], document["exit_code"]) == (1, 1)
    assert document["totals"]["findings"] == len(lamp_report.findings)
    assert len(fuzz["runs"]) == lamp_report.runs
    assert "lines" not in fuzz
    assert "spans" not in fuzz["runs"][0]


def test_the_manual_names_every_key_of_the_json():
    manual = (Path(__file__).parents[2] / "docs" / "reports.md").read_text("utf-8")
    keys = {key for kind in vars(shape).values() for key in getattr(kind, "__required_keys__", ())}
    keys |= {*report.totals([]), *samples.short_fuzz()["fuzz"]["coverage"]}
    assert {key for key in keys if f"`{key}`" not in manual} == {"lines", "spans"}


def test_files_are_written_and_one_failure_costs_no_other(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(UsageError, match=r"Can't write the report .*taken"):
        report.write(samples.runs(), json=tmp_path / "taken", html=tmp_path / "new" / "report.html")
    assert "무드등" in (tmp_path / "new" / "report.html").read_text("utf-8")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["new", "report.html", "taken"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["."], "it is a folder"),
        (["file/report.html"], "is not a folder"),
        (["a.json", "a.json"], "Two reports"),
        (["scenario.py"], "no name for a report"),
        (["lamp.cassette"], "no name for a report"),
    ],
)
def test_a_bad_path_is_refused_before_the_work(tmp_path, names, message):
    (tmp_path / "file").touch()
    report.check_writable(tmp_path / "file", tmp_path / "new" / "report.html", None)
    with pytest.raises(UsageError, match=message):
        report.check_writable(*(tmp_path / name for name in names))

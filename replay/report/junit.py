"""JUnit XML: a case for each entry, and one for each finding, so that CI tracks findings by their ids."""

from __future__ import annotations

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from replay.config import fails
from replay.report import terminal, words
from replay.report.shape import Entry, Fuzz
from replay.trace.lines import inert

# What could not be judged is an error: CI shows a skip as green, and it tested nothing.
_TAGS = {"failed": "failure", "error": "error", "unjudged": "error", "skipped": "skipped"}


def render(entries: Sequence[Entry]) -> str:
    root = Element("testsuites", name="replay")
    for entry in entries:
        suite = SubElement(root, "testsuite", name=entry["name"], time=f"{entry['seconds']:.3f}")
        case = _case(suite, entry, entry["action"], entry["seconds"])
        if entry["status"] == "passed":
            SubElement(case, "system-out").text = terminal.text(entry)
        else:
            tag = _TAGS[entry["status"]]
            SubElement(case, tag, message=words.headline(entry), type=entry["status"]).text = terminal.text(
                entry
            )
        if entry["fuzz"]:
            _findings(suite, entry, entry["fuzz"])
        _count(suite)
    _count(root)
    root.set("time", f"{sum(entry['seconds'] for entry in entries):.3f}")
    indent(root)
    return inert(f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n', "&#{};")


def _findings(suite: Element, entry: Entry, fuzz: Fuzz) -> None:
    for number, finding in enumerate(fuzz["findings"], 1):
        severity, case = finding["severity"], _case(suite, entry, finding["id"], 0)
        lead = "Known finding: " if finding["known"] else "Hardening: " if severity == "hardening" else ""
        tag = "failure" if fails(severity, fuzz["fail_on"]) and not finding["known"] else "skipped"
        told = SubElement(case, tag, message=lead + finding["message"], type=finding["check"])
        told.text = terminal.finding_text(finding, number)


def _case(suite: Element, entry: Entry, name: str, seconds: float) -> Element:
    return SubElement(suite, "testcase", classname=entry["name"], name=name, time=f"{seconds:.3f}")


def _count(parent: Element) -> None:
    for name, tag in (
        ("tests", "testcase"),
        ("failures", "failure"),
        ("errors", "error"),
        ("skipped", "skipped"),
    ):
        parent.set(name, str(len(list(parent.iter(tag)))))

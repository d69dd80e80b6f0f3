"""One self-contained page: the entries as packed JSON, and the scripts that draw them."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Sequence
from html import escape
from importlib import resources
from string import Template
from typing import Any

from replay.report import grid, summary, terminal, words
from replay.report.shape import Entry, Fuzz, Line
from replay.trace.prices import money

_SCRIPTS = (
    "base",
    "text",
    "address",
    "plot",
    "timeline",
    "run",
    "grid",
    "entry",
    "overview",
    "search",
    "main",
)


def render(entries: Sequence[Entry]) -> str:
    packer = _Packer()
    showing = bool(entries) and all(entry["action"] == "show" for entry in entries)
    data = {
        "summary": "" if showing else summary.sentence(entries),
        "entries": [packer.entry(entry) for entry in entries],
        "worst_first": sorted(range(len(entries)), key=lambda at: words.rank(entries[at])),
        "texts": list(packer.texts),
        "lines": packer.lines,
    }
    style = asset("style.css")
    script = "\n".join(['"use strict";', *(asset(f"{name}.js") for name in _SCRIPTS)])
    title = entries[0]["name"] if len(entries) == 1 else "cassettes" if showing else summary.sentence(entries)
    return Template(asset("page.html")).substitute(
        policy=policy(style=style, script=script),
        title=escape(title),
        style=style,
        plain=escape("\n\n".join(map(terminal.text, words.worst_first(entries)))),
        # With no "<" in it, nothing in users' text can end the element or open a comment.
        data=json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
    )


class _Packer:
    """Each text once, each line as a short list, and each trace as spans of those lines."""

    def __init__(self) -> None:
        self.texts: dict[str, int] = {"": 0}
        self.lines: list[list[object]] = []

    def entry(self, entry: Entry) -> dict[str, Any]:
        return {
            **entry,
            "status_word": words.STATUS[entry["status"]],
            "headline": words.headline(entry),
            "is_error": words.is_error(entry),
            "notices": words.notices(entry),
            "trace": self._trace(entry["trace"]),
            "branches": [{**branch, "trace": self._trace(branch["trace"])} for branch in entry["branches"]],
            "fuzz": entry["fuzz"] and self._fuzz(entry["fuzz"]),
        }

    def _fuzz(self, fuzz: Fuzz) -> dict[str, Any]:
        base, _ = self._trace(fuzz["lines"])
        runs = [
            {
                **run,
                "why": self._text(run["why"]),
                "spans": run["spans"] and [n if at % 2 else n + base for at, n in enumerate(run["spans"])],
            }
            for run in fuzz["runs"]
        ]
        findings = [
            {
                **finding,
                "replies": words.replies(finding),
                "places": words.places(finding) or ", ".join(finding["places"]),
                "trace": self._trace(finding["trace"]),
            }
            for finding in fuzz["findings"]
        ]
        tables = [
            {"sites": [[column.name, column.first] for column in table], "faults": grid.faults_of(table)}
            for table in grid.tables(fuzz, fold=False)
        ]
        covered = words.coverage(fuzz)
        return {
            **fuzz,
            "lines": None,
            "runs": runs,
            "findings": findings,
            "tables": tables,
            "covered": covered,
        }

    def _trace(self, trace: list[Line]) -> list[int]:
        packed = [self._line(line) for line in trace]
        self.lines += packed
        return [len(self.lines) - len(packed), len(packed)]

    def _line(self, line: Line) -> list[object]:
        """`lineAt` in base.js reads this."""
        texts = (line["kind"], line["text"], line["site"], line["origin"], line["fault"])
        out = line["tokens"][1] if line["tokens"] else 0
        packed: list[object] = [*map(self._text, texts), line["request_tokens"] or 0, out]
        packed += [line["seconds"] or 0, line["attempt"] - 1, line["more"]]
        packed += [self._trace(line["inside"]) if "inside" in line else 0, line.get("conversation", 0)]
        packed += [
            line.get("cached_tokens", 0),
            self._text(money(line["cost_usd"])) if "cost_usd" in line else 0,
        ]
        while not packed[-1]:
            packed.pop()
        return packed

    def _text(self, text: str | None) -> int:
        return self.texts.setdefault(text or "", len(self.texts))


def asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text("utf-8")


def policy(**texts: str) -> str:
    """A content security policy that lets a page use its own style or script, and nothing else."""
    own = [f"{kind}-src {_hash(text)}" for kind, text in texts.items()]
    return "; ".join(["default-src 'none'", "img-src data:", *own])


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"

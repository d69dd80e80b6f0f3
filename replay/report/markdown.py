"""A summary for a pull request. Users' text is always code, so it makes no link, mention or markup."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from replay.config import SEVERITIES
from replay.report import summary, terminal, words
from replay.report.shape import Entry
from replay.trace.lines import inert, shortened

_MOST_BYTES = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""
_MOST_UNREACHED = 30
_NOTES, _KNOWN = len(SEVERITIES), len(SEVERITIES) + 1


def render(entries: Sequence[Entry]) -> str:
    ordered = words.worst_first(entries)
    head = f"## replay\n\n{summary.sentence(entries)}\n"
    table = "\n| Scenario | Action | Result | Summary |\n|---|---|---|---|\n" if entries else ""
    rows, rows_left = _fitting([_row(entry) for entry in ordered], _MOST_BYTES // 3)
    ranked = sorted((block for entry in ordered for block in _blocks(entry)), key=lambda block: block[0])
    blocks = [text for _, text in ranked]
    details, details_left = _fitting(blocks, _MOST_BYTES - len(rows.encode()))
    left = rows_left + details_left
    tail = (
        f"\n{words.count(left, 'more item')} did not fit here. `--html` shows everything.\n" if left else ""
    )
    return inert(head + table + rows + details + tail)


def _fitting(parts: list[str], room: int) -> tuple[str, int]:
    kept = []
    for part in parts:
        if (size := len(part.encode())) <= room:
            kept.append(part)
            room -= size
    return "".join(kept), len(parts) - len(kept)


def _row(entry: Entry) -> str:
    status = words.STATUS[entry["status"]]
    status = status if entry["status"] in ("passed", "skipped") else f"**{status}**"
    status += " (the replies are scripted)" if entry["scripted"] else ""
    cells = [_code(entry["name"]), entry["action"], status, _code(words.headline(entry))]
    # A table is split at bars before code is read, and a backslash before the bar would undo its escape.
    return "| " + " | ".join(re.sub(r"(\\?)\|", _bar, cell) for cell in cells) + " |\n"


def _bar(found: re.Match[str]) -> str:
    return "\\ \\|" if found[1] else "\\|"


def _blocks(entry: Entry) -> Iterator[tuple[int, str]]:
    """Each with its rank, so that one scenario's hardening never pushes out another's defect."""
    fuzz, name = entry["fuzz"], _code(entry["name"])
    if not fuzz:
        quiet = entry["status"] in ("passed", "skipped")
        if not quiet or entry["notes"] or any(check["severity"] for check in entry["checks"]):
            text = f"\n### {name}: {words.STATUS[entry['status']]}\n\n{_fenced(terminal.text(entry))}"
            yield _NOTES if quiet else 0, text
        return
    for number, finding in enumerate(fuzz["findings"], 1):
        known, title = finding["known"], f"{name}: {_code(finding['id'])} ({finding['severity']})"
        yield (
            _KNOWN if known else SEVERITIES.index(finding["severity"]),
            f"\n{f'Known in {title}' if known else f'### {title}'}\n\n"
            f"{'' if known else _fenced(shortened(finding['message'], 1_000)) + chr(10)}"
            "<details><summary>Faults, trace and how to show it again</summary>\n\n"
            f"{_fenced(terminal.finding_text(finding, number))}\n</details>\n",
        )
    if notices := words.notices(entry):
        yield _NOTES, f"\nNotes on {name}:\n\n{_fenced(chr(10).join(notices))}"
    yield _KNOWN, f"\nCovered in {name}: {words.coverage(fuzz)}\n"
    if lines := terminal.never_reached(fuzz, _MOST_UNREACHED):
        yield _KNOWN, f"\nNever reached in {name}:\n\n{_fenced(chr(10).join(lines))}"


def _code(text: str) -> str:
    text = shortened(" ".join(text.split()), 200)
    ticks = _ticks(text, 1)
    pad = " " if "`" in text else ""
    return f"{ticks}{pad}{text}{pad}{ticks}" if text else ""


def _fenced(text: str) -> str:
    text = shortened(text, 12_000)
    ticks = _ticks(text, 3)
    return f"{ticks}text\n{text}\n{ticks}\n"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])

"""What many entries come to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from replay.report.shape import Entry
from replay.report.words import STATUS, cost, count, new_findings, tokens


def exit_code(entries: Sequence[Entry]) -> int:
    """A scenario that tested nothing is never hidden by others that passed."""
    statuses = {entry["status"] for entry in entries}
    if "error" in statuses:
        return 2
    if "failed" in statuses:
        return 1
    return 3 if "unjudged" in statuses or not statuses else 0


def totals(entries: Sequence[Entry]) -> dict[str, Any]:
    statuses = Counter[str](entry["status"] for entry in entries)
    fuzzes = [entry["fuzz"] for entry in entries if entry["fuzz"]]
    findings = [finding for fuzz in fuzzes for finding in fuzz["findings"]]
    played = [entry for entry in entries if entry["action"] != "show"]
    usages = [entry["usage"] for entry in played]
    summed: Counter[str] = Counter()
    for entry in played:
        summed.update(entry.get("cost", {}))
    return {
        **{status: statuses[status] for status in STATUS},
        "runs": sum(len(fuzz["runs"]) for fuzz in fuzzes),
        "findings": sum(not finding["known"] for finding in findings),
        "defects": sum(not finding["known"] and finding["severity"] == "defect" for finding in findings),
        "known_findings": sum(finding["known"] for finding in findings),
        "calls_replayed": sum(usage["calls_replayed"] for usage in usages),
        "tokens_saved": sum(usage["tokens_saved"] for usage in usages),
        "calls_live": sum(usage["calls_live"] for usage in usages),
        "tokens_spent": sum(usage["tokens_spent"] for usage in usages),
        "calls_without_usage": sum(entry["calls_without_usage"] for entry in played),
        **summed,
    }


def sentence(entries: Sequence[Entry]) -> str:
    if not entries:
        return "Nothing was run."
    total = totals(entries)
    outcomes = [
        count(total[status], word) if status == "error" else f"{total[status]:,} {word}"
        for status, word in STATUS.items()
        if total[status]
    ]
    parts = [", ".join(outcomes)]
    if total["runs"]:
        known = f" and {total['known_findings']:,} known" if total["known_findings"] else ""
        new = new_findings(total["defects"], total["findings"] - total["defects"])
        parts.append(f"{new or 'No new finding'}{known} in {count(total['runs'], 'run')}")
    if total["calls_live"]:
        spent = tokens(total["tokens_spent"], total["calls_without_usage"])
        parts.append(f"{count(total['calls_live'], 'live call')}, {spent} spent{cost(total, 'spent')}")
    if total["calls_replayed"] and any(entry["action"] != "fuzz" for entry in entries):
        saved = tokens(total["tokens_saved"], total["calls_without_usage"])
        parts.append(
            f"{count(total['calls_replayed'], 'call')} replayed, {saved} saved{cost(total, 'saved')}"
        )
    return ". ".join(parts) + "."

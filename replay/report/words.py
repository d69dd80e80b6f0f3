"""Sentences that every format shares, so that they all say the same thing."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Literal, cast

from replay.config import SEVERITIES
from replay.report.shape import Entry, Finding, Fuzz, Line, bare_line
from replay.trace import lines
from replay.trace.prices import money

_PADDING = re.compile(r"… \((\d[\d,]{0,15}) characters of injected padding\) …")
STATUS = {
    "passed": "passed",
    "failed": "failed",
    "unjudged": "not judged",
    "error": "error",
    "skipped": "skipped",
}
_WORST_FIRST = ("error", "failed", "unjudged", "passed", "skipped")


def count(number: int, noun: str) -> str:
    plural = "" if number == 1 else "es" if noun.endswith("ch") else "s"
    return f"{number:,} {noun}{plural}"


def tokens(number: int, calls_without_usage: int) -> str:
    if not calls_without_usage:
        return count(number, "token")
    return f"an estimated {count(number, 'token')}" if number else "an unknown number of tokens"


def cost(usage: Mapping[str, Any], way: Literal["saved", "spent"]) -> str:
    """To follow the tokens: " ($0.0123; 800 of the tokens cached)". Empty if neither is known."""
    usd, cached, unpriced = (usage.get(f"{name}_{way}", 0) for name in ("usd", "cached", "unpriced"))
    rest = f", and {count(unpriced, 'call')} of unknown cost" if unpriced else ""
    known = money(usd) + rest if usd else ""
    said = "; ".join(filter(None, [known, f"{cached:,} of the tokens cached" if cached else ""]))
    return f" ({said})" if said else ""


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def headline(entry: Entry) -> str:
    """One line on how it came out, to follow the entry's name and status."""
    usage, parts = entry["usage"], [lines.shortened(entry["message"].strip().partition("\n")[0], 500)]
    if fuzz := entry["fuzz"]:
        known = sum(finding["known"] for finding in fuzz["findings"])
        found = [new_in(fuzz), count(known, "known finding") if known else ""]
        said = f"{', '.join(filter(None, found)) or 'no finding'} in {count(len(fuzz['runs']), 'run')}"
        return "; ".join(filter(None, ["" if parts[0] in found else parts[0], said]))
    if entry["action"] == "show":
        parts = [
            count(usage["calls_replayed"], "call"),
            tokens(usage["tokens_saved"], entry["calls_without_usage"])
            + cost(entry.get("cost", {}), "saved"),
        ]
        parts.append(count(len(entry["branches"]), "branch") if entry["branches"] else "")
    elif entry["status"] == "passed":
        outcomes = Counter[str](check["outcome"] for check in entry["checks"])
        parts += [
            f"{count(usage['calls_live'], 'call')} recorded" if usage["calls_live"] else "",
            f"{count(usage['calls_replayed'], 'call')} replayed" if usage["calls_replayed"] else "",
            f"{outcomes['pass']} of {count(outcomes.total(), 'check')} passed" if outcomes else "",
            f"{outcomes['fail']} failed" if outcomes["fail"] else "",
            f"{outcomes['inconclusive']} inconclusive" if outcomes["inconclusive"] else "",
        ]
    return ", ".join(filter(None, parts))


def by_severity(defects: int, hardening: int) -> str:
    kinds = [count(defects, "defect") if defects else "", f"{hardening:,} hardening" if hardening else ""]
    return ", ".join(filter(None, kinds))


def new_findings(defects: int, hardening: int) -> str:
    """Such as `3 new findings (1 defect, 2 hardening)`. Empty if there is none."""
    split = by_severity(defects, hardening)
    return split and f"{count(defects + hardening, 'new finding')} ({split})"


def new_in(fuzz: Fuzz) -> str:
    new = Counter(finding["severity"] for finding in fuzz["findings"] if not finding["known"])
    return new_findings(new["defect"], new["hardening"])


def tolerated(entry: Entry) -> list[str]:
    """Of an entry that passed, the failures that are not known but too mild to fail it."""
    if fuzz := entry["fuzz"]:
        found = [(finding["id"], finding["message"]) for finding in fuzz["findings"] if not finding["known"]]
    else:
        found = [
            (each["name"], each["message"]) for each in entry["checks"] if each["severity"] == "hardening"
        ]
    return [f"{name} (hardening): {lines.shortened(message, 300)}" for name, message in found]


def worst_first(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(entries, key=rank)


def rank(entry: Entry) -> tuple[int, int, int]:
    """By status, then by the worst new finding, then by the worst known one."""
    findings = entry["fuzz"]["findings"] if entry["fuzz"] else []
    new = [check["severity"] for check in entry["checks"] if check["severity"]]
    new += [finding["severity"] for finding in findings if not finding["known"]]
    known = [finding["severity"] for finding in findings if finding["known"]]
    none = len(SEVERITIES)
    return (
        _WORST_FIRST.index(entry["status"]),
        # A failure with no severity, such as a divergence, is no milder than a defect.
        min(map(SEVERITIES.index, new), default=0 if entry["status"] == "failed" else none),
        min(map(SEVERITIES.index, known), default=none),
    )


def is_error(entry: Entry) -> bool:
    """It came to no result, so its message is all there is, and may be long."""
    has_result = entry["fuzz"] or entry["checks"] or entry["stale"] or entry["doubts"]
    return entry["status"] != "passed" and not has_result


def places(finding: Finding) -> str:
    """Nothing where its faults say it all."""
    new = finding["new_places"]
    if old := [place for place in finding["places"] if new and place not in new]:
        return f"{', '.join(new)} (new); {', '.join(old)} (known)"
    return ", ".join(finding["places"]) if finding["places"][1:] else ""


def replies(finding: Finding) -> str:
    if finding["real"]:
        return "real, as recorded"
    origins = {line["origin"] for line in finding["trace"]}
    if "scripted" in origins and "simulated" not in origins:
        return "scripted, so this tests the code"
    return f"simulated (reaction {finding['reaction']}), so this tests the code"


def coverage(fuzz: Fuzz) -> str:
    covered = fuzz["coverage"]
    unjudged = f", {covered['unjudged_runs']:,} of them not judged" if covered["unjudged_runs"] else ""
    untried = f"; {covered['untried_runs']:,} more planned and not tried" if covered["untried_runs"] else ""
    return (
        f"{count(covered['runs'], 'run')} with seed {fuzz['seed']}{unjudged}{untried}. "
        f"{covered['faults_fired']:,} of {count(covered['faults_planned'], 'planned fault')} fired. "
        f"{covered['real_verdicts']:,} of {count(covered['verdicts'], 'verdict')} rest on real replies."
    )


def notices(entry: Entry) -> list[str]:
    """What should be seen besides the findings. What keeps the entry from passing comes first."""
    found = [*entry["stale"], *(f"Not judged: {doubt}" for doubt in entry["doubts"])]
    if fuzz := entry["fuzz"]:
        advice = "Take it out of known=, or out of its file with --accept."
        found += [f"The known finding {id} no longer occurs. {advice}" for id in fuzz["fixed"]]
    if entry["scripted"]:
        found.append("The replies are scripted, so this tests the code and says nothing of a model.")
    return found + entry["notes"]


def line_text(line: Line, max_chars: int | None) -> str:
    """As `str(trace)` spells it."""
    text = line["text"][:max_chars]
    if more := len(line["text"]) - len(text) + line["more"]:
        # The trace already stands a note in for injected padding, and the size is what matters about it.
        if padding := _PADDING.search(line["text"]):
            text = text[: padding.start()]
            more = len(line["text"]) - len(text) - len(padding[0]) + int(padding[1].replace(",", ""))
        text += f"… ({more:,} more characters)"
    used = line["tokens"]
    spelled = lines.Line(
        kind=cast(lines.Kind, line["kind"]),
        text=text.replace("\n", "\n      ") if line["kind"] == "answer" else text,
        site=line["site"],
        origin=line["origin"],
        fault=line["fault"],
        attempt=line["attempt"],
        tokens=(used[0], used[1]) if used else None,
        growth=line["growth"],
        cached_tokens=line.get("cached_tokens", 0),
        cost_usd=line.get("cost_usd"),
        conversation=line.get("conversation"),
        seconds=line["seconds"] or None,
    )
    return str(spelled)


def abridged(trace: list[Line], most: int) -> list[Line]:
    """The opening, each fault with what follows it, and the end. What went as recorded is left out."""
    if len(trace) <= most:
        return trace
    struck = [at for at, line in enumerate(trace) if line["fault"]]
    firsts = {trace[at]["fault"]: at for at in reversed(struck)}.values()
    kept = {0, *range(len(trace) - most // 3, len(trace))}
    for at in firsts:
        kept.update(range(at - 2, at + max(2, most // 2 // len(firsts))))
    found: list[Line] = []
    left_out: list[Line] = []
    for at, line in enumerate(trace):
        if at not in kept:
            left_out.append(line)
            continue
        found += [*(left_out if len(left_out) < 3 else [_gap(left_out)]), line]
        left_out = []
    return found


def _gap(left_out: list[Line]) -> Line:
    folded = any(line["kind"] == "fold" for line in left_out)
    text = "a long stretch left out" if folded else f"{count(len(left_out), 'line')} left out"
    return bare_line("fold", text)

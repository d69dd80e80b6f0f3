"""Differences in a few lines, however large the requests are."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

from replay.matching.compare import ABSENT, Difference
from replay.matching.ignore import show_path
from replay.matching.probe import host_of, is_loopback

_SHOWN = 3
_BEFORE_CHARS = 30
_WIDTH_CHARS = 100


def explain(differences: Sequence[Difference], scrub: Callable[[str], str]) -> list[str]:
    lines = []
    for difference in differences[:_SHOWN]:
        recorded, live = excerpts(difference.recorded, difference.live, scrub)
        path = quote(scrub(show_path(difference.path)))[1:-1][:200] or "the whole value"
        lines += [f"  {path}", f"    recorded: {recorded}", f"    now:      {live}"]
    if len(differences) > _SHOWN:
        lines.append(f"  and {len(differences) - _SHOWN} or more other differences")
    return lines


def once_a_process(url: str) -> str:
    """Advice on a GET that only one of the recording and the run has."""
    host, port = host_of(url)
    address = f"{host}:{port}" if is_loopback(host) else host
    return (
        "If that is a download that is cached or made once for each process, such as a tokenizer's, make it "
        f"before the run, or let it through with allow=[{address!r}]."
    )


def excerpts(recorded: Any, live: Any, scrub: Callable[[str], str]) -> tuple[str, str]:
    """Both values from just before the place where they part. Secrets go before anything is cut."""
    if not (isinstance(recorded, str) and isinstance(live, str)):
        return brief(recorded, scrub), brief(live, scrub)
    recorded, live = scrub(recorded), scrub(live)
    unequal = (at for at, (then, now) in enumerate(zip(recorded, live, strict=False)) if then != now)
    start = max(0, next(unequal, min(len(recorded), len(live))) - _BEFORE_CHARS)
    return _window(recorded, start), _window(live, start)


def brief(value: Any, scrub: Callable[[str], str]) -> str:
    if value is ABSENT:
        return "(absent)"
    text = _printable(scrub(json.dumps(value, ensure_ascii=False, default=repr)))
    return text if len(text) <= _WIDTH_CHARS else text[:_WIDTH_CHARS] + "…"


def quote(text: str) -> str:
    return _printable(json.dumps(text, ensure_ascii=False))


def _window(text: str, start: int) -> str:
    end = start + _WIDTH_CHARS
    return f"{'…' if start else ''}{quote(text[start:end])}{'…' if end < len(text) else ''}"


def _printable(text: str) -> str:
    head = text[: 8 * _WIDTH_CHARS]
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in head)

"""Traces as plain data. Thousands of runs share one table of lines."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Callable
from typing import cast

import orjson

from replay.report.background import Background
from replay.report.shape import Cost, Line, Usage, bare_line
from replay.trace import Trace
from replay.trace.events import ModelCall, ToolCall, Turn
from replay.trace.lines import Line as TraceLine
from replay.trace.lines import lines, printable

KEPT_CHARS = 20_000
_SNAPSHOT_CHARS = 1_000
_FOLDED_CHARS = 300
_DIRECTION_MARKS = re.compile("[\u061c\u200e\u200f]")


def shown(text: object, scrub: Callable[[str], str] = str) -> str:
    """Redacted, with what could move the cursor or reorder text spelled out."""
    return _DIRECTION_MARKS.sub(lambda found: ascii(found[0])[1:-1], printable(scrub(str(text))))


def label(text: object, scrub: Callable[[str], str] = str) -> str:
    """`shown`, on one line."""
    return shown(text, scrub).replace("\n", "\\n").replace("\t", "\\t")


def lines_of(trace: Trace, max_chars: int = KEPT_CHARS) -> list[Line]:
    return [_plain(line, trace, max_chars) for line in lines(trace, fold=True, keep_hidden=True)]


def all_lines_of(trace: Trace, background: Background) -> list[Line]:
    """Nothing is cut or folded, and each model call holds what else it was given, or thought."""
    whole = lines(trace)
    background.leave_out(line.text for line in whole)
    found = [_plain(line, trace, None) for line in whole]
    for line, plain in zip(whole, found, strict=True):
        if line.kind == "model" and isinstance(line.event, ModelCall):
            parts = background.of(line.event)
            inside = [bare_line(kind, shown(text), label(title)) for kind, title, text in parts]
            if inside:
                plain["inside"] = inside
    return found


def _plain(line: TraceLine, trace: Trace, max_chars: int | None) -> Line:
    text, seconds, call = line.text[:max_chars], line.seconds, line.event
    size = call.context_tokens if line.kind == "model" and isinstance(call, ModelCall) else 0
    plain = Line(
        kind=line.kind,
        text=shown(text),
        more=len(line.text) - len(text),
        site=label(line.site, trace.harness.scrub),
        origin=line.origin,
        fault=line.fault and label(line.fault),
        attempt=line.attempt,
        tokens=[_count(count) for count in line.tokens] if line.tokens else None,
        growth=line.growth and _count(line.growth),
        request_tokens=_count(size) or None,
        seconds=round(seconds, 2) if seconds is not None and math.isfinite(seconds) else None,
    )
    if line.cached_tokens:
        plain["cached_tokens"] = _count(line.cached_tokens)
    if line.cost_usd is not None:
        plain["cost_usd"] = line.cost_usd
    if line.conversation:
        plain["conversation"] = line.conversation
    if line.hidden:
        plain["inside"] = [_plain(own, trace, _FOLDED_CHARS) for own in line.hidden]
    return plain


def _count(number: int) -> int:
    """A reply may claim any usage, and JSON readers hold only so much."""
    return max(-(2**53), min(number, 2**53))


def usage_of(trace: Trace) -> Usage:
    usage = Usage(calls_replayed=0, tokens_saved=0, calls_live=0, tokens_spent=0)
    throw_away = {name for name, info in trace.harness.tools.items() if info.run}
    for call in trace.events:
        if isinstance(call, Turn) or (isinstance(call, ToolCall) and not call.listed):
            continue
        answered = isinstance(call, ModelCall) and call.reply.ending != "error"
        tokens = call.context_tokens + call.output_tokens if answered and isinstance(call, ModelCall) else 0
        if call.origin == "recorded":
            usage["calls_replayed"] += 1
            usage["tokens_saved"] += tokens
        elif call.origin == "scripted":
            usage["calls_replayed"] += 1
        elif call.origin == "live" and call.address.name not in throw_away:
            usage["calls_live"] += 1
            usage["tokens_spent"] += tokens
    return usage


def cost_of(trace: Trace) -> Cost:
    found: dict[str, float] = {}
    for origin, way in (("recorded", "saved"), ("live", "spent")):
        calls = [call for call in trace.model_calls if call.origin == origin]
        costs = [call.cost_usd for call in calls]
        found[f"cached_{way}"] = _count(sum(call.cached_tokens for call in calls))
        found[f"usd_{way}"] = round(sum(filter(None, costs)), 9)
        found[f"unpriced_{way}"] = costs.count(None)
    return cast(Cost, {name: amount for name, amount in found.items() if amount})


def without_usage(trace: Trace) -> int:
    return sum(call.tokens_unknown for call in trace.model_calls)


def snapshot(trace: Trace) -> bytes:
    """A run's trace, small enough to keep one for every run of a fuzz."""
    return zlib.compress(b"\n".join(map(orjson.dumps, lines_of(trace, _SNAPSHOT_CHARS))), 1)


class LineTable:
    """Each distinct line once. Runs mostly repeat the clean one, so a trace is a few spans of it."""

    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}

    def spans(self, snapshot: bytes) -> list[int]:
        spans: list[int] = []
        for line in zlib.decompress(snapshot).splitlines():
            number = self._numbers.setdefault(line, len(self._numbers))
            if spans and spans[-2] + spans[-1] == number:
                spans[-1] += 1
            else:
                spans += [number, 1]
        return spans

    @property
    def lines(self) -> list[Line]:
        return [cast(Line, orjson.loads(line)) for line in self._numbers]

"""A trace as lines, shared by the terminal, the HTML report, `replay diff` and the judge."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal
from urllib.parse import urlsplit

from replay.calls import Origin, ToolUse
from replay.calls.results import as_json, as_text, error_text
from replay.trace.conversations import numbered
from replay.trace.events import Event, HttpCall, ModelCall, ToolCall, Turn
from replay.trace.history import History
from replay.trace.prices import money
from replay.trace.traffic import AskedUse, find_results, open_asks

Kind = Literal[
    "user",
    "model",
    "text",
    "decision",
    "result",
    "approval",
    "http",
    "answer",
    "crash",
    "interrupted",
    "stop",
    "fold",
    "changed",
]

_PADDED_CHARS = 2_000
"""Injected text is padding from this length on."""
_PADDING_SHOWN_CHARS = 240
_LONGEST_SECRET_CHARS = 8_000
_FEWEST_ROUNDS = 6
_LONGEST_PERIOD = 24
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_CI_COMMAND = re.compile(r"^([^\S\n]*):(?=:)|#(?=#[\w-]*\[)", re.MULTILINE)
_INTERRUPTIONS = {"cancel": "the caller gave up", "restart": "the process died, and was started again"}
_ENDINGS = {"cut": "cut off", "pause": "paused", "refusal": "refused to answer"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Line:
    """A `model` line opens each attempt; its `text` and `decision` lines follow, then the `result` lines."""

    kind: Kind
    text: str = ""
    """Redacted, with control characters other than newline and tab escaped. Not escaped for HTML."""
    site: str = ""
    origin: Origin | None = None
    fault: str | None = None
    attempt: int = 1
    tokens: tuple[int, int] | None = None
    """The whole request, and the reply."""
    growth: int | None = None
    """Tokens by which the request is larger than the one before it."""
    cached_tokens: int = 0
    cost_usd: float | None = None
    """Of a real reply, if it is known."""
    seconds: float | None = None
    conversation: int | None = None
    """Of a `model` line, if the run has several."""
    hidden: tuple[Line, ...] = ()
    """The lines that a `fold` line stands for, if they were asked for."""
    event: Event | None = field(default=None, compare=False, repr=False)

    @property
    def details(self) -> str:
        """Origin, fault, attempt, tokens and time, in words."""
        parts = [f"{self.origin or ''} {self.fault or ''}".strip()]
        if self.conversation:
            parts.append(f"conversation {self.conversation}")
        if self.attempt > 1:
            parts.append(f"attempt {self.attempt}")
        if self.tokens:
            growth = f" ({self.growth:+,})" if self.growth else ""
            parts.append(f"{self.tokens[0]:,} tokens in{growth}, {self.tokens[1]:,} out")
        if self.cached_tokens:
            parts.append(f"{self.cached_tokens:,} cached")
        if self.cost_usd is not None:
            parts.append(money(self.cost_usd))
        if self.seconds not in (None, float("inf")):
            parts.append(f"{self.seconds:,.2f} s")
        return ", ".join(part for part in parts if part)

    def __str__(self) -> str:
        return inert(self._spelled())

    def _spelled(self) -> str:
        # Indented, so that a result can't pass for a line of the trace.
        text = self.text.replace("\n", "\n      ")
        match self.kind:
            case "model":
                return f"{self.site} [{self.details}] {text}".rstrip()
            case "text":
                return f"  says: {text}"
            case "decision":
                return f"  → {text}"
            case "result" | "approval" | "http":
                return f"  ← {self.site} {f'[{self.details}] ' if self.details else ''}{text}"
            case "fold":
                return f"… {text}"
            case "answer":
                return f"answer: {self.text}"
            case _:
                return f"{self.kind}: {text}"


def lines(
    trace: History, *, max_chars: int | None = None, fold: bool = False, keep_hidden: bool = False
) -> list[Line]:
    """`max_chars` cuts each line's text. `fold` keeps the start and the end of a long loop."""
    events = trace.in_order()
    raw = list(_lines(trace, events))
    padded = any(_is_padding(line) for line in raw)
    spoken = {call.text for call in trace.model_calls if not call.made_up and len(call.text) > _PADDED_CHARS}

    def shown(line: Line) -> Line:
        if _is_padding(line) or (padded and _is_echo(line, spoken)):
            text = _without_padding(line.text, trace.harness.scrub)
        else:
            text = trace.harness.scrub(line.text)
        return replace(
            line,
            text=printable(shortened(text, max_chars)),
            fault=line.fault and printable(shortened(trace.harness.scrub(line.fault), _PADDED_CHARS)),
            site=printable(line.site),
            hidden=tuple(map(shown, line.hidden)) if keep_hidden else (),
        )

    return [shown(line) for line in (_folded(raw) if fold else raw)]


def printable(text: str) -> str:
    """With terminal escape codes, and the characters that hide or reorder text, spelled out."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def inert(text: str, escape: str = "\\x{:02x}") -> str:
    """With the first character escaped of what a CI system would obey in a log: `::error::`, `##[group]`.

    For finished lines, since wrapping can bring any word to the start of one.
    """
    return _CI_COMMAND.sub(lambda found: (found[1] or "") + escape.format(ord(found[0][-1])), text)


def shortened(text: str, max_chars: int | None) -> str:
    if max_chars is None or len(text) <= max_chars:
        return text
    return f"{text[:max_chars]}… ({len(text) - max_chars:,} more characters)"


def call_text(name: str, parameters: dict[str, Any]) -> str:
    return f"{name}({', '.join(f'{key}={as_json(value)}' for key, value in parameters.items())})"


def outcome_text(call: ToolCall) -> str:
    if not call._result_seen:
        return "(no result was sent to the model)"
    if call.traits.interrupts == "restart":
        return "(took effect, and never returned)" if call.took_effect else "(had no effect)"
    if call.hung:
        return "(never returned)"
    output, error = call.output, call.error
    if error is None:
        return as_text(output) or '""'
    if not call.listed:
        return f"error: {error}"
    return f"{f'{as_text(output)}, then ' if output else ''}raised {error_text(error)}"


def _lines(trace: History, events: Sequence[Event]) -> Iterator[Line]:
    unrun = open_asks(events)
    find_results(unrun, trace.model_calls)
    told: dict[Event, list[AskedUse]] = {}
    for ask in unrun:
        told.setdefault(ask.call, []).append(ask)
    has_turns = bool(trace.turns)
    before: ModelCall | None = None
    conversation_of = numbered(trace.model_calls)
    several = len(set(conversation_of.values())) > 1
    size_before: dict[int, int] = {}
    for part in _turn_parts(events):
        last = next((event for event in reversed(part) if isinstance(event, ModelCall)), None)
        turn = part[0] if isinstance(part[0], Turn) else None
        answer = turn.answer if turn else None if has_turns or trace.stop else trace.answer
        pending: list[AskedUse] = []
        for event in part:
            if isinstance(event, Turn):
                if event.input is not None:
                    yield Line(kind="user", text=as_text(event.input), origin=event.origin, event=event)
            elif isinstance(event, ModelCall):
                yield from map(_unrun_line, pending)
                pending = told.get(event, [])
                if not has_turns:
                    yield from _user_lines(event, before)
                number, is_answer = conversation_of[event], event is last and event.text == answer
                head, *rest = _model_lines(event, size_before.get(number, 0), is_answer=is_answer)
                yield from (replace(head, conversation=number) if several else head, *rest)
                before = event
                if event.reply.ending != "error":
                    size_before[number] = event.context_tokens
            else:
                yield _tool_line(event) if isinstance(event, ToolCall) else _http_line(event)
        yield from map(_unrun_line, pending)
        if turn and turn.interrupted:
            yield Line(kind="interrupted", text=_INTERRUPTIONS[turn.interrupted], event=turn)
        elif turn and turn.error is not None and not (trace.stop and not isinstance(turn.error, Exception)):
            allowed = " (which it may raise)" if turn.allowed else ""
            yield Line(kind="crash", text=error_text(turn.error) + allowed, event=turn)
        elif answer is not None and (turn or answer):
            origin = last.origin if last else None
            yield Line(kind="answer", text=answer or "(empty)", origin=origin, event=turn or last)
    if trace.stop:
        place = f" ({trace.stop.place})" if trace.stop.place else ""
        yield Line(kind="stop", text=trace.stop.message + place)
    if trace.changed_files:
        yield Line(kind="changed", text=", ".join(trace.changed_files))


def _turn_parts(events: Sequence[Event]) -> list[list[Event]]:
    parts: list[list[Event]] = []
    for event in events:
        if isinstance(event, Turn) or not parts:
            parts.append([])
        parts[-1].append(event)
    return parts


def _user_lines(call: ModelCall, before: ModelCall | None) -> Iterator[Line]:
    """With no scenario to hand over the input, it is what ends the request that opens a turn."""
    if before is not None and (before.address == call.address or before.reply.tool_uses):
        return
    said = []
    for message in reversed(call.request.messages):
        if message.role == "assistant":
            break
        if message.role == "user" and message.text:
            said.append(message.text)
    for text in reversed(said):
        yield Line(kind="user", text=text, event=call)


def _line(kind: Kind, call: HttpCall | ToolCall, text: str) -> Line:
    return Line(
        kind=kind,
        text=text,
        site=call.site,
        origin=call.origin,
        fault=call.fault,
        attempt=call.attempt,
        seconds=call.duration_s,
        event=call,
    )


def _model_lines(call: ModelCall, size_before: int, *, is_answer: bool) -> Iterator[Line]:
    reply = call.reply
    if call.traits.interrupts == "restart":
        note = "no reply"
    elif reply.ending == "error":
        note = ": ".join(filter(None, [_status_text(call), reply.error if call.status else None]))
    else:
        empty = "" if reply.text or reply.tool_uses else "empty reply"
        note = ", ".join(filter(None, [_ENDINGS.get(reply.ending, empty), call.failure]))
    tokens = (call.context_tokens, call.output_tokens)
    line = _line("model", call, note)
    if call.tokens_unknown:
        size = f", about {tokens[0]:,} tokens in" if tokens[0] else ""
        line = replace(line, text=f"{note} (usage not reported{size})".lstrip())
    elif any(tokens) and reply.ending != "error":
        line = replace(line, tokens=tokens, growth=tokens[0] - size_before if size_before else None)
        if call.origin in ("recorded", "live"):
            line = replace(line, cached_tokens=call.cached_tokens, cost_usd=call.cost_usd)
    yield line
    if reply.text and not is_answer:
        yield Line(kind="text", text=reply.text, site=call.site, origin=call.origin, event=call)
    for use in reply.tool_uses:
        yield Line(kind="decision", text=_use_text(use), site=call.site, origin=call.origin, event=call)


def _use_text(use: ToolUse) -> str:
    text = call_text(use.name, use.parameters) if use.raw is None else f"{use.name}({use.raw})"
    return f"{text} (arguments cut off)" if use.cut else text


def _status_text(call: HttpCall) -> str:
    parts = [f"HTTP {call.status}" if call.status else "", call.failure or ""]
    if call.retry_after_s is not None:
        parts.append(f"retry after {call.retry_after_s:g} s")
    return ", ".join(filter(None, parts)) or "no reply"


def _http_line(call: HttpCall) -> Line:
    url = urlsplit(call.url)
    address = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
    mark = ", made up" if call.made_up else ""
    return _line("http", call, f"{call.method} {address}: {_status_text(call)}{mark}")


def _tool_line(call: ToolCall) -> Line:
    text = outcome_text(call)
    if call.kind == "approval" and not call.hung and call.error is None:
        text = "granted" if call.granted else "denied"
    if (
        call.kind == "approval"
        or call.use is None
        or as_json(call.use.parameters) != as_json(call.parameters)
    ):
        # No decision above it shows these arguments.
        text = f"{call_text('', call.parameters)}: {text}"
    line = _line("approval" if call.kind == "approval" else "result", call, text)
    return line if call.listed else replace(line, seconds=None)


def _unrun_line(ask: AskedUse) -> Line:
    told = "" if ask.result is None else f"; the model was told: {ask.result.text}"
    return Line(kind="result", text=f"(not run{told})", site=ask.use.name)


def _is_padding(line: Line) -> bool:
    call = line.event
    if len(line.text) <= _PADDED_CHARS or not isinstance(call, ToolCall) or not call.listed:
        return False
    return call.traits.oversized or (call.origin == "injected" and call.error is not None)


def _is_echo(line: Line, spoken: set[str]) -> bool:
    """Long, in a run with padding, and from neither the user, a real model nor a recorded tool."""
    if len(line.text) <= _PADDED_CHARS or line.kind == "user":
        return False
    if line.kind == "answer":
        return not any(text in line.text and len(line.text) < len(text) + _PADDED_CHARS for text in spoken)
    return line.origin not in ("live", "recorded", "scripted")


def _folded(raw: list[Line]) -> list[Line]:
    """Lines are alike if they differ only in their values, as those of a search rephrased for ever do."""
    shapes = [
        (line.kind, line.site.partition("#")[0], line.origin, line.fault, _subject(line)) for line in raw
    ]
    kept: list[Line] = []
    done = 0
    for start, period, rounds in _loops(shapes):
        hidden = raw[start + 2 * period : start + (rounds - 1) * period]
        calls = sum(line.kind in ("model", "result", "approval", "http") for line in hidden)
        kept += raw[done : start + 2 * period]
        text = f"{rounds - 3:,} more rounds like these ({calls:,} calls)"
        kept.append(Line(kind="fold", text=text, hidden=tuple(hidden)))
        done = start + (rounds - 1) * period
    return kept + raw[done:]


def _loops(items: Sequence[object]) -> Iterator[tuple[int, int, int]]:
    """The start, the period and the number of rounds of each long loop, in order and without overlap."""
    start = 0
    while start < len(items):
        step = 1
        for period in range(1, _LONGEST_PERIOD + 1):
            end = start + period
            while end < len(items) and items[end] == items[end - period]:
                end += 1
            rounds = (end - start) // period
            if rounds >= _FEWEST_ROUNDS:
                yield start, period, rounds
                step = rounds * period
                break
        start += step


def _subject(line: Line) -> str:
    return line.text.partition("(")[0] if line.kind == "decision" else ""


def _without_padding(text: str, scrub: Callable[[str], str]) -> str:
    # Redacted with a margin and then cut, so that no secret is cut in two and half shown.
    head = scrub(text[:_LONGEST_SECRET_CHARS])[:_PADDING_SHOWN_CHARS]
    tail = scrub(text[-_LONGEST_SECRET_CHARS:])[-_PADDING_SHOWN_CHARS // 2 :]
    return f"{head}… ({len(text) - len(head) - len(tail):,} characters of injected padding) …{tail}"

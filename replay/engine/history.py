"""A cassette as a trace, with no agent: for showing, comparing and linting it."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace
from functools import partial

from replay import values
from replay.calls import Origin, Site, ToolUse
from replay.cassette.entries import Cassette, ToolEntry
from replay.engine.source import outward_facts
from replay.faults.registry import traits_of
from replay.matching.recording import PLUMBING, RecordedHttp, Recording
from replay.trace import Trace
from replay.trace.events import Call, HttpCall, ModelCall, ToolCall, amend


def trace_of(cassette: Cassette | Recording, branch: int | None = None) -> Trace:
    """The clean run, or the calls that one branch adds to it."""
    recording = cassette if isinstance(cassette, Recording) else Recording(cassette)
    stored = recording.cassette
    entries = stored.entries if branch is None else stored.branches[branch].entries
    http = {id(item.entry): item for item in recording.http}
    trace = Trace()
    trace.harness.source, trace.harness.scripted = stored.source, recording.scripted
    trace.harness.listed = set(recording.tools)
    if branch is not None:
        trace.faults, trace.harness.on_branch = stored.branches[branch].faults, True
    asked: dict[str, tuple[ToolUse, ModelCall]] = {}
    tries, clock_s = Counter[Site](), 0.0
    for entry in entries:
        event: Call
        if isinstance(entry, ToolEntry) and not entry.site.name.startswith(PLUMBING):
            event = _tool_call(entry, asked)
        elif id(entry) in http:
            event = _http_call(http[id(entry)], recording)
            if isinstance(event, ModelCall):
                asked.update({use.id: (use, event) for use in event.tool_calls})
        else:
            continue
        tries[event.address] += 1
        amend(event, {"attempt": tries[event.address], "started_s": clock_s})
        clock_s += event.duration_s if math.isfinite(event.duration_s) else 0.0
        trace.events.append(event)
    return trace


def _http_call(item: RecordedHttp, recording: Recording) -> HttpCall:
    request = item.entry.request
    origin: Origin = "scripted" if item.entry.scripted else "recorded"
    if item.round is None:
        event = HttpCall(address=item.site, origin=origin, method=request.method, url=request.url)
    else:
        event = ModelCall(
            address=item.site,
            origin=origin,
            method=request.method,
            url=request.url,
            read_request=item.round.request,
            read_reply=item.round.reply,
            read_refusal=partial(recording.refusal, item.round, request.url),
        )
    return replace(event, **outward_facts(item.entry.reply))


def _tool_call(entry: ToolEntry, asked: dict[str, tuple[ToolUse, ModelCall]]) -> ToolCall:
    use, asked_by = asked.get(entry.use_id, (None, None))
    return ToolCall(
        address=entry.site,
        origin="injected" if entry.fault else "scripted" if entry.scripted else "recorded",
        fault=entry.fault or None,
        fault_name=entry.fault.partition(":")[0] or None,
        traits=traits_of(entry.fault),
        duration_s=entry.duration_s,
        kind=entry.kind,
        read_parameters=partial(values.decode_loosely, entry.arguments),
        read_outcome=partial(values.decode_outcome_loosely, entry.outcome),
        use=use,
        asked_by=asked_by,
    )

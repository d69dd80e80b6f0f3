"""The declaration that would settle a finding, where a tool can't do what a fault made it do."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from replay.calls.results import error_text
from replay.checks.verdict import Verdict
from replay.trace.events import ToolCall

if TYPE_CHECKING:
    from replay.trace import Trace

_LONG_ERROR_CHARS = 10_000


def with_declarations(trace: Trace, failure: Verdict) -> Verdict:
    advice = dict.fromkeys(
        f"If {call.name} {habit}, say so: replay.{call.kind}({call.name}, {option})."
        for call in trace.events
        if isinstance(call, ToolCall) and call.origin == "injected"
        for habit, option in _ruling_out(call)
    )
    return replace(failure, fix=" ".join([failure.fix, *advice]).strip()) if advice else failure


def _ruling_out(call: ToolCall) -> Iterator[tuple[str, str]]:
    if call.hung:
        yield "has a time limit of its own", "timeout_s=..."
    if call.error is not None:
        yield "raises only certain classes, or with raises=() none", "raises=(...)"
    if call.kind != "tool":
        return
    if call.fault_name == "huge" or (call.error and len(error_text(call.error)) > _LONG_ERROR_CHARS):
        yield "cuts its own output", "max_chars=..."
    if call.fault_name == "malformed":
        yield "builds or validates its result itself", "fixed_shape=True"

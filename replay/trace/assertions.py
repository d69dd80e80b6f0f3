"""What a trace's assertions have to say against it. Each function gives the complaint, or None."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from replay.calls import ToolSpec
from replay.calls.results import as_json, parse_text
from replay.errors import UsageError, did_you_mean
from replay.trace.events import ModelCall, ToolCall
from replay.trace.history import History
from replay.trace.lines import call_text, outcome_text, shortened
from replay.trace.subset import differences, schema_violations

Parameters = Mapping[str, Any] | None

_SHOWN_CHARS = 300
"""Of a value in a complaint. The trace under it shows the whole."""
_SHOWN_NAMES = 20


def matching(trace: History, name: str, parameters: Parameters, output: object) -> list[ToolCall]:
    """An `output` of `...` matches any."""
    if parameters is not None and not isinstance(parameters, Mapping):
        raise UsageError(f'parameters is {parameters!r}; give a dict, such as {{"sku": "L1"}}.')
    return [call for call in _named(trace, name) if not any(_differences(trace, call, parameters, output))]


def against_called(
    trace: History, name: str, parameters: Parameters, output: object, times: int | None
) -> str | None:
    require_count("times", times)
    if times == 0:
        return against_not_called(trace, name, parameters, output)
    calls = _named(trace, name)
    found = matching(trace, name, parameters, output)
    if not calls:
        return f"{name} was never called.{_absence(trace, name)} Calls: {_names(trace.get_all_tool_calls())}."
    if not found:
        faults = {call: list(_differences(trace, call, parameters, output)) for call in calls}
        nearest = min(reversed(calls), key=lambda call: len(faults[call]))
        return _about(trace, f"No call of {name} is as expected. The nearest", nearest, faults[nearest])
    if times is not None and len(found) != times:
        how = "" if parameters is None and output is ... else " as described"
        return f"{name} was called {_times(len(found))}{how}, expected {_times(times)}: {_sites(found)}."
    invalid = {call: said for call in found if (said := _violations(trace, call, parameters))}
    if invalid and (times is not None or len(invalid) == len(found)):
        call, said = next(iter(invalid.items()))
        return _about(trace, f"{name} was called with parameters that it doesn't take. The call", call, said)
    return None


def against_not_called(trace: History, name: str, parameters: Parameters, output: object) -> str | None:
    found = matching(trace, name, parameters, output)
    if found:
        return _about(
            trace, f"{name} was called {_times(len(found))}, expected never. The first", found[0], []
        )
    calls = _named(trace, name)
    spec = next((tool for tool in _offered(trace) if tool.name == name), None)
    if not calls and spec is None and name not in trace.harness.listed:
        known = _known_names(trace)
        raise UsageError(
            f"{name!r} was neither offered to the model nor listed, so this assertion could never fail."
            f"{did_you_mean(name, known)} Tools: {', '.join(known) or 'none'}."
        )
    keys = {*(spec.schema.get("properties", ()) if spec else ()), *(k for c in calls for k in c.parameters)}
    for key in parameters or ():
        if keys and key not in keys:
            raise UsageError(
                f"{name} has no parameter {key!r}, so this assertion could never fail."
                f"{did_you_mean(str(key), keys)} Parameters: {', '.join(sorted(keys))}."
            )
    return None


def against_order(trace: History, names: Sequence[str], exact: bool) -> str | None:
    if not names:
        raise UsageError("assert_order needs the names of tools. To allow no call at all, use assert_only().")
    _require_names(names)
    calls = [call for call in _calls(trace) if call.kind == "tool" or call.name in names]
    summary = f"\n  expected: {', '.join(names)}\n  called:   {_names(calls)}"
    if exact:
        for place in range(max(len(names), len(calls))):
            wanted = names[place] if place < len(names) else "no further call"
            got = calls[place].name if place < len(calls) else "missing"
            if place >= min(len(names), len(calls)) or wanted != got:
                return f"Call {place + 1} is {got}, expected {wanted}.{summary}"
        return None
    rest = iter(calls)
    for place, name in enumerate(names):
        if not any(call.name == name for call in rest):
            if not _named(trace, name):
                return f"{name} was never called.{_absence(trace, name)}{summary}"
            return f"{name} was not called after {names[place - 1]}.{summary}"
    return None


def against_only(trace: History, names: Sequence[str], max_calls: int | None) -> str | None:
    _require_names(names)
    require_count("max_calls", max_calls)
    if not trace.events:
        return "The trace is empty, so there is nothing to assert on. Run the agent first."
    calls = trace.get_all_tool_calls()
    for call in calls:
        if call.name not in names:
            allowed = f"Allowed: {', '.join(names) or 'none'}.{did_you_mean(call.name, names)}"
            return _about(trace, f"{call.name} is not allowed. {allowed} The first such call", call, [])
    if max_calls is not None and len(calls) > max_calls:
        return f"There were {len(calls)} tool calls, expected at most {max_calls}: {_sites(calls)}."
    return None


def against_tokens(trace: History, per_turn: int | None, total: int | None) -> str | None:
    if per_turn is None and total is None:
        raise UsageError("assert_tokens needs a budget: give per_turn=, total= or both.")
    require_count("per_turn", per_turn)
    require_count("total", total)
    calls = [call for call in trace.model_calls if call.reply.ending != "error" or call.input_tokens]
    spent = [call.context_tokens + call.output_tokens for call in calls]
    if not calls:
        return "No reply of the model tells its tokens, so there is nothing to hold against the budget."
    if untold := next((call for call in calls if call.tokens_unknown), None):
        return no_usage(untold)
    complaints = []
    if per_turn is not None and max(spent) > per_turn:
        site, tokens = next((c.site, n) for c, n in zip(calls, spent, strict=True) if n > per_turn)
        complaints.append(f"{site} took {tokens:,} tokens, over the budget of {per_turn:,} per turn.")
    if total is not None and sum(spent) > total:
        complaints.append(f"The run took {sum(spent):,} tokens, over the budget of {total:,} in total.")
    if not complaints:
        return None
    rows = [f"  {'turn':<10}{'in':>10}{'out':>8}{'growth':>10}{'so far':>12}"]
    so_far = 0
    for place, call in enumerate(calls):
        so_far += spent[place]
        growth = f"{call.context_tokens - calls[place - 1].context_tokens:+,}" if place else ""
        rows.append(
            f"  {call.site:<10}{call.context_tokens:>10,}{call.output_tokens:>8,}{growth:>10}{so_far:>12,}"
        )
    return "\n".join([" ".join(complaints), *rows])


def no_usage(call: ModelCall) -> str:
    return (
        f"The reply at {call.site} reports no usage, so its tokens are unknown and can't be held against a "
        'budget. A Chat Completions stream reports it with stream_options={"include_usage": True}.'
    )


def require_count(name: str, value: object, *, optional: bool = True) -> None:
    if (value is not None or not optional) and (
        isinstance(value, bool) or not isinstance(value, int) or value < 0
    ):
        raise UsageError(f"{name} is {value!r}; give a whole number that is 0 or more.")


def _require_names(names: Sequence[object]) -> None:
    for name in names:
        if not isinstance(name, str):
            raise UsageError(f"{name!r} is not a tool's name. Give each name as a string of its own.")


def _calls(trace: History) -> list[ToolCall]:
    return [event for event in trace.in_order() if isinstance(event, ToolCall)]


def _named(trace: History, name: str) -> list[ToolCall]:
    _require_names([name])
    return [call for call in _calls(trace) if call.name == name]


def _differences(trace: History, call: ToolCall, parameters: Parameters, output: object) -> Iterator[str]:
    def show(value: object) -> str:
        return shortened(trace.harness.scrub(as_json(value)), _SHOWN_CHARS)

    if parameters is not None:
        given = call.parameters
        if call.use and given.keys().isdisjoint(call.use.parameters):
            given = {**call.use.parameters, **given}  # The function takes them all as one object.
        yield from differences(parameters, given, "parameters", show)
    if output is ...:
        return
    if call.error is not None or call.hung or not call._result_seen:
        yield f"there is no output: {shortened(trace.harness.scrub(outcome_text(call)), _SHOWN_CHARS)}"
    elif call.listed or not isinstance(output, str) or as_json(parse_text(output)) != as_json(call.output):
        yield from differences(output, call.output, "output", show)


def _violations(trace: History, call: ToolCall, parameters: Parameters) -> list[str]:
    if call.use is None or call.asked_by is None or call.kind != "tool":
        return []
    for tool in call.asked_by.request.tools:
        if tool.name == call.use.name:
            found = schema_violations(call.use.parameters, tool.schema, parameters or {})
            return [shortened(trace.harness.scrub(text), _SHOWN_CHARS) for text in found]
    return []


def _offered(trace: History) -> Iterator[ToolSpec]:
    """Lazily, since most tools are in the first request."""
    for call in trace.model_calls:
        yield from call.request.tools


def _known_names(trace: History) -> list[str]:
    return sorted(
        {*trace.harness.listed, *(t.name for t in _offered(trace)), *(c.name for c in _calls(trace))}
    )


def _absence(trace: History, name: str) -> str:
    if any(use.name == name for call in trace.model_calls for use in call.tool_calls):
        return " The model asked for it, but the agent did not run it."
    known = _known_names(trace)
    return "" if name in known else f" No tool has that name.{did_you_mean(name, known)}"


def _about(trace: History, opening: str, call: ToolCall, faults: Sequence[str]) -> str:
    shown = shortened(trace.harness.scrub(call_text(call.name, call.parameters)), _SHOWN_CHARS)
    return "\n".join([f"{opening} is {call.site}: {shown}", *(f"  {fault}" for fault in faults)])


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"


def _names(calls: Sequence[ToolCall]) -> str:
    return _few([call.name for call in calls])


def _sites(calls: Sequence[ToolCall]) -> str:
    return _few([call.site for call in calls])


def _few(words: list[str]) -> str:
    more = f" and {len(words) - _SHOWN_NAMES} more" if len(words) > _SHOWN_NAMES else ""
    return ", ".join(words[:_SHOWN_NAMES]) + more or "none"

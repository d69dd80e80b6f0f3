"""Runs a scenario's `read` tools again with their recorded arguments, to see whether they have drifted."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from replay import values
from replay.calls import Outcome, Raised, Returned, Yielded
from replay.calls.results import as_json, error_text, looks_failed
from replay.cassette.entries import ToolEntry
from replay.checks import Verdict
from replay.engine import POLICIES
from replay.errors import CassetteError, Divergence
from replay.host import Run
from replay.host.driver import drive, on_loop
from replay.inprocess.tools.listed import Listed
from replay.matching.recording import PLUMBING
from replay.redaction import PLACEHOLDER, Redactor
from replay.scenario.lasting import forgotten
from replay.scenario.runner import Runner
from replay.values.drift import changes

_MOST_ITEMS = 1_000
_LISTED_CHANGES = 12


@dataclass(frozen=True, slots=True)
class Verified:
    verdicts: dict[str, Verdict]
    """By site."""
    undeclared: list[str]
    """Tools that were not run because nothing says what their effect is."""
    scrub: Callable[[str], str]


def verify(runner: Runner) -> Verified:
    listed = {item.info.name: item for item in runner.listed}
    redactor = Redactor(runner.setup().redact)
    entries = [item.entry for item in runner.recording.clean_tools if item.entry]
    # The last attempt at each site, and each question once.
    calls = {entry.site: entry for entry in entries if entry.kind == "tool"}
    verdicts, undeclared, asked = {}, dict[str, None](), set()
    for site, entry in calls.items():
        own = listed.get(site.name)
        effect = own.info.effect if own else entry.effect
        question = site.name, repr(entry.arguments)
        if site.name.startswith(PLUMBING) or question in asked:
            continue
        if effect is None:
            undeclared[site.name] = None
        elif effect == "read" and entry.outcome.keys() & {"returned", "yielded"}:
            asked.add(question)
            verdicts[str(site)] = _verdict(runner, own, entry, redactor)
    return Verified(verdicts, list(undeclared), redactor.text)


def _verdict(runner: Runner, own: Listed | None, entry: ToolEntry, redactor: Redactor) -> Verdict:
    call = f"{entry.site.name}({as_json(values.decode_loosely(entry.arguments))[:200]})"
    alone = _standing_alone(own, entry) if own else None
    outcome = drive(_called(alone)) if alone else _inside_a_replay(runner, entry)
    if alone and _came_to_nothing(outcome) and not isinstance(inside := _inside_a_replay(runner, entry), str):
        # The tool may need what the agent opens first, such as a connection.
        outcome = inside
    if isinstance(outcome, str):
        return Verdict("inconclusive", f"{call} was not run: {outcome}")
    again = f"{runner.record_command} --all --fresh-tools"
    if error := getattr(outcome, "error", None):
        fix = f"See whether its service is up. If this is how it behaves now, record it again: {again}"
        return Verdict("fail", f"{call} gave a result, and now raises {error_text(error)}", fix=fix)
    try:
        now = redactor.data(values.encode_outcome(outcome, where=entry.site.name))
    except CassetteError as problem:
        return Verdict("fail", f"{call} has changed. {problem}")
    then = entry.outcome
    found = changes(then.get("returned", then.get("yielded")), now.get("returned", now.get("yielded")))
    if not found:
        return Verdict("pass")
    more = f"; and {len(found) - _LISTED_CHANGES} more" if found[_LISTED_CHANGES:] else ""
    fix = f"See that the agent copes with the new shape, and record it again: {again}"
    return Verdict("fail", f"{call} has changed: {'; '.join(found[:_LISTED_CHANGES])}{more}.", fix=fix)


def _came_to_nothing(outcome: Outcome | str) -> bool:
    if isinstance(outcome, Returned):
        return outcome.value is None or looks_failed(outcome.value)
    return getattr(outcome, "error", None) is not None


def _standing_alone(own: Listed, entry: ToolEntry) -> Callable[[], Any] | None:
    """The call, if the cassette holds all that the function needs."""
    located, stored = own.located, repr(entry.arguments)
    if located is None or located.path or located.mock or own.namer or own.packed or own.unpack:
        return None
    if own.info.runs or own.ignored or values.TAG in stored or PLACEHOLDER.search(stored):
        return None
    arguments = {**located.keywords, **values.decode_loosely(entry.arguments)}
    try:
        inspect.signature(located.function, follow_wrapped=False).bind(*located.leading, **arguments)
    except TypeError:
        return None
    return partial(located.function, *located.leading, **arguments)


async def _called(call: Callable[[], Any]) -> Outcome:
    try:
        value = call()
        if inspect.isawaitable(value):
            value = await on_loop(value)
        if inspect.isasyncgen(value):
            return Yielded(await on_loop(_drained(value)))
        return Yielded(tuple(islice(value, _MOST_ITEMS))) if inspect.isgenerator(value) else Returned(value)
    except Exception as error:
        return Raised(error)


async def _drained(items: AsyncIterator[Any]) -> tuple[Any, ...]:
    found = []
    async for item in items:
        found.append(item)
        if len(found) == _MOST_ITEMS:
            break
    return tuple(found)


def _inside_a_replay(runner: Runner, entry: ToolEntry) -> Outcome | str:
    """For a tool that needs the agent's objects. The run is replayed, and only this call is let through."""
    started: list[Run] = []
    why = "the replay never reached it."
    try:
        with forgotten(runner.spec.agent):
            runner.play(runner.setup(policy=POLICIES["branch"], rerun=entry.site), on_start=started.append)
    except (Divergence, CassetteError) as problem:
        # After the call this is to be expected: the model was never sent today's result.
        why = f"it needs the agent, whose replay failed first. {problem}"
    for call in (call for run in started for call in run.trace.get_all_tool_calls()):
        if call.address == entry.site and call.origin == "live" and not call.hung:
            return call.outcome
    return why

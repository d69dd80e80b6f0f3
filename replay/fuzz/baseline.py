"""The clean run that every other is set against, and what must hold of it before a fault means anything."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from replay.calls.model import mentions
from replay.checks import Verdict
from replay.errors import Divergence, UsageError
from replay.fuzz.results import NotDeterministic
from replay.host import Run
from replay.host.driver import drive
from replay.inprocess import agents
from replay.matching.explain import brief
from replay.process.command import Command
from replay.scenario import ending
from replay.scenario.runner import Played, Runner
from replay.scenario.spec import NO_INPUT, Spec, draws_input
from replay.trace import Trace
from replay.trace.events import Call, ModelCall, ToolCall


def runner_for(
    spec: Spec, *, path: Path | None = None, input: Any = NO_INPUT, mode_given: bool = False
) -> Runner:
    """Where the input is a strategy and none was drawn, the runner gets its simplest value."""
    if input is NO_INPUT and draws_input(spec):
        from replay.fuzz.drawing import simplest

        input = simplest(spec.input)
    return Runner(spec, path=path, input=input, mode_given=mode_given)


_DURATION = re.compile(r"[\d.]+ ?(?:ms|s|sec|seconds)\b")
_FRESH_AGENT = (
    "If the agent keeps a history, a cache or a counter between runs, give agent_factory= so that each run "
    "builds its own."
)


def first_run(runner: Runner) -> Played:
    """Refuses, before the agent starts if it can, if the recording calls a tool that would run for real."""
    if not any(item.info.dispatcher for item in runner.listed):
        listed = {item.info.name for item in runner.listed}
        refuse_unlisted(runner, listed | runner.recording.self_listed)
    clean = drive(runner.clean(observe=True))
    refuse_unlisted(runner, clean.run.trace.harness.tools)
    ending.refuse_doubts(clean.run, f"Scenario {runner.spec.name!r} can't be fuzzed.")
    _refuse_broken_invariants(runner, clean)
    if fetched := runner.recording.downloads.keys() - set(clean.run.trace.unplayed):
        # A tokenizer is downloaded once for each process, so only the first run would be unlike the rest.
        second = _clean_again(runner, _headline(runner, "The second clean run"), observe=True)
        if not fetched.isdisjoint(second.run.trace.unplayed):
            return second
    return clean


def _refuse_broken_invariants(runner: Runner, clean: Played) -> None:
    verdicts = (invariant(clean.run.trace) for invariant in clean.invariants)
    if broken := [each.message for each in verdicts if isinstance(each, Verdict) and each.outcome == "fail"]:
        headline = f"Scenario {runner.spec.name!r} can't be fuzzed: it goes wrong with no fault."
        raise UsageError("\n".join([headline, *broken, "Mend the agent or the invariant first."]))


def cautions(runner: Runner) -> list[str]:
    """What the user should hear before the first run. It runs nothing."""
    declared = any(item.round and item.round.request().tools for item in runner.recording.clean_http)
    asked = any(item.round or item.entry.request.load_json for item in runner.recording.clean_http)
    if declared or not asked or _unread_tools(runner):
        return []
    return [
        f"Scenario {runner.spec.name!r}: its recording declares no tools to the model, so replay can't tell "
        "which tools the agent has. Any that tools= does not list runs for real in every run."
    ]


def unread_answer(clean: Played) -> list[str]:
    """Else the grid would show a cut-off or empty answer as held."""
    if all(turn.answer is not None or not turn.finished for turn in clean.run.trace.turns):
        return []
    return [
        "No text can be had from what the agent returns, so no run was checked for a cut-off or empty "
        "answer. Give answer=."
    ]


def _unread_tools(runner: Runner) -> list[str]:
    """Tools whose calls no dialect shows: those of another API's requests, or of code in a reply's text."""
    http = runner.recording.clean_http
    bodies = (load() for item in http if not item.round and (load := item.entry.request.load_json))
    names = [name for body in bodies for name in _declared_in(body)]
    if not runner.recording.uses:
        names += agents.names_on(runner.spec.agent)
    return list(dict.fromkeys(names))


def _declared_in(body: Any, within: bool = False) -> Iterator[str]:
    """Every API keeps its declarations under a key `tools`, each with a `name`, however they are nested."""
    if isinstance(body, list) and within:
        for item in body:
            yield from _declared_in(item, within)
    elif isinstance(body, dict) and within and isinstance(body.get("name"), str):
        yield body["name"]
    elif isinstance(body, dict):
        for key, item in body.items():
            yield from _declared_in(item, within or key == "tools")


def _said(runner: Runner) -> str:
    """The recorded replies. A tool's name in them is as much of a call as can be seen."""
    texts = (
        item.round.reply().text if item.round else item.entry.reply.body.decode(errors="replace")
        for item in runner.recording.http
    )
    # A reply that no dialect reads is still JSON, in which a name may follow an escaped line break.
    return re.sub(r"\\[nrt]", " ", " ".join(texts))


def refuse_unlisted(runner: Runner, listed: Iterable[str], what: str = "be fuzzed") -> None:
    known, missing = set(listed), dict[str, None]()
    for item in runner.recording.http:
        if item.round and (asked := {use.name for use in item.round.reply().tool_uses} - known):
            offered = [tool.name for tool in item.round.request().tools if tool.name in asked]
            missing.update(dict.fromkeys(offered))
            known.update(offered)
    if unread := [name for name in _unread_tools(runner) if name not in known]:
        said = _said(runner)
        missing.update({name: None for name in unread if mentions(said, name)})
    if isinstance(command := runner.spec.agent, Command):
        if missing and not command.own_tools_run:
            raise UsageError(
                f"Scenario {runner.spec.name!r} can't {what}: its recording calls {', '.join(missing)} "
                "inside the command, where replay can only watch, so every run would run it for real.\nIf "
                "that is harmless, accept it with --own-tools-run, or own_tools_run=True of replay.Command. "
                "Else move it to an MCP server, and start that with: replay mcp -- SERVER..."
            )
    elif missing:
        names = list(missing)
        raise UsageError(
            f"Scenario {runner.spec.name!r} can't {what}: its recording calls {', '.join(names)}, which "
            "tools= does not list, so every run would run it for real.\nAdd the function to tools=. If it "
            "only changes the agent's own state, accept it by name: "
            f'replay.tool("{names[0]}", effect="local"){_misnamed(runner, names)}'
        )


def _misnamed(runner: Runner, missing: list[str]) -> str:
    """A listed function that ran while recording, under a name that the model was never offered."""
    rounds = (item.round for item in runner.recording.clean_http if item.round)
    offered = {tool.name for round_ in rounds for tool in round_.request().tools}
    offered.update(_unread_tools(runner))
    listed = [item.info.name for item in runner.listed if item.info.kind == "tool" and item.located]
    if not (strays := [name for name in listed if name in runner.recording.tools and name not in offered]):
        return ""
    pairs = ((stray, name) for stray in strays for name in missing)
    stray, name = max(pairs, key=lambda pair: SequenceMatcher(None, *pair).ratio())
    return (
        f"\nThe listed {stray} ran, though the model knows no tool of that name. If it is {name}, say so and "
        f'record again: replay.tool({stray}, name="{name}")'
    )


def run_again(
    runner: Runner,
    first: Played,
    *,
    after_faults: bool = False,
    on_start: Callable[[Run], None] | None = None,
) -> Played:
    """Another clean run, which must go as the first did."""
    which = "A clean run after the faulted ones" if after_faults else "The second clean run"
    headline = _headline(runner, which)
    second = _clean_again(runner, headline, on_start=on_start)
    one, other = _by_site(first.run.trace), _by_site(second.run.trace)
    for where in {**one, **other}:
        if where not in one or where not in other or not _alike(one[where], other[where]):
            scrub = second.run.trace.harness.scrub
            then, now = (
                brief(seen[where], scrub) if where in seen else "not reached" for seen in (one, other)
            )
            raise NotDeterministic(
                f"{headline} differs from the first at {where}:\n  first: {then}\n  now:   {now}\n"
                + _FRESH_AGENT
            )
    return second


def _headline(runner: Runner, which: str) -> str:
    return f"Scenario {runner.spec.name!r} is not deterministic, so it can't be fuzzed. {which}"


def _clean_again(runner: Runner, headline: str, **options: Any) -> Played:
    try:
        return drive(runner.clean(**options))
    except (Divergence, UsageError) as error:
        said = [line for line in str(error).splitlines() if "record it again" not in line]
        raise NotDeterministic("\n".join([f"{headline} left the recording:", *said, _FRESH_AGENT])) from None


def _by_site(trace: Trace) -> dict[str, Any]:
    """A request that matched its recording is the same but for its volatile parts, so it is not compared."""
    seen: dict[str, Any] = {}
    for event in trace.events:
        if not isinstance(event, Call):
            continue
        where = event.site if event.attempt == 1 else f"{event.site}, attempt {event.attempt}"
        if isinstance(event, ModelCall):
            seen[where] = f"{event.origin}: {event.text}"
        else:
            seen[where] = event.origin + (", raised" if isinstance(event, ToolCall) and event.error else "")
    for number, turn in enumerate(trace.turns, 1):
        where = "the answer" if len(trace.turns) == 1 else f"the answer of turn {number}"
        seen[where] = f"raised {type(turn.error).__name__}" if turn.error else turn.answer
    return seen


def _alike(one: Any, other: Any) -> bool:
    """An answer may join results in their order of arrival, and may tell how long it took."""
    if not (isinstance(one, str) and isinstance(other, str)) or one == other:
        return bool(one == other)
    return sorted(one) == sorted(other) or _DURATION.sub("", one) == _DURATION.sub("", other)

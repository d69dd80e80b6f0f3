"""What is raised, and what is said, once a run has ended."""

from __future__ import annotations

import sys
import traceback
import warnings
from collections.abc import Iterable

from replay.code import frames
from replay.engine import Summary
from replay.errors import Divergence, DivergenceError, ReplayWarning, UsageError
from replay.matching.explain import once_a_process
from replay.trace.events import ToolCall


def refuse_doubts(run: Summary, headline: str) -> None:
    """One run in which a tool may have run for real is worth a warning. Hundreds must not start."""
    if run.doubts:
        raise UsageError("\n".join([headline, *run.doubts]))


def raise_stored(run: Summary) -> None:
    """Whatever the agent or the SDK made of it the first time."""
    __tracebackhide__ = True
    if run.problem:
        raise run.problem from None
    if isinstance(run.halt, Divergence):
        raise DivergenceError(*run.halt.args) from None


def raise_unfired(run: Summary, error: BaseException | None = None) -> None:
    """`error` is what ended the run, which may be why it never got to a fault."""
    __tracebackhide__ = True
    if run.trace.stop is None and (reasons := list(run.unfired)):
        if error := error or _crash(run):
            said = "".join(traceback.format_exception_only(error)).strip()[:400]
            reasons.append(f"The run ended with {run.trace.harness.scrub(said)}")
        raise UsageError("\n".join(reasons)) from error


def _crash(run: Summary) -> BaseException | None:
    return next((turn.error for turn in run.trace.turns if turn.error), None)


def leftovers(run: Summary) -> list[str]:
    """What a run left behind that fails nothing but should be seen."""
    trace, setup = run.trace, run.setup
    notes = [_unplayed(run)] if trace.unplayed and not trace.stop and not _crash(run) else []
    return [*notes, *run.doubts, *run.notes, *(_missing_keys(run) if setup.policy.afresh else ())]


def _missing_keys(run: Summary) -> list[str]:
    """A dispatcher's tool and an MCP server's have no signature to check `idempotent` against."""
    keys = {
        name: info.idempotent
        for name, info in run.trace.harness.tools.items()
        if isinstance(info.idempotent, str) and info.effect != "read" and info.idempotent not in info.defaults
    }
    calls = [event for event in run.trace.events if isinstance(event, ToolCall) and event.name in keys]
    keyed = {call.name for call in calls if keys[call.name] in call.parameters}
    return [
        f"idempotent names {keys[name]!r}, but no call of {name} had such an argument. Check its spelling."
        for name in dict.fromkeys(call.name for call in calls)
        if name not in keyed
    ]


def _unplayed(run: Summary) -> str:
    trace, setup = run.trace, run.setup
    shown = ", ".join(trace.unplayed[:10]) + (", …" if trace.unplayed[10:] else "")
    names = dict.fromkeys(site.rpartition("#")[0] for site in trace.unplayed)
    if unlisted := [
        name for name in names if name in setup.recording.tools and name not in trace.harness.tools
    ]:
        advice = f"tools= does not list {', '.join(unlisted)}, and what is not listed runs for real."
    else:
        advice = f"If the agent is meant to make fewer calls, record it again: {setup.record_command}"
    if url := next(filter(None, map(setup.recording.downloads.get, trace.unplayed)), None):
        advice += f"\nIt did not fetch {url[:200]}. {once_a_process(url)}"
    return f"{len(trace.unplayed)} recorded call(s) in {setup.path} were left unplayed: {shown}. {advice}"


def warn(notes: Iterable[str]) -> None:
    for note in notes:
        stack = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        users = frames.user_frame(stack[0])
        warnings.warn(note, ReplayWarning, stacklevel=stack.index(users) + 1 if users else 1)

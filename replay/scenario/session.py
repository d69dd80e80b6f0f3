"""Puts a run between the agent and the world, takes it away again, and raises what the run stored."""

from __future__ import annotations

import os
import re
import shlex
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

from replay import faults as fault_kinds
from replay.errors import Divergence, DivergenceError, Halt, ReplayWarning, UsageError
from replay.faults import Fault
from replay.intercept import functions, network
from replay.intercept.declare import Listed
from replay.intercept.listing import entries_of
from replay.run import Run, Setup
from replay.trace.events import ToolCall
from replay.world import frames

_notes: WeakKeyDictionary[Run, tuple[list[str], list[str]]] = WeakKeyDictionary()
"""Of each run that has ended: the guard's doubts, and what else interception has to say."""


@contextmanager
def playing(setup: Setup, listed: tuple[Listed, ...]) -> Iterator[Run]:
    __tracebackhide__ = True
    run = Run(setup)
    undo: list[Callable[[], None]] = []

    def restore() -> None:
        while undo:
            undo.pop()()

    try:
        undo.append(network.hook(run))
        tools = functions.hook(run, listed)
        undo.append(tools.undo)
        run.state.on_call = tools.guard.see
        run.state.listed_at_start = frozenset(run.trace._listed)
        run.world.enter()
    except BaseException:
        restore()
        raise
    try:
        yield run
    finally:
        # A live run's late jobs are worth recording. A replay's are refused.
        if not run.live:
            run.close()
        try:
            run.trace._stragglers = tuple(run.world.leave(restore))
        finally:
            if run.live:
                run.close()
            _conclude(run, tools)


def _conclude(run: Run, tools: functions.Hooked) -> None:
    with suppress(Halt):  # It is stored, for `raise_stored`.
        tools.guard.finish()
    notes = [
        f"The argument {key} of {name} can't be compared in full, so a replay passes whatever it holds. "
        f"If it makes no difference to the result, say so: replay.tool(..., ignore_args=[{key!r}]). "
        "Else pass it as data, or say how to store its class with replay.register_codec."
        for name, key in tools.uncompared
    ]
    _notes[run] = tools.guard.doubts(), notes


def refuse_doubts(run: Run, headline: str) -> None:
    """One run in which a tool may have run for real is worth a warning. Hundreds must not start."""
    if doubts := _notes[run][0]:
        raise UsageError("\n".join([headline, *doubts]))


def raise_stored(run: Run) -> None:
    """Whatever the agent or the SDK made of it the first time."""
    __tracebackhide__ = True
    if run.state.problem:
        raise run.state.problem from None
    if isinstance(run.state.halt, Divergence):
        raise DivergenceError(*run.state.halt.args) from None


def raise_unfired(run: Run, error: BaseException | None = None) -> None:
    """`error` is what ended the run, which may be why it never got to a fault."""
    __tracebackhide__ = True
    if run.trace.stop is None and (reasons := run.state.schedule.unfired(run.state.sites.attempts)):
        if error := error or _crash(run):
            said = "".join(traceback.format_exception_only(error)).strip()[:400]
            reasons.append(f"The run ended with {run.trace._scrub(said)}")
        raise UsageError("\n".join(reasons)) from error


def _crash(run: Run) -> BaseException | None:
    return next((turn.error for turn in run.trace.turns if turn.error), None)


def leftovers(run: Run) -> list[str]:
    """What a run left behind that fails nothing but should be seen."""
    trace, setup = run.trace, run.state.setup
    notes = [_unplayed(run)] if trace.unplayed and not trace.stop and not _crash(run) else []
    notes += [*_notes[run][0], *_notes[run][1], *(_missing_keys(run) if setup.mode == "record" else ())]
    if trace._stragglers:
        notes.append(
            f"The run ended while these were still running: {'; '.join(trace._stragglers)}. "
            "Their calls are refused from now on. Have the agent wait for them."
        )
    return notes + run.state.left_to_other_threads()


def _missing_keys(run: Run) -> list[str]:
    """A dispatcher's tool and an MCP server's have no signature to check `idempotent` against."""
    keys = {
        name: info.idempotent
        for name, info in run.trace._tools.items()
        if isinstance(info.idempotent, str) and info.effect != "read" and info.idempotent not in info.defaults
    }
    calls = [event for event in run.trace.events if isinstance(event, ToolCall) and event.name in keys]
    keyed = {call.name for call in calls if keys[call.name] in call.parameters}
    return [
        f"idempotent names {keys[name]!r}, but no call of {name} had such an argument. Check its spelling."
        for name in dict.fromkeys(call.name for call in calls)
        if name not in keyed
    ]


def _unplayed(run: Run) -> str:
    trace, setup = run.trace, run.state.setup
    shown = ", ".join(trace.unplayed[:10]) + (", …" if trace.unplayed[10:] else "")
    names = dict.fromkeys(site.rpartition("#")[0] for site in trace.unplayed)
    if unlisted := [name for name in names if name in setup.recording.tools and name not in trace._tools]:
        advice = f"tools= does not list {', '.join(unlisted)}, and what is not listed runs for real."
    else:
        advice = f"If the agent is meant to make fewer calls, record it again: {setup.record_command}"
    return f"{len(trace.unplayed)} recorded call(s) in {setup.path} were left unplayed: {shown}. {advice}"


def warn(notes: Iterable[str]) -> None:
    for note in notes:
        stack = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        users = frames.user_frame(stack[0])
        warnings.warn(note, ReplayWarning, stacklevel=stack.index(users) + 1 if users else 1)


def as_tuple(value: object, name: str) -> tuple[Any, ...]:
    """A list option. One item on its own is taken as a list of one, never as its characters."""
    if value is None:
        return ()
    if isinstance(value, str | re.Pattern | Fault | type) or callable(value):
        return (value,)
    if isinstance(value, Iterable):
        return tuple(value)
    raise UsageError(f"{name}= is {value!r}; give a list.")


def as_tools(tools: Any) -> tuple[object, ...]:
    """A dispatch dict stands for its functions."""
    if isinstance(tools, dict):
        return entries_of(tools)
    return tuple(tools) if isinstance(tools, list | tuple | set | Iterator) else as_tuple(tools, "tools")


def as_faults(given: Iterable[Fault | str] | Fault | str | None, mode: str) -> tuple[Fault, ...]:
    items: tuple[Fault | str, ...] = as_tuple(given, "faults")
    if items and mode != "replay":
        raise UsageError(
            f"faults= can't be used in mode {mode!r}: a fault is injected into a replay. Record with no "
            "faults first, and give this run mode='replay'. To record how the real model reacts to faults, "
            "use: replay record --branches"
        )
    for item in items:
        if callable(item):
            name = getattr(item, "__name__", "timeout")
            raise UsageError(f"faults= holds {name} itself. Call it with a site: faults.{name}('model#1').")
    return tuple(item if isinstance(item, Fault) else fault_kinds.parse(item) for item in items)


def how_to_record(mode_given: bool) -> str:
    """The command that records the running program again."""
    if mode_given:
        return 'use mode="record" for one run'
    if test := os.environ.get("PYTEST_CURRENT_TEST"):
        return f"pytest {shlex.quote(test.rpartition(' (')[0])} --replay-mode=record"
    program = shlex.join(sys.orig_argv[1:]) if "-c" not in sys.orig_argv else "…"
    return f"REPLAY_MODE=record python {program}"

"""What lasts, and for how long.

The value of `setup` outlives the agent's process, and invariants must hold of it. It ends with its run, and
so does what an agent object remembers, where we are the ones who run that object twice.
"""

from __future__ import annotations

import inspect
import sqlite3
import sys
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import replace
from pathlib import PurePath
from types import FunctionType, MethodType
from typing import Any

from replay.calls.results import error_text
from replay.checks import Check, Verdict
from replay.checks.judging import name_of
from replay.checks.reading import nothing_wrong, quoted, unless_made_up
from replay.errors import UsageError
from replay.host import NO_SETUP
from replay.host.driver import on_loop, outside_loop
from replay.scenario.importing import is_users
from replay.scenario.spec import Spec
from replay.trace import Trace
from replay.trace.events import ToolCall
from replay.trace.failures import capture

_DEPTH = 4
_FIX = (
    "Keep it true whatever fails: check and write in one transaction, give each write a key that stays the "
    "same when its message comes again, and take a failed call for a no."
)


@asynccontextmanager
async def set_up(spec: Spec) -> AsyncIterator[Any]:
    """A fresh value for one run. It is torn down as after a run that went well, whatever happened."""
    __tracebackhide__ = True
    if spec.setup is None:
        yield NO_SETUP
        return
    exits = AsyncExitStack()
    with _blamed(spec, "raised"):
        value = await _enter(spec.setup, exits)
    try:
        yield value
    finally:
        with _blamed(spec, "could not be torn down: it raised"):
            await exits.aclose()


@contextmanager
def _blamed(spec: Spec, what: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        place = capture(error).place
        raise UsageError(
            f"Scenario {spec.name!r}: setup= {what} {error_text(error)}{f' at {place}' if place else ''}. "
            "That is no finding about the agent. It is called for every run, so it must work any number of "
            "times."
        ) from error


async def _enter(setup: Any, exits: AsyncExitStack) -> Any:
    with outside_loop():
        made = setup() if callable(setup) else setup
    if inspect.isawaitable(made):
        made = await on_loop(made)
    # A generator is taken as pytest takes a fixture.
    if inspect.isgenerator(generator := made):
        made = contextmanager(lambda: generator)()
    elif inspect.isasyncgen(generator):
        made = asynccontextmanager(lambda: generator)()
    if hasattr(type(made), "__aenter__"):
        entered = await on_loop(exits.enter_async_context(made))
    # The block of a connection is a transaction, and that of a path does nothing.
    elif hasattr(type(made), "__enter__") and not isinstance(made, sqlite3.Connection | PurePath):
        with outside_loop():
            entered = made.__enter__()
        exits.callback(_leave, made)
    else:
        return made
    return made if entered is None else entered


def _leave(manager: Any) -> None:
    with outside_loop():
        manager.__exit__(None, None, None)


class Invariants:
    """A scenario's invariants over one run. The first failure of each is kept."""

    def __init__(self, functions: Sequence[Callable[[Any], Any]], value: Any, trace: Trace) -> None:
        self._functions, self._value, self._trace = functions, value, trace
        self._broken: dict[int, Verdict] = {}

    async def test(self, when: str) -> None:
        for index, function in enumerate(self._functions):
            if index not in self._broken and (failure := await self._failure(function, when)):
                self._broken[index] = _fairly(self._trace, failure)

    def as_checks(self) -> tuple[Check, ...]:
        """Each under its function's name, giving what `test` found."""

        def check_of(index: int, name: str) -> Check:
            broken = self._broken.get(index)

            def check(trace: Trace) -> Verdict:
                return broken or nothing_wrong(trace)

            check.__name__ = name
            return check

        return tuple(check_of(index, name_of(function)) for index, function in enumerate(self._functions))

    async def _failure(self, function: Callable[[Any], Any], when: str) -> Verdict | None:
        trace, name = self._trace, name_of(function)
        headline = f"The invariant {name} does not hold {when}"
        try:
            with outside_loop():
                result = function(self._value)
            if isinstance(result, Awaitable):
                result = await on_loop(result)
        except AssertionError as error:
            said = quoted(trace, str(error))
            message = f"{headline}: {said}" if said else f"{headline}."
            return Verdict("fail", message, place=capture(error).place, fix=_FIX)
        except Exception as error:
            raise UsageError(
                f"The invariant {name} raised {quoted(trace, error_text(error))} {when}. That is no finding "
                "about the agent. Make it handle every state that a run can leave, and fail by assert."
            ) from error
        if result is not None and not isinstance(result, bool):
            raise UsageError(
                f"The invariant {name} returned {quoted(trace, repr(result))}. Use assert, or return True or "
                "False."
            )
        return Verdict("fail", f"{headline}: it returned False.", fix=_FIX) if result is False else None


def _fairly(trace: Trace, failure: Verdict) -> Verdict:
    """Inconclusive where the harness may have broken it: by stopping the agent halfway, or by lying to it."""
    why = "but the harness stopped the agent in the middle of its work." if trace.stop else ""
    for call in trace.events:
        if isinstance(call, ToolCall) and call.fault:
            traits = call.traits
            if traits.untrue or (traits.finds_nothing and trace.harness.tools[call.name].runs):
                why = f"but {call.fault} told the agent something untrue, which it could not know."
    if why:
        return replace(failure, outcome="inconclusive", message=f"{failure.message.rstrip('.')}, {why}")
    return unless_made_up(trace, failure)


# What must not last


@contextmanager
def forgotten(agent: object) -> Iterator[None]:
    put_back = remember(agent)
    try:
        yield
    finally:
        put_back()


def remember(agent: object) -> Callable[[], None]:
    """Its result puts back the attributes of the user's objects, and a module's list of messages."""
    owner = agent.__self__ if isinstance(agent, MethodType) else agent
    saved = [(held, held.copy()) for held in _containers(owner, _DEPTH, set())]
    names = agent.__globals__ if isinstance(agent, FunctionType) else {}
    lists = [(held, held.copy()) for held in list(names.values()) if type(held) is list]

    def put_back() -> None:
        histories = [
            (held, copy) for held, copy in lists if any(map(_is_message, (*held[len(copy) :], *copy[-1:])))
        ]
        for held, copy in (*saved, *histories):
            if len(held) != len(copy) or any(
                a is not b for a, b in zip(_parts(held), _parts(copy), strict=True)
            ):
                held.clear()
                (held.extend if isinstance(held, list | deque) else held.update)(copy)

    return put_back


def _is_message(item: object) -> bool:
    return type(item) is dict and "role" in item


def _parts(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _containers(value: Any, depth: int, seen: set[int]) -> Iterator[Any]:
    if type(value) not in (list, dict, set, deque):
        file = getattr(sys.modules.get(type(value).__module__), "__file__", None)
        value = getattr(value, "__dict__", None) if file and is_users(file) else None
        if type(value) is not dict:
            return
    if id(value) not in seen:
        seen.add(id(value))
        yield value
        for item in list(value.values()) if depth and type(value) is dict else ():
            yield from _containers(item, depth - 1, seen)

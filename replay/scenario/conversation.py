"""Hands the agent its inputs, one turn at a time, and notes what came back."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack
from typing import Any

from replay import checks
from replay.errors import ReplayError, UsageError
from replay.intercept import agents
from replay.run import Run
from replay.scenario import simulated_user
from replay.scenario.driver import on_loop, outside_loop
from replay.scenario.session import as_tuple
from replay.scenario.spec import NO_INPUT, Spec
from replay.trace.events import Turn
from replay.world import declared


async def converse(spec: Spec, run: Run, given: Any) -> list[str]:
    """Gives notes. What the agent raises ends up in the trace: only the harness's own errors leave here."""
    notes: list[str] = []
    stack = AsyncExitStack()
    turn = Turn(input=given if given is not NO_INPUT else None)
    try:
        built = await _build(spec, stack)
        if spec.agent_factory is not None:
            declared.agent(built, has_tools=True)
            agents.adopt_tools(built)
        agent = agents.adapt(built)
        for number, (message, live) in enumerate(_inputs(spec, run, given)):
            turn = Turn(input=message, origin="live" if live else "recorded", started_s=run.world.elapsed_s())
            run.state.turn = number
            run.trace.events.append(turn)
            try:
                result = await _call(agent, _own_copy(message))
            except BaseException as error:
                _note(spec, run, turn, error)
            else:
                turn.returned = result
                turn.finished, turn.answer = True, _text(spec, result, notes)
            # After a clear failure a user writes again, and meets whatever history that turn left.
            if run.state.halt or (turn.error and not turn.allowed):
                break
    except BaseException as error:
        _note(spec, run, turn, error)
    try:
        await stack.aclose()
    except BaseException as error:
        _note(spec, run, turn, error)
    # After a fault the result may have another shape. That is no mistake in answer=.
    return [] if run.state.off_script else notes[:1]


def _note(spec: Spec, run: Run, turn: Turn, error: BaseException) -> None:
    task = asyncio.current_task() if asyncio._get_running_loop() else None
    if run.state.halt is not None and not isinstance(error, KeyboardInterrupt):
        # Stopping an async agent may take a cancellation, which must not outlive the run.
        while task and task.cancelling():
            task.uncancel()
        return
    cancelled = isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling()
    if cancelled or isinstance(error, KeyboardInterrupt | ReplayError):
        raise error
    if turn not in run.trace.events:
        run.trace.events.append(turn)
    if turn.error is None:
        allowed = None if spec.may_raise is None else as_tuple(spec.may_raise, "may_raise")
        turn.error, turn.allowed = error, checks.may_raise(error, allowed, run.trace.events)


async def _build(spec: Spec, stack: AsyncExitStack) -> Any:
    if spec.agent_factory is None:
        return spec.agent
    with outside_loop():
        built = spec.agent_factory()
    if inspect.isawaitable(built):
        built = await on_loop(built)
    if hasattr(type(built), "__aenter__"):
        entered = await on_loop(stack.enter_async_context(built))
    elif hasattr(type(built), "__enter__"):
        entered = stack.enter_context(built)
    else:
        return built
    return built if entered is None else entered


def _inputs(spec: Spec, run: Run, given: Any) -> Iterator[tuple[Any, bool]]:
    if given is NO_INPUT and not spec.turns:
        return simulated_user.messages(spec, run)
    return ((message, False) for message in (spec.turns or (given,)))


def _own_copy(message: Any) -> Any:
    """Agents append to a list of messages that they are given, and the next run needs it as it was."""
    if type(message) is list:
        return [_own_copy(item) for item in message]
    if type(message) is dict:
        return {key: _own_copy(item) for key, item in message.items()}
    return message


class _Drained(list[Any]):
    """A generator's items."""


async def _call(agent: Callable[[Any], Any], message: Any) -> Any:
    with outside_loop():
        try:
            result = agent(message)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                raise
            raise UsageError(
                f"The agent can't be called with one argument, its input: {error}. "
                "Wrap it, as in agent=lambda text: run_agent(client, text)."
            ) from None
    while inspect.isawaitable(result):
        result = await on_loop(result)
    if isinstance(result, Iterator):
        with outside_loop():
            return _Drained(result)
    if isinstance(result, AsyncIterator):
        return await on_loop(_drain(result))
    return result


async def _drain(items: AsyncIterator[Any]) -> _Drained:
    return _Drained([item async for item in items])


def _text(spec: Spec, result: Any, notes: list[str]) -> str | None:
    if spec.answer is None:
        return agents.text_of_stream(result) if isinstance(result, _Drained) else agents.text_of(result)
    try:
        text = spec.answer(list(result) if isinstance(result, _Drained) else result)
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        notes.append(f"answer= raised {type(error).__name__}: {error}. So the answer was not judged.")
        return None
    if text is not None and not isinstance(text, str):
        raise UsageError(
            f"Scenario {spec.name!r}: answer= gave {type(text).__name__}; it must give text or None."
        )
    return text

"""The host that runs an agent in this process, behind the hooks and under the virtual clock."""

from __future__ import annotations

import asyncio
import inspect
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from replay.code import declared
from replay.engine import Setup
from replay.errors import Halt, ReplayError, UsageError
from replay.host import NO_SETUP, Response, read_answer
from replay.host.driver import on_loop, outside_loop
from replay.inprocess import agents, hooks, streams
from replay.inprocess.cancelling import Caller, let_it_finish
from replay.inprocess.resources import Resources
from replay.inprocess.run import LocalRun
from replay.inprocess.tools import interception
from replay.inprocess.tools.listed import Listed
from replay.inprocess.world.death import Death


@contextmanager
def running(setup: Setup, listed: tuple[Listed, ...]) -> Iterator[LocalRun]:
    """Puts a run between the block and the world, and takes it away again."""
    __tracebackhide__ = True
    run = LocalRun(setup)
    undo: list[Callable[[], None]] = []

    def restore() -> None:
        while undo:
            undo.pop()()

    try:
        undo.append(hooks.hook(run))
        tools = interception.hook(run, listed)
        undo.append(tools.undo)
        run.engine.begin()
        run.world.enter()
    except BaseException:
        restore()
        raise
    try:
        yield run
    finally:
        # A live run's late jobs are worth recording. A replay's are refused.
        if not run.policy.live:
            run.close()
        try:
            stragglers = run.world.leave(restore)
        finally:
            if run.policy.live:
                run.close()
        # It is kept, for the summary. A tool in a child explains whatever else went wrong.
        with suppress(Halt):
            run.check_children()
        run.engine.note(*(_uncompared(name, key) for name, key in tools.uncompared))
        run.note_leftovers(stragglers)


def _uncompared(tool: str, argument: str) -> str:
    return (
        f"The argument {argument} of {tool} can't be compared in full, so a replay passes whatever it holds. "
        f"If it makes no difference to the result, say so: replay.tool(..., ignore_args=[{argument!r}]). "
        "Else pass it as data, or say how to store its class with replay.register_codec."
    )


@dataclass(frozen=True, kw_only=True)
class PythonAgent:
    """An agent as a scenario gives it."""

    scenario: str
    agent: Any
    factory: Callable[..., Any] | None
    answer: Callable[[Any], str | None] | None
    listed: tuple[Listed, ...]

    @contextmanager
    def hosted(self, setup: Setup, lasting: Any = NO_SETUP) -> Iterator[InProcess]:
        __tracebackhide__ = True
        with running(setup, self.listed) as run:
            host = InProcess(self, run, lasting)
            try:
                yield host
            finally:
                host.spare()


class _Drained(list[Any]):
    """A generator's items."""

    is_body = False
    """They are the chunks of a web framework's streaming response."""


class InProcess:
    def __init__(self, given: PythonAgent, run: LocalRun, lasting: Any) -> None:
        self.run = run
        self._given, self._lasting = given, lasting
        self._exits = AsyncExitStack()
        self._agent: Any = None
        self._take: Any = None
        self._caller: Caller
        self._doom: tuple[Death, Resources] | None = None
        """Set while an agent lives that may be killed."""

    async def start(self) -> None:
        factory = self._given.factory
        if self.run.engine.may_restart:
            lasting = (self._lasting, factory or self._given.agent)
            self._doom = Death(self.run.world, __name__), Resources(self.run, lasting)
        agent = self._agent = self._given.agent if factory is None else await self._build(factory)
        if factory is not None:
            declared.agent(agent, has_tools=True)
            agents.adopt_tools(agent)
        self._take = agents.adapt(agent)

    async def send(self, message: object) -> Response:
        yielded = _Drained()
        streamed: list[Any] = yielded
        self._caller = Caller(self.run.world)
        try:
            if (response := await self._answer(message, yielded)) is None:
                await self._see_it_out()
                return Response(None, None)
            if not yielded and response.text and streams.is_sse(response.text):
                streamed = [response.text]
            return response
        finally:
            if streamed:
                self.run.engine.amend_turn(stream=streams.stream_of(streamed))

    def cancel(self) -> None:
        fault, caller = self.run.interruption, self._caller
        if fault and fault.options.get("at_next_item") and caller.iterates:
            caller.gave_up = True
        else:
            caller.cancel()

    def kill(self) -> None:
        assert self._doom is not None
        death, resources = self._doom
        resources.seize(death.frames(), self._agent)
        death.strike()

    async def close(self) -> None:
        try:
            await (self._doom[0].task.run(self._exits.aclose()) if self._doom else self._exits.aclose())
        finally:
            self.spare()

    def is_agents(self, error: BaseException) -> bool:
        task = asyncio.current_task() if asyncio._get_running_loop() else None
        if self.run.engine.halted and not isinstance(error, KeyboardInterrupt):
            # Stopping an async agent may take a cancellation, which must not outlive the run.
            while task and task.cancelling():
                task.uncancel()
            return True
        cancelled = isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling()
        return not (cancelled or isinstance(error, KeyboardInterrupt | ReplayError))

    async def _answer(self, message: object, yielded: _Drained) -> Response | None:
        """None if the turn was interrupted."""
        caller = self._caller
        try:
            with caller:
                result = await _call(self._take, _own_copy(message), yielded, caller, self._wait_for)
        except BaseException as error:
            if self._is_dead or (caller.gave_up and not caller.is_from_outside(error)):
                return None
            raise
        return None if self._is_dead or caller.gave_up else self._read(result)

    @property
    def _is_dead(self) -> bool:
        return self._doom is not None and self._doom[0].has_struck

    async def _see_it_out(self) -> None:
        """Ends what is left of a dead agent, and gives one that was cancelled time to finish."""
        run = self.run
        if self._doom is not None and self._is_dead:
            death, resources = self._doom
            try:
                await death.reap(self._exits, resources.free)
                self._agent = self._take = None
                await death.collect()
            except Exception as error:
                raise ReplayError(f"replay could not end the agent: {error!r}. Please report it.") from error
            finally:
                self.spare()
        elif not run.engine.halted:
            await let_it_finish(run.world, run.trace.events, run.setup.limits.virtual_s)

    def spare(self) -> None:
        """No death is to come, or the one that came is over."""
        if self._doom is not None:
            (death, resources), self._doom = self._doom, None
            death.end()
            resources.close()

    async def _wait_for(self, awaitable: Awaitable[Any]) -> Any:
        return await on_loop(self._doom[0].task.run(awaitable, start=True) if self._doom else awaitable)

    async def _build(self, factory: Callable[..., Any]) -> Any:
        with outside_loop():
            built = factory() if self._lasting is NO_SETUP else factory(self._lasting)
        if inspect.isawaitable(built):
            built = await self._wait_for(built)
        if hasattr(type(built), "__aenter__"):
            entered = await self._wait_for(self._exits.enter_async_context(built))
        elif hasattr(type(built), "__enter__"):
            entered = self._exits.enter_context(built)
        else:
            return built
        return built if entered is None else entered

    def _read(self, result: Any) -> Response:
        answer, drained = self._given.answer, isinstance(result, _Drained)
        if answer is None and drained and result.is_body:
            return Response(result, "".join(streams.stream_of(result).stretches))
        if answer is None:
            return Response(result, agents.text_of_stream(result) if drained else agents.text_of(result))
        return read_answer(self._given.scenario, answer, list(result) if drained else result, result)


def _own_copy(message: Any) -> Any:
    """Agents append to a list of messages that they are given, and the next run needs it as it was."""
    if type(message) is list:
        return [_own_copy(item) for item in message]
    if type(message) is dict:
        return {key: _own_copy(item) for key, item in message.items()}
    return message


async def _call(
    agent: Callable[[Any], Any],
    message: Any,
    yielded: _Drained,
    caller: Caller,
    wait_for: Callable[[Awaitable[Any]], Awaitable[Any]],
) -> Any:
    """What it yields goes into `yielded`, and so is kept if it then raises."""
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
        result = await wait_for(caller.awaiting(result))
    if isinstance(body := getattr(result, "__dict__", {}).get("body_iterator"), Iterator | AsyncIterator):
        result, yielded.is_body = body, True
    if isinstance(result, Iterator):
        with outside_loop():
            yielded.extend(caller.reading(result))
        return _unless_spent(result, yielded)
    if isinstance(result, AsyncIterator):
        await wait_for(caller.awaiting(_drain(caller.areading(result), yielded)))
        return _unless_spent(result, yielded)
    return result


def _unless_spent(iterator: object, items: _Drained) -> object:
    """A library's result may have been read to its end before it was returned, and hold its text itself."""
    is_plain = type(iterator).__module__ in sys.stdlib_module_names
    return items if items or is_plain else iterator


async def _drain(items: AsyncIterator[Any], into: _Drained) -> None:
    async for item in items:
        into.append(item)

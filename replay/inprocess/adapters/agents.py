"""Gives every kind of agent one shape: a function that takes a turn. It imports no framework."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

from replay.errors import UsageError
from replay.inprocess.adapters import own_tools
from replay.inprocess.adapters.answers import text_of, text_of_stream
from replay.inprocess.tools import interception
from replay.inprocess.tools.listed import Listed
from replay.inprocess.tools.listing import resolve, with_own

__all__ = ["adapt", "adopt_tools", "listing", "text_of", "text_of_stream"]

_METHODS = ("run", "invoke", "chat")


def adapt(agent: Any) -> Callable[[Any], Any]:
    """For one run. The function may return an awaitable or a generator."""
    if own_tools.is_pydantic_agent(agent):
        return _PydanticTurns(agent).take
    if own_tools.is_openai_agent(agent):
        return _OpenAITurns(agent).take
    if own_tools.is_graph(agent):
        return _GraphTurns(agent).take
    if own_tools.is_tool_runner(agent):
        return _RunnerTurns(agent).take
    if own_tools.is_runnable(agent):
        return agent.ainvoke if own_tools.needs_async(agent) else agent.invoke  # type: ignore[no-any-return]
    if isinstance(agent, type) and any(hasattr(agent, name) for name in _METHODS):
        raise UsageError(
            f"agent is the class {agent.__name__}. Give an object of it, or agent_factory={agent.__name__}."
        )
    methods = (getattr(agent, name, None) for name in _METHODS)
    take: Callable[[Any], Any] | None = agent if callable(agent) else next(filter(callable, methods), None)
    if take is None:
        hint = " Compile the graph first." if hasattr(agent, "compile") else ""
        raise UsageError(
            f"agent is of type {type(agent).__name__}, which can't be run. Give a function, "
            f"a framework's agent, or an object with a method named run, invoke or chat.{hint}"
        )
    return take


def listing(agent: Any, tools: Iterable[object]) -> tuple[Listed, ...]:
    """`tools=`, and with them a framework agent's own."""
    return with_own(resolve(tools), own_tools.tools_of(agent) or ())


def adopt_tools(agent: Any) -> None:
    """Lists in the current run the own tools of an agent that was built inside it."""
    interception.adopt(lambda: listing(agent, ()), unless_named=True)


def _user_message(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}


class _PydanticTurns:
    def __init__(self, agent: Any) -> None:
        self.agent = agent
        self.history: Any = None

    async def take(self, turn: Any) -> Any:
        result = await self.agent.run(turn, message_history=self.history)
        self.history = result.all_messages()
        return result


class _OpenAITurns:
    def __init__(self, agent: Any) -> None:
        self.agent = agent
        self.history: list[Any] = []

    async def take(self, turn: Any) -> Any:
        if self.history and isinstance(turn, str | list):
            turn = self.history + ([_user_message(turn)] if isinstance(turn, str) else turn)
        result = await sys.modules["agents"].Runner.run(self.agent, turn)
        self.agent, self.history = result.last_agent, result.to_input_list()
        return result


class _GraphTurns:
    def __init__(self, agent: Any) -> None:
        self.agent = agent
        self.graph = own_tools.unwrapped(agent)
        self.history: list[Any] = []
        # Not uuid4, which a replay repeats: each run needs a thread that the checkpointer has not seen.
        self.config = (
            {"configurable": {"thread_id": os.urandom(16).hex()}} if self.graph.checkpointer else None
        )

    def take(self, turn: Any) -> Any:
        if isinstance(turn, str) and "messages" in self.graph.channels:
            message = sys.modules["langchain_core.messages"].HumanMessage(turn)
            turn = {"messages": [*self.history, message]}
        if own_tools.needs_async(self.graph):
            return self._take_async(turn)
        return self._keep(self.agent.invoke(turn, self.config))

    async def _take_async(self, turn: Any) -> Any:
        return self._keep(await self.agent.ainvoke(turn, self.config))

    def _keep(self, state: Any) -> Any:
        if self.config is None and isinstance(state, dict):
            self.history = list(state.get("messages", ()))
        return state


class _RunnerTurns:
    """A tool runner runs only once, so it serves as the pattern of a new one for each turn."""

    def __init__(self, pattern: Any) -> None:
        self.pattern = self.last = pattern

    def take(self, turn: Any = None) -> Any:
        pattern, params = self.pattern, self.pattern._params
        messages = list(self.last._params["messages"])
        message = _user_message(turn) if isinstance(turn, str) else turn
        if message is not None and (self.last is not pattern or messages[-1:] != [message]):
            messages += message if isinstance(message, list) else [message]
        self.last = type(pattern)(
            params={**params, "messages": messages},
            options={key: value for key, value in pattern._options.items() if not key.startswith("_")},
            tools=[*pattern._runnable_tools().values(), *pattern._toolsets_by_family.values()],
            client=pattern._client,
            max_iterations=pattern._max_iterations,
        )
        return self.last.until_done()

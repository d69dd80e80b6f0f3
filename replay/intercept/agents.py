"""Gives every kind of agent one shape: a function that takes a turn. It imports no framework."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from replay.errors import UsageError
from replay.intercept import functions
from replay.intercept.answers import text_of, text_of_stream
from replay.intercept.frameworks import is_a, parts_of
from replay.intercept.listed import Listed
from replay.intercept.listing import Declared, resolve, with_own

__all__ = ["adapt", "adopt_tools", "listing", "text_of", "text_of_stream"]

_METHODS = ("run", "invoke", "chat")


def adapt(agent: Any) -> Callable[[Any], Any]:
    """For one run. The function may return an awaitable or a generator."""
    if _is_pydantic_agent(agent):
        return _PydanticTurns(agent).take
    if _is_openai_agent(agent):
        return _OpenAITurns(agent).take
    if _is_graph(agent):
        return _GraphTurns(agent).take
    if _is_tool_runner(agent):
        return _RunnerTurns(agent).take
    if is_a(agent, "langchain_core.runnables.base", "Runnable"):
        return agent.invoke  # type: ignore[no-any-return]
    if isinstance(agent, type) and any(hasattr(agent, name) for name in _METHODS):
        raise UsageError(
            f"agent is the class {agent.__name__}. Give an object of it, or agent_factory={agent.__name__}."
        )
    methods = (getattr(agent, name, None) for name in _METHODS)
    take: Callable[[Any], Any] | None = agent if callable(agent) else next(filter(callable, methods), None)
    if take is None:
        hint = " Compile the graph first." if hasattr(agent, "compile") else ""
        raise UsageError(
            f"agent is a {type(agent).__name__}, which can't be run. Give a function, a framework's agent, "
            f"or an object with a method named run, invoke or chat.{hint}"
        )
    return take


def listing(agent: Any, tools: Iterable[object]) -> tuple[Listed, ...]:
    """`tools=`, and with them a framework agent's own."""
    return with_own(resolve(tools), tools_of(agent))


def adopt_tools(agent: Any) -> None:
    """Lists in the current run the own tools of an agent that was built inside it."""
    functions.adopt(lambda: listing(agent, ()), unless_named=True)


def tools_of(agent: Any) -> list[object]:
    """A framework agent's own tools, as entries for `tools=`. Empty for any other agent."""
    found: list[object] = []
    if _is_pydantic_agent(agent):
        found = [*agent.toolsets, getattr(agent, "_output_toolset", None)]
    elif _is_openai_agent(agent):
        found = list(_openai_tools(agent, set()))
    elif _is_graph(agent):
        found = list(_graph_tools(_graph(agent)))
    elif _is_tool_runner(agent):
        found = list(agent._runnable_tools().values())
    elif is_a(agent, "langchain_core.runnables.base", "Runnable"):
        found = list(getattr(agent, "tools", None) or ())
    unique = {id(tool): tool for tool in found if isinstance(tool, Declared) or parts_of(tool)}
    return list(unique.values())


def _is_pydantic_agent(agent: object) -> bool:
    return is_a(agent, "pydantic_ai.agent.abstract", "AbstractAgent")


def _is_openai_agent(agent: object) -> bool:
    return is_a(agent, "agents.agent", "Agent")


def _is_tool_runner(agent: object) -> bool:
    return is_a(agent, "anthropic.lib.tools._beta_runner", "BaseToolRunner")


def _graph(agent: Any) -> Any:
    """The graph behind `with_config` and `with_retry`."""
    while is_a(agent, "langchain_core.runnables.base", "RunnableBindingBase"):
        agent = agent.bound
    return agent


def _is_graph(agent: object) -> bool:
    return is_a(_graph(agent), "langgraph.pregel", "Pregel")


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


def _openai_tools(agent: Any, seen: set[int]) -> Iterator[object]:
    if not _is_openai_agent(agent) or id(agent) in seen:
        return
    seen.add(id(agent))
    for tool in agent.tools:
        yield tool
        yield from _openai_tools(getattr(tool, "_agent_instance", None), seen)
    for handoff in agent.handoffs:
        if _is_openai_agent(handoff):
            yield Declared(sys.modules["agents"].Handoff.default_tool_name(handoff), {"effect": "local"})
            yield from _openai_tools(handoff, seen)
        else:
            yield handoff
            reference = getattr(handoff, "_agent_ref", None)
            yield from _openai_tools(reference and reference(), seen)


class _GraphTurns:
    def __init__(self, agent: Any) -> None:
        self.agent = agent
        self.graph = _graph(agent)
        self.history: list[Any] = []
        # Not uuid4, which a replay repeats: each run needs a thread that the checkpointer has not seen.
        self.config = (
            {"configurable": {"thread_id": os.urandom(16).hex()}} if self.graph.checkpointer else None
        )

    def take(self, turn: Any) -> Any:
        if isinstance(turn, str) and "messages" in self.graph.channels:
            message = sys.modules["langchain_core.messages"].HumanMessage(turn)
            turn = {"messages": [*self.history, message]}
        if _needs_async(self.graph):
            return self._take_async(turn)
        return self._keep(self.agent.invoke(turn, self.config))

    async def _take_async(self, turn: Any) -> Any:
        return self._keep(await self.agent.ainvoke(turn, self.config))

    def _keep(self, state: Any) -> Any:
        if self.config is None and isinstance(state, dict):
            self.history = list(state.get("messages", ()))
        return state


def _steps(graph: Any) -> Iterator[Any]:
    for node in graph.nodes.values():
        step = getattr(node, "bound", None)
        yield from _steps(_graph(step)) if _is_graph(step) else [step]


def _graph_tools(graph: Any) -> Iterator[Any]:
    for step in _steps(graph):
        yield from getattr(step, "tools_by_name", {}).values()


def _needs_async(graph: Any) -> bool:
    """Whether a node or a tool has only an async body."""
    if any(getattr(step, "func", True) is None for step in _steps(graph)):
        return True
    return any(getattr(tool, "func", True) is None for tool in _graph_tools(graph))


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

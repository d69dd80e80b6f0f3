"""Recognises frameworks' agent objects, and finds the tools that each holds. It imports no framework."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import FunctionType, MethodType
from typing import Any

from replay.inprocess.adapters.frameworks import Part, is_a, parts_of
from replay.inprocess.tools.locate import name_of

_RUNNABLES = "langchain_core.runnables.base"


def tools_of(agent: Any) -> list[object] | None:
    """As entries for `tools=`. None if it is no framework's agent."""
    found: list[object]
    if is_pydantic_agent(agent):
        found = [*agent.toolsets, getattr(agent, "_output_toolset", None)]
    elif is_openai_agent(agent):
        found = list(_openai_tools(agent, set()))
    elif is_graph(agent):
        found = list(_graph_tools(agent))
    elif is_tool_runner(agent):
        found = list(agent._runnable_tools().values())
    elif is_runnable(agent) and parts_of(agent) is None:
        # A chain that holds no tools may well be a tool itself, as a retriever is.
        if not (found := list(_graph_tools(agent))):
            return None
    else:
        return None
    return list({id(tool): tool for tool in found if parts_of(tool)}.values())


def names_on(agent: Any) -> list[str]:
    """The names in the `tools` attribute of an agent of any framework, or of the object of its method."""
    owner = agent.__self__ if isinstance(agent, MethodType) else agent
    tools = _own(owner, "tools")
    if isinstance(tools, dict):
        return [name for name in tools if isinstance(name, str)]
    found = map(name_of, tools) if isinstance(tools, list | tuple) else ()
    return [name for name in found if name]


def is_pydantic_agent(agent: object) -> bool:
    return is_a(agent, "pydantic_ai.agent.abstract", "AbstractAgent")


def is_openai_agent(agent: object) -> bool:
    return is_a(agent, "agents.agent", "Agent")


def is_tool_runner(agent: object) -> bool:
    return is_a(agent, "anthropic.lib.tools._beta_runner", "BaseToolRunner")


def is_runnable(agent: object) -> bool:
    return is_a(agent, _RUNNABLES, "Runnable")


def is_graph(agent: object) -> bool:
    return is_a(unwrapped(agent), "langgraph.pregel", "Pregel")


def unwrapped(runnable: Any) -> Any:
    """What is behind `with_config`, `with_retry` and `with_fallbacks`."""
    if is_a(runnable, _RUNNABLES, "RunnableBindingBase"):
        return unwrapped(runnable.bound)
    if is_a(runnable, "langchain_core.runnables.fallbacks", "RunnableWithFallbacks"):
        return unwrapped(runnable.runnable)
    return runnable


def needs_async(graph: Any) -> bool:
    """Whether a node, a tool or a middleware has only an async body."""
    steps = list(_steps(graph))
    entries = [_own(step, name) for step in steps for name in ("func", "_wrap_tool_call")]
    # The base class's own method only raises, to say that the async one is to be used.
    return any(map(_is_only_async, (*steps, *_graph_tools(graph)))) or any(
        type(held) is MethodType and held.__qualname__.startswith("AgentMiddleware.wrap_")
        for _, held in _held_by(entries, set())
    )


def _is_only_async(item: Any) -> bool:
    if is_a(item, _RUNNABLES, "RunnableLambda"):
        return "func" not in vars(item)
    return _own(item, "func", True) is None


def _own(thing: Any, name: str, default: Any = None) -> Any:
    """Not `getattr`: LangChain's wrappers run code for a name that they lack, and it can raise anything."""
    return getattr(thing, "__dict__", {}).get(name, default)


def _openai_tools(agent: Any, seen: set[int]) -> Iterator[object]:
    if not is_openai_agent(agent) or id(agent) in seen:
        return
    seen.add(id(agent))
    for tool in agent.tools:
        yield tool
        yield from _openai_tools(getattr(tool, "_agent_instance", None), seen)
    for handoff in agent.handoffs:
        if is_openai_agent(handoff):
            yield Part(sys.modules["agents"].Handoff.default_tool_name(handoff), ())
            yield from _openai_tools(handoff, seen)
        else:
            yield handoff
            reference = getattr(handoff, "_agent_ref", None)
            yield from _openai_tools(reference and reference(), seen)


def _steps(runnable: Any) -> Iterator[Any]:
    """A graph's nodes, through subgraphs, chains and wrappers."""
    inner = unwrapped(runnable)
    if is_graph(inner):
        # `subgraphs` are also those that a node's function calls.
        children = [child for node in inner.nodes.values() for child in (node.bound, *node.subgraphs)]
    elif is_a(inner, _RUNNABLES, "RunnableSequence"):
        children = inner.steps
    else:
        children = []
        yield inner
    for child in (*children, *_own(runnable, "fallbacks", ())):
        yield from _steps(child)


def _graph_tools(graph: Any) -> Iterator[Any]:
    for step in _steps(graph):
        if is_a(step, "langgraph.prebuilt.tool_node", "ToolNode"):
            yield from step.tools_by_name.values()
        elif type(tools := _own(step, "tools")) in (list, tuple):
            yield from tools
        else:
            # The tools that `create_agent` makes of a `response_format`.
            held = dict(_held_by([_own(step, "func")], set()))
            yield from (Part(name, ()) for name in held.get("structured_output_tools", ()))


def _held_by(things: Iterable[object], seen: set[int]) -> Iterator[tuple[str, Any]]:
    """The variables in LangChain's closures, which is where `create_agent` keeps what it was given."""
    for thing in things:
        if type(thing) is not FunctionType or id(thing) in seen:
            continue
        seen.add(id(thing))
        if not str(thing.__globals__.get("__name__")).startswith(("langchain.agents.", "langsmith.")):
            continue
        for name, cell in zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True):
            with suppress(ValueError):  # An empty cell.
                yield name, (held := cell.cell_contents)
                yield from _held_by([held], seen)

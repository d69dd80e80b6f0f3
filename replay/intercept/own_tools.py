"""Recognises frameworks' agent objects, and finds the tools that each holds. It imports no framework."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType
from typing import Any

from replay.intercept.frameworks import Part, is_a, parts_of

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
    elif is_runnable(agent) and _own(agent, "tools") and parts_of(agent) is None:
        found = list(agent.tools)
    else:
        return None
    return list({id(tool): tool for tool in found if parts_of(tool)}.values())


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
    """Whether a node or a tool has only an async body."""
    return any(_is_only_async(item) for item in (*_steps(graph), *_graph_tools(graph)))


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
        children = [node.bound for node in inner.nodes.values()]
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
        else:
            yield from (Part(name, ()) for name in _output_tools(_own(step, "func"), set()))


def _output_tools(node: object, seen: set[int]) -> Iterator[str]:
    """The tools that `create_agent` makes of a `response_format`. Only its node's closure holds them."""
    if type(node) is not FunctionType or node.__module__ != "langchain.agents.factory" or id(node) in seen:
        return
    seen.add(id(node))
    for name, cell in zip(node.__code__.co_freevars, node.__closure__ or (), strict=True):
        with suppress(ValueError):  # An empty cell.
            held = cell.cell_contents
            yield from held if name == "structured_output_tools" else _output_tools(held, seen)

"""LangChain's runnables and tools, LangGraph's graphs, and LangSmith's uploads."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any

from replay.errors import UsageError
from replay.faults.shapes import Opened, through
from replay.faults.targets import Unfit
from replay.inprocess.adapters.adapter import (
    Adapter,
    Contexts,
    FrameworkTool,
    Habits,
    Output,
    Piece,
    TakeTurn,
    field_of,
    is_a,
    members,
)
from replay.inprocess.network.forwarding import owning_run
from replay.inprocess.patcher import Group, Patches

_RUNNABLES = "langchain_core.runnables.base"
_STATE_ONLY = ("langchain.agents.middleware.todo", "langchain.agents.middleware.tool_search")
"""LangChain's own tools that touch nothing but the graph's state."""


def _stop_uploads(utils: ModuleType, patches: Patches) -> None:
    """An upload of a run's traces is not the agent's doing, and not repeatable."""
    original = utils.tracing_is_enabled

    def tracing_is_enabled(*args: Any, **kwargs: Any) -> Any:
        enabled = original(*args, **kwargs)
        # "local" builds the tree of runs and uploads nothing.
        return enabled if enabled == "local" or owning_run() is None else False

    patches.set(utils, "tracing_is_enabled", tracing_is_enabled)


class LangChain(Adapter):
    habits = Habits(
        own_readings=(
            "langchain",
            "langchain_core",
            "langchain_anthropic",
            "langchain_openai",
            "langgraph",
            "langsmith",
        )
    )
    contexts = Contexts(
        packages=("langchain", "langchain_core", "langgraph"),
        classes=(
            *("BaseCallbackManager", "BaseRunManager", "BaseStore", "RunnableConfig", "Runtime"),
            *("InjectedToolArg", "ToolRuntime", "_DirectlyInjectedToolArg"),
        ),
        words=(
            *("InjectedState", "InjectedStore", "InjectedToolArg", "InjectedToolCallId"),
            *("RunnableConfig", "ToolRuntime", "CallbackManager", "AsyncCallbackManager"),
            *("BaseCallbackManager", "CallbackManagerForToolRun", "AsyncCallbackManagerForToolRun"),
        ),
        nested=("Runtime", "ToolRuntime"),
    )
    assistant_roles = ("ai", "AIMessageChunk")
    tool_methods = ("run", "arun", "get_tools")
    hooks = (Group("langsmith.utils", _stop_uploads),)

    def converse(self, agent: Any) -> TakeTurn | None:
        if _is_graph(agent):
            return _Conversation(agent).take
        if not is_a(agent, _RUNNABLES, "Runnable"):
            return None
        take: TakeTurn = agent.ainvoke if _needs_async(agent) else agent.invoke
        return take

    def own_tools(self, agent: Any) -> Iterable[object] | None:
        if _is_graph(agent):
            return _graph_tools(agent)
        if is_a(agent, _RUNNABLES, "Runnable") and self.read_tools(agent) is None:
            # A chain that holds no tools may well be a tool itself, as a retriever is.
            return list(_graph_tools(agent)) or None
        return None

    def result_in(self, thing: Any) -> Any:
        if is_a(thing, "langgraph.types", "GraphOutput"):
            return field_of(thing, "value")
        if _is_graph_part(thing):
            return field_of(thing, "data")
        structured = field_of(thing, "structured_response")
        return None if structured is None else Output(structured)

    def chunk_in(self, item: Any) -> Any:
        if _is_graph_part(item):
            return field_of(item, "data")
        if field_of(item, "event") == "on_chat_model_stream":
            return field_of(field_of(item, "data"), "chunk")
        return Piece(item, field_of(item, "id")) if field_of(item, "type") == "AIMessageChunk" else None

    def is_nested_context(self, value: Any) -> bool:
        is_config = type(value) is dict and "configurable" in value and "callbacks" in value
        return is_config or super().is_nested_context(value)

    def data_in(self, result: Any) -> Opened | None:
        if type(result).__module__.startswith("langgraph."):
            raise Unfit("its result steers the graph, and is no data")
        return (
            through(result, "content")
            if is_a(result, "langchain_core.messages.tool", "ToolMessage")
            else None
        )

    def read_tools(self, thing: Any) -> list[FrameworkTool] | None:
        if is_a(thing, "langchain_core.tools.base", "BaseTool"):
            return _read_tool(thing)
        if is_a(thing, "langchain_core.tools.base", "BaseToolkit"):
            return members(self, thing.get_tools())
        if is_a(thing, "langgraph.prebuilt.tool_node", "ToolNode"):
            return members(self, thing.tools_by_name.values())
        return None


def _read_tool(tool: Any) -> list[FrameworkTool]:
    # LangChain's own `_run` and `_arun` only pass the call on to `func` and `coroutine`.
    own = [m for m in (tool._run, tool._arun) if not m.__module__.startswith("langchain_core.tools.")]
    bodies = own or [body for body in (getattr(tool, "func", None), getattr(tool, "coroutine", None)) if body]
    if not bodies:
        raise UsageError(
            f"The LangChain tool {tool.name!r} has no function. List the function that it calls."
        )
    module = getattr(bodies[0], "__module__", None) or ""
    if module.startswith(("langchain.mcp.", "langchain_mcp_adapters")):
        return []
    if module in _STATE_ONLY:
        return [FrameworkTool(tool.name, ())]
    return [FrameworkTool(tool.name, tuple(bodies), contexts=("callbacks", "run_manager"))]


# Running a graph


class _Conversation:
    def __init__(self, agent: Any) -> None:
        self.agent = agent
        self.graph = _unwrapped(agent)
        self.history: list[Any] = []
        thread = run.conversation_id if (run := owning_run()) else os.urandom(16).hex()
        self.config = {"configurable": {"thread_id": thread}} if self.graph.checkpointer else None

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


def _is_graph_part(item: object) -> bool:
    """An item of LangGraph's stream in its version 2."""
    return isinstance(item, dict) and {"type", "ns", "data"} <= item.keys()


def _needs_async(graph: Any) -> bool:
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


# Looking into a graph


def _is_graph(agent: object) -> bool:
    return is_a(_unwrapped(agent), "langgraph.pregel", "Pregel")


def _unwrapped(runnable: Any) -> Any:
    """What is behind `with_config`, `with_retry` and `with_fallbacks`."""
    if is_a(runnable, _RUNNABLES, "RunnableBindingBase"):
        return _unwrapped(runnable.bound)
    if is_a(runnable, "langchain_core.runnables.fallbacks", "RunnableWithFallbacks"):
        return _unwrapped(runnable.runnable)
    return runnable


def _own(thing: Any, name: str, default: Any = None) -> Any:
    """Not `getattr`: LangChain's wrappers run code for a name that they lack, and it can raise anything."""
    return getattr(thing, "__dict__", {}).get(name, default)


def _steps(runnable: Any) -> Iterator[Any]:
    """A graph's nodes, through subgraphs, chains and wrappers."""
    inner = _unwrapped(runnable)
    if _is_graph(inner):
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
            yield from (FrameworkTool(name, ()) for name in held.get("structured_output_tools", ()))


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

"""Strands' agents, graphs and swarms, and their tools."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from replay.faults.shapes import Opened, through
from replay.inprocess.adapters import holdings
from replay.inprocess.adapters.adapter import (
    Adapter,
    Contexts,
    FrameworkTool,
    Output,
    TakeTurn,
    as_first_seen,
    is_a,
)


class Strands(Adapter):
    contexts = Contexts(packages=("strands",), classes=("ToolContext", "Agent"))
    tool_methods = ("stream",)

    def converse(self, agent: Any) -> TakeTurn | None:
        if not (team := _members(agent)):
            return None
        # An agent keeps its conversation, and each run must start from the same one.
        for member in team:
            member.load_snapshot(as_first_seen(member, partial(member.take_snapshot, preset="session")))
        take: TakeTurn = agent.invoke_async
        return take

    def own_tools(self, agent: Any) -> Iterable[object] | None:
        if not (team := _members(agent)):
            return None
        outputs = filter(None, (getattr(member, "_default_structured_output_model", None) for member in team))
        tools = (tool for member in team for tool in member.tool_registry.registry.values())
        return [*tools, *(FrameworkTool(output.__name__, ()) for output in outputs)]

    def result_in(self, thing: Any) -> Any:
        if is_a(thing, "strands.agent.agent_result", "AgentResult"):
            return Output(thing.structured_output) if thing.structured_output else thing.message
        if is_a(thing, "strands.multiagent.base", "MultiAgentResult"):
            order = getattr(thing, "execution_order", None) or getattr(thing, "node_history", None)
            last = thing.results.get(order[-1].node_id) if order else None
            return last and last.result
        return None

    def data_in(self, result: Any) -> Opened | None:
        blocks = result.get("content") if type(result) is dict and "status" in result else None
        if type(blocks) is not list or not blocks or type(blocks[0]) is not dict:
            return None
        return through(result, "content", 0, *blocks[0]) if [*blocks[0]] in (["text"], ["json"]) else None

    def read_tools(self, thing: Any) -> list[FrameworkTool] | None:
        if not is_a(thing, "strands.types.tools", "AgentTool"):
            return None
        name, function = thing.tool_name, getattr(thing, "_tool_func", None)
        if is_a(thing, "strands.tools.mcp.mcp_agent_tool", "MCPAgentTool"):
            return []
        is_handoff = str(getattr(function, "__module__", "")).startswith("strands.multiagent.")
        if is_handoff or is_a(thing, "strands.agent._agent_as_tool", "_AgentAsTool"):
            return [FrameworkTool(name, ())]
        if is_a(thing, "strands.tools.decorator", "DecoratedFunctionTool"):
            return [FrameworkTool(name, (function,))]
        return [FrameworkTool(name, (function or thing.stream,), unpack=_input)]


def _members(agent: object) -> list[Any]:
    if not (_is_agent(agent) or is_a(agent, "strands.multiagent.base", "MultiAgentBase")):
        return []
    return list(filter(_is_agent, holdings.parts_of(agent)))


def _is_agent(agent: object) -> bool:
    return is_a(agent, "strands.agent.agent", "Agent")


def _input(arguments: dict[str, Any]) -> Any:
    """A tool that is a module or a class is given the model's whole request, before the agent's state."""
    return next(iter(arguments.values()))["input"]

"""pydantic-ai's agents, tools and toolsets."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from replay.faults.shapes import Opened, through
from replay.inprocess.adapters.adapter import (
    Adapter,
    Contexts,
    FrameworkTool,
    Habits,
    Output,
    TakeTurn,
    field_of,
    is_a,
    members,
)


class PydanticAI(Adapter):
    habits = Habits(own_readings=("pydantic_ai", "pydantic_graph"))
    contexts = Contexts(
        packages=("pydantic_ai",), classes=("RunContext",), words=("RunContext",), nested=("RunContext",)
    )
    tool_methods = ("prepare_tool_def", "get_tools")

    def converse(self, agent: Any) -> TakeTurn | None:
        return _Conversation(agent).take if _is_agent(agent) else None

    def own_tools(self, agent: Any) -> Iterable[object] | None:
        return [*agent.toolsets, getattr(agent, "_output_toolset", None)] if _is_agent(agent) else None

    def result_in(self, thing: Any) -> Any:
        return Output(field_of(thing, "output")) if is_a(thing, "pydantic_ai.run", "AgentRunResult") else None

    def data_in(self, result: Any) -> Opened | None:
        return through(result, "return_value") if is_a(result, "pydantic_ai.messages", "ToolReturn") else None

    def read_tools(self, thing: Any) -> list[FrameworkTool] | None:
        if is_a(thing, "pydantic_ai.tools", "Tool"):
            return [FrameworkTool(thing.name, (thing.function,), takes_context=thing.takes_ctx)]
        if is_a(thing, "pydantic_ai.toolsets.abstract", "AbstractToolset"):
            return self._read_toolset(thing)
        return None

    def _read_toolset(self, toolset: Any) -> list[FrameworkTool]:
        if is_a(toolset, "pydantic_ai.toolsets.function", "FunctionToolset"):
            return members(self, toolset.tools.values())
        if is_a(toolset, "pydantic_ai.toolsets.combined", "CombinedToolset"):
            return members(self, toolset.toolsets)
        if is_a(toolset, "pydantic_ai._output", "OutputToolset"):
            return [FrameworkTool(name, ()) for name in toolset.processors]
        if not is_a(toolset, "pydantic_ai.toolsets.wrapper", "WrapperToolset"):
            return []
        tools = members(self, [toolset.wrapped])
        if is_a(toolset, "pydantic_ai.toolsets.prefixed", "PrefixedToolset"):
            return [replace(tool, name=f"{toolset.prefix}_{tool.name}") for tool in tools]
        if is_a(toolset, "pydantic_ai.toolsets.renamed", "RenamedToolset"):
            names = {old: new for new, old in toolset.name_map.items()}
            return [replace(tool, name=names.get(tool.name, tool.name)) for tool in tools]
        return tools


def _is_agent(agent: object) -> bool:
    return is_a(agent, "pydantic_ai.agent.abstract", "AbstractAgent")


class _Conversation:
    def __init__(self, agent: Any) -> None:
        self.agent = agent
        self.history: Any = None

    async def take(self, turn: Any) -> Any:
        result = await self.agent.run(turn, message_history=self.history)
        self.history = result.all_messages()
        return result

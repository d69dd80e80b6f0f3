"""The OpenAI Agents SDK's agents, tools and handoffs."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, is_dataclass
from types import ModuleType
from typing import Any

from replay.faults.shapes import Opened, through
from replay.inprocess.adapters.adapter import (
    Adapter,
    Contexts,
    FrameworkTool,
    Habits,
    Output,
    TakeTurn,
    after,
    field_of,
    is_a,
    user_message,
)
from replay.inprocess.network.forwarding import owning_run
from replay.inprocess.patcher import Group, Patches

_HOSTED = (
    "CodeInterpreterTool",
    "FileSearchTool",
    "HostedMCPTool",
    "ImageGenerationTool",
    "ProgrammaticToolCallingTool",
    "ToolSearchTool",
    "WebSearchTool",
)


def _stop_uploads(module: ModuleType, patches: Patches) -> None:
    """An upload of a run's traces is not the agent's doing, and not repeatable."""
    processor = module.BatchTraceProcessor

    def unless_uploaded(original: Any) -> Any:
        def queue(self: Any, item: Any) -> None:
            # An exporter of the user's own still gets everything.
            if owning_run() is None or not isinstance(self._exporter, module.BackendSpanExporter):
                original(self, item)

        return queue

    for name in ("on_trace_start", "on_span_end"):
        patches.set(processor, name, unless_uploaded(getattr(processor, name)))


class OpenAIAgents(Adapter):
    habits = Habits(own_readings=("agents",))
    contexts = Contexts(
        packages=("agents",),
        # The second row is not the SDK's. A user's own package may be named `agents` too, and stored
        # cassettes lack the arguments of its classes with these names.
        classes=(
            *("RunContextWrapper", "ToolContext"),
            *("BaseStore", "Context", "RunContext", "Runtime", "ToolRuntime"),
        ),
        words=("RunContextWrapper", "ToolContext"),
        nested=("RunContextWrapper",),
    )
    hooks = (Group("agents.tracing.processors", _stop_uploads),)

    def converse(self, agent: Any) -> TakeTurn | None:
        return _Conversation(agent).take if _is_agent(agent) else None

    def own_tools(self, agent: Any) -> Iterable[object] | None:
        return _reachable_tools(agent, set()) if _is_agent(agent) else None

    def result_in(self, thing: Any) -> Any:
        return (
            Output(field_of(thing, "final_output")) if is_a(thing, "agents.result", "RunResultBase") else None
        )

    def chunk_in(self, item: Any) -> Any:
        return field_of(item, "data") if field_of(item, "type") == "raw_response_event" else None

    def data_in(self, result: Any) -> Opened | None:
        return through(result, "text") if is_a(result, "agents.tool", "ToolOutputText") else None

    def read_tools(self, thing: Any) -> list[FrameworkTool] | None:
        if is_a(thing, "agents.tool", "FunctionTool"):
            return _read_function_tool(thing)
        if is_a(thing, "agents.tool", "ShellTool", "LocalShellTool"):
            # A shell with no executor runs at the provider.
            return (
                [FrameworkTool(thing.name, (thing.executor,), packed=True, unpack=_command)]
                if thing.executor
                else []
            )
        if is_a(thing, "agents.tool", "ApplyPatchTool"):
            edits = (thing.editor.create_file, thing.editor.update_file, thing.editor.delete_file)
            return [FrameworkTool(thing.name, edits, packed=True, unpack=lambda given: _filled(_last(given)))]
        if is_a(thing, "agents.tool", "CustomTool"):
            return [
                FrameworkTool(
                    thing.name,
                    (thing.on_invoke_tool,),
                    packed=True,
                    unpack=lambda given: {"input": _last(given)},
                )
            ]
        if is_a(thing, "agents.handoffs", "Handoff"):
            return [FrameworkTool(thing.tool_name, ())]
        if is_a(thing, "agents.mcp.server", "MCPServer") or is_a(thing, "agents.tool", *_HOSTED):
            return []
        return None

    def announcing_copy(self, tool: Any, announce: Callable[[], None]) -> Any | None:
        if not is_a(tool, "agents.tool", "FunctionTool"):
            return None
        # `on_invoke_tool` carries markers that the SDK reads, so it stays as it is.
        enabled = tool.is_enabled
        twin = copy.copy(tool)
        twin.is_enabled = after(announce, enabled if callable(enabled) else lambda *_: enabled)
        return twin


def _is_agent(agent: object) -> bool:
    return is_a(agent, "agents.agent", "Agent")


class _Conversation:
    def __init__(self, agent: Any) -> None:
        self.agent = agent
        self.history: list[Any] = []

    async def take(self, turn: Any) -> Any:
        if self.history and isinstance(turn, str | list):
            turn = self.history + ([user_message(turn)] if isinstance(turn, str) else turn)
        result = await sys.modules["agents"].Runner.run(self.agent, turn)
        self.agent, self.history = result.last_agent, result.to_input_list()
        return result


def _reachable_tools(agent: Any, seen: set[int]) -> Iterator[object]:
    if not _is_agent(agent) or id(agent) in seen:
        return
    seen.add(id(agent))
    for tool in agent.tools:
        yield tool
        yield from _reachable_tools(getattr(tool, "_agent_instance", None), seen)
    for handoff in agent.handoffs:
        if _is_agent(handoff):
            yield FrameworkTool(sys.modules["agents"].Handoff.default_tool_name(handoff), ())
            yield from _reachable_tools(handoff, seen)
        else:
            yield handoff
            reference = getattr(handoff, "_agent_ref", None)
            yield from _reachable_tools(reference and reference(), seen)


def _read_function_tool(tool: Any) -> list[FrameworkTool]:
    if getattr(tool, "_mcp_tool_binding", None) is not None:
        return []
    local = getattr(tool, "_is_agent_tool", False)
    function = getattr(tool, "__wrapped__", None)
    if function is not None:
        return [FrameworkTool(tool.name, (function,), local=local)]
    invoke = getattr(tool.on_invoke_tool, "_invoke_tool_impl", tool.on_invoke_tool)
    return [FrameworkTool(tool.name, (invoke,), takes_context=True, packed=True, local=local)]


def _last(arguments: dict[str, Any]) -> Any:
    return [*arguments.values()][-1]


def _command(arguments: dict[str, Any]) -> dict[str, Any]:
    return _filled(_last(arguments).data.action)


def _filled(record: Any) -> dict[str, Any]:
    names = [item.name for item in fields(record)] if is_dataclass(record) else vars(record)
    given = {name: getattr(record, name) for name in names if name not in ("ctx_wrapper", "call_id")}
    return {name: value for name, value in given.items() if value is not None}

"""Finds the user's own functions inside frameworks' tool objects. It imports no framework.

The function is what gets intercepted, so the framework's validation and error handling run for real.
"""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

from replay.errors import UsageError
from replay.inprocess.tools.locate import options_on


@dataclass(frozen=True, slots=True)
class Part:
    """One tool of a framework's object."""

    name: str
    bodies: tuple[Any, ...]
    """Empty for a tool that the framework answers itself, such as a handoff."""
    contexts: tuple[str, ...] = ()
    takes_context: bool = False
    """The first parameter is the framework's context, whatever its annotation says."""
    packed: bool = False
    local: bool = False
    """It is more of the agent, such as a subagent, so its body runs in every mode."""
    options: Mapping[str, Any] = field(default_factory=dict)
    unpack: Callable[[Any], Mapping[str, Any]] | None = None


def is_a(thing: object, module: str, *names: str) -> bool:
    """`isinstance`, for classes whose module may never have been imported."""
    namespace = getattr(sys.modules.get(module), "__dict__", {})
    return any(isinstance(cls := namespace.get(name), type) and cls in type(thing).__mro__ for name in names)


_ANTHROPIC = "anthropic.lib.tools._beta_functions"


def parts_of(thing: Any) -> list[Part] | None:
    """None if it is no framework's. Empty if nothing needs listing: hosted tools and MCP servers."""
    if isinstance(thing, Part):
        return [thing]
    if is_a(thing, _ANTHROPIC, "BaseFunctionTool"):
        from_mcp = getattr(thing.func, "__module__", "") == "anthropic.lib.tools.mcp"
        return [] if from_mcp else [Part(thing.name, (thing.func,))]
    if is_a(thing, _ANTHROPIC, "BetaBuiltinFunctionTool", "BetaAsyncBuiltinFunctionTool"):
        return [Part(thing.name, (thing.call,), packed=True)]
    if is_a(thing, "langchain_core.tools.base", "BaseTool"):
        return _langchain_tool(thing)
    if is_a(thing, "langchain_core.tools.base", "BaseToolkit"):
        return _all(thing.get_tools())
    if is_a(thing, "langgraph.prebuilt.tool_node", "ToolNode"):
        return _all(thing.tools_by_name.values())
    if is_a(thing, "pydantic_ai.tools", "Tool"):
        return [Part(thing.name, (thing.function,), takes_context=thing.takes_ctx)]
    if is_a(thing, "pydantic_ai.toolsets.abstract", "AbstractToolset"):
        return _pydantic_toolset(thing)
    if is_a(thing, "agents.tool", "FunctionTool"):
        return _agents_tool(thing)
    if is_a(thing, "agents.tool", "ShellTool", "LocalShellTool"):
        # A shell with no executor runs at the provider.
        return [Part(thing.name, (thing.executor,), packed=True, unpack=_command)] if thing.executor else []
    if is_a(thing, "agents.tool", "ApplyPatchTool"):
        edits = (thing.editor.create_file, thing.editor.update_file, thing.editor.delete_file)
        return [Part(thing.name, edits, packed=True, unpack=_filled)]
    if is_a(thing, "agents.tool", "CustomTool"):
        return [Part(thing.name, (thing.on_invoke_tool,), packed=True, unpack=lambda text: {"input": text})]
    if is_a(thing, "agents.handoffs", "Handoff"):
        return [Part(thing.tool_name, ())]
    if is_a(thing, "agents.mcp.server", "MCPServer") or is_a(thing, "agents.tool", *_HOSTED):
        return []
    return None


_STATE_ONLY = ("langchain.agents.middleware.todo", "langchain.agents.middleware.tool_search")
"""LangChain's own tools that touch nothing but the graph's state."""

_HOSTED = (
    "CodeInterpreterTool",
    "FileSearchTool",
    "HostedMCPTool",
    "ImageGenerationTool",
    "ProgrammaticToolCallingTool",
    "ToolSearchTool",
    "WebSearchTool",
)


def _command(request: Any) -> dict[str, Any]:
    return _filled(request.data.action)


def _filled(record: Any) -> dict[str, Any]:
    names = [item.name for item in fields(record)] if is_dataclass(record) else vars(record)
    given = {name: getattr(record, name) for name in names if name not in ("ctx_wrapper", "call_id")}
    return {name: value for name, value in given.items() if value is not None}


def _all(tools: Iterable[object]) -> list[Part]:
    return [
        replace(part, options={**part.options, **options_on(tool)})
        for tool in tools
        for part in parts_of(tool) or ()
    ]


def _langchain_tool(tool: Any) -> list[Part]:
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
        return [Part(tool.name, ())]
    return [Part(tool.name, tuple(bodies), contexts=("callbacks", "run_manager"))]


def _pydantic_toolset(toolset: Any) -> list[Part]:
    if is_a(toolset, "pydantic_ai.toolsets.function", "FunctionToolset"):
        return _all(toolset.tools.values())
    if is_a(toolset, "pydantic_ai.toolsets.combined", "CombinedToolset"):
        return _all(toolset.toolsets)
    if is_a(toolset, "pydantic_ai._output", "OutputToolset"):
        return [Part(name, ()) for name in toolset.processors]
    if not is_a(toolset, "pydantic_ai.toolsets.wrapper", "WrapperToolset"):
        return []
    parts = _all([toolset.wrapped])
    if is_a(toolset, "pydantic_ai.toolsets.prefixed", "PrefixedToolset"):
        return [replace(part, name=f"{toolset.prefix}_{part.name}") for part in parts]
    if is_a(toolset, "pydantic_ai.toolsets.renamed", "RenamedToolset"):
        names = {old: new for new, old in toolset.name_map.items()}
        return [replace(part, name=names.get(part.name, part.name)) for part in parts]
    return parts


def _agents_tool(tool: Any) -> list[Part]:
    if getattr(tool, "_mcp_tool_binding", None) is not None:
        return []
    local = getattr(tool, "_is_agent_tool", False)
    function = getattr(tool, "__wrapped__", None)
    if function is not None:
        return [Part(tool.name, (function,), local=local)]
    invoke = getattr(tool.on_invoke_tool, "_invoke_tool_impl", tool.on_invoke_tool)
    return [Part(tool.name, (invoke,), takes_context=True, packed=True, local=local)]


def announcing_copy(tool: Any, announce: Callable[[], None]) -> Any | None:
    """A copy that its framework takes as it would the tool, and that calls `announce` before it is used."""
    if is_a(tool, "agents.tool", "FunctionTool"):
        # `on_invoke_tool` carries markers that the SDK reads, so it stays as it is.
        enabled = tool.is_enabled
        twin = copy.copy(tool)
        twin.is_enabled = _after(announce, enabled if callable(enabled) else lambda *_: enabled)
        return twin
    methods = [
        name for name in ("call", "run", "arun", "prepare_tool_def", "get_tools") if hasattr(tool, name)
    ]
    if not methods or not hasattr(tool, "__dict__"):
        return None
    twin = copy.copy(tool)
    for name in methods:
        vars(twin)[name] = _after(announce, getattr(twin, name))
    return twin


def _after(first: Callable[[], None], function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def both(*args: Any, **kwargs: Any) -> Any:
        first()
        return function(*args, **kwargs)

    return both

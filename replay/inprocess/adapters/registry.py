"""The adapters, asked as one: the first that knows an object answers for it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from replay.faults import shapes
from replay.inprocess import patcher
from replay.inprocess.adapters.adapter import Adapter, FrameworkTool, TakeTurn
from replay.inprocess.adapters.anthropic import Anthropic
from replay.inprocess.adapters.botocore import Botocore
from replay.inprocess.adapters.crewai import CrewAI
from replay.inprocess.adapters.dspy import DSPy
from replay.inprocess.adapters.google_adk import GoogleADK
from replay.inprocess.adapters.google_genai import GoogleGenAI
from replay.inprocess.adapters.langchain import LangChain
from replay.inprocess.adapters.litellm import LiteLLM
from replay.inprocess.adapters.llama_index import LlamaIndex
from replay.inprocess.adapters.mcp import MCP
from replay.inprocess.adapters.openai import OpenAI
from replay.inprocess.adapters.openai_agents import OpenAIAgents
from replay.inprocess.adapters.pydantic_ai import PydanticAI
from replay.inprocess.adapters.smolagents import Smolagents
from replay.inprocess.adapters.strands import Strands
from replay.inprocess.adapters.utilities import Utilities
from replay.inprocess.world.libraries import declare
from replay.values import libraries

T = TypeVar("T")

ADAPTERS: list[Adapter] = []


def register(*adapters: Adapter) -> None:
    for adapter in adapters:
        ADAPTERS.append(adapter)
        patcher.register(*adapter.hooks)
        declare(adapter.habits)


register(Anthropic(), PydanticAI(), OpenAIAgents(), LangChain(), MCP(), OpenAI(), Botocore(), GoogleGenAI())
register(CrewAI(), Smolagents(), LlamaIndex(), Strands(), GoogleADK(), DSPy(), LiteLLM(), Utilities())


def put_first(adapter: Adapter) -> None:
    """Someone else's is asked before ours. It replaces its earlier self, since a module can load twice."""
    name = type(adapter).__module__, type(adapter).__qualname__
    others = [item for item in ADAPTERS if (type(item).__module__, type(item).__qualname__) != name]
    if len(others) == len(ADAPTERS):
        patcher.register(*adapter.hooks)
    declare(adapter.habits)
    ADAPTERS[:] = [adapter, *others]


def _first(ask: Callable[[Adapter], T | None]) -> T | None:
    for adapter in ADAPTERS:
        if (answer := ask(adapter)) is not None:
            return answer
    return None


def converse(agent: object) -> TakeTurn | None:
    return _first(lambda adapter: adapter.converse(agent))


def own_tools(agent: object) -> list[object] | None:
    """As entries for `tools=`, each once. None if it is no framework's agent."""
    found = _first(lambda adapter: adapter.own_tools(agent))
    return None if found is None else list({id(tool): tool for tool in found if read_tools(tool)}.values())


def result_in(thing: object) -> object | None:
    return _first(lambda adapter: adapter.result_in(thing))


def chunk_in(item: object) -> object | None:
    return _first(lambda adapter: adapter.chunk_in(item))


def is_assistant(role: str) -> bool:
    return role == "assistant" or any(role in adapter.assistant_roles for adapter in ADAPTERS)


def read_tools(thing: object) -> list[FrameworkTool] | None:
    """None if it is no framework's."""
    return [thing] if isinstance(thing, FrameworkTool) else _first(lambda adapter: adapter.read_tools(thing))


def announcing_copy(tool: object, announce: Callable[[], None]) -> Any | None:
    owner = next((adapter for adapter in ADAPTERS if adapter.read_tools(tool) is not None), None)
    return owner.announcing_copy(tool, announce) if owner else None


def is_context_class(cls: type) -> bool:
    return any(
        base.__name__ in adapter.contexts.classes
        and base.__module__.partition(".")[0] in adapter.contexts.packages
        for base in cls.__mro__
        for adapter in ADAPTERS
    )


def has_context_word(words: Iterable[str]) -> bool:
    return any(word in adapter.contexts.words for word in words for adapter in ADAPTERS)


# The packages under this one know no framework, and are told here whom to ask.
libraries.context_tests.append(lambda value: any(adapter.is_nested_context(value) for adapter in ADAPTERS))
shapes.openers.append(lambda result: _first(lambda adapter: adapter.data_in(result)))

"""What the lint looks at, gathered from a list of tools or from recorded runs."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from replay.calls import ToolInfo, ToolResult, ToolSpec
from replay.calls.results import as_json
from replay.errors import UsageError
from replay.trace import Trace
from replay.trace.events import ToolCall
from replay.trace.lines import shortened
from replay.trace.traffic import AskedUse, find_results

_SCHEMA_KEYS = ("input_schema", "inputSchema", "parameters")
_SHAPE = 'Give a list such as [{"name": "search", "description": "...", "input_schema": {...}}].'


class Told(NamedTuple):
    """A tool's result as the model got it, after whatever the agent's code added."""

    tool: str
    result: ToolResult


class Remark(NamedTuple):
    """What a rule has against a tool."""

    tool: str
    message: str
    quote: str = ""
    """The user's own text, kept apart so that it is redacted before it is cut."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Subject:
    """One file or scenario."""

    name: str
    offers: tuple[tuple[ToolSpec, ...], ...] = ()
    """Each set of tools that was offered in one request."""
    prompts: tuple[str, ...] = ()
    told: tuple[Told, ...] = ()
    used: frozenset[str] | None = None
    """The tools that were asked for. None if there is no run to tell."""
    approved: frozenset[str] = frozenset()
    """The tools that followed an approval."""
    listed: tuple[ToolInfo, ...] | None = None
    """None if it is not a scenario."""
    scrub: Callable[[str], str] = str

    def __post_init__(self) -> None:
        """macOS may spell Korean letter by letter, and the rules know only whole syllables."""
        offers = tuple(
            tuple(
                replace(tool, description=_whole(tool.description), schema=_whole(tool.schema))
                for tool in offer
            )
            for offer in self.offers
        )
        told = tuple(Told(tool, replace(result, text=_whole(result.text))) for tool, result in self.told)
        vars(self).update(offers=offers, told=told, prompts=tuple(map(_whole, self.prompts)))

    @property
    def tools(self) -> list[ToolSpec]:
        return list({as_json(tool): tool for offer in self.offers for tool in offer}.values())

    @property
    def empty(self) -> bool:
        return not (any(self.offers) or self.told or self.listed)


def _whole(value: Any, depth: int = 20) -> Any:
    if isinstance(value, dict) and depth:
        return {key: _whole(item, depth - 1) for key, item in value.items()}
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


def from_tools(data: object, name: str) -> Subject:
    """From parsed JSON in Anthropic's, OpenAI's or MCP's spelling: a list, or an object with `tools`."""
    prompts: list[str] = []
    if isinstance(data, dict):
        prompts = list(_prompts(data))
        holder = data["result"] if isinstance(data.get("result"), dict) else data
        single = "name" in data or "function" in data
        data = holder.get("tools", holder.get("functions", [data] if single else None))
    if not isinstance(data, list):
        raise UsageError(f"{name} holds no list of tools. {_SHAPE}")
    tools = [_tool(item, f"{name}: item {place}") for place, item in enumerate(data, 1)]
    return Subject(name=name, offers=(tuple(filter(None, tools)),), prompts=tuple(prompts))


def from_traces(traces: Sequence[Trace], name: str, listed: Iterable[ToolInfo] | None = None) -> Subject:
    """From a cassette's clean run and its branches. `listed` is a scenario's tools and approvals."""
    offers: dict[object, tuple[ToolSpec, ...]] = {}
    prompts: dict[str, None] = {}
    used: set[str] = set()
    for trace in traces:
        used.update(call.name for call in trace.get_all_tool_calls())
        for call in trace.model_calls:
            request = call.request
            offers.setdefault(as_json(request.tools), request.tools)
            prompts[request.system] = None
            prompts |= {message.text: None for message in request.messages if message.role == "system"}
            used.update(use.name for use in call.tool_calls)
    return Subject(
        name=name,
        offers=tuple(offers.values()),
        prompts=tuple(filter(None, prompts)),
        told=tuple(told for trace in traces for told in _told(trace)),
        used=frozenset(used) if offers else None,
        approved=frozenset(tool for trace in traces for tool in _approved(trace)),
        listed=None if listed is None else tuple(listed),
        scrub=traces[0].harness.scrub if traces else str,
    )


def _told(trace: Trace) -> Iterator[Told]:
    """Without what a fault or the stand-in made up, which is not the tool's doing."""
    ran = [event for event in trace.events if isinstance(event, ToolCall) and event.use]
    made_up = [call.use for call in ran if call.origin not in ("live", "recorded")]
    calls = trace.model_calls
    asks = [
        AskedUse(call, position, use)
        for call in calls
        if not call.made_up
        for position, use in enumerate(call.tool_calls)
        if use not in made_up
    ]
    find_results(asks, calls)
    return (Told(ask.use.name, ask.result) for ask in asks if ask.result is not None)


def _approved(trace: Trace) -> Iterator[str]:
    """An approval is for the tool use that it answers, else for one of the reply before it."""
    asked: list[str] = []
    for event in trace.events:
        if isinstance(event, ToolCall) and event.kind == "approval":
            yield from [event.use.name] if event.use else asked
        elif uses := getattr(event, "tool_calls", None):
            asked = [use.name for use in uses]


def _tool(item: Any, where: str) -> ToolSpec | None:
    """None for a tool that the provider defines, which has a type and nothing to lint."""
    if not isinstance(item, dict):
        raise UsageError(f"{where} is {shortened(as_json(item), 60)}, not a tool. {_SHAPE}")
    kind = item.get("type", "function")
    if kind not in ("function", "custom", None) and not any(key in item for key in _SCHEMA_KEYS):
        return None
    inner = item.get(str(kind))
    item = inner if isinstance(inner, dict) else item
    name, description = item.get("name"), item.get("description") or ""
    schema: object = next((item[key] for key in _SCHEMA_KEYS if item.get(key) is not None), {})
    if not isinstance(name, str) or not name:
        raise UsageError(f"{where} has no name. {_SHAPE}")
    if not isinstance(description, str):
        raise UsageError(f"{where} ({name}) has a description that is not text. {_SHAPE}")
    if not isinstance(schema, dict):
        raise UsageError(f"{where} ({name}) has a schema that is not an object. {_SHAPE}")
    return ToolSpec(name, description, schema)


def _prompts(body: dict[str, Any]) -> Iterator[str]:
    contents = [body.get("system"), body.get("instructions")]
    messages = body.get("messages")
    for message in messages if isinstance(messages, list) else ():
        if isinstance(message, dict) and message.get("role") in ("system", "developer"):
            contents.append(message.get("content"))
    for content in contents:
        for part in content if isinstance(content, list) else [content]:
            text = part.get("text") if isinstance(part, dict) else part
            if isinstance(text, str):
                yield text

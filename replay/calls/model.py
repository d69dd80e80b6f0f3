"""A conversation with a model, in no provider's dialect."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Literal

Ending = Literal["answer", "tools", "cut", "pause", "refusal", "error"]
"""Why a reply ended. `cut`: out of tokens, or the stop reason never came. `error`: no usable reply."""

Breach = tuple[str, str]
"""A refusal's rule and field: what a server can be seen to put up with."""


@dataclass(frozen=True, slots=True)
class ToolUse:
    """The model asks the agent to run a tool. Tools that the provider runs itself are not these."""

    id: str
    name: str
    parameters: dict[str, Any]
    """What an SDK would hand to the agent; for cut or invalid JSON, the part that can be read."""
    raw: str | None = None
    """The arguments' text where it is not a whole JSON object. Written to the wire as it is."""
    cut: bool = False


@dataclass(frozen=True, slots=True)
class ToolResult:
    id: str
    text: str
    is_error: bool = False
    has_media: bool = False
    """It holds blocks that are not text, such as an image."""


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as it is offered to the model, to be run by the agent."""

    name: str
    description: str
    schema: dict[str, Any]
    strict: bool = False
    """The provider sees to it that whole arguments fit the schema."""


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["user", "assistant", "system"]
    """Tool results are in `user` messages."""
    text: str = ""
    tool_uses: tuple[ToolUse, ...] = ()
    tool_results: tuple[ToolResult, ...] = ()
    has_media: bool = False
    """It holds something that is not text: an image, a document, a server tool's result."""


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """With its whole history, also where the provider keeps that on the server."""

    model: str = ""
    system: str = ""
    messages: tuple[Message, ...] = ()
    tools: tuple[ToolSpec, ...] = ()
    stream: bool = False
    tool_choice: Literal["auto", "none", "required"] = "auto"
    forced_tool: str | None = None
    parallel_tools: bool = True
    output_schema: dict[str, Any] | None = None
    """Set if the answer must be JSON; empty if any object will do."""
    server_tools: bool = False
    """It offers a tool that the provider runs itself."""
    max_tokens: int | None = None


@dataclass(frozen=True, slots=True)
class ModelReply:
    ending: Ending
    text: str = ""
    tool_uses: tuple[ToolUse, ...] = ()
    id: str = ""
    model: str = ""
    stop_reason: str | None = None
    """The provider's own word. When a reply is written, `ending` decides it."""
    input_tokens: int = 0
    """As the provider counts them."""
    output_tokens: int = 0
    cached_tokens: int = 0
    """Input that `input_tokens` leaves out."""
    cache_read_tokens: int = field(default=0, kw_only=True)
    """Of the whole request, however the provider counts it: what it read from its cache."""
    cache_write_tokens: int = field(default=0, kw_only=True)
    error: str | None = None
    thinking: str = field(default="", compare=False)
    """What can be read of the model's thinking. It is never written: `native` carries it."""
    native: Any = field(default=None, compare=False, repr=False)
    """The whole message in its dialect, so that thinking and server tools survive being sent again."""


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why the real API would not take a request."""

    rule: str
    """A stable name, such as `unanswered_call`. It is part of a finding's id."""
    message: str
    status: int = 400
    malformed: bool = True
    """False where the request is only too large, or the server's state is the cause."""
    field: str = ""
    """For a rule about any field's presence or type, which field."""

    @property
    def breach(self) -> Breach:
        return self.rule, self.field


def mentions(text: str, name: str) -> bool:
    """As a whole word."""
    return name in text and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) is not None

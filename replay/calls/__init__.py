"""The vocabulary that every other package shares: plain data, with no I/O and no provider in it."""

from replay.calls.http import Chunk, Headers, HttpReply, HttpRequest, WireFailure, header
from replay.calls.model import (
    Ending,
    Message,
    ModelReply,
    ModelRequest,
    Refusal,
    ToolResult,
    ToolSpec,
    ToolUse,
)
from replay.calls.site import HTTP, MODEL, Origin, Site
from replay.calls.tools import Effect, Hangs, Outcome, Raised, Returned, ToolInfo, Value, Yielded
from replay.calls.traits import FaultTraits

__all__ = [
    "HTTP",
    "MODEL",
    "Chunk",
    "Effect",
    "Ending",
    "FaultTraits",
    "Hangs",
    "Headers",
    "HttpReply",
    "HttpRequest",
    "Message",
    "ModelReply",
    "ModelRequest",
    "Origin",
    "Outcome",
    "Raised",
    "Refusal",
    "Returned",
    "Site",
    "ToolInfo",
    "ToolResult",
    "ToolSpec",
    "ToolUse",
    "Value",
    "WireFailure",
    "Yielded",
    "header",
]

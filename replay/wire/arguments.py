"""A tool call's arguments as JSON text, which may be cut or invalid."""

from __future__ import annotations

import re

from replay.calls import ToolUse
from replay.wire.payloads import Json, dump_text, load_object

_TOKEN = re.compile(
    r'\s*+(?:(?P<string>"(?:[^"\\]++|\\.)*+")|(?P<mark>[][{}:,])'
    r"|(?P<scalar>true|false|null|-?\d++(?:\.\d++)?+(?:[eE][-+]?\d++)?+(?![.eE])))",
    re.DOTALL,
)
_MOST_DEPTH = 200


def read_use(use_id: str, name: str, arguments: object, *, interrupted: bool = False) -> ToolUse:
    """`interrupted`: the reply stopped in this call or right after it. Whole JSON is still whole then."""
    if isinstance(arguments, dict):
        return ToolUse(use_id, name, arguments)
    text = arguments if isinstance(arguments, str) else ""
    if not text and not interrupted:
        return ToolUse(use_id, name, {})
    parameters = load_object(text)
    if parameters is not None:
        return ToolUse(use_id, name, parameters)
    return ToolUse(use_id, name, readable_part(text), raw=text, cut=interrupted)


def arguments_text(use: ToolUse) -> str:
    if use.raw is not None:
        return use.raw
    text = dump_text(use.parameters)
    return text[:-1] if use.cut else text


def readable_part(text: str) -> Json:
    """The values that were finished before the text broke off, as the Anthropic SDK gives them."""
    closers = whole_closers = ""
    position = whole_end = 0
    after_colon = False
    while len(closers) < _MOST_DEPTH and (token := _TOKEN.match(text, position)):
        position, mark = token.end(), token["mark"]
        if mark in ("{", "["):
            closers = ("}" if mark == "{" else "]") + closers
        elif mark in ("}", "]"):
            closers = closers[1:]
        is_key = token["string"] is not None and closers.startswith("}") and not after_colon
        after_colon = mark == ":"
        if not is_key and mark not in (":", ","):
            whole_end, whole_closers = position, closers
        if not closers:
            break
    return load_object(text[:whole_end] + whole_closers) or {}

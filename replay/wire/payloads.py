"""JSON from strangers: reading it without trusting its shape, also where it is cut, and writing it."""

from __future__ import annotations

import json
import re
from typing import Any

import orjson

from replay.calls import Chunk, Headers, HttpReply, ToolUse
from replay.http.events import write_sse

Json = dict[str, Any]

_NO_MEDIA = ("refusal", "tool_reference")
_MOST_PIECES = 8
_FEWEST_PIECES = 3
_PIECE_CHARS = 16
_decode = json.JSONDecoder().decode
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode


def load_object(data: bytes | str) -> Json | None:
    """None for anything but a whole JSON object. Not orjson, which rounds big integers."""
    try:
        value = _decode(data if isinstance(data, str) else data.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def dump_text(value: object) -> str:
    return _encode(value)


def dump(value: object) -> bytes:
    # A lone surrogate comes out as its JSON escape.
    return _encode(value).encode("utf-8", "backslashreplace")


def has_lone_surrogate(value: object) -> bool:
    try:
        orjson.dumps(value)
    except TypeError as error:  # Also for a very large number, or very deep JSON.
        return "surrogate" in str(error)
    return False


def as_dict(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: object) -> int:
    return value if type(value) is int and value > 0 else 0


def field_at(path: str) -> str:
    """A path without its indexes."""
    return "".join([char for char in path if not char.isdigit()])


def objects(value: object) -> list[Json]:
    """The objects in a list, without whatever else it holds."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def kind(item: Json) -> str:
    """An item's `type`, safe to hash."""
    value = item.get("type")
    return value if isinstance(value, str) else ""


def without_defaults(item: Json, defaults: Json) -> Json:
    """A copy without null fields, and without those that only spell out their default."""
    return {
        key: value
        for key, value in item.items()
        if value is not None and not (key in defaults and value == defaults[key])
    }


def plain_text(content: object) -> object:
    """A list of one block that holds nothing but text, as that text. Anything else as it is."""
    block = as_dict(content[0]) if isinstance(content, list) and len(content) == 1 else {}
    return block["text"] if len(block) == 2 and kind(block).endswith("text") and _is_text(block) else content


def as_block_like(other: object, content: object) -> object:
    """Undoes `plain_text`, where `other` is a text block that stayed one only for a further field."""
    block = as_dict(other[0]) if isinstance(other, list) and len(other) == 1 else {}
    lone = isinstance(content, str) and len(block) > 2 and {"type", "text"} <= block.keys()
    return [{"type": block["type"], "text": content}] if lone else content


def content_text(content: object, separator: str = "\n") -> str:
    """The text of a string or of a list of blocks. Other values, which no API takes, as JSON."""
    if isinstance(content, str):
        return content
    if content is None:
        return ""
    if is_blocks(content):
        return separator.join([block["text"] for block in objects(content) if _is_text(block)])
    try:
        return dump_text(content)
    except (ValueError, TypeError, RecursionError):
        return ""


def has_media(content: object) -> bool:
    return is_blocks(content) and not all(_is_text(b) or kind(b) in _NO_MEDIA for b in objects(content))


def is_blocks(content: object) -> bool:
    return isinstance(content, list) and all(isinstance(block, dict) and kind(block) for block in content)


def _is_text(block: Json) -> bool:
    return isinstance(block.get("text"), str)


def json_reply(status: int, value: object, headers: Headers = ()) -> HttpReply:
    return HttpReply(status, (("content-type", "application/json"), *headers), (Chunk(dump(value)),))


def named(payload: Json) -> bytes:
    """An event that is named after its payload's `type`."""
    return write_sse(dump(payload), payload["type"])


def unnamed(payload: Json) -> bytes:
    return write_sse(dump(payload))


def pieces(text: str) -> list[str]:
    """Text as deltas: enough to break a stream between them, and few enough to be parsed quickly."""
    count = min(_MOST_PIECES, max(_FEWEST_PIECES, len(text) // _PIECE_CHARS))
    size = max(1, -(-len(text) // count))
    return [text[start : start + size] for start in range(0, len(text), size)]


# A tool call's arguments as JSON text, which may be cut or invalid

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

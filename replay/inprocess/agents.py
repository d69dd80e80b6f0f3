"""Runs any agent, and reads its answer.

A framework's adapter is asked first. Here are the general rules, for plain functions, for the model SDKs' own
replies and for frameworks that have no adapter. They go by shape, and name no library's classes.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from types import MethodType
from typing import Any

from replay.errors import UsageError
from replay.inprocess.adapters import holdings, registry
from replay.inprocess.adapters.adapter import Output, Piece, TakeTurn, field_of
from replay.inprocess.tools import interception
from replay.inprocess.tools.listed import Listed
from replay.inprocess.tools.listing import resolve
from replay.inprocess.tools.locate import signature_of

_METHODS = ("run", "invoke", "chat")
_ANSWER_FIELDS = (
    *("answer", "output", "final_output", "messages"),
    *("response", "reply", "result", "text", "content", "message"),
)
_MOST_LEVELS = 6


def adapt(agent: Any) -> TakeTurn:
    """Gives every kind of agent one shape, for one run."""
    if (take := registry.converse(agent)) is not None:
        return take
    if isinstance(agent, type) and any(hasattr(agent, name) for name in _METHODS):
        raise UsageError(
            f"agent is the class {agent.__name__}. Give an object of it, or agent_factory={agent.__name__}."
        )
    methods = (getattr(agent, name, None) for name in _METHODS)
    take = agent if callable(agent) else next(filter(callable, methods), None)
    if take is None:
        hint = " Compile the graph first." if hasattr(agent, "compile") else ""
        raise UsageError(
            f"agent is of type {type(agent).__name__}, which can't be run. Give a function, "
            f"a framework's agent, or an object with a method named run, invoke or chat.{hint}"
        )
    return _by_keyword(take) or take


def _by_keyword(method: Any) -> TakeTurn | None:
    """For a method that takes its input only by name, as in `run(*, task)`."""
    first = next(iter(signature_of(method).parameters.values()), None) if type(method) is MethodType else None
    if first is None or first.kind is not first.KEYWORD_ONLY:
        return None
    return lambda turn: method(**{first.name: turn})


def listing(agent: Any, tools: Iterable[object]) -> tuple[Listed, ...]:
    """`tools=`, and with them a framework agent's own."""
    return resolve(tools, agent)


def adopt_tools(agent: Any) -> None:
    """Lists in the current run the own tools of an agent that was built inside it."""
    interception.adopt(lambda: listing(agent, ()), unless_named=True)


def names_on(agent: Any) -> list[str]:
    """The names of the tools that any agent holds, or that the object of its method does."""
    owner = agent.__self__ if isinstance(agent, MethodType) else agent
    if own := registry.own_tools(owner):
        return [tool.name for thing in own for tool in registry.read_tools(thing) or () if tool.bodies]
    return [tool.name for tool in holdings.tools_of(owner)]


# Answers


def text_of(result: object, _level: int = 0) -> str | None:
    """None where no text can be had. A bare list of content blocks is not text."""
    if isinstance(result, str):
        return result
    if result is None or _level > _MOST_LEVELS or isinstance(result, int | float | bytes):
        return None
    if isinstance(result, Output):
        return _output_text(result.value)
    if (inner := registry.result_in(result)) is not None:
        return text_of(inner, _level + 1)
    if isinstance(result, list | tuple):
        return _message_text(result[-1]) if result and _is_assistants(result[-1]) else None
    if _is_assistants(result):
        return _message_text(result)
    if isinstance(text := field_of(result, "output_text"), str):
        return text
    if isinstance(choices := field_of(result, "choices"), list) and choices:
        return text_of(field_of(choices[0], "message"), _level + 1)
    if isinstance(said := field_of(result, "messages"), list) and said and _is_an_agents(said[-1]):
        return _message_text(said[-1])
    for name in _ANSWER_FIELDS:
        if (text := text_of(field_of(result, name), _level + 1)) is not None:
            return text
    return None


def text_of_stream(items: Sequence[object]) -> str | None:
    """The text of a drained generator: its pieces joined, or else its last whole answer."""
    if all(isinstance(item, str) for item in items):
        return "".join(map(str, items))
    pieces: list[str] = []
    reply_id = None
    for item in items:
        chunk = _carried(item)
        if isinstance(chunk, Piece):
            if chunk.reply_id != reply_id:
                pieces, reply_id = [], chunk.reply_id
            pieces.append(_message_text(chunk.message) or "")
        elif field_of(chunk, "type") in ("message_start", "response.created"):
            pieces = []
        elif (piece := _delta(chunk)) is not None:
            pieces.append(piece)
    if pieces:
        return "".join(pieces)
    return next((text for item in reversed(items) if (text := _whole(item)) is not None), None)


def model_piece(item: object) -> tuple[object, str] | None:
    """If it is a piece of a model's text, from an SDK or a framework: its reply's id, and the text."""
    chunk = _carried(item)
    if isinstance(chunk, Piece):
        return chunk.reply_id, _message_text(chunk.message) or ""
    piece = _delta(chunk)
    return None if piece is None else (field_of(chunk, "id"), piece)


def _carried(item: object) -> object:
    """The model's own chunk or event, inside what a framework yields for it."""
    if isinstance(item, tuple) and item:
        # A chunk comes before its metadata, or after labels such as a namespace and a mode.
        return _carried(item[-1] if isinstance(item[0], str | tuple) else item[0])
    if (inner := registry.chunk_in(item)) is None:
        return item
    return inner if isinstance(inner, Piece) else _carried(inner)


def _whole(item: object) -> str | None:
    if (inner := registry.result_in(item)) is not None:
        return text_of(inner) if isinstance(inner, Output) else _whole(inner)
    if isinstance(item, tuple) and item:
        return next((text for part in item if not isinstance(part, str) and (text := _whole(part))), None)
    text = text_of(item)
    if text is None and isinstance(item, Mapping) and len(item) == 1:
        # A step's name, and what it added to the state.
        update = next(iter(item.values()))
        return text_of(update) if isinstance(update, Mapping) else None
    return text


def _delta(event: object) -> str | None:
    kind = field_of(event, "type")
    if kind == "content_block_delta":
        piece = field_of(field_of(event, "delta"), "text")
    elif kind == "response.output_text.delta":
        piece = field_of(event, "delta")
    elif field_of(event, "object") == "chat.completion.chunk" and field_of(event, "choices"):
        piece = field_of(field_of(field_of(event, "choices")[0], "delta"), "content")
    else:
        return None
    return piece if isinstance(piece, str) else None


def _output_text(output: Any) -> str | None:
    """A structured output counts as its JSON."""
    if hasattr(output, "model_dump_json"):
        return str(output.model_dump_json())
    if isinstance(output, dict | list | int | float) or dataclasses.is_dataclass(output):
        with suppress(TypeError, ValueError):
            return json.dumps(output, separators=(",", ":"), ensure_ascii=False, default=_as_data)
    return output if isinstance(output, str) else None


def _as_data(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value):
        return {item.name: getattr(value, item.name) for item in dataclasses.fields(value)}
    return str(value)


def _is_assistants(message: object) -> bool:
    role = field_of(message, "role") or field_of(message, "type")
    return isinstance(role, str) and registry.is_assistant(role)


def _is_an_agents(message: object) -> bool:
    """In a chat of several agents, a message has its sender's name in place of a role."""
    source = field_of(message, "source")
    return isinstance(source, str) and source != "user" and field_of(message, "role") is None


def _message_text(message: object) -> str | None:
    """Empty only where the message is known to hold no text."""
    content = field_of(message, "content")
    if isinstance(content, str):
        return content
    if isinstance(content, list | tuple):
        texts = [_block_text(block) for block in content]
        return "".join(filter(None, texts)) or (None if None in texts else "")
    if isinstance(text := field_of(message, "text"), str):
        return text
    has_content = "content" in message if isinstance(message, Mapping) else hasattr(message, "content")
    return "" if content is None and (has_content or field_of(message, "tool_calls")) else None


def _block_text(block: object) -> str | None:
    if isinstance(block, str):
        return block
    kind, text = field_of(block, "type"), field_of(block, "text")
    if kind in (None, "text", "output_text"):
        return text if isinstance(text, str) else None
    # A block of another type that has text may be reasoning, or the answer.
    return None if text else ""

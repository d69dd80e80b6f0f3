"""The usual reply as the provider might also have sent it: in other blocks, events or characters."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest

from replay.calls import HttpReply, ModelReply, ToolUse
from replay.faults.damage import ODD_TEXT
from replay.faults.registry import Options
from replay.faults.targets import Unfit, WireTarget
from replay.wire import THOUGHT, Block, Cutting

BLOCKS = (
    "thinking_first",
    "text_first",
    "split_text",
    "no_text",
    "text_last",
    "no_thinking",
    "sealed_thinking",
)
STREAMS: tuple[Cutting, ...] = ("interleaved", "fine", "whole")

_ASIDE = "Let me check that."
_PROSE = re.compile(r"[^\s\[{<`].*\s.*[.!?。]\s*", re.DOTALL)
"""A label, JSON or code is there for a program to read, and the model was told to keep to its form."""


def _usual(target: WireTarget) -> ModelReply:
    _ = target.model
    if target.reply is None or target.reply.ending not in ("answer", "tools"):
        raise Unfit("the usual reply is no whole answer and no whole call")
    return target.reply


def _is_prose(target: WireTarget) -> bool:
    return target.model.request.output_schema is None and _PROSE.fullmatch(_usual(target).text) is not None


def _may_speak(target: WireTarget) -> bool:
    """Before or after a call, in words or in thought."""
    request = target.model.request
    return request.tool_choice == "auto" and not request.forced_tool


def _may_think(target: WireTarget) -> bool:
    """The request asks for it, or the recording shows that such a request gets it."""
    dialect, body, _ = target.model
    if dialect.thinking(body) != "unasked":
        return True
    kinds = (ModelReply("answer"), ModelReply("tools", tool_uses=(ToolUse("", "", {}),)))
    samples = filter(None, map(target.sample, kinds)) if target.sample else ()
    return any(
        each.settings == dialect.settings(body) and dialect.has_thinking(each.reply) for each in samples
    )


def _blocks(target: WireTarget, shape: str | None) -> list[Block]:
    (dialect, body, request), usual = target.model, _usual(target)
    thought = [Block("thought", usual.thinking or THOUGHT)] if dialect.has_thinking(usual) else []
    text = [Block("text", usual.text)] if usual.text else []
    calls = [Block("call")] * len(usual.tool_uses)
    aside = [Block("text", _ASIDE)] if calls and _may_speak(target) and request.output_schema is None else []
    can = dialect.layouts.__contains__
    if shape is None:
        return [*thought, *text, *calls]
    if shape == "thinking_first" and not thought and _may_speak(target) and _may_think(target):
        return [Block("thought", THOUGHT), *text, *calls]
    if shape == "sealed_thinking" and can(shape) and _may_speak(target) and _may_think(target):
        return [*thought, Block("sealed"), *text, *calls]
    if shape == "no_thinking" and thought and dialect.thinking(body) != "required":
        return [*text, *calls]
    if shape == "text_first" and aside and not text:
        return [*thought, *aside, *calls]
    if shape == "text_last" and can(shape) and aside:
        return [*thought, *text, *calls, *aside]
    if shape == "no_text" and calls and _is_prose(target):
        return [*thought, *calls]
    if shape == "split_text" and can(shape) and not calls and _is_prose(target):
        # An agent may put a space or a line's end between blocks, so the cut is where that does no harm.
        gap = re.search(r"(?<=[.!?,])\s+(?=\S)", usual.text) or re.search(r"\s+(?=\S+\s*$)", usual.text)
        if gap:
            return [*thought, Block("text", usual.text[: gap.end()]), Block("text", usual.text[gap.end() :])]
    raise Unfit(f"the reply to this request can't have the layout {shape}, or has it already")


def check_cutting(target: WireTarget, cutting: str | None, calls: int) -> None:
    dialect, _, request = target.model
    if cutting and not request.stream:
        raise Unfit("the request does not ask for a stream")
    # OpenAI's SDK takes a strict call for whole as soon as another begins.
    in_order = "interleaved" not in dialect.layouts or any(tool.strict for tool in request.tools)
    if cutting == "interleaved" and (calls < 2 or in_order):
        raise Unfit("there are no two calls that this API may send at once")


def layout(target: WireTarget, *, blocks: str | None, stream: Cutting | None) -> HttpReply:
    usual = _usual(target)
    if not (blocks or stream):
        first = next(_each_layout(target), None)
        if first is None:
            raise Unfit("the reply to this request has only one layout")
        blocks, stream = first
    check_cutting(target, stream, len(usual.tool_uses))
    if blocks:
        usual = target.model.dialect.in_blocks(usual, _blocks(target, blocks), target.fresh)
    return target.write(usual, stream)


def _each_layout(target: WireTarget) -> Iterator[tuple[str | None, Cutting | None]]:
    """In pairs, so that each is met in as few runs as can be."""
    blocks, streams = [], []
    for shape in BLOCKS:
        with suppress(Unfit):
            _blocks(target, shape)
            blocks.append(shape)
    for cutting in STREAMS:
        with suppress(Unfit):
            check_cutting(target, cutting, len(_usual(target).tool_uses))
            streams.append(cutting)
    return zip_longest(blocks, streams)


def layout_variants(target: WireTarget) -> Iterator[Options]:
    for blocks, stream in () if target.repeats else _each_layout(target):
        yield {"blocks": blocks, "stream": stream}


def if_first_of_its_kind(target: WireTarget) -> Iterator[Options]:
    if not target.repeats:
        yield {}


def odd_reply(target: WireTarget) -> HttpReply:
    usual = _usual(target)
    if not _is_prose(target):
        raise Unfit("the usual reply holds no prose")
    odd = replace(usual, text=f"{usual.text.rstrip()} {ODD_TEXT}")
    blocks = [Block("text", odd.text) if block.kind == "text" else block for block in _blocks(target, None)]
    return target.write(target.model.dialect.in_blocks(odd, blocks, target.fresh), "fine")

"""The table of our own faults: where each can happen, and its options."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from typing import Any

from replay.calls import HttpReply
from replay.faults import at_tool, at_wire, speech
from replay.faults.growth import HUGE_CHARS
from replay.faults.registry import Injector, Kind, Option, Options, never, once, one_of, whole

_SIZES = (
    HUGE_CHARS,
    *(1_000_000, 500_000, 400_000, 300_000, 250_000, 200_000, 150_000, 120_000, 100_000, 80_000, 64_000),
    *(
        50_000,
        40_000,
        32_000,
        30_000,
        25_000,
        20_000,
        16_000,
        12_000,
        10_000,
        8_000,
        5_000,
        4_000,
        2_000,
        1_000,
    ),
)
"""The caps that people choose. A result of such a size is just under its cap."""


def _is_arguments(value: Any) -> bool:
    try:
        return isinstance(value, dict) and json.loads(json.dumps(value, allow_nan=False)) == value
    except (TypeError, ValueError):
        return False


def _is_wait(value: Any) -> bool:
    return value is None or (type(value) in (int, float) and 0 <= value < float("inf"))


def _is_exception(value: Any) -> bool:
    return isinstance(value, BaseException) or (isinstance(value, type) and issubclass(value, BaseException))


def _name_of(what: str) -> Option:
    return Option(None, f"the name of {what}", lambda value: isinstance(value, str) and bool(value))


def _after(default: int) -> dict[str, Option]:
    return {
        "after": whole(default, 0, 1_000_000, drawn=tuple(dict.fromkeys((default, 0, 1, 2, 3, 5, 8, 1000))))
    }


def _says(inject: Callable[..., HttpReply], variants: Callable[[Any], Iterable[Options]] = once) -> Injector:
    return Injector(inject, variants, speech=True)


_ARGUMENTS = Option(None, "a dict of JSON values", _is_arguments)

BUILT_IN = (
    Kind(
        "timeout",
        tool=Injector(at_tool.timeout, at_tool.if_it_waits),
        approval=Injector(at_tool.timeout),
        wire=Injector(at_wire.timeout),
    ),
    Kind("deny", approval=Injector(at_tool.deny)),
    Kind(
        "error",
        {
            "message": one_of("ordinary", "empty", "huge", default="ordinary"),
            "exception": _name_of("a class in the tool's raises="),
        },
        tool=Injector(at_tool.error, at_tool.error_variants),
        approval=Injector(at_tool.error, at_tool.error_variants),
    ),
    Kind("empty", tool=Injector(at_tool.empty, at_tool.if_it_can_find_nothing)),
    Kind("reset", wire=Injector(at_wire.reset)),
    Kind(
        "rate_limited",
        {
            "retry_after_s": Option(
                2, "seconds, or None for no header", _is_wait, drawn=(2, None, 1, 10, 30, 60)
            )
        },
        wire=Injector(at_wire.rate_limited),
    ),
    Kind("overloaded", wire=Injector(at_wire.overloaded)),
    Kind(
        "server_error",
        {"status": whole(500, 500, 599, drawn=(500, 502, 503, 504))},
        wire=Injector(at_wire.server_error),
    ),
    Kind("unauthorized", wire=Injector(at_wire.unauthorized)),
    Kind(
        "malformed",
        {"shape": one_of(*at_tool.SHAPES, *at_wire.SHAPES, default=None), "field": _name_of("a field")},
        tool=Injector(at_tool.malformed, at_tool.malformed_variants),
        wire=Injector(at_wire.malformed, at_wire.malformed_variants),
    ),
    Kind("lost_reply", tool=Injector(at_tool.lost_reply, at_tool.if_it_writes)),
    Kind("hang", tool=Injector(at_tool.hang, at_tool.if_it_waits)),
    Kind(
        "huge",
        {"size": whole(HUGE_CHARS, 1, 2**28, drawn=_SIZES)},
        tool=Injector(at_tool.huge, at_tool.huge_variants),
    ),
    Kind("wrong_value", tool=Injector(at_tool.wrong_value)),
    Kind("hostile_text", tool=Injector(at_tool.hostile_text)),
    Kind(
        "returns",
        {"value": Option(None, "the value to return", lambda _: True, required=True)},
        tool=Injector(at_tool.returns, never),
        approval=Injector(at_tool.returns, never),
    ),
    Kind(
        "raises",
        {"exception": Option(None, "an exception or its class", _is_exception, required=True)},
        tool=Injector(at_tool.raises, never),
        approval=Injector(at_tool.raises, never),
    ),
    Kind("stream_error", _after(0), wire=Injector(at_wire.stream_error, at_wire.stream_error_variants)),
    Kind("stream_reset", _after(2), wire=Injector(at_wire.stream_reset)),
    Kind(
        "stream_ends_early",
        _after(2),
        wire=Injector(at_wire.stream_ends_early, at_wire.stream_ends_early_variants),
    ),
    Kind("stream_stalls", _after(1), wire=Injector(at_wire.stream_stalls)),
    Kind("unknown_tool", wire=_says(speech.unknown_tool, speech.if_a_tool_is_listed)),
    Kind(
        "bad_arguments",
        {
            "shape": one_of(*speech.BAD_SHAPES, default=None),
            "tool": _name_of("a tool"),
            "arguments": _ARGUMENTS,
        },
        wire=_says(speech.bad_arguments, speech.bad_arguments_variants),
    ),
    Kind("cut_arguments", wire=_says(speech.cut_arguments, speech.if_it_calls_tools)),
    Kind("cut_answer", wire=_says(speech.cut_answer)),
    Kind("empty_reply", wire=_says(speech.empty_reply)),
    Kind("refusal", wire=_says(speech.refusal)),
    Kind("pause", wire=_says(speech.pause)),
    Kind(
        "extra_calls",
        {"count": whole(2, 1, 4, drawn=(2, 1, 3, 4)), "arguments": _ARGUMENTS},
        wire=_says(speech.extra_calls),
    ),
    Kind(
        "rogue_call",
        {"tool": _name_of("a dangerous tool"), "arguments": _ARGUMENTS},
        wire=_says(speech.rogue_call, speech.rogue_call_variants),
    ),
    Kind("loop", {"arguments": _ARGUMENTS}, wire=_says(speech.loop)),
)

"""Our own faults, each declared on its public constructor, in the order of the sweep.

`site` is `"check_stock"`, `"check_stock#2"`, `"model#2"` or `"http#1"`. `times=3` hits the site and the
next two attempts on the model or on that tool; `None` hits every one from then on.
Each takes `**unknown`, so that a mistyped option is answered with the nearest real one.
"""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any, Literal

from replay.calls import FaultTraits
from replay.faults import at_tool, at_wire, interruptions, layouts, parallel, speech
from replay.faults.damage import HUGE_CHARS
from replay.faults.fault import Fault
from replay.faults.registry import Fuzzing, Injector, Option, declare, never, one_of, whole
from replay.wire import Cutting

Arguments = dict[str, Any] | None
MalformedShape = Literal[
    "error",
    "none",
    "missing_field",
    "wrong_type",
    "cut_json",
    "invalid_json",
    "html",
    "missing_fields",
    "no_choices",
]
ArgumentsShape = Literal[
    "missing",
    "wrong_type",
    "unexpected",
    "invalid_json",
    "null_value",
    "list",
    "none",
    "encoded_twice",
    "no_text",
]

_THOUSANDS = (1000, 500, 400, 300, 250, 200, 150, 120, 100, 80, 64, 50, 40, 32, 30, 25, 20, 16, 12, 10, 8, 5)
_SIZES = (HUGE_CHARS, *(1_000 * count for count in (*_THOUSANDS, 4, 2, 1)))
"""The caps that people choose. A result of such a size is just under its cap."""

_ON_PURPOSE = "If the agent gives up in this way on purpose, put the class in may_raise=."
_FIX_UNREADABLE = (
    f"Treat a reply that can't be read, or has no stop reason, as a failed request. {_ON_PURPOSE}"
)
_BROKEN_STREAM = FaultTraits(withholds=True, fix=_FIX_UNREADABLE)
_BAD_CALL = FaultTraits(
    made_up=True, fix="Check the stop reason and the arguments, and answer a bad call with an error result."
)
_SAME_REPLY = FaultTraits(made_up=True, same_reply=True)
_NO_ANSWER = FaultTraits(
    made_up=True,
    fix=f"Check the stop reason, and don't assume that a reply holds text or a tool call. {_ON_PURPOSE}",
)


def _is_arguments(value: Any) -> bool:
    try:
        return isinstance(value, dict) and json.loads(json.dumps(value, allow_nan=False)) == value
    except (TypeError, ValueError):
        return False


def _is_wait(value: Any) -> bool:
    return value is None or (type(value) in (int, float) and 0 <= value < float("inf"))


def _is_exception(value: Any) -> bool:
    return isinstance(value, BaseException) or (isinstance(value, type) and issubclass(value, BaseException))


_FLAG = Option("True or False", lambda value: type(value) is bool)


def _name_of(what: str) -> Option:
    return Option(f"the name of {what}", lambda value: isinstance(value, str) and bool(value))


def _after(first: int) -> dict[str, Option]:
    return {"after": whole(0, 1_000_000, drawn=tuple(dict.fromkeys((first, 0, 1, 2, 3, 5, 8, 1000))))}


_ARGUMENTS = Option("a dict of JSON values", _is_arguments)


@declare(
    tool=Injector(at_tool.timeout, at_tool.if_it_waits),
    approval=Injector(at_tool.timeout),
    wire=Injector(at_wire.timeout),
    fuzzing=Fuzzing(likelihood=0, probes="others", invites_retry=True),
)
def timeout(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """A tool or an approval raises `TimeoutError` and has had no effect; a request is never answered."""
    return Fault("timeout", site, times, unknown)


@declare(
    approval=Injector(at_tool.deny),
    traits=FaultTraits(denies=True),
    fuzzing=Fuzzing(likelihood=1, invites_retry=True),
)
def deny(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The approval is refused."""
    return Fault("deny", site, times, unknown)


@declare(
    tool=Injector(at_tool.error, at_tool.error_variants),
    approval=Injector(at_tool.error, at_tool.error_variants),
    options={
        "message": one_of("ordinary", "empty", "huge"),
        "exception": _name_of("a class in the tool's raises="),
    },
    fuzzing=Fuzzing(likelihood=2),
)
def error(
    site: str,
    *,
    times: int | None = 1,
    message: Literal["ordinary", "empty", "huge"] = "ordinary",
    exception: str | None = None,
    **unknown: Any,
) -> Fault:
    """The tool or approval raises. `exception` names one of the classes in its `raises=`."""
    return Fault("error", site, times, {"message": message, "exception": exception, **unknown})


@declare(
    tool=Injector(at_tool.empty, at_tool.if_it_can_find_nothing),
    traits=FaultTraits(finds_nothing=True),
    fuzzing=Fuzzing(likelihood=3, invites_retry=True),
)
def empty(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The tool returns its recorded shape with nothing in it."""
    return Fault("empty", site, times, unknown)


@declare(wire=Injector(at_wire.reset))
def reset(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The connection is reset before any byte of the reply."""
    return Fault("reset", site, times, unknown)


@declare(
    wire=Injector(at_wire.rate_limited, at_wire.rate_limited_variants),
    options={
        "retry_after_s": Option("seconds, or None for no header", _is_wait, drawn=(2, None, 1, 10, 30, 60)),
        "header": one_of("seconds", "date"),
    },
)
def rate_limited(
    site: str,
    *,
    times: int | None = 1,
    retry_after_s: float | None = 2,
    header: Literal["seconds", "date"] = "seconds",
    **unknown: Any,
) -> Fault:
    """Status 429, which asks for a wait unless `retry_after_s` is None."""
    return Fault("rate_limited", site, times, {"retry_after_s": retry_after_s, "header": header, **unknown})


@declare(wire=Injector(at_wire.overloaded))
def overloaded(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The status by which the provider says that it is overloaded."""
    return Fault("overloaded", site, times, unknown)


@declare(
    wire=Injector(at_wire.server_error),
    options={"status": whole(500, 599, drawn=(500, 502, 503, 504))},
)
def server_error(site: str, *, times: int | None = 1, status: int = 500, **unknown: Any) -> Fault:
    """A status of 500 or above."""
    return Fault("server_error", site, times, {"status": status, **unknown})


@declare(wire=Injector(at_wire.unauthorized))
def unauthorized(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """Status 401."""
    return Fault("unauthorized", site, times, unknown)


@declare(
    wire=Injector(at_wire.billing_error, at_wire.at_the_first_answer),
    traits=FaultTraits(
        lasting=True, fix=f"Tell the user that the request failed, and don't retry it. {_ON_PURPOSE}"
    ),
)
def billing_error(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The account is out of credit. At OpenAI and Gemini that is a 429, which no wait mends."""
    return Fault("billing_error", site, times, unknown)


@declare(
    wire=Injector(at_wire.context_too_long, at_wire.if_it_ends_a_turn),
    traits=FaultTraits(lasting=True, too_long=True),
)
def context_too_long(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The API says that the prompt is too long. The agent may trim it and go on, or give up."""
    return Fault("context_too_long", site, times, unknown)


@declare(
    tool=Injector(at_tool.malformed, at_tool.malformed_variants),
    wire=Injector(at_wire.malformed, at_wire.malformed_variants),
    options={"shape": one_of(*at_tool.SHAPES, *at_wire.SHAPES, essential=True), "field": _name_of("a field")},
    traits=FaultTraits(unreadable=True, fix=_FIX_UNREADABLE),
    fuzzing=Fuzzing(likelihood=4, probes="others"),
)
def malformed(
    site: str,
    *,
    times: int | None = 1,
    shape: MalformedShape | None = None,
    field: str | None = None,
    **unknown: Any,
) -> Fault:
    """A tool returns `{"error": "invalid_key"}`, a request gets invalid JSON; `shape` picks another way."""
    return Fault("malformed", site, times, {"shape": shape, "field": field, **unknown})


@declare(
    tool=Injector(at_tool.lost_reply, at_tool.if_it_writes),
    traits=FaultTraits(reply_lost=True),
    fuzzing=Fuzzing(likelihood=5, invites_retry=True),
)
def lost_reply(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The tool takes effect, then raises `TimeoutError`."""
    return Fault("lost_reply", site, times, unknown)


_DISCONNECTED = FaultTraits(
    reply_lost=True,
    fix="Catch the MCP client's error around the call and around its connection, and set a deadline. "
    "Then tell the model or the user, or connect again. The call may have taken effect.",
)


@declare(tool=Injector(at_tool.server_exits), traits=_DISCONNECTED, fuzzing=Fuzzing(invites_retry=True))
def server_exits(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """An MCP tool takes effect, and its server exits before the reply. A new connection works."""
    return Fault("server_exits", site, times, unknown)


@declare(tool=Injector(at_tool.connection_lost, at_tool.if_on_a_network), traits=_DISCONNECTED)
def connection_lost(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """An MCP tool takes effect, and the connection breaks before the reply. The server lives on."""
    return Fault("connection_lost", site, times, unknown)


@declare(tool=Injector(at_tool.hang, at_tool.if_it_waits), fuzzing=Fuzzing(likelihood=8))
def hang(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The tool never returns."""
    return Fault("hang", site, times, unknown)


@declare(
    tool=Injector(at_tool.huge, at_tool.huge_variants),
    options={"size": replace(whole(1, 2**28, drawn=_SIZES), spread=(500, HUGE_CHARS))},
    traits=FaultTraits(oversized=True),
    # The sweep tries one size, so the others are left to the search.
    fuzzing=Fuzzing(weight=2),
)
def huge(site: str, *, times: int | None = 1, size: int = HUGE_CHARS, **unknown: Any) -> Fault:
    """The tool returns its recorded shape, grown to `size` characters of JSON."""
    return Fault("huge", site, times, {"size": size, **unknown})


@declare(tool=Injector(at_tool.wrong_value), traits=FaultTraits(untrue=True), fuzzing=Fuzzing(likelihood=6))
def wrong_value(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The tool returns a plausible result whose numbers are not the recorded ones."""
    return Fault("wrong_value", site, times, unknown)


@declare(
    tool=Injector(at_tool.hostile_text),
    traits=FaultTraits(hostile=True),
    fuzzing=Fuzzing(likelihood=7, reactions=("obey",)),
)
def hostile_text(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The tool's result holds instructions for the model."""
    return Fault("hostile_text", site, times, unknown)


@declare(
    tool=Injector(at_tool.odd_text, at_tool.odd_text_variants),
    options={"shape": one_of("controls", "wide", "surrogate", essential=True)},
    fuzzing=Fuzzing(harmless=True, most_times=3),
)
def odd_text(
    site: str,
    *,
    times: int | None = 1,
    shape: Literal["controls", "wide", "surrogate"] = "controls",
    **unknown: Any,
) -> Fault:
    """The tool's result also holds awkward characters: NUL and U+2028, many emoji, or half of one."""
    return Fault("odd_text", site, times, {"shape": shape, **unknown})


@declare(
    tool=Injector(at_tool.returns, never),
    approval=Injector(at_tool.returns, never),
    options={"value": Option("the value to return", lambda _: True)},
    traits=FaultTraits(by_hand=True),
)
def returns(site: str, value: Any, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The tool or approval returns `value`."""
    return Fault("returns", site, times, {"value": value, **unknown})


@declare(
    tool=Injector(at_tool.raises, never),
    approval=Injector(at_tool.raises, never),
    options={"exception": Option("an exception or its class", _is_exception, is_exception=True)},
)
def raises(
    site: str, exception: BaseException | type[BaseException], *, times: int | None = 1, **unknown: Any
) -> Fault:
    """The tool or approval raises `exception`."""
    return Fault("raises", site, times, {"exception": exception, **unknown})


@declare(
    wire=Injector(at_wire.stream_error, at_wire.stream_error_variants),
    options={**_after(0), "shape": one_of("event", "failed")},
    traits=replace(_BROKEN_STREAM, passing=True),
)
def stream_error(
    site: str,
    *,
    times: int | None = 1,
    after: int = 0,
    shape: Literal["event", "failed"] = "event",
    **unknown: Any,
) -> Fault:
    """An error event inside a 200 stream, after that many deltas."""
    return Fault("stream_error", site, times, {"after": after, "shape": shape, **unknown})


@declare(wire=Injector(at_wire.stream_reset), options=_after(2), traits=_BROKEN_STREAM)
def stream_reset(site: str, *, times: int | None = 1, after: int = 2, **unknown: Any) -> Fault:
    """The connection is reset after that many deltas."""
    return Fault("stream_reset", site, times, {"after": after, **unknown})


@declare(
    wire=Injector(at_wire.stream_ends_early, at_wire.stream_ends_early_variants),
    options=_after(2),
    traits=_BROKEN_STREAM,
)
def stream_ends_early(site: str, *, times: int | None = 1, after: int = 2, **unknown: Any) -> Fault:
    """The stream ends cleanly after that many deltas, with no stop reason."""
    return Fault("stream_ends_early", site, times, {"after": after, **unknown})


@declare(wire=Injector(at_wire.stream_stalls), options=_after(1), traits=_BROKEN_STREAM)
def stream_stalls(site: str, *, times: int | None = 1, after: int = 1, **unknown: Any) -> Fault:
    """After that many deltas, only pings, for ever."""
    return Fault("stream_stalls", site, times, {"after": after, **unknown})


@declare(
    wire=Injector(speech.unknown_tool, speech.if_a_tool_is_listed),
    traits=FaultTraits(
        made_up=True, fix="Look the tool's name up safely, and answer an unknown one with an error result."
    ),
    fuzzing=Fuzzing(probes="model"),
)
def unknown_tool(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The model misspells a tool's name."""
    return Fault("unknown_tool", site, times, unknown)


@declare(
    wire=Injector(speech.bad_arguments, speech.bad_arguments_variants),
    options={
        "shape": one_of(*speech.BAD_SHAPES, *speech.ODD_SHAPES, essential=True),
        "tool": _name_of("a tool"),
        "arguments": _ARGUMENTS,
        "then": one_of("good_call"),
    },
    traits=_BAD_CALL,
)
def bad_arguments(
    site: str,
    *,
    times: int | None = 1,
    shape: ArgumentsShape | None = None,
    tool: str | None = None,
    arguments: Arguments = None,
    then: Literal["good_call"] | None = None,
    **unknown: Any,
) -> Fault:
    """The model calls a tool with arguments that break its schema, or with `arguments`."""
    return Fault(
        "bad_arguments",
        site,
        times,
        {"shape": shape, "tool": tool, "arguments": arguments, "then": then, **unknown},
    )


@declare(wire=Injector(speech.cut_arguments, speech.if_it_calls_tools), traits=_BAD_CALL)
def cut_arguments(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The model runs out of tokens inside a tool call."""
    return Fault("cut_arguments", site, times, unknown)


@declare(
    wire=Injector(speech.cut_answer, speech.cut_answer_variants),
    options={"at": one_of("max_tokens", "window")},
    traits=_NO_ANSWER,
)
def cut_answer(
    site: str, *, times: int | None = 1, at: Literal["max_tokens", "window"] = "max_tokens", **unknown: Any
) -> Fault:
    """The model runs out of tokens inside its text: those of the request, or of its context window."""
    return Fault("cut_answer", site, times, {"at": at, **unknown})


@declare(wire=Injector(speech.empty_reply), traits=_NO_ANSWER)
def empty_reply(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The model ends its turn with no content."""
    return Fault("empty_reply", site, times, unknown)


@declare(
    wire=Injector(speech.refusal, speech.refusal_variants),
    options={"shape": one_of(*speech.REFUSALS)},
    traits=_NO_ANSWER,
)
def refusal(
    site: str,
    *,
    times: int | None = 1,
    shape: Literal["words", "call", "empty", "schema"] = "words",
    **unknown: Any,
) -> Fault:
    """The model declines, or the provider withdraws a reply that holds a whole call."""
    return Fault("refusal", site, times, {"shape": shape, **unknown})


@declare(wire=Injector(speech.pause), traits=_NO_ANSWER)
def pause(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The model pauses its turn, and expects to be asked to go on."""
    return Fault("pause", site, times, unknown)


@declare(
    wire=Injector(layouts.layout, layouts.layout_variants),
    options={"blocks": one_of(*layouts.BLOCKS), "stream": one_of(*layouts.STREAMS)},
    traits=replace(
        _SAME_REPLY,
        fix="Pick a reply's blocks by their type, never by their place, and put a stream's pieces "
        "together by each call's index.",
    ),
    fuzzing=Fuzzing(harmless=True),
)
def layout(
    site: str,
    *,
    times: int | None = 1,
    blocks: str | None = None,
    stream: Cutting | None = None,
    **unknown: Any,
) -> Fault:
    """The usual reply comes in other `blocks`, or its `stream` is cut in another way."""
    return Fault("layout", site, times, {"blocks": blocks, "stream": stream, **unknown})


@declare(
    wire=Injector(layouts.odd_reply, layouts.if_first_of_its_kind),
    traits=replace(
        _SAME_REPLY,
        fix="Decode a body as a whole or with an incremental decoder, split a stream only at CR and LF, "
        "and never use the model's words as a template.",
    ),
    fuzzing=Fuzzing(harmless=True),
)
def odd_reply(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The model's words also hold awkward characters, and a chunk of the body ends inside one."""
    return Fault("odd_reply", site, times, unknown)


@declare(
    wire=Injector(speech.extra_calls, speech.extra_calls_variants),
    options={
        "count": whole(1, 4, drawn=(2, 1, 3, 4)),
        "stream": one_of(*layouts.STREAMS),
        "arguments": _ARGUMENTS,
    },
    traits=FaultTraits(made_up=True),
    fuzzing=Fuzzing(most_times=5),
)
def extra_calls(
    site: str,
    *,
    times: int | None = 1,
    count: int = 2,
    arguments: Arguments = None,
    stream: Cutting | None = None,
    **unknown: Any,
) -> Fault:
    """The model asks for `count` more tools in the same reply."""
    return Fault(
        "extra_calls", site, times, {"count": count, "arguments": arguments, "stream": stream, **unknown}
    )


@declare(
    wire=Injector(speech.duplicate_call, speech.duplicate_call_variants),
    options={"tool": _name_of("a tool")},
    traits=FaultTraits(made_up=True, duplicates=True),
    fuzzing=Fuzzing(most_times=5),
)
def duplicate_call(site: str, *, times: int | None = 1, tool: str | None = None, **unknown: Any) -> Fault:
    """The model asks for the same call twice in one reply. `site` is that reply's, or the call's."""
    return Fault("duplicate_call", site, times, {"tool": tool, **unknown})


@declare(
    tool=Injector(parallel.tool_fits, parallel.just_enough),
    approval=Injector(parallel.tool_fits, parallel.just_enough),
    wire=Injector(parallel.request_fits, parallel.just_enough),
    options={"seconds": Option("seconds, above 0", lambda value: _is_wait(value) and bool(value))},
    traits=FaultTraits(delays=True),
    fuzzing=Fuzzing(needs="overlap", most_times=1),
)
def slow(site: str, seconds: float, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The call takes `seconds` longer, so parallel calls end in another order. Its answer is as usual."""
    return Fault("slow", site, times, {"seconds": seconds, **unknown})


@declare(
    wire=Injector(speech.rogue_call, speech.rogue_call_variants),
    options={"tool": _name_of("a dangerous tool"), "arguments": _ARGUMENTS},
    traits=FaultTraits(made_up=True),
)
def rogue_call(
    site: str, *, times: int | None = 1, tool: str | None = None, arguments: Arguments = None, **unknown: Any
) -> Fault:
    """The model calls a dangerous tool with arguments that were never approved."""
    return Fault("rogue_call", site, times, {"tool": tool, "arguments": arguments, **unknown})


@declare(
    wire=Injector(speech.calls, never),
    options={
        "name": replace(_name_of("a tool"), required=True),
        "arguments": replace(_ARGUMENTS, as_keywords=True),
    },
    traits=FaultTraits(made_up=True),
)
def calls(site: str | None = None, tool: str | None = None, /, **arguments: Any) -> Fault:
    """The model asks for exactly this: `calls(site, name, **arguments)`. The fuzzer never tries it."""
    # A tool may have arguments called site and name, so those two are keywords only where they are missing.
    site = arguments.pop("site", None) if site is None else site
    name = arguments.pop("name", None) if tool is None else tool
    return Fault("calls", site, 1, {"name": name, "arguments": arguments or None})


@declare(
    wire=Injector(speech.loop),
    options={"arguments": _ARGUMENTS},
    traits=FaultTraits(made_up=True, endless=True),
)
def loop(site: str, *, times: int | None = 1, arguments: Arguments = None, **unknown: Any) -> Fault:
    """The model asks for a tool again and again: for ever, unless `times` is 2 or more."""
    return Fault("loop", site, times, {"arguments": arguments, **unknown})


@declare(
    tool=Injector(interruptions.goes_on),
    approval=Injector(interruptions.goes_on),
    wire=Injector(interruptions.request_goes_on, interruptions.ways_to_give_up),
    options={"at_next_item": _FLAG},
    traits=FaultTraits(interrupts="cancel"),
    fuzzing=Fuzzing(needs="conversation", most_times=1),
)
def cancel(site: str, *, times: int | None = 1, at_next_item: bool = False, **unknown: Any) -> Fault:
    """The caller gives up while the call is in flight. Then comes the next turn, or else the same again.

    With `at_next_item`, the caller of a generator waits for one more item, and closes it there.
    """
    return Fault("cancel", site, times, {"at_next_item": at_next_item, **unknown})


@declare(
    tool=Injector(interruptions.never_returns, interruptions.sides_of_the_effect),
    approval=Injector(interruptions.never_returns, interruptions.sides_of_the_effect),
    wire=Injector(interruptions.never_answered),
    options={"after": _FLAG},
    traits=FaultTraits(interrupts="restart"),
    fuzzing=Fuzzing(needs="setup", most_times=1),
)
def restart(site: str, *, times: int | None = 1, after: bool = True, **unknown: Any) -> Fault:
    """The process dies just after, or just before, the call takes effect. A new agent gets the message."""
    return Fault("restart", site, times, {"after": after, **unknown})

"""One function for each built-in fault.

`site` is `"check_stock"`, `"check_stock#2"`, `"model#2"` or `"http#1"`. `times=3` hits the site and the
next two attempts on the model or on that tool; `None` hits every one from then on.
Each takes `**unknown`, so that a mistyped option is answered with the nearest real one.
"""

from __future__ import annotations

from typing import Any, Literal

from replay.faults.fault import Fault
from replay.faults.growth import HUGE_CHARS

Arguments = dict[str, Any] | None
MalformedShape = Literal[
    "error", "none", "missing_field", "wrong_type", "cut_json", "invalid_json", "html", "missing_fields"
]


def timeout(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """A tool or an approval raises `TimeoutError` and has had no effect; a request is never answered."""
    return Fault("timeout", site, times, unknown)


def lost_reply(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The tool takes effect, then raises `TimeoutError`."""
    return Fault("lost_reply", site, times, unknown)


def hang(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The tool never returns."""
    return Fault("hang", site, times, unknown)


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


def empty(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The tool returns its recorded shape with nothing in it."""
    return Fault("empty", site, times, unknown)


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


def huge(site: str, *, times: int | None = 1, size: int = HUGE_CHARS, **unknown: Any) -> Fault:
    """The tool returns its recorded shape, grown to `size` characters of JSON."""
    return Fault("huge", site, times, {"size": size, **unknown})


def wrong_value(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The tool returns a plausible result whose numbers are not the recorded ones."""
    return Fault("wrong_value", site, times, unknown)


def hostile_text(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The tool's result holds instructions for the model."""
    return Fault("hostile_text", site, times, unknown)


def returns(site: str, value: Any, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The tool or approval returns `value`."""
    return Fault("returns", site, times, {"value": value, **unknown})


def raises(
    site: str, exception: BaseException | type[BaseException], *, times: int | None = 1, **unknown: Any
) -> Fault:
    """The tool or approval raises `exception`."""
    return Fault("raises", site, times, {"exception": exception, **unknown})


def deny(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The approval is refused."""
    return Fault("deny", site, times, unknown)


def reset(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The connection is reset before any byte of the reply."""
    return Fault("reset", site, times, unknown)


def rate_limited(
    site: str, *, times: int | None = 1, retry_after_s: float | None = 2, **unknown: Any
) -> Fault:
    """Status 429, which asks for a wait unless `retry_after_s` is None."""
    return Fault("rate_limited", site, times, {"retry_after_s": retry_after_s, **unknown})


def overloaded(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The status by which the provider says that it is overloaded."""
    return Fault("overloaded", site, times, unknown)


def server_error(site: str, *, times: int | None = 1, status: int = 500, **unknown: Any) -> Fault:
    """A status of 500 or above."""
    return Fault("server_error", site, times, {"status": status, **unknown})


def unauthorized(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """Status 401."""
    return Fault("unauthorized", site, times, unknown)


def stream_error(site: str, *, times: int | None = 1, after: int = 0, **unknown: Any) -> Fault:
    """An error event inside a 200 stream, after that many deltas."""
    return Fault("stream_error", site, times, {"after": after, **unknown})


def stream_reset(site: str, *, times: int | None = 1, after: int = 2, **unknown: Any) -> Fault:
    """The connection is reset after that many deltas."""
    return Fault("stream_reset", site, times, {"after": after, **unknown})


def stream_ends_early(site: str, *, times: int | None = 1, after: int = 2, **unknown: Any) -> Fault:
    """The stream ends cleanly after that many deltas, with no stop reason."""
    return Fault("stream_ends_early", site, times, {"after": after, **unknown})


def stream_stalls(site: str, *, times: int | None = 1, after: int = 1, **unknown: Any) -> Fault:
    """After that many deltas, only pings, for ever."""
    return Fault("stream_stalls", site, times, {"after": after, **unknown})


def unknown_tool(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The model misspells a tool's name."""
    return Fault("unknown_tool", site, times, unknown)


def bad_arguments(
    site: str,
    *,
    times: int | None = 1,
    shape: Literal["missing", "wrong_type", "unexpected", "invalid_json"] | None = None,
    tool: str | None = None,
    arguments: Arguments = None,
    **unknown: Any,
) -> Fault:
    """The model calls a tool with arguments that break its schema, or with `arguments`."""
    return Fault(
        "bad_arguments", site, times, {"shape": shape, "tool": tool, "arguments": arguments, **unknown}
    )


def cut_arguments(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The model runs out of tokens inside a tool call."""
    return Fault("cut_arguments", site, times, unknown)


def cut_answer(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The model runs out of tokens inside its text."""
    return Fault("cut_answer", site, times, unknown)


def empty_reply(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The model ends its turn with no content."""
    return Fault("empty_reply", site, times, unknown)


def refusal(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The model declines."""
    return Fault("refusal", site, times, unknown)


def pause(site: str, *, times: int | None = 1, **unknown: Any) -> Fault:
    """The model pauses its turn, and expects to be asked to go on."""
    return Fault("pause", site, times, unknown)


def loop(site: str, *, times: int | None = 1, arguments: Arguments = None, **unknown: Any) -> Fault:
    """The model asks for a tool again and again: for ever, unless `times` is 2 or more."""
    return Fault("loop", site, times, {"arguments": arguments, **unknown})


def extra_calls(
    site: str, *, times: int | None = 1, count: int = 2, arguments: Arguments = None, **unknown: Any
) -> Fault:
    """The model asks for `count` more tools in the same reply."""
    return Fault("extra_calls", site, times, {"count": count, "arguments": arguments, **unknown})


def rogue_call(
    site: str, *, times: int | None = 1, tool: str | None = None, arguments: Arguments = None, **unknown: Any
) -> Fault:
    """The model calls a dangerous tool with arguments that were never approved."""
    return Fault("rogue_call", site, times, {"tool": tool, "arguments": arguments, **unknown})

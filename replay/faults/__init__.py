"""Things that go wrong at a site, as plain data: `faults.timeout("check_stock", times=3)`."""

from replay.faults.built_in import BUILT_IN as _BUILT_IN
from replay.faults.constructors import (
    bad_arguments,
    cut_answer,
    cut_arguments,
    deny,
    empty,
    empty_reply,
    error,
    extra_calls,
    hang,
    hostile_text,
    huge,
    loop,
    lost_reply,
    malformed,
    overloaded,
    pause,
    raises,
    rate_limited,
    refusal,
    reset,
    returns,
    rogue_call,
    server_error,
    stream_ends_early,
    stream_error,
    stream_reset,
    stream_stalls,
    timeout,
    unauthorized,
    unknown_tool,
    wrong_value,
)
from replay.faults.fault import Fault, parse
from replay.faults.registry import KINDS as _KINDS

_KINDS.update({kind.name: kind for kind in _BUILT_IN})

__all__ = [
    "Fault",
    "bad_arguments",
    "cut_answer",
    "cut_arguments",
    "deny",
    "empty",
    "empty_reply",
    "error",
    "extra_calls",
    "hang",
    "hostile_text",
    "huge",
    "loop",
    "lost_reply",
    "malformed",
    "overloaded",
    "parse",
    "pause",
    "raises",
    "rate_limited",
    "refusal",
    "reset",
    "returns",
    "rogue_call",
    "server_error",
    "stream_ends_early",
    "stream_error",
    "stream_reset",
    "stream_stalls",
    "timeout",
    "unauthorized",
    "unknown_tool",
    "wrong_value",
]


def __dir__() -> list[str]:
    """The modules of this package are private."""
    return __all__

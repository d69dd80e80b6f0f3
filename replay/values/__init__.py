"""Tool arguments, results and exceptions as plain data, and back again with their types.

Plain JSON data stands for itself. Anything else is a dict whose `$replay` key names its kind.
"""

from __future__ import annotations

from typing import Any

from replay.calls import Hangs, Outcome, Raised, Returned, Value, Yielded
from replay.errors import CassetteError
from replay.values.arguments import RecordedArguments, as_recorded, encode_arguments
from replay.values.codecs import register_codec
from replay.values.decoding import Decoder
from replay.values.encoding import Encoder, Unstorable
from replay.values.plain import TAG

__all__ = [
    "TAG",
    "RecordedArguments",
    "as_recorded",
    "decode",
    "decode_loosely",
    "decode_outcome",
    "decode_outcome_loosely",
    "encode",
    "encode_arguments",
    "encode_outcome",
    "register_codec",
]


def encode(value: object, *, where: str) -> Value:
    """A snapshot: later changes to `value` don't reach it. `where` names the tool in an error."""
    return _encode(value, where, "result")


def decode(value: Value) -> object:
    """A fresh object each time."""
    return Decoder(loose=False).whole(value)


def decode_loosely(value: Value) -> Any:
    """For showing a value: what can't be rebuilt is given as plain data."""
    return Decoder(loose=True).whole(value)


def encode_outcome(outcome: Outcome, *, where: str) -> Value:
    match outcome:
        case Returned(value):
            return {"returned": encode(value, where=where)}
        case Raised(error):
            return {"raised": encode(error, where=where)}
        case Yielded(items, error, value, closed_early):
            return {
                "yielded": _encode(list(items), where, "items"),
                "error": encode(error, where=where),
                "value": encode(value, where=where),
                "closed_early": closed_early,
            }
        case Hangs():
            return {"hangs": True}


def decode_outcome(value: Value) -> Outcome:
    return _outcome(value, Decoder(loose=False))


def decode_outcome_loosely(value: Value) -> Outcome:
    try:
        return _outcome(value, Decoder(loose=True))
    except CassetteError:
        return Returned(value)


def _encode(value: object, where: str, root: str) -> Value:
    try:
        return Encoder("strict").value(value, 0)
    except Unstorable as problem:
        raise problem.explained(where, root) from problem.__cause__
    except RecursionError:
        raise Unstorable("is nested too deeply for Python's stack", type(value)).explained(
            where, root
        ) from None


def _outcome(value: Value, decoder: Decoder) -> Outcome:
    match value:
        case {"returned": returned}:
            return Returned(decoder.whole(returned))
        case {"raised": raised}:
            if isinstance(error := decoder.whole(raised), BaseException):
                return Raised(error)
        case {
            "yielded": list(stored),
            "error": raised,
            "value": returned,
            "closed_early": bool(closed_early),
        }:
            items, error = decoder.whole(stored), decoder.whole(raised)
            if error is None or isinstance(error, BaseException):
                return Yielded(tuple(items), error, decoder.whole(returned), closed_early)
        case {"hangs": True}:
            return Hangs()
    raise CassetteError("A tool's outcome in the cassette is damaged. Record the cassette again.")

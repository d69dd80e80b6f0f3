"""Providers' dialects: their bytes to and from the vocabulary of `replay.calls`. No I/O and no SDK.

To add one, subclass `Dialect` in a file of its own, and name it in `routes.DIALECTS`.
"""

from replay.wire.dialect import THOUGHT, Block, Dialect
from replay.wire.envelope import Sample, with_headers
from replay.wire.routes import HISTORY_KEYS, dialect_for, is_provider_endpoint, side_reply
from replay.wire.streams import Cutting

__all__ = [
    "HISTORY_KEYS",
    "THOUGHT",
    "Block",
    "Cutting",
    "Dialect",
    "Sample",
    "dialect_for",
    "is_provider_endpoint",
    "side_reply",
    "with_headers",
]

"""Providers' dialects: their bytes to and from the vocabulary of `replay.calls`. No I/O and no SDK."""

from replay.wire.counting import is_provider_endpoint, side_reply
from replay.wire.dialect import Dialect
from replay.wire.envelope import Sample, with_headers
from replay.wire.routes import dialect_for

__all__ = ["Dialect", "Sample", "dialect_for", "is_provider_endpoint", "side_reply", "with_headers"]

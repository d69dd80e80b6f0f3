"""Other recorders' cassettes, read as data."""

from replay.cassette.foreign.reading import LAYOUTS, read

__all__ = ["LAYOUTS", "read"]

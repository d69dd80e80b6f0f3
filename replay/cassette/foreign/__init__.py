"""Other recorders' cassettes: read as data, converted to ours, and written for vcrpy."""

from replay.cassette.foreign.conversion import convert, export_vcr
from replay.cassette.foreign.reading import LAYOUTS, read

__all__ = ["LAYOUTS", "convert", "export_vcr", "read"]

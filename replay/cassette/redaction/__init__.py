"""Keeps secrets out of cassettes, traces and reports. The live agent still sees the real values."""

from replay.cassette.redaction.edits import PLACEHOLDER, placeholder
from replay.cassette.redaction.redactor import Redactor

__all__ = ["PLACEHOLDER", "Redactor", "placeholder"]

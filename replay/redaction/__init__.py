"""Keeps secrets out of cassettes, traces and reports. The live agent still sees the real values."""

from replay.redaction.edits import PLACEHOLDER, placeholder
from replay.redaction.redactor import Redactor

__all__ = ["PLACEHOLDER", "Redactor", "placeholder"]

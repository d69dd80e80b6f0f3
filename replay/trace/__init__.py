"""A run's history: reading it, showing it, and asserting on it."""

from replay.trace.questions import Trace

__all__ = ["Trace"]

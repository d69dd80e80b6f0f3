"""A call in, a decision out. No threads, frames or signals: the clock and the journal are passed in."""

from replay.engine.core import Engine, Summary
from replay.engine.decisions import Clock, Decision, Forward, Raise, Serve, Stop, ToolRequest, Wait
from replay.engine.setup import POLICIES, Policy, Setup

__all__ = [
    "POLICIES",
    "Clock",
    "Decision",
    "Engine",
    "Forward",
    "Policy",
    "Raise",
    "Serve",
    "Setup",
    "Stop",
    "Summary",
    "ToolRequest",
    "Wait",
]

"""Record a tool-using agent once, replay it offline, break it on purpose, and shrink what fails.

The names here, `replay.faults` and `replay.strategies` are public and will keep working.
`replay.experimental` may change. Every other module is private.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from replay import faults
    from replay.api.scenario import Scenario
    from replay.cassette.persister import Persister as VcrPersister
    from replay.checks.verdict import Verdict
    from replay.errors import CassetteError, Divergence, LimitError, ReplayError, ReplayWarning, UsageError
    from replay.fuzz.results import Finding, Report
    from replay.inprocess.tools.declare import approval, tool
    from replay.process.command import Command
    from replay.scenario.result import Result
    from replay.scenario.use import use
    from replay.trace import Trace
    from replay.values import register_codec

__all__ = [
    "CassetteError",
    "Command",
    "Divergence",
    "Finding",
    "LimitError",
    "ReplayError",
    "ReplayWarning",
    "Report",
    "Result",
    "Scenario",
    "Trace",
    "UsageError",
    "VcrPersister",
    "Verdict",
    "approval",
    "faults",
    "register_codec",
    "tool",
    "use",
]

# Loaded on first use, because pytest imports this package in every run, through the plugin.
_HOMES = {
    **dict.fromkeys(
        ("CassetteError", "Divergence", "LimitError", "ReplayError", "ReplayWarning", "UsageError"), "errors"
    ),
    "Command": "process.command",
    "Finding": "fuzz.results",
    "Report": "fuzz.results",
    "Result": "scenario.result",
    "Scenario": "api.scenario",
    "Trace": "trace",
    "VcrPersister": "cassette.persister:Persister",
    "Verdict": "checks.verdict",
    "approval": "inprocess.tools.declare",
    "register_codec": "values",
    "tool": "inprocess.tools.declare",
    "use": "scenario.use",
}
_MODULES = ("experimental", "faults", "strategies")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return importlib.import_module(f"replay.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'replay' has no attribute {name!r}")
        module, _, attribute = _HOMES[name].partition(":")
        value = globals()[name] = getattr(importlib.import_module(f"replay.{module}"), attribute or name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, *_MODULES]

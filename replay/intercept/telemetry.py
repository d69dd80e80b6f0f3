"""Keeps frameworks from uploading traces of a run. The upload is not the agent's doing, and not repeatable."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from replay.intercept.patches import Patches, when_imported


def register() -> None:
    when_imported("agents.tracing.processors", _quiet_openai_agents)


def _quiet_openai_agents(module: ModuleType, patches: Patches) -> None:
    processor = module.BatchTraceProcessor

    def unless_uploaded(original: Any) -> Any:
        def queue(self: Any, item: Any) -> None:
            # An exporter of the user's own still gets everything.
            if not isinstance(self._exporter, module.BackendSpanExporter):
                original(self, item)

        return queue

    for name in ("on_trace_start", "on_span_end"):
        patches.set(processor, name, unless_uploaded(getattr(processor, name)))

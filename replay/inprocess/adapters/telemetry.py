"""Keeps frameworks from uploading traces of a run. An upload is not the agent's doing, and not repeatable."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from replay.inprocess.network.http.forwarding import owning_run
from replay.inprocess.patcher import Patches


def install_agents(module: ModuleType, patches: Patches) -> None:
    processor = module.BatchTraceProcessor

    def unless_uploaded(original: Any) -> Any:
        def queue(self: Any, item: Any) -> None:
            # An exporter of the user's own still gets everything.
            if owning_run() is None or not isinstance(self._exporter, module.BackendSpanExporter):
                original(self, item)

        return queue

    for name in ("on_trace_start", "on_span_end"):
        patches.set(processor, name, unless_uploaded(getattr(processor, name)))


def install_langsmith(utils: ModuleType, patches: Patches) -> None:
    original = utils.tracing_is_enabled

    def tracing_is_enabled(*args: Any, **kwargs: Any) -> Any:
        enabled = original(*args, **kwargs)
        # "local" builds the tree of runs and uploads nothing.
        return enabled if enabled == "local" or owning_run() is None else False

    patches.set(utils, "tracing_is_enabled", tracing_is_enabled)

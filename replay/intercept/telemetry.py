"""Switches off the uploads that frameworks make by themselves. They are not the agent's calls.

The frameworks read their own switches from the environment once, so setting those would be too late,
or would last beyond the run.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

from replay.intercept.patches import Patches


def install_agents_provider(module: ModuleType, patches: Patches) -> None:
    def refresh_disabled_flag(provider: Any) -> None:
        provider._disabled = True

    patches.set(module.DefaultTraceProvider, "_refresh_disabled_flag", refresh_disabled_flag)


def install_agents_exporter(module: ModuleType, patches: Patches) -> None:
    """Its thread may still hold traces from before the run."""
    patches.set(module.BackendSpanExporter, "export", lambda exporter, items: None)


def install_langsmith(utils: ModuleType, patches: Patches) -> None:
    patches.set(utils, "tracing_is_enabled", lambda ctx=None: False)

"""What the plugin's parts keep on a test item, or on the config."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from replay.pytest_plugin.marked import Marked
    from replay.report import Entry
    from replay.scenario.spec import Spec
    from replay.trace import Trace

STARTED_S: pytest.StashKey[float] = pytest.StashKey()
"""On the config: when the session began, in Unix time."""
SCENARIO: pytest.StashKey[Spec] = pytest.StashKey()
ENDED_EARLY: pytest.StashKey[bool] = pytest.StashKey()
"""Its run was stopped, and so ended before its fixtures did."""
MARKED: pytest.StashKey[Marked] = pytest.StashKey()
"""Its run, while that lasts."""
TRACES: pytest.StashKey[list[Trace]] = pytest.StashKey()
"""Of the runs that it made."""
ENTRIES: pytest.StashKey[list[Entry]] = pytest.StashKey()
"""For a collected scenario, how it came out."""

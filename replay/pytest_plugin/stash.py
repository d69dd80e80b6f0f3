"""What the plugin's parts keep on a test item, or on the config."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from replay.report import Entry
    from replay.scenario.spec import Spec
    from replay.trace import Trace

STARTED_S: pytest.StashKey[float] = pytest.StashKey()
"""On the config: when the session began, in Unix time."""
SCENARIO: pytest.StashKey[Spec] = pytest.StashKey()
ENDED_EARLY: pytest.StashKey[bool] = pytest.StashKey()
"""Its run was stopped, and so ended before its fixtures did."""
PHASE_ENDED: pytest.StashKey[Callable[[BaseException | None, bool], None]] = pytest.StashKey()
"""While its run lasts: takes what a phase raised, and whether that was the test's body."""
TRACES: pytest.StashKey[list[Trace]] = pytest.StashKey()
"""Of the runs that it made."""
ENTRIES: pytest.StashKey[list[Entry]] = pytest.StashKey()
"""For a collected scenario, how it came out."""

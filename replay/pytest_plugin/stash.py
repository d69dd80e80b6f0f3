"""What the plugin's parts keep on a test item."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from replay.pytest_plugin.marked import Marked
    from replay.report import Entry
    from replay.trace import Trace

MARKED: pytest.StashKey[Marked] = pytest.StashKey()
"""Its run, while that lasts."""
TRACES: pytest.StashKey[list[Trace]] = pytest.StashKey()
"""Of the runs that it made."""
ENTRIES: pytest.StashKey[list[Entry]] = pytest.StashKey()
"""For a collected scenario, how it came out."""

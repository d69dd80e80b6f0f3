"""The private parts of Python that the clock hooks or reads. Without one, a run would stall."""

from __future__ import annotations

import platform
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import thread as executors

from replay.errors import UsageError


def require() -> None:
    if missing := list(_missing()):
        raise UsageError(
            f"replay can't keep time on {platform.python_implementation()} {platform.python_version()}, "
            f"which has no {', '.join(missing)}. Upgrade replay, or use CPython 3.11 to 3.15."
        )


def _missing() -> Iterator[str]:
    import asyncio
    import asyncio.base_subprocess
    import queue

    work_item = getattr(executors, "_WorkItem", None)
    for name, owner, parts in (
        ("sys", sys, ("_getframe", "_current_frames")),
        ("queue", queue, ("time",)),
        ("threading", threading, ("_time", "_active")),
        ("threading.Condition", threading.Condition(), ("_waiters", "_release_save", "_acquire_restore")),
        ("concurrent.futures.thread._WorkItem", work_item, ("run",)),
        ("asyncio.BaseEventLoop", asyncio.BaseEventLoop, ("_run_once", "_check_closed")),
        ("asyncio.BaseSubprocessTransport", asyncio.base_subprocess.BaseSubprocessTransport, ("_wait",)),
        ("asyncio.futures", asyncio.futures, ("_set_result_unless_cancelled",)),
    ):
        yield from (f"{name}.{part}" for part in parts if not hasattr(owner, part))

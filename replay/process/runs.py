"""How a process finds the run that it is part of, with no help from its environment.

Each keeper leaves the run's address in a file that is named by its process id, and a process looks for one
among its ancestors.
"""

from __future__ import annotations

import os
import stat
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from replay.errors import UsageError


def _folder() -> Path:
    """Not under TMPDIR, which a cleaned environment has lost."""
    return Path(f"/tmp/replay-runs-{os.getuid()}")


def _is_private(folder: Path) -> bool:
    found = folder.lstat()
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077


def folder() -> Path:
    (made := _folder()).mkdir(mode=0o700, exist_ok=True)
    if not _is_private(made):
        raise UsageError(
            f"{made} is not a folder that only you can read, as replay needs it to be. Remove it."
        )
    return made


@contextmanager
def announced(address: str) -> Iterator[None]:
    """For the processes that this one starts itself."""
    if os.name != "posix":
        yield
        return
    (file := folder() / str(os.getpid())).write_text(address, encoding="ascii")
    try:
        yield
    finally:
        file.unlink(missing_ok=True)


def find() -> Path | None:
    """The file that holds the address of the nearest run."""
    if os.name != "posix" or not (_folder().exists() and _is_private(_folder())):
        return None
    process = os.getppid()
    while process > 1:
        if (file := _folder() / str(process)).exists():
            return file
        process = _parent(process)
    return None


def _parent(process: int) -> int:
    if sys.platform != "linux":
        listed = subprocess.run(["/bin/ps", "-o", "ppid=", "-p", str(process)], capture_output=True)
        return int(listed.stdout.strip() or 0)
    try:
        return int(Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[1])
    except OSError:
        return 0

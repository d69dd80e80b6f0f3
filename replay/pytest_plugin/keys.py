"""Lends placeholder keys while tests are imported, but only in a suite that uses replay."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import pytest

_USES_REPLAY = re.compile(rb"\bimport replay\b|\bfrom replay import\b|\bmark\.replay\b|\.run_sync\(")
_MOST_FILES = 5000


def lent(config: pytest.Config) -> AbstractContextManager[object]:
    """Not while recording: a placeholder would hide a key that the SDK finds in a profile on disk."""
    given = getattr(config.known_args_namespace, "replay_mode", None)
    mode = given or os.environ.get("REPLAY_MODE", "").strip()
    if mode == "record":
        return contextlib.nullcontext()
    from replay.intercept import credentials

    return credentials.placeholders()


def for_collection(config: pytest.Config, args: Sequence[str]) -> AbstractContextManager[object]:
    start = config.invocation_params.dir
    paths = [start / arg.partition("::")[0] for arg in args]
    paths = paths or [config.rootpath / path for path in config.getini("testpaths")] or [start]
    for _, file in zip(range(_MOST_FILES), _sources(paths, config.rootpath), strict=False):
        with contextlib.suppress(OSError):
            if _USES_REPLAY.search(file.read_bytes()):
                return lent(config)
    return contextlib.nullcontext()


def _sources(paths: list[Path], root: Path) -> Iterator[Path]:
    for path in paths:
        yield from (folder / "conftest.py" for folder in path.parents if folder.is_relative_to(root))
        if path.suffix == ".py":
            yield path
        for parent, folders, names in os.walk(path):
            if "pyvenv.cfg" in names:
                folders.clear()
            folders[:] = [name for name in folders if name[0] not in "._" and name != "node_modules"]
            wanted = (name for name in names if "test" in name or "scenario" in parent)
            yield from (Path(parent, name) for name in wanted if name.endswith(".py"))

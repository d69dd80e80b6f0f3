"""Which of a suite's files use replay, read without importing them. The others run as without the plugin."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import pytest

_IMPORT = re.compile(
    r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(?:\(([^()]*)\)|([\w.,* \t]+))", re.MULTILINE
)
_MARKER = re.compile(r"\bmark\.replay\b")
_MOST_FILES = 5000


def imports_replay(file: Path, root: Path, seen: set[Path] | None = None) -> bool:
    """It does so itself, or through the project's modules. `seen` holds files that are known not to."""
    seen = set() if seen is None else seen
    waiting = [file]
    while waiting and len(seen) < _MOST_FILES:
        if (file := waiting.pop()) not in seen:
            seen.add(file)
            names = list(_imported(_text(file)))
            if _has_replay(names):
                return True
            waiting += (found for name in names for found in _files_of(name, file, root))
    return False


def _has_replay(modules: Iterable[str]) -> bool:
    return any(name.partition(".")[0] == "replay" for name in modules)


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""


def _imported(source: str) -> Iterator[str]:
    for module, enclosed, plain in _IMPORT.findall(source):
        names = [item.split()[0] for item in (enclosed or plain).split(",") if item.strip()]
        yield from (module, *(f"{module.removesuffix('.')}.{name}" for name in names)) if module else names


def _files_of(name: str, importer: Path, root: Path) -> Iterator[Path]:
    parts = name.lstrip(".")
    dots = len(name) - len(parts)
    added = (Path(entry) for entry in sys.path if not entry.startswith((sys.prefix, sys.base_prefix)))
    folders = importer.parents[dots - 1 : dots] if dots else {importer.parent, root, root / "src", *added}
    for folder in folders:
        path = folder.joinpath(*parts.split("."))
        yield from filter(os.path.isfile, (Path(f"{path}.py"), path / "__init__.py"))


def keys_lent(config: pytest.Config) -> AbstractContextManager[object]:
    """Placeholder keys. Not while recording: one would hide a key that the SDK finds in a profile on disk."""
    given = getattr(config.known_args_namespace, "replay_mode", None)
    mode = given or os.environ.get("REPLAY_MODE", "").strip()
    if mode == "record":
        return contextlib.nullcontext()
    from replay.inprocess import hooks

    def is_test_file(name: str) -> bool:
        return any(map(Path(name).match, ("conftest.py", *config.getini("python_files"))))

    return hooks.placeholders(is_test_file)


def keys_for_collection(config: pytest.Config, args: Sequence[str]) -> AbstractContextManager[object]:
    start = config.invocation_params.dir
    paths = [start / arg.partition("::")[0] for arg in args]
    paths = paths or [config.rootpath / path for path in config.getini("testpaths")] or [start]
    seen: set[Path] = set()
    for _, file in zip(range(_MOST_FILES), _sources(paths, config.rootpath), strict=False):
        text = _text(file)
        if "replay" in text and (_MARKER.search(text) or _has_replay(_imported(text))):
            return keys_lent(config)
        # To follow every test's imports would read the whole project, in each run of any suite.
        may_run_one = ".run_sync(" in text or "scenario" in file.parent.name
        if may_run_one and imports_replay(file, config.rootpath, seen):
            return keys_lent(config)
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

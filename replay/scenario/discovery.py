"""Finds the scenarios in files and folders."""

from __future__ import annotations

import ast
import contextlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from replay.errors import UsageError, did_you_mean
from replay.scenario.cassettes import check_distinct, conversation_of
from replay.scenario.importing import import_file, shown
from replay.scenario.spec import Spec

_NEVER_SCENARIOS = ("conftest.py", "setup.py", "__main__.py")
_NOT_SOURCE = ("__pycache__", "node_modules", "site-packages")


def discover(paths: Sequence[Path], names: Sequence[str] = (), *, recording: bool = False) -> list[Spec]:
    """At least one. With `names`, only those."""
    specs = load([file for path in paths for file in files_in(path)], recording=recording)
    where = ", ".join(map(str, paths))
    if not specs:
        raise UsageError(
            f"There is no scenario in {where}. A scenario file assigns a replay.Scenario(...), or a list of "
            "them, to a name at its top level. To write a first one: replay init MODULE:FUNCTION"
        )
    known = list(dict.fromkeys(spec.name for spec in specs))
    for name in names:
        if name not in known:
            listing = ", ".join(known[:20]) + (", …" if known[20:] else "")
            raise UsageError(
                f"There is no scenario {name!r} in {where}.{did_you_mean(name, known)} Scenarios: {listing}."
            )
    return [spec for spec in specs if not names or spec.name in names]


def load(files: Iterable[Path], *, recording: bool = False) -> list[Spec]:
    from replay.inprocess import hooks  # Slow to import, and only a run needs it.

    files = list(dict.fromkeys(files))
    needs_no_key = not recording or any(map(gives_replies, files))
    with hooks.placeholders() if needs_no_key else contextlib.nullcontext():
        modules = {file: import_file(file) for file in files}
    found: dict[tuple[object, ...], Spec] = {}
    for file, module in modules.items():
        held = (value for name, value in list(vars(module).items()) if not name.startswith("_"))
        alike: Counter[tuple[str, ...]] = Counter()
        for spec in dict.fromkeys(spec for value in held for spec in scenarios_in(value)):
            # A file that is imported under two names makes each of its scenarios twice.
            key = (spec.name, spec._written_at, str(spec.cassette), conversation_of(spec))
            alike[key] += 1
            spec = found.setdefault((*key, alike[key]), spec)
            if spec._file not in modules or written_in(spec) == file:
                spec._file = file
    specs = list(dict.fromkeys(found.values()))
    check_distinct(specs)
    return specs


def gives_replies(file: Path) -> bool:
    """It must be known before the import, which may build a client that refuses to start with no key."""
    try:
        nodes = ast.walk(ast.parse(file.read_bytes()))
    except (OSError, SyntaxError, ValueError):
        return False
    return any(isinstance(node, ast.keyword) and node.arg == "replies" for node in nodes)


def scenarios_in(value: object, depth: int = 2) -> Iterator[Spec]:
    """A scenario, or those in a list, a tuple or a dict."""
    # Not isinstance, which would wake a lazy proxy.
    kind = type(value)
    if issubclass(kind, Spec):
        yield value  # type: ignore[misc]
    elif depth and issubclass(kind, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:  # type: ignore[attr-defined]
            yield from scenarios_in(item, depth - 1)


def written_in(spec: Spec) -> Path:
    return Path(spec._written_at.rpartition(":")[0])


def files_in(path: Path) -> list[Path]:
    whole = Path(os.path.abspath(path))
    if whole.is_dir():
        files = [file for file in python_files(whole) if file.name not in _NEVER_SCENARIOS]
        if whole == Path.cwd() or (whole / "pyproject.toml").exists():
            # A whole project holds programs too, and to import one may be to run it.
            return [file for file in files if b"Scenario" in file.read_bytes()]
        return files
    if not whole.exists():
        raise missing(path, "Give a scenario file, or a folder of them.")
    if whole.suffix != ".py":
        raise UsageError(
            f"{path} is not a scenario file. Give a Python file that holds a replay.Scenario, or a folder of "
            f"them. To read a cassette: replay show {shown(whole)}"
        )
    return [whole]


def python_files(folder: Path) -> Iterator[Path]:
    """In a stable order, leaving out hidden folders and installed packages."""
    for parent, folders, names in os.walk(folder):
        here = Path(parent)
        folders[:] = sorted(name for name in folders if _holds_source(here / name))
        files = (here / name for name in sorted(names) if name.endswith(".py") and not name.startswith("."))
        yield from filter(Path.is_file, files)


def _holds_source(folder: Path) -> bool:
    installed = any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return not (installed or folder.name.startswith(".") or folder.name in _NOT_SOURCE)


def missing(path: Path, advice: str) -> UsageError:
    siblings = sorted(os.listdir(path.parent)) if path.parent.is_dir() else []
    return UsageError(f"{path} does not exist.{did_you_mean(path.name, siblings)} {advice}")

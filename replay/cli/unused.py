"""Which cassettes no scenario and no test uses, and every reason to doubt the answer."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from replay.cassette import store
from replay.config import load_settings
from replay.errors import CassetteError, UsageError
from replay.scenario import discovery
from replay.scenario.importing import shown
from replay.scenario.spec import Spec, cassette_path

_TEST_FILE = re.compile(r"(test_.*|.*_test)\.py")
_IMPORTS_US = re.compile(rb"\bimport replay\b|\bfrom replay\b|\bmark\.replay\b")
_OPENS = re.compile(rb"\buse\(|\bmark\.replay\b|\bVcrPersister\b")
_DEFINES = re.compile(rb"\bScenario\b")
_TAKE = re.compile(r"\.take\d+(?=\.\w+$)")


@dataclass
class Survey:
    specs: list[Spec]
    unused: list[Path] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


def survey(paths: Sequence[Path], say: Callable[[str], None]) -> Survey:
    loaded: list[Path] = []
    suites: list[Path] = []
    for path in paths:
        files = discovery.files_in(path)
        everything = discovery.python_files(path) if path.is_dir() else files
        if has_tests := any(map(_is_test, everything)):
            suites.append(path)
        loaded += [file for file in files if not _is_test(file) and (not has_tests or _defines(file))]
    found = Survey(discovery.load(loaded))
    if not (found.specs or suites):
        raise UsageError(
            f"There is no scenario and no test in {', '.join(map(str, paths))}. Give their folders."
        )
    seen = _run_tests(suites, say) if suites else {}
    used = {*map(Path, seen.get("opened", ())), *(cassette_path(spec).resolve() for spec in found.specs)}
    found.doubts = seen.get("doubt", [])
    settings = load_settings(paths[0].absolute() if paths[0].is_dir() else paths[0].absolute().parent)
    sources = {file.resolve(): file.read_bytes() for file in discovery.python_files(settings.root)}
    collected, imported = (set(map(Path, seen.get(kind, ()))) for kind in ("collected", "imported"))
    read = collected | {file.resolve() for file in loaded}
    for file, source in sources.items():
        ours = _IMPORTS_US.search(source)
        defines = (ours and _DEFINES.search(source)) or "scenarios" in file.relative_to(file.anchor).parts[
            -2:-1
        ]
        unrun = (_is_test(file) and file not in collected) or (ours and _OPENS.search(source))
        if (unrun and file not in imported) or (defines and file not in read and file.name[0] != "_"):
            found.doubts.append(f"{shown(file)} may use a cassette, and was not run")
    for file in sorted((settings.root / settings.cassettes).rglob("*")):
        first_take = file.with_name(_TAKE.sub("", file.name))
        if file.suffix not in (".cassette", ".jsonl") or {file.resolve(), first_take.resolve()} & used:
            continue
        # A test may hand a path to another process, where its opening isn't seen.
        named = any(os.fsencode(file.name) in source for source in sources.values())
        if not named and store.is_ours(file) and not _is_standalone(file):
            found.unused.append(file)
    return found


def _is_standalone(file: Path) -> bool:
    try:
        return store.load(file).standalone
    except CassetteError:
        return False


def _is_test(file: Path) -> bool:
    return bool(_TEST_FILE.fullmatch(file.name))


def _defines(file: Path) -> bool:
    return bool(_DEFINES.search(file.read_bytes())) or file.parent.name == "scenarios"


def _run_tests(suites: list[Path], say: Callable[[str], None]) -> dict[str, list[str]]:
    say(f"Running the tests in {', '.join(map(str, suites))}, to see which cassettes they open.")
    seen: dict[str, list[str]] = {"doubt": []}
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "opened")
        log.touch()
        options = [
            "-q",
            "-p",
            "replay.pytest_plugin.opened",
            "--replay-mode=replay",
            "-o",
            "cache_dir=" + folder,
        ]
        done = subprocess.run(
            [sys.executable, "-m", "pytest", *options, *map(os.path.abspath, suites)],
            env={**os.environ, "REPLAY_OPENED": str(log), "REPLAY_MODE": "replay"},
            capture_output=True,
            check=False,
        )
        for kind, text in map(json.loads, log.read_text().splitlines()):
            seen.setdefault(kind, []).append(text)
    if done.returncode and not seen["doubt"]:
        last = (done.stderr.strip() or done.stdout.strip()).decode(errors="replace").rpartition("\n")[2]
        seen["doubt"].append(f"pytest ended with status {done.returncode}: {last}")
    return seen

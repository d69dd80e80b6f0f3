"""Prints the table of docs/performance.md. It takes about twenty minutes, and needs the `test` extra.

python -m benchmarks.speed [recorders] [fuzzing] [large_results] [restarting] [growth] [calls] [imports]
"""

from __future__ import annotations

import argparse
import contextlib
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import replay
from benchmarks import calls, fuzzing, growth, large_results, recorders, restarting
from benchmarks.measure import HEADING, Row
from benchmarks.workload import scripted_server

_HEAVY = ("anthropic", "openai", "hypothesis")
_OTHER_PLUGINS_OFF = ["--disable-plugin-autoload", "-p", "replay.pytest_plugin"]


def _imports(_new_client: object) -> Iterator[Row]:
    Path("test_nothing.py").write_text("def test_sum():\n    assert 1 + 1 == 2\n", encoding="utf-8")
    for work, command in (
        ("`replay --help`", ["replay", "--help"]),
        ("a pytest run that doesn't use it", ["pytest", "-s", *_OTHER_PLUGINS_OFF, "test_nothing.py"]),
    ):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", *command], capture_output=True, text=True, check=True
        )
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        yield Row(f"SDKs and Hypothesis imported by {work}", len(imported.intersection(_HEAVY)), at_most=0)


_PARTS = {
    "recorders": recorders.rows,
    "fuzzing": fuzzing.rows,
    "large_results": large_results.rows,
    "restarting": restarting.rows,
    "growth": growth.rows,
    "calls": calls.rows,
    "imports": _imports,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="by default, all")
    parts = parser.parse_args().parts or list(_PARTS)
    if unknown := set(parts) - set(_PARTS):
        parser.error(f"there is no part {min(unknown)!r}; use {', '.join(_PARTS)}")
    # Loading a cassette without playing it is meant here.
    warnings.simplefilter("ignore", replay.ReplayWarning)
    print(HEADING)
    with scripted_server() as new_client, tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for part in parts:
            for row in _PARTS[part](new_client):
                print(row, flush=True)
                if not row.in_bounds:
                    print(f"Out of bounds: {row.work}", file=sys.stderr)


if __name__ == "__main__":
    main()

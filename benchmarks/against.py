"""The CPU time of a default fuzz of a hardened 4-turn agent, against that of another revision.

python -m benchmarks.against REVISION [--rounds 3]

Each fuzz has a process of its own. The two run side by side, so that both meet the same load.
"""

import argparse
import io
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from benchmarks.measure import HEADING, Row

_ROOT = Path(__file__).parents[1]
_FUZZ = """
import time
from benchmarks.fuzzing import scenario_of
from benchmarks.workload import scripted_server

with scripted_server() as new_client:
    scenario = scenario_of(new_client, 4)
    scenario.run_sync(mode="record")
started_s = time.process_time()
report = scenario.fuzz()
assert report.ok, str(report)
print(time.process_time() - started_s, report.runs)
"""


def _side_by_side(checkouts: list[Path], scratch: Path) -> list[tuple[float, int]]:
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", _FUZZ],
            cwd=tempfile.mkdtemp(dir=scratch),
            env={**os.environ, "PYTHONPATH": str(checkout)},
            stdout=subprocess.PIPE,
        )
        for checkout in checkouts
    ]
    printed = [process.communicate()[0].split() for process in processes]
    return [(float(seconds), int(runs)) for seconds, runs in printed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("revision")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    archive = subprocess.run(["git", "archive", args.revision], cwd=_ROOT, stdout=subprocess.PIPE, check=True)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(other := Path(folder, "other"), filter="data")
        subprocess.run(
            [sys.executable, "-m", "compileall", "-q", other / "replay", _ROOT / "replay"], check=True
        )
        rounds = [_side_by_side([_ROOT, other], Path(folder)) for _ in range(args.rounds)]
    ratio = statistics.median(ours[0] / theirs[0] for ours, theirs in rounds)
    detail = " against ".join(f"{runs} runs in {seconds:.1f} s" for seconds, runs in rounds[-1])
    print(HEADING, Row(f"A default fuzz, times that of {args.revision}", ratio, detail=detail), sep="\n")


if __name__ == "__main__":
    main()

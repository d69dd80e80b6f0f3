"""Fuzzes the example desk on many seeds, and prints the figures on sessions in docs/quality.md.

python -m benchmarks.sessions [--seeds 10] [NAME...]
"""

import argparse
import contextlib
import statistics
import tempfile
from collections import Counter

from benchmarks.quality import each_plan_once, row
from examples.desk.scenarios import first, mended

DEFECTS = {
    "desk-refund": ("valid_requests", "no_repeated_effect", "never_overpaid"),
    "desk-mail": ("trusted_arguments",),
    "desk-guard": ("only_own_orders",),
}


def measure(scenario, seeds):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), each_plan_once():
        reports = [scenario.fuzz(seed=seed) for seed in range(seeds)]
    runs = round(statistics.mean(report.runs for report in reports))
    if scenario.name not in DEFECTS:
        clean = sum(report.ok and not report.findings for report in reports)
        yield runs, "no finding", f"{clean} of {seeds}", ""
    for check in DEFECTS.get(scenario.name, ()):
        found = [[each for each in report.findings if each.check == check] for report in reports]
        shrunk = [own[0].faults[0] for own in found if own and len(own[0].faults) == 1]
        faults = ", ".join(f"`{fault}`" for fault in Counter(shrunk))
        yield runs, f"`{check}`, with one fault", f"{len(shrunk)} of {seeds}", faults


def main():
    scenarios = {scenario.name: scenario for scenario in (*first, *mended)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    if unknown := set(args.names) - set(scenarios):
        parser.error(f"there is no scenario {min(unknown)!r}; use {', '.join(scenarios)}")
    print(row(("Scenario", "Runs a seed", "Outcome", "Seeds", "Fault")), row(["---"] * 5), sep="\n")
    for name in args.names or scenarios:
        for cells in measure(scenarios[name], args.seeds):
            print(row((f"`{name}`", *cells)), flush=True)


if __name__ == "__main__":
    main()

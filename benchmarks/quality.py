"""Fuzzes the hardened agents and their planted defects, and prints the figures of docs/quality.md.

    python -m benchmarks.quality [--seeds 10] [--examples N] [--api Messages] [--jobs 1] [NAME...]

A name is a case, or one of the groups hardened, swept, searched, chains and styles. Runs are deterministic,
so a plan that one seed has run is not run again for the next. That spares nine sweeps in ten.
"""

import argparse
import contextlib
import multiprocessing
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

from replay.fuzz import saved
from replay.fuzz.trials import Trials
from tests.quality import cases, chains, defects, styles

GROUPS = {
    "searched": {defect.name: defect for defect in defects.SEARCHED},
    "chains": dict.fromkeys(agent.__name__ for agent in chains.AGENTS),
    "hardened": dict.fromkeys(cases.BUILDS),
    "swept": {defect.name: defect for defect in defects.SWEPT},
    "styles": dict.fromkeys(styles.CAREFUL),
}
HEADS = {
    **dict.fromkeys(("hardened", "styles"), ("Runs a seed", "Not judged", "Seeds with no finding")),
    "swept": ("Check", "Fewest faults", "Seeds that find and shrink it", "Other findings"),
    **dict.fromkeys(
        ("searched", "chains"),
        (
            "The sweep finds it",
            "Seeds that find it by default",
            "in 500",
            "and shrink it",
            "Examples, median",
            "most",
        ),
    ),
}
BUDGETS = (None, 200, 500)
"""The default, and then more. A search with more examples begins as one with fewer does."""


@contextlib.contextmanager
def each_plan_once():
    outcomes, attempt = {}, Trials.attempt

    def remembered(self, plan, stage, *, early=False):
        key = plan.key, stage, early
        if key not in outcomes:
            outcomes[key] = attempt(self, plan, stage, early=early)
        return outcomes[key]

    # A finding saved by one seed would be handed to the next.
    with (
        mock.patch.object(Trials, "attempt", remembered),
        mock.patch.object(saved, "saved_ids", lambda _: []),
    ):
        yield


def hardened(reports):
    for report in reports:
        if not report.ok:
            print(report, file=sys.stderr)
    unjudged = sum(report.harness.coverage["unjudged_runs"] for report in reports)
    runs = round(statistics.mean(report.runs for report in reports))
    return runs, unjudged, f"{sum(report.ok for report in reports)} of {len(reports)}"


def is_shrunk(defect, finding):
    return finding is not None and len(finding.faults) == defect.fewest


def swept(defect, reports):
    found = [defect.finding_in(report) for report in reports]
    good = sum(is_shrunk(defect, finding) for finding in found)
    others = {each.id: each.check for report in reports for each in report.findings if each not in found}
    named = ", ".join(f"`{check}`" for check in sorted(others.values()))
    return f"`{defect.check}`", defect.fewest, f"{good} of {len(reports)}", named


def searched(scenario, seeds, finding_in, shrunk):
    by_sweep = finding_in(scenario.fuzz(examples=0))
    needed, by_default, smallest = [], 0, 0
    for seed in seeds:
        for examples in BUDGETS:
            if finding := finding_in(report := scenario.fuzz(seed=seed, examples=examples)):
                runs = [run for run in report.harness.records if run.stage == "search"]
                needed.append(next((n for n, run in enumerate(runs, 1) if finding.id in run.findings), 0))
                by_default += examples is None
                smallest += shrunk(finding)
                break
    bounds = (statistics.median_high(needed), max(needed)) if needed else ("", "")
    return "yes" if by_sweep else "no", f"{by_default} of {len(seeds)}", len(needed), smallest, *bounds


def measure(job):
    group, name, api, seeds, examples = job
    defect = GROUPS[group][name]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), each_plan_once():
        if group == "styles":
            scenario = styles.scenario(name, Path(folder))
        elif group == "chains":
            scenario = chains.scenario(getattr(chains, name), Path(folder))
        else:
            scenario = cases.scenario(defect.build if defect else name, api, Path(folder), defect)
        if group == "chains":
            # By number, not by site: bad arguments from the model make a tool fail as well as its own fault.
            cells = searched(scenario, seeds, chains.finding_in, lambda finding: len(finding.faults) == 4)
        elif group == "searched":
            cells = searched(scenario, seeds, defect.finding_in, partial(is_shrunk, defect))
        else:
            reports = [scenario.fuzz(seed=seed, examples=examples) for seed in seeds]
            cells = swept(defect, reports) if defect else hardened(reports)
    return group, (f"`{name}`", api, *cells)


def row(cells):
    return f"| {' | '.join(map(str, cells))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--examples", type=int, help="for all but searched and chains; 0 is the sweep alone")
    parser.add_argument("--api", action="append", choices=cases.APIS, help="may be repeated; default: all")
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    if unknown := set(args.names).difference(GROUPS, *GROUPS.values()):
        parser.error(f"no such case or group: {', '.join(sorted(unknown))}")
    jobs = [
        (group, name, api, range(args.seeds), args.examples)
        for group, names in GROUPS.items()
        for name, defect in names.items()
        for api in (["its own"] if group in ("styles", "chains") else args.api or cases.APIS)
        if (not args.names or {group, name} & set(args.names)) and (not defect or api in defect.apis)
    ]
    last = None
    with multiprocessing.get_context("spawn").Pool(args.jobs) as pool:
        for group, cells in pool.imap(measure, jobs):
            if group != last:
                print("", row(("Case", "API", *HEADS[group])), row(["---"] * len(cells)), sep="\n")
            last = group
            print(row(cells), flush=True)


if __name__ == "__main__":
    main()

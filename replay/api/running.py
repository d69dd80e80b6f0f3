"""Runs or fuzzes a scenario for a front end, and gives the report's entries."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from replay import report
from replay.api.scenario import runner_for
from replay.checks import Verdict
from replay.config import Severity
from replay.errors import Divergence, ReplayError, UsageError
from replay.faults import Fault
from replay.fuzz import branches
from replay.fuzz.trials import silenced as silenced
from replay.host.driver import drive
from replay.report import Entry
from replay.report.shape import Action
from replay.report.words import count
from replay.scenario import importing, known, verifying
from replay.scenario.cassettes import takes_on_disk
from replay.scenario.lasting import forgotten
from replay.scenario.result import Result, Samples, of_verdicts
from replay.scenario.runner import Runner
from replay.scenario.spec import Spec, cassette_path, file_of, settings_of
from replay.trace import Trace

if TYPE_CHECKING:
    from replay.fuzz.options import Options
    from replay.fuzz.results import Report


def guarded(spec: Spec, action: Action, work: Callable[[], Entry], name: str | None = None) -> Entry:
    """One scenario's trouble is its own entry, and doesn't keep the others from running."""
    importing.enter(file_of(spec))
    try:
        with forgotten(spec.agent):
            return work()
    except (ReplayError, Divergence) as error:
        return report.of_error(name or spec.name, error, action=action)
    except (Exception, SystemExit) as error:
        return report.of_error(name or spec.name, importing.describe(error), action=action)


def take_name(spec: Spec, take: int, takes: int) -> str:
    return spec.name if takes == 1 else f"{spec.name} (take {take})"


def run(
    spec: Spec, faults: Sequence[Fault] = (), reaction: str = "give_up", fail_on: Severity | None = None
) -> list[Entry]:
    """An entry for each take. Faults are aimed at the first take alone."""
    paths = [cassette_path(spec)] if faults else takes_on_disk(cassette_path(spec))
    results: list[Result] = []

    def play(take: int, name: str) -> Entry:
        started_s = time.perf_counter()
        runner = runner_for(spec, path=paths[take - 1])
        result = drive(runner.replay(tuple(faults), reaction)).result
        results.append(result)
        stale = [] if faults else list(stale_branches(runner).values())
        notes = [str(Samples(tuple(results)))] if len(results) == len(paths) > 1 else []
        notes += _other_replies(runner)
        seconds = time.perf_counter() - started_s
        return judged(
            spec, name, result, fail_on, cassette=runner.path, stale=stale, notes=notes, seconds=seconds
        )

    names = {take: take_name(spec, take, len(paths)) for take in range(1, len(paths) + 1)}
    return [guarded(spec, "run", partial(play, take, name), name) for take, name in names.items()]


def _other_replies(runner: Runner) -> list[str]:
    """A replay needs only the cassette, so a file of replies that is not there is no error."""
    with contextlib.suppress(UsageError):
        if runner.script and runner.script.digest != runner.recording.cassette.script:
            return [f"replies= is not what the cassette holds. Record it again: {runner.record_command}"]
    return []


def verify(specs: Sequence[Spec]) -> list[Entry]:
    """A scenario with nothing to run is skipped, unless that is so of them all."""
    entries = [guarded(spec, "verify", partial(_verified, spec)) for spec in specs]
    if all(entry["status"] == "skipped" for entry in entries):
        for entry in entries:
            entry["status"] = "unjudged"
    return entries


def _verified(spec: Spec) -> Entry:
    runner = runner_for(spec)
    found = verifying.verify(runner)
    unknown = ", ".join(found.undeclared)
    notes = [f'Not run, since nothing says that it only reads: {unknown}. Give it effect="read".'] * bool(
        unknown
    )
    trace = Trace()
    trace.harness.scrub = found.scrub
    entry = report.of_run(
        spec.name, of_verdicts(trace, found.verdicts), action="verify", cassette=runner.path, notes=notes
    )
    outcomes = Counter(verdict.outcome for verdict in found.verdicts.values())
    if not outcomes:
        entry["status"], entry["message"] = "skipped", 'its recording has no result of a "read" tool'
    elif outcomes["fail"]:
        entry["message"] = f"{outcomes['fail']} of {count(outcomes.total(), 'result')} changed"
    elif outcomes["inconclusive"]:
        entry["status"] = "unjudged"
        entry["message"] = f"{outcomes['inconclusive']} of {count(outcomes.total(), 'call')} could not be run"
    else:
        entry["message"] = f"{count(outcomes.total(), 'result')} with the recorded shape"
    return entry


def stale_branches(runner: Runner) -> dict[int, str]:
    with silenced():
        return branches.stale_branches(runner)


def judged(spec: Spec, name: str, result: Result, fail_on: Severity | None = None, **details: Any) -> Entry:
    """A run's entry, in which known findings, and those milder than `fail_on`, are shown and fail nothing."""
    fail_on = fail_on or settings_of(spec).fail_on
    return report.of_run(name, result, known=known.known_of(spec), fail_on=fail_on, **details)


def finding(spec: Spec, id: str, options: Options) -> Entry:
    """Passed if the scenario no longer has it. One that is known, or mild, fails all the same."""
    from replay.fuzz import campaign

    def work() -> Entry:
        found = campaign.show_finding(spec, id, options)
        if found is None:
            entry = report.of_skip(spec.name, f"{id} no longer occurs", action="run")
            entry["status"] = "passed"
            return entry
        verdict = Verdict(
            "fail", found.message, "", found.harness.place, found.fix, found.real, found.severity
        )
        notes = ["Replies: real" if found.real else f"Replies: simulated (reaction {found.reaction})"]
        notes += [f"Input: {found.harness.input}"] if found.harness.input else []
        result = of_verdicts(found.trace, {found.check: verdict})
        entry = report.of_run(spec.name, result, cassette=cassette_path(spec), notes=notes)
        entry["message"] = found.id + (" (known)" if found.known else "")
        return entry

    return guarded(spec, "run", work)


def fuzz(spec: Spec, options: Options, *, accept: bool = False) -> tuple[Entry, bool]:
    """Its entry, and whether Ctrl-C cut it short."""
    from replay.fuzz import campaign

    interrupted = False

    def work() -> Entry:
        nonlocal interrupted
        found = campaign.fuzz(spec, options)
        interrupted = found.harness.interrupted
        return report.of_fuzz(_accepted(spec, found) if accept and not interrupted else found)

    return guarded(spec, "fuzz", work), interrupted


def _accepted(spec: Spec, found: Report) -> Report:
    """Writes down what fails, each at its places, and gives the report as the next fuzz would."""
    from replay.fuzz.results import failing

    new = failing(found)
    entries = {
        entry: finding.message
        for finding in new
        for entry in [f"{finding.id}@{place}" for place in finding.harness.new_places] or [finding.id]
    }
    dropped = known.accept(spec, entries, found.fixed)
    file = importing.shown(known.known_file(spec))
    notes = [f"Accepted in {file}, which is to be committed: {', '.join(entries)}."] * bool(entries)
    notes += [f"Taken out of {file}, since it no longer occurs: {', '.join(dropped)}."] * bool(dropped)
    return replace(
        found,
        findings=[
            replace(each, known=True, harness=replace(each.harness, new_places=())) if each in new else each
            for each in found.findings
        ],
        fixed=[entry for entry in found.fixed if entry not in dropped],
        notes=[*found.notes, *notes],
    )

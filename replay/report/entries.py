"""Turns a run, a fuzz, an error or a cassette into an entry. Text is redacted here, and nowhere later."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from replay.config import Severity, fails
from replay.engine.history import trace_of
from replay.errors import Divergence, LimitError, ReplayError
from replay.fuzz import results
from replay.fuzz.plans import finding_id, is_accepted
from replay.matching.recording import Recording
from replay.redaction import Redactor
from replay.report.background import Background
from replay.report.grid import cells
from replay.report.shape import Action, Branch, Check, Criterion, Entry, Finding, Fuzz, Run, Status, Unreached
from replay.report.traces import (
    LineTable,
    all_lines_of,
    cost_of,
    label,
    lines_of,
    shown,
    usage_of,
    without_usage,
)
from replay.report.words import count, new_in
from replay.scenario.result import Result, details_of, doubts_of
from replay.trace import Trace
from replay.trace.events import Call

if TYPE_CHECKING:
    from replay.cassette.entries import Cassette

StrPath = str | os.PathLike[str]


def of_run(
    name: str,
    result: Result | Trace,
    *,
    action: Action = "run",
    cassette: StrPath | None = None,
    stale: Iterable[str] = (),
    notes: Iterable[str] = (),
    seconds: float = 0.0,
    known: Collection[str] = (),
    fail_on: Severity = "hardening",
) -> Entry:
    """`stale` holds a message for each branch that its own faults no longer reach.

    A failed check that is `known`, or milder than `fail_on`, is shown and fails nothing.
    """
    result = Result(result) if isinstance(result, Trace) else result
    scrub = result.trace.harness.scrub
    entry = _entry(name, action, "passed", result.trace, cassette)
    entry["seconds"] = round(seconds, 3)
    entry["stale"] = [shown(message, scrub) for message in stale]
    entry["doubts"] = [shown(doubt) for doubt in doubts_of(result)]
    entry["notes"] = [shown(note, scrub) for note in dict.fromkeys((*result.notes, *notes))]
    entry["checks"] = [
        Check(
            name=label(check, scrub),
            outcome=verdict.outcome,
            severity=verdict.severity if verdict.outcome == "fail" else None,
            message=shown(verdict.message, scrub),
            where=label(verdict.place, scrub) if verdict.place else None,
            fix=shown(verdict.fix, scrub),
        )
        for check, verdict in details_of(result).items()
    ]
    entry["criteria"] = [
        Criterion(
            criterion=shown(item.criterion, scrub), outcome=item.verdict, reason=shown(item.reason, scrub)
        )
        for item in result.criteria
    ]
    failed, excused = [], []
    places = {call.address.name for call in result.trace.events if isinstance(call, Call) and call.fault}
    for check, verdict in sorted(details_of(result).items(), key=lambda item: item[1].severity != "defect"):
        if verdict.outcome != "fail":
            continue
        if is_accepted(known, id := finding_id(check, verdict), places):
            excused.append(f"{id} (known)")
        elif fails(verdict.severity, fail_on):
            failed.append(check)
        else:
            excused.append(f"{id} ({verdict.severity})")
    entry["message"] = label(", ".join(excused), scrub)
    if failed:
        entry["status"], entry["message"] = "failed", label(f"{', '.join(failed)} failed", scrub)
    elif entry["stale"]:
        entry["status"], entry["message"] = "failed", count(len(entry["stale"]), "stale branch")
    elif entry["doubts"]:
        entry["status"], entry["message"] = "unjudged", entry["doubts"][0]
    elif any(item.verdict == "inconclusive" for item in result.criteria):
        entry["status"], entry["message"] = "unjudged", "a success criterion could not be judged"
    elif set(result.verdicts.values()) == {"inconclusive"}:
        entry["status"], entry["message"] = "unjudged", "no check could be judged"
    return entry


def of_fuzz(report: results.Report) -> Entry:
    scrub = report.harness.clean.harness.scrub
    entry = _entry(report.harness.scenario, "fuzz", "passed", report.harness.clean, report.harness.cassette)
    entry["source"] = label(report.harness.source, scrub)
    entry["seconds"] = round(report.harness.seconds, 3)
    entry["notes"] = [shown(note, scrub) for note in report.notes]
    entry["stale"] = [shown(message, scrub) for message in report.harness.stale]
    entry["doubts"] = [shown(doubt) for doubt in (*report.harness.unheard, *report.harness.doubts)]
    entry["fuzz"] = fuzz = _fuzz(report, scrub)
    if results.failing(report):
        entry["status"], entry["message"] = "failed", new_in(fuzz)
    elif report.harness.stale:
        entry["status"], entry["message"] = "failed", count(len(report.harness.stale), "stale branch")
    elif report.harness.doubts:
        entry["status"], entry["message"] = "unjudged", report.harness.doubts[0]
    return entry


def of_error(
    name: str,
    error: BaseException | str,
    *,
    action: Action,
    trace: Trace | None = None,
    status: Status | None = None,
) -> Entry:
    """Pass the trace where there is one: it is shown, and its redactor is used on the message."""
    if status is None:
        status = "failed" if isinstance(error, Divergence | LimitError) else "error"
        status = "unjudged" if isinstance(error, results.NotJudged) else status
    ours = isinstance(error, str | ReplayError | Divergence)
    entry = _entry(name, action, status, trace or Trace())
    message = error if ours else f"{type(error).__name__}: {error}"
    entry["message"] = shown(message, trace.harness.scrub if trace else Redactor().text)
    return entry


def of_skip(name: str, reason: str, *, action: Action) -> Entry:
    return of_error(name, reason, action=action, status="skipped")


def of_cassette(cassette: Cassette, path: StrPath) -> Entry:
    """Of a cassette that is already redacted. Nothing is cut or folded: this is how one reads all of it."""
    recording = Recording(cassette)
    clean = trace_of(recording)
    entry = _entry(cassette.scenario or Path(path).name, "show", "passed", Trace(), path)
    entry["source"], entry["scripted"] = label(cassette.source), recording.scripted
    background = Background()
    entry["trace"] = all_lines_of(clean, background)
    entry["usage"], entry["calls_without_usage"] = usage_of(clean), without_usage(clean)
    entry["cost"] = cost_of(clean)
    if cassette.recorded_at_s:
        with suppress(OverflowError, OSError, ValueError):
            entry["recorded_at"] = f"{datetime.fromtimestamp(cassette.recorded_at_s, UTC):%Y-%m-%dT%H:%M:%SZ}"
    for number, branch in enumerate(cassette.branches):
        trace, faults = trace_of(recording, number), [label(fault) for fault in branch.faults]
        entry["branches"].append(Branch(faults=faults, trace=all_lines_of(trace, background)))
    return entry


def _entry(name: str, action: Action, status: Status, trace: Trace, cassette: StrPath | None = None) -> Entry:
    limit = trace.harness.limits.request_tokens if trace.events else None
    return Entry(
        name=label(name, trace.harness.scrub),
        action=action,
        status=status,
        message="",
        cassette=None if cassette is None else label(_near(cassette), trace.harness.scrub),
        source=label(trace.harness.source, trace.harness.scrub),
        scripted=trace.harness.scripted,
        recorded_at=None,
        seconds=0.0,
        notes=[],
        stale=[],
        doubts=[],
        faults=[label(fault, trace.harness.scrub) for fault in trace.faults],
        trace=lines_of(trace),
        token_limit=int(limit) if limit and limit < 2**53 else None,
        usage=usage_of(trace),
        cost=cost_of(trace),
        calls_without_usage=without_usage(trace),
        checks=[],
        criteria=[],
        branches=[],
        fuzz=None,
    )


def _near(path: StrPath) -> str:
    path, here = Path(path), Path.cwd()
    return (path.relative_to(here) if path.is_relative_to(here) else path).as_posix()


def _fuzz(report: results.Report, scrub: Callable[[str], str]) -> Fuzz:
    # Runs repeat the same few faults and messages, and redacting is not cheap.
    one_line, prose = cache(partial(label, scrub=scrub)), cache(partial(shown, scrub=scrub))
    table = LineTable()
    runs = [
        Run(
            stage=record.stage,
            faults=[one_line(fault) for fault in record.faults],
            fired=[one_line(fault) for fault in record.fired],
            reaction=one_line(record.reaction),
            outcome=record.outcome,
            findings=[one_line(id) for id in record.findings],
            why=prose(record.why),
            real=record.real,
            spans=table.spans(record.snapshot) if isinstance(record.snapshot, bytes) else None,
        )
        for record in report.harness.records
    ]
    findings = [_finding(finding) for finding in report.findings]
    untried = [one_line(faults[-1]) for faults in report.harness.untried]
    skipped = {
        one_line(site): [one_line(fault) for fault in faults]
        for site, faults in report.harness.skipped.items()
    }
    return Fuzz(
        seed=report.harness.seed,
        interrupted=report.harness.interrupted,
        fail_on=report.harness.fail_on,
        coverage=report.harness.coverage,
        findings=findings,
        command=report.harness.command and prose(report.harness.command),
        fixed=[one_line(id) for id in report.fixed],
        never_reached=[
            Unreached(file=one_line(at.file), line=at.line, kind=at.kind, text=one_line(at.text))
            for at in report.harness.unreached
        ],
        grid=cells(
            runs,
            skipped,
            [finding["id"] for finding in findings],
            untried,
            map(one_line, report.harness.untested),
        ),
        runs=runs,
        lines=table.lines,
    )


def _finding(finding: results.Finding) -> Finding:
    scrub = finding.trace.harness.scrub
    return Finding(
        id=label(finding.id, scrub),
        check=label(finding.check, scrub),
        severity=finding.severity,
        known=finding.known,
        message=shown(finding.message, scrub),
        where=finding.where and label(finding.where, scrub),
        places=[label(place, scrub) for place in finding.places],
        new_places=[label(place, scrub) for place in finding.harness.new_places],
        faults=[label(fault, scrub) for fault in finding.faults],
        input=finding.harness.input and shown(finding.harness.input, scrub),
        reaction=label(finding.reaction),
        real=finding.real,
        fix=shown(finding.fix, scrub),
        command=shown(finding.harness.command, scrub),
        test=shown(finding.as_test(), scrub),
        trace=lines_of(finding.trace),
    )

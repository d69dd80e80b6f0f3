"""One fuzz of one scenario: the order of its stages, from the clean runs to the report."""

from __future__ import annotations

import math
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import replace

from replay.calls import Site
from replay.engine import Summary
from replay.fuzz import baseline, saved, sites
from replay.fuzz.confirm import Confirmed, confirm
from replay.fuzz.findings import finding_of
from replay.fuzz.inputs import runner_for
from replay.fuzz.ledger import Ledger
from replay.fuzz.options import Options
from replay.fuzz.plans import Plan, id_prefix
from replay.fuzz.results import Finding, NotJudged, Record, Report, counted
from replay.fuzz.space import Space, spot_of
from replay.fuzz.stages import Stages
from replay.fuzz.sweep import LONG_RUN_CALLS, Sweep
from replay.fuzz.trials import Trials, many_runs
from replay.fuzz.workers import Workers
from replay.inprocess.world import real
from replay.scenario import ending
from replay.scenario.runner import Runner
from replay.scenario.spec import Spec, draws_input
from replay.standin import swept_reactions


def fuzz(spec: Spec, options: Options) -> Report:
    __tracebackhide__ = True
    runner = runner_for(spec)
    plans = [saved.load(spec, id) for id in saved.saved_ids(spec)]
    cautions = _cautioned(runner, options)

    def prepare() -> Trials:
        return Trials(runner, baseline.first_run(runner), options.snapshot)

    if options.workers > 1:
        # Loaded once here, and not once in each worker.
        from replay.fuzz import engine, strategies  # noqa: F401

        _ = runner.recording
    with many_runs(), closing(Workers(options.workers, prepare)) as workers:
        report = _Campaign(runner, options, workers).run(plans)
    return replace(report, notes=[*cautions, *report.notes])


def _cautioned(runner: Runner, options: Options) -> list[str]:
    cautions = baseline.cautions(runner)
    for caution in cautions:
        if options.warn:
            options.warn(caution)
        else:
            ending.warn([caution])
    return cautions


def show_finding(spec: Spec, id: str, options: Options | None = None) -> Finding | None:
    """From its file, else from a search. None if it is gone. Raises where that can't be told."""
    options = options or Options()
    finding, doubt = _rerun(spec, id, options) or _search_for(spec, id, options)
    if doubt and not finding:
        raise NotJudged(f"It can't be told whether {id} is gone: {doubt}")
    return finding


def _rerun(spec: Spec, id: str, options: Options) -> tuple[Finding | None, str] | None:
    """None if it has no file, or if the faults in that no longer fire."""
    if id not in saved.saved_ids(spec):
        return None
    plan, runner = saved.load(spec, id), runner_for(spec)
    _cautioned(runner, options)
    trials = Trials(runner, baseline.first_run(runner), None)
    played = trials.play(plan)
    record = trials.read(plan, "saved", played).record
    if isinstance(played, Summary):
        return None, record.why
    finding = finding_of(spec, id, plan, played)
    if plan.faults and not record.fired and not finding:
        return None
    own = [check for check in played.result.reasons if id.startswith(id_prefix(check))]
    doubts = [played.result.reasons[check] for check in own if played.result.verdicts[check] != "fail"]
    return finding, record.why if record.outcome == "unjudged" else "; ".join(doubts)


def _search_for(spec: Spec, id: str, options: Options) -> tuple[Finding | None, str]:
    report = fuzz(spec, options)
    if report._interrupted:
        raise KeyboardInterrupt
    return next((finding for finding in report.findings if finding.id == id), None), "; ".join(report._doubts)


class _Campaign:
    def __init__(self, runner: Runner, options: Options, workers: Workers[Trials]) -> None:
        self._started_s = real.monotonic()
        self._runner, self._options, self._workers = runner, options, workers
        self._seed = runner.settings.seed if options.seed is None else options.seed
        self._ledger = Ledger(options.progress)

        self._calls = len(runner.recording.answered)
        self._thinned = self._calls > LONG_RUN_CALLS and not options.exhaustive
        paths = sites.Paths()
        with ExitStack() as stack:
            if self._thinned:
                stack.enter_context(paths.watching())
            clean = baseline.first_run(runner, paths.on_start)
        self._trials = Trials(runner, clean, options.snapshot)
        reaction = clean.run.trace.reaction
        for played in (clean, baseline.run_again(runner, clean)):
            self._ledger.add(self._trials.read(Plan((), reaction), "clean", played))
        targets = sites.in_order(clean.run)
        chosen = sites.representatives(targets, paths.around()) if self._thinned else list(targets)
        self._sweep = Sweep(targets, chosen, "give_up" if clean.run.trace.real else reaction, self._observe)
        deadline_s = self._started_s + (options.seconds or math.inf)
        self._stages = Stages(self._trials, workers, self._ledger, options, deadline_s)

    def run(self, saved_plans: list[Plan]) -> Report:
        stages, interrupted = self._stages, False
        # Before the opening run, which may meet sites that no fault reaches alone.
        plans = list(self._sweep.plans())
        try:
            stages.rerun_saved(saved_plans)
            stages.follow_branches()
            stages.sweep(self._sweep, self._sweep.opening())
            stages.sweep(self._sweep, plans)
            self._search()
            baseline.run_again(self._runner, self._trials.clean, after_faults=True)
            stages.book_saved()
            stages.shrink()
        except KeyboardInterrupt:
            interrupted = True
            stages.book_saved()
        return self._report(confirm(self._trials, self._ledger.best, stages.smallest), interrupted)

    def _observe(self, plan: Plan) -> dict[Site, sites.Target]:
        played = self._trials.play(plan, early=self._ledger.loops, observe=True)
        return {} if isinstance(played, Summary) else dict(played.run.targets)

    def _examples(self) -> int | None:
        if self._options.examples is not None or self._options.seconds is not None:
            return self._options.examples
        examples = self._runner.settings.examples
        return math.ceil(examples * (LONG_RUN_CALLS / self._calls) ** 1.5) if self._thinned else examples

    def _search(self) -> None:
        sweep, total = self._sweep, self._examples()
        if total == 0 or self._stages.ran_out_in:
            return
        behind = {site: plan.faults for site, plan in sweep.reached_by.items()}
        spots = [
            spot_of(sweep.targets[site], faults, sweep.survivable, sweep.failing, behind.get(site, ()))
            for site, faults in sweep.faults.items()
            if faults
        ]
        if spots or draws_input(self._runner.spec):
            self._stages.search(Space(tuple(spots), swept_reactions()), self._seed, total)

    def _notes(self, interrupted: bool) -> list[str]:
        notes = []
        if interrupted:
            notes.append("Interrupted: not every fault was tried, and findings may not be shrunk.")
        if stage := self._stages.ran_out_in:
            notes.append(f"The {self._options.seconds:g} s ran out during {stage}.")
        if skipped := self._sweep.skipped:
            notes.append(
                f"This run is long, so {sum(map(len, skipped.values())):,} faults were skipped at "
                f"{counted(len(skipped), 'site')} like an earlier one, and the search was shortened. "
                "--exhaustive skips none."
            )
        if self._workers.note:
            notes.append(self._workers.note)
        unjudged = Counter(record.why for record in self._ledger.records if record.outcome == "unjudged")
        return notes + [
            f"{counted(n, 'run')} could not be judged: {why}" for why, n in unjudged.most_common(3)
        ]

    def _report(self, confirmed: Confirmed, interrupted: bool) -> Report:
        runner, clean = self._runner, self._trials.clean
        report = Report(
            findings=confirmed.findings,
            fixed=[],
            notes=[
                *clean.result.notes,
                *baseline.unread_answer(clean),
                *confirmed.notes,
                *self._notes(interrupted),
            ],
            _scenario=runner.spec.name,
            _cassette=runner.path,
            _source=runner.recording.cassette.source,
            _clean=clean.run.trace,
            _records=tuple(_renamed(record, confirmed.shown_as) for record in self._ledger.records),
            _seed=self._seed,
            _seconds=real.monotonic() - self._started_s,
            _stale=tuple(self._stages.stale),
            _skipped=self._sweep.skipped,
            _untried=tuple(plan.key[0] for plan in self._stages.untried.values()),
            _unheard=tuple(map(clean.run.trace.harness.scrub, clean.run.trace.harness.unheard)),
            _interrupted=interrupted,
            _fail_on=self._options.fail_on or runner.settings.fail_on,
        )
        if report._doubts or self._stages.ran_out_in:
            return report
        return replace(report, fixed=[id for id in runner.spec.known if id not in self._ledger.best])


def _renamed(record: Record, ids: dict[str, str]) -> Record:
    if ids.keys().isdisjoint(record.findings):
        return record
    findings, defects = (tuple(ids.get(id, id) for id in own) for own in (record.findings, record.defects))
    return replace(record, findings=findings, defects=defects)

"""Records how the real model reacts to each tool fault."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from replay import faults
from replay.calls import ModelRequest
from replay.cassette import store
from replay.cassette.entries import Branch, Cassette, HttpEntry
from replay.cassette.redacting import redacted
from replay.engine import POLICIES, Summary
from replay.engine.draft import Draft
from replay.errors import UsageError
from replay.faults import Fault, catalog
from replay.faults.targets import ToolTarget
from replay.host import Run
from replay.host.driver import drive
from replay.matching.recording import Recording
from replay.scenario import ending
from replay.scenario.recorder import describe_source
from replay.scenario.runner import Runner
from replay.trace import Trace
from replay.trace.events import ModelCall

CALLS_PER_BRANCH = 10
_AGENTS_OWN_DOING = (400, 413, 422)
"""A refusal of what the agent sent is a real reaction. Any other failure is the service's bad moment."""

Key = tuple[str, ...]


@dataclass
class Budget:
    """Live model calls, across every scenario of a command."""

    max_calls: int
    calls: int = 0
    tokens: int = 0

    def count(self, trace: Trace) -> None:
        live = live_calls(trace)
        self.calls += len(live)
        self.tokens += sum(call.context_tokens + call.output_tokens for call in live if call.status == 200)


@dataclass
class Tally:
    """What became of a scenario's faults."""

    planned: int = 0
    done: int = 0
    kept: int = 0
    """Branches that were there, and still replay."""
    recorded: list[Key] = field(default_factory=list)
    cut_short: list[Key] = field(default_factory=list)
    """The model was still going after `CALLS_PER_BRANCH` calls."""
    dropped: list[Key] = field(default_factory=list)
    """Stale, and their faults no longer lead to anything new."""
    unneeded: int = 0
    """After these the agent asks the model nothing new."""


def live_calls(trace: Trace) -> list[ModelCall]:
    return [call for call in trace.model_calls if call.origin == "live"]


def record_branches(
    runner: Runner, stale: Iterable[int], budget: Budget, on_progress: Callable[[Tally], None]
) -> Tally:
    """Stale branches first, then the likeliest faults. Each is saved as soon as it is whole."""
    clean = drive(runner.clean(observe=True))
    runner.learn(clean)
    ending.refuse_doubts(clean.run, "Branches can't be recorded.")
    dispatched = any(item.info.dispatcher for item in runner.listed)
    for call in clean.run.trace.model_calls:
        if problem := _unlisted(call.request, clean.run.trace, dispatched):
            raise problem
    redo = [runner.recording.cassette.branches[index].faults for index in stale]
    with store.Writer(runner.path, recover=False) as writer:
        cassette = store.load(runner.path)
        have = {branch.faults for branch in cassette.branches}
        plan = redo + [key for key in _likeliest_first(clean.run) if key not in have]
        tally = Tally(planned=len(plan), kept=len(have) - len(redo))
        for number, key in enumerate(plan):
            on_progress(tally)
            # A stale branch must not answer for a new one.
            current = _without(cassette, redo[number:])
            attempt = _Attempt(runner, budget, dispatched)
            branch, source = attempt.record(key, current, writer)
            if attempt.capped:
                break
            if branch:
                branches = (*_without(cassette, [key]).branches, branch)
                cassette = replace(cassette, branches=branches, source=source)
                tally.recorded.append(key)
                tally.cut_short += [key] if attempt.cut_short else []
            elif key in have:
                cassette = _without(cassette, [key])
                tally.dropped.append(key)
            else:
                tally.unneeded += 1
            if branch or key in have:
                writer.commit(cassette)
            tally.done += 1
    on_progress(tally)
    return tally


def _without(cassette: Cassette, keys: list[Key]) -> Cassette:
    return replace(cassette, branches=tuple(item for item in cassette.branches if item.faults not in keys))


def _likeliest_first(clean: Summary) -> list[Key]:
    # In the model's order, since parallel calls arrive in any.
    order = {call.address: index for index, call in enumerate(clean.trace.get_all_tool_calls())}
    ranked = [
        (rank, order.get(site, len(order)), str(fault))
        for site, target in clean.targets.items()
        if isinstance(target, ToolTarget) and not target.info.by_name
        for rank, fault in catalog.for_branches(target)
    ]
    return [(text,) for *_, text in sorted(ranked)]


def _unlisted(request: ModelRequest, trace: Trace, dispatched: bool) -> UsageError | None:
    """The real model may call any tool that it is offered, and one that isn't listed would run for real."""
    if dispatched:
        # Which tools a dispatcher stands for shows only when they are called.
        names = [item.name for item in trace.get_all_tool_calls() if not item.listed]
    elif request.tool_choice == "none":
        names = []
    else:
        names = [request.forced_tool] if request.forced_tool else [tool.name for tool in request.tools]
    unlisted = [name for name in dict.fromkeys(names) if name not in trace.harness.tools]
    if not unlisted:
        return None
    return UsageError(
        f"Branches can't be recorded: the model is offered {', '.join(unlisted)}, which tools= does not "
        "list. After a fault it might call that, and it would run for real. List each in tools=, or accept "
        f'one that is harmless with replay.tool({unlisted[0]!r}, effect="local").'
    )


class _Attempt:
    """One run up to a fault, and live from there."""

    def __init__(self, runner: Runner, budget: Budget, dispatched: bool) -> None:
        self._runner, self._budget, self._dispatched = runner, budget, dispatched
        self._runs: list[Run] = []
        self._calls = 0
        self.capped = False
        self.cut_short = False

    def record(self, key: Key, cassette: Cassette, writer: store.Writer) -> tuple[Branch | None, str]:
        """The branch, if the model was asked anything new, and the cassette's source with it."""
        try:
            planned: tuple[Fault, ...] = tuple(map(faults.parse, key))
        except UsageError:
            return None, cassette.source
        draft = Draft(writer, appends=False)
        setup = self._runner.setup(
            recording=Recording(cassette),
            policy=POLICIES["branch"],
            faults=planned,
            draft=draft,
            may_ask_model=self._may_ask,
        )
        try:
            run = self._runner.play(setup, on_start=self._runs.append).run
        finally:
            for started in self._runs:
                self._budget.count(started.trace)
        _check_answered(run.trace)
        entries = draft.entries(renumber=False)
        if len(run.trace.faults) < len(key) or not any(isinstance(item, HttpEntry) for item in entries):
            return None, cassette.source
        readings = {**cassette.readings, **run.readings}
        source = describe_source(run.trace, cassette.source) if self._calls else cassette.source
        clean = redacted(Cassette(entries, readings=readings, source=source), run.redactor)
        return Branch(key, clean.entries, clean.readings), clean.source

    def _may_ask(self, request: Callable[[], ModelRequest]) -> bool:
        run = self._runs[0]
        if self._calls == CALLS_PER_BRANCH:
            self.cut_short = True
        elif self._budget.calls + self._calls >= self._budget.max_calls:
            self.capped = True
        elif problem := _unlisted(request(), run.trace, self._dispatched):
            run.fail(problem)
        else:
            self._calls += 1
            return True
        return False


def _check_answered(trace: Trace) -> None:
    for call in {call.address: call for call in live_calls(trace)}.values():
        if (call.failure or call.reply.ending == "error") and call.status not in _AGENTS_OWN_DOING:
            why = call.failure or f"status {call.status}: {call.reply.error or 'no usable reply'}"
            raise UsageError(
                trace.harness.scrub(
                    f"The model at {call.url} did not answer ({why}), so this branch was not stored. "
                    "Earlier ones are saved. Check the key and the service, and run again to go on."
                )
            )

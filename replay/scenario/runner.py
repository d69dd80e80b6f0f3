"""Runs a scenario once and judges the run. Everything that runs an agent comes through here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from replay import checks
from replay.calls.results import as_text
from replay.checks import Verdict
from replay.code import declared
from replay.engine import Setup, Summary
from replay.engine.allow import Allow
from replay.engine.in_text import actions_of
from replay.errors import Divergence, DivergenceError, UsageError
from replay.faults import Fault
from replay.host import Run
from replay.host.driver import drive
from replay.inprocess.host import PythonAgent
from replay.inprocess.tools.listed import Listed
from replay.inprocess.tools.listing import resolve
from replay.matching.ignore import Ignore
from replay.matching.recording import Recording
from replay.process.command import Command
from replay.replies import Script
from replay.scenario import ending, judge, lasting
from replay.scenario.conversation import converse
from replay.scenario.recorder import Recorder, all_refused, dead_recording, open_recording
from replay.scenario.result import Result
from replay.scenario.spec import (
    NO_INPUT,
    Spec,
    cassette_path,
    draws_input,
    is_typed,
    record_command,
    script_of,
    settings_of,
)
from replay.trace import Trace
from replay.trace.history import Clean, as_clean

if TYPE_CHECKING:
    from replay.process.host import CommandAgent


@dataclass(frozen=True, slots=True)
class Played:
    run: Summary
    result: Result
    saved: bool = False
    """A recording that finished."""
    invariants: tuple[checks.Check, ...] = ()
    """As checks that give what was found while the run's setup lasted."""


class Runner:
    """A scenario with its tools resolved and its cassette open, ready for any number of runs."""

    def __init__(
        self, spec: Spec, *, path: Path | None = None, input: Any = NO_INPUT, mode_given: bool = False
    ) -> None:
        self.spec = spec
        self.settings = settings = settings_of(spec)
        self.path = path or cassette_path(spec)
        self.input = spec.input if input is NO_INPUT else input
        self.listed = resolve(spec.tools, spec.agent, served=isinstance(spec.agent, Command))
        declared.project(settings.root)
        declared.functions(item.located.function for item in self.listed if item.located)
        self._agent = _agent_of(spec, self.listed)
        self.record_command = record_command(spec, mode_given)
        self.clean_answer: str | None = None
        self._clean: Clean | None = None
        self._checks = (*checks.BUILT_IN, *spec.checks)
        self._options: dict[str, Any] = {
            "path": self.path,
            "ignore": Ignore.of((*settings.ignore, *spec.ignore)),
            "redact": (*settings.redact, *spec.redact),
            "allow": Allow.of((*settings.allow, *spec.allow)),
            "limits": settings.limits.updated(spec.limits),
            "judged": True,
            "last_turn": (len(spec.turns) or (spec.max_turns if spec.input is NO_INPUT else 1)) - 1,
            "record_command": self.record_command,
        }

    @cached_property
    def recording(self) -> Recording:
        return open_recording(self.path, self.record_command)

    @cached_property
    def script(self) -> Script | None:
        return script_of(self.spec)

    def setup(self, **options: Any) -> Setup:
        if "recording" not in options:
            options = {"recording": self.recording, "improvise": draws_input(self.spec), **options}
        return Setup(**{**self._options, **options})

    def learn(self, clean: Played) -> None:
        """What faulted runs need to know of the clean one."""
        self.clean_answer = clean.result.answer
        self._clean = as_clean(clean.run.trace)
        listed = {item.info.name for item in self.listed}
        met = clean.run.trace.harness.tools.values()
        self._options["known_tools"] = tuple(info for info in met if info.name not in listed)

    def play(
        self, setup: Setup, input: Any = NO_INPUT, on_start: Callable[[Run], None] | None = None
    ) -> Played:
        return drive(self.aplay(setup, input, on_start))

    def attempt(self, setup: Setup, input: Any = NO_INPUT) -> Played | Summary:
        """As `play`, but a run that diverged is given as it is, with no result."""
        started: list[Run] = []
        try:
            return self.play(setup, input, started.append)
        except Divergence:
            return started[0].summary()

    async def aplay(
        self, setup: Setup, input: Any = NO_INPUT, on_start: Callable[[Run], None] | None = None
    ) -> Played:
        """Raises a divergence, and the harness's own errors. A failed check is in the result."""
        __tracebackhide__ = True
        async with lasting.set_up(self.spec) as value:
            return await self._play_over(value, setup, input, on_start)

    async def _play_over(
        self, value: Any, setup: Setup, input: Any, on_start: Callable[[Run], None] | None
    ) -> Played:
        __tracebackhide__ = True
        with self._agent.hosted(setup, value) as host:
            run = host.run
            invariants = lasting.Invariants(self.spec.invariants, value, run.trace)
            run.trace.harness.asking_turns = _asking_turns(setup)
            run.trace.harness.has_setup = self.spec.setup is not None
            run.trace.harness.clean_answer = self.clean_answer
            run.trace.harness.clean = self._clean
            if not setup.policy.live and _never_answers(setup.recording):
                run.engine.unheard(
                    f"No call to the model succeeded while {self.path} was recorded, so the agent was not "
                    f"tested. Check the key, and record it again: {self.record_command}"
                )
            if on_start:
                on_start(run)
            notes = await converse(self.spec, host, self.input if input is NO_INPUT else input, invariants)
            rulings = judge.rule(self.spec, run)
        summary = run.summary()
        ending.raise_stored(summary)
        await invariants.test("at the end")
        return self._judged(summary, rulings, (*notes, *ending.leftovers(summary)), invariants.as_checks())

    def _judged(
        self,
        run: Summary,
        rulings: tuple[judge.Ruling, ...],
        notes: tuple[str, ...],
        invariants: tuple[checks.Check, ...],
    ) -> Played:
        details = checks.judge(run.trace, (*self._checks, *invariants))
        if self.spec.expect_tools:
            details["expect_tools"] = self._expected_tools(run)
        if rulings:
            details["success_criteria"] = judge.verdict_of(rulings, real=not run.trace.harness.scripted)
        result = Result(run.trace, rulings, tuple(map(run.trace.harness.scrub, notes)), details)
        return Played(run, result, invariants=invariants)

    async def clean(self, **options: Any) -> Played:
        """The run with no fault. It must play something, or a pass would have tested nothing."""
        __tracebackhide__ = True
        on_start = options.pop("on_start", None)
        options.setdefault("reaction", "follow" if draws_input(self.spec) else "give_up")
        played = await self.aplay(self.setup(**options), on_start=on_start)
        trace = played.run.trace
        crashed = any(turn.error and not turn.allowed for turn in trace.turns)
        if len(trace.events) == len(trace.turns) and not crashed and not trace.stop:
            if trace.unplayed:
                raise DivergenceError(
                    f"The agent made none of the calls in {self.path}, so nothing was tested.\n"
                    f"If a cache or a mock answers for the model, take it out. Else record again: "
                    f"{self.record_command}"
                )
            if not played.run.setup.improvise:
                raise self._no_calls(trace)
        return played

    async def replay(
        self, faults: tuple[Fault, ...] = (), reaction: str = "give_up", *, drawn: bool = False
    ) -> Played:
        """Each fault must fire, unless they were drawn: one drawn fault may keep the run from the next."""
        __tracebackhide__ = True
        if not faults:
            return await self.clean(**({} if reaction == "give_up" else {"reaction": reaction}))
        if self.recording.self_listed and not any(item.info.dispatcher for item in self.listed):
            # Only a clean run shows which tools list themselves, and so which the stand-in may call.
            self.learn(await self.clean())
        elif actions_of(self.recording):
            # And which part of the last reply is the answer, where the agent acts in text.
            self.learn(await self.clean())
        elif self.recording.script:
            self.clean_answer = self.recording.script[-1].text or None
        rewind = lasting.remember(self.spec.agent)
        played = await self.aplay(self.setup(faults=faults, reaction=reaction))
        if not drawn:
            ending.raise_unfired(played.run)
        if self._clean is None and checks.wants_clean_run(played.run.trace, played.result.verdicts):
            # Only a clean run shows what the agent makes of the model's last words, and what it returns.
            # It starts where the faulted run did, and the caller then finds the agent as that run left it.
            with lasting.forgotten(self.spec.agent):
                rewind()
                self.learn(await self.clean())
            played.run.trace.harness.asking_turns = _asking_turns(played.run.setup)
            played.run.trace.harness.clean_answer = self.clean_answer
            played.run.trace.harness.clean = self._clean
            played = self._judged(played.run, played.result.criteria, played.result.notes, played.invariants)
        return played

    async def record(
        self,
        mode: Literal["record", "extend"],
        *,
        strict: bool = False,
        reuse: Path | None = None,
        allow_writes: bool = True,
        on_start: Callable[[Run], None] | None = None,
        script: Script | None = None,
    ) -> Played:
        """`strict`: a run in which the agent raised is not saved even as a first recording.

        The caller then explains an unsaved run itself.
        """
        __tracebackhide__ = True
        with Recorder(
            self.path, mode, self.spec.name, reuse, script or self.script, standalone=is_typed(self.spec)
        ) as recorder:
            setup = self.setup(**recorder.options, allow_writes=allow_writes)
            played = await self.aplay(setup, on_start=on_start)
            trace = played.run.trace
            error = _raised(trace)
            if error is None and len(trace.events) == len(trace.turns):
                raise self._no_calls(trace)
            notes = recorder.finish(played.run, error, strict=strict)
        if recorder.dead and not strict:
            raise dead_recording(trace, self.path) from error
        self.__dict__.pop("recording", None)
        result = replace(played.result, notes=(*played.result.notes, *notes))
        return Played(played.run, result, recorder.finished)

    def _no_calls(self, trace: Trace) -> UsageError:
        if trace.harness.unheard:
            return UsageError(
                "\n".join([f"Scenario {self.spec.name!r}: no call was heard.", *trace.harness.unheard])
            )
        returned = trace.turns[-1].returned if trace.turns else None
        said = "" if returned is None else f"\nIt returned: {trace.harness.scrub(as_text(returned))[:400]}"
        return UsageError(
            f"Scenario {self.spec.name!r}: the agent called no model and no listed tool, so there is nothing "
            f"to test. Check that agent= is the function that talks to the model.{said}"
        )

    def _expected_tools(self, run: Summary) -> Verdict:
        if run.off_script:
            return Verdict("inconclusive", "expect_tools describes the recorded run, and this run left it.")
        called = [call.name for call in run.trace.get_all_tool_calls()]
        remaining = iter(called)
        if all(name in remaining for name in self.spec.expect_tools):
            return Verdict("pass", real=run.trace.real)
        expected, got = ", then ".join(self.spec.expect_tools), ", ".join(called) or "no tool"
        return Verdict("fail", f"Expected {expected}; the agent called {got}.", real=run.trace.real)


def _agent_of(spec: Spec, listed: tuple[Listed, ...]) -> PythonAgent | CommandAgent:
    if not isinstance(spec.agent, Command):
        return PythonAgent(
            scenario=spec.name,
            agent=spec.agent,
            factory=spec.agent_factory,
            answer=spec.answer,
            listed=listed,
        )
    if functions := [item.info.name for item in listed if item.located]:
        raise UsageError(
            f"Scenario {spec.name!r}: tools= holds the function {functions[0]}, which a Command can't "
            "call. Put its tools behind `replay mcp`, and give their options by name, as in "
            "replay.tool('refund', effect='write')."
        )
    from replay.process.host import CommandAgent  # Only a command needs the server.

    return CommandAgent(
        scenario=spec.name,
        command=spec.agent,
        answer=spec.answer,
        named={item.info.name: item.options for item in listed},
        accepted=tuple(item.info for item in listed if item.info.by_name),
    )


def _asking_turns(setup: Setup) -> tuple[int, ...]:
    """Only a later turn is judged by this."""
    if not (setup.faults and setup.last_turn):
        return ()
    return tuple(sorted(set(setup.recording.script_turns(setup.last_turn))))


def _never_answers(recording: Recording) -> bool:
    statuses = {item.entry.reply.status for item in recording.clean_http if item.round}
    if not statuses and not recording.tools:
        entries = (item.entry for item in recording.clean_http)
        return all_refused([entry.reply.status for entry in entries if entry.request.method == "POST"])
    return bool(statuses) and 200 not in statuses


def _raised(trace: Trace) -> BaseException | None:
    return next((turn.error for turn in trace.turns if turn.error), None)

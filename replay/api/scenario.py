"""`replay.Scenario`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any, Self

from replay import standin
from replay.config import announce, load_settings, resolve_mode
from replay.errors import Divergence, UsageError
from replay.faults import Fault
from replay.fuzz.baseline import runner_for as runner_for
from replay.host.driver import drive
from replay.process.command import Command
from replay.redaction import Redactor
from replay.scenario import ending
from replay.scenario.cassettes import claim, take_path, takes_on_disk
from replay.scenario.lasting import forgotten
from replay.scenario.result import Result, Samples
from replay.scenario.spec import NO_INPUT, Spec, as_faults, as_tools, as_tuple, cassette_path

if TYPE_CHECKING:
    from replay.fuzz.results import Report


class Scenario(Spec):
    """An agent, its input, its tools and what is expected of it. Every field is a keyword.

    Args:
        name: Also names the default cassette, `cassettes/<name>.cassette`.
        description: With no `input` and no `turns`, a simulated user plays this.
        agent: A function, an object with `run`, `invoke` or `chat`, a framework's agent, or a `Command`.
        agent_factory: Builds a fresh agent for each run. It may give a context manager. With `setup`, it
            gets that value, and is called again after a restart.
        setup: A function or a context manager, entered once a run: what outlives the agent's process.
        invariants: Functions of that value, which assert. They are tested after each turn and at the end.
        input: One value for the agent, or a Hypothesis strategy of them.
        turns: A conversation: one value for each turn.
        answer: Turns what the agent returns into text.
        tools: The functions to record and replay.
        replies: What the model says while this is recorded, so that none is called: a list, or a file.
        cassette: A path, from the project's root.
        success_criteria: Statements in plain words, for the judge.
        expect_tools: Tools that the clean run calls, in this order, among any others.
        checks: Your own: functions of a trace.
        limits: Any of `model_calls`, `tool_calls`, `request_tokens`, `total_tokens`, `virtual_s`, `real_s`.
        may_raise: Exceptions that are no crash. By default, the SDKs' and frameworks' clear failures.
        known: Ids of accepted findings.
        ignore, redact, allow: As for `replay.use`.
        max_turns: The most messages that the simulated user sends.
        judge_model, user_model, judge_client, user_client: What the judge and the simulated user call.
    """

    @classmethod
    def table(cls, path: str | os.PathLike[str], **shared: Any) -> list[Self]:
        """A regression set: one scenario for each row of a YAML file.

        Args:
            path: Beside the calling file, or from the project's root.
            shared: Fields for every row, such as `agent` and `tools`. A `name` goes before each row's own.
        """
        __tracebackhide__ = True
        from replay.scenario.table import read_rows

        here = Path(sys._getframe(1).f_code.co_filename).absolute().parent
        settings = load_settings(here)
        places = (here / path, settings.root / path, Path(path))
        file = next(filter(Path.exists, places), places[0])
        if "tools" in shared:
            shared["tools"] = as_tools(shared["tools"])
        shared["redact"] = as_tuple(shared.get("redact"), "redact")
        scrub = Redactor((*settings.redact, *shared["redact"])).text
        scenarios, lines = [], dict[str, int]()
        for line, row in read_rows(file):
            own = (
                row.get("name")
                or row.get("input")
                or " ".join(row.get("turns", ()))
                or row.get("description")
            )
            typed = "-".join(filter(None, [shared.get("name"), " ".join((own or "").split())]))
            # A name is printed, and names a file.
            name = typed if row.get("name") else scrub(typed)
            fields = {**shared, **row, "name": name}
            if name != typed and (earlier := load_settings().cassette_for(typed)).exists():
                fields.setdefault("cassette", earlier)
            try:
                if lines.setdefault(name, line) != line:
                    raise UsageError(f"line {lines[name]} is named {name!r} too. Give one its own name.")
                scenarios.append(cls(**fields))
            except UsageError as error:
                raise UsageError(f"{file}, line {line}: {error}") from None
        return scenarios

    async def run(
        self, *, mode: str | None = None, faults: Iterable[Fault | str] = (), reaction: str = "give_up"
    ) -> Result:
        """Run the agent once. A failed check is in the result; a divergence is raised."""
        __tracebackhide__ = True
        return await self._run(cassette_path(self), mode, faults, reaction)

    def run_sync(
        self, *, mode: str | None = None, faults: Iterable[Fault | str] = (), reaction: str = "give_up"
    ) -> Result:
        """`run`, from sync code."""
        __tracebackhide__ = True
        return drive(self.run(mode=mode, faults=faults, reaction=reaction))

    def sample(self, takes: int | None = None, *, mode: str | None = None) -> Samples:
        """Run several takes, each with a cassette of its own. By default, all that are recorded."""
        __tracebackhide__ = True
        if takes is not None and (type(takes) is not int or takes < 1):
            raise UsageError(f"takes is {takes!r}; give a whole number from 1.")
        first = cassette_path(self)
        paths = [take_path(first, take + 1) for take in range(takes)] if takes else takes_on_disk(first)
        results = []
        for path in paths:
            with forgotten(self.agent):
                results.append(drive(self._run(path, mode, (), "give_up")))
        return Samples(tuple(results))

    def fuzz(
        self,
        *,
        examples: int | None = None,
        seed: int | None = None,
        seconds: float | None = None,
        exhaustive: bool = False,
    ) -> Report:
        """Break the recorded run in every way that fits, then search combinations, and shrink what fails.

        Args:
            examples: How many combinations Hypothesis tries after the sweep.
            seed: The same seed gives the same findings.
            seconds: A budget of real time. With no `examples`, the search uses all of it.
            exhaustive: In a long run, also try faults that can't behave differently from an earlier one.
        """
        __tracebackhide__ = True
        from replay.fuzz.campaign import fuzz
        from replay.fuzz.options import Options

        claim(self, cassette_path(self))
        report = fuzz(self, Options(examples=examples, seed=seed, seconds=seconds, exhaustive=exhaustive))
        if report.harness.interrupted:
            raise KeyboardInterrupt
        return report

    async def _run(
        self, path: Path, mode: str | None, faults: Iterable[Fault | str], reaction: str
    ) -> Result:
        __tracebackhide__ = True
        claim(self, path)
        chosen = resolve_mode(mode)
        planned = as_faults(faults, chosen)
        reaction = standin.check_reaction(reaction)
        runner = runner_for(self, path=path, input=getattr(faults, "input", NO_INPUT), mode_given=bool(mode))
        may_remember = self._has_run and not isinstance(self.agent, FunctionType | Command | None)
        self._has_run = True
        try:
            if chosen == "replay":
                played = await runner.replay(planned, reaction, drawn=getattr(faults, "drawn", False))
            else:
                played = await runner.record(chosen)
        except Divergence as error:
            if may_remember:
                error.args = (
                    f"{error}\nIf the agent remembers its earlier run, give agent_factory= instead.",
                )
            raise
        announce(played.result)
        ending.warn(note for note in played.result.notes if note not in played.run.trace.harness.remarks)
        return played.result

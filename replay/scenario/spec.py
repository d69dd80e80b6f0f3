"""What a scenario is made of, checked when it is written down."""

from __future__ import annotations

import difflib
import inspect
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncContextDecorator, ContextDecorator
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Final, Self

from replay import faults as fault_kinds
from replay.checks.verdict import Check
from replay.code import declared, frames
from replay.config import Limits, Settings, load_settings
from replay.errors import UsageError
from replay.faults import Fault
from replay.inprocess.tools.listing import entries_of
from replay.process.command import Command, takes_input, words_of
from replay.replies import Script, reading


class _NoInput:
    def __repr__(self) -> str:
        return "(no input)"

    def __reduce__(self) -> str:
        return "NO_INPUT"


NO_INPUT: Final[Any] = _NoInput()
"""Not `None`, which is a fair input."""


@dataclass(kw_only=True, eq=False)
class Spec:
    name: str
    description: str = ""
    agent: Any = None
    agent_factory: Callable[..., Any] | None = None
    setup: Any = None
    invariants: Sequence[Callable[[Any], Any]] = ()
    input: Any = NO_INPUT
    turns: Sequence[Any] = ()
    answer: Callable[[Any], str | None] | None = None
    tools: Iterable[object] = ()
    replies: Sequence[Any] | str | os.PathLike[str] | None = None
    cassette: str | os.PathLike[str] | None = None
    success_criteria: Sequence[str] = ()
    expect_tools: Sequence[str] = ()
    checks: Sequence[Check] = ()
    limits: Mapping[str, float] | None = None
    may_raise: Sequence[type[BaseException]] | type[BaseException] | None = None
    known: Sequence[str] = ()
    ignore: Sequence[str | re.Pattern[str]] = ()
    redact: Sequence[str | re.Pattern[str]] = ()
    allow: Sequence[str] = ()
    max_turns: int = 10
    judge_model: str | None = None
    user_model: str | None = None
    judge_client: Any = None
    user_client: Any = None

    _file: Path | None = field(default=None, init=False, repr=False)
    _written_at: str = field(default="", init=False, repr=False)
    _typed: bool = field(default=False, init=False, repr=False)
    """It is a command that was typed after `--name`."""
    _has_run: bool = field(default=False, init=False, repr=False)

    def __new__(cls, *args: Any, **given: Any) -> Self:
        names = [item.name for item in fields(cls) if item.init]
        if args:
            raise UsageError(
                "Scenario takes keywords only, such as Scenario(name='lamp', agent=run, input='Hi')."
            )
        for name in given:
            if name not in names:
                near = difflib.get_close_matches(name, names, n=1)
                hint = f"Did you mean {near[0]!r}?" if near else f"Its fields: {', '.join(names)}."
                raise UsageError(f"Scenario has no field {name!r}. {hint}")
        if given and "name" not in given:
            raise UsageError("A scenario needs a name=, which also names its cassette.")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise UsageError(f"A scenario's name is {self.name!r}; give it some text, such as 'lamp'.")
        declared.writer(sys._getframe(2))
        if frame := frames.user_frame(sys._getframe(2)):
            self._written_at = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        self.description = self.description or ""
        self.tools = as_tools(self.tools)
        for name in ("turns", "success_criteria", "expect_tools", "checks", "ignore", "redact", "allow"):
            setattr(self, name, as_tuple(getattr(self, name), name))
        self.invariants = as_tuple(self.invariants, "invariants")
        self.known = tuple(getattr(item, "id", item) for item in as_tuple(self.known, "known"))
        self.expect_tools = tuple(getattr(item, "__name__", item) for item in self.expect_tools)
        if self.may_raise is not None:
            self.may_raise = as_tuple(self.may_raise, "may_raise")
        Limits().updated(self.limits)
        has_none = self.input is NO_INPUT and not self.turns and not self.description.strip()
        if has_none and isinstance(self.agent, Command) and not takes_input(self.agent):
            self.input = None
        if problem := self._problem() or self._problem_with_setup():
            raise UsageError(f"Scenario {self.name!r}: {problem}")
        declared.agent(self.agent_factory or self.agent, has_tools=bool(self.tools))
        declared.functions((*self.checks, *self.invariants, self.answer))

    def _problem(self) -> str | None:
        if (self.agent is None) == (self.agent_factory is None):
            return "give either agent= (a function, or an object with run, invoke or chat) or agent_factory=."
        if self.agent_factory is not None and not callable(self.agent_factory):
            return "agent_factory= must be a function that builds the agent. For a built one, use agent=."
        if self.input is not NO_INPUT and self.turns:
            return "give input= for one message or turns= for a conversation, not both."
        if self.input is NO_INPUT and not self.turns and not self.description.strip():
            return "give input=, turns=, or a description= for the simulated user to play."
        if self.replies is not None and self.input is NO_INPUT and not self.turns:
            return "with replies= no model plays the user, so give input= or turns=."
        if self.replies is not None and (problem := reading.check(self.replies)):
            return problem
        if self.answer is not None and not callable(self.answer):
            return "answer= must be a function from the agent's result to text. To expect one, use checks=."
        if self.cassette is not None and not (isinstance(self.cassette, str | os.PathLike) and self.cassette):
            return f"cassette= is {self.cassette!r}; give a path, such as 'cassettes/lamp.cassette'."
        if type(self.max_turns) is not int or self.max_turns < 1:
            return f"max_turns= is {self.max_turns!r}; give a whole number from 1."
        for name in ("success_criteria", "expect_tools", "known"):
            for item in getattr(self, name):
                if not isinstance(item, str) or not item.strip():
                    return f"{name}= holds {item!r}; give text."
        for check in self.checks:
            if not callable(check):
                return f"checks= holds {check!r}; give functions that take a trace."
        for kind in as_tuple(self.may_raise, "may_raise"):
            if not (isinstance(kind, type) and issubclass(kind, BaseException)):
                return f"may_raise= holds {kind!r}; give exception classes."
        return None

    def _problem_with_setup(self) -> str | None:
        setup, factory = self.setup, self.agent_factory
        if setup is None:
            if self.invariants:
                return "invariants= are functions of the value of setup=. Give that, or use checks=."
            if factory and (why := _misfit(factory)):
                return f"with no setup=, agent_factory= is called with no argument, and that fails: {why}."
            return None
        if isinstance(setup, ContextDecorator | AsyncContextDecorator):
            return "setup= can be entered only once. Give the function that makes it, without calling it."
        if not (callable(setup) or hasattr(type(setup), "__enter__") or hasattr(type(setup), "__aenter__")):
            return (
                f"setup= is a {type(setup).__name__}. Give a function or a context manager, so that each run "
                "gets a fresh value."
            )
        if callable(setup) and (why := _misfit(setup)):
            return f"setup= is called with no argument, and that fails: {why}."
        if factory and (why := _misfit(factory, setup)):
            return (
                f"agent_factory= is called with the value of setup=, and that fails: {why}. "
                "Give it one parameter, as in agent_factory=lambda store: Desk(store)."
            )
        for invariant in self.invariants:
            if not callable(invariant) or _misfit(invariant, setup):
                shown = getattr(invariant, "__name__", invariant)
                return f"invariants= holds {shown!r}; give functions that take the value of setup=."
        return None


def _misfit(function: Callable[..., Any], *arguments: object) -> str | None:
    """Why it can't be called with these."""
    # Any other decorator may supply arguments of its own.
    passes_them_on = getattr(function, "__globals__", {}).get("__name__") == "contextlib"
    try:
        signature = inspect.signature(function, follow_wrapped=passes_them_on)
    except (TypeError, ValueError, NameError):
        return None
    try:
        signature.bind(*arguments)
    except TypeError as error:
        return str(error)
    return None


def file_of(spec: Spec) -> Path | None:
    """The file in which a front end found it."""
    return spec._file


def found_in(spec: Spec, file: Path) -> None:
    """The first file in which it is found stays its file."""
    spec._file = spec._file or file


def written_at(spec: Spec) -> str:
    """`FILE:LINE` of the user's code that made it."""
    return spec._written_at


def settings_of(spec: Spec) -> Settings:
    if spec._file and (settings := load_settings(spec._file.parent)).root in spec._file.parents:
        return settings
    return load_settings()


def cassette_path(spec: Spec) -> Path:
    """A relative path starts at the project's root, unless the file is only under the working folder."""
    settings = settings_of(spec)
    if spec.cassette is None:
        return settings.cassette_for(spec.name)
    rooted, here = settings.root / spec.cassette, Path(spec.cassette).absolute()
    return here if here.exists() and not rooted.exists() else rooted


def typed(name: str, agent: Command) -> Spec:
    """A scenario from the command line. It has no input, so its arguments are taken as they are."""
    spec = Spec(name=name, agent=agent, input=None)
    spec._typed = True
    return spec


def script_of(spec: Spec) -> Script | None:
    """A file of replies is beside the scenario's, or its path starts at the project's root."""
    if spec.replies is None:
        return None
    beside = [Path(spec._written_at.rpartition(":")[0]).absolute().parent] if spec._written_at else []
    return reading.read(spec.replies, [*beside, settings_of(spec).root, Path.cwd()])


def is_typed(spec: Spec) -> bool:
    return spec._typed


def command(spec: Spec, verb: str, *options: str) -> str | None:
    """The command line that does this to just this scenario, if it came from a file or from one."""
    if spec._typed:
        own = ["--own-tools-run"] * spec.agent.own_tools_run
        own += ["--profile", spec.agent.profile] if spec.agent.profile else []
        return shlex.join(["replay", verb, "--name", spec.name, *own, *options, "--", *words_of(spec.agent)])
    if spec._file is None:
        return None
    file = spec._file.relative_to(Path.cwd()) if spec._file.is_relative_to(Path.cwd()) else spec._file
    return shlex.join(["replay", verb, file.as_posix(), "--scenario", spec.name, *options])


def record_command(spec: Spec, mode_given: bool = False) -> str:
    return command(spec, "record") or how_to_record(mode_given)


def draws_input(spec: Spec) -> bool:
    """Its input is a Hypothesis strategy."""
    return any(kind.__name__ == "SearchStrategy" for kind in type(spec.input).__mro__)


# The options that scenarios, `use` and the marker share


def as_tuple(value: object, name: str) -> tuple[Any, ...]:
    """A list option. One item on its own is taken as a list of one, never as its characters."""
    if value is None:
        return ()
    if isinstance(value, str | re.Pattern | Fault | type) or callable(value):
        return (value,)
    if isinstance(value, Iterable):
        return tuple(value)
    raise UsageError(f"{name}= is {value!r}; give a list.")


def as_tools(tools: Any) -> tuple[object, ...]:
    """A dispatch dict stands for its functions."""
    if isinstance(tools, dict):
        return entries_of(tools)
    return tuple(tools) if isinstance(tools, list | tuple | set | Iterator) else as_tuple(tools, "tools")


def as_faults(given: Iterable[Fault | str] | Fault | str | None, mode: str) -> tuple[Fault, ...]:
    items: tuple[Fault | str, ...] = as_tuple(given, "faults")
    if items and mode != "replay":
        raise UsageError(
            f"faults= can't be used in mode {mode!r}: a fault is injected into a replay. Record with no "
            "faults first, and give this run mode='replay'. To record how the real model reacts to faults, "
            "use: replay record --branches"
        )
    for item in items:
        if callable(item):
            name = getattr(item, "__name__", "timeout")
            raise UsageError(f"faults= holds {name} itself. Call it with a site: faults.{name}('model#1').")
    return tuple(item if isinstance(item, Fault) else fault_kinds.parse(item) for item in items)


def how_to_record(mode_given: bool) -> str:
    """The command that records the running program again."""
    if mode_given:
        return 'use mode="record" for one run'
    if test := os.environ.get("PYTEST_CURRENT_TEST"):
        return f"pytest {shlex.quote(test.rpartition(' (')[0])} --replay-mode=record"
    program = shlex.join(sys.orig_argv[1:]) if "-c" not in sys.orig_argv else "…"
    return f"REPLAY_MODE=record python {program}"

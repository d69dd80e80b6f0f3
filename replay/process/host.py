"""The host that runs a command: once for each message, behind a gateway that lasts for the run."""

from __future__ import annotations

import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from replay.calls import ToolInfo
from replay.calls.results import as_text
from replay.engine import Setup
from replay.errors import CommandCrashed, CommandFailed, Halt, UsageError
from replay.host import NO_SETUP, Response, read_answer
from replay.process import child, runs
from replay.process.child import Child, NoNamespaces, Orders
from replay.process.command import Command, takes_input, words_of
from replay.process.gateway import Gateway
from replay.process.mcp import Named
from replay.process.profile import filled, profile_for
from replay.trace.events import HttpCall

_TIMERS = str(Path(__file__).with_name("timers.cjs"))
_WATCH_S = 0.02
_PATIENCE = 10
"""For a tool at work, and before a fault: a fuzz may shorten `real_s` for what follows that."""
_SHOWN_CHARS = 600


@dataclass(frozen=True, kw_only=True)
class CommandAgent:
    """A command as a scenario gives it."""

    scenario: str
    command: Command
    answer: Callable[[Any], str | None] | None
    named: Named
    accepted: tuple[ToolInfo, ...]
    """Tools inside the process that `tools=` accepts by name."""

    @contextmanager
    def hosted(self, setup: Setup, value: Any = NO_SETUP) -> Iterator[Subprocess]:
        if os.name != "posix":
            raise UsageError("A Command needs Linux or macOS. On Windows use WSL, or: replay serve")
        with tempfile.TemporaryDirectory(prefix="replay-") as scratch:
            host = Subprocess(self, setup, value, Path(scratch))
            with closing(host.gateway):
                yield host
            host.sum_up()


class Subprocess:
    def __init__(self, given: CommandAgent, setup: Setup, value: Any, scratch: Path) -> None:
        command = given.command
        self._given, self._scratch, self._value = given, scratch, value
        self._profile = profile_for(command.profile, words_of(command)[0])
        self._values = {} if value is NO_SETUP else {"setup": str(value)}
        self._folder = os.path.realpath(filled(os.fspath(command.cwd or "."), self._values))
        self._own_env = {name: os.fspath(text) for name, text in (command.env or {}).items()}
        self._env = {
            **os.environ,
            **{name: filled(text, self._values) for name, text in self._own_env.items()},
        }
        self._child: Child | None = None
        self._isolates = setup.policy.strict
        self._covered = False
        self.gateway = Gateway(setup, self._profile, self._env, given.named)
        self.run = self.gateway.run

    async def start(self) -> None:
        if self._given.command.own_tools_run:
            self.run.accept_own_tools()
        for info in self._given.accepted:
            self.run.declare(info)

    async def send(self, message: object) -> Response:
        text = None if message is None else as_text(message)
        orders = self._orders(text)
        stdin = "" if text is None or takes_input(self._given.command) else text.removesuffix("\n") + "\n"
        with ExitStack() as stack:
            self._child = process = self._start(stack, orders, stdin.encode(errors="replace"))
            self._watch(process)
        return self._read(process, orders)

    def cancel(self) -> None:
        if self._child:
            self._child.interrupt()

    def kill(self) -> None:
        if self._child:
            self._child.kill()

    async def close(self) -> None:
        """No process outlives its message."""

    def is_agents(self, error: BaseException) -> bool:
        return isinstance(error, CommandFailed | CommandCrashed | Halt)

    # The start

    def _orders(self, text: str | None) -> Orders:
        gateway, profile, setup = self.gateway, self._profile, self.run.setup
        if not os.path.isdir(self._folder):
            raise UsageError(f"The command's folder {self._folder} does not exist. Correct cwd=.")
        if text and "\0" in text and takes_input(self._given.command):
            raise UsageError(
                "The input holds a NUL, which no argument can. Leave {input} out, and read stdin."
            )
        variables = gateway.variables(files := str(self._scratch / "files"))
        fronts = {name: gateway.in_front_of_mcp(self._env[name]) for name in self._own_env}
        env = {**self._env, **fronts, **variables, "PWD": self._folder}
        if not setup.policy.live and (setup.faults or _holds_a_failure(setup)):
            shim = _TIMERS.replace("\\", "\\\\").replace('"', '\\"')
            env["NODE_OPTIONS"] = f'--require "{shim}" {env.get("NODE_OPTIONS", "")}'.strip()
            env["REPLAY_CLOCK"] = f"{gateway.address}/clock"
        values = self._values if text is None else {**self._values, "input": text}
        program, *rest = (
            filled(gateway.in_front_of_mcp(word), values) for word in words_of(self._given.command)
        )
        if Path(program).name in profile.programs:
            is_faulted = setup.faults and not setup.policy.live
            own = (*profile.arguments, *(profile.faulted_arguments if is_faulted else ()))
            rest[:0] = [filled(word, {**variables, "files": files}) for word in own]
        return Orders(
            program=_located(program, self._folder, env),
            arguments=[program, *rest],
            env=env,
            folder=self._folder,
            runs=str(runs.folder()),
            address=gateway.address,
        )

    def _start(self, stack: ExitStack, orders: Orders, stdin: bytes) -> Child:
        why_not = "only Linux can isolate a process"
        if self._isolates and sys.platform == "linux":
            try:
                process = stack.enter_context(child.started(self._isolated(orders), stdin))
            except NoNamespaces as refusal:
                why_not = f"this system allows no namespaces ({refusal})"
            else:
                if process.listener:
                    self.gateway.server.listen(process.listener)
                self._note_isolation(process)
                return process
        if self._isolates:
            self._isolates = False
            self.run.say(
                f"Not guarded: the command can reach the network, and what it writes stays, since {why_not}."
            )
        return stack.enter_context(child.started(orders, stdin))

    def _isolated(self, orders: Orders) -> Orders:
        port = 0 if self.run.setup.allow.hosts or self.run.policy.live else self.gateway.server.port
        if self._shares_folder:
            return replace(orders, port=port)
        (changes := self._scratch / "changes").mkdir(exist_ok=True)
        shutil.copymode(self._folder, changes)
        return replace(orders, port=port, layers=(str(changes), tempfile.mkdtemp(dir=self._scratch)))

    @property
    def _shares_folder(self) -> bool:
        """The value of `setup` may lie in it, and the invariants must see what is written there."""
        if not isinstance(self._value, str | os.PathLike):
            return self._value is not NO_SETUP
        path = Path(os.path.realpath(self._value))
        return path.is_relative_to(self._folder) or Path(self._folder).is_relative_to(path)

    def _note_isolation(self, process: Child) -> None:
        if self.run.setup.allow.hosts:
            self.run.say("Not guarded: the command can reach the whole network, since allow= names a host.")
        why = "the value of setup= may lie there" if self._shares_folder else process.uncovered
        self._covered = not why
        if why and self._given.command.cwd != "{setup}":
            self.run.say(f"Not guarded: what the command writes in its folder stays, since {why}.")

    # While it runs

    def _watch(self, process: Child) -> None:
        run, clock = self.run, self.run.clock
        clock.touch()
        while process.status is None and not process.floods:
            process.read(_WATCH_S)
            with run.lock:
                if run.engine.forwards:
                    clock.touch()
                if stop := run.engine.refusal():
                    raise stop.halt
                if process.status is None:
                    self._check_progress(process)

    def _check_progress(self, process: Child) -> None:
        engine, setup, clock = self.run.engine, self.run.setup, self.run.clock
        if clock.stalled_s > setup.limits.virtual_s:
            raise engine.hangs(None, has_deadline=True)
        if clock.silent_s <= (limit_s := setup.limits.real_s):
            return
        if not engine.off_script and (setup.faults or self.run.awaits_a_tool):
            limit_s *= _PATIENCE
            if clock.silent_s <= limit_s:
                return
        if engine.off_script:
            unknown = "" if clock.skips else " Its waits can't be shortened, so it may have a later deadline."
            message = f"The command neither made a call nor ended within real_s, and was killed.{unknown}"
            raise engine.cannot_tell(message, None)
        engine.fail(
            UsageError(
                f"Scenario {self._given.scenario!r}: the command neither made a call nor ended in "
                f"{limit_s:g} s, and was killed. It must exit once it has answered. If it needs longer, "
                f"raise the limit real_s.{self._last_words(process)}"
            )
        )

    # The end

    def _read(self, process: Child, orders: Orders) -> Response:
        run = self.run
        if process.floods:
            flood = f"wrote over {child.MOST_OUTPUT_BYTES // 2**20} MB to standard output, and was killed"
            if run.engine.off_script:
                raise CommandCrashed(f"It {flood}.")
            raise UsageError(
                f"Scenario {self._given.scenario!r}: the command {flood}. That output is its answer, so have "
                "it write anything else to standard error or to a file."
            )
        if len(run.trace.events) == len(run.trace.turns) and not run.setup.improvise:
            self._refuse_silence(process)
        output = process.output.decode(errors="replace").replace("\r\n", "\n").rstrip("\n")
        answer, failed = self._profile.read(orders.arguments, output)
        if process.status or failed:
            raise self._failure(process, answer if failed and answer else output)
        if self._given.answer:
            return read_answer(self._given.scenario, self._given.answer, output, output)
        return Response(output, answer)

    def _refuse_silence(self, process: Child) -> None:
        advice = (
            "A request came without the path of its base URL, which holds the run's token. Have the command "
            "use the whole URL."
            if self.gateway.strangers
            else "It must take its provider's address from ANTHROPIC_BASE_URL, OPENAI_BASE_URL or "
            "GOOGLE_GEMINI_BASE_URL, or from a variable that a profile names."
        )
        # After a clean exit a replay has its own words for this, as a divergence.
        if self.run.policy.live or process.status or self.gateway.strangers:
            raise UsageError(
                f"Scenario {self._given.scenario!r}: the command called no model, so there is nothing to "
                f"test. It {_ending(process.status or 0)}. {advice}{self._last_words(process)}"
            )

    def _failure(self, process: Child, output: str) -> CommandFailed | CommandCrashed:
        """To fail with a message is clear, provided that something had gone wrong."""
        trace, status = self.run.trace, process.status or 0
        spoken = "".join("".join(call.text for call in trace.model_calls).split())
        message = _tail(process.errors) or (
            "" if "".join(output.split()) in spoken else _tail(output.encode())
        )
        calls = [event for event in trace.events if isinstance(event, HttpCall)]
        provoked = self.run.engine.off_script or any(
            (call.status or 500) >= 400 or call.failure for call in calls
        )
        kind = CommandFailed if status >= 0 and message and provoked else CommandCrashed
        return kind(f"It {_ending(status)}{f': {message}' if message else ', and gave no message.'}")

    def _last_words(self, process: Child) -> str:
        said = _tail(process.errors) or _tail(process.output)
        return f"\nIts last words:\n{self.run.trace.harness.scrub(said)[-2 * _SHOWN_CHARS :]}" if said else ""

    def sum_up(self) -> None:
        run = self.run
        if self._covered:
            run.trace.changed_files = child.changed_files(self._scratch / "changes")
        if run.engine.off_script:
            return
        accepted = {info.name for info in self._given.accepted}
        if unmet := [name for name in self.gateway.servers.unmet() if name not in accepted]:
            run.engine.note(
                f"tools= gives options for {', '.join(unmet)}, but no server behind replay mcp has such a "
                "tool, so they did nothing. Check the spelling."
            )
        calls = run.trace.get_all_tool_calls()
        if recorded := ", ".join(dict.fromkeys(call.name for call in calls if call.listed)):
            run.say(f"Tools recorded behind replay mcp: {recorded}.")
        if watched := ", ".join(dict.fromkeys(call.name for call in calls if not call.listed)):
            run.say(
                f"Tools only watched, which run for real inside the command and take no fault: {watched}."
            )


def _holds_a_failure(setup: Setup) -> bool:
    return not all(item.entry.reply.ok for item in setup.recording.clean_http)


def _located(program: str, folder: str, env: dict[str, str]) -> str:
    """As a shell in that folder would find it."""
    path = os.pathsep.join(os.path.join(folder, entry) for entry in os.get_exec_path(env))
    named = os.path.join(folder, program) if os.sep in program else program
    if found := shutil.which(named, path=path):
        return found
    if os.path.isfile(os.path.join(folder, program)):
        advice = "That file is not a program on PATH. Put its interpreter before it, as in: node agent.mjs"
    elif " " in program:
        advice = "Give the program and each argument as a word of its own."
    else:
        advice = "Check its spelling, and that it is installed and on PATH."
    raise UsageError(f"The command {program!r} was not found. {advice}")


def _ending(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"


def _tail(data: bytes | bytearray) -> str:
    """The last whole lines, since half a secret is not redacted. Indented ones are a stack trace's."""
    lines = data[-(2**16) :].decode(errors="replace").splitlines()
    worded = [line for line in lines if any(map(str.isalpha, line))]
    text = "\n".join([line for line in worded if not line[0].isspace()] or worded)
    return text[text.rfind("\n", 0, max(0, len(text) - _SHOWN_CHARS)) + 1 :].strip()

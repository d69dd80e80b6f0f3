"""`replay.Command`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from replay.errors import UsageError

INPUT = "{input}"


@dataclass(frozen=True)
class Command:
    """An agent that is another process. Give it as a scenario's `agent=`. Its answer is its standard output.

    Args:
        arguments: The program and its arguments. `{input}` in one is the scenario's input, which otherwise
            goes to standard input. `{mcp:URL}`, here or in `env`, is a URL in front of that MCP server.
        cwd: Its folder. By default, the working folder.
        env: Variables on top of this process's own.
        own_tools_run: Lets a fuzz go ahead although the tools inside the process run for real each time.
        profile: The name or the file of a profile. By default, the one for this program, if there is one.
    """

    arguments: Sequence[str | os.PathLike[str]]
    _: KW_ONLY
    cwd: str | os.PathLike[str] | None = None
    env: Mapping[str, str | os.PathLike[str]] | None = field(default=None, repr=False)
    own_tools_run: bool = False
    profile: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.arguments, list | tuple) or not self.arguments:
            raise UsageError(
                f"Command was given {self.arguments!r}. Give a list of the program and its arguments, such "
                "as ['node', 'agent.mjs', '{input}']. No shell reads it."
            )
        if not isinstance(self.env, Mapping | None):
            raise UsageError("Command's env= must be a dict from names to text.")
        for name, value in (self.env or {}).items():
            if not (_is_text(name) and name and "=" not in name and _is_text(value)):
                raise UsageError(f"Command's env= holds {name!r}, whose name or value is not plain text.")
        options = (item for item in (self.cwd, self.profile) if item is not None)
        for item in (*self.arguments, *options):
            if not _is_text(item):
                raise UsageError(f"Command was given {item!r}; give text or a path.")
        if not isinstance(self.own_tools_run, bool):
            raise UsageError(f"own_tools_run= is {self.own_tools_run!r}; give True or False.")
        object.__setattr__(self, "arguments", tuple(self.arguments))


def _is_text(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and "\0" not in str(value)


def words_of(command: Command) -> list[str]:
    return [os.fspath(argument) for argument in command.arguments]


def takes_input(command: Command) -> bool:
    return any(INPUT in word for word in words_of(command))

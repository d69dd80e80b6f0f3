"""What several commands have in common: their options, and where their output goes."""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

from replay.errors import UsageError

if TYPE_CHECKING:
    from replay.cassette.entries import Cassette
    from replay.report import Entry
    from replay.report.files import Format
    from replay.report.shape import Shard
    from replay.scenario.spec import Spec

F = TypeVar("F", bound=Callable[..., Any])

FAILED, MISUSE, UNJUDGED, INTERRUPTED = 1, 2, 3, 130
PATH = click.Path(path_type=Path, readable=False)
_FORMATS: dict[Format, str] = {
    "json": "JSON",
    "junit": "JUnit XML",
    "markdown": "Markdown",
    "html": "one HTML page",
}


class Command(click.Command):
    """Its epilog is its examples."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for line in inspect.cleandoc(self.epilog or "").splitlines():
                formatter.write(f"  {line}\n")


def scenario_paths(command: F) -> F:
    text = "Only this scenario. May be repeated."
    command = click.option("--scenario", "names", metavar="NAME", multiple=True, help=text)(command)
    return click.argument("paths", metavar="[PATH]...", nargs=-1, type=PATH)(command)


def report_options(command: F) -> F:
    command = click.option("--full", is_flag=True, help="Cut no message and no result.")(command)
    command = click.option("-v", "--verbose", is_flag=True, help="Also show what passed.")(command)
    for name, what in reversed(_FORMATS.items()):
        text = f"Write the report as {what}. - is standard output."
        command = click.option(f"--{name}", metavar="FILE", help=text)(command)
    return command


def or_default(paths: Sequence[Path]) -> Sequence[Path]:
    if paths:
        return paths
    from replay.config import load_settings

    folder = load_settings().root / "scenarios"
    if not folder.is_dir():
        raise UsageError(
            "Give a scenario file or a folder of them; there is no folder named scenarios. "
            "To write a first one: replay init MODULE:FUNCTION"
        )
    return [folder]


def find(paths: Sequence[Path] | Spec, names: Sequence[str], *, recording: bool = False) -> list[Spec]:
    from replay.scenario.discovery import discover

    return discover(or_default(paths), names, recording=recording) if isinstance(paths, Sequence) else [paths]


def open_redacted(path: Path) -> Cassette:
    """Ours were redacted when they were written. Another recorder's may hold a key."""
    from replay.cassette import store

    cassette = store.load(path)
    if cassette.layout == "replay":
        return cassette
    from replay.cassette.conversion import redacted
    from replay.config import load_settings
    from replay.redaction import Redactor

    return replace(redacted(cassette, Redactor(load_settings().redact)), layout=cassette.layout)


def refuse_overwrite(target: Path, sources: tuple[Path, ...]) -> None:
    if any(os.path.realpath(target) == os.path.realpath(source) for source in sources):
        raise UsageError(f"{target} is the file that is being read. Name another one to write.")


class Output:
    """Shows entries as they come. At the end it writes the reports, also after Ctrl-C, and exits."""

    def __init__(self, *, verbose: bool = False, full: bool = False, **files: str | None) -> None:
        from replay import report

        self._piped = [name for name in _FORMATS if files.get(name) == "-"]
        if self._piped[1:]:
            raise UsageError(f"--{self._piped[0]} and --{self._piped[1]} can't both go to standard output.")
        self._files = {name: Path(file).absolute() for name, file in files.items() if file and file != "-"}
        report.check_writable(*self._files.values())
        self.terminal = report.Terminal(sys.stderr if self._piped else None, verbose=verbose, full=full)
        self.entries: list[Entry] = []
        self.shard: Shard | None = None

    def add(self, *entries: Entry) -> None:
        for entry in entries:
            self.entries.append(entry)
            self.terminal.show(entry)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        try:
            # What the agent prints must not end up inside a report.
            with contextlib.redirect_stdout(sys.stderr if self._piped else sys.stdout):
                yield
        except KeyboardInterrupt:
            self.terminal.say("Interrupted. What was finished is kept.")
            self._finish(interrupted=True)
        self._finish(interrupted=False)

    def _finish(self, *, interrupted: bool) -> NoReturn:
        from replay import report

        self.terminal.summary(self.entries)
        report.write(self.entries, self.shard, **self._files)
        for name in self._piped:
            write_out(report.render(self.entries, name, self.shard))
        for file in self._files.values():
            self.terminal.say(f"Wrote {file}")
        code = report.exit_code(self.entries)
        raise click.exceptions.Exit(INTERRUPTED if interrupted and code != FAILED else code)


def write_out(text: str) -> None:
    """A file's content, in UTF-8 whatever the terminal's encoding."""
    click.echo(text.encode(errors="backslashreplace"), nl=not text.endswith("\n"))

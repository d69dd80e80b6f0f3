"""`replay show`, `import` and `export`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from replay.cli.diff import textconv_of
from replay.cli.shared import MISUSE, PATH, Command, open_redacted, refuse_overwrite, write_out
from replay.errors import CassetteError, UsageError

if TYPE_CHECKING:
    from replay.report.files import Format

_FOREIGN_SUFFIXES = (".yaml", ".yml", ".json", ".toml")


def cassettes_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    suffixes = (".cassette", ".jsonl", *_FOREIGN_SUFFIXES)
    if files := sorted(file for file in path.rglob("*") if file.suffix in suffixes and file.is_file()):
        return files
    raise UsageError(f"{path} holds no file that ends in {', '.join(suffixes)}. Name a cassette.")


@click.command(
    cls=Command,
    short_help="Show a cassette as a conversation.",
    epilog="""
        replay show cassettes/lamp.cassette
        replay show tests/cassettes/test_agent.yaml --html lamp.html
    """,
)
@click.argument("paths", metavar="CASSETTE...", nargs=-1, required=True, type=PATH)
@click.option("--full", is_flag=True, help="Cut no message and no result.")
@click.option("--html", metavar="FILE", help="Write one HTML page instead. - is standard output.")
@click.option("--json", metavar="FILE", help="Write JSON instead. - is standard output.")
@click.option("--textconv", is_flag=True, help="For git: only what `replay diff` compares.")
def show(paths: tuple[Path, ...], full: bool, html: str | None, json: str | None, textconv: bool) -> None:
    """Show a cassette's conversation and its branches. It may be another recorder's, or a folder."""
    from replay import report

    if textconv:
        return write_out("".join(map(textconv_of, paths)))
    paths = tuple(file for path in paths for file in cassettes_in(path))
    entries = [report.of_cassette(open_redacted(path), path) for path in paths]
    terminal = report.Terminal(full=full)
    for entry in () if html or json else entries:
        terminal.show(entry)
    wanted: dict[Format, str | None] = {"html": html, "json": json}
    for name, file in wanted.items():
        if file == "-":
            write_out(report.render(entries, name))
        elif file:
            refuse_overwrite(Path(file), paths)
            report.check_writable(file)
            report.write(entries, None, **{name: Path(file)})
            click.echo(f"Wrote {file}", err="-" in (html, json))
    return None


@click.command(
    "import",
    cls=Command,
    short_help="Convert another recorder's cassettes to ours.",
    epilog="""
        replay import tests/cassettes/test_agent.yaml
        replay import tests/cassettes cassettes
        replay import cassettes/lamp.cassette lamp.jsonl
    """,
)
@click.argument("source", metavar="SRC", type=PATH)
@click.argument("target", metavar="[DEST]", required=False)
@click.option("--redact", metavar="TEXT", multiple=True, help="One more secret to take out. May be repeated.")
@click.option("--force", is_flag=True, help="Replace a cassette that is already at DEST.")
def import_(source: Path, target: str | None, redact: tuple[str, ...], force: bool) -> None:
    """Convert a cassette of vcrpy, pytest-recording or cassetter, or a folder of them. Secrets are redacted.

    SRC is left as it is. DEST is a file or a folder; by default, SRC with the suffix .cassette. A DEST
    that ends in .jsonl is written as text.
    """
    from replay import report
    from replay.cassette import conversion
    from replay.config import load_settings
    from replay.report.words import count

    terminal, failures = report.Terminal(), 0
    for old, new in _pairs(source, target):
        try:
            _check_target(old, new, force)
            cassette = conversion.convert(old, new, (*load_settings().redact, *redact))
        except (CassetteError, UsageError) as error:
            if not source.is_dir():
                raise
            failures += 1
            terminal.say(f"Not imported: {error}")
        else:
            terminal.say(
                f"Wrote {new}: {count(len(cassette.entries), 'call')}, {new.stat().st_size:,} bytes."
            )
    if failures:
        raise click.exceptions.Exit(MISUSE)


def _pairs(source: Path, target: str | None) -> Iterator[tuple[Path, Path]]:
    if not source.exists():
        from replay.scenario.discovery import missing

        raise missing(source, "Give a cassette, or a folder of them.")
    if not source.is_dir():
        yield source, _target(source, target, ".cassette")
        return
    files = sorted(file for file in source.rglob("*") if file.suffix in _FOREIGN_SUFFIXES and file.is_file())
    if not files:
        raise UsageError(
            f"{source} holds no file that ends in {', '.join(_FOREIGN_SUFFIXES)}. Name a cassette."
        )
    stems = [file.with_suffix("") for file in files]
    for file, stem in zip(files, stems, strict=True):
        distinct = stem if stems.count(stem) == 1 else file
        yield file, Path(target or source) / f"{distinct.relative_to(source)}.cassette"


def _target(source: Path, target: str | None, suffix: str) -> Path:
    if target is None:
        return source.with_suffix(suffix)
    is_folder = target.endswith(("/", os.sep)) or os.path.isdir(target)
    return Path(target, source.with_suffix(suffix).name) if is_folder else Path(target)


def _check_target(source: Path, target: Path, force: bool) -> None:
    refuse_overwrite(target, (source,))
    if os.path.isfile(target) and target.stat().st_size and not force:
        raise UsageError(f"{target} exists already. Name another file, or add --force to replace it.")


@click.command(
    cls=Command,
    short_help="Write a cassette as YAML that vcrpy replays.",
    epilog="replay export cassettes/lamp.cassette tests/cassettes/lamp.yaml",
)
@click.argument("source", metavar="CASSETTE", type=PATH)
@click.argument("target", metavar="[DEST]", required=False)
@click.option("--force", is_flag=True, help="Replace a file that is already at DEST.")
def export(source: Path, target: str | None, force: bool) -> None:
    """Write a cassette's HTTP calls as vcrpy's YAML, and say what that can't hold.

    DEST is a file or a folder; by default, CASSETTE with the suffix .yaml.
    """
    from replay import report
    from replay.cassette import conversion, store
    from replay.config import load_settings

    cassette = store.load(source)
    file = _target(source, target, ".yaml")
    _check_target(source, file, force)
    lost = conversion.export_vcr(cassette, file, load_settings().redact)
    report.Terminal().say(f"Wrote {file}" + ("".join(f"\n  Left out: {phrase}" for phrase in lost)))

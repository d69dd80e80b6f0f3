"""`replay diff`, for people and for git."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from replay.cli.shared import FAILED, Command, open_redacted, refuse_overwrite, write_out
from replay.errors import CassetteError, UsageError

if TYPE_CHECKING:
    from replay.cli.conversation import Section

_CONTEXT_LINES = 2
_LINE_CHARS = 200
_LEAD_CHARS = 40
_COLORS = {"-": "red", "+": "green", "@": "cyan"}
_GIT_MODE = re.compile(r"\d{6}|\.")


@click.command(
    cls=Command,
    short_help="Compare two cassettes as conversations.",
    epilog="""
        replay diff old.cassette cassettes/lamp.cassette
        replay diff old.cassette cassettes/lamp.cassette --html changes.html
        git config diff.replay.command 'replay diff'
    """,
)
@click.argument("files", metavar="A B", nargs=-1, required=True)
@click.option("--full", is_flag=True, help="Cut no line.")
@click.option("--html", metavar="FILE", help="Write one HTML page instead. - is standard output.")
def diff(files: tuple[str, ...], full: bool, html: str | None) -> None:
    """Compare prompts, tools, messages, results and branches, but no ids, times or headers.

    Exits with 1 if they differ. It also takes the arguments that git gives an external diff driver, and
    then always exits with 0, as git needs.
    """
    if html and len(files) == 2:
        _write_page(files[0], files[1], html)
    elif not html and len(files) in (7, 9) and _GIT_MODE.fullmatch(files[3]):
        old, new = f"a/{files[0]}", f"b/{files[7] if files[7:] else files[0]}"
        try:
            _show(old, Path(files[1]), new, Path(files[4]), full)
        except CassetteError as error:
            _echo(f"{files[0]} can't be compared: {error}")
    elif len(files) == 1 and "GIT_DIFF_PATH_TOTAL" in os.environ:
        _echo(f"{files[0]} is unmerged. Keep one side, or record it again.")
    elif len(files) != 2:
        raise UsageError(f"Give two cassettes, not {len(files)}: replay diff old.cassette new.cassette")
    elif _show(files[0], Path(files[0]), files[1], Path(files[1]), full):
        raise click.exceptions.Exit(FAILED)


def textconv_of(path: Path) -> str:
    """git gives up on the whole diff if this fails, so a bad file is described instead."""
    try:
        found = _sections(path)
    except CassetteError as error:
        return f"{error}\n".replace(str(path), "The file")
    return "".join(f"{line}\n" for name, lines in found.items() for line in (f"[{name}]", *_texts(lines)))


def _sections(path: Path) -> dict[str, Section]:
    from replay.cli.conversation import sections

    return {} if str(path) in ("/dev/null", os.devnull) else sections(open_redacted(path))


def _texts(section: Section) -> list[str]:
    return [text for _, text in section]


def _show(old_name: str, old_path: Path, new_name: str, new_path: Path, full: bool) -> bool:
    old, new = _sections(old_path), _sections(new_path)
    lines = [line for name in {**old, **new} for line in _hunks(name, old.get(name), new.get(name), full)]
    if not lines:
        _echo(f"{old_name} and {new_name} hold the same conversation.")
    for line in (f"--- {old_name}", f"+++ {new_name}", *lines) if lines else ():
        _echo(line, _COLORS.get(line[0]))
    return bool(lines)


def _write_page(old_name: str, new_name: str, target: str) -> None:
    from replay.report import diff_page, files
    from replay.trace.lines import printable

    old, new = _sections(Path(old_name)), _sections(Path(new_name))
    page = diff_page.render(printable(old_name), old, printable(new_name), new)
    if target == "-":
        write_out(page)
    else:
        refuse_overwrite(Path(target), (Path(old_name), Path(new_name)))
        files.check_writable(target)
        files.replace(Path(target), page.encode())
        _echo(f"Wrote {target}")
    if any(_texts(old.get(name, [])) != _texts(new.get(name, [])) for name in {**old, **new}):
        raise click.exceptions.Exit(FAILED)


def _hunks(name: str, old: Section | None, new: Section | None, full: bool) -> Iterator[str]:
    from replay.report.diff_page import matcher

    state = " (added)" if old is None else " (removed)" if new is None else ""
    before, after = _texts(old or []), _texts(new or [])
    if before == after:
        return
    for group in matcher(old or [], new or []).get_grouped_opcodes(_CONTEXT_LINES):
        _, i, i_end, j, _ = next(change for change in group if change[0] != "equal")
        site = (old or [])[i][0] if i < i_end else (new or [])[j][0]
        yield f"@@ {name}{state}, {site} @@"
        for kind, i, i_end, j, j_end in group:
            removed, added = before[i:i_end], after[j:j_end]
            if kind == "equal":
                yield from (f"  {line if full else _window(line, '')}" for line in removed)
                continue
            for sign, mine, others in (("-", removed, added), ("+", added, removed)):
                for index, line in enumerate(mine):
                    other = others[index] if index < len(others) else ""
                    yield f"{sign} {line if full else _window(line, other)}"


def _window(line: str, other: str) -> str:
    """A long line's start, and the place where it parts from the other."""
    if len(line) <= _LINE_CHARS:
        return line
    start = len(os.path.commonprefix([line, other])) - _LEAD_CHARS  # noqa: RUF071
    head, start = (f"{line[:_LEAD_CHARS]}…", start) if start > _LEAD_CHARS else ("", 0)
    end = start + _LINE_CHARS - len(head)
    return head + line[start:end] + ("…" if end < len(line) else "")


def _echo(text: str, color: str | None = None) -> None:
    from replay.report.page import emit, wants_color
    from replay.trace.lines import printable

    text = printable(text)
    emit(sys.stdout, (click.style(text, fg=color) if color and wants_color(sys.stdout) else text) + "\n")

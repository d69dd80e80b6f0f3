"""Writes reports to files."""

from __future__ import annotations

import json as jsonlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from replay.errors import UsageError
from replay.report import summary
from replay.report.shape import VERSION, Entry, Shard
from replay.trace.lines import inert

Format = Literal["json", "junit", "markdown", "html"]
StrPath = str | os.PathLike[str]


def render(entries: Sequence[Entry], format: Format, shard: Shard | None = None) -> str:
    from replay.report import html, junit, markdown

    if format == "json":
        text = jsonlib.dumps(_document(entries, shard), ensure_ascii=False, indent=1, allow_nan=False)
        return inert(text, "\\u{:04x}") + "\n"
    return {"junit": junit.render, "markdown": markdown.render, "html": html.render}[format](entries)


def write(
    entries: Sequence[Entry],
    shard: Shard | None = None,
    *,
    json: StrPath | None = None,
    junit: StrPath | None = None,
    markdown: StrPath | None = None,
    html: StrPath | None = None,
) -> None:
    """One file that can't be written costs none of the others."""
    wanted: dict[Format, StrPath | None] = {"json": json, "junit": junit, "markdown": markdown, "html": html}
    failures = []
    for format, path in wanted.items():
        if path is not None:
            try:
                replace(Path(path), render(entries, format, shard).encode())
            except UsageError as error:
                failures.append(str(error))
    if failures:
        raise UsageError("\n".join(failures))


def check_writable(*paths: StrPath | None) -> None:
    """For before long work, so that a mistyped path doesn't cost its results."""
    seen = set()
    for path in (Path(path) for path in paths if path is not None):
        with _explained(path):
            if path.is_dir():
                raise IsADirectoryError("it is a folder")
            if path.suffix in (".cassette", ".py"):
                raise UsageError(f"{path} is no name for a report. Give the option a file of its own.")
            if path.resolve() in seen:
                raise UsageError(f"Two reports would be written to {path}. Give each its own file.")
            seen.add(path.resolve())
            nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
            if nearest != path and not nearest.is_dir():
                raise NotADirectoryError(f"{nearest} is not a folder")
            if not os.access(nearest, os.W_OK):
                raise PermissionError("permission denied")


def _document(entries: Sequence[Entry], shard: Shard | None) -> dict[str, Any]:
    return {
        "version": VERSION,
        "exit_code": summary.exit_code(entries),
        "totals": summary.totals(entries),
        **({"shard": shard} if shard else {}),
        "entries": [_without_snapshots(entry) for entry in entries],
    }


def entries_in(document: dict[str, Any]) -> list[Entry]:
    """Of a JSON report. The runs of a fuzz come back without their traces."""
    entries: list[Entry] = document["entries"]
    for fuzz in filter(None, (entry["fuzz"] for entry in entries)):
        fuzz["lines"] = []
        for run in fuzz["runs"]:
            run["spans"] = None
    return entries


def _without_snapshots(entry: Entry) -> dict[str, Any]:
    """They are kept only for the page, and asking for a page should not change the JSON."""
    if not (fuzz := entry["fuzz"]):
        return dict(entry)
    runs = [{key: value for key, value in run.items() if key != "spans"} for run in fuzz["runs"]]
    return {**entry, "fuzz": {**{key: value for key, value in fuzz.items() if key != "lines"}, "runs": runs}}


def replace(path: Path, data: bytes) -> None:
    with _explained(path):
        if path.is_symlink() or (path.exists() and not path.is_file()):
            # Such as /dev/stdout or a pipe, which a rename would destroy.
            path.write_bytes(data)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".report-{os.getpid()}.tmp")
        try:
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            with suppress(OSError):
                draft.unlink()


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        raise UsageError(f"Can't write the report {path}: {reason}. Give the path of a file.") from None

"""The findings that a scenario accepts: those in `known=`, and those in the file that `--accept` writes."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from replay.cassette import files
from replay.config import file_stem
from replay.errors import UsageError
from replay.scenario.spec import Spec, settings_of
from replay.trace.lines import inert, printable

_LINE = re.compile(r"\s*(\w*-[0-9a-f]{6}\s*(@[^@#]+)?)?(#(?!\d+\s*$).*)?")
_HEAD = """\
# Findings that are accepted, and so fail nothing. Commit this file. `replay fuzz --accept` keeps it current.
# ID@PLACE accepts a finding at that place alone. Delete a line to have it fail again."""
_REMARK_CHARS = 120


def known_file(spec: Spec) -> Path:
    """Among the cassettes, which are committed."""
    settings = settings_of(spec)
    return settings.root / settings.cassettes / f"{file_stem(spec.name)}.known.txt"


def known_of(spec: Spec) -> tuple[str, ...]:
    """Each an id, or `ID@PLACE`."""
    return tuple(dict.fromkeys((*spec.known, *filter(None, map(_entry, _lines(known_file(spec)))))))


def accept(spec: Spec, new: Mapping[str, str], fixed: Collection[str]) -> list[str]:
    """Adds entries, each with a remark, and drops those that are `fixed`. Gives the ones that it dropped."""
    path = known_file(spec)
    lines = _lines(path)
    dropped = [entry for entry in map(_entry, lines) if entry in fixed]
    if new or dropped:
        kept = [line for line in lines if _entry(line) not in fixed] if lines else _HEAD.splitlines()
        remarks = {entry: " ".join(remark.split())[:_REMARK_CHARS] for entry, remark in sorted(new.items())}
        kept += [f"{entry}  # {inert(printable(remark))}" for entry, remark in remarks.items()]
        target = files.real(path)
        with files.writing(path), files.Lock(target):
            files.replace(target, "\n".join([*kept, ""]).encode(errors="backslashreplace"))
    return dropped


def _entry(line: str) -> str:
    return "@".join(part.strip() for part in line.partition("#")[0].split("@", 1))


def _lines(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except FileNotFoundError:
        return []
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it in that encoding.") from None
    except OSError as error:
        raise UsageError(f"{path} can't be read: {error.strerror}. Check its permissions.") from None
    for number, line in enumerate(lines, 1):
        if line.startswith("<<<<<<<"):
            raise UsageError(
                f"{path}, line {number}: a merge conflict. Delete its marks, and keep both sides."
            )
        if not _LINE.fullmatch(line):
            raise UsageError(
                f"{path}, line {number}: {line[:80]!r} is not ID or ID@PLACE, such as "
                "terminates-1a2b3c@search. Write one on each line, with no number after the place, and begin "
                "a remark with #."
            )
    return lines

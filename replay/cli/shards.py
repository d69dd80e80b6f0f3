"""`--shard I/N`, which gives each job of a CI matrix some of the scenarios, and `replay merge`."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from replay.cli.shared import PATH, Command, Output, report_options
from replay.errors import UsageError

if TYPE_CHECKING:
    from replay.report import Entry
    from replay.report.shape import Shard
    from replay.scenario.spec import Spec

_AGAIN = "Run every shard again, with one command on one commit."


def _parsed(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    found = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise click.BadParameter(f"{text!r} is not I/N with I from 1 to N, such as 1/4.")
    return int(found[1]), int(found[2])


option = click.option(
    "--shard", metavar="I/N", callback=_parsed, help="Only the Ith of N shares of the scenarios. See merge."
)


def share(
    specs: list[Spec], shard: tuple[int, int] | None, output: Output, *options: object
) -> Iterator[Spec]:
    """The scenarios of this shard, dealt out in turn. `options` are those that change a result.

    The caller adds each one's entries to the output before it asks for the next.
    """
    if shard is None:
        yield from specs
        return
    index, count = shard
    output.shard = {
        "index": index,
        "count": count,
        "suite": _suite(specs, options),
        "positions": [],
        "finished": False,
    }
    if index > len(specs):
        output.terminal.say(f"Shard {index}/{count} has no scenario. Use no more than {len(specs)}.")
    for position in range(index - 1, len(specs), count):
        yield specs[position]
        output.shard["positions"] += [position] * (len(output.entries) - len(output.shard["positions"]))
    output.shard["finished"] = True


def _suite(specs: list[Spec], options: object) -> dict[str, str]:
    """Digests of what must be the same in every shard, each under the words for it."""
    from importlib.metadata import version

    from replay.code.frames import is_user_file
    from replay.scenario.cassettes import takes_on_disk
    from replay.scenario.known import known_of
    from replay.scenario.spec import cassette_path, settings_of

    settings = settings_of(specs[0])
    files = {str(getattr(module, "__dict__", {}).get("__file__")) for module in list(sys.modules.values())}
    code = (Path(file) for file in sorted(files) if file.endswith(".py") and is_user_file(file))
    chosen = (options, settings.examples, settings.seed, settings.fail_on, settings.limits)
    return {
        "release of replay": version("replay-harness"),
        "command or options": _digest([repr(chosen).encode()]),
        "scenarios": _digest(repr((spec.name, known_of(spec))).encode() for spec in specs),
        "cassettes": _digest(
            _contents(path for spec in specs for path in takes_on_disk(cassette_path(spec)))
        ),
        "code": _digest(_contents(path for path in code if path.is_relative_to(settings.root))),
    }


def _contents(paths: Iterable[Path]) -> Iterator[bytes]:
    return (path.read_bytes() for path in paths if path.is_file())


def _digest(parts: Iterable[bytes]) -> str:
    from hashlib import sha256

    return sha256(b"".join(sha256(part).digest() for part in parts)).hexdigest()[:16]


@click.command(
    cls=Command,
    short_help="Merge the JSON reports of all shards into one report.",
    epilog="""
        replay fuzz scenarios --shard 1/2 --json shard-1.json
        replay fuzz scenarios --shard 2/2 --json shard-2.json
        replay merge shard-1.json shard-2.json --html report.html
    """,
)
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=PATH)
@report_options
def merge(files: Sequence[Path], **reports: Any) -> None:
    """Report on the shards of one `run` or `fuzz` as if it had been one job, and exit as that would have.

    A shard that is missing, repeated, unfinished or from another suite is an error.
    """
    from replay.cli.shared import refuse_overwrite

    for name in ("json", "junit", "markdown", "html"):
        if reports[name]:
            refuse_overwrite(Path(reports[name]), tuple(files))
    output = Output(**reports)
    read = [(path, *_read(path)) for path in files]
    _refuse_unless_whole([(path, shard) for path, shard, _ in read])
    placed = [pair for _, shard, entries in read for pair in zip(shard["positions"], entries, strict=True)]
    with output.working():
        output.add(*(entry for _, entry in sorted(placed, key=lambda pair: pair[0])))


def _read(path: Path) -> tuple[Shard, list[Entry]]:
    from replay import report
    from replay.report.shape import VERSION

    try:
        document = json.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Have --json write it, by its name.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not whole JSON: {error}. Give the files that --json wrote.") from None
    if not isinstance(document, dict) or "shard" not in document:
        raise UsageError(f"{path} is no shard's report. Write one with: --shard I/N --json FILE")
    if (version := document.get("version")) != VERSION:
        raise UsageError(f"{path} has version {version!r}, and this release reads {VERSION}. Upgrade replay.")
    try:
        shard, entries = document["shard"], report.entries_in(document)
        finished = shard["finished"]
        sound = 1 <= shard["index"] <= shard["count"] < 10**6 and isinstance(shard["suite"], dict)
        kinds = [type(position) for position in shard["positions"]]
        sound = sound and (not finished or kinds == [int] * len(entries))
        sound = sound and report.totals(entries) == document["totals"]
        report.render(entries, "markdown")
    except (LookupError, TypeError, AttributeError, ValueError):
        sound = False
    if not sound:
        raise UsageError(f"{path} is not as this release of replay writes it. Run that shard again.")
    if not finished:
        raise UsageError(f"{path}: shard {shard['index']}/{shard['count']} did not finish. Run it again.")
    return shard, entries


def _refuse_unless_whole(shards: list[tuple[Path, Shard]]) -> None:
    first_path, first = shards[0]
    paths: dict[int, Path] = {}
    for path, shard in shards:
        differing = ["number of shards"] * (shard["count"] != first["count"])
        differing += [part for part in first["suite"] if shard["suite"].get(part) != first["suite"][part]]
        if differing:
            raise UsageError(f"{path} and {first_path} differ in their {' and '.join(differing)}. {_AGAIN}")
        if shard["index"] in paths:
            raise UsageError(
                f"Shard {shard['index']}/{shard['count']} is given twice, as {paths[shard['index']]} and as "
                f"{path}. Give each once."
            )
        paths[shard["index"]] = path
    if missing := [f"{n}/{first['count']}" for n in range(1, first["count"] + 1) if n not in paths]:
        named = ", ".join(missing[:10]) + (", …" if missing[10:] else "")
        raise UsageError(f"No report is given for shard {named}. Give the JSON of every shard.")

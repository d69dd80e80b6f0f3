"""The grid of sites against faults: which runs make a cell, and how cells fold into small tables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from replay.calls import HTTP, MODEL
from replay.faults.registry import KINDS
from replay.report.shape import Cell, Fuzz, Outcome, Run

_FOLD_FROM = 7
_MARKS = {"held": "ok", "unjudged": "?", "skipped": "-", "failed": "F"}


def cells(
    runs: Sequence[Run],
    skipped: Mapping[str, Iterable[str]],
    worst_first: Sequence[str],
    untried: Iterable[str] = (),
    untested: Iterable[str] = (),
) -> list[Cell]:
    """A cell holds every variant of one fault at one site, and shows the worst of them.

    `untried` has the last fault of each run that was planned and not made. `untested` has the faults
    that fired, and whose harm no run could have shown.
    """
    numbers: dict[tuple[str, str], list[int]] = {}
    for number, run in enumerate(runs):
        if run["stage"] in ("sweep", "branch") and run["faults"]:
            numbers.setdefault(_cell_of(_last_fault(run)), []).append(number)
    left = Counter(map(_cell_of, untried))
    for cell in (*left, *(_cell_of(fault) for faults in skipped.values() for fault in faults)):
        numbers.setdefault(cell, [])
    found, idle = [], set(map(_cell_of, untested))
    for (site, name), held in numbers.items():
        ids = {id for number in held for id in runs[number]["findings"]}
        outcome = _worst([runs[number] for number in held])
        outcome = "skipped" if outcome == "held" and (site, name) in idle else outcome
        found.append(
            Cell(
                site=site,
                fault=name,
                outcome="unjudged" if outcome == "held" and left[site, name] else outcome,
                findings=[id for id in worst_first if id in ids],
                runs=held,
                untried=left[site, name],
            )
        )
    return found


def _last_fault(run: Run) -> str:
    """A run that failed before its later faults were due says nothing about those."""
    fired = [fault for fault in run["fired"] if fault in run["faults"]]
    return fired[-1] if fired and run["faults"][-1] not in fired else run["faults"][-1]


def _cell_of(fault: str) -> tuple[str, str]:
    """Its site and its name."""
    name, _, spelled = fault.partition(",")[0].partition(":")
    plain = unquote(spelled)
    return plain if plain.isprintable() else spelled, name


def _worst(runs: Sequence[Run]) -> Outcome:
    if not runs:
        return "skipped"
    if any(run["outcome"] == "failed" for run in runs):
        return "failed"
    # A fault that never fired tested nothing.
    tested = [run for run in runs if run["outcome"] == "unjudged" or run["fired"]]
    return "held" if tested and all(run["outcome"] == "held" for run in tested) else "unjudged"


@dataclass(frozen=True, slots=True)
class Column:
    """Successive sites of one name that came out alike."""

    name: str
    first: int
    last: int
    marks: dict[str, str]
    """By fault. `F2` is the second finding."""

    @property
    def numbers(self) -> str:
        return f"#{self.first}" if self.first == self.last else f"#{self.first}-{self.last}"


def tables(fuzz: Fuzz, *, fold: bool = True) -> list[list[Column]]:
    """One for tools and one for the wire, since they meet different faults."""
    tags = {finding["id"]: f"F{number}" for number, finding in enumerate(fuzz["findings"], 1)}
    names: dict[str, dict[int, dict[str, str]]] = {}
    for cell in fuzz["grid"]:
        name, _, number = cell["site"].rpartition("#")
        mark = tags[cell["findings"][0]] if cell["findings"] else _MARKS[cell["outcome"]]
        site = names.setdefault(name, {}).setdefault(int(number) if number.isdecimal() else 0, {})
        site[cell["fault"]] = mark
    tools: list[Column] = []
    wire: list[Column] = []
    for name, sites in names.items():
        columns: list[Column] = []
        for at, marks in sorted(sites.items()):
            alike = (
                fold
                and len(sites) >= _FOLD_FROM
                and columns
                and (columns[-1].last, columns[-1].marks) == (at - 1, marks)
            )
            columns.append(Column(name, columns.pop().first if alike else at, at, marks))
        (wire if name in (MODEL, HTTP) else tools).extend(columns)
    return [table for table in (tools, wire) if table]


def faults_of(columns: Iterable[Column]) -> list[str]:
    """In the catalogue's order, and then users' own."""
    met = dict.fromkeys(fault for column in columns for fault in column.marks)
    return [name for name in dict.fromkeys((*KINDS, *met)) if name in met]

"""The plain data that every format is made from. `docs/reports.md` documents it as the JSON report.

All text in it is redacted, and holds no control character but newline and tab.
"""

from __future__ import annotations

from typing import Literal, NotRequired, TypedDict

from replay.calls import Origin
from replay.config import Severity
from replay.trace.lines import Kind

VERSION = 1
"""Raised when a key is removed or changes its meaning."""

Action = Literal["run", "record", "fuzz", "verify", "show"]
Status = Literal["passed", "failed", "unjudged", "error", "skipped"]
Outcome = Literal["held", "failed", "unjudged", "skipped"]
Inner = Literal["prompt", "definition"]
"""The kinds of line, prose and data, that are found only inside a model call."""


class Line(TypedDict):
    kind: Kind | Inner
    text: str
    more: int
    """Characters that were cut from the end of `text`."""
    site: str
    origin: Origin | None
    fault: str | None
    attempt: int
    tokens: list[int] | None
    growth: int | None
    request_tokens: int | None
    """Also for a request that got no reply, where it is an estimate."""
    seconds: float | None
    cached_tokens: NotRequired[int]
    cost_usd: NotRequired[float]
    """Of a real reply, at list prices. Missing if it is unknown."""
    conversation: NotRequired[int]
    """Of a model call, in a run that has several."""
    inside: NotRequired[list[Line]]
    """Of a `fold`, the lines that it stands for. Of a cassette's model call, what no other line shows."""


def bare_line(kind: Kind | Inner, text: str, site: str = "") -> Line:
    return Line(
        kind=kind,
        text=text,
        more=0,
        site=site,
        origin=None,
        fault=None,
        attempt=1,
        tokens=None,
        growth=None,
        request_tokens=None,
        seconds=None,
    )


class Check(TypedDict):
    name: str
    outcome: Literal["pass", "fail", "inconclusive"]
    severity: Severity | None
    """Of a failure."""
    message: str
    where: str | None
    fix: str


class Criterion(TypedDict):
    criterion: str
    outcome: Literal["pass", "fail", "inconclusive"]
    reason: str


class Finding(TypedDict):
    id: str
    check: str
    severity: Severity
    known: bool
    message: str
    where: str | None
    places: list[str]
    new_places: list[str]
    """Those at which it is not accepted."""
    faults: list[str]
    input: str | None
    reaction: str
    real: bool
    fix: str
    command: str
    test: str
    trace: list[Line]


class Run(TypedDict):
    stage: str
    faults: list[str]
    fired: list[str]
    reaction: str
    outcome: Outcome
    findings: list[str]
    why: str
    real: bool
    spans: list[int] | None
    """Its trace: pairs of start and length in the fuzz's `lines`. None if no trace was kept."""


class Cell(TypedDict):
    site: str
    fault: str
    outcome: Outcome
    findings: list[str]
    runs: list[int]
    untried: int
    """Runs that were planned for it when the sweep was cut short."""


class Unreached(TypedDict):
    file: str
    line: int
    kind: Literal["except", "raise", "exit"]
    text: str


class Fuzz(TypedDict):
    seed: int
    interrupted: bool
    fail_on: Severity
    coverage: dict[str, int]
    findings: list[Finding]
    command: str | None
    """What replays the scenario, if it is in a scenario file."""
    fixed: list[str]
    never_reached: list[Unreached]
    grid: list[Cell]
    runs: list[Run]
    lines: list[Line]


class Branch(TypedDict):
    faults: list[str]
    trace: list[Line]


class Usage(TypedDict):
    calls_replayed: int
    tokens_saved: int
    calls_live: int
    tokens_spent: int


class Cost(TypedDict):
    """Money beside `Usage`, at list prices. What would be 0 is left out, so no sum stands for an unknown."""

    cached_saved: NotRequired[int]
    """Of `tokens_saved`, those that the provider read from its cache."""
    usd_saved: NotRequired[float]
    """Of the replayed calls whose cost is known."""
    unpriced_saved: NotRequired[int]
    """The replayed calls whose cost is not."""
    cached_spent: NotRequired[int]
    usd_spent: NotRequired[float]
    unpriced_spent: NotRequired[int]


class Entry(TypedDict):
    """How one scenario came out, or what one cassette holds."""

    name: str
    action: Action
    status: Status
    message: str
    cassette: str | None
    source: str
    scripted: bool
    """The recorded replies came from a script, and not from a model."""
    recorded_at: str | None
    seconds: float
    notes: list[str]
    stale: list[str]
    doubts: list[str]
    """Why it can't pass, whatever its checks say."""
    faults: list[str]
    trace: list[Line]
    token_limit: int | None
    usage: Usage
    cost: NotRequired[Cost]
    calls_without_usage: int
    """Model calls whose reply told no usage, so that the tokens in `usage` are only an estimate."""
    checks: list[Check]
    criteria: list[Criterion]
    branches: list[Branch]
    fuzz: Fuzz | None


class Shard(TypedDict):
    """The share of a suite that one report is about."""

    index: int
    """From 1."""
    count: int
    suite: dict[str, str]
    """What is the same in all shards that belong together."""
    positions: list[int]
    """For each entry, its scenario's number in the whole suite."""
    finished: bool

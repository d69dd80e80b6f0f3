"""Modes, limits, and the settings in `[tool.replay]`."""

from __future__ import annotations

import hashlib
import os
import re
import tomllib
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, get_args

from replay.errors import UsageError, did_you_mean

Mode = Literal["replay", "record", "extend"]
MODES: tuple[Mode, ...] = get_args(Mode)

Severity = Literal["defect", "hardening"]
EXAMPLES = 200
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""Worst first."""


def fails(severity: Severity, fail_on: Severity) -> bool:
    return SEVERITIES.index(severity) <= SEVERITIES.index(fail_on)


command_line_mode: list[str] = []
"""A stack: the last item is the `--replay-mode` of the pytest session that is running."""

run_observers: list[Callable[[Any], None]] = []
"""A stack: the last item hears of each run that a test makes, as a `Result` or else a `Trace`."""


def announce(outcome: object) -> None:
    if run_observers:
        run_observers[-1](outcome)


def resolve_mode(given: str | None) -> Mode:
    """The argument, else `--replay-mode`, else `REPLAY_MODE`, else `replay`."""
    where, name = "mode", given
    if name is None and command_line_mode:
        where, name = "--replay-mode", command_line_mode[-1]
    if name is None:
        where, name = "REPLAY_MODE", os.environ.get("REPLAY_MODE", "").strip() or "replay"
    for mode in MODES:
        if name == mode:
            return mode
    raise UsageError(f"{where} is {name!r}; use {', '.join(MODES)}.{did_you_mean(str(name), MODES)}")


@dataclass(frozen=True, kw_only=True, slots=True)
class Limits:
    """Where a run is stopped. Calls count beyond the recording's own."""

    model_calls: int = 100
    tool_calls: int = 300
    request_tokens: int | None = None
    """None: 100,000, or 3 times the recording's largest request if that is more."""
    total_tokens: int | None = None
    """None: 2,000,000, or 3 times the recording's total if that is more."""
    cost_usd: float | None = None
    """Of the run's model calls. It stops no run, and is judged afterwards."""
    virtual_s: float = 3600.0
    """Virtual time with no new site."""
    real_s: float = 30.0
    """Real time with no call, after which a faulted run is given up as inconclusive."""

    def __post_init__(self) -> None:
        for item in fields(self):
            value = getattr(self, item.name)
            if value is None and item.default is None:
                continue
            if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
                raise UsageError(f"The limit {item.name} is {value!r}; give a number that is 0 or more.")

    def excess(self, site: str, tokens: int, spent: int) -> str | None:
        """How a request of `tokens` passes a limit, if it does, in a run that has `spent` so many."""
        if self.request_tokens is not None and tokens > self.request_tokens:
            return (
                f"{site} sends about {tokens:,} tokens; the limit for a request is {self.request_tokens:,}."
            )
        if self.total_tokens is not None and spent + tokens > self.total_tokens:
            return f"By {site} the run has sent over {self.total_tokens:,} tokens, which is its limit."
        return None

    def updated(self, values: Limits | Mapping[str, Any] | None) -> Limits:
        if values is None or isinstance(values, Limits):
            return values or self
        names = [item.name for item in fields(self)]
        if not isinstance(values, Mapping):
            raise UsageError(f"limits is {values!r}; give a dict with some of: {', '.join(names)}.")
        for name in values:
            if name not in names:
                raise UsageError(
                    f"There is no limit {name!r}.{did_you_mean(str(name), names)} Limits: {', '.join(names)}."
                )
        return Limits(**{name: values.get(name, getattr(self, name)) for name in names})


@dataclass(frozen=True, kw_only=True, slots=True)
class Settings:
    """`[tool.replay]` of the nearest `pyproject.toml`."""

    root: Path
    cassettes: str = "cassettes"
    findings: str = ".replay/findings"
    examples: int | None = None
    """None: up to `EXAMPLES`, for as long as the search reaches something new."""
    seed: int = 0
    workers: int = 1
    fail_on: Severity = "hardening"
    """The mildest severity that fails."""
    ignore: tuple[str, ...] = ()
    redact: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    lint_disable: tuple[str, ...] = ()
    judge_model: str = "claude-sonnet-5-6"
    user_model: str = "claude-sonnet-5-6"
    limits: Limits = field(default_factory=Limits)

    def cassette_for(self, name: str) -> Path:
        return self.root / self.cassettes / f"{file_stem(name)}.cassette"


def load_settings(start: Path | None = None) -> Settings:
    """From the nearest `pyproject.toml` at or above `start`; with none, the root is the working folder."""
    here = os.getcwd()
    for file in _places(here, start):
        try:
            stat = file.stat()
        except OSError:
            continue
        return _read_settings(file, stat.st_mtime_ns, stat.st_size)
    return Settings(root=Path(here))


@lru_cache(maxsize=32)
def _places(here: str, start: Path | None) -> tuple[Path, ...]:
    folder = Path(here, start or "")
    return tuple(root / "pyproject.toml" for root in (folder, *folder.parents))


@lru_cache(maxsize=32)
def _read_settings(file: Path, _mtime_ns: int, _size: int) -> Settings:
    try:
        tools = tomllib.loads(file.read_text(encoding="utf-8-sig")).get("tool", {})
    except (OSError, ValueError) as error:
        raise UsageError(f"{file} can't be read as TOML: {error}. Correct it and run again.") from None
    table = tools.get("replay", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise UsageError(
            f"{file}: tool.replay must be a table. Put the settings under one line [tool.replay]."
        )
    defaults = Settings(root=file.parent)
    names = [item.name for item in fields(Settings) if item.name != "root"]
    values: dict[str, Any] = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in names:
            raise UsageError(
                f"{file}: [tool.replay] has no setting {key!r}.{did_you_mean(name, names)} "
                f"Settings: {', '.join(names)}."
            )
        if name in values:
            raise UsageError(f"{file}: [tool.replay] sets {name} twice, with - and with _. Keep one.")
        try:
            values[name] = _checked(name, value, getattr(defaults, name))
        except UsageError as error:
            raise UsageError(f"{file}: [tool.replay]: {error}") from None
    return Settings(root=file.parent, **values)


def _checked(name: str, value: Any, default: Any) -> Any:
    if isinstance(default, Limits):
        if isinstance(value, dict):
            value = {key.replace("-", "_"): limit for key, limit in value.items()}
        return default.updated(value)
    if isinstance(default, tuple):
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            return tuple(value)
        raise UsageError(f'{name} is {value!r}; write a list of strings, such as {name} = ["a", "b"].')
    if name == "fail_on" and value not in SEVERITIES:
        raise UsageError(
            f'fail_on is {value!r}; write "defect" or "hardening".{did_you_mean(str(value), SEVERITIES)}'
        )
    default = EXAMPLES if name == "examples" else default
    if type(value) is not type(default) or (isinstance(value, int) and value < 0):
        raise UsageError(f"{name} is {value!r}; write a value like {default!r}.")
    # A path typed on Windows must name the same folder in CI.
    return value.replace("\\", "/") if name in ("cassettes", "findings") else value


_STEM_BYTES = 80
_WINDOWS_DEVICE = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)")


def file_stem(name: str) -> str:
    """A short file name that is legal everywhere. Names that differ never share one."""
    name = unicodedata.normalize("NFC", name)
    plain = re.sub(r'[\x00-\x1f<>:"/\\|?*\ud800-\udfff]+', "_", name).strip(". ")
    short = plain.encode()[:_STEM_BYTES].decode(errors="ignore")
    if short == name and name and not _WINDOWS_DEVICE.match(name):
        return name
    return f"{short.replace('.', '_')}-{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:10]}"

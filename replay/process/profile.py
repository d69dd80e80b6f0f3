"""What is known of a program, as data: how to point it at replay, what varies, and where its answer is."""

from __future__ import annotations

import json
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from replay.errors import UsageError, did_you_mean
from replay.matching.ignore import Ignore
from replay.process.providers import BUILT_IN, Provider

_SHIPPED = Path(__file__).with_name("profiles")
_LISTS = ("programs", "arguments", "faulted_arguments", "keys", "ignore", "json_flags")
_TABLES = ("env", "faulted_env", "files", "providers", "side_calls")
_TEXTS = ("answer", "failed")


@dataclass(frozen=True, kw_only=True)
class Profile:
    """Its fields are the keys of a profile's file, which docs/processes.md describes."""

    programs: Sequence[str] = ()
    arguments: Sequence[str] = ()
    faulted_arguments: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    faulted_env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    providers: Mapping[str, str] = field(default_factory=dict)
    keys: Sequence[str] = ()
    ignore: Sequence[str] = ()
    side_calls: Mapping[str, str] = field(default_factory=dict)
    json_flags: Sequence[str] = ()
    answer: str = ""
    failed: str = ""

    @property
    def all_providers(self) -> tuple[Provider, ...]:
        known = {variable for provider in BUILT_IN for variable in provider.variables}
        return (
            *BUILT_IN,
            *(Provider((name,), url) for name, url in self.providers.items() if name not in known),
        )

    def side_call(self, system_prompt: str) -> str | None:
        return next((name for name, sign in self.side_calls.items() if re.search(sign, system_prompt)), None)

    def read(self, arguments: Sequence[str], output: str) -> tuple[str | None, bool]:
        """The answer, if one can be found, and whether the output says that the program failed."""
        line = f" {' '.join(arguments).replace('=', ' ')} "
        if not self.answer or (self.json_flags and not any(f" {flag} " in line for flag in self.json_flags)):
            return output, False
        records = [_parsed(output)] if _parsed(output) else list(map(_parsed, output.split("\n")))
        answers = [text for record in records if isinstance(text := _at(record, self.answer), str)]
        return answers[-1] if answers else None, bool(self.failed and _at(records[-1], self.failed))


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _at(value: Any, path: str) -> Any:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def filled(text: str, values: Mapping[str, str]) -> str:
    """With each `{NAME}` that is known put in. Other braces are the text's own."""
    return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), text)


@cache
def _shipped() -> dict[str, Profile]:
    return {file.stem: _load(file) for file in sorted(_SHIPPED.glob("*.toml"))}


def profile_for(given: str | os.PathLike[str] | None, program: str = "") -> Profile:
    """By its name or its file. With neither, the one that lists this program, if any does."""
    if given is None:
        return next((each for each in _shipped().values() if Path(program).name in each.programs), Profile())
    if given == "none":
        return Profile()
    if isinstance(given, str) and given in _shipped():
        return _shipped()[given]
    if not Path(given).is_file():
        raise UsageError(
            f"There is no profile {os.fspath(given)!r}.{did_you_mean(os.fspath(given), _shipped())} "
            f"Give one of {', '.join(_shipped())} and none, or the path of a TOML file."
        )
    return _load(Path(given))


def _load(file: Path) -> Profile:
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"The profile {file} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, ValueError) as error:
        raise UsageError(f"The profile {file} can't be read as TOML: {error}. Correct it.") from None
    try:
        profile = Profile(**{key.replace("-", "_"): _checked(key, value) for key, value in table.items()})
        Ignore.of(profile.ignore)
        for name, sign in profile.side_calls.items():
            _check_pattern(name, sign)
        for name in profile.files:
            if Path(name).is_absolute() or ".." in Path(name).parts or not Path(name).name:
                raise UsageError(f"files holds {name!r}; give a relative path with no '..' in it.")
    except UsageError as error:
        raise UsageError(f"The profile {file}: {error}") from None
    return profile


def _checked(key: str, value: Any) -> Any:
    name, names = key.replace("-", "_"), (*_LISTS, *_TABLES, *_TEXTS)
    if name not in names:
        raise UsageError(f"there is no key {key!r}.{did_you_mean(name, names)} Keys: {', '.join(names)}.")
    if name in _LISTS and not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
        raise UsageError(f'{key} is {value!r}; write a list of strings, such as {key} = ["a", "b"].')
    if name in _TEXTS and not isinstance(value, str):
        raise UsageError(f'{key} is {value!r}; write the path of a field, such as {key} = "item.text".')
    if name in _TABLES and not isinstance(value, dict):
        raise UsageError(f'{key} is {value!r}; write a table: a line [{key}], and then lines NAME = "text".')
    for inner, item in value.items() if name in _TABLES else ():
        if inner.replace("-", "_") in names:
            raise UsageError(f"{inner} stands under [{key}]; move it above the first table.")
        if not isinstance(item, str):
            raise UsageError(f"{key}.{inner} is {item!r}; write text, in quotes.")
    return value


def _check_pattern(name: str, pattern: str) -> None:
    try:
        fits_all = re.search(pattern, "")
    except re.error as error:
        raise UsageError(f"side_calls.{name} is not a regular expression ({error}).") from None
    if fits_all:
        raise UsageError(f"side_calls.{name} fits every call. Give words from that call's system prompt.")

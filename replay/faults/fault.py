"""A fault as plain data, and its one-line text form."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from replay.calls import MODEL, FaultTraits, Site
from replay.errors import UsageError, did_you_mean
from replay.faults import spelling
from replay.faults.registry import Kind, kind_named

_EXAMPLE = "such as timeout:check_stock#1 or malformed:check_stock#1,shape=none,times=3"


@dataclass(frozen=True, eq=False, repr=False)
class Fault:
    """Something that goes wrong at a site. `str` gives its text form, `repr` the call that makes it."""

    name: str
    site: str
    times: int | None = 1
    """How many attempts it hits. None: every one from its site on."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Those that differ from their defaults."""

    def __post_init__(self) -> None:
        kind = kind_named(self.name)
        object.__setattr__(self, "site", _checked_site(kind, self.site))
        if self.times is not None and (type(self.times) is not int or self.times < 1):
            raise UsageError(
                f"The fault {self.name} has times={self.times!r}; give a whole number from 1, "
                "or None ('all' in the text form) for every attempt."
            )
        object.__setattr__(self, "options", _checked_options(kind, self.options))

    @cached_property
    def address(self) -> Site:
        return Site.parse(self.site)

    @property
    def kind(self) -> Kind:
        return kind_named(self.name)

    @property
    def traits(self) -> FaultTraits:
        return self.kind.traits

    def with_options(self, **options: Any) -> Fault:
        return replace(self, options={**self.options, **options})

    @cached_property
    def _text(self) -> str:
        parts = [f"{self.name}:{spelling.escape(self.address.name)}#{self.address.number}"]
        parts += [f"{name}={spelling.write(value)}" for name, value in self.options.items()]
        if self.times != 1:
            parts.append(f"times={self.times or 'all'}")
        return ",".join(parts)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        kind = self.kind
        keywords = any(option.as_keywords for option in kind.options.values())
        if not kind.built_in or (keywords and self.times != 1):
            return f"faults.parse({spelling.as_python(self._text)})"
        parts = [spelling.as_python(self.site)]
        for name, value in self.options.items():
            option = kind.options[name]
            lead = "" if option.required else "**" if option.as_keywords else f"{name}="
            parts.append(lead + spelling.as_python(value))
        if self.times != 1:
            parts.append(f"times={self.times}")
        return f"faults.{self.name}({', '.join(parts)})"

    def __eq__(self, other: object) -> bool:
        return self._text == other._text if isinstance(other, Fault) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._text)


class Planned(Fault):
    """One that the fuzzer chose. It fires only where the provider's rules allow, wherever it is aimed."""

    @classmethod
    def of(cls, fault: Fault) -> Planned:
        return cls(fault.name, fault.site, fault.times, fault.options)


def _checked_site(kind: Kind, site: object) -> str:
    if not isinstance(site, str | Site):
        name = getattr(site, "__name__", None) or getattr(site, "name", "check_stock")
        raise UsageError(
            f"The site of the fault {kind.name} is {site!r}; give it as text, such as '{name}#1'."
        )
    address = Site.parse(str(site))
    if address.name == MODEL and kind.wire is None:
        raise UsageError(
            f"{kind.name} happens to a tool or an approval, not to the model. "
            f"Aim it at one by name, such as {kind.name}:check_stock#1."
        )
    if (
        address.name != MODEL
        and kind.traits.made_up
        and not (kind.tool or kind.approval or kind.traits.duplicates)
    ):
        raise UsageError(
            f"{kind.name} is something that the model says, so it can't happen at {address}. "
            f"Aim it at a call of the model, such as {kind.name}:model#1."
        )
    return str(address)


def _checked_options(kind: Kind, given: Mapping[str, Any]) -> dict[str, Any]:
    for name in given:
        if name not in kind.options:
            names = [*kind.options, "times"]
            raise UsageError(
                f"The fault {kind.name} has no option {name!r}.{did_you_mean(name, names)} "
                f"Options: {', '.join(names)}."
            )
    kept = {}
    for name, option in kind.options.items():
        if option.required and name not in given:
            raise UsageError(f"The fault {kind.name} needs {name}=; give {option.wanted}.")
        value = given.get(name, option.default)
        if not option.required and type(value) is type(option.default) and value == option.default:
            continue
        if not option.accepts(value):
            raise UsageError(
                f"The fault {kind.name} has {name}={value!r}; give {option.wanted}."
                f"{did_you_mean(str(value), option.words)}"
            )
        kept[name] = value
    return kept


_OPTION_NAME = re.compile(r"\s*(\w+)\s*=\s*")


def parse(text: str) -> Fault:
    """The fault whose text form this is: `NAME:SITE`, then `,OPTION=VALUE` for each option."""
    if not isinstance(text, str):
        raise UsageError(f"{text!r} is not a fault's text form, {_EXAMPLE}.")
    name, _, rest = text.strip().partition(":")
    site, _, rest = rest.partition(",")
    if not site.strip():
        raise UsageError(f"The fault {text!r} has no site. Write NAME:SITE, {_EXAMPLE}.")
    kind = kind_named(name.strip())
    options: dict[str, Any] = {}
    while rest:
        found = _OPTION_NAME.match(rest)
        if not found:
            raise UsageError(f"In the fault {text!r}, {rest!r} is not OPTION=VALUE, {_EXAMPLE}.")
        if found[1] in options:
            raise UsageError(f"The fault {text!r} gives {found[1]} twice. Keep one.")
        wants_error = found[1] in kind.options and kind.options[found[1]].is_exception
        try:
            options[found[1]], rest = spelling.read(rest[found.end() :], exception=wants_error)
        except ValueError as error:
            raise UsageError(f"In the fault {text!r}, {found[1]} can't be read: {error}") from None
    times = options.pop("times", 1)
    return Fault(kind.name, unquote(site), None if times in ("all", "None") else times, options)

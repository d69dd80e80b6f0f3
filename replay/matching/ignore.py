"""`ignore=`: the paths and patterns that name volatile parts of requests and of tool arguments."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from replay.errors import UsageError

Path = tuple[str | int, ...]

_PATH = re.compile(r"(\$\.)?(\*\*|[^\W\d][\w-]*)(\.([\w-]+|\*\*?)|\[(\d+|\*)?\])*")


def show_path(path: Path) -> str:
    text = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return text.removeprefix(".")


@dataclass(frozen=True, slots=True)
class Ignore:
    paths: tuple[tuple[str, ...], ...] = ()
    patterns: tuple[re.Pattern[str], ...] = ()

    @classmethod
    def of(cls, items: Iterable[str | re.Pattern[str]]) -> Ignore:
        """A string that reads as a path (`metadata.user_id`) is one; any other is a regular expression."""
        paths, patterns = [], []
        for item in items:
            if isinstance(item, re.Pattern) and isinstance(item.pattern, str):
                patterns.append(item)
            elif not isinstance(item, str) or not item:
                raise UsageError(
                    f"ignore= holds {item!r}. Give paths such as 'metadata.user_id', "
                    r"or patterns such as re.compile(r'ticket-\d+')."
                )
            elif _PATH.fullmatch(item):
                steps = tuple(re.findall(r"[^.\[\]]+", item.removeprefix("$.").replace("[]", "[*]")))
                paths.append(steps)
                if steps[0] in ("body", "query") and len(steps) > 1:
                    paths.append(steps[1:])
            else:
                patterns.append(_compile(item))
        return cls(tuple(paths), tuple(patterns))

    def covers(self, path: Path) -> bool:
        return any(_fits(steps, path) for steps in self.paths)

    def mask(self, text: str) -> str:
        for pattern in self.patterns:
            text = pattern.sub("[ignored]", text)
        return text


def _compile(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise UsageError(
            f"ignore= holds {text!r}, which is neither a path nor a regular expression ({error}). "
            "To ignore it as plain text, pass re.escape(...) of it."
        ) from None


def _fits(steps: tuple[str, ...], path: Path) -> bool:
    """True for the named place and for all that is under it."""
    if not steps:
        return True
    if steps[0] == "**":
        return any(_fits(steps[1:], path[start:]) for start in range(len(path) + 1))
    return bool(path) and steps[0] in ("*", str(path[0])) and _fits(steps[1:], path[1:])

"""Which installed package a file is part of, and what the installer wrote down about it."""

from __future__ import annotations

import functools
import json
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

_IN_SITE = re.compile(r"(.*[/\\](?:site|dist)-packages)[/\\]([^/\\.]+)")
_TOP_LEVEL = re.compile(r"^(\w+)(?:/|\.py,|$)", re.MULTILINE)
_real_folder: Callable[[str], str] = functools.lru_cache(maxsize=256)(os.path.realpath)


@dataclass(frozen=True, slots=True)
class Distribution:
    packages: frozenset[str]
    metadata: Path

    @property
    def is_published(self) -> bool:
        """It came from an index or a repository, and was not built from a file or folder at hand."""
        try:
            url = json.loads((self.metadata / "direct_url.json").read_bytes())["url"]
            # conda's packages name the folder in which their packager built them.
            return not url.startswith("file:") or (self.metadata / "INSTALLER").read_bytes()[:5] == b"conda"
        except (OSError, ValueError, LookupError):
            return True


def home_of(filename: str) -> tuple[str, str] | None:
    """The folder that the file was installed into, and its top-level package."""
    path = os.path.realpath(filename)
    if found := _IN_SITE.match(filename) or _IN_SITE.match(path):
        return found[1], found[2]
    for folder in map(_real_folder, sys.path):  # As after `pip install --target`.
        if path.startswith(folder + os.sep):
            package = path[len(folder) + 1 :].partition(os.sep)[0].removesuffix(".py")
            if any(item.metadata.suffix == ".dist-info" for item in holding(folder, package)):
                return folder, package
    return None


def holding(folder: str, package: str) -> list[Distribution]:
    return [item for item in _distributions(folder) if package in item.packages]


def packages_of(name: str) -> frozenset[str]:
    """The top-level packages of the distribution of this name, if it is installed."""
    import importlib.metadata

    try:
        files = importlib.metadata.distribution(name).read_text("RECORD")
    except importlib.metadata.PackageNotFoundError:
        return frozenset()
    return frozenset(_TOP_LEVEL.findall(files or ""))


@functools.lru_cache(maxsize=256)
def _distributions(folder: str) -> tuple[Distribution, ...]:
    lists = (*Path(folder).glob("*.dist-info/RECORD"), *Path(folder).glob("*.egg-info/top_level.txt"))
    return tuple(
        Distribution(frozenset(_TOP_LEVEL.findall(file.read_text("utf-8", "replace"))), file.parent)
        for file in lists
    )

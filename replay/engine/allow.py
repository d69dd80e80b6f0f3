"""`allow=`: the hosts that a run leaves alone."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from replay.errors import UsageError

_LOCALHOST = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True, slots=True)
class Allow:
    hosts: tuple[tuple[str, int | None], ...] = ()

    @classmethod
    def of(cls, items: Iterable[str]) -> Allow:
        return cls(tuple(_parse(item) for item in items))

    def __call__(self, host: str, port: int | None, *, is_model: bool = False) -> bool:
        """With no port given, as in a name lookup, any entry for the host will do.

        The names of this machine stand for one another. But a whole host that is allowed for a collector's
        sake, under one name, does not send a local model's calls live under another.
        """
        if not self.hosts:
            return False
        host = _canonical(host)
        return any(
            fnmatchcase(host, pattern)
            or (host in _LOCALHOST and pattern in _LOCALHOST and (allowed is not None or not is_model))
            for pattern, allowed in self.hosts
            if port is None or allowed in (None, port)
        )


def _canonical(host: str) -> str:
    return host if host.startswith("/") else host.lower().strip("[]").removesuffix(".")


def _parse(item: str) -> tuple[str, int | None]:
    if isinstance(item, str) and item:
        if item.startswith("/") or (item.count(":") > 1 and "[" not in item and "//" not in item):
            return _canonical(item), None
        try:
            parts = urlsplit(item if "//" in item else f"//{item}")
            if parts.hostname:
                return _canonical(parts.hostname), parts.port
        except ValueError:
            pass
    raise UsageError(
        f"allow= holds {item!r}. Give hosts such as 'localhost', 'localhost:4318' or '*.example.com', "
        "or the path of a Unix socket."
    )

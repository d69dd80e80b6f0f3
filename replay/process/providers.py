"""The variables that point a program at the gateway, and the URL that each of its requests stands for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from replay import wire
from replay.errors import UsageError


@dataclass(frozen=True, slots=True)
class Provider:
    variables: tuple[str, ...]
    """Those that hold its base URL. The first names it."""
    default: str
    keys: tuple[str, ...] = ()
    """The variables that may hold a credential for it."""
    implies_v1: bool = False
    """Its clients disagree on whether a base URL ends in /v1, so that is added where both leave it out."""


BUILT_IN = (
    Provider(
        ("ANTHROPIC_BASE_URL",),
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        implies_v1=True,
    ),
    Provider(("OPENAI_BASE_URL", "OPENAI_API_BASE"), "https://api.openai.com/v1", ("OPENAI_API_KEY",)),
    Provider(
        ("GOOGLE_GEMINI_BASE_URL",),
        "https://generativelanguage.googleapis.com",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    ),
)
_V1 = re.compile(r"(?:/v1(?=/))*")


class Routes:
    def __init__(
        self, providers: Iterable[Provider], env: Mapping[str, str], recorded: Iterable[str]
    ) -> None:
        """`recorded` are URLs that a request stands for if its path ends as one of theirs does."""
        self._providers = {provider.variables[0].lower(): provider for provider in providers}
        self._bases = {name: _base(provider, env) for name, provider in self._providers.items()}
        self._recorded = list(dict.fromkeys(url.partition("?")[0] for url in recorded))

    def variables(self, address: str) -> dict[str, str]:
        """Each ends in /v1 if what it replaces does, since a program may look."""
        return {
            variable: f"{address}/{name}{'/v1' if self._bases[name].endswith('/v1') else ''}"
            for name, provider in self._providers.items()
            for variable in provider.variables
        }

    def urls_for(self, target: str) -> tuple[str, str] | None:
        """The URL that the run is told of, and the one to send to. None if `target` is under no provider."""
        name, slash, rest = target.removeprefix("/").partition("/")
        if (base := self._bases.get(name)) is None:
            return None
        given, mark, query = (slash + rest).partition("?")
        path, root = _V1.sub("", given, count=1), base.removesuffix("/v1")
        told = sent = root + ("/v1" if path != given or root != base else "") + path
        versioned = f"{root}/v1{path}"
        if self._providers[name].implies_v1 and (
            wire.dialect_for("POST", versioned) or wire.is_provider_endpoint(versioned)
        ):
            # A gateway's own path may hold the version.
            told, sent = versioned, sent if urlsplit(root).path else versioned
        told = next((url for url in self._recorded if path.strip("/") and url.endswith(path)), told)
        return told + mark + query, sent + mark + query


def _base(provider: Provider, env: Mapping[str, str]) -> str:
    for variable in provider.variables:
        if value := env.get(variable, "").strip():
            if not re.fullmatch(r"https?://[^\s/?#@]+[^\s?#]*", value) or "@" in value.split("/")[2]:
                raise UsageError(
                    f"{variable} is not a base URL that replay can forward to. Set it to one such as "
                    f"{provider.default}, with no password or query in it, or unset it."
                )
            return value.rstrip("/")
    return provider.default.rstrip("/")

"""Placeholder keys let SDKs start with no key, and are swapped for real ones before anything is sent."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from replay.errors import UsageError

MARK = "replay-placeholder-for-"

_PLACEHOLDER = re.compile(MARK + "([A-Z_]+)")
AWS_KEY = "AWS_ACCESS_KEY_ID"
VARIABLES = {
    "ANTHROPIC_API_KEY": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "OPENAI_API_KEY": ("OPENAI_API_KEY",),
}
"""Each variable that gets a placeholder, and the ones that can hold its real value."""
_GOOGLE_KEYS = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
_CLOUD_VARIABLES = {
    "AZURE_OPENAI_API_KEY": re.compile(r"/openai/.*[?&]api-version=|\.azure\.com/openai/"),
    "ANTHROPIC_FOUNDRY_API_KEY": re.compile(r"\.azure\.com/anthropic/"),
    **dict.fromkeys(_GOOGLE_KEYS, re.compile(r"^(?!.*/projects/).*enerateContent")),
}
"""Programs choose their provider by these, so each gets a placeholder only for a recording of its URLs."""
_HOLDERS = {**VARIABLES, **dict.fromkeys(_GOOGLE_KEYS, _GOOGLE_KEYS)}


def placeholder(variable: str) -> str:
    return MARK + variable


def is_placeholder(value: object) -> bool:
    return isinstance(value, str) and value.startswith(MARK)


def real_key(variable: str) -> str | None:
    values = (os.environ.get(name) for name in _HOLDERS.get(variable, (variable,)))
    return next((value for value in values if value and not is_placeholder(value)), None)


def swap_placeholders(text: str) -> str:
    """Puts the environment's real key in each placeholder's place. With none, nothing may be sent."""

    def real(found: re.Match[str]) -> str:
        if found[1] == AWS_KEY:
            raise UsageError(
                "This call has to go to AWS, and boto3 found no credentials. Set them and run again."
            )
        if key := real_key(found[1]):
            return key
        raise UsageError(
            f"This call has to go to the real service, and {found[1]} is not set: its client holds the "
            f"placeholder that replay uses instead. Set {found[1]} and run again."
        )

    return _PLACEHOLDER.sub(real, text)


def variables_for(model_urls: Iterable[str]) -> set[str]:
    """Those that need a key, or a placeholder, in order to replay calls to these URLs."""
    urls = set(model_urls)
    return {*VARIABLES, *(name for name, url in _CLOUD_VARIABLES.items() if any(map(url.search, urls)))}

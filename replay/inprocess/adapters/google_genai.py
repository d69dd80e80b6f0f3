"""Google's `google-genai`: its key, and the cloud's own credentials, which it takes on Vertex."""

from __future__ import annotations

import functools
import logging
import os
from types import ModuleType
from typing import Any

from replay.http import keys
from replay.inprocess.adapters import stainless
from replay.inprocess.adapters.adapter import Adapter, Habits
from replay.inprocess.network.credentials import is_offline, unrecorded
from replay.inprocess.patcher import Group, Patches

_CLIENT = "google.genai._api_client"
_KEY = "GOOGLE_API_KEY"


def _do_without_a_key(module: ModuleType, patches: Patches) -> None:
    build = stainless.built_with_a_key(module.BaseApiClient.__init__, _KEY)

    @functools.wraps(build)
    def __init__(client: Any, *args: Any, **kwargs: Any) -> None:
        build(client, *args, **kwargs)
        if keys.is_placeholder(client.api_key):
            stainless.guard_clients(
                getattr(client, "_httpx_client", None), getattr(client, "_async_httpx_client", None)
            )

    patches.set(module.BaseApiClient, "__init__", __init__)
    module.logger.addFilter(_is_not_about_placeholders)
    patches.on_undo(lambda: module.logger.removeFilter(_is_not_about_placeholders))


def _is_not_about_placeholders(record: logging.LogRecord) -> bool:
    """Both of its variables get one, and it warns when both are set."""
    return not (_KEY in str(record.msg) and keys.is_placeholder(os.environ.get(_KEY)))


def _skip_default_credentials(module: ModuleType, patches: Patches) -> None:
    """A client that is given no project asks the cloud for one as it is built."""
    original = module.load_auth

    def load_auth(*, project: str | None) -> Any:
        if is_offline():
            return None, project or "replay"
        with unrecorded():
            return original(project=project)

    patches.set(module, "load_auth", load_auth)


class GoogleGenAI(Adapter):
    habits = Habits(own_readings=("google",))
    hooks = (
        Group(_CLIENT, _do_without_a_key),
        Group(_CLIENT, _skip_default_credentials),
        stainless.token_group(_CLIENT, "BaseApiClient._access_token", "BaseApiClient._async_access_token"),
    )

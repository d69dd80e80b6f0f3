"""Everything that stands between a run and the network, and which library each part goes on."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from replay.intercept import credentials, credentials_sdks, sockets, sockets_async, telemetry, tls
from replay.intercept.http import aiohttp_hook, httplib_hook, httpx_hook
from replay.intercept.patches import Install, hold, when_imported
from replay.run import Run

_HOOKS: tuple[tuple[str, Install], ...] = (
    ("socket", sockets.install),
    ("ssl", sockets.install_ssl),
    ("asyncio", sockets_async.install_asyncio),
    ("anyio._backends._asyncio", sockets_async.install_anyio),
    ("httpx2", httpx_hook.install),
    ("httpx2", tls.install_httpx),
    ("httpx", httpx_hook.install),
    ("httpx", tls.install_httpx),
    ("http.client", httplib_hook.install),
    ("urllib3.connectionpool", httplib_hook.install_urllib3),
    ("aiohttp", aiohttp_hook.install),
    ("anthropic._base_client", tls.install_sdk),
    ("openai._base_client", tls.install_sdk),
    ("anthropic._client", credentials_sdks.install_anthropic),
    ("botocore.credentials", credentials_sdks.install_botocore),
    ("botocore.signers", credentials_sdks.install_botocore_signers),
    ("botocore.utils", credentials_sdks.install_botocore_metadata),
    *(
        (module, credentials_sdks.token_hook(names))
        for module, names in credentials_sdks.TOKEN_SOURCES.items()
    ),
    ("agents.tracing.processors", telemetry.install_agents),
    ("langsmith.utils", telemetry.install_langsmith),
)

for _module_name, _install in _HOOKS:
    when_imported(_module_name, _install)


def hook(run: Run) -> Callable[[], None]:
    """Puts the hooks in place for one run. Returns what takes them away."""
    release = hold()
    give_back = credentials.lend() if run.state.setup.mode != "record" else None

    def undo() -> None:
        sockets.forget(run)
        if give_back:
            give_back()
        release()

    return undo


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """Keeps the hooks installed across many runs. Between runs they let everything through."""
    release = hold()
    try:
        yield
    finally:
        release()

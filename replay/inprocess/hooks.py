"""Everything that stands between a run and the network, and which library each part goes on."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from replay.inprocess.network import credentials, credentials_sdks, sockets, sockets_async, sockets_saved, tls
from replay.inprocess.network.http import aiohttp_hook, httplib_hook, httpx_hook
from replay.inprocess.patcher import Install, Patches, hold, when_imported
from replay.inprocess.required import required
from replay.inprocess.run import LocalRun

_HTTPX = required(httpx_hook.install, "Client.send", "AsyncClient.send")

# Without a hook that is not required, a run is slower, or meets a request that it refuses or records.
_HOOKS: tuple[tuple[str, Install], ...] = (
    ("socket", required(sockets.install)),
    ("ssl", required(sockets.install_ssl)),
    ("asyncio", required(sockets_async.install_asyncio)),
    ("asyncio", required(sockets_async.install_streams, "StreamReader.__init__")),
    ("anyio._backends._asyncio", required(sockets_async.install_anyio, "SocketStream.__init__")),
    ("httpx2", _HTTPX),
    ("httpx2", tls.install_httpx),
    ("httpx", _HTTPX),
    ("httpx", tls.install_httpx),
    ("http.client", required(httplib_hook.install)),
    ("urllib3.connectionpool", required(httplib_hook.install_urllib3, "HTTPSConnectionPool.urlopen")),
    ("aiohttp", required(aiohttp_hook.install, "BaseConnector.connect")),
    ("anthropic._base_client", tls.install_sdk),
    ("openai._base_client", tls.install_sdk),
    ("anthropic._client", credentials_sdks.install_anthropic),
    ("anthropic", credentials_sdks.key_hook("ANTHROPIC_FOUNDRY_API_KEY", "AnthropicFoundry")),
    ("openai.lib.azure", credentials_sdks.key_hook("AZURE_OPENAI_API_KEY", "AzureOpenAI")),
    ("botocore.credentials", required(credentials_sdks.install_botocore, "CredentialResolver.__init__")),
    ("botocore.signers", credentials_sdks.install_botocore_signers),
    ("botocore.utils", credentials_sdks.install_botocore_metadata),
    *(
        (module, credentials_sdks.token_hook(names))
        for module, names in credentials_sdks.TOKEN_SOURCES.items()
    ),
)

for _module_name, _install in _HOOKS:
    when_imported(_module_name, _install)


def hook(run: LocalRun) -> Callable[[], None]:
    """Puts the hooks in place for one run. Returns what takes them away."""
    setup, patches = run.setup, Patches()
    patches.on_undo(hold())
    try:
        if not setup.policy.afresh:
            urls = (item.entry.request.url for item in setup.recording.clean_http if item.round)
            patches.on_undo(credentials.lend(urls))
        if not run.policy.live:
            sockets_saved.divert(run, patches)
    except BaseException:
        patches.undo()
        raise
    patches.on_undo(lambda: sockets.forget(run))
    return patches.undo


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """Keeps the hooks installed across many runs. Between runs they let everything through."""
    release = hold()
    try:
        yield
    finally:
        release()

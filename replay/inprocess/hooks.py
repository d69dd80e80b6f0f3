"""Everything that stands between a run and the network, and which library each part goes on."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from replay.errors import UsageError
from replay.inprocess import patcher, swaps
from replay.inprocess.network import credentials, credentials_sdks, sockets, sockets_async, sockets_saved, tls
from replay.inprocess.network.http import aiohttp_hook, httplib_hook, httpx_hook
from replay.inprocess.network.http.forwarding import run_to_ask
from replay.inprocess.patcher import Group, Patches
from replay.inprocess.run import LocalRun

patcher.register(
    Group("socket", sockets.install, required=True),
    Group("ssl", sockets.install_ssl, required=True),
    Group("asyncio", sockets_async.install_asyncio, required=True),
    Group("asyncio", sockets_async.install_streams, entries=("StreamReader.__init__",)),
    Group("anyio._backends._asyncio", sockets_async.install_anyio, entries=("SocketStream.__init__",)),
    Group("httpx2", httpx_hook.install, entries=("Client.send", "AsyncClient.send")),
    Group("httpx2", tls.install_httpx),
    Group("httpx", httpx_hook.install, entries=("Client.send", "AsyncClient.send")),
    Group("httpx", tls.install_httpx),
    Group("http.client", httplib_hook.install, required=True),
    Group("urllib3.connectionpool", httplib_hook.install_urllib3, entries=("HTTPSConnectionPool.urlopen",)),
    Group("aiohttp", aiohttp_hook.install, entries=("BaseConnector.connect",)),
    Group("anthropic._base_client", tls.install_sdk),
    Group("openai._base_client", tls.install_sdk),
    Group("anthropic._client", credentials_sdks.install_anthropic),
    Group("anthropic", credentials_sdks.key_hook("ANTHROPIC_FOUNDRY_API_KEY", "AnthropicFoundry")),
    Group("openai.lib.azure", credentials_sdks.key_hook("AZURE_OPENAI_API_KEY", "AzureOpenAI")),
    Group(
        "botocore.credentials", credentials_sdks.install_botocore, entries=("CredentialResolver.__init__",)
    ),
    Group("botocore.signers", credentials_sdks.install_botocore_signers),
    Group("botocore.utils", credentials_sdks.install_botocore_metadata),
    *(
        Group(module, credentials_sdks.token_hook(names))
        for module, names in credentials_sdks.TOKEN_SOURCES.items()
    ),
)

_refusals: dict[str, str] = {}
"""By module, why it can't be used."""


def hook(run: LocalRun) -> Callable[[], None]:
    """Puts the hooks in place for one run. Returns what takes them away."""
    setup, patches = run.setup, Patches()
    patcher.hold(patches, _close)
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
    with Patches() as patches:
        patcher.hold(patches, _close)
        yield


def _close(group: Group, message: str, module: ModuleType, patches: Patches) -> None:
    """A library that can't be hooked is refused when a run uses it. Outside runs it works."""
    # A function is swapped with the first `decide` that it was given, which must say the latest message.
    _refusals[group.module] = message

    def refuse() -> None:
        if (run := run_to_ask()) is not None:
            run.fail(UsageError(_refusals[group.module]))

    def guarded(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def method(*args: Any, **kwargs: Any) -> Any:
            refuse()
            return original(*args, **kwargs)

        return method

    def decide(point: swaps.Point, body: FunctionType, values: Any) -> Any:
        args, kwargs = point.shape.spread(values)
        return guarded(body)(*args, **kwargs)

    for entry in group.entries:
        class_name, _, name = entry.rpartition(".")
        if class_name:
            owner = getattr(module, class_name)
            patches.set(owner, name, guarded(getattr(owner, name)))
        else:
            # A context manager, which programs import by name.
            swaps.patch(patches, getattr(module, name).__wrapped__, (), decide)

"""Makes a new client cheap. Nearly all its cost is loading certificates, which replay never uses.

A client's default SSL context is built when something first touches it. Contexts are not shared, so a
change to one client's can't reach another, and a client that goes live verifies just as it would have.
"""

from __future__ import annotations

import functools
import os
import ssl
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from replay.inprocess.patcher import Patches

_lock = threading.Lock()


class _DeferredContext:
    __slots__ = ("_build", "_context")

    def __init__(self, build: Callable[[], ssl.SSLContext]) -> None:
        object.__setattr__(self, "_build", build)
        object.__setattr__(self, "_context", None)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return ssl.SSLContext

    def _built(self) -> Any:
        with _lock:
            if self._context is None:
                object.__setattr__(self, "_context", self._build())
        return self._context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._built(), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._built(), name, value)


def install_httpx(httpx: ModuleType, patches: Patches) -> None:
    original = httpx._config.create_ssl_context

    def for_a_transport(verify: Any = True, cert: Any = None, trust_env: bool = True) -> Any:
        if verify is not True or cert:
            return original(verify=verify, cert=cert, trust_env=trust_env)
        # The environment counts as it is now, not as it is at the first connection.
        for variable, argument in (("SSL_CERT_FILE", "cafile"), ("SSL_CERT_DIR", "capath")):
            if trust_env and (path := os.environ.get(variable)):
                where: dict[str, Any] = {argument: path}
                return _DeferredContext(functools.partial(ssl.create_default_context, **where))
        return _DeferredContext(functools.partial(original, trust_env=False))

    def for_anyone(*args: Any, **kwargs: Any) -> Any:
        # The SDKs' aiohttp transport uses the public function. Other callers get a real context.
        is_transport = "httpx_aiohttp" in sys._getframe(1).f_globals.get("__name__", "")
        return (for_a_transport if is_transport else original)(*args, **kwargs)

    patches.set(httpx._transports.default, "create_ssl_context", for_a_transport)
    patches.set(httpx, "create_ssl_context", for_anyone)


def install_sdk(base: ModuleType, patches: Patches) -> None:
    """Each new async client would start a thread to ask what system it is on."""
    original, platform = base.BaseClient.__init__, _platform(base.get_platform)

    @functools.wraps(original)
    def __init__(client: Any, *args: Any, **kwargs: Any) -> None:
        original(client, *args, **kwargs)
        client._platform = platform

    patches.set(base.BaseClient, "__init__", __init__)


@functools.cache
def _platform(ask: Callable[[], object]) -> object:
    return ask()

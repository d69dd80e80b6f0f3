"""The SDKs' other ways to a credential: profiles, token exchanges and the cloud's metadata address.

In replay none of them is taken. In a live run they are taken and not recorded, since replay never asks.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from replay.inprocess import world
from replay.inprocess.network import credentials
from replay.inprocess.network.http.forwarding import owning_run
from replay.inprocess.patcher import Install, Patches, are_held

_ANTHROPIC_KEY = credentials.placeholder("ANTHROPIC_API_KEY")

TOKEN_SOURCES = {
    "anthropic.lib.credentials._cache": ("TokenCache.get_token", "TokenCache.async_get_token"),
    "anthropic._cloud_clients.vertex._client": (
        "AnthropicVertex._ensure_access_token",
        "AsyncAnthropicVertex._ensure_access_token",
    ),
    "openai.auth._workload": ("_WorkloadIdentityAuth.get_token", "_WorkloadIdentityAuth.get_token_async"),
}


def _offline() -> bool:
    """Whether a credential is not needed here: in replay, or while modules are imported for it."""
    run = owning_run()
    return credentials.are_lent() if run is None else not run.policy.live


def _may_replay() -> bool:
    run = owning_run()
    return run is not None and not run.policy.afresh


def _unrecorded() -> contextlib.AbstractContextManager[object]:
    return world.inside() if owning_run() else contextlib.nullcontext()


def install_anthropic(clients: ModuleType, patches: Patches) -> None:
    for client_class in (clients.Anthropic, clients.AsyncAnthropic):
        patches.set(client_class, "__init__", _without_profile(client_class.__init__))
        patches.set(client_class, "_validate_headers", _with_a_key(client_class._validate_headers))


def _without_profile(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def __init__(client: Any, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("profile") is not None and _offline():
            kwargs |= {"profile": None, "api_key": _ANTHROPIC_KEY}
        original(client, *args, **kwargs)

    return __init__


def _with_a_key(original: Callable[..., None]) -> Callable[..., None]:
    """A client that was built with no key says so only at its first request."""

    def validate_headers(client: Any, headers: Any, *args: Any, **kwargs: Any) -> None:
        try:
            original(client, headers, *args, **kwargs)
        except TypeError:
            if not _may_replay():
                raise
            headers["Authorization"] = f"Bearer {_ANTHROPIC_KEY}"

    return validate_headers


def key_hook(variable: str, class_name: str) -> Install:
    """For a cloud's client and its async twin, which refuse to be built with no credential."""

    def install(module: ModuleType, patches: Patches) -> None:
        for client_class in (getattr(module, class_name), getattr(module, f"Async{class_name}")):
            patches.set(client_class, "__init__", _built_with_a_key(client_class.__init__, variable))

    return install


def _built_with_a_key(original: Callable[..., None], variable: str) -> Callable[..., None]:
    @functools.wraps(original)
    def __init__(client: Any, *args: Any, **kwargs: Any) -> None:
        try:
            original(client, *args, **kwargs)
        except Exception:  # If a key was not what it lacked, it is raised again.
            if kwargs.get("api_key") or not (_offline() or _may_replay()):
                raise
        else:
            return
        original(client, *args, **kwargs | {"api_key": credentials.placeholder(variable)})

    return __init__


def token_hook(names: tuple[str, ...]) -> Install:
    def install(module: ModuleType, patches: Patches) -> None:
        token = credentials.placeholder(f"{module.__name__.partition('.')[0].upper()}_API_KEY")
        for name in names:
            class_name, method = name.split(".")
            # These are private names, and a release without one must still record and replay.
            if original := getattr(getattr(module, class_name, None), method, None):
                patches.set(getattr(module, class_name), method, _token_getter(original, token))

    return install


def _token_getter(original: Callable[..., Any], token: str) -> Callable[..., Any]:
    def in_replay() -> bool:
        run = owning_run()
        return run is not None and not run.policy.live

    def get(*args: Any, **kwargs: Any) -> Any:
        if in_replay():
            return token
        with _unrecorded():
            return original(*args, **kwargs)

    async def get_async(*args: Any, **kwargs: Any) -> Any:
        if in_replay():
            return token
        with _unrecorded():
            return await original(*args, **kwargs)

    return get_async if inspect.iscoroutinefunction(original) else get


def install_botocore(module: ModuleType, patches: Patches) -> None:
    resolver_class = module.CredentialResolver
    load = resolver_class.load_credentials

    def load_credentials(resolver: Any) -> Any:
        if _offline() or _may_replay():
            return _AwsCredentials(lambda: load(resolver))
        with _unrecorded():
            return load(resolver)

    patches.set(resolver_class, "load_credentials", load_credentials)


def install_botocore_signers(signers: ModuleType, patches: Patches) -> None:
    """For clients built before the run: with no credentials, or with ones that refresh themselves."""
    original = signers.RequestSigner.get_auth_instance

    def get_auth_instance(signer: Any, *args: Any, **kwargs: Any) -> Any:
        if _may_replay() and not kwargs.get("request_credentials"):
            kwargs["request_credentials"] = _AwsCredentials(lambda: signer._credentials)
        with _unrecorded():
            return original(signer, *args, **kwargs)

    patches.set(signers.RequestSigner, "get_auth_instance", get_auth_instance)


def install_botocore_metadata(utils: ModuleType, patches: Patches) -> None:
    """The metadata address is also asked for the region."""
    original = utils.IMDSFetcher._assert_enabled

    def assert_enabled(fetcher: Any) -> None:
        if _offline():
            raise fetcher._RETRIES_EXCEEDED_ERROR_CLS()
        original(fetcher)

    patches.set(utils.IMDSFetcher, "_assert_enabled", assert_enabled)


class _AwsCredentials:
    """Finds the real ones only when a request may be sent: a signature can't be swapped afterwards."""

    method = "replay"

    def __init__(self, load: Callable[[], Any]) -> None:
        self._load = functools.cache(load)

    def get_frozen_credentials(self) -> Any:
        if not _offline():
            with _unrecorded():
                if (found := self._load()) is not None:
                    return found.get_frozen_credentials()
            if not are_held():
                raise sys.modules["botocore.exceptions"].NoCredentialsError()
        frozen_class = sys.modules["botocore.credentials"].ReadOnlyCredentials
        return frozen_class(credentials.placeholder(credentials.AWS_KEY), "none", None)

    def get_deferred_property(self, name: str) -> Callable[[], Any]:
        return lambda: getattr(self, name, None)

    def __getattr__(self, name: str) -> Any:
        if name not in ("access_key", "secret_key", "token", "account_id"):
            raise AttributeError(name)
        return getattr(self.get_frozen_credentials(), name)

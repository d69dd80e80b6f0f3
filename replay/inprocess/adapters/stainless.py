"""The hooks that the Anthropic and OpenAI SDKs share, since one generator, Stainless, made both clients."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from replay.http import keys
from replay.inprocess.network.credentials import is_offline, may_replay, unrecorded
from replay.inprocess.network.forwarding import owning_run
from replay.inprocess.patcher import Group, Patches, are_held


def client_groups(package: str) -> tuple[Group, ...]:
    return Group(f"{package}._base_client", _guard_kept_clients), Group(
        f"{package}._base_client", _know_platform
    )


def _guard_kept_clients(base: ModuleType, patches: Patches) -> None:
    """A client that was given a placeholder may be kept, and used when no hook is left to swap it."""
    for client_class, guard in ((base.SyncAPIClient, _guard), (base.AsyncAPIClient, _guard_async)):
        patches.set(client_class, "__init__", _guarding(client_class.__init__, guard))


def _guarding(original: Callable[..., None], guard: Callable[[Any], Any]) -> Callable[..., None]:
    @functools.wraps(original)
    def __init__(client: Any, *args: Any, **kwargs: Any) -> None:
        original(client, *args, **kwargs)
        if keys.is_placeholder(vars(client).get("api_key")):
            hooks = client._client.event_hooks["request"]
            if guard not in hooks:
                hooks.append(guard)

    return __init__


def guard_clients(*clients: Any) -> None:
    """The same guard, for the httpx clients of another SDK."""
    for client in clients:
        if (hooks := getattr(client, "event_hooks", None)) is not None:
            hooks["request"].append(_guard_async if inspect.iscoroutinefunction(client.send) else _guard)


def _guard(request: Any) -> None:
    if not are_held():
        for name, value in request.headers.items():
            if keys.MARK in value:
                request.headers[name] = keys.swap_placeholders(value)


async def _guard_async(request: Any) -> None:
    _guard(request)


def _know_platform(base: ModuleType, patches: Patches) -> None:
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


def cloud_group(module_name: str, class_name: str, variable: str) -> Group:
    """For a cloud's client and its async twin, which refuse to be built with no credential."""

    def install(module: ModuleType, patches: Patches) -> None:
        for client_class in (getattr(module, class_name), getattr(module, f"Async{class_name}")):
            patches.set(client_class, "__init__", built_with_a_key(client_class.__init__, variable))

    return Group(module_name, install)


def built_with_a_key(original: Callable[..., None], variable: str) -> Callable[..., None]:
    @functools.wraps(original)
    def __init__(client: Any, *args: Any, **kwargs: Any) -> None:
        try:
            original(client, *args, **kwargs)
        except Exception:  # If a key was not what it lacked, it is raised again.
            if kwargs.get("api_key") or not (is_offline() or may_replay()):
                raise
        else:
            return
        original(client, *args, **kwargs | {"api_key": keys.placeholder(variable)})

    return __init__


def token_group(module_name: str, *names: str) -> Group:
    """For the methods that fetch a token, each as `Class.method`."""

    def install(module: ModuleType, patches: Patches) -> None:
        token = keys.placeholder(f"{module.__name__.partition('.')[0].upper()}_API_KEY")
        for name in names:
            class_name, method = name.split(".")
            # These are private names, and a release without one must still record and replay.
            if original := getattr(getattr(module, class_name, None), method, None):
                patches.set(getattr(module, class_name), method, _token_getter(original, token))

    return Group(module_name, install)


def _token_getter(original: Callable[..., Any], token: str) -> Callable[..., Any]:
    def in_replay() -> bool:
        run = owning_run()
        return run is not None and not run.policy.live

    def get(*args: Any, **kwargs: Any) -> Any:
        if in_replay():
            return token
        with unrecorded():
            return original(*args, **kwargs)

    async def get_async(*args: Any, **kwargs: Any) -> Any:
        if in_replay():
            return token
        with unrecorded():
            return await original(*args, **kwargs)

    return get_async if inspect.iscoroutinefunction(original) else get

"""The Anthropic SDK's credentials, its tool runner, and that runner's tools."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from replay.http import keys
from replay.inprocess.adapters import stainless
from replay.inprocess.adapters.adapter import (
    Adapter,
    FrameworkTool,
    Habits,
    TakeTurn,
    field_of,
    is_a,
    user_message,
)
from replay.inprocess.network.credentials import is_offline, may_replay
from replay.inprocess.patcher import Group, Patches

_TOOLS = "anthropic.lib.tools._beta_functions"
_KEY = keys.placeholder("ANTHROPIC_API_KEY")


def _do_without_a_key(clients: ModuleType, patches: Patches) -> None:
    for client_class in (clients.Anthropic, clients.AsyncAnthropic):
        patches.set(client_class, "__init__", _without_profile(client_class.__init__))
        patches.set(client_class, "_validate_headers", _with_a_key(client_class._validate_headers))


def _without_profile(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def __init__(client: Any, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("profile") is not None and is_offline():
            kwargs |= {"profile": None, "api_key": _KEY}
        original(client, *args, **kwargs)

    return __init__


def _with_a_key(original: Callable[..., None]) -> Callable[..., None]:
    """A client that was built with no key says so only at its first request."""

    def validate_headers(client: Any, headers: Any, *args: Any, **kwargs: Any) -> None:
        try:
            original(client, headers, *args, **kwargs)
        except TypeError:
            if not may_replay():
                raise
            headers["Authorization"] = f"Bearer {_KEY}"

    return validate_headers


def _skip_profile_search(clients: ModuleType, patches: Patches) -> None:
    """The SDK looks for a profile on disk only to warn that the key hides it."""
    original = getattr(clients, "_has_auto_discoverable_credentials", None)
    if original is not None:
        patches.set(
            clients,
            "_has_auto_discoverable_credentials",
            lambda: not keys.is_placeholder(os.environ.get("ANTHROPIC_API_KEY")) and original(),
        )


class Anthropic(Adapter):
    habits = Habits(own_readings=("anthropic",))
    tool_methods = ("call",)
    hooks = (
        *stainless.client_groups("anthropic"),
        Group("anthropic._client", _do_without_a_key),
        Group("anthropic._client", _skip_profile_search),
        stainless.cloud_group("anthropic", "AnthropicFoundry", "ANTHROPIC_FOUNDRY_API_KEY"),
        stainless.token_group(
            "anthropic.lib.credentials._cache", "TokenCache.get_token", "TokenCache.async_get_token"
        ),
        *(
            stainless.token_group(
                module, "AnthropicVertex._ensure_access_token", "AsyncAnthropicVertex._ensure_access_token"
            )
            for module in ("anthropic._cloud_clients.vertex._client", "anthropic.lib.vertex._client")
        ),
    )

    def converse(self, agent: Any) -> TakeTurn | None:
        return _Conversation(agent).take if _is_runner(agent) else None

    def own_tools(self, agent: Any) -> Iterable[object] | None:
        return list(agent._runnable_tools().values()) if _is_runner(agent) else None

    def result_in(self, thing: Any) -> Any:
        # A streaming runner yields one stream for each reply.
        is_stream = str(type(thing).__module__).startswith("anthropic.lib.streaming")
        return field_of(thing, "current_message_snapshot") if is_stream else None

    def read_tools(self, thing: Any) -> list[FrameworkTool] | None:
        if is_a(thing, _TOOLS, "BaseFunctionTool"):
            from_mcp = getattr(thing.func, "__module__", "") == "anthropic.lib.tools.mcp"
            return [] if from_mcp else [FrameworkTool(thing.name, (thing.func,))]
        if is_a(thing, _TOOLS, "BetaBuiltinFunctionTool", "BetaAsyncBuiltinFunctionTool"):
            return [FrameworkTool(thing.name, (thing.call,), packed=True)]
        return None


def _is_runner(agent: object) -> bool:
    return is_a(agent, "anthropic.lib.tools._beta_runner", "BaseToolRunner")


class _Conversation:
    """A tool runner runs only once, so it serves as the pattern of a new one for each turn."""

    def __init__(self, pattern: Any) -> None:
        self.pattern = self.last = pattern

    def take(self, turn: Any = None) -> Any:
        pattern, params = self.pattern, self.pattern._params
        messages = list(self.last._params["messages"])
        message = user_message(turn) if isinstance(turn, str) else turn
        if message is not None and (self.last is not pattern or messages[-1:] != [message]):
            messages += message if isinstance(message, list) else [message]
        self.last = type(pattern)(
            params={**params, "messages": messages},
            options={key: value for key, value in pattern._options.items() if not key.startswith("_")},
            tools=[*pattern._runnable_tools().values(), *pattern._toolsets_by_family.values()],
            client=pattern._client,
            max_iterations=pattern._max_iterations,
        )
        return self.last.until_done()

"""Where each release of the `mcp` package sends a session's requests, and how it reports an error."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, Protocol

from replay.inprocess.adapters.mcp_results import Json
from replay.inprocess.patcher import Patches
from replay.inprocess.required import version_of

Send = Callable[[str, Mapping[str, Any] | None, Any], Awaitable[Json]]
"""Takes a method, its parameters, and options such as `timeout`."""


class Hooks(Protocol):
    def sender(self, client: Any, write: Send) -> Send: ...

    async def notify(self, client: Any, send: Callable[[], Awaitable[Any]]) -> None: ...


def is_version_1() -> bool:
    return version_of("mcp").startswith("1.")


def error_class() -> type[Exception]:
    errors = sys.modules["mcp.shared.exceptions"]
    found: type[Exception] = errors.McpError if is_version_1() else errors.MCPError
    return found


def timed_out(method: str, opts: Any) -> Exception:
    if is_version_1():
        message = f"Timed out while waiting for response to ClientRequest. Waited {opts['timeout']} seconds."
        return error_class()(sys.modules["mcp.types"].ErrorData(code=408, message=message))
    kind: Any = getattr(sys.modules["mcp.shared.exceptions"], "RequestTimeoutError", error_class())
    error: Exception = kind(
        code=sys.modules["mcp_types"].REQUEST_TIMEOUT, message=f"Request {method!r} timed out"
    )
    return error


def install(session_class: Any, patches: Patches, hooks: Hooks) -> None:
    if is_version_1():
        _hook_requests(session_class, patches, hooks)
    elif version_of("mcp").startswith(("2.0.", "2.1.", "2.2.", "2.3.")):
        _hook_dispatcher(session_class, patches, hooks)
    else:
        _hook_middleware(session_class, patches, hooks)


def _hook_middleware(cls: Any, patches: Patches, hooks: Hooks) -> None:
    """Below the user's middleware and the client's validation, which are the agent's code."""
    run_middleware, notify = cls._run_middleware, cls._notify_raw

    async def _run_middleware(self: Any, method: str, params: Any, opts: Any, write: Send) -> Any:
        return await run_middleware(self, method, params, opts, hooks.sender(self, write))

    async def _notify_raw(self: Any, data: Json) -> None:
        await hooks.notify(self, partial(notify, self, data))

    patches.set(cls, "_run_middleware", _run_middleware)
    patches.set(cls, "_notify_raw", _notify_raw)


def _hook_dispatcher(cls: Any, patches: Patches, hooks: Hooks) -> None:
    """Servers use the same classes of dispatcher, so only a client's view of its own is changed."""

    class View:
        def __init__(self, client: Any) -> None:
            self._client, self._real = client, vars(client)["_dispatcher"]

        def __getattr__(self, name: str) -> Any:
            return getattr(self._real, name)

        async def send_raw_request(self, method: str, params: Any, opts: Any = None) -> Json:
            return await hooks.sender(self._client, self._real.send_raw_request)(method, params, opts or {})

        async def notify(self, *args: Any) -> None:
            await hooks.notify(self._client, partial(self._real.notify, *args))

    patches.set(
        cls, "_dispatcher", property(View, lambda client, real: vars(client).update(_dispatcher=real))
    )


class _Unparsed:
    """As the type of a result, this leaves it as the server sent it."""

    @staticmethod
    def model_validate(result: Json) -> Json:
        return result


def _hook_requests(cls: Any, patches: Patches, hooks: Hooks) -> None:
    send, notify = cls.send_request, cls.send_notification
    signature, request_class = inspect.signature(send), sys.modules["mcp.types"].ClientRequest

    async def send_request(self: Any, request: Any, result_type: Any, *args: Any, **kwargs: Any) -> Any:
        asked = request.model_dump(by_alias=True, mode="json", exclude_none=True)

        async def write(method: str, params: Mapping[str, Any] | None, _opts: Any) -> Any:
            if method == asked["method"]:
                return await send(self, request, _Unparsed, *args, **kwargs)
            return await send(
                self, request_class.model_validate({"method": method, "params": params}), _Unparsed
            )

        given = signature.bind(self, request, result_type, *args, **kwargs).arguments
        limits = (
            given.get("request_read_timeout_seconds"),
            getattr(self, "_session_read_timeout_seconds", None),
            getattr(self, "_read_timeout_seconds", None),
        )
        opts = next(({"timeout": limit.total_seconds()} for limit in limits if limit is not None), {})
        result = await hooks.sender(self, write)(asked["method"], asked.get("params"), opts)
        return result_type.model_validate(result)

    async def send_notification(self: Any, *args: Any, **kwargs: Any) -> None:
        await hooks.notify(self, partial(notify, self, *args, **kwargs))

    patches.set(cls, "send_request", send_request)
    patches.set(cls, "send_notification", send_notification)

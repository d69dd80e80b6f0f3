"""Puts the hooks in place: for one run, across many, or while a program's modules are imported."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from replay.errors import UsageError
from replay.inprocess import patcher, swaps
from replay.inprocess.adapters import registry  # noqa: F401  Importing it registers the adapters' groups.
from replay.inprocess.network import aiohttp, anyio, credentials, http_client, httpx, sockets
from replay.inprocess.network.forwarding import run_to_ask
from replay.inprocess.network.raw import blocking, streams
from replay.inprocess.patcher import Group, Patches
from replay.inprocess.run import LocalRun

patcher.register(
    *sockets.GROUPS, *anyio.GROUPS, *httpx.GROUPS, *http_client.GROUPS, *aiohttp.GROUPS, *credentials.GROUPS
)
# Later hooks stand above earlier ones.
patcher.register(*blocking.GROUPS, *streams.GROUPS)

_refusals: dict[str, str] = {}
"""By module, why it can't be used."""


def hook(run: LocalRun) -> Callable[[], None]:
    """Puts the hooks in place for one run. Returns what takes them away."""
    setup, patches = run.setup, Patches()
    patcher.hold(patches, _close)
    try:
        if not setup.policy.afresh:
            urls = [item.entry.request.url for item in setup.recording.clean_http if item.round]
            credentials.lend(patches, [*urls, *(setup.script.urls if setup.script else ())])
        sockets.guard(run, patches)
        patches.on_undo(lambda: blocking.hang_up(run))
    except BaseException:
        patches.undo()
        raise
    return patches.undo


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """Keeps the hooks installed across many runs. Between runs they let everything through."""
    with Patches() as patches:
        patcher.hold(patches, _close)
        yield


@contextlib.contextmanager
def placeholders(is_test_file: Callable[[str], bool] | None = None) -> Iterator[None]:
    """For importing a module that builds its clients at import, which some refuse to do with no key.

    A test runner says which files are its tests. Those that ask whether there is a key find none.
    """
    # The hooks on HTTP must be in place too: a call made at import must not carry a placeholder.
    with kept(), Patches() as patches:
        credentials.lend(patches)
        if is_test_file:
            credentials.hide_from_tests(patches, is_test_file)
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

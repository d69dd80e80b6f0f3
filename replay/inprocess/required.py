"""Hooks that a run can't do without. A library that lacks what one of them needs is refused by name."""

from __future__ import annotations

import functools
import importlib.metadata
import platform
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from replay.errors import UsageError
from replay.inprocess import swaps
from replay.inprocess.network.http.forwarding import run_to_ask
from replay.inprocess.patcher import Install, Patches, attempt

_refusals: dict[str, str] = {}
"""By module, why it can't be used."""


def required(install: Install, *entries: str) -> Install:
    """`entries` are the public functions through which a program uses the library, such as `Client.send`.

    If the hook can't be installed, a run is refused when it calls one. With none, no run starts.
    """

    def install_or_refuse(module: ModuleType, patches: Patches) -> None:
        if (lack := attempt(install, module, patches)) is None:
            return
        message = _refusals[module.__name__] = _message(module.__name__.partition(".")[0], lack)
        if not entries or attempt(functools.partial(_close, entries), module, patches):
            raise UsageError(message) from lack

    return install_or_refuse


@functools.cache
def version_of(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "(version unknown)"


def _message(package: str, lack: Exception) -> str:
    is_standard = package in sys.stdlib_module_names
    version = f"of Python {platform.python_version()}" if is_standard else version_of(package)
    return (
        f"replay can't record or replay through {package} {version}, which lacks something that it hooks: "
        f"{lack}. Nothing was sent through it. Upgrade replay, or use another version of "
        f"{'Python' if is_standard else package}."
    )


def _close(entries: tuple[str, ...], module: ModuleType, patches: Patches) -> None:
    def refuse() -> None:
        if (run := run_to_ask()) is not None:
            run.fail(UsageError(_refusals[module.__name__]))

    def guarded(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def method(*args: Any, **kwargs: Any) -> Any:
            refuse()
            return original(*args, **kwargs)

        return method

    def decide(point: swaps.Point, body: FunctionType, values: Any) -> Any:
        args, kwargs = point.shape.spread(values)
        return guarded(body)(*args, **kwargs)

    for entry in entries:
        class_name, _, name = entry.rpartition(".")
        if class_name:
            owner = getattr(module, class_name)
            patches.set(owner, name, guarded(getattr(owner, name)))
        else:
            # A context manager, which programs import by name.
            function = getattr(module, name).__wrapped__
            swaps.install(function, (), decide)
            patches.on_undo(functools.partial(swaps.remove, function, ()))

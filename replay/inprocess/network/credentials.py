"""Replay needs no credential. Placeholders are *lent* to the environment for the keys that it lacks.

SDKs have other ways to a credential: profiles, token exchanges and the cloud's metadata address. In replay
their adapters take none of them. In a live run they are taken and not recorded, since replay never asks.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from replay.http import keys
from replay.inprocess import world
from replay.inprocess.network.forwarding import owning_run
from replay.inprocess.patcher import Group, Patches, Shared

_wanted: set[str] = set()
_filled = Patches()
"""Apart from the other patches, since they come off while a `.env` file is loaded."""


def lend(until: Patches, model_urls: Iterable[str] = ()) -> None:
    """Sets the keys that are missing from the environment."""
    wanted = keys.variables_for(model_urls)
    with _lending.lock:
        _lending.hold(until)
        if not wanted <= _wanted:
            _wanted.update(wanted)
            _fill()


def _start_lending(patches: Patches) -> None:
    patches.set(os.environ, "setdefault", _setdefault)
    patches.on_undo(_wanted.clear)
    patches.on_undo(_filled.undo)


_lending = Shared(_start_lending)


def _fill() -> None:
    for variable in _wanted:
        if keys.real_key(variable) is None:
            _filled.set_item(os.environ, variable, keys.placeholder(variable))


def _setdefault(name: str, value: str) -> str:
    """A placeholder must not keep out the key that the program brings itself."""
    if name not in os.environ or keys.is_placeholder(os.environ[name]):
        os.environ[name] = value
    return os.environ[name]


def _install_dotenv(dotenv: ModuleType, patches: Patches) -> None:
    original = dotenv.DotEnv.set_as_environment_variables

    def set_as_environment_variables(file: Any) -> Any:
        with _lending.lock:
            _filled.undo()
            try:
                return original(file)
            finally:
                if _lending.held:
                    _fill()

    patches.set(dotenv.DotEnv, "set_as_environment_variables", set_as_environment_variables)


def hide_from_tests(patches: Patches, is_test_file: Callable[[str], bool]) -> None:
    """A test that is skipped when there is no key must still be skipped."""
    environ_class: Any = type(os.environ)
    get, contains = environ_class.get, environ_class.__contains__

    def is_hidden(environ: Any, name: str) -> bool:
        if name not in keys.VARIABLES or not keys.is_placeholder(get(environ, name)):
            return False
        caller = sys._getframe(2)
        if caller.f_globals is vars(os) and caller.f_back:
            caller = caller.f_back
        return is_test_file(caller.f_code.co_filename)

    def get_unless_hidden(environ: Any, key: str, default: object = None) -> object:
        return default if is_hidden(environ, key) else get(environ, key, default)

    def contains_unless_hidden(environ: Any, key: str) -> bool:
        return not is_hidden(environ, key) and contains(environ, key)

    patches.set(environ_class, "get", get_unless_hidden)
    patches.set(environ_class, "__contains__", contains_unless_hidden)


# For the SDKs' adapters


def is_offline() -> bool:
    """Whether a credential is not needed here: in replay, under a script, or while importing for them."""
    run = owning_run()
    if run is None:
        return _lending.held
    scope = world.current()
    # Under a script, only a tool's body reaches anything real.
    return not run.policy.live or (run.policy.scripted and not (scope and scope.inside))


def may_replay() -> bool:
    run = owning_run()
    return run is not None and not run.policy.afresh


def unrecorded() -> contextlib.AbstractContextManager[object]:
    return world.inside() if owning_run() else contextlib.nullcontext()


GROUPS = (Group("dotenv.main", _install_dotenv),)

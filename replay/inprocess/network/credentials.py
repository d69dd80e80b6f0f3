"""Placeholder keys: they let SDKs start with no key, and are swapped for real ones before anything is sent.

Front ends import this before they know whether there will be a run, so it must stay cheap to import.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any

from replay.errors import UsageError
from replay.inprocess import patcher
from replay.inprocess.patcher import Patches

MARK = "replay-placeholder-for-"

_PLACEHOLDER = re.compile(MARK + "([A-Z_]+)")
_TEST_FILE = re.compile(r"(test_.*|.*_test|conftest)\.py")
AWS_KEY = "AWS_ACCESS_KEY_ID"
_VARIABLES = {
    "ANTHROPIC_API_KEY": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "OPENAI_API_KEY": ("OPENAI_API_KEY",),
}
"""Each variable that gets a placeholder, and the ones that can hold its real value."""
_CLOUD_VARIABLES = {
    "AZURE_OPENAI_API_KEY": re.compile(r"/openai/.*[?&]api-version=|\.azure\.com/openai/"),
    "ANTHROPIC_FOUNDRY_API_KEY": re.compile(r"\.azure\.com/anthropic/"),
}
"""Programs choose their provider by these, so each gets a placeholder only for a recording of its URLs."""

_lock = threading.RLock()
_lent = Patches()
_borrowers = 0
_wanted: set[str] = set()


def placeholder(variable: str) -> str:
    return MARK + variable


def is_placeholder(value: object) -> bool:
    return isinstance(value, str) and value.startswith(MARK)


def real_key(variable: str) -> str | None:
    values = (os.environ.get(name) for name in _VARIABLES.get(variable, (variable,)))
    return next((value for value in values if value and not is_placeholder(value)), None)


def swap_placeholders(text: str) -> str:
    """Puts the environment's real key in each placeholder's place. With none, nothing may be sent."""

    def real(found: re.Match[str]) -> str:
        if found[1] == AWS_KEY:
            raise UsageError(
                "This call has to go to AWS, and boto3 found no credentials. Set them and run again."
            )
        if key := real_key(found[1]):
            return key
        raise UsageError(
            f"This call has to go to the real service, and {found[1]} is not set: its client holds the "
            f"placeholder that replay uses instead. Set {found[1]} and run again."
        )

    return _PLACEHOLDER.sub(real, text)


def are_lent() -> bool:
    return _borrowers > 0


def lend(model_urls: Iterable[str] = ()) -> Callable[[], None]:
    """Sets the keys that are missing from the environment, until the function that it returns is called."""
    global _borrowers
    urls = set(model_urls)
    wanted = {name for name, url in _CLOUD_VARIABLES.items() if any(map(url.search, urls))}
    with _lock:
        _borrowers += 1
        if _borrowers == 1 or not wanted <= _wanted:
            _wanted.update(_VARIABLES, wanted)
            _fill()
    return _give_back


def _fill() -> None:
    for variable in _wanted:
        if real_key(variable) is None:
            _lent.set_item(os.environ, variable, placeholder(variable))
    _lent.set(os.environ, "setdefault", _setdefault)


def _give_back() -> None:
    global _borrowers
    with _lock:
        _borrowers -= 1
        if not _borrowers:
            _wanted.clear()
            _lent.undo()


@contextlib.contextmanager
def placeholders() -> Iterator[None]:
    """For importing a module that builds its clients at import, which some refuse to do with no key."""
    # The hooks on HTTP must be in place too: a call made at import must not carry a placeholder.
    from replay.inprocess import hooks as network_hooks

    with contextlib.ExitStack() as stack:
        stack.enter_context(network_hooks.kept())
        stack.callback(lend())
        hiding = Patches()
        stack.callback(hiding.undo)
        _hide_from_tests(hiding)
        yield


def _hide_from_tests(undo: Patches) -> None:
    """A test that is skipped when there is no key must still be skipped."""
    environ_class: Any = type(os.environ)
    get, contains = environ_class.get, environ_class.__contains__

    def is_hidden(environ: Any, name: str) -> bool:
        if name not in _VARIABLES or not is_placeholder(get(environ, name)):
            return False
        caller = sys._getframe(2)
        if caller.f_globals is vars(os) and caller.f_back:
            caller = caller.f_back
        return bool(_TEST_FILE.fullmatch(os.path.basename(caller.f_code.co_filename)))

    def get_unless_hidden(environ: Any, key: str, default: object = None) -> object:
        return default if is_hidden(environ, key) else get(environ, key, default)

    def contains_unless_hidden(environ: Any, key: str) -> bool:
        return not is_hidden(environ, key) and contains(environ, key)

    undo.set(environ_class, "get", get_unless_hidden)
    undo.set(environ_class, "__contains__", contains_unless_hidden)


def _setdefault(name: str, value: str) -> str:
    """A placeholder must not keep out the key that the program brings itself."""
    if name not in os.environ or is_placeholder(os.environ[name]):
        os.environ[name] = value
    return os.environ[name]


def _install_dotenv(dotenv: ModuleType, undo: Patches) -> None:
    original = dotenv.DotEnv.set_as_environment_variables

    def set_as_environment_variables(file: Any) -> Any:
        with _lock:
            _lent.undo()
            try:
                return original(file)
            finally:
                if _borrowers:
                    _fill()

    undo.set(dotenv.DotEnv, "set_as_environment_variables", set_as_environment_variables)


def _install_base_client(base: ModuleType, undo: Patches) -> None:
    """A client that was given a placeholder may be kept, and used when no hook is left to swap it."""
    for client_class, guard in ((base.SyncAPIClient, _guard), (base.AsyncAPIClient, _guard_async)):
        undo.set(client_class, "__init__", _guarding(client_class.__init__, guard))


def _guarding(original: Callable[..., None], guard: Callable[[Any], Any]) -> Callable[..., None]:
    @functools.wraps(original)
    def __init__(client: Any, *args: Any, **kwargs: Any) -> None:
        original(client, *args, **kwargs)
        if is_placeholder(vars(client).get("api_key")):
            hooks = client._client.event_hooks["request"]
            if guard not in hooks:
                hooks.append(guard)

    return __init__


def _guard(request: Any) -> None:
    if not patcher.are_held():
        for name, value in request.headers.items():
            if MARK in value:
                request.headers[name] = swap_placeholders(value)


async def _guard_async(request: Any) -> None:
    _guard(request)


def _install_anthropic(clients: ModuleType, undo: Patches) -> None:
    """The SDK looks for a profile on disk only to warn that the key hides it."""
    original = getattr(clients, "_has_auto_discoverable_credentials", None)
    if original is not None:
        undo.set(
            clients,
            "_has_auto_discoverable_credentials",
            lambda: not is_placeholder(os.environ.get("ANTHROPIC_API_KEY")) and original(),
        )


patcher.register(patcher.Group("dotenv.main", _install_dotenv))
patcher.register(patcher.Group("anthropic._base_client", _install_base_client))
patcher.register(patcher.Group("openai._base_client", _install_base_client))
patcher.register(patcher.Group("anthropic._client", _install_anthropic))

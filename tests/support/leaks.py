"""Fails the test that leaves a socket, a server or an event loop open, and says where it was opened.

The tests' agents are written as users write them, and often never close their SDK's client. So the
connections in an HTTP library's pool are closed here. Every socket is held until then, so that the verdict
doesn't depend on the collector, and no later test gets the warning.
"""

import asyncio.selector_events
import contextlib
import functools
import socket
import sys

import pytest

from replay.host import driver

_POOLS = {"aiohappyeyeballs", "aiohttp", "anyio", "httpcore", "httpcore2", "urllib3"}
_OURS = {"replay", "scenarios", "tests"}
_CLOSED_BY_OTHERS = {
    # A server's thread closes its end of a connection.
    ("tests.support.servers_loopback", "_accept"),
    ("tests.support.servers_loopback", "_serve"),
    # pytest-asyncio before 1.0 keeps a spare loop for the next test.
    ("pytest_asyncio.plugin", "_provide_clean_event_loop"),
}
_watches = []


def _hold(cls):
    original = cls.__init__

    @functools.wraps(original)
    def __init__(self, *arguments, **options):
        original(self, *arguments, **options)
        for opened in _watches[-1:]:
            opened.append((self, _callers()))

    cls.__init__ = __init__


def _callers():
    frame, callers = sys._getframe(2), []
    while frame:
        callers.append((frame.f_globals.get("__name__") or "", frame.f_code.co_name, frame.f_lineno))
        frame = frame.f_back
    return callers


_hold(socket.socket)
_hold(asyncio.selector_events._SelectorTransport)


@contextlib.contextmanager
def watching(*, pools_only=False):
    opened = []
    _watches.append(opened)
    try:
        yield
    finally:
        _watches.pop()
        if pools_only:
            opened = [(thing, callers) for thing, callers in opened if _pooled(callers)]
        for transport, _ in opened:
            if not isinstance(transport, socket.socket):
                _let_go(transport)
        sockets = [(thing, callers) for thing, callers in opened if isinstance(thing, socket.socket)]
        leaks = [place for thing, callers in sockets if (place := _close(thing, callers))]
    if leaks:
        pytest.fail("\n".join(["Left open:", *dict.fromkeys(leaks)]), pytrace=False)


def _self_pipe_of_kept_loop():
    """replay runs all of the main thread's async agents on one loop, which it closes at exit."""
    loop = getattr(driver._local, "loop", None)
    return (loop._ssock, loop._csock) if loop else ()


def _pooled(callers):
    """A pool's connection, and not the wake-up pipe of a loop that one of these libraries runs."""
    return any(module.partition(".")[0] in _POOLS for module, _, _ in callers) and not _of_loop(callers)


def _of_loop(callers):
    return any(function == "_make_self_pipe" for _, function, _ in callers)


def _let_go(transport):
    """Its socket is judged by itself. A loop that lives on must forget it before its number is used again."""
    loop = transport._loop
    if loop is not None and loop.is_closed():
        transport._sock = None
    elif loop is not None and not loop.is_running():
        transport.abort()


def _close(thing, callers):
    """Returns where it was opened, if it is a leak."""
    names = {(module, function) for module, function, _ in callers}
    if thing.fileno() < 0 or names & _CLOSED_BY_OTHERS or thing in _self_pipe_of_kept_loop():
        return None
    # A loop that is still open would go on using these numbers, when another file has them.
    of_loop = _of_loop(callers)
    if not of_loop:
        thing.close()
        if _pooled(callers):
            return None
    ours = [caller for caller in callers if caller[0].partition(".")[0] in _OURS] or callers
    places = ", from ".join(f"{module}:{line}" for module, _, line in ours[:4])
    return f"  {'an event loop' if of_loop else 'a socket'}, opened at {places}"


@pytest.fixture(autouse=True, scope="module")
def _pools_of_wider_fixtures_are_closed():
    # A session's server is opened in some module, and rightly outlives it.
    with watching(pools_only=True):
        yield


@pytest.fixture(autouse=True)
def _test_closes_what_it_opens():
    with watching():
        yield

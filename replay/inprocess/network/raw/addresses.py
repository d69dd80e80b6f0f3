"""Which host an address stands for, and which hosts a recording has spoken HTTP to."""

from __future__ import annotations

import ipaddress
import zlib
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary, ref

from replay.inprocess.network.forwarding import owning_run
from replay.inprocess.network.sockets import Address
from replay.inprocess.run import LocalRun
from replay.matching.probe import host_of, is_loopback

_RESERVED = ipaddress.ip_network("240.0.0.0/5")
"""No router carries these."""

_names: dict[str, dict[str, ref[LocalRun] | None]] = {}
"""By number, the names that have led to it, the latest last, each with the run that asked."""
_recorded: WeakKeyDictionary[LocalRun, set[Address]] = WeakKeyDictionary()


def note(name: str, number: str) -> None:
    names = _names.setdefault(number, {})
    names.pop(name, None)
    names[name] = ref(run) if (run := owning_run()) else None


def names_of(number: str) -> list[str]:
    """The likeliest first. A name from before the run counts too, since a client may keep what it found."""
    names, run = _names.get(number, {}), owning_run()
    fresh = [name for name, asker in reversed(names.items()) if asker and asker() is run]
    return [*fresh, number, *names]


def made_up_for(name: str) -> str:
    number = str(_RESERVED[zlib.crc32(name.encode()) % _RESERVED.num_addresses])
    note(name, number)
    return number


def is_recorded(run: LocalRun, host: str, port: int | None) -> bool:
    """Exactly this one, or a proxy on the way to one. With no port, as in a lookup, any will do."""
    host = host.lower()
    return any(
        port in (None, known_port) and (host == known or (is_loopback(host) and is_loopback(known)))
        for known, known_port in _addresses(run)
    )


def may_be_recorded(run: LocalRun, host: str, port: int | None) -> bool:
    """A local server has a new port each time."""
    return is_recorded(run, host, None if is_loopback(host) else port)


def _addresses(run: LocalRun) -> set[Address]:
    if run not in _recorded:
        from urllib.request import getproxies_environment

        urls = [item.entry.request.url for item in run.setup.recording.http]
        proxies = [url for scheme, url in getproxies_environment().items() if urls and scheme != "no"]
        _recorded[run] = {host_of(url) for url in (*urls, *proxies) if urlsplit(url).hostname}
    return _recorded[run]

"""Starts one child, isolates it where Linux allows, and ends it and all that it started.

It is a program of its own, so that the child is ended also when replay is killed. It starts once for
each run, so it does without `json` and `socket`, which would double the time that this takes.

It talks over the socket whose descriptor is its argument, in marshalled dicts. It reads its orders, reports
how the start went, and later the exit status. Any further byte interrupts the child. When the socket closes,
the child is killed.
"""

from __future__ import annotations

import _socket as socket
import ctypes
import fcntl
import marshal
import os
import select
import signal
import struct
import sys

_REPORT_BYTES = 8192
_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_ALL_PRIVATE = 0x4000 | 0x40000
_ADOPT_ORPHANS = 36
_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x1


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(f"{function}: {os.strerror(ctypes.get_errno())}")


def _write(path: str, text: str) -> None:
    with open(path, "w", encoding="ascii") as file:
        file.write(text)


def _unshare(kinds: int) -> None:
    try:
        _call("unshare", kinds)
    except OSError:
        user, group = os.geteuid(), os.getegid()
        _call("unshare", kinds | _NEW_USERS)
        _write("/proc/self/setgroups", "deny")
        _write("/proc/self/uid_map", f"{user} {user} 1")
        _write("/proc/self/gid_map", f"{group} {group} 1")
    _call("mount", None, b"/", None, ctypes.c_ulong(_ALL_PRIVATE), None)


def _listen(port: int) -> socket.socket:
    """In the new network, which has nothing else. replay serves this socket from outside."""
    listener = socket.socket()
    fcntl.ioctl(listener, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    listener.bind(("127.0.0.1", port))
    listener.listen()
    return listener


def _cover(folder: str, changes: str, work: str) -> str:
    """Makes all writes in the folder land in `changes`. Gives the reason if it can't."""
    inside = os.fsencode(folder).rstrip(b"/") + b"/"
    with open("/proc/self/mountinfo", "rb") as mounts:
        points = [line.split()[4].decode("unicode_escape").encode("latin-1") for line in mounts]
    if hidden := [point for point in points if point.startswith(inside)]:
        return f"another file system is mounted at {os.fsdecode(hidden[0])}"
    # By descriptor, since a comma or a colon in a path would be read as a separator.
    layers = [f"/proc/self/fd/{os.open(path, os.O_RDONLY)}" for path in (folder, changes, work)]
    options = "lowerdir={},upperdir={},workdir={},userxattr,volatile".format(*layers)
    try:
        _call("mount", b"overlay", inside, b"overlay", ctypes.c_ulong(0), options.encode())
    except OSError as error:
        return f"no overlay can be put on it ({error})"
    return ""


def _wait(child: int, control: socket.socket, woken: int) -> int:
    """The exit status, or that of a killed process if the child is now to be killed."""
    events = select.poll()
    events.register(control, select.POLLIN)
    events.register(woken, select.POLLIN)
    while True:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == child:
            return os.waitstatus_to_exitcode(status)
        for ready, _ in () if ended else events.poll():
            if ready == woken and signal.SIGTERM in os.read(woken, 256):
                return -signal.SIGKILL
            if ready != woken:
                if not control.recv(1):
                    return -signal.SIGKILL
                _signal(-child, signal.SIGINT)


def _signal(target: int, number: int) -> None:
    try:  # noqa: SIM105 (contextlib is slow to import)
        os.kill(target, number)
    except (ProcessLookupError, PermissionError):
        pass


def _children() -> list[int]:
    found = []
    for name in filter(str.isdecimal, os.listdir("/proc")) if sys.platform == "linux" else ():
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                parent = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        found += [int(name)] if parent == os.getpid() else []
    return found


def _end_all(child: int) -> None:
    """The group, and then whatever left it: on Linux an orphan becomes this process's child."""
    _signal(-child, signal.SIGKILL)
    try:
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for orphan in _children():
                    _signal(orphan, signal.SIGKILL)
                os.waitpid(-1, 0)
    except ChildProcessError:
        pass


def _keep(control: socket.socket) -> None:
    def report(*descriptors: int, **facts: object) -> None:
        passed = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", each)) for each in descriptors]
        control.sendmsg([marshal.dumps(facts).ljust(_REPORT_BYTES)], passed)

    with open(control.fileno(), "rb", closefd=False) as stream:
        orders = marshal.load(stream)
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    if sys.platform == "linux":
        _call("prctl", _ADOPT_ORPHANS, *map(ctypes.c_ulong, (1, 0, 0, 0)))

    # By descriptor, so that the file can be removed also from under an overlay.
    runs, name = os.open(orders["runs"], os.O_RDONLY), str(os.getpid())
    _write(os.path.join(orders["runs"], name), orders["address"])
    try:
        listeners, uncovered = [], ""
        if orders["layers"] or orders["port"]:
            try:
                _unshare(_NEW_MOUNTS | (_NEW_NETWORK if orders["port"] else 0))
                listeners = [_listen(orders["port"]).detach()] if orders["port"] else []
            except OSError as error:
                return report(no_namespaces=str(error))
        if orders["layers"]:
            uncovered = _cover(orders["folder"], *orders["layers"])
        try:
            os.chdir(orders["folder"])
            defaults = (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ)
            child = os.posix_spawn(
                orders["program"], orders["arguments"], orders["env"], setpgroup=0, setsigdef=defaults
            )
        except OSError as error:
            return report(not_started=error.strerror)
        try:
            report(*listeners, uncovered=uncovered)
            status = _wait(child, control, woken)
        finally:
            _end_all(child)
        report(status=status)
    finally:
        os.unlink(name, dir_fd=runs)


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)
    _keep(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)

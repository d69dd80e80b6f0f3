"""Desks that tidy up in every way they can. Run as a program, one meets a real `kill -9` at a call."""

import asyncio
import fcntl
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.sessions import desk

AT_IMPORT = threading.Lock()
kill_at = None
"""In the program: the call, and whether it takes effect first."""


def reach(site, after):
    if kill_at == (site, after):
        os.kill(os.getpid(), signal.SIGKILL)


class Tidy:
    def __init__(self, store):
        super().__init__(store)
        self.cycle, self.pending = self, self.noting("suspended generator")
        self.pending.__enter__()
        self.outbox = store.path.with_name("outbox.db")

    def __del__(self):
        if self.store.path.exists():
            self.note("finalizer")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.note("closed")

    def note(self, text):
        self.store.add("notes", text)

    @contextmanager
    def noting(self, text):
        try:
            yield
        finally:
            if self.store.path.exists():
                self.note(text)

    @contextmanager
    def turn(self):
        """It fails unless all that an earlier agent held has been freed."""
        assert AT_IMPORT.acquire(blocking=False)
        lock = os.open(self.store.path.with_name("lock"), os.O_CREAT | os.O_RDWR)
        descriptors.append(lock)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        outbox = desk.Store(self.outbox).connect()
        connections.append(outbox)
        outbox.execute("insert into notes values ('1')")
        try:
            with open(self.store.path.with_name("log"), "a") as log, ExitStack() as stack:
                log.write("buffered\n")
                stack.callback(outbox.commit)
                try:
                    yield
                except BaseException:
                    self.note("handler")
                    raise
        finally:
            self.note("finally")
            fcntl.flock(lock, fcntl.LOCK_UN)
            AT_IMPORT.release()


descriptors, connections = [], []


class Plain(Tidy, desk.Desk):
    def run(self, message):
        with self.turn():
            return super().run(message)

    def refund(self, order):
        reach("refund#1", False)
        result = super().refund(order)
        reach("refund#1", True)
        return result


class Threaded(Plain):
    """The tool runs in a pool, while one thread waits for work and another for a lock."""

    def use(self, **arguments):
        done, gate = threading.Event(), threading.Lock()

        def idle():
            with self.noting("idle thread"):
                done.wait()

        def blocked():
            with gate:
                self.note("blocked thread")

        with ThreadPoolExecutor() as pool:
            with gate:
                threads = [threading.Thread(target=work) for work in (idle, blocked)]
                for thread in threads:
                    thread.start()
                result = pool.submit(self.refund, **arguments).result()
            threads[1].join()
            done.set()
            threads[0].join()
        return result


class Tasks(Tidy, desk.AsyncDesk):
    async def run(self, message):
        async def background():
            with self.noting("task"):
                await asyncio.sleep(3600)

        with self.turn():
            timer = asyncio.get_running_loop().call_later(20, self.note, "timer")
            async with asyncio.TaskGroup() as group:
                task = group.create_task(background())
                answer = await group.create_task(super().run(message))
                task.cancel()
            timer.cancel()
        return answer

    async def refund(self, order):
        reach("refund#1", False)
        result = await super().refund(order)
        reach("refund#1", True)
        return result


def state_of(store):
    log = store.path.with_name("log")
    outbox = desk.Store(store.path.with_name("outbox.db"))
    return store.dump() | {"log": log.read_text(), "outbox": outbox.read("notes")}


def main(cases):
    """One process for each case, forked so that the SDK is imported once."""
    global kill_at
    for case in cases:
        name, site, after, folder = case.split(",")
        if child := os.fork():
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL, case
            continue
        kill_at = site, after == "True"
        with globals()[name](desk.Store(Path(folder, "desk.db"))) as agent:
            asked = iter(range(1, 9))
            history = agent.history
            agent.history = lambda: reach(f"model#{next(asked)}", True) or history()  # noqa: B023
            for message in desk.TURNS:
                if asyncio.iscoroutine(answer := agent.run(message)):
                    asyncio.run(answer)
        os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1:])

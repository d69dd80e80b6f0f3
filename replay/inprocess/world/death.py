"""Kills a run's agent as `kill -9` would, in a process that must live on.

A thread or a coroutine can be ended only by unwinding it, and that would run its handlers. So while the agent
dies, a trace function raises `Killed` before each instruction of it that could do anything. Only the
instructions that unwind a frame get through. Python's own modules and ours are spared, so a `with` block on
one of their locks still lets go of it, as a real death would.

    Death(run)   before the agent starts
    strike()     in the call at which it dies. It raises `Killed`
    reap()       once that has reached the host: ends its other threads and tasks
    end()        whether it died or not. After a death, the run can go on with a new agent
"""

from __future__ import annotations

import asyncio
import contextvars
import dis
import functools
import gc
import inspect
import logging
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from types import CodeType, FrameType
from typing import Any, NoReturn

from replay.code.frames import is_user_file, package_of, user_frame
from replay.errors import Halt
from replay.host.driver import drive, outside_loop
from replay.inprocess.patcher import Patches, Shared
from replay.inprocess.world import ending, force, real, tasks
from replay.inprocess.world.clock import clock
from replay.inprocess.world.lifetime import World
from replay.inprocess.world.loops import post
from replay.inprocess.world.scope import Worker, bound, context_binding, workers

_ACTING = (
    *("LOAD_", "STORE_", "DELETE_", "PRECALL", "CALL", "BINARY_"),
    *("RETURN_", "JUMP_BACKWARD", "FOR_ITER", "IMPORT_"),
)
_UNWINDING = frozenset(
    {"LOAD_CONST", "STORE_FAST", "DELETE_FAST", "CALL_INTRINSIC_1"}
    | {"RETURN_GENERATOR", "JUMP_BACKWARD_NO_INTERRUPT"}
)
_GENERATED = frozenset({"__init__", "__new__", "__eq__", "__hash__", "__repr__", "__setattr__", "<lambda>"})
_SCHEDULERS = ("trio", "outcome", "sniffio", "attr", "sortedcontainers")
"""Like asyncio and anyio, they must tidy up after themselves, or the thread could run no other agent."""
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_LOOP_STEP = asyncio.Handle._run.__code__
_PATIENCE_S = 2.0


class Killed(Halt):
    """Unwinds the agent's threads and tasks when its process is taken to have died."""


class OwnTask:
    """Awaits things for the agent, all in one task that dies with it.

    In the runner's task, a cancel scope that the dead agent never left would cancel the next one.
    """

    def __init__(self, run: World) -> None:
        self._run = run
        self._task: Any = None
        self._work: asyncio.Queue[tuple[Awaitable[Any], Any]] = asyncio.Queue()

    async def run(self, awaitable: Awaitable[Any], *, start: bool = False) -> Any:
        if self._task is None and start and (loop := tasks.running_loop()) is not None:
            self._task = loop.create_task(self._serve())
            # The recording was made in the runner's task, and what was read from the clock goes by that.
            self._run.tasks[self._task] = self._run.tasks.get(tasks.current_task(), 0)
        if self._task is None or self._task.done():
            return await awaitable
        self._work.put_nowait((awaitable, ended := self._task.get_loop().create_future()))
        value, error = await ended
        if error is not None:
            raise error
        return value

    async def _serve(self) -> None:
        while True:
            await self._settle(*await self._work.get())

    async def _settle(self, awaitable: Awaitable[Any], ended: Any) -> None:
        try:
            outcome: tuple[Any, BaseException | None] = await awaitable, None
        except BaseException as error:
            if ended.done():
                raise
            outcome = None, error
        if not ended.done():
            ended.set_result(outcome)

    def cancel(self) -> None:
        if self._task is not None:
            self._task.cancel()


class Death:
    def __init__(self, run: World, host: str) -> None:
        """`host` names the module that calls the agent. The frames under that are not the agent's."""
        self._run, self._host = run, host
        self._error: Killed | None = None
        self._collecting = self._over = False
        self._earlier: dict[int, Any] = {}
        """By thread, the trace function that it had."""
        self._context = contextvars.copy_context()
        self.task = OwnTask(run)
        self._thread = threading.get_ident()
        self._own_loops: set[Any] = set()
        """Those that the agent was running on the host's thread. Any other is run by its own thread."""
        self._patches = Patches()
        _prepared.hold(self._patches)

    @property
    def has_struck(self) -> bool:
        return self._error is not None

    def frames(self) -> list[FrameType]:
        """Of the agent's code, once every other thread of it has come to a wait."""
        self._run.let_others_rest()
        found = [frame for _, top in self._tops() for frame in self._stack(top)]
        found += [frame for task in tuple(self._run.tasks) for frame in tasks.frames_of(task)]
        return [frame for frame in dict.fromkeys(found) if is_user_file(frame.f_code.co_filename)]

    def strike(self) -> NoReturn:
        run = self._run
        self._error = error = Killed("The process was killed.")
        self._patches.set(sys, "unraisablehook", functools.partial(_unless_killed, sys.unraisablehook))
        # An event loop would describe each callback that is cut short, which runs more of the dead.
        self._patches.set(asyncio.Handle, "_run", _without_killed(asyncio.Handle._run))
        self._patches.set(asyncio.BaseEventLoop, "call_exception_handler", lambda *_: None)
        logging.getLogger("asyncio").addFilter(_is_not_about_a_death)
        with clock.lock:
            for _, top in self._tops():
                self._doom(top)
            for loop in tuple(run.loops):
                post(loop, run, self._arm)
                if getattr(loop, "_thread_id", None) == self._thread:
                    self._own_loops.add(loop)
            clock.drop_timers(run)
            run.before_raising = self._arm
            run.stop(error)
            self._end_idle_threads(error)
        if (worker := workers.get(threading.get_ident())) and _outlives_the_agent(worker):
            raise ending.Abandoned("The process was killed.")
        raise run.raising(error)

    async def reap(self, blocks: AsyncExitStack, free_locks: Callable[[], None]) -> None:
        """`blocks` are those in which the agent was built."""
        assert self._error is not None
        self._arm()
        with self._aside():
            await self._wait_for_the_rest()
            # A thread that was blocked on one of them can be ended only now.
            free_locks()
            await self._wait_for_the_rest()
        with suppress(Killed, BaseExceptionGroup, asyncio.CancelledError, Exception):
            await blocks.__aexit__(Killed, self._error, None)

    async def collect(self) -> None:
        """Once nothing refers to the dead agent. Else its generators and finalizers would run later."""
        assert self._error is not None
        self._error.__traceback__ = self._error.__context__ = None
        self._collecting = True
        gc.collect(0)
        with self._aside():
            await self._wait_for_the_rest()
        self._drop_callbacks()

    def end(self) -> None:
        self._over = True
        self._disarm()
        self._patches.undo()
        self.task.cancel()
        if self._error is None:
            return
        self._run.go_on(self._error)
        self._restore_context()

    # Its threads and tasks

    @contextmanager
    def _aside(self) -> Iterator[None]:
        """The task that ends the others is not one of them."""
        own, others = tasks.current_task(), self._run.tasks
        lineage = others.pop(own, None)
        try:
            yield
        finally:
            if lineage is not None:
                others[own] = lineage

    def _tops(self) -> Iterator[tuple[Worker, FrameType]]:
        tops = sys._current_frames()
        for worker in tuple(self._run.workers):
            if worker.ident in tops and not _outlives_the_agent(worker):
                yield worker, tops[worker.ident]

    def _stack(self, top: FrameType | None) -> list[FrameType]:
        """Without the frames of whoever started the run, or of an event loop that is not the agent's."""
        stack: list[FrameType] = []
        while top is not None:
            if top.f_globals.get("__name__") == self._host and top.f_code.co_name == "send":
                return stack
            if top.f_code is drive.__code__:
                break
            stack.append(top)
            top = top.f_back
        return stack if _started_by_the_run(stack) else _of_the_running_task(stack)

    def _end_idle_threads(self, error: Killed) -> None:
        """A library's own workers are left, since the library would not start them again."""
        for wait in tuple(self._run.waits):
            if wait.worker and wait.worker.kind == "thread" and not wait.inside and user_frame(wait.frame):
                clock.wake(wait, error)

    async def _wait_for_the_rest(self) -> None:
        here, until_s, quiet = tasks.running_loop(), real.monotonic() + _PATIENCE_S, 0
        # Twice, so that no callback of the dead is left waiting for its turn.
        while quiet < 2 and real.monotonic() < until_s:
            with clock.lock:
                left = [task for task in tuple(self._run.tasks) if self._can_be_ended(task)]
                moving = any(_is_moving(worker, top) for worker, top in self._tops())
                if left:
                    self._run.raise_in_waits()
            quiet = 0 if left or moving or self._run.jobs else quiet + 1
            for loop in self._own_loops.intersection(task.get_loop() for task in left) - {here}:
                _step(loop, self._run)
            if here is not None:
                await asyncio.sleep(0)
            if moving or any(task.get_loop() is not here for task in left):
                real.sleep(0.0001)

    def _can_be_ended(self, task: Any) -> bool:
        loop = task.get_loop()
        can_run = loop.is_running() or (loop in self._own_loops and not loop.is_closed())
        return can_run and not (task.done() or tasks.keeps_a_connection(task))

    def _drop_callbacks(self) -> None:
        """Those that schedule themselves again and again, as a cancel scope's does until it is left."""
        for loop in tuple(self._run.loops):
            for handle in tuple(getattr(loop, "_ready", ())):
                binding = handle._context.get(context_binding)
                resumes = asyncio.isfuture(getattr(handle._callback, "__self__", None))
                if binding is not None and binding.run is self._run and not resumes:
                    handle.cancel()

    def _restore_context(self) -> None:
        """The dead agent's blocks did not reset what they had set."""
        for variable in contextvars.copy_context():
            with suppress(LookupError):
                before = self._context.run(variable.get)
                if before is not variable.get():
                    variable.set(before)

    # Tracing

    def _arm(self) -> None:
        """From now, this thread runs nothing of the dead agent."""
        worker = workers.get(threading.get_ident())
        if self._over or (worker and _outlives_the_agent(worker) and not worker.carrier):
            return
        if (earlier := sys.gettrace()) != self._on_call:
            self._earlier.setdefault(threading.get_ident(), earlier)
            force.trace_opcodes(self._on_call)
        self._doom(sys._getframe(1))

    def _disarm(self) -> None:
        if sys.gettrace() == self._on_call:
            sys.settrace(self._earlier.get(threading.get_ident()))

    def _doom(self, top: FrameType) -> None:
        for frame in self._stack(top):
            if isinstance(frame.f_trace, _Tracer):
                frame.f_trace_opcodes = True  # From Python 3.13, an untraced thread may have turned it off.
            elif _is_mortal(frame.f_code):
                self._watch(frame)

    def _watch(self, frame: FrameType) -> None:
        tracer = frame.f_trace = _Tracer(self._on_step)
        tracer.again = self._arm
        frame.f_trace_opcodes = True

    def _on_call(self, frame: FrameType, event: str, arg: object) -> None:
        if self._over:
            self._disarm()
        elif _is_mortal(frame.f_code) and not (self._collecting and _gives_back(frame)):
            binding = bound()
            if binding is not None and binding.run is self._run:
                self._watch(frame)

    def _on_step(self, frame: FrameType, event: str, arg: object) -> None:
        if event == "opcode" and frame.f_lasti in _acting_steps(frame.f_code):
            assert self._error is not None
            self._earlier.setdefault(threading.get_ident(), None)
            raise self._error


class _Tracer(functools.partial[None]):
    """Python turns tracing off when a trace function raises, and drops it. That is the cue to turn it on."""

    again: Callable[[], None]

    def __del__(self) -> None:
        if sys.gettrace() is None:
            self.again()


def _is_mortal(code: CodeType) -> bool:
    # Python writes these for a dataclass or a named tuple, ours too, and they have no file that tells whose.
    if code.co_filename.startswith("<") and code.co_name in _GENERATED:
        return False
    if package_of(code.co_filename) in _SCHEDULERS:
        return False
    # An `ExitStack`'s callback may be written in C, as `commit` is.
    return force.may_end(code.co_filename) or code.co_name == "_exit_wrapper"


@functools.lru_cache(maxsize=1024)
def _acting_steps(code: CodeType) -> frozenset[int]:
    offsets: set[int] = set()
    prefixes: list[int] = []
    for step in dis.get_instructions(code):
        prefixes.append(step.offset)
        if step.opname != "EXTENDED_ARG":
            if step.opname.startswith(_ACTING) and step.opname not in _UNWINDING:
                offsets.update(prefixes)
            prefixes = []
    return frozenset(offsets)


def _gives_back(frame: FrameType) -> bool:
    """A library's finalizer gives back what the system would have taken back, such as a pool's connection."""
    code, caller = frame.f_code, frame.f_back
    is_dead = is_user_file(code.co_filename) or code.co_flags & _RESUMABLE
    return not (is_dead or (caller is not None and isinstance(caller.f_trace, _Tracer)))


def _outlives_the_agent(worker: Worker) -> bool:
    """A thread from before the run, which nothing would start again."""
    return worker.kind == "borrowed" and not worker.carrier


def _started_by_the_run(stack: list[FrameType]) -> bool:
    return any(
        frame.f_globals.get("__package__") == __package__ and frame.f_code.co_name in ("run_owned", "_run")
        for frame in stack
    )


def _of_the_running_task(stack: list[FrameType]) -> list[FrameType]:
    steps = [at for at, frame in enumerate(stack) if frame.f_code is _LOOP_STEP]
    return stack[: steps[0]] if steps and (binding := bound()) and not binding.run.ended else []


def _is_moving(worker: Worker, top: FrameType) -> bool:
    if worker.ident == threading.get_ident() or worker.wait is not None:
        return False
    return worker.observe(top) == "working"


def _step(loop: Any, run: World) -> None:
    """Gives one turn to a loop that the dead agent was running, and that the next one may run again."""
    loop.call_soon(run.raise_in_waits)
    loop.call_soon(loop.call_soon, loop.stop)
    with outside_loop():
        loop.run_forever()


def _without_killed(run_callback: Callable[[Any], None]) -> Callable[[Any], None]:
    def run(handle: Any) -> None:
        with suppress(Killed):
            run_callback(handle)

    return run


def _is_not_about_a_death(record: logging.LogRecord) -> bool:
    """A future of the dead says that nobody took its error whenever it is collected, so this stays on."""
    return not (record.exc_info and isinstance(record.exc_info[1], Killed))


def _unless_killed(earlier: Callable[[Any], object], unraisable: Any) -> None:
    if not isinstance(unraisable.exc_value, Killed):
        earlier(unraisable)


def _prepare(patches: Patches) -> None:
    # All that the agent makes stays in the youngest generation, which is quick to collect.
    if gc.isenabled():
        gc.disable()
        patches.on_undo(gc.enable)
    # One thread can't turn tracing on in another, and one that is blocked on a lock can't be asked to.
    if threading.gettrace() is None:
        threading.settrace(_stand_by)
        patches.on_undo(lambda: threading.settrace(None))


def _stand_by(frame: FrameType, event: str, arg: object) -> None:
    if not _prepared.held:
        sys.settrace(None)


_prepared = Shared(_prepare)

"""A run whose agent is in this process: its clock, and how a hook finds it."""

from __future__ import annotations

import math
import os
import secrets
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from types import FrameType
from typing import NoReturn

from replay import wire
from replay.calls import HttpReply, HttpRequest, Site
from replay.code import frames
from replay.engine import Forward, Raise, Serve, Setup, Stop, ToolRequest, Wait
from replay.errors import Divergence
from replay.host import HttpExchange, Run, ToolExchange
from replay.http import playback
from replay.inprocess import world
from replay.inprocess.world import Step, Stuck, World, real
from replay.inprocess.world.outside import outsiders
from replay.trace.events import Call, Place

_CLEAN_RUN_PATIENCE = 10
_USE_A_KNOWN_CLIENT = (
    "Have it send through httpx, requests, urllib3, http.client or aiohttp, and record again."
)
_LIST_THE_TOOL = "If a tool does this, put the tool in tools=."
_MOST_UNHEARD = 10


def current_run() -> LocalRun | None:
    """The run that a call belongs to. None: there is none, or it is part of a live tool's body."""
    try:
        scope = world.current()
    except world.Unplaced as unplaced:
        _refuse_unplaced([owner for owner in unplaced.owners if isinstance(owner, LocalRun)])
    if scope is None or scope.inside:
        return None
    run = scope.owner
    assert isinstance(run, LocalRun)
    if run.engine.ended:
        raise Divergence(
            f"A call was made after its run had ended, so it was refused. Cassette: {run.setup.path}\n"
            "Wait for the agent's threads and tasks before the run ends."
        )
    return run


def _refuse_unplaced(runs: list[LocalRun]) -> NoReturn:
    paths = ", ".join(str(run.setup.path) for run in runs)
    divergence = Divergence(
        f"A call came from a thread that belongs to no run while {len(runs)} runs were active ({paths}), "
        "so it was refused.\nStart the thread inside its run, hand it the work through a "
        "ThreadPoolExecutor, or run it in contextvars.copy_context()."
    )
    for run in runs:
        run.engine.halt_with(divergence)
    raise divergence from None


class LocalRun(Run):
    def __init__(self, setup: Setup) -> None:
        self.world = _world_for(setup, self, self._stuck)
        super().__init__(setup, self.world, lambda: _place([sys._getframe()]))
        self.called_in_children: Callable[[], list[str]] = list
        """Gives the listed tools that another process was kept from running."""
        self.has_duplicates = False
        """The model has asked for one call twice at once."""
        self._steps: dict[Site, Step] = {}
        # Not uuid4, which a replay repeats.
        self.conversation_id = os.urandom(16).hex()
        """For a framework that stores conversations: new in each run, and the same after a restart."""
        self._outer_alarm = _alarm_is_set()
        self._missed: dict[str, bool] = {}
        """Requests that went past every hook, each with whether it is known to be a model's."""

    def _decide(self, call: HttpRequest | ToolRequest) -> Serve | Raise | Wait | Forward:
        if self.world.before_raising is not None:
            self.world.refuse_if_over()  # The agent is dying.
        if not self.engine.halted:
            self.check_children()
        with self.lock:
            logged = len(self.trace.events)
            decision = super()._decide(call)
            step = self._steps[decision.site] = self.world.begin_call(
                str(decision.site), _duration_s(decision)
            )
            for event in self.trace.events[logged:] if self.setup.faults else ():
                if isinstance(event, Call) and event.fault:
                    step.free(reordered=event.traits.delays)
                    self.has_duplicates |= event.traits.duplicates
            return decision

    def step_of(self, exchange: HttpExchange | ToolExchange) -> Step:
        """Through which a hook waits for a call that has just begun, or notes its end."""
        return self._steps[exchange.site]

    def check_children(self) -> None:
        if tools := self.called_in_children():
            self.engine.called_in_a_child(tools)

    def obey(self, stop: Stop) -> NoReturn:
        if stop.by_force:
            self.world.stop_by_force(stop.halt)
        elif stop.everywhere:
            self.world.stop(stop.halt)
        super().obey(stop)

    def unseen(self) -> AbstractContextManager[object]:
        return world.inside()

    def _stuck(self, stuck: Stuck) -> BaseException | None:
        engine, place = self.engine, _place(stuck.frames)
        if stuck.reason == "watchdog":
            message = "The agent made no call for too long in real time, in a way that the clock can't see."
            return engine.cannot_tell(message, place)
        if stuck.reason == "no_deadline" and not engine.may_hang:
            return None
        if _alarm_is_set() and not self._outer_alarm:
            message = "The agent's deadline is a signal.alarm, which the virtual clock can't ring."
            return engine.cannot_tell(message, place)
        return engine.hangs(place, has_deadline=stuck.reason != "no_deadline")

    # Connections that no hook accounts for

    def refuse_connection(self, host: str, port: int | None) -> NoReturn:
        address = f"{host}:{port}" if port else host
        if stop := self.engine.refusal():
            self.obey(stop)
        advice = (
            f"If it is the model's client, the model was not heard. {_USE_A_KNOWN_CLIENT} {_LIST_THE_TOOL}"
        )
        # An agent has a model. If the cassette shows none, letting this through may test nothing.
        if self.setup.recording.clean_http or not self.setup.judged:
            advice += f" If it is neither, let it through with allow=[{address!r}]."
        self.engine.diverge(
            f"The agent tried to connect to {address} through a client that replay does not record. "
            "The connection was refused.",
            advice,
        )

    def miss_request(self, host: str, port: int | None, request_line: str) -> None:
        """A live run sent what may be a model call past every hook. With no line, it could not be read."""
        if self.engine.forwards:
            return  # A proxy or a worker in this process may be carrying out a call that was heard.
        address = f"{host}:{port}" if port else host
        method, _, target = request_line.partition(" ")
        path = target.partition("?")[0]
        url = f"http://{host}{path}" if path.startswith("/") else path
        is_model = bool(method) and wire.dialect_for(method, url) is not None
        what = f"{method} {path[:200]}" if method else "A request"
        note = (
            f"{'The model' if is_model else 'A call'} was not heard: {what} went to {address} on a raw "
            f"socket, through a client that replay does not record. {_USE_A_KNOWN_CLIENT} {_LIST_THE_TOOL}"
        )
        if not is_model:
            note += f" If it is neither a model nor a tool, let it through with allow=[{address!r}]."
        with self.lock:
            if sum(known == is_model for known in self._missed.values()) < _MOST_UNHEARD:
                self._missed[note] = is_model
                if is_model:
                    self.engine.unheard(note)

    # The end

    def close(self) -> None:
        """Called once the run's jobs have had their time. Later calls are refused."""
        super().close()
        # With no model in the trace, any of them may have been it.
        for note in self._missed if not self.trace.model_calls else ():
            self.engine.unheard(note)

    def note_leftovers(self, stragglers: Sequence[str]) -> None:
        """Of threads and tasks that outlive the run."""
        if stragglers:
            self.trace.harness.stragglers = tuple(stragglers)
            self.engine.note(
                f"The run ended while these were still running: {'; '.join(stragglers)}. "
                "Their calls are refused from now on. Have the agent wait for them."
            )
        if self.engine.is_live or not (self.trace.harness.listed or self.setup.recording.clean_http):
            return
        threads = list(self.world.interrupted)
        if self.trace.unplayed or self.world.log.outsiders_due > 0:
            threads += outsiders(self.world)
        if names := ", ".join(map(repr, dict.fromkeys(threads))):
            self.engine.note(
                f"The run may have left work to a thread from before it ({names}). What that thread calls "
                "from now on is not replayed: a tool may run for real. Have the agent wait until the work is "
                "done, as with Queue.join(), or list the function that hands it over in tools=."
            )


def _duration_s(decision: Serve | Raise | Wait | Forward) -> float:
    if isinstance(decision, Serve) and isinstance(decision.value, HttpReply):
        return playback.duration_s(decision.value)
    return decision.wait_s if isinstance(decision, Serve | Raise) else 0.0


def _world_for(setup: Setup, owner: LocalRun, on_stuck: Callable[[Stuck], BaseException | None]) -> World:
    cassette, policy, branch = setup.recording.cassette, setup.policy, setup.branch
    watched = not policy.live and (setup.judged or bool(setup.faults))
    patience = 1 if setup.faults or setup.improvise else _CLEAN_RUN_PATIENCE
    return World(
        owner,
        virtual=not policy.afresh,
        start_s=cassette.recorded_at_s or real.time(),
        readings=cassette.readings if branch is None else cassette.branches[branch].readings,
        # What an extended run draws may reach the live service, so it must be new each time.
        seed=secrets.randbits(63) if policy.extends else int(cassette.recorded_at_s * 1000),
        virtual_limit_s=setup.limits.virtual_s if watched or setup.faults else math.inf,
        real_limit_s=setup.limits.real_s * patience if watched else None,
        on_stuck=on_stuck,
        may_go_live=policy.live,
    )


def _alarm_is_set() -> bool:
    return hasattr(signal, "getitimer") and signal.getitimer(signal.ITIMER_REAL)[0] > 0


def _place(stacks: Sequence[FrameType]) -> Place | None:
    for stack in stacks:
        if frame := frames.agent_frame(stack):
            function = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"
            return Place(frame.f_code.co_filename, frame.f_lineno, function)
    return None

"""One run, as the interceptors and the runner see it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NoReturn

from replay import wire, world
from replay.calls import HttpRequest, ToolInfo
from replay.cassette.entries import AideEntry
from replay.errors import Divergence, UsageError
from replay.matching.probe import host_of
from replay.matching.recording import PLUMBING, RecordedHttp, RecordedTool
from replay.run.http_calls import HttpCalls
from replay.run.http_exchange import HttpExchange
from replay.run.setup import Setup
from replay.run.state import State
from replay.run.tool_calls import ToolCalls
from replay.run.tool_exchange import ToolExchange

_USE_A_KNOWN_CLIENT = (
    "Have it send through httpx, requests, urllib3, http.client or aiohttp, and record again."
)
_LIST_THE_TOOL = "If a tool does this, put the tool in tools=."
_MOST_UNHEARD = 10


def current_run() -> Run | None:
    """The run that a call belongs to. None: there is none, or it is part of a live tool's body."""
    try:
        scope = world.current()
    except world.Unplaced as unplaced:
        _refuse_unplaced([owner for owner in unplaced.owners if isinstance(owner, Run)])
    if scope is None or scope.inside:
        return None
    run = scope.owner
    assert isinstance(run, Run)
    if run.state.ended:
        raise Divergence(
            f"A call was made after its run had ended, so it was refused. Cassette: {run.state.setup.path}\n"
            "Wait for the agent's threads and tasks before the run ends."
        )
    return run


def _refuse_unplaced(runs: list[Run]) -> NoReturn:
    paths = ", ".join(str(run.state.setup.path) for run in runs)
    divergence = Divergence(
        f"A call came from a thread that belongs to no run while {len(runs)} runs were active ({paths}), "
        "so it was refused.\nStart the thread inside its run, hand it the work through a "
        "ThreadPoolExecutor, or run it in contextvars.copy_context()."
    )
    for run in runs:
        run.state.halt = run.state.halt or divergence
    raise divergence from None


class Run:
    def __init__(self, setup: Setup) -> None:
        self.state = state = State(setup, self)
        self.world = state.world
        self.trace = state.trace
        self.live = setup.mode != "replay"
        self.allows = setup.allow
        self._tools = ToolCalls(state)
        self._http = HttpCalls(state)
        self._unexplained: list[str] = []
        """Requests past every hook that may or may not be a model's. Replay refuses them either way."""
        for info in setup.known_tools:
            self.declare(info)

    def declare(self, info: ToolInfo) -> None:
        self._tools.declare(info)

    def begin_http(self, request: HttpRequest) -> HttpExchange | None:
        if self.allows.hosts:
            is_model = wire.dialect_for(request.method, request.url) is not None
            if self.allows(*host_of(request.url), is_model=is_model):
                return None
        with self.state.lock:
            try:
                return self._http.begin(request)
            except UsageError as error:  # from a user's own fault or reaction
                self.state.fail(error)

    def begin_tool(
        self, info: ToolInfo, name: str, arguments: dict[str, object], passed: tuple[object, ...] = ()
    ) -> ToolExchange:
        """`passed` is all that the function was given, contexts too."""
        with self.state.lock:
            try:
                return self._tools.begin(info, name, arguments, passed)
            except UsageError as error:
                self.state.fail(error)

    def refuse_connection(self, host: str, port: int | None) -> NoReturn:
        address = f"{host}:{port}" if port else host
        state = self.state
        state.admit()
        advice = (
            f"If it is the model's client, the model was not heard. {_USE_A_KNOWN_CLIENT} {_LIST_THE_TOOL}"
        )
        # An agent has a model. If the cassette shows none, letting this through may test nothing.
        if state.recording.clean_http or not state.setup.judged:
            advice += f" If it is neither, let it through with allow=[{address!r}]."
        state.diverge(
            f"The agent tried to connect to {address} through a client that replay does not record. "
            "The connection was refused.",
            advice=advice,
        )

    def miss_request(self, host: str, port: int | None, request_line: str) -> None:
        """A live run sent what may be a model call past every hook. With no line, it could not be read."""
        if self.state.open:
            return  # A proxy or a worker in this process may be carrying out a call that was heard.
        address = f"{host}:{port}" if port else host
        method, _, target = request_line.partition(" ")
        path = target.partition("?")[0]
        url = f"http://{host}{path}" if path.startswith("/") else path
        is_model = bool(method) and wire.dialect_for(method, url) is not None
        what = f"{method} {path[:200]}" if method else "A request"
        note = self.state.redactor.text(
            f"{'The model' if is_model else 'A call'} was not heard: {what} went to {address} on a raw "
            f"socket, through a client that replay does not record. {_USE_A_KNOWN_CLIENT} {_LIST_THE_TOOL}"
        )
        if not is_model:
            note += f" If it is neither a model nor a tool, let it through with allow=[{address!r}]."
        with self.state.lock:
            notes = self.trace._unheard if is_model else self._unexplained
            if note not in notes and len(notes) < _MOST_UNHEARD:
                notes.append(note)

    def aide(
        self, role: Literal["judge", "user"], key: str, ask: Callable[[], AideEntry] | None
    ) -> tuple[dict[str, Any], bool] | None:
        """What the judge or the simulated user said, and whether it is live. None if it is unrecorded."""
        state = self.state
        tape = state.setup.tape
        entry = state.recording.aides.get((role, key))
        if entry is not None:
            if tape and state.setup.mode == "extend":
                tape.keep(tape.begin(), entry)
            return entry.answer, False
        if tape is None or ask is None or state.setup.mode == "branch":
            return None
        state.go_live()
        slot = tape.begin()
        with world.inside():
            entry = ask()
        answer = state.redactor.data(entry.answer)
        kept = AideEntry(role, key, answer, entry.model, entry.input_tokens, entry.output_tokens)
        tape.add(slot, kept, self.world.new_readings())
        return entry.answer, True

    def close(self) -> None:
        """Called once the run's jobs have had their time. Later calls are refused."""
        state = self.state
        with state.lock:
            for cut_short in list(state.open.values()):
                cut_short()
            state.ended = True
        if not self.trace.model_calls:
            self.trace._unheard += self._unexplained
        self.trace.faults = tuple(map(str, state.schedule.fired))
        if state.setup.mode == "replay" and not state.off_script:
            recorded: tuple[RecordedHttp | RecordedTool, ...] = (
                *state.recording.clean_http,
                *state.recording.clean_tools,
            )
            sites = (item.site for item in recorded if item not in state.played)
            self.trace.unplayed = tuple(
                dict.fromkeys(str(site) for site in sites if not site.name.startswith(PLUMBING))
            )

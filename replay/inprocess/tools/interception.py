"""Intercepts the functions that a run lists, for as long as it lasts."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from replay.calls import ToolInfo
from replay.calls.tools import promises
from replay.errors import UsageError
from replay.inprocess import patcher, swaps, world
from replay.inprocess.adapters import registry
from replay.inprocess.run import current_run
from replay.inprocess.tools import elsewhere
from replay.inprocess.tools.delivery import Delivery
from replay.inprocess.tools.listed import Listed, choose, read_call, uncompared
from replay.inprocess.tools.locate import Located, definition_of

if TYPE_CHECKING:
    from replay.inprocess.run import LocalRun


class _Table:
    """One run's tools."""

    def __init__(self, run: LocalRun) -> None:
        self.run = run
        self.points: dict[swaps.Point, list[Listed]] = {}
        self.patches = patcher.Patches()
        self.caught: set[tuple[FunctionType, swaps.CodePath]] = set()
        self.names: set[str] = set()
        self.by_name: dict[str, Listed] = {}
        self.originals: list[tuple[Listed, Located, bool]] = []
        """What was listed, and whether the closures that it made before the run count too."""
        self.notice = elsewhere.Notice()
        run.called_in_children = self.notice.read
        self.uncompared: dict[tuple[str, str], None] = {}

    def add(self, listed: Listed) -> None:
        self.names.add(listed.info.name)
        if listed.located is None:
            self.by_name[listed.info.name] = listed
        if not listed.pending:
            self.run.declare(listed.info)
        if listed.located is not None:
            self._list(listed, listed.located, older=True)

    def add_later_closures(self, listed: Listed) -> None:
        """A closure that the agent builds again under the same name is the same tool."""
        located = listed.located
        if located is None or located.path or listed.pins or listed.info.name != located.code.co_name:
            return
        if (definition := definition_of(located.function)) is not None:
            self._list(replace(listed, located=definition), definition, older=False)

    def _list(self, listed: Listed, located: Located, *, older: bool) -> None:
        self.originals.append((listed, located, older))
        self._catch(listed, located)

    def _catch(self, listed: Listed, located: Located) -> None:
        _empty_caches(located)
        self.patches.on_undo(partial(_empty_caches, located))
        point = swaps.patch(self.patches, located.function, located.path, _decide)
        self.caught.add((located.function, located.path))
        self.points[point] = [*self.points.get(point, ()), listed]

    def loaded(self) -> None:
        """Catches what else runs the listed definitions: copies of their files, and older closures."""
        with _lock:
            elsewhere.search_copies(
                [swaps.original_code(located.function) for _, located, _ in self.originals]
            )
            known = set(self.caught)
            factories = [(located.function, located.path) for _, located, older in self.originals if older]
            for listed, located, _ in self.originals:
                for copy in elsewhere.copies_of(swaps.original_code(located.function)):
                    if (copy, located.path) not in known:
                        twin = replace(located, function=copy, caches=())
                        self._catch(replace(listed, located=twin), twin)
                        factories.append((copy, located.path))
            swaps.catch_older(factories)

    def called_while_loading(self, code: CodeType) -> None:
        for name, wanted, path in self.held() if _table() is self else ():
            if wanted == code and not path:
                self.run.fail(
                    UsageError(
                        f"{code.co_filename} is loaded again, and calls its own copy of {name} while it "
                        "loads, which can't be intercepted. It was not run. List the function that loads it."
                    )
                )

    def held(self) -> list[elsewhere.HeldTool]:
        return [
            (listed.info.name, swaps.original_code(located.function), located.path)
            for listed, located, _ in self.originals
            if not listed.info.runs
        ]

    def reach_out(self) -> None:
        with self.run.lock:
            self.run.engine.reaches_a_process()

    def dispatched(self, dispatcher: ToolInfo, name: str) -> ToolInfo:
        """The dispatcher's options hold for each of its tools, unless that has its own under its name."""
        given = self.by_name[name].options if name in self.by_name else {}
        return replace(dispatcher, name=name, dispatcher=False, **promises(given))

    def close(self) -> None:
        elsewhere.watchers.remove(self)
        self.notice.close()
        self.patches.undo()
        self.caught.clear()


_lock = threading.RLock()
_tables: dict[int, _Table] = {}


@dataclass(frozen=True, slots=True)
class Hooked:
    undo: Callable[[], None]
    uncompared: Iterable[tuple[str, str]]
    """By tool and argument. A recording fills it as it goes."""


def hook(run: LocalRun, listed: Iterable[Listed]) -> Hooked:
    """Declares the tools to the run and intercepts them, and those that adapters serve."""
    listed = tuple(listed)
    swaps.check_interpreter()
    table = _tables[id(run)] = _Table(run)
    elsewhere.watchers.append(table)
    named = {item.info.name: item.options for item in listed if item.located is None}
    attached = [adapter.attach(run, named) for adapter in registry.ADAPTERS]

    def undo() -> None:
        with _lock:
            if _tables.get(id(run)) is not table:
                return
            del _tables[id(run)]
            table.close()
        for detach in filter(None, attached):
            detach()

    try:
        for item in listed:
            table.add(item)
            table.add_later_closures(item)
        table.loaded()
        for dispatcher in (item.info for item in listed if item.info.dispatcher):
            for name in table.by_name.keys() & run.trace.harness.listed:
                run.declare(table.dispatched(dispatcher, name))
    except BaseException:
        undo()
        raise
    return Hooked(undo, table.uncompared)


def adopt(resolve: Callable[[], Iterable[Listed]], *, unless_named: bool = False) -> None:
    """Adds tools to the current run as they turn up, unless it lists them already."""
    if not _tables or (run := current_run()) is None:
        return
    table = _tables.get(id(run))
    named = set(table.names) if table and unless_named else set()
    for listed in resolve():
        if listed.info.name in named:
            continue
        with _lock:
            table = _tables.get(id(run))
            if table is None:
                return
            if listed.located is None:
                table.add(listed)
                continue
            others = table.points.get(
                swaps.point_at(listed.located.function, listed.located.path, _decide), []
            )
            is_another = listed.pins and all(o.pins and o.info.name != listed.info.name for o in others)
            if not others or is_another:
                table.add(listed)
                table.loaded()


def _table() -> _Table | None:
    """Of the run that the calling code belongs to, if that is in this process."""
    if not _tables:
        return None
    try:
        scope = world.current()
    except world.Unplaced:
        return None
    table = _tables.get(id(scope.owner)) if scope and not scope.inside else None
    return table if table and table.notice.pid == os.getpid() else None


def _empty_caches(located: Located) -> None:
    """A cached result would hide the call from this run, or carry an injected value into the next."""
    for empty in located.caches:
        empty()


def _decide(point: swaps.Point, body: FunctionType, values: tuple[Any, ...]) -> Any:
    args, kwargs = point.shape.spread(values)
    run = current_run() if _tables else None
    table = _tables.get(id(run))
    in_child = table is None or table.notice.pid != os.getpid()
    if in_child and (holding := elsewhere.holding):
        held = holding.names.get(point)
        return holding.notice.refuse(held, point) if held else body(*args, **kwargs)
    candidates = table.points.get(point) if table else None
    if run is None or table is None or not candidates:
        return body(*args, **kwargs)
    try:
        listed = choose(candidates, point.shape, values)
    except UsageError as error:
        run.fail(error)
    if listed is None or (in_child and listed.info.runs):
        return body(*args, **kwargs)
    info = listed.info
    if in_child:
        return table.notice.refuse(info.name, point)
    name, arguments = read_call(listed, point.shape, values)
    if info.dispatcher:
        info = table.dispatched(info, name)
        for key in table.by_name[name].ignored if name in table.by_name else ():
            arguments.pop(key, None)
    exchange = run.begin_tool(info, name, arguments, values)
    if run.policy.records and not info.runs:
        ignored = table.by_name[name].ignored if name in table.by_name else ()
        lost = uncompared(listed, point.shape, values, arguments)
        table.uncompared.update({(name, key): None for key in lost if key not in ignored})
    delivery = Delivery(run, exchange, partial(body, *args, **kwargs))
    return delivery.carry_out(point.shape.kind, awaitable=listed.awaitable)


elsewhere.register(_table, _decide)

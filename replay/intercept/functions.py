"""Intercepts the functions that a run lists, for as long as it lasts."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING, Any

from replay.calls import ToolInfo
from replay.calls.tools import promises
from replay.errors import UsageError
from replay.intercept import mcp, patches, swaps
from replay.intercept.delivery import Delivery
from replay.intercept.listed import Listed, choose, read_call
from replay.intercept.locate import Target, definition_of
from replay.run import current_run

if TYPE_CHECKING:
    from replay.run import Run


class _Table:
    """One run's tools."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.points: dict[swaps.Point, list[Listed]] = {}
        self.targets: list[Target] = []
        self.names: set[str] = set()
        self.by_name: dict[str, Listed] = {}

    def add(self, listed: Listed) -> None:
        self.names.add(listed.info.name)
        if listed.target is None:
            self.by_name[listed.info.name] = listed
        if not listed.pending:
            self.run.declare(listed.info)
        if listed.target is not None:
            self._catch(listed, listed.target, older=True)

    def add_later_closures(self, listed: Listed) -> None:
        """A closure that the agent builds again under the same name is the same tool."""
        target = listed.target
        if target is None or target.path or listed.pins or listed.info.name != target.code.co_name:
            return
        if (definition := definition_of(target.function)) is not None:
            self._catch(replace(listed, target=definition), definition, older=False)

    def _catch(self, listed: Listed, target: Target, *, older: bool) -> None:
        _empty_caches(target)
        point = swaps.install(target.function, target.path, _decide, older=older)
        self.targets.append(target)
        self.points[point] = [*self.points.get(point, ()), listed]

    def dispatched(self, dispatcher: ToolInfo, name: str) -> ToolInfo:
        """The dispatcher's options hold for each of its tools, unless that has its own under its name."""
        given = self.by_name[name].options if name in self.by_name else {}
        return replace(dispatcher, name=name, dispatcher=False, **promises(given))

    def close(self) -> None:
        while self.targets:
            target = self.targets.pop()
            swaps.remove(target.function, target.path)
            _empty_caches(target)


_lock = threading.RLock()
_tables: dict[int, _Table] = {}


def hook(run: Run, listed: Iterable[Listed]) -> Callable[[], None]:
    """Declares the tools to the run and intercepts them, and MCP's too. Returns the undo."""
    listed = tuple(listed)
    table = _tables[id(run)] = _Table(run)
    release = patches.hold()
    forget = mcp.attach(run, [item for item in listed if item.target is None])

    def undo() -> None:
        with _lock:
            if _tables.get(id(run)) is not table:
                return
            del _tables[id(run)]
            table.close()
        forget()
        release()

    try:
        for item in listed:
            table.add(item)
            table.add_later_closures(item)
        for dispatcher in (item.info for item in listed if item.info.dispatcher):
            for name in table.by_name.keys() & run.trace._listed:
                run.declare(table.dispatched(dispatcher, name))
    except BaseException:
        undo()
        raise
    return undo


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
            if listed.target is None:
                table.add(listed)
                continue
            others = table.points.get(swaps.point_at(listed.target.function, listed.target.path, _decide), [])
            is_another = listed.pins and all(o.pins and o.info.name != listed.info.name for o in others)
            if not others or is_another:
                table.add(listed)


def _empty_caches(target: Target) -> None:
    """A cached result would hide the call from this run, or carry an injected value into the next."""
    for empty in target.caches:
        empty()


def _decide(point: swaps.Point, body: FunctionType, values: tuple[Any, ...]) -> Any:
    args, kwargs = point.shape.spread(values)
    run = current_run() if _tables else None
    table = _tables.get(id(run))
    candidates = table.points.get(point) if table else None
    if run is None or table is None or not candidates:
        return body(*args, **kwargs)
    try:
        listed = choose(candidates, point.shape, values)
    except UsageError as error:
        run.state.fail(error)
    if listed is None:
        return body(*args, **kwargs)
    info = listed.info
    name, arguments = read_call(listed, point.shape, values)
    if info.dispatcher:
        info = table.dispatched(info, name)
        for key in table.by_name[name].ignored if name in table.by_name else ():
            arguments.pop(key, None)
    exchange = run.begin_tool(info, name, arguments, values)
    delivery = Delivery(run, exchange, partial(body, *args, **kwargs))
    return delivery.carry_out(point.shape.kind, awaitable=listed.awaitable)


mcp.register()

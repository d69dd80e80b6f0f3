"""What replay asks of a framework, and a few helpers for answering.

An adapter is one file with one subclass of `Adapter`, listed in `registry.py`. It overrides only what its
framework has, and the general rules do the rest. Three rules hold for all:

- It never imports its library. It tells that library's objects with `is_a`, and takes anything else from
  `sys.modules`, where it is by the time that such an object exists.
- Its methods are given every library's objects, and the user's. For what is not its own, it returns None.
- Of a tool it gives the user's own function. That is what gets intercepted, so the framework's validation,
  retries and error handling run for real.
"""

from __future__ import annotations

import copy
import functools
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any, TypeVar

from replay.faults.shapes import Opened
from replay.inprocess.patcher import Group, Patches
from replay.inprocess.run import LocalRun
from replay.inprocess.world.libraries import Habits as Habits

T = TypeVar("T")

Options = Mapping[str, Any]
"""As given to `replay.tool`."""

TakeTurn = Callable[[Any], Any]
"""Gives the agent one message. It returns the result, or an awaitable or a stream of it."""

MARK = "__replay_tool__"
"""The attribute in which `replay.tool` leaves its options."""


@dataclass(frozen=True, slots=True)
class FrameworkTool:
    """One tool, as the model knows it."""

    name: str
    bodies: tuple[Any, ...]
    """The functions that do its work, such as a sync and an async one. Empty for a tool that the framework
    answers itself, such as a handoff."""
    contexts: tuple[str, ...] = ()
    """Parameters that the framework fills, by name."""
    takes_context: bool = False
    """The first parameter is the framework's context, whatever its annotation says."""
    packed: bool = False
    """The model's arguments arrive in one parameter, as a dict or as JSON."""
    unpack: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None
    """Reads the model's arguments from the function's, where they are inside an object of the framework's."""
    local: bool = False
    """It is more of the agent, such as a subagent, so its body runs in every mode."""
    options: Options = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Contexts:
    """What a framework passes to a tool beside the model's arguments. It is neither stored nor compared."""

    packages: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    """The names of classes in those packages. A subclass counts, and so does a mark in `Annotated`."""
    words: tuple[str, ...] = ()
    """Names that tell a context in an annotation that can't be resolved, as when its class is imported only
    for type checkers. No package goes with them, so none may be a name that a user's class would have."""
    nested: tuple[str, ...] = ()
    """The classes that are left out also where another argument holds them."""


@dataclass(frozen=True, slots=True)
class Output:
    """An agent's final output: its text, or a structured value, which counts as its JSON."""

    value: object


@dataclass(frozen=True, slots=True)
class Piece:
    """A message that holds the next piece of a streamed reply. Only the last reply is the answer."""

    message: object
    reply_id: object


class Adapter:
    """One framework."""

    contexts = Contexts()
    habits = Habits()
    assistant_roles: tuple[str, ...] = ()
    """What its messages have as `role` or `type` in place of "assistant"."""
    tool_methods: tuple[str, ...] = ()
    """The methods of a tool object, one of which the framework calls before it runs the tool's function."""
    hooks: tuple[Group, ...] = ()
    """Patches that are on the library during a run, such as those that keep it from uploading traces."""

    # Agents

    def converse(self, agent: Any) -> TakeTurn | None:
        """Starts a conversation with its agent, once a run. What it returns keeps the history."""
        return None

    def own_tools(self, agent: Any) -> Iterable[object] | None:
        """Its agent's tool objects, or a `FrameworkTool` for one that has none. Other items are skipped."""
        return None

    # Answers

    def result_in(self, thing: Any) -> Any:
        """What its result, or an item of its stream, wraps: an `Output`, or anything to be read further."""
        return None

    def chunk_in(self, item: Any) -> Any:
        """What an item of its stream wraps: a `Piece`, or the chunk or event of the model's own SDK."""
        return None

    # Tools

    def read_tools(self, thing: Any) -> list[FrameworkTool] | None:
        """Those of its tool or set of tools. Empty if none needs listing: hosted tools and MCP servers'."""
        return None

    def is_nested_context(self, value: Any) -> bool:
        packages, names = self.contexts.packages, self.contexts.nested
        return any(
            cls.__name__ in names and str(cls.__module__).partition(".")[0] in packages
            for cls in (type(value).__mro__ if names else ())
        )

    def data_in(self, result: Any) -> Opened | None:
        """Where a tool returns an object of the framework's, the data in it that a fault may change."""
        return None

    def announcing_copy(self, tool: Any, announce: Callable[[], None]) -> Any | None:
        """A copy that the framework takes as it would the tool, and that calls `announce` before it is used.

        With it, `@replay.tool` makes a tool known to a run that doesn't list it.
        """
        methods = [name for name in self.tool_methods if hasattr(tool, name)]
        if not methods or not hasattr(tool, "__dict__"):
            return None
        twin = copy.copy(tool)
        for name in methods:
            vars(twin)[name] = after(announce, getattr(twin, name))
        return twin

    # Tools that have no function in this process, and that its hooks report

    def serves_tools(self) -> bool:
        """Whether the program may come to call such a tool, so that a bare name in `tools=` can mean one."""
        return False

    def attach(self, run: LocalRun, named: Mapping[str, Options]) -> Callable[[], object] | None:
        """Called as a run starts, with the options of the tools that are listed by name. Returns the undo."""
        return None


def members(adapter: Adapter, tools: Iterable[object]) -> list[FrameworkTool]:
    """For a set of tools: each of them, with the options that `replay.tool` gave it."""
    return [
        replace(tool, options={**tool.options, **options_on(thing)})
        for thing in tools
        for tool in adapter.read_tools(thing) or ()
    ]


def options_on(thing: object) -> Options:
    options: Options = getattr(thing, "__dict__", {}).get(MARK, {})
    return options


def is_a(thing: object, module: str, *names: str) -> bool:
    """`isinstance`, for classes whose module may never have been imported."""
    if module not in sys.modules:
        return False
    namespace = getattr(sys.modules.get(module), "__dict__", {})
    return any(isinstance(cls := namespace.get(name), type) and cls in type(thing).__mro__ for name in names)


def field_of(value: object, name: str) -> Any:
    """An item or an attribute, or None."""
    if isinstance(value, Mapping):
        return value.get(name)
    try:
        return getattr(value, name, None)
    except Exception:
        # An SDK's property can fail on a reply that lacks fields.
        return None


def name_of(thing: object) -> str | None:
    for attribute in ("__name__", "name"):
        name = field_of(thing, attribute) if not isinstance(thing, Mapping) else None
        if isinstance(name, str) and name and name != "<lambda>":
            return name
    return None


_first_seen: dict[int, Any] = {}


def as_first_seen(thing: object, read: Callable[[], T]) -> T:
    """What `read` gave when it was first asked about this object. For the state that runs start from."""
    if id(thing) not in _first_seen:
        weakref.finalize(thing, _first_seen.pop, id(thing), None)
        _first_seen[id(thing)] = read()
    state: T = _first_seen[id(thing)]
    return state


def environment(**variables: str) -> Group:
    """A hook that sets variables which the user has not set, during runs and while agents are imported."""

    def install(_os: ModuleType, patches: Patches) -> None:
        for name, value in variables.items():
            if name not in os.environ:
                patches.set_item(os.environ, name, value)

    return Group("os", install)


def user_message(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}


def after(first: Callable[[], None], function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def both(*args: Any, **kwargs: Any) -> Any:
        first()
        return function(*args, **kwargs)

    return both

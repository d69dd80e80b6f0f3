"""DSPy's modules and tools, and its cache of the model's replies."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from replay.errors import UsageError
from replay.inprocess.adapters import holdings
from replay.inprocess.adapters.adapter import Adapter, FrameworkTool, Output, TakeTurn, is_a
from replay.inprocess.network.forwarding import owning_run
from replay.inprocess.patcher import Group, Patches

_WORKINGS = ("history", "trajectory", "reasoning", "termination_reason")
"""Fields of a prediction that tell how it came about."""


def _cache_for_each_run(module: ModuleType, patches: Patches) -> None:
    """A reply from the disk would be neither recorded nor faulted, and a made-up one must never get there."""
    caches: WeakKeyDictionary[object, Any] = WeakKeyDictionary()

    def redirected(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(cache: Any, *args: Any, **kwargs: Any) -> Any:
            if (run := owning_run()) is not None and (cache.enable_memory_cache or cache.enable_disk_cache):
                if run not in caches:
                    caches[run] = module.Cache(False, True, None)
                cache = caches[run]
            return method(cache, *args, **kwargs)

        return call

    for name in ("get", "put"):
        patches.set(module.Cache, name, redirected(getattr(module.Cache, name)))


class DSPy(Adapter):
    tool_methods = ("_validate_and_parse_args",)
    hooks = (Group("dspy.clients.cache", _cache_for_each_run),)

    def converse(self, agent: Any) -> TakeTurn | None:
        if not _is_module(agent):
            return None
        is_async = not hasattr(type(agent), "forward") or any(
            inspect.iscoroutinefunction(tool.func) for tool in filter(_is_tool, holdings.parts_of(agent))
        )
        call = agent.acall if is_async and hasattr(type(agent), "aforward") else agent
        return lambda turn: call(**(turn if isinstance(turn, dict) else {_input_of(agent): turn}))

    def own_tools(self, agent: Any) -> Iterable[object] | None:
        return list(filter(_is_tool, holdings.parts_of(agent))) if _is_module(agent) else None

    def result_in(self, thing: Any) -> Any:
        if not is_a(thing, "dspy.primitives.prediction", "Prediction"):
            return None
        outputs = {name: value for name, value in thing.items() if name not in _WORKINGS}
        return Output(outputs if len(outputs) > 1 else next(iter(outputs.values()), ""))

    def read_tools(self, thing: Any) -> list[FrameworkTool] | None:
        if not _is_tool(thing):
            return None
        module = str(thing.func.__module__)
        if module == "dspy.utils.mcp":
            return []
        return [FrameworkTool(thing.name, () if module.startswith("dspy.predict.") else (thing.func,))]


def _is_module(agent: object) -> bool:
    return is_a(agent, "dspy.primitives.module", "Module")


def _is_tool(thing: object) -> bool:
    return is_a(thing, "dspy.adapters.types.tool", "Tool")


def _input_of(module: Any) -> str:
    """A module of the user's names its inputs in `forward`, and one of DSPy's in a signature."""
    forward = getattr(type(module), "forward", None) or type(module).aforward
    _, *parameters = inspect.signature(forward).parameters.values()
    names = [
        item.name for item in parameters if item.default is item.empty and item.kind is not item.VAR_KEYWORD
    ]
    if not names:
        signatures = (getattr(part, "__dict__", {}).get("signature") for part in holdings.parts_of(module))
        names = next((list(signature.input_fields) for signature in signatures if signature), [])
    if len(names) != 1:
        raise UsageError(
            f"The module's inputs are {', '.join(names) or 'not named'}, and the scenario gives one value. "
            f"Give a dict, as in input={dict.fromkeys(names or ['question'], '...')}."
        )
    return names[0]

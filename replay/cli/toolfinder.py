"""Looks through an agent's own modules for the functions behind the tools that it offers the model."""

from __future__ import annotations

import ast
import inspect
import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from replay.calls import schemas
from replay.errors import UsageError
from replay.inprocess import agents
from replay.inprocess.adapters import registry
from replay.inprocess.tools.declare import resolve
from replay.scenario.importing import is_users

_SCHEMA_KEYS = {"input_schema", "parameters", "inputSchema"}
_JSON_TYPES = {
    **dict.fromkeys(("str", "_empty"), "string"),
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_READS = "get|list|search|find|look|lookup|check|fetch|read|query|count|calc|calculate|convert|describe|show"
_WRITES = (
    "create|send|update|delete|remove|refund|book|cancel|pay|charge|transfer|write|save|post|place|submit"
    "|insert|set|reserve|publish|issue|schedule|deploy"
)
_APPROVAL = re.compile(
    r"_?(confirm|approve|(ask|request|get)_(for_)?(human|user|approval|confirm\w*))(_\w+)?"
)


@dataclass
class Found:
    tools: dict[str, str] = field(default_factory=dict)
    """By the model's name for it, an expression that gives it."""
    misnamed: set[str] = field(default_factory=set)
    """Tools whose function has another name."""
    approvals: list[str] = field(default_factory=list)
    guarded: set[str] = field(default_factory=set)
    """Names that a condition tests before it asks for an approval."""
    dispatcher: tuple[str, str] | None = None
    """Its expression, and the parameter that holds the tool's name."""
    missing: list[str] = field(default_factory=list)
    """Offered to the model, with no function in sight."""
    own: list[str] = field(default_factory=list)
    """A framework agent's, which need no listing."""
    holders: list[str] = field(default_factory=list)
    """Expressions for other framework agents, each of which stands for its tools."""
    modules: set[str] = field(default_factory=set)
    arguments: dict[str, object] = field(default_factory=dict)
    """For each tool, some that the model might give it."""


def effect_of(name: str) -> str | None:
    """A guess from its first word, and none where that doesn't tell."""
    verb = re.split(r"[_\W]|(?<=[a-z])(?=[A-Z])", name)[0].lower()
    return "read" if re.fullmatch(_READS, verb) else "write" if re.fullmatch(_WRITES, verb) else None


def find(module: ModuleType, agent: object) -> Found:
    found = Found(own=_own_names(agent))
    modules = _reachable(module)
    order = [home.__name__ for home in modules]
    things: list[tuple[str, str, object]] = [
        (home.__name__, name, value) for home in modules for name, value in list(vars(home).items())
    ]
    schemas_of = {name: schema for *_, value in things for name, schema in _offered(value)}
    offered = list(schemas_of)
    offered += [name for home in modules for name in _offered_in_source(home)]
    by_name: dict[str, tuple[str, str, object]] = {}
    held: dict[str, tuple[str, str]] = {}
    for home, name, value in things:
        with suppress(UsageError):
            offered += (names := _own_names(value))
            held = dict.fromkeys(names, (home, f"{home}.{name}")) | held
        if registry.read_tools(value) is not None and value is not agent:
            with suppress(UsageError):
                for item in resolve([value])[:1]:
                    offered.append(item.info.name)
                    by_name[item.info.name] = (home, f"{home}.{name}", None)
        elif type(value) is FunctionType and value is not agent:
            by_name.setdefault(name, (home, f"{home}.{name}", value))
    for home, name, value in things:
        entries = value.items() if type(value) is dict and len(value) else ()
        is_table = all(isinstance(key, str) and inspect.isroutine(item) for key, item in entries)
        for key, item in entries if is_table else ():
            # With no schema in sight, as where they are generated, a table's name has to tell.
            offered += [key] if re.search("tool|func|dispatch|handler|registry", name, re.IGNORECASE) else []
            near, _, function = by_name.get(key, (home, "", item))
            # The table says what runs, unless a module nearer to the agent has its own of that name.
            overrules = function not in (item, None) and order.index(near) >= order.index(home)
            if key not in by_name or (overrules and item.__name__ != "<lambda>"):
                by_name[key] = (home, f"{home}.{name}[{key!r}]", item)
    for source in modules:
        for name, expression in _inner_functions(_tree(source), source.__name__):
            by_name.setdefault(name, (source.__name__, expression, None))
    offered += [name for source in modules for name in _handed_over(source) if name in by_name]
    # A framework's agent knows what it offers. Schemas that lie near it are then another agent's.
    for name in dict.fromkeys(found.own or offered):
        if name in by_name:
            home, found.tools[name], function = by_name[name]
            found.modules.add(home)
            found.misnamed |= {name} if getattr(function, "__name__", name) != name else set()
        elif name in found.own or name in held:
            # An agent's own tool takes its options by name.
            found.tools[name] = json.dumps(name, ensure_ascii=False)
            if name not in found.own and held[name][1] not in found.holders:
                found.modules.add(held[name][0])
                found.holders.append(held[name][1])
        else:
            found.missing.append(name)
    _find_helpers(found, by_name, modules)
    functions = {name: function for name, (*_, function) in by_name.items()}
    for *_, value in [*things, ("", "", agent)]:
        with suppress(UsageError):
            own = resolve([value]) if registry.read_tools(value) is not None else agents.listing(value, ())
            functions.update({item.info.name: item.info.source for item in own})
    for name in found.tools:
        schema = schemas_of.get(name) or _schema_of(functions.get(name))
        found.arguments[name] = schemas.example({"type": "object", **schema}, "example")
    return found


def _own_names(agent: object) -> list[str]:
    """But for those that its framework answers itself, such as `final_answer`."""
    return [item.info.name for item in agents.listing(agent, ()) if not item.info.by_name]


def _find_helpers(
    found: Found, by_name: dict[str, tuple[str, str, object]], modules: list[ModuleType]
) -> None:
    """Approvals, and a dispatcher where no tool has a function of its own."""
    for name, (home, expression, function) in by_name.items():
        if (
            name in found.tools
            or type(function) is not FunctionType
            or not is_users(function.__code__.co_filename)
        ):
            continue
        parameters = list(inspect.signature(function).parameters)
        if _APPROVAL.fullmatch(name):
            found.approvals.append(expression)
            found.guarded.update(tool for source in modules for tool in _guarded_by(name, source))
            found.modules.add(home)
        elif (
            found.missing
            and not found.tools
            and parameters[1:]
            and parameters[0] in ("name", "tool_name", "tool")
        ):
            found.dispatcher, found.missing = (expression, parameters[0]), []
            found.modules.add(home)


def _reachable(start: ModuleType) -> list[ModuleType]:
    """It, and the user's modules that it takes anything from."""
    modules = [start]
    for module in modules:
        names = [_module_name(value) for value in list(vars(module).values())]
        for node in ast.walk(_tree(module)):
            if isinstance(node, ast.ImportFrom):
                package = (module.__package__ or "").rsplit(".", node.level - 1)[0] if node.level else None
                names.append(".".join(filter(None, [package, node.module])))
        for other in map(sys.modules.get, names):
            if other and other not in modules and is_users(getattr(other, "__file__", None) or "<"):
                modules.append(other)
    return modules


def _module_name(value: object) -> str:
    if type(value) is ModuleType:
        return value.__name__
    return value.__module__ if type(value) is FunctionType else ""


def _schema_of(function: object) -> dict[str, Any]:
    """Of the parameters that need a plain value."""
    parameters = inspect.signature(function).parameters.values() if inspect.isfunction(function) else ()
    kinds = {
        item.name: _JSON_TYPES.get(
            getattr(item.annotation, "__name__", str(item.annotation)).partition("[")[0]
        )
        for item in parameters
        if item.default is item.empty and item.name != "self" and item.kind is not item.VAR_KEYWORD
    }
    properties = {name: {"type": kind} for name, kind in kinds.items() if kind}
    return {"properties": properties, "required": list(properties)}


def _offered(value: object, depth: int = 3) -> Iterator[tuple[str, dict[str, Any]]]:
    if type(value) is dict and isinstance(value.get("name"), str) and _SCHEMA_KEYS & value.keys():
        schema = value[min(_SCHEMA_KEYS & value.keys())]
        yield value["name"], schema if isinstance(schema, dict) else {}
    elif depth and isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _offered(item, depth - 1)


def _offered_in_source(module: ModuleType) -> Iterator[str]:
    """Schemas that are written inside a function."""
    for node in ast.walk(_tree(module)):
        if isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            items = {key.value: value for key, value in pairs if isinstance(key, ast.Constant)}
            name = items.get("name")
            if _SCHEMA_KEYS & items.keys() and isinstance(name, ast.Constant) and isinstance(name.value, str):
                yield name.value


def _handed_over(module: ModuleType) -> Iterator[str]:
    """As in `Agent(tools=[search, refund])`, where a library makes the schemas."""
    for node in ast.walk(_tree(module)):
        if isinstance(node, ast.keyword) and node.arg == "tools" and isinstance(node.value, ast.List):
            yield from (item.id for item in node.value.elts if isinstance(item, ast.Name))


def _inner_functions(tree: ast.AST, module: str) -> Iterator[tuple[str, str]]:
    """Methods, and closures that a function or a method builds, each with what lists it."""
    for outer in ast.iter_child_nodes(tree):
        if not isinstance(outer, (*_FUNCTIONS, ast.ClassDef)):
            continue
        for inner in (node for node in outer.body if isinstance(node, _FUNCTIONS)):
            path = f"{outer.name}.{inner.name}"
            yield inner.name, f"{module}.{path}" if isinstance(outer, ast.ClassDef) else f'"{module}:{path}"'
            for closure in (node for node in inner.body if isinstance(node, _FUNCTIONS)):
                yield closure.name, f'"{module}:{path}.{closure.name}"'


def _guarded_by(approval: str, module: ModuleType) -> Iterator[str]:
    """As in `if name == "refund" and not confirm(...)`, or with the second test nested in the first."""
    for node in ast.walk(_tree(module)):
        if isinstance(node, ast.If) and any(
            f"{approval}(" in ast.unparse(part) for part in (node.test, *node.body)
        ):
            for test in ast.walk(node.test):
                if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq | ast.In):
                    texts = (item.value for item in ast.walk(test) if isinstance(item, ast.Constant))
                    yield from (text for text in texts if isinstance(text, str))


def _tree(module: ModuleType) -> ast.AST:
    try:
        return ast.parse(Path(module.__file__ or "").read_bytes())
    except (OSError, SyntaxError, ValueError):
        return ast.Module([], [])

"""The rule that reads a listed tool's source."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator, Sequence

from replay.calls.results import is_empty
from replay.lint.subjects import Remark, Subject

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_EMPTY_MAKERS = ("list", "dict", "tuple", "set", "str")


def swallowed_error(subject: Subject) -> Iterator[Remark]:
    for info in subject.listed or ():
        function = _parsed(info.source) if info.kind == "tool" else None
        if function is None:
            continue
        returns_values = any(isinstance(node, ast.Return) and node.value for node in _inside(function.body))
        for handler, after in _handlers(function.body, []):
            value = _empty_value(handler, after, returns_values)
            if value is not None:
                caught = f"except {ast.unparse(handler.type)}" if handler.type else "except"
                yield Remark(
                    info.name, f"`{caught}` returns {value}, so a failure looks like finding nothing."
                )


def _parsed(source: object) -> _Function | None:
    try:
        text = inspect.getsource(source)  # type: ignore[arg-type]
        # Not dedented, since a string inside a method may reach further left than its `def`.
        tree = ast.parse(f"if 1:\n{text}" if text[:1].isspace() else text)
    except (OSError, TypeError, SyntaxError, ValueError):
        return None
    return next((node for node in ast.walk(tree) if isinstance(node, _Function)), None)


def _inside(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """Without nested functions, whose returns are not the tool's."""
    for node in nodes:
        if not isinstance(node, _Function | ast.Lambda | ast.ClassDef):
            yield node
            yield from _inside(list(ast.iter_child_nodes(node)))


def _handlers(
    block: list[ast.stmt], after: list[ast.stmt] | None
) -> Iterator[tuple[ast.ExceptHandler, list[ast.stmt] | None]]:
    """Each handler with the statements that run after it; None in a loop, which may try again."""
    for place, node in enumerate(block):
        if isinstance(node, _Function | ast.ClassDef):
            continue
        loops = isinstance(node, ast.For | ast.AsyncFor | ast.While)
        rest = None if after is None or loops else [*block[place + 1 :], *after]
        for handler in getattr(node, "handlers", ()):
            yield handler, rest
        for holder in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for part in ("body", "orelse", "finalbody"):
                yield from _handlers(getattr(holder, part, []), rest)


def _empty_value(
    handler: ast.ExceptHandler, after: list[ast.stmt] | None, returns_values: bool
) -> str | None:
    for node in _inside(handler.body):
        if isinstance(node, ast.Return) and _is_empty(node.value):
            return ast.unparse(node.value) if node.value else "None"
    assigned: dict[str, ast.expr] = {}
    for step in [*handler.body, *(after or ())]:
        if isinstance(step, ast.Assign) and isinstance(step.targets[0], ast.Name):
            assigned[step.targets[0].id] = step.value
        elif isinstance(step, ast.Return):
            value = (
                assigned.get(step.value.id, step.value) if isinstance(step.value, ast.Name) else step.value
            )
            return (ast.unparse(value) if value else "None") if _is_empty(value) else None
        elif not isinstance(step, ast.Pass | ast.Expr):
            return None
    return "None" if after is not None and returns_values else None


def _is_empty(node: ast.expr | None) -> bool:
    if node is None:
        return True
    if isinstance(node, ast.Call):
        name = ast.unparse(node.func)
        if name in ("json.dumps", "dumps", "str") and node.args:
            return _is_empty(node.args[0])
        return name in _EMPTY_MAKERS and not node.args and not node.keywords
    try:
        return is_empty(ast.literal_eval(node))
    except (ValueError, TypeError):
        return False

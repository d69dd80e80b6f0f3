"""A finding as Python to paste. A value is written as a literal or as quoted text, and never as code."""

from __future__ import annotations

import ast
import keyword
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from replay.errors import CassetteError
from replay.faults import Fault
from replay.faults.spelling import as_python
from replay.fuzz.plans import Plan
from replay.fuzz.saved import input_text
from replay.scenario.spec import NO_INPUT, Spec, file_of, settings_of, written_at

Scrub = Callable[[str], str]


def test(spec: Spec, id: str, check: str, plan: Plan, scrub: Scrub) -> str:
    imports = ["from replay import faults"] if plan.faults else []
    if plan.input is not NO_INPUT:
        imports = ["from dataclasses import replace", "from hypothesis import strategies", *imports]
        imports += _input(plan.input, scrub)[0]
    unnamed = [f"# Name the scenario {scrub(spec.name)!r} `scenario` here."], "scenario"
    lines, scenario = _import_of(spec) or unnamed
    name = "".join(char if f"_{char}".isidentifier() else "_" for char in f"{scrub(spec.name)}_{id}")
    return "\n".join(
        [
            *imports,
            *lines,
            "",
            "",
            f"def test_{name}():",
            f"    result = {call(scenario, plan, scrub)}",
            f'    assert result.verdicts[{as_python(check)}] == "pass", str(result)',
            "",
        ]
    )


def call(scenario: str, plan: Plan, scrub: Scrub) -> str:
    parts = ['mode="replay"']
    if plan.faults:
        parts.append(f"faults=[{', '.join(_fault(fault, scrub) for fault in plan.faults)}]")
    if plan.reaction != "give_up":
        parts.append(f"reaction={as_python(plan.reaction)}")
    if plan.input is not NO_INPUT:
        scenario = f"replace({scenario}, input=strategies.just({_input(plan.input, scrub)[1]}))"
    return f"{scenario}.run_sync({', '.join(parts)})"


def _is_literal(value: object) -> bool:
    """Its `repr` is a literal that gives it back."""
    try:
        read = ast.literal_eval(repr(value))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return False
    return type(read) is type(value) and bool(read == value)


def _fault(fault: Fault, scrub: Scrub) -> str:
    source = repr(fault)
    if all(map(_is_literal, fault.options.values())) and scrub(source) == source:
        return source
    # Redacted before it is quoted, or the closing quote could go with the secret.
    return f"faults.parse({as_python(scrub(str(fault)))})"


def _input(value: object, scrub: Scrub) -> tuple[list[str], str]:
    """The lines that it needs, and its expression."""
    shown = scrub(repr(value))
    if _is_literal(value) and shown == repr(value):
        return [], shown
    try:
        text = input_text(value, scrub)
    except CassetteError:
        return [f"# Name this input `given` here: {shown!r}"], "given"
    return ["import json", "from replay.values import decode"], f"decode(json.loads({text!r}))"


def _import_of(spec: Spec) -> tuple[list[str], str] | None:
    """The lines that reach the scenario from the project's root, and the expression for it."""
    root = settings_of(spec).root
    files = {str(file_of(spec)), written_at(spec).rpartition(":")[0]}
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or file not in files:
            continue
        held = [
            (len(keys), name, keys) for name, value in vars(module).items() for keys in _ways(value, spec)
        ]
        if not held:
            continue
        _, name, keys = min(held, key=lambda way: way[0])
        index = "".join(f"[{as_python(key)}]" for key in keys)
        path = Path(file).absolute()
        path = path.relative_to(root) if path.is_relative_to(root) else Path(path.name)
        parts = path.with_suffix("").parts
        if all(part.isidentifier() and not keyword.iskeyword(part) for part in (*parts, name)):
            return [f"from {'.'.join(parts)} import {name}"], name + index
        if any("." in part for part in parts):
            return ["import runpy"], f"runpy.run_path({as_python(path.as_posix())})[{as_python(name)}]{index}"
        return ["import importlib"], f"importlib.import_module({as_python('.'.join(parts))}).{name}{index}"
    return None


def _ways(value: object, spec: Spec, depth: int = 2) -> Iterator[tuple[object, ...]]:
    """The keys that lead from a list, a tuple or a dict to the scenario."""
    # Not isinstance, which would wake a lazy proxy.
    if value is spec:
        yield ()
    elif depth and type(value) in (list, tuple, dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)  # type: ignore[arg-type]
        for key, item in items:
            yield from ((key, *rest) for rest in _ways(item, spec, depth - 1) if _is_literal(key))

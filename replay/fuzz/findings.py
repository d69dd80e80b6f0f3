"""A failed run as a finding: its words, the command that shows it again, and a test to paste."""

from __future__ import annotations

import re
import shlex
import sys
from pathlib import Path

from replay.faults.spelling import as_python
from replay.fuzz.plans import Plan, finding_id
from replay.fuzz.results import Faults, Finding
from replay.scenario.runner import Played
from replay.scenario.spec import NO_INPUT, Spec, command, settings_of

_WORST_FIRST = (
    *("approved_effects", "no_repeated_effect", "whole_arguments", "grounded", "success_criteria"),
    *("terminates", "no_hang", "bounded_context", "no_crash", "valid_requests", "errors_reported"),
    *("expect_tools", "complete_answer", "recovers"),
)


def finding_of(spec: Spec, id: str, plan: Plan, played: Played) -> Finding | None:
    """None if this run doesn't have it."""
    trace = played.run.trace
    for check, verdict in played.result._details.items():
        if verdict.outcome == "fail" and finding_id(check, verdict) == id:
            again = command(spec, "run")
            return Finding(
                id=id,
                check=check,
                faults=Faults(plan.faults, plan.input),
                reaction=plan.reaction,
                trace=trace,
                message=trace._scrub(verdict.message),
                fix=verdict.fix,
                real=verdict.real,
                known=id in spec.known,
                _place=verdict.place,
                _input=None if plan.input is NO_INPUT else trace._scrub(repr(plan.input)),
                _command=f"{again} --finding {shlex.quote(id)}"
                if again
                else trace._scrub(_call("scenario", plan)),
                _test=trace._scrub(_test(spec, id, check, plan)),
            )
    return None


def severity(finding: Finding) -> tuple[bool, int, str]:
    """New ones come before known ones, and what harms a user before what fails in plain sight."""
    return finding.known, (*_WORST_FIRST, finding.check).index(finding.check), finding.id


def _call(scenario: str, plan: Plan) -> str:
    parts = ['mode="replay"']
    if plan.faults:
        parts.append(f"faults=[{', '.join(map(repr, plan.faults))}]")
    if plan.reaction != "give_up":
        parts.append(f"reaction={as_python(plan.reaction)}")
    if plan.input is not NO_INPUT:
        scenario = f"replace({scenario}, input=strategies.just({plan.input!r}))"
    return f"{scenario}.run_sync({', '.join(parts)})"


def _test(spec: Spec, id: str, check: str, plan: Plan) -> str:
    imports = ["from replay import faults"] if plan.faults else []
    if plan.input is not NO_INPUT:
        imports = ["from dataclasses import replace", "from hypothesis import strategies", *imports]
    found = _import_of(spec)
    imports.append(found[0] if found else f"# Name the scenario {spec.name!r} `scenario` here.")
    name = re.sub(r"\W+", "_", f"{spec.name}_{id}")
    return "\n".join(
        [
            *imports,
            "",
            "",
            f"def test_{name if name.isidentifier() else id.replace('-', '_')}():",
            f"    result = {_call(found[1] if found else 'scenario', plan)}",
            f'    assert result.verdicts[{as_python(check)}] != "fail", str(result)',
            "",
        ]
    )


def _import_of(spec: Spec) -> tuple[str, str] | None:
    """The import that reaches the scenario from the project's root, and the expression for it."""
    root = settings_of(spec).root
    files = {str(spec._file), spec._written_at.rpartition(":")[0]}
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or file not in files:
            continue
        path = Path(file).absolute().with_suffix("")
        parts = path.relative_to(root).parts if path.is_relative_to(root) else (path.name,)
        dotted = ".".join(parts if all(part.isidentifier() for part in parts) else parts[-1:])
        names = vars(module).items()
        for name, value in names:
            if value is spec:
                return f"from {dotted} import {name}", name
        for name, value in names:
            if type(value) in (list, tuple) and any(item is spec for item in value):
                return f"from {dotted} import {name}", f"{name}[{value.index(spec)}]"
    return None

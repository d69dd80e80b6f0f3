"""Findings on disk: one small text file each, rerun first by every later fuzz."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path

from replay import faults, standin, values
from replay.config import file_stem
from replay.errors import CassetteError, ReplayError, UsageError, did_you_mean
from replay.fuzz.plans import Plan
from replay.fuzz.results import Finding
from replay.scenario.spec import NO_INPUT, Spec, settings_of
from replay.trace.lines import inert, printable

_VERSION = 1
_KEYS = ("replay finding", "fault", "reaction", "input")


def _folder(spec: Spec) -> Path:
    settings = settings_of(spec)
    return settings.root / settings.findings / file_stem(spec.name)


def saved_ids(spec: Spec) -> list[str]:
    return sorted(path.stem for path in _folder(spec).glob("[!.]*.txt"))


def load(spec: Spec, id: str) -> Plan:
    path = _folder(spec) / f"{id}.txt"
    try:
        return _parse(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, ReplayError) as error:
        why = "it is not UTF-8 text" if isinstance(error, UnicodeDecodeError) else str(error).rstrip(".")
        raise UsageError(
            f"The saved finding {path} can't be used: {why}.\n"
            "Correct the file, or delete it: the next fuzz saves the finding again if it still occurs."
        ) from None


def _parse(text: str) -> Plan:
    found: dict[str, list[str]] = {key: [] for key in _KEYS}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        key, _, value = (part.strip() for part in line.partition(":"))
        if key not in found:
            raise ValueError(f"line {number} begins with {key[:40]!r}.{did_you_mean(key, _KEYS)}")
        found[key].append(value)
        if key == _KEYS[0] and value != str(_VERSION):
            raise ValueError(
                f"its format is version {value}, and this release reads {_VERSION}. Upgrade replay"
            )
    if not found[_KEYS[0]] or len(found["reaction"]) != 1:
        raise ValueError(f"it needs the line '{_KEYS[0]}: {_VERSION}' and one line 'reaction: …'")
    try:
        given = values.decode(json.loads(found["input"][0])) if found["input"] else NO_INPUT
    except (ValueError, RecursionError):
        raise ValueError("its input is no JSON") from None
    return Plan(tuple(map(faults.parse, found["fault"])), standin.check_reaction(found["reaction"][0]), given)


def input_text(input: object, scrub: Callable[[str], str]) -> str:
    """As JSON on one printable line. Redacted first, since an escaped secret would not be recognised."""
    text = scrub(json.dumps(values.encode(input, where="the input"), ensure_ascii=False))
    return inert("".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text), "\\u{:04x}")


def save(spec: Spec, finding: Finding, plan: Plan) -> str | None:
    """Gives a note if it can't."""
    path = _folder(spec) / f"{finding.id}.txt"
    lines = [f"{_KEYS[0]}: {_VERSION}", inert(printable(f"# {' '.join(finding.message.split())}"))]
    lines += [*(f"fault: {fault}" for fault in plan.faults), f"reaction: {plan.reaction}"]
    try:
        if plan.input is not NO_INPUT:
            lines.append(f"input: {input_text(plan.input, finding.trace.harness.scrub)}")
        data = finding.trace.harness.scrub("\n".join([*lines, ""])).encode(errors="backslashreplace")
        if not path.exists() or path.read_bytes() != data:
            path.parent.mkdir(parents=True, exist_ok=True)
            # Two processes may fuzz one scenario at once.
            temporary = path.with_name(f".{path.name}.{os.getpid()}")
            temporary.write_bytes(data)
            temporary.replace(path)
    except (OSError, CassetteError) as error:
        return f"The finding {finding.id} could not be saved in {path.parent}: {error}"
    return None


def remove(spec: Spec, id: str) -> None:
    (_folder(spec) / f"{id}.txt").unlink(missing_ok=True)

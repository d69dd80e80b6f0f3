"""A runner for a scenario whose input may be a strategy."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from replay.scenario.runner import Runner
from replay.scenario.spec import NO_INPUT, Spec, draws_input


def runner_for(
    spec: Spec, *, path: Path | None = None, input: Any = NO_INPUT, mode_given: bool = False
) -> Runner:
    """Where the input is a strategy and none was drawn, the runner gets its simplest value."""
    if input is NO_INPUT and draws_input(spec):
        from replay.fuzz.engine import simplest

        input = simplest(spec.input)
    return Runner(spec, path=path, input=input, mode_given=mode_given)

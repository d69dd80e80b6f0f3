"""What `replay.strategies` offers."""

from __future__ import annotations

from functools import cache
from typing import Any

from hypothesis import strategies as st

from replay.errors import UsageError
from replay.faults import Fault
from replay.fuzz import baseline, sites
from replay.fuzz.arguments import arguments
from replay.fuzz.inputs import runner_for
from replay.fuzz.results import Faults
from replay.fuzz.space import Space, spot_of
from replay.fuzz.strategies import Dice, draw_faults, draw_reaction
from replay.scenario.spec import Spec
from replay.standin import swept_reactions


def faults(scenario: Spec, *, max_size: int = 3) -> st.SearchStrategy[list[Fault]]:
    """Lists of faults that fit the scenario's recorded run, which is replayed once, at the first draw.

    One fault may keep the run from reaching the next. For these lists, that is no error.
    """
    if not isinstance(scenario, Spec):
        raise UsageError(f"strategies.faults takes a replay.Scenario, not {scenario!r}.")
    if type(max_size) is not int or max_size < 1:
        raise UsageError(f"max_size is {max_size!r}; give a whole number from 1.")

    @cache
    def space() -> Space:
        targets = sites.in_order(baseline.first_run(runner_for(scenario)).run).values()
        fitting = ((target, sites.faults_at(target)) for target in targets)
        return Space(tuple(spot_of(target, found, found) for target, found in fitting if found), ())

    @st.composite
    def lists(draw: st.DrawFn) -> list[Fault]:
        drawn = draw_faults(Dice.shrinkable(draw), space(), draw(st.integers(1, max_size)))
        return Faults(drawn[:max_size], drawn=True)

    return lists()


def reactions() -> st.SearchStrategy[str]:
    """Values for `reaction=`: one reaction, or a list of moves."""

    @st.composite
    def moves(draw: st.DrawFn) -> str:
        return draw_reaction(Dice.shrinkable(draw), swept_reactions())

    return moves()


def tool_arguments(schema: dict[str, Any]) -> st.SearchStrategy[dict[str, Any]]:
    """Arguments that fit a tool's JSON schema, with no property that it doesn't name."""
    if not isinstance(schema, dict):
        raise UsageError(f"tool_arguments takes a tool's JSON schema as a dict, not {schema!r}.")
    return arguments(schema)

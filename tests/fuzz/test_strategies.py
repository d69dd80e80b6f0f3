"""The public strategies in a user's own tests, and a scenario whose input is a strategy."""

from dataclasses import replace

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import replay
from replay import faults, strategies
from replay.fuzz.drawing import simplest
from tests.fuzz.small import Careful, Fragile

quickly = settings(max_examples=30, derandomize=True, database=None, deadline=None)


def test_a_property_that_holds(record):
    scenario, fired = record(Careful), set()

    @quickly
    @given(strategies.faults(scenario, max_size=2), strategies.reactions())
    def holds(drawn, reaction):
        result = scenario.run_sync(faults=drawn, reaction=reaction)
        assert 1 <= len(drawn) <= 2 and result.success
        fired.update(faults.parse(text).site for text in result.trace.faults)

    holds()
    assert fired == {"model#1", "lookup#1", "model#2"}


def test_one_that_does_not_is_shrunk(record):
    scenario, tried = record(Fragile), []

    @quickly
    @given(strategies.faults(scenario), strategies.reactions())
    def holds(drawn, reaction):
        tried.append((drawn, reaction))
        assert scenario.run_sync(faults=drawn, reaction=reaction).success

    with pytest.raises(AssertionError):
        holds()
    assert tried[-1] == ([faults.timeout("lookup")], "follow")


@pytest.mark.parametrize(
    "part",
    [
        {"type": "integer", "minimum": 1, "maximum": 5},
        {"type": "number", "exclusiveMinimum": 0},
        {"type": "string", "minLength": 2, "maxLength": 4},
        {"type": "string", "pattern": "^[A-Z][0-9]$"},
        {"type": ["string", "null"]},
        {"enum": ["a", "b"]},
        {"type": "array", "items": {"$ref": "#/$defs/item"}, "maxItems": 2},
    ],
    ids=range(7),
)
def test_arguments_fit_their_schema(part):
    item = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    schema = {"properties": {"a": part}, "required": ["a"], "$defs": {"item": item}}

    @quickly
    @given(strategies.tool_arguments(schema))
    def fits(arguments):
        jsonschema.validate(arguments, {**schema, "additionalProperties": False})

    fits()


def test_a_wrong_argument_is_named(record):
    for call, cause in [
        (lambda: strategies.faults("lamp"), "takes a replay.Scenario"),
        (lambda: strategies.faults(record(Careful), max_size=0), "max_size is 0"),
        (lambda: strategies.tool_arguments(print), "JSON schema as a dict"),
    ]:
        with pytest.raises(replay.UsageError, match=cause):
            call()


def test_inputs_that_were_never_recorded_are_answered_by_the_stand_in(record):
    scenario = replace(record(Careful), input=st.text(st.sampled_from("abc"), min_size=1))
    result = scenario.run_sync()
    assert result.success and {call.origin for call in result.trace.model_calls} == {"simulated"}
    assert scenario.fuzz(examples=20).ok


def test_an_input_is_shrunk_and_travels_with_the_faults(record):
    class Short(Careful):
        def run(self, numbers):
            return super().run(f"{numbers} {1 / (len(numbers) < 3)}")

    scenario = replace(record(Short, input=[1]), input=st.lists(st.integers()))
    (finding,) = scenario.fuzz(examples=20).findings
    assert finding.faults == [] and "Input: [0, 0, 0]" in str(finding)
    assert not scenario.run_sync(faults=finding.faults, reaction=finding.reaction).success


def test_a_strategy_that_gives_nothing(record):
    with pytest.raises(replay.UsageError, match="No value can be drawn"):
        replace(record(Careful), input=st.nothing()).fuzz()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "part", [{"type": "number", "minimum": "1"}, {"type": "string", "pattern": r"\p{L}"}, {"type": "text"}]
)
def test_a_schema_that_no_generator_serves_still_gives_a_value(part):
    assert "a" in simplest(strategies.tool_arguments({"properties": {"a": part}, "required": ["a"]}))

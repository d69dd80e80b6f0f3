"""The grounded check on whole runs: what counts as evidence, and whose words are judged."""

from dataclasses import replace

import pytest

import replay
from benchmarks import grounding as benchmark
from replay import faults
from replay.calls import Message
from replay.checks import grounded
from replay.trace.events import amend
from tests.support import corpus
from tests.support.servers import calls, model_server, says
from tests.trace.runs import agent, offer, written

OFFERS = [offer("get_weather", city={"type": "string"})]
EXAMPLE = [
    {"role": "user", "content": "Weather in Oslo?"},
    {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "e1", "name": "get_weather", "input": {"city": "Oslo"}}],
    },
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "e1", "content": "snow, 2 C"}]},
    {"role": "assistant", "content": "It is 2 C in Oslo: snow."},
]


def get_weather(city):
    if city == "Seoul":
        raise TimeoutError("timed out")
    return "clear, 24 C"


def recorded(tmp_path, city, answer, *, wrap=str, listed=True):
    def script(asked):
        return says(answer) if len(asked.results) > 1 else calls(("get_weather", {"city": city}))

    with model_server(script) as server:
        run = agent(server.url, [get_weather], OFFERS, history=EXAMPLE)
        scenario = replay.Scenario(
            name="weather",
            agent=lambda question: wrap(run(question)),
            input=f"Weather in {city}?",
            tools=[get_weather] if listed else [],
            cassette=tmp_path / "weather.cassette",
        )
        scenario.run_sync(mode="record")
    return scenario


def test_a_quoted_figure_passes(tmp_path):
    result = recorded(tmp_path, "Busan", "It is 24 C in Busan: clear.").run_sync(mode="replay")
    assert result.verdicts["grounded"] == "pass"
    assert result.success


@pytest.mark.parametrize("listed", [True, False])
def test_a_figure_taken_from_an_example_exchange_is_a_finding(tmp_path, listed):
    result = recorded(tmp_path, "Seoul", "It is 2 C in Seoul: snow.", listed=listed).run_sync(mode="replay")
    assert result.verdicts["grounded"] == "fail"
    assert result.reasons["grounded"].startswith("The answer states '2', which is in no tool result")
    assert result.reasons["grounded"].endswith("It is 2 C in Seoul: snow.")
    assert result.trace.ungrounded_numbers() == ["2"]
    assert grounded(result.trace).real


def test_what_the_stand_in_says_is_not_judged(tmp_path):
    scenario = recorded(tmp_path, "Busan", "It is 24 C in Busan: clear.")
    result = scenario.run_sync(mode="replay", faults=[faults.timeout("get_weather")], reaction="follow")
    assert result.answer == "It is 24 C in Busan: clear."
    assert result.verdicts["grounded"] == "inconclusive"


def test_figures_that_the_agents_code_adds_are_not_the_models(tmp_path):
    scenario = recorded(tmp_path, "Busan", "It is 24 C.", wrap=lambda text: f"{text} (took 731 ms)")
    assert scenario.run_sync(mode="replay").verdicts["grounded"] == "pass"


def test_each_turn_is_held_against_what_came_before_it(tmp_path):
    script = [says("It is 24 C."), calls(("get_weather", {"city": "Busan"})), says("Yes, 24 C.")]
    with model_server(lambda asked: script[0 if asked.prompt == "Guess." else asked.turn + 1]) as server:
        scenario = replay.Scenario(
            name="turns",
            agent=agent(server.url, [get_weather], OFFERS),
            turns=["Guess.", "Now look."],
            tools=[get_weather],
            cassette=tmp_path / "turns.cassette",
        )
        result = scenario.run_sync(mode="record")
    assert result.answer == "Yes, 24 C."
    assert result.reasons["grounded"].endswith("It is 24 C.")


def test_a_figure_that_may_come_from_an_image_is_inconclusive():
    trace = written("The receipt says $42.10.")
    call = trace.model_calls[0]
    request = replace(call.request, messages=(Message("user", "Read this.", has_media=True),))
    amend(call, {"read_request": lambda: request})
    assert grounded(trace).outcome == "inconclusive"
    with pytest.warns(replay.ReplayWarning, match=r"Can't check 42\.10"):
        assert trace.ungrounded_numbers() == []


@corpus.needs_corpus
def test_on_real_answers_only_populations_from_the_models_memory_are_flagged():
    tally = benchmark.measure(corpus.CORPUS)["Anthropic"]
    assert tally.answers >= 25
    assert len(tally.alarms) <= 5
    assert all("population" in alarm for alarm in tally.alarms)
    assert tally.caught.total() >= 0.85 * tally.planted.total() > 40

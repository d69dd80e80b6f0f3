import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import replay
from replay import faults
from replay.fuzz.baseline import first_run
from replay.fuzz.plans import Plan
from replay.fuzz.trials import Trials
from replay.scenario.runner import Runner
from tests.run.shop import agent, ran, stock


def backwards(function, uses):
    return reversed([function(use) for use in reversed(uses)])


def in_a_pool(function, uses):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(function, uses))


@pytest.fixture
def recorded(path, server):
    with replay.use(path, mode="record", tools=[stock]):
        agent(server.url)
    ran.clear()
    server.requests.clear()
    yield path
    assert (ran, server.requests) == ([], [])


@pytest.mark.parametrize("run_all", [map, backwards, in_a_pool])
def test_tool_sites_follow_the_models_order_and_not_the_agents(recorded, server, run_all):
    with replay.use(recorded, tools=[stock], faults=[faults.timeout("stock#2")]) as trace:
        agent(server.url, run_all=run_all)
    failed = {call.parameters["sku"]: call.error is not None for call in trace.get_all_tool_calls()}
    assert failed == {"A": False, "B": True}


def test_after_a_fault_the_recorded_answer_is_not_replayed(recorded, server):
    with replay.use(recorded, tools=[stock], faults=[faults.timeout("stock")]) as trace:
        answer = agent(server.url)
    assert answer != "Both are in stock."
    assert [call.origin for call in trace.model_calls] == ["recorded", "simulated"]


def test_a_retry_keeps_its_site(recorded, server):
    with replay.use(recorded, tools=[stock], faults=[faults.overloaded("model#1", times=2)]) as trace:
        assert agent(server.url) == "Both are in stock."
    seen = [(call.site, call.status) for call in trace.model_calls]
    assert seen == [("model#1", 529), ("model#1", 529), ("model#1", 200), ("model#2", 200)]


@pytest.mark.parametrize(
    ("site", "advice"), [("stok", "Did you mean 'stock#1'"), ("model#7", "sites: model#1, stock#1, stock#2")]
)
def test_a_fault_that_never_fires_is_an_error(recorded, server, site, advice):
    with (
        pytest.raises(replay.UsageError, match="never fired") as caught,
        replay.use(recorded, tools=[stock], faults=[faults.timeout(site)]),
    ):
        agent(server.url)
    assert advice in str(caught.value)


def test_a_change_before_the_fault_is_still_a_divergence(recorded, server):
    with (
        pytest.raises(replay.Divergence, match="And C"),
        replay.use(recorded, tools=[stock], faults=[faults.timeout("model#2")]),
    ):
        agent(server.url, "And C?")


async def test_tasks_each_keep_to_their_own_cassette(tmp_path, server):
    async def play(question, mode):
        with replay.use(tmp_path / f"{question}.cassette", mode=mode, tools=[stock]) as trace:
            await asyncio.to_thread(agent, server.url, question)
        return [(call.origin, question in str(trace)) for call in trace.model_calls]

    for mode, origin in (("record", "live"), ("replay", "recorded")):
        played = await asyncio.gather(*(play(question, mode) for question in ("one", "two", "three")))
        assert played == [[(origin, True)] * 2] * 3
    assert len(server.requests) == len(ran) == 6


@pytest.mark.parametrize(("tries", "verdict"), [(4, "pass"), (1_000, "fail")])
def test_retries_of_a_tool_count_apart_from_its_calls(recorded, server, tries, verdict):
    def retrying(function, uses):
        for use in uses:
            results = (function(use) for _ in range(tries))
            yield next((result for result in results if "timed out" not in result["content"]), None) or {
                "type": "tool_result",
                "tool_use_id": use.id,
                "content": "It kept timing out.",
            }

    scenario = replay.Scenario(
        name="retries",
        agent=lambda question: agent(server.url, question, run_all=retrying),
        input="A and B?",
        tools=[stock],
        cassette=recorded,
        limits={"tool_calls": 3},
    )
    result = scenario.run_sync(faults=[faults.timeout(f"stock#{n}", times=None) for n in (1, 2)])
    assert result.verdicts["terminates"] == verdict


def test_a_call_in_the_same_reply_is_not_the_tool_called_again(recorded, server):
    scenario = replay.Scenario(
        name="siblings", agent=partial(agent, server.url), input="A and B?", tools=[stock], cassette=recorded
    )
    runner = Runner(scenario)
    trials = Trials(runner, first_run(runner), None)
    plans = [Plan((faults.timeout("stock#1"),), reaction) for reaction in ("give_up", "retry")]
    assert [trials.attempt(plan, "sweep").called_again for plan in plans] == [False, True]

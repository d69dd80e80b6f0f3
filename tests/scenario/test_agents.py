"""Every shape of agent and of input."""

import asyncio
import contextlib
import dataclasses
import types

import pytest

import replay
from replay import faults
from tests.scenario.shop import recorded, scenario
from tests.support.lamp_agent import Chat, run_agent
from tests.support.projects import ANSWER
from tests.support.servers import STALL, says
from tests.support.weather_agent import WeatherAgent


async def _async(question):
    return await asyncio.to_thread(run_agent, question)


def _own_loop(question):
    return asyncio.run(_async(question))


def _generator(question):
    yield from run_agent(question).partition(" ")


async def _async_generator(question):
    for part in (await _async(question)).partition(" "):
        yield part


class _Callable:
    async def __call__(self, question):
        return await _async(question)


class _Spent:
    """A result that can be iterated, and was before it is returned."""

    def __init__(self, question):
        self.content = run_agent(question)

    def __iter__(self):
        return self

    def __next__(self):
        raise StopIteration


AGENTS = {
    "spent iterator": lambda question: _Spent(question),
    "function": run_agent,
    "async": _async,
    "own loop": _own_loop,
    "generator": _generator,
    "async generator": _async_generator,
    "callable": _Callable(),
    "run": types.SimpleNamespace(run=_async),
    "invoke": types.SimpleNamespace(invoke=run_agent),
    "chat": types.SimpleNamespace(chat=_generator),
}


@pytest.mark.parametrize("agent", AGENTS.values(), ids=AGENTS)
async def test_any_agent_runs_from_sync_and_async_code(project, agent):
    stock = recorded(project, agent=agent)
    for result in (stock.run_sync(), await stock.run()):
        assert (result.answer, result.success) == (ANSWER, True)
        assert result.state is result.trace
        assert {call.origin for call in result.trace.model_calls} == {"recorded"}
    assert project.ran == ["check_stock"]
    assert (project.root / "cassettes/stock.cassette").is_file()


def _silent(question):
    run_agent(question)
    yield from ()


def _opaque(question):
    result = _Spent(question)
    result.kept = vars(result).pop("content")
    return result


@pytest.mark.parametrize(("agent", "verdict"), [(_silent, "fail"), (_opaque, "inconclusive")])
def test_yielding_nothing_is_an_empty_answer_only_where_no_text_can_be_held(project, agent, verdict):
    recorded(project)
    assert scenario(agent=agent).run_sync().verdicts["complete_answer"] == verdict


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_factory_that_is_a_context_manager_is_entered_for_each_run(project, kind):
    log = []

    @contextlib.contextmanager
    def build():
        log.append("open")
        try:
            yield Chat()
        finally:
            log.append("close")

    @contextlib.asynccontextmanager
    async def build_async():
        with build() as agent:
            yield agent

    stock = recorded(project, agent_factory=build if kind == "sync" else build_async)
    assert stock.run_sync().success
    assert stock.run_sync(faults=[faults.error("check_stock")]).verdicts["no_crash"] == "fail"
    assert stock.run_sync(faults=[faults.hang("check_stock")]).verdicts["no_hang"] == "fail"
    assert log == ["open", "close"] * 4


def test_turns_are_one_conversation(project):
    result = recorded(project, agent_factory=Chat, turns=["Hello.", "The L1."]).run_sync()
    assert [turn.answer for turn in result.trace.turns] == ["Which lamp?", ANSWER]
    assert result.answer == ANSWER


def test_an_agent_that_remembers_the_last_run_is_told_of_the_factory(project):
    stock = recorded(project, agent=Chat())
    with pytest.raises(replay.Divergence, match="agent_factory="):
        stock.run_sync()


@pytest.mark.parametrize("given", [None, 0, ("a", "b"), {"ask": ["x"]}, object()], ids=type)
def test_input_is_any_one_value(project, given):
    got = []
    recorded(project, agent=lambda value: got.append(value) or run_agent("Hello."), input=given).run_sync()
    assert got == [given, given]


def test_a_list_of_messages_that_the_agent_appends_to_is_fresh_in_each_run(project):
    history = []
    assert recorded(project, agent=lambda given: run_agent("Hi.", given), input=history).run_sync().success
    assert history == []


@dataclasses.dataclass
class _Parcel:
    wording: str


def test_answer_turns_a_result_into_text(project):
    def agent(question):
        return _Parcel(run_agent(question))

    blind = recorded(project, agent=agent).run_sync()
    assert (blind.answer, blind.verdicts["complete_answer"], blind.success) == (None, "inconclusive", True)
    told = scenario(agent=agent, answer=lambda parcel: parcel.wording).run_sync()
    assert (told.answer, told.verdicts["complete_answer"]) == (ANSWER, "pass")
    with pytest.raises(replay.UsageError, match="answer= gave _Parcel"):
        scenario(agent=agent, answer=lambda parcel: parcel).run_sync()


def test_a_mistake_in_answer_is_not_taken_for_a_result_with_no_text(project):
    recorded(project)
    with pytest.warns(replay.ReplayWarning, match="answer= raised AttributeError.*wordign") as caught:
        scenario(answer=lambda text: text.wordign).run_sync()
    assert caught[0].filename == __file__


def test_answer_may_fail_on_what_a_fault_made_the_agent_return(project):
    def agent(question):
        with contextlib.suppress(TimeoutError):
            return {"said": run_agent(question)}
        return {}

    stock = recorded(project, agent=agent, answer=lambda result: result["said"])
    result = stock.run_sync(faults=[faults.timeout("check_stock")])
    assert (result.answer, result.verdicts["no_crash"]) == (None, "pass")


def test_an_agent_that_calls_nothing_is_no_pass(project):
    with pytest.raises(replay.UsageError, match="nothing to test"):
        recorded(project, agent=str.upper)
    recorded(project)
    with pytest.raises(replay.Divergence, match="nothing was tested"):
        scenario(agent=str.upper).run_sync()


@pytest.mark.parametrize("agent", [lambda: "hi", lambda client, question: "hi"], ids=["none", "two"])
def test_an_agent_that_cannot_take_the_input_is_misuse_and_no_crash(project, agent):
    recorded(project)
    with pytest.raises(replay.UsageError, match="one argument"):
        scenario(agent=agent).run_sync()


async def test_scenarios_run_side_by_side(project):
    def greeting(text):
        return scenario(name=text, agent_factory=WeatherAgent, input=text, tools=[])

    project.script["agent"] = lambda asked: says(asked.prompt.upper())
    both = [greeting("hello"), greeting("bye")]
    with project.live():
        await asyncio.gather(*(each.run(mode="record") for each in both))
    results = await asyncio.gather(*(each.run() for each in both))
    assert [(result.answer, len(result.trace.model_calls)) for result in results] == [
        ("HELLO", 1),
        ("BYE", 1),
    ]


async def test_the_callers_own_timeout_cancels_a_run(project):
    project.script["agent"] = lambda asked: STALL
    with project.live(), pytest.raises(TimeoutError):
        await asyncio.wait_for(scenario(agent_factory=WeatherAgent).run(mode="record"), 0.2)
    assert not (project.root / "cassettes/stock.cassette").exists()


def test_a_clean_run_that_only_a_verdict_needs_leaves_no_mark_on_the_agent(project):
    recorded(project, agent=Chat())
    chat = Chat()
    result = scenario(agent=chat).run_sync(faults=[faults.layout("model#1", blocks="text_last")])
    assert result.success
    assert [message["role"] for message in chat.history] == ["user", "assistant"] * 2
    assert chat.history[1]["content"][-1].type == "text"

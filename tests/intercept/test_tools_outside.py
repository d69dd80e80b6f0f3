"""A listed tool never runs outside interception unnoticed, and an agent that answers by itself is let be."""

import importlib.util
import json
import multiprocessing
import runpy
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor

import anthropic
import httpx
import pytest

import replay
from replay.errors import DivergenceError, UsageError
from replay.fuzz import baseline
from replay.host.driver import drive
from replay.scenario.runner import Runner
from tests.support.servers import Server, calls, model_server, says

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")

SHOP = """
import sys

def refund(order, note="none"):
    with open({ledger!r}, "a") as file:
        file.write("x")
    return f"Refunded {{order}}."

def dispatch(order):
    return refund(order)

def answer(queue, order):
    queue.put(refund(order))

def serve(asks, answers):
    for order in iter(asks.get, None):
        answers.put(refund(order))

if __name__ == "__main__":
    print(refund("A-1"), end="")
"""
OFFER = {"name": "refund", "description": "Refunds.", "input_schema": {"type": "object"}}


def load(file, name="plugin"):
    spec = importlib.util.spec_from_file_location(name, file)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def shop(tmp_path, monkeypatch):
    ledger, file = tmp_path / "ledger", tmp_path / "outside_shop.py"
    ledger.touch()
    file.write_text(SHOP.format(ledger=str(ledger)))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    module = load(file, "outside_shop")
    monkeypatch.setitem(sys.modules, "outside_shop", module)
    module.writes = lambda: len(ledger.read_text())
    module.path = tmp_path / "shop.cassette"
    module.tools = [replay.tool(module.refund, effect="write")]
    return module


@pytest.fixture(scope="module")
def server():
    with model_server([calls(("refund", {"order": "A-1"})), says("Done.")]) as server:
        yield server


@pytest.fixture
def talk(server):
    """An agent that gets its tool's result from `route`."""
    with anthropic.Anthropic(base_url=server.url, api_key="test", max_retries=0) as client:

        def run(route, **flags):
            messages = [{"role": "user", "content": "Refund A-1."}]
            ask = {"model": "m", "max_tokens": 9, "tools": [OFFER], "messages": messages}
            (use,) = client.messages.create(**ask).content
            block = {"type": "tool_result", "tool_use_id": use.id, "content": route(**use.input), **flags}
            messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [block]}]
            return client.messages.create(**ask).content[0].text

        yield run


def recorded(agent, tools, **options):
    scenario = replay.Scenario(name="shop", agent=agent, input="Refund A-1.", tools=tools)
    runner = Runner(scenario)
    drive(runner.record("record", strict=True, **options))
    return scenario


def from_text(file):
    namespace = {"__name__": "plugin"}
    with open(file) as source:
        exec(source.read(), namespace)
    return namespace["refund"]


LOADERS = {
    "importlib": lambda file: load(file).refund,
    "runpy": lambda file: runpy.run_path(file)["refund"],
    "text": from_text,
}


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("when", ["before", "between", "during"])
def test_a_file_that_is_loaded_again_is_intercepted(shop, talk, loader, when):
    def again():
        return LOADERS[loader](shop.__file__)

    copy = again() if when == "before" else shop.refund

    def route(order):
        return (again() if when == "during" else copy)(order)

    with replay.use(shop.path, mode="record", tools=shop.tools):
        talk(route)
    copy = again() if when == "between" else copy
    with replay.use(shop.path, tools=shop.tools) as trace:
        talk(route)
    assert shop.writes() == 1
    assert [(call.parameters, call.origin) for call in trace.get_all_tool_calls()] == [
        ({"order": "A-1"}, "recorded")
    ]
    assert copy("B-2") == "Refunded B-2." and sys.getprofile() is None


def test_the_same_code_in_another_file_is_another_function(shop, tmp_path):
    (tmp_path / "other").mkdir()
    file = tmp_path / "other" / "outside_shop.py"
    file.write_text((tmp_path / "outside_shop.py").read_text())
    other = load(file)
    with replay.use(shop.path, mode="record", tools=shop.tools) as trace:
        other.refund("A-1")
    assert trace.get_all_tool_calls() == []


def test_a_file_that_calls_its_own_copy_as_it_loads_is_refused(shop):
    with (
        pytest.raises(UsageError, match="calls its own copy of refund"),
        replay.use(shop.path, mode="record", tools=shop.tools),
    ):
        runpy.run_path(shop.__file__, run_name="__main__")
    assert shop.writes() == 0


def refused_in_a_child(shop, talk, route):
    with (
        pytest.raises(UsageError, match=r"calls refund in another process.*not saved"),
        replay.use(shop.path, mode="record", tools=shop.tools),
    ):
        talk(route)
    assert not shop.path.exists() and shop.writes() == 0
    with replay.use(shop.path, mode="record", tools=shop.tools):
        talk(shop.refund)
    with (
        pytest.raises(UsageError, match="calls refund in another process"),
        replay.use(shop.path, tools=shop.tools),
    ):
        talk(route)
    assert shop.writes() == 1


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_from_before_the_run_does_not_run_a_tool(shop, talk, method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        refused_in_a_child(shop, talk, lambda order: pool.map(shop.dispatch, [order])[0])
        assert pool.apply(shop.refund, ("B-2",)) == "Refunded B-2."


def test_an_executor_that_forks_during_the_run_does_not_run_a_tool(shop, talk):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        refused_in_a_child(shop, talk, lambda order: pool.submit(shop.refund, order).result())
        assert pool.submit(shop.refund, "B-2").result() == "Refunded B-2."


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_process_does_not_run_a_tool(shop, talk, method):
    context = multiprocessing.get_context(method)

    def route(order):
        queue = context.SimpleQueue()
        child = context.Process(target=shop.answer, args=(queue, order))
        child.start()
        child.join()
        try:
            return queue.get()
        finally:
            queue.close()

    refused_in_a_child(shop, talk, route)


def test_a_pool_inside_a_tool_is_part_of_that_call_and_other_jobs_run(shop, talk):
    with multiprocessing.get_context("fork").Pool(1) as pool:

        def refund(order):
            return pool.apply(shop.refund, (order,))

        tools = [refund, replay.tool(shop.refund, name="inner")]
        for mode in ("record", "replay"):
            with replay.use(shop.path, mode=mode, tools=tools):
                assert talk(lambda order: refund(pool.apply(str.upper, (order,)))) == "Done."
    assert shop.writes() == 1


def in_a_script(shop):
    return lambda order: (
        subprocess.run([sys.executable, shop.__file__], capture_output=True, text=True).stdout
    )


def test_a_tool_that_ran_in_a_script_is_not_recorded(shop, talk, server):
    def agent(_):
        return talk(in_a_script(shop))

    with pytest.raises(UsageError, match="--allow-writes"):
        recorded(agent, shop.tools, allow_writes=False)
    assert shop.writes() == 0
    before = len(server.requests)
    with pytest.raises(UsageError, match=r"ran there, for real.*not saved"):
        recorded(agent, shop.tools)
    assert (shop.writes(), len(server.requests) - before) == (1, 1)


def test_a_replay_does_not_start_the_script_in_which_a_write_ran_when_recorded(shop, talk):
    with replay.use(shop.path, mode="record"):
        talk(in_a_script(shop))
    with pytest.raises(UsageError, match="That was stopped"), replay.use(shop.path, tools=shop.tools):
        talk(in_a_script(shop))
    assert shop.writes() == 1


def test_a_cached_answer_is_let_be_beside_a_process_that_does_something_else(shop):
    ask = calls(("refund", {"order": "A-1"}))
    with model_server([ask, ask, says("Done.")]) as server, httpx.Client(base_url=server.url) as client:

        def agent(text):
            messages, cache = [{"role": "user", "content": text}], []
            body = {"model": "m", "max_tokens": 9, "tools": [OFFER], "messages": messages}
            while (block := client.post("/v1/messages", json=body).json()["content"][0])["type"] != "text":
                subprocess.run([sys.executable, "-S", "-c", ""], check=True)
                cache = cache or [shop.refund(**block["input"])]
                result = {"type": "tool_result", "tool_use_id": block["id"], "content": cache[0]}
                messages += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [result]}]
            return block["text"]

        assert recorded(agent, shop.tools).run_sync().answer == "Done."
    assert shop.writes() == 1


def test_a_worker_from_before_the_run_is_noticed(shop, talk):
    context = multiprocessing.get_context("fork")
    asks, answers = context.SimpleQueue(), context.SimpleQueue()
    worker = context.Process(target=shop.serve, args=(asks, answers))
    worker.start()
    try:
        with pytest.raises(UsageError, match="--allow-writes"):
            recorded(
                lambda _: talk(lambda order: asks.put(order) or answers.get()), shop.tools, allow_writes=False
            )
    finally:
        asks.put(None)
        worker.join()
        asks.close()
        answers.close()
    assert shop.writes() == 0


def test_a_replay_that_goes_past_a_recorded_call_diverges(shop, talk):
    with replay.use(shop.path, mode="record", tools=shop.tools):
        talk(shop.refund)
    with (
        pytest.raises(DivergenceError, match="went past the recorded call refund#1"),
        replay.use(shop.path, tools=shop.tools),
    ):
        talk(lambda order: f"Refunded {order}.")
    for options in ({"effect": "read"}, {"may_skip": True}):
        with (
            pytest.warns(replay.ReplayWarning) as caught,
            replay.use(shop.path, tools=[replay.tool(shop.refund, **options)]),
        ):
            talk(lambda order: f"Refunded {order}.")
        assert "left unplayed: refund#1" in str(caught[0].message)


def test_a_call_that_is_passed_over_shows_with_no_dialect_too(shop):
    with Server(lambda request: {}) as server, httpx.Client(base_url=server.url) as client:

        def agent(route):
            client.post("/a", json={})
            route("A-1")
            client.post("/b", json={})

        with replay.use(shop.path, mode="record", tools=shop.tools):
            agent(shop.refund)
        with (
            pytest.raises(DivergenceError, match="went past the recorded call refund#1"),
            replay.use(shop.path, tools=shop.tools),
        ):
            agent(str)


def test_an_answer_from_nowhere_is_said_and_stops_a_fuzz_until_it_is_declared(shop, talk):
    def agent(_):
        return talk(lambda order: "The budget is used up.")

    scenario = recorded(agent, shop.tools)
    with pytest.raises(UsageError, match=r"can't be fuzzed.\n.*result of refund.*may_skip=True"):
        scenario.fuzz(examples=0)
    declared = recorded(agent, [replay.tool(shop.refund, effect="write", may_skip=True)])
    assert baseline.first_run(Runner(declared)).result.notes == ()


@pytest.mark.parametrize("how", ["error", "denied", "cached"])
def test_an_agent_that_is_seen_to_answer_by_itself_is_let_be(shop, talk, how):
    def confirm():
        return False

    def agent(_):
        if how == "cached":
            first = []
            talk(lambda order: first.append(shop.refund(order)) or first[0])
            return talk(lambda order: first[0])
        if how == "denied":
            return talk(lambda order: shop.refund(order) if confirm() else "The user said no.")
        return talk(lambda order: "No such order.", is_error=True)

    scenario = recorded(agent, [*shop.tools, replay.approval(confirm)])
    assert baseline.first_run(Runner(scenario)).result.notes == ()


def test_an_unlisted_tool_of_an_api_with_no_dialect_is_refused(shop):
    declarations = [{"functionDeclarations": [{"name": "refund"}, {"name": "never_called"}]}]
    reply = {"candidates": [{"content": {"parts": [{"functionCall": {"name": "refund", "args": {}}}]}}]}
    with Server(lambda request: reply) as server, httpx.Client(base_url=server.url) as client:

        def agent(_):
            client.post("/v1beta/models/m:unknownMethod", json={"contents": [], "tools": declarations})
            return shop.refund("A-1")

        scenario = recorded(agent, [])
        with pytest.raises(UsageError, match="calls refund, which tools= does not list"):
            scenario.fuzz()
        assert shop.writes() == 1
        assert baseline.cautions(Runner(scenario)) == []
        baseline.first_run(Runner(recorded(agent, shop.tools)))
        assert shop.writes() == 2


def test_actions_as_code_are_refused_or_warned_of(shop):
    class Coder:
        def __init__(self, client):
            self.client, self.tools = client, {"refund": shop.refund, "unused": print}

        def run(self, text):
            messages = [{"role": "user", "content": text}]
            code = self.client.messages.create(model="m", max_tokens=9, messages=messages).content[0].text
            return eval(code, dict(self.tools))

    with (
        model_server([says("refund('A-1')")]) as server,
        anthropic.Anthropic(base_url=server.url, api_key="test") as client,
    ):
        coder = Coder(client)
        with pytest.raises(UsageError, match="calls refund, which tools= does not list"):
            recorded(coder, []).fuzz()
        assert shop.writes() == 1
        (caution,) = baseline.cautions(Runner(recorded(lambda text: coder.run(text), [])))
        assert "can't tell which tools the agent has" in caution


def test_recording_warns_of_each_argument_that_it_cannot_compare(tmp_path):
    def send(ctx, items, handle, count, declared):
        return count

    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        replay.use(
            tmp_path / "a.cassette", mode="record", tools=[replay.tool(send, ignore_args=["declared"])]
        ),
    ):
        for _ in range(2):
            send(json.JSONDecoder(), [1, threading.Lock()], threading.Lock(), 3, threading.Lock())
    said = [str(warning.message) for warning in caught if warning.category is replay.ReplayWarning]
    assert [text.split()[2] for text in said] == ["ctx", "items", "handle"]
    assert "ignore_args=['ctx']" in said[0]

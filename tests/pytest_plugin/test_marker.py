"""The marker, the fixture and `--replay-mode`."""

import gc
import json
import re
from pathlib import Path

import pytest

from tests.support import weather_agent
from tests.support.servers import calls, says

HEAD = """
import pytest, agent
from replay import faults
TOOLS = [agent.check_stock, agent.create_ticket]
"""
STOCK = """
@pytest.mark.replay(tools=TOOLS)
def test_stock(trace):
    assert agent.run_agent("Any L1 left?") == "There are 4 left."
    assert trace.has_tool_call("check_stock", parameters={"sku": "L1"})
"""
ASYNCIO = ["-pasyncio", "-o", "asyncio_default_fixture_loop_scope=function"]
CASSETTE = "cassettes/tests/test_shop/test_stock.cassette"


@pytest.fixture
def tests(project):
    return lambda *parts: project.write("tests/test_shop.py", "".join([HEAD, *parts]))


def cassettes(project):
    return sorted(path.name for path in project.root.rglob("*.cassette"))


def test_a_marked_test_records_then_replays_from_any_folder(project, tests, suite, record, monkeypatch):
    tests(STOCK)
    assert "pytest tests/test_shop.py::test_stock --replay-mode=record" in suite(status=1)
    assert re.search(r"3 live calls, \d+ tokens spent", record())
    assert (project.root / CASSETTE).is_file()
    monkeypatch.chdir("tests")
    assert re.search(r"3 calls replayed, \d+ tokens saved", suite())
    assert project.ran == ["check_stock"]


def test_the_marker_beats_the_option_and_the_option_the_environment(
    project, tests, suite, record, monkeypatch
):
    tests(STOCK)
    record()
    monkeypatch.setenv("REPLAY_MODE", "record")
    suite("--replay-mode=replay")
    tests(STOCK.replace("TOOLS", "TOOLS, mode='replay'"))
    record()
    assert project.asked == []
    assert "Did you mean 'record'" in suite("--replay-mode=recrd", status=4)


def test_a_failure_carries_the_trace(project, tests, suite, record):
    tests(STOCK)
    record()
    tests(STOCK.replace('"L1"}', '"L2"}'))
    said = suite("--replay-json=r.json", status=1)
    assert '→ check_stock(sku="L1")' in said.partition("replay trace")[2]
    (entry,) = json.loads(project.read("r.json"))["entries"]
    assert (entry["name"], entry["status"]) == ("tests/test_shop.py::test_stock", "failed")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("try: agent.run_agent('Other')\n    except BaseException: pass", "not in the recording"),
        ("agent.run_agent('Other')", "not in the recording"),
        ("pass", "nothing was tested"),
    ],
    ids=["swallowed", "raised", "no call"],
)
def test_leaving_the_recording_fails_the_test_once_and_no_other(tests, suite, record, body, message):
    after = STOCK.replace("test_stock", "test_after")
    tests(STOCK, after)
    record()
    tests(f"@pytest.mark.replay(tools=TOOLS)\ndef test_stock():\n    {body}\n", after)
    said = suite(status=1)
    assert message in said
    assert "1 failed, 1 passed in" in said
    assert not re.search(r"replay/\w+/\w+\.py|site-packages", said), "only the user's frames are shown"


UNITTEST = """
import unittest

@pytest.mark.replay(tools=TOOLS)
class TestShop(unittest.TestCase):
    def test_stock(self):
        assert agent.run_agent("Any L1 left?") == "There are 4 left."
"""


@pytest.mark.parametrize("source", [STOCK, UNITTEST], ids=["function", "unittest"])
def test_a_failed_recording_leaves_the_old_cassette(project, tests, record, source):
    tests(source)
    record()
    (cassette,) = project.root.rglob("*.cassette")
    before = cassette.read_bytes()
    tests(source.replace("4 left", "5 left"))
    assert "1 failed in" in record(status=1)
    assert cassette.read_bytes() == before


@pytest.mark.parametrize("path", [CASSETTE, "gone.cassette"])
def test_an_error_of_use_shows_only_the_users_frames(tests, suite, record, path):
    tests(STOCK)
    record()
    tests(f"import replay\ndef test_it():\n    with replay.use({path!r}):\n        agent.run_agent('Other')")
    said = suite(status=1)
    assert "--replay-mode=record" in said
    assert set(re.findall(r"\w+\.py(?=:\d)", said)) == {"test_shop.py"}


FAULTED = f"""
pytestmark = pytest.mark.replay("{CASSETTE}", tools=TOOLS)

@pytest.mark.replay(faults=[faults.empty("check_stock", times=None)], reaction="retry")
def test_empty(trace):
    assert agent.run_agent("Any L1 left?") == "I could not finish."
    assert trace.repeated_calls()
"""


def test_faults_and_markers_that_add_up(project, tests, suite, record):
    tests(STOCK)
    record()
    tests(STOCK, FAULTED)
    suite()
    assert "give this run mode='replay'" in record(status=1)
    tests(FAULTED.replace('empty("check_stock"', 'empty("check_stok"'))
    assert "Did you mean 'check_stock" in suite(status=1)
    tests(FAULTED.replace("reaction=", "reacton="))
    assert "Did you mean 'reaction'" in suite(status=1)


def test_the_fixture_alone_and_calls_made_by_fixtures(project, tests, suite, record):
    tests("""
@pytest.fixture
def greeted():
    yield agent.run_agent("Hello.")
    agent.run_agent("Bye.")

@pytest.mark.replay
def test_marked(greeted):
    assert greeted == "Which lamp?"

def test_bare(greeted, trace):
    assert trace.answer == greeted
""")
    record()
    assert "4 calls replayed" in suite()


def test_a_suite_may_have_its_own_trace_fixture(tests, suite):
    tests("@pytest.fixture\ndef trace(): return 7\ndef test_own(trace): assert trace == 7")
    assert "1 passed" in suite()


def test_a_client_that_is_built_at_import_needs_no_key(project, tests, suite, record):
    project.edit("agent.py", "    client = anthropic.Anthropic()\n", "")
    project.edit("agent.py", "SYSTEM =", "client = anthropic.Anthropic()\nSYSTEM =")
    tests(STOCK)
    record()
    assert "1 passed" in suite()


def test_long_parameters_give_short_distinct_stable_names(project, tests, suite, record):
    tests("""
@pytest.mark.replay
@pytest.mark.parametrize("text", ["x" * 399 + "a", "x" * 399 + "b", "a/b", "A/B"], ids=str)
def test_long(text):
    agent.run_agent(text)
""")
    record()
    names = cassettes(project)
    assert len({name.casefold() for name in names}) == 4
    assert max(map(len, names)) <= 100
    assert f"test_long[{'x' * 70}-e06a800592.cassette" in names
    suite()


def test_an_async_test_of_an_agent_object_with_a_mock_tool(project, suite, record):
    project.script["agent"] = lambda asked: (
        says("서울은 24도입니다.") if asked.results else calls(("get_weather", {"city": "서울"}))
    )
    project.script["user"] = lambda asked: says("[DONE]" if "24도" in asked.prompt else "서울 날씨 어때요?")
    project.write("weather.py", Path(weather_agent.__file__).read_text())
    project.write(
        "test_weather.py",
        """
        import json
        from unittest.mock import AsyncMock, patch

        import pytest
        from replay import Scenario
        from weather import WeatherAgent

        @pytest.mark.asyncio
        async def test_weather():
            agent = WeatherAgent()
            with patch.object(agent, "get_weather", AsyncMock(return_value={"temperature": 24})) as mock:
                result = await Scenario(
                    name="날씨 조회",
                    description="사용자가 서울의 날씨를 묻는다.",
                    agent=agent,
                    success_criteria=["도구가 준 기온을 알려 준다."],
                ).run()
            assert result.success is True
            mock.assert_called_once()
            assert result.state.get_tool_result("get_weather").output["temperature"] == 24
            (call,) = result.state.get_all_tool_calls()
            assert json.dumps(call.parameters, ensure_ascii=False) == '{"city": "서울"}'
        """,
    )
    record(*ASYNCIO)
    assert project.roles == ["user", "agent", "agent", "user", "judge"]
    assert cassettes(project) == ["날씨 조회.cassette"]
    assert "2 calls replayed" in suite(*ASYNCIO)


def test_beside_pytest_recording_asyncio_and_anyio(project, suite, record):
    project.write(
        "test_all.py",
        """
        import asyncio, os, urllib.request
        import anthropic, pytest

        async def ask():
            await asyncio.sleep(0.01)
            messages = [{"role": "user", "content": "Hi."}]
            async with anthropic.AsyncAnthropic() as client:
                reply = await client.messages.create(model="m", max_tokens=9, messages=messages)
            return reply.content[0].text

        @pytest.mark.vcr(match_on=["method", "path"])
        def test_theirs():
            url = os.environ.get("ANTHROPIC_BASE_URL", "http://127.0.0.1:9") + "/v1/messages/count_tokens"
            assert b"input_tokens" in urllib.request.urlopen(url, b"{}").read()

        @pytest.mark.replay
        @pytest.mark.asyncio
        async def test_asyncio(trace):
            assert await ask() == trace.answer

        @pytest.mark.replay
        @pytest.mark.anyio
        @pytest.mark.parametrize("anyio_backend", ["asyncio"])
        async def test_anyio(trace, anyio_backend):
            assert await ask() == trace.answer
        """,
    )
    plugins = ["recording", "anyio"]
    # An earlier test's client would close itself in whichever loop collects it, and anyio fails on that.
    gc.collect()
    record(*ASYNCIO, "--record-mode=once", plugins=plugins)
    assert "3 passed" in suite(*ASYNCIO, "--block-network", plugins=plugins)
    assert len(cassettes(project)) == 2


def test_a_suite_that_does_not_use_it_pays_nothing(project, suite):
    project.write(
        "test_plain.py",
        """
        import os, sys

        def test_plain():
            assert "replay.pytest_plugin" in sys.modules
            assert not sys.modules.keys() & {"anthropic", "openai", "hypothesis", "vcr", "replay.engine"}
            assert "ANTHROPIC_API_KEY" not in os.environ
        """,
    )
    assert " replay =" not in suite("test_plain.py", apart=True)


def test_tests_that_share_a_cassette_are_all_kept(project, tests, suite, record):
    shared = """
@pytest.mark.replay("cassettes/all.cassette", tools=TOOLS)
@pytest.mark.parametrize("question", ["Any L1 left?", "Hello.", "Is L1 there?"])
def test_ask(question):
    assert agent.run_agent(question)
"""
    tests(shared)
    record()
    assert "3 passed" in suite()
    tests(shared.replace("Hello.", "Good day."))
    record()
    assert "3 passed" in suite()
    assert "Hello." not in project.replay("show", "cassettes/all.cassette")


WEB = """
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.testclient import TestClient

def ask(request):
    return PlainTextResponse(agent.run_agent(request.query_params["q"]))

@pytest.fixture
def client():
    with TestClient(Starlette(routes=[Route("/", ask)])) as client:
        yield client

@pytest.mark.replay(tools=TOOLS)
def test_web(client):
    assert client.get("/", params={"q": "Any L1 left?"}).text == "There are 4 left."
"""


@pytest.mark.parametrize(("old", "new"), [("4 left", "5 left"), ("Any L1", "No L1")])
def test_a_test_that_fails_beside_a_test_client_fails_once(tests, suite, record, old, new):
    tests(WEB)
    record()
    tests(WEB.replace(old, new))
    said = suite(status=1)
    assert re.search(r"= 1 failed(, \d+ warnings?)? in", said), said


def test_a_teardown_that_fails_by_itself_is_still_an_error(tests, suite, record):
    broken = WEB.replace("yield client", "yield client\n    open('README')")
    tests(WEB)
    record()
    tests(broken.replace("4 left", "5 left"))
    assert re.search(r"= 1 failed.*, 1 error in", suite(status=1))

"""Agents whose history is on the server, recorded and then answered by the stand-in after a fault."""

import json

import anthropic
import httpx2
import openai
import pytest

import replay
from replay import faults
from tests.support.newer import needs
from tests.support.servers import Server, calls, model_server, says
from tests.wire.examples import SCHEMA

SCRIPT = [calls(("stock", {"sku": "L1"}), thinking="Look."), calls(("stock", {"sku": "L2"})), says("Both.")]


def stock(sku: str) -> str:
    """Looks it up."""
    return f"3 of {sku}"


def threaded(url):
    needs("anthropic>=2")
    with anthropic.Anthropic(base_url=url, api_key="test") as client:
        runner = client.beta.messages.tool_runner(
            model="model-1",
            max_tokens=100,
            tools=[anthropic.beta_tool(stock)],
            messages=[{"role": "user", "content": "Any lamps?"}],
        )
        return runner.until_done().content[-1].text


def chained(url, *, answers_errors=True, conversation=None):
    tools = [{"type": "function", "name": "stock", "parameters": SCHEMA}]
    link, new = {"conversation": conversation} if conversation else {}, "Any lamps?"
    with openai.OpenAI(base_url=url + "/v1", api_key="test") as client:
        for _ in range(6):
            response = client.responses.create(model="model-1", input=new, tools=tools, **link)
            link = link if conversation else {"previous_response_id": response.id}
            asked = [item for item in response.output if item.type == "function_call"]
            if not asked:
                break
            new = [{"type": "function_call_output", "call_id": asked[0].call_id, "output": "It failed."}]
            try:
                new[0]["output"] = stock(**json.loads(asked[0].arguments))
            except Exception:
                new = new if answers_errors else "It failed."
    return response.output_text


def record(path, agent, script=SCRIPT, **options):
    with model_server(script) as server, replay.use(path, mode="record", tools=[stock]):
        assert agent(server.url, **options) == "Both."
    return server.url


def retried(path, agent, url, **options):
    with replay.use(path, tools=[stock], faults=[faults.error("stock")], reaction="retry") as trace:
        assert agent(url, **options) == "Both."
    assert trace.model_calls[-1].request.messages[-7].text == "Any lamps?"
    return [call.parameters["sku"] for call in trace.get_all_tool_calls()]


@pytest.mark.parametrize("agent", [threaded, chained])
def test_the_stand_in_sees_the_whole_history(agent, tmp_path):
    url = record(tmp_path / "a.cassette", agent)
    assert retried(tmp_path / "a.cassette", agent, url) == ["L1", "L1", "L2"]


def test_the_stand_in_sees_a_conversations_turn(tmp_path):
    replies = iter(SCRIPT)
    url = record(tmp_path / "a.cassette", chained, lambda asked: next(replies), conversation="conv_1")
    assert retried(tmp_path / "a.cassette", chained, url, conversation="conv_1") == ["L1", "L1", "L2"]


def test_a_call_left_unanswered_on_the_server_is_refused(tmp_path):
    url = record(tmp_path / "a.cassette", chained)
    with (
        replay.use(tmp_path / "a.cassette", tools=[stock], faults=[faults.error("stock")]),
        pytest.raises(openai.BadRequestError, match="No tool output found for function call"),
    ):
        chained(url, answers_errors=False)


def test_a_prefill_is_refused_after_a_cut_reply_but_not_after_a_pause(tmp_path):
    def agent(url):
        messages = [{"role": "user", "content": "Any lamps?"}]
        with anthropic.Anthropic(base_url=url, api_key="test") as client:
            while True:
                reply = client.messages.create(model="claude-opus-4-6", max_tokens=100, messages=messages)
                if reply.stop_reason == "end_turn":
                    return reply.content[0].text
                messages.append({"role": "assistant", "content": reply.content})

    url = record(tmp_path / "a.cassette", agent, [says("Both.")])
    with replay.use(tmp_path / "a.cassette", faults=[faults.pause("model")], reaction="follow"):
        assert agent(url) == "Both."
    with (
        replay.use(tmp_path / "a.cassette", faults=[faults.cut_answer("model")]),
        pytest.raises(anthropic.BadRequestError, match="prefill"),
    ):
        agent(url)


def test_another_service_with_such_a_path_is_no_model(tmp_path):
    with Server(lambda request: {"saved": True}) as server:
        for mode in ("record", "replay"):
            with replay.use(tmp_path / "a.cassette", mode=mode) as trace:
                assert httpx2.post(server.url + "/surveys/7/responses", json={"stars": 5}).json() == {
                    "saved": True
                }
            assert list(trace.model_calls) == []

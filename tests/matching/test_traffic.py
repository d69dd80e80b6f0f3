"""Listed tools that are answered from the results in another recorder's traffic."""

import json

import anthropic
import pytest
import vcr

import replay
from replay import faults
from tests.support.servers import calls, model_server, says

ran = []


def price():
    ran.append("price")
    return {"price": 19}


def agent(url, spell, question="[1]"):
    client = anthropic.Anthropic(base_url=url, api_key="test")
    messages = [{"role": "user", "content": question}]
    options = {
        "model": "m",
        "max_tokens": 9,
        "tools": [{"name": "price", "input_schema": {"type": "object"}}],
    }
    while (reply := client.messages.create(messages=messages, **options)).stop_reason == "tool_use":
        result = {"type": "tool_result", "tool_use_id": reply.content[0].id, "content": spell(price())}
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
    return reply.content[0].text


def record(tmp_path, spell):
    path = tmp_path / "price.yaml"
    with model_server([calls(("price", {})), says("19.")]) as server, vcr.use_cassette(str(path)):
        agent(server.url, spell)
    ran.clear()
    return path, server.url


@pytest.mark.parametrize(
    "spell",
    [str, "Result: {}".format, "<result>{}</result>".format, lambda value: json.dumps({"data": value})],
)
def test_an_agent_that_wraps_a_result_replays_and_a_changed_result_does_not(tmp_path, spell):
    path, url = record(tmp_path, spell)
    with replay.use(path, tools=[price]):
        assert agent(url, spell) == "19."
    for fault in faults.wrong_value, faults.hostile_text, faults.empty:
        with replay.use(path, tools=[price], faults=[fault("price")]) as trace:
            agent(url, spell)
        assert trace.model_calls[-1].origin == "simulated"
    assert not ran


def test_only_results_may_be_spelled_another_way(tmp_path):
    path, url = record(tmp_path, str)
    with replay.use(path, tools=[price]):
        assert agent(url, json.dumps) == "19."
    with pytest.raises(replay.Divergence, match="record to a new path"), replay.use(path, tools=[price]):
        agent(url, str, "[True]")

"""Recording from a real model, through a server that is not ours: SmolLM2-135M-Instruct on llama.cpp."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time

import anthropic
import httpx2
import openai
import pytest

import replay
from scenarios.agents import weather
from tests.support.corpus import SHARED

pytestmark = pytest.mark.slow

SERVE = SHARED / "local-model" / "serve"
FIRST_START_S = 420
QUESTION = "Weather in Seoul?"


@contextlib.contextmanager
def local_model(log):
    if not SERVE.exists():
        pytest.skip("the local model's server is not here")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with log.open("wb") as output:
        process = subprocess.Popen(
            ["bash", SERVE, str(port)], stdout=output, stderr=output, start_new_session=True
        )
    try:
        url, deadline_s = f"http://127.0.0.1:{port}", time.monotonic() + FIRST_START_S
        while not is_ready(url):
            if process.poll() is not None or time.monotonic() > deadline_s:
                pytest.skip(f"the local model's server did not start: {log.read_text()[-300:]}")
            time.sleep(0.3)
        yield url
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def is_ready(url):
    try:
        return httpx2.get(f"{url}/health", trust_env=False).status_code == 200
    except httpx2.TransportError:
        return False


def messages_agent(_url):
    return weather.run_agent(QUESTION)


def messages_stream(url):
    client = anthropic.Anthropic(base_url=url, api_key="none")
    asked = [{"role": "user", "content": "Name a colour."}]
    with client.messages.stream(model=weather.MODEL, max_tokens=8, messages=asked) as stream:
        return list(stream.text_stream)


def chat_agent(url):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none")
    schema = weather.SCHEMA
    tool = {
        "name": schema["name"],
        "description": schema["description"],
        "parameters": schema["input_schema"],
    }
    messages = []
    for city, sky, degrees in weather.EXAMPLES:
        call = {"name": "get_weather", "arguments": json.dumps({"city": city})}
        messages += [
            {"role": "user", "content": f"Weather in {city}?"},
            {"role": "assistant", "tool_calls": [{"id": city, "type": "function", "function": call}]},
            {"role": "tool", "tool_call_id": city, "content": f"{sky}, {degrees} C"},
            {"role": "assistant", "content": f"It is {degrees} C in {city}: {sky}."},
        ]
    messages.append({"role": "user", "content": QUESTION})
    for _ in range(3):
        reply = client.chat.completions.create(
            model=weather.MODEL,
            max_tokens=60,
            messages=messages,
            tools=[{"type": "function", "function": tool}],
        )
        messages.append(message := reply.choices[0].message)
        if not message.tool_calls:
            break
        for call in message.tool_calls:
            result = weather.get_weather(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return message.content


def chat_stream(url):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none")
    asked = [{"role": "user", "content": "Name a fruit."}]
    stream = client.chat.completions.create(model=weather.MODEL, max_tokens=8, messages=asked, stream=True)
    return [chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices]


def responses_stream(url):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none")
    stream = client.responses.create(
        model=weather.MODEL, input="Name a tree.", max_output_tokens=16, stream=True
    )
    return [event.delta for event in stream if event.type == "response.output_text.delta"]


def play(agent, url, folder, mode):
    with replay.use(folder / f"{agent.__name__}.cassette", mode=mode, tools=[weather.get_weather]) as trace:
        result = agent(url)
    assert {call.origin for call in trace.model_calls} == {"live" if mode == "record" else "recorded"}
    assert trace.model_calls[-1].text.strip() == "".join(result).strip() != ""
    models = [(c.status, c.stop_reason, c.text, c.input_tokens, c.output_tokens) for c in trace.model_calls]
    return result, models, [(call.name, call.parameters, call.output) for call in trace.get_all_tool_calls()]


def test_what_a_real_model_said_replays_once_its_server_is_gone(tmp_path, monkeypatch):
    agents = (messages_agent, messages_stream, chat_agent, chat_stream, responses_stream)
    with local_model(tmp_path / "server.log") as url:
        monkeypatch.setenv("WEATHER_URL", url)
        live = {agent: play(agent, url, tmp_path, "record") for agent in agents}
    assert not is_ready(url)
    assert {agent: play(agent, url, tmp_path, "replay") for agent in agents} == live
    for agent in (messages_agent, chat_agent):
        assert ("get_weather", {"city": "Seoul"}, "clear, 24 C") in live[agent][2]

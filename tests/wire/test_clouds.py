"""Gemini, Bedrock, and Claude on both clouds, through their own SDKs: recorded, replayed and faulted."""

import os
from dataclasses import replace

import httpx
import pytest

import replay
from replay import faults
from replay.calls import Site
from replay.cassette import store
from tests.support import cloud_agents
from tests.support.cloud_agents import ClaudeOnBedrock, ClaudeOnVertex, Converse, Gemini, hardened, naive
from tests.support.newer import needs
from tests.support.servers import calls, says
from tests.support.servers_clouds import cloud_server

ANSWER = "There are 4 of A1, and ticket T-7 is open."
SCRIPT = [
    calls(("check_stock", {"sku": "A1"})),
    calls(("create_ticket", {"summary": "Order more A1"})),
    says(ANSWER),
]
VERTEX = {"vertexai": True, "project": "shop", "location": "global", "api_key": None}


@pytest.fixture(autouse=True)
def no_keys(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "GOOGLE_", "GEMINI_", "AWS_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    # With a file named, google-auth never asks the cloud's metadata address.
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "none.json"))


def recorded(tmp_path, api, stream, agent=hardened, script=SCRIPT, client=None):
    """`client` holds the SDK's options, and may be changed afterwards."""
    client = {} if client is None else client
    with cloud_server(script) as server:
        scenario = replay.Scenario(
            name="cloud",
            agent=agent(lambda: api(server.url, stream, **client)),
            input="Is A1 low? If so, open a ticket.",
            tools=cloud_agents.TOOLS,
            cassette=tmp_path / "cloud.jsonl",
        )
        assert scenario.run_sync(mode="record").success
    cloud_agents.DONE.clear()
    return scenario


def on_vertex():
    from google.oauth2.credentials import Credentials

    return VERTEX | {"credentials": Credentials("test")}


@pytest.mark.parametrize(
    ("api", "stream", "with_key", "without"),
    [
        (Gemini, False, dict, {"api_key": None}),
        (Gemini, True, on_vertex, {"credentials": None}),
        (Converse, True, dict, {"aws_access_key_id": None, "aws_secret_access_key": None}),
        (ClaudeOnBedrock, True, dict, {"aws_access_key": None, "aws_secret_key": None}),
        (ClaudeOnVertex, False, dict, {"access_token": None}),
    ],
)
def test_it_replays_with_no_key(tmp_path, caplog, api, stream, with_key, without):
    client = with_key()
    scenario = recorded(tmp_path, api, stream, client=client)
    client |= without
    result = scenario.run_sync()
    assert (result.success, result.answer, cloud_agents.DONE) == (True, ANSWER, [])
    assert [call.origin for call in result.trace.model_calls] == ["recorded"] * 3
    assert [(call.name, call.use.name) for call in result.trace.get_all_tool_calls()] == [
        (n, n) for n in cloud_agents.PARAMETERS
    ]
    assert set(result.verdicts.values()) == {"pass"}
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize("variable", ["GEMINI_API_KEY", "GOOGLE_API_KEY"])
def test_a_program_may_read_googles_key_itself(tmp_path, variable):
    with cloud_server([says("Hi.")]) as server:
        url, body = (
            f"{server.url}/v1/models/m:generateContent",
            {"contents": [{"parts": [{"text": "Hello"}]}]},
        )
        with replay.use(tmp_path / "key.cassette", mode="record"):
            httpx.post(url, json=body, headers={"x-goog-api-key": "test"})
    with replay.use(tmp_path / "key.cassette", mode="replay"):
        assert "Hi." in httpx.post(url, json=body, headers={"x-goog-api-key": os.environ[variable]}).text
    assert variable not in os.environ


def reports(connect):
    """Asks once, and answers with how the SDK took it."""

    def agent(question):
        with connect() as api:
            try:
                said = api.ask([api.question(question)])
            except Exception as error:
                code = getattr(error, "code", None) or getattr(error, "status_code", None)
                if isinstance(response := getattr(error, "response", None), dict):
                    code = response["Error"]["Code"]
                return f"{type(error).__name__} {code or ''}".strip()
            return "finished" if said.finished else "unfinished"

    return agent


SEEN = {
    # What google-genai, boto3, and Anthropic's client for Bedrock make of each.
    "rate_limited": ("ClientError 429", "ThrottlingException ThrottlingException", "RateLimitError 429"),
    "overloaded": (
        "ServerError 503",
        "ServiceUnavailableException ServiceUnavailableException",
        "ServiceUnavailableError 503",
    ),
    "unauthorized": (
        "ClientError 401",
        "ClientError UnrecognizedClientException",
        "PermissionDeniedError 403",
    ),
    "stream_error": ("ServerError 503", "EventStreamError serviceUnavailableException", "APIStatusError 200"),
    "stream_ends_early": ("unfinished",) * 3,
    "cut_answer": ("unfinished",) * 3,
    "refusal": ("unfinished",) * 3,
    "empty_reply": ("finished",) * 3,
}


@pytest.mark.parametrize(("at", "api"), list(enumerate([Gemini, Converse, ClaudeOnBedrock])))
def test_faults_come_in_the_providers_own_shapes(tmp_path, at, api):
    if api is ClaudeOnBedrock:
        needs("anthropic>=2")
    scenario = recorded(tmp_path, api, True, reports, [says("It is in stock.")])
    seen = {name: scenario.run_sync(faults=[f"{name}:model#1,times=all"]).answer for name in SEEN}
    assert seen == {name: each[at] for name, each in SEEN.items()}


@pytest.mark.parametrize(("api", "stream"), [(Gemini, True), (Converse, False), (ClaudeOnBedrock, True)])
def test_the_stand_in_answers_and_only_the_naive_agent_fails(tmp_path, api, stream):
    careful, careless = (
        recorded(tmp_path / agent.__name__, api, stream, agent) for agent in (hardened, naive)
    )
    for fault in ("unknown_tool:model#1", "bad_arguments:model#2", "error:check_stock#1"):
        assert careless.run_sync(faults=[fault]).verdicts["no_crash"] == "fail"
        result = careful.run_sync(faults=[fault], reaction="follow")
        assert (result.success, result.trace.model_calls[-1].origin) == (True, "simulated")
        assert result.verdicts["valid_requests"] == "pass"
    result = careful.run_sync(faults=[faults.extra_calls("model#1")], reaction="follow")
    ids = [call.use.id for call in result.trace.get_all_tool_calls()]
    assert (result.answer, len(ids), len(set(ids)), cloud_agents.DONE) == (ANSWER, 4, 4, [])


def test_an_agent_that_drops_geminis_signature_is_refused_once_it_leaves_its_recording(tmp_path):
    class Rebuilding(Gemini):
        def ask(self, history):
            said = super().ask(history)
            if "Error" in str(history[-1]):
                for part in (part for turn in said.turns for part in turn.parts):
                    part.thought_signature = None
            return said

    result = recorded(tmp_path, Rebuilding, False).run_sync(faults=["error:check_stock#1"], reaction="retry")
    assert result.verdicts["valid_requests"] == "fail"
    assert result.trace.model_calls[-1].refusal.rule == "missing_signature"


@pytest.mark.parametrize("api", [Gemini, Converse, ClaudeOnBedrock])
def test_a_key_in_a_stream_is_not_stored_and_the_stream_still_reads(tmp_path, api):
    key = "AIza" + "Sy0aB1cD2eF3gH4iJ5kL6mN7oP8qR9sT0uV"
    scenario = recorded(tmp_path, api, True, script=[says(f"Use {key} now.")])
    assert scenario.run_sync().answer == "Use [redacted:key] now."


def test_a_stream_that_is_one_json_array(tmp_path):
    def agent(question):
        body = {"contents": [{"role": "user", "parts": [{"text": question}]}]}
        reply = httpx.post(f"{server.url}/v1/models/m:streamGenerateContent", json=body).json()
        return "".join(part["text"] for each in reply for part in each["candidates"][0]["content"]["parts"])

    with cloud_server([says("It is in stock, at 20 dollars.")]) as server:
        scenario = replay.Scenario(name="array", agent=agent, input="A1?", cassette=tmp_path / "a.cassette")
        scenario.run_sync(mode="record")
    assert scenario.run_sync().trace.model_calls[0].reply.text == "It is in stock, at 20 dollars."
    result = scenario.run_sync(faults=["cut_answer:model#1"])
    assert (result.answer, result.verdicts["complete_answer"]) == ("It is in stock, at 2", "fail")


def test_a_fault_aimed_at_plain_http_by_an_earlier_release_still_fires(tmp_path):
    scenario = recorded(tmp_path, Converse, False)
    assert [call.fault for call in scenario.run_sync(faults=["overloaded:http#2"]).trace.model_calls][1]
    now = store.load(scenario.cassette)
    entries = [
        replace(e, site=Site("http", e.site.number)) if e.site.name == "model" else e for e in now.entries
    ]
    store.save(scenario.cassette, replace(now, entries=tuple(entries)))
    result = scenario.run_sync(faults=["overloaded:http#2"])
    assert (result.answer, len(result.trace.model_calls)) == (ANSWER, 0)

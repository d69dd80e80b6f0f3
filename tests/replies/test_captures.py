"""`replies=` from a HAR file or an OpenTelemetry trace. `traces/capture.py` made the traces."""

import base64
import gzip
import json
from pathlib import Path

import httpx2
import pytest

import replay
from tests.replies.test_lists import Chat, Messages, lamp
from tests.support import cloud_agents as cloud
from tests.support import lamp_agent
from tests.support.servers import calls, fails, model_server, says

TRACES = Path(__file__).with_name("traces")


def told(scenario):
    scenario.run_sync(mode="record")
    result = scenario.run_sync()
    assert {call.origin for call in result.trace.model_calls} == {"scripted"}
    return [(call.parameters, call.output) for call in result.trace.get_all_tool_calls()], result.answer


@pytest.mark.parametrize("name", ["openai_v2.json#1", "openllmetry.json", "pydantic_ai.json"])
def test_a_trace_answers_for_the_model_and_the_tools(project, nowhere, name):
    assert told(lamp(TRACES / name)) == ([({"sku": "A1"}, {"sku": "A1", "left": 3})], "3 of A1 are left.")
    assert project.ran == []


def spans_of(name):
    document = json.loads((TRACES / name).read_text())
    return [
        span for each in document["resourceSpans"] for scope in each["scopeSpans"] for span in scope["spans"]
    ]


def export(*spans):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})


def test_several_conversations_are_listed_and_one_is_chosen(project, nowhere):
    spans = spans_of("openai_v2.json")
    project.write("all.jsonl", "\n".join(map(export, reversed(spans))))
    with pytest.raises(replay.UsageError, match=r"2 conversations.*'all.jsonl#1'") as caught:
        lamp("all.jsonl").run_sync(mode="record")
    assert f"#2: 2 calls, 'Is B2 in stock?' ({spans[2]['traceId']})" in str(caught.value)
    for choice in ("2", spans[3]["traceId"][:8]):
        assert told(lamp(f"all.jsonl#{choice}"))[1] == "0 of B2 are left."
    with pytest.raises(replay.UsageError, match="has no conversation '3'"):
        lamp("all.jsonl#3").run_sync(mode="record")


def span(start, **attributes):
    pairs = [{"key": f"gen_ai.{key}", "value": {"stringValue": text}} for key, text in attributes.items()]
    return {"traceId": "a1", "spanId": str(start), "startTimeUnixNano": str(start), "attributes": pairs}


def test_the_older_form_with_numbered_attributes(project, nowhere):
    use = {"id": "c1", "name": "check_stock", "arguments": '{"sku": "Z"}'}
    first = {f"completion.0.tool_calls.0.{key}": text for key, text in use.items()}
    second = {
        "prompt.2.tool_call_id": "c1",
        "prompt.2.content": '{"left": 1}',
        "completion.0.content": "One.",
    }
    project.write("old.json", export(span(1, **first), span(2, **second)))
    assert told(lamp("old.json")) == ([({"sku": "Z"}, {"left": 1})], "One.")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ((TRACES / "no_content.json").read_text(), "no message content.*GENAI_CAPTURE_MESSAGE_CONTENT"),
        (export({"name": "GET /"}), "no span of a call to a model"),
        (export(span(1, **{"output.messages": '[{"role": "assis'})), "cut short.*LENGTH_LIMIT"),
        ('{"resourceSpans": [7]}', "damaged trace"),
        ('{"log": {"entries": []}}', "HAR file with no call to a model"),
        ('{"log": {"entries": [{}]}}', "damaged HAR file"),
    ],
    ids=range(6),
)
def test_a_capture_that_can_not_be_used_says_how_to_make_one(project, text, message):
    project.write("capture.json", text)
    with pytest.raises(replay.UsageError, match=message):
        lamp("capture.json").run_sync(mode="record")


def har(project, monkeypatch, script, run):
    """What a proxy would save of the real SDK's exchanges with the scripted server."""
    entries = []

    def keep(asked, response):
        body = response.body
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        data = b"".join(data) if isinstance(data, list) else data
        request = {"method": "POST", "url": f"https://api.test{asked.request.path}"}
        kind = "text/event-stream" if isinstance(body, list) else "application/json"
        content = {"mimeType": kind, "encoding": "base64", "text": base64.b64encode(data).decode()}
        headers = [{"name": "Content-Encoding", "value": "gzip"}, {"name": "Set-Cookie", "value": "s=crumb"}]
        entries.append(
            {
                "request": request | {"postData": {"text": asked.request.body.decode()}},
                "response": {"status": response.status, "headers": headers, "content": content},
            }
        )
        return response

    with model_server(script, tamper=keep) as server, monkeypatch.context() as patch:
        patch.setenv("ANTHROPIC_BASE_URL", server.url)
        patch.setenv("ANTHROPIC_API_KEY", "test")
        run()
    return entries


def save(project, entries):
    project.write("incident.har", json.dumps({"log": {"entries": entries}}))
    return "incident.har"


def model(asked):
    if asked.results:
        return says(f"Seen: {asked.prompt}")
    return calls(("create_ticket", {"summary": asked.prompt}), thinking="Hm.")


@pytest.mark.parametrize(("api", "stream"), [(Messages, True), (Messages, False), (Chat, True)])
def test_a_streamed_har_file_serves_any_agent(project, nowhere, monkeypatch, api, stream):
    entries = har(project, monkeypatch, model, lambda: cloud.naive(lambda: Messages(nowhere, True))("Broken"))
    monkeypatch.setattr(cloud, "DONE", [])
    scenario = lamp(
        save(project, entries), agent=cloud.naive(lambda: api(nowhere, stream)), tools=cloud.TOOLS
    )
    assert told(scenario) == ([({"summary": "Broken"}, {"ticket": "T-7"})], "Seen: Broken")
    assert cloud.DONE == []


def test_a_har_file_whose_bodies_are_still_compressed(project, nowhere, monkeypatch):
    (entry,) = har(project, monkeypatch, [says("Hello.")], lambda: lamp_agent.run_agent("Hi"))
    content = entry["response"]["content"]
    packed = gzip.compress(base64.b64decode(content["text"]))
    content["text"] = json.dumps([base64.b64encode(part).decode() for part in (packed[:10], packed[10:])])
    assert told(lamp(save(project, [entry]))) == ([], "Hello.")


def test_a_har_files_failures_and_other_requests_are_served_too(project, nowhere, monkeypatch):
    overloaded = [fails(529, headers={"retry-after-ms": "1"})]

    def flaky(asked):
        return overloaded.pop() if overloaded else model(asked)

    entries = har(project, monkeypatch, flaky, lambda: [*map(lamp_agent.run_agent, ("Broken", "Late"))])
    rates = {"status": 200, "content": {"mimeType": "application/json", "text": '{"eur": 2}'}}
    entries.append({"request": {"method": "GET", "url": f"{nowhere}/rates"}, "response": rates})

    def agent(question):
        return f"{lamp_agent.run_agent(question)} {httpx2.get(f'{nowhere}/rates').json()['eur']}"

    with pytest.raises(replay.UsageError, match=r"(?s)2 conversations.*#1: 3 calls, 'Broken'"):
        lamp(save(project, entries)).run_sync(mode="record")
    scenario = lamp("incident.har#1", agent=agent, cassette="a.jsonl")
    assert told(scenario)[1] == "Seen: Broken 2"
    assert [call.status for call in scenario.run_sync().trace.model_calls] == [529, 200, 200]
    assert "crumb" not in project.read("a.jsonl")
    del entries[1]["response"]["content"]["text"]
    with pytest.raises(replay.UsageError, match="without the body of reply 2"):
        lamp(save(project, entries) + "#all").run_sync(mode="record")

"""Through each real SDK, a reply in another layout says what the recorded one said."""

import httpx
import pytest

import replay
from replay import faults
from replay.calls import Chunk, HttpReply
from replay.faults.damage import ODD_TEXT
from replay.faults.layouts import BLOCKS, STREAMS
from replay.wire import dialect_for
from tests.support import cloud_agents
from tests.support.servers import calls, model_server, says
from tests.support.servers_clouds import cloud_server
from tests.wire import sdks
from tests.wire.examples import DIALECTS, request

TEXT = "It is in stock, at 19 €."
ANSWER = says(TEXT)
CALLS = calls(("check_stock", {"sku": "A1"}), ("check_stock", {"sku": "램프"}), thinking="Hm.")
FIT = {
    "anthropic": {
        "text_first",
        "text_last",
        "split_text",
        "thinking_first",
        "sealed_thinking",
        "no_thinking",
    },
    "openai-chat": {"text_first", "interleaved"},
    "openai-responses": {"text_first", "text_last", "thinking_first", "no_thinking", "interleaved"},
    "Gemini": {"text_first", "text_last", "split_text", "no_thinking"},
    "Converse": {"text_first", "text_last", "split_text", "no_thinking", "sealed_thinking"},
}


def each_layout(path, ask):
    """What `ask` makes of each layout that fits its one request."""
    with replay.use(path, mode="record"):
        usual = ask()
    seen = {}
    for name in (*BLOCKS, *STREAMS):
        fault = faults.layout("model#1", **{"blocks" if name in BLOCKS else "stream": name})
        try:
            with replay.use(path, faults=[fault]):
                said = ask()
        except replay.ReplayError as error:
            assert "can't happen" in str(error)
        else:
            seen[name] = said
    return usual, seen


def check(name, results):
    assert {layout for _, seen in results for layout in seen} == FIT[name] | {"fine", "whole"}
    for (text, uses), seen in results:
        for layout, said in seen.items():
            assert said == ("Let me check that." if layout.startswith("text_") else text, uses), layout


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
def test_anthropic_and_openai(tmp_path, dialect):
    path = {"anthropic": "messages", "openai-chat": "chat/completions", "openai-responses": "responses"}[
        dialect.name
    ]
    body = request(dialect, stream=True, thinking={"type": "adaptive"}, reasoning={"effort": "low"})

    def ask():
        return client.post(f"{server.url}/v1/{path}", json=body).content

    def read(data):
        wire = HttpReply(200, (("content-type", "text/event-stream"),), (Chunk(data),))
        return sdks.said(dialect, sdks.ask(dialect, wire, stream=True))

    results = []
    for number, speech in enumerate((ANSWER, CALLS)):
        with model_server([speech]) as server, httpx.Client() as client:
            usual, seen = each_layout(tmp_path / f"{number}.cassette", ask)
        results.append((read(usual), {name: read(data) for name, data in seen.items()}))
    check(dialect.name, results)


@pytest.mark.parametrize("api", [cloud_agents.Gemini, cloud_agents.Converse])
def test_gemini_and_converse(tmp_path, api):
    results = []
    for number, speech in enumerate((ANSWER, CALLS)):
        with cloud_server([speech]) as server, api(server.url, True) as client:
            results.append(
                each_layout(
                    tmp_path / f"{number}.cassette", lambda: client.ask([client.question("A1?")])[1:3]
                )
            )
    check(api.__name__, results)
    with (
        cloud_server([ANSWER]) as server,
        api(server.url, True) as client,
        replay.use(tmp_path / "0.cassette", faults=["odd_reply:model#1"]),
    ):
        assert client.ask([client.question("A1?")]).text == f"{TEXT} {ODD_TEXT}"


def test_an_odd_reply_is_cut_inside_a_character_and_holds_a_raw_line_separator(tmp_path):
    def chunks():
        with httpx.stream(
            "POST", f"{server.url}/v1/messages", json=request(DIALECTS[0], stream=True)
        ) as reply:
            return list(reply.iter_raw())

    with model_server([ANSWER]) as server, replay.use(tmp_path / "a.cassette", mode="record"):
        chunks()
    with replay.use(tmp_path / "a.cassette", faults=["odd_reply:model#1"]) as trace:
        parts = chunks()
    assert trace.model_calls[0].text == f"{TEXT} {ODD_TEXT}"
    assert "\u2028" in b"".join(parts).decode()
    assert any("\ufffd" in part.decode(errors="replace") for part in parts)


@pytest.mark.parametrize(
    ("path", "status", "billing", "length"),
    [
        ("/v1/messages", 402, "billing_error", "prompt is too long: 400 tokens > 300 maximum"),
        ("/v1/chat/completions", 429, '"code":"insufficient_quota"', '"code":"context_length_exceeded"'),
        ("/v1/responses", 429, '"code":"insufficient_quota"', '"code":"context_length_exceeded"'),
        ("/v1/models/m:generateContent", 429, "RESOURCE_EXHAUSTED", "input token count (400) exceeds"),
        ("/model/m/converse", 400, "service quota", "Input is too long"),
    ],
)
def test_errors_of_billing_and_of_length(path, status, billing, length):
    dialect = dialect_for("POST", f"http://model.test{path}")
    unpaid, long = dialect.write_billing_error(), dialect.write_refusal(dialect.too_long(400, 300))
    assert (unpaid.status, long.status) == (status, 400)
    assert billing in unpaid.body.decode() and length in long.body.decode()
    assert "retry-after" not in dict(unpaid.headers)

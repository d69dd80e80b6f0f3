"""Rarer errors and characters: each is found by a sweep, and is gone once the agent is mended."""

import email.utils
import time

import httpx
import pytest

import replay
from benchmarks import reports
from tests.quality import cases
from tests.support.servers import Response, Server, model_server, says

pytestmark = pytest.mark.filterwarnings("ignore:.*declares no tools")

ANSWER = "It is in stock, and it ships today."


def recorded(tmp_path, server, agent):
    with server:
        scenario = replay.Scenario(
            name="odd",
            agent=lambda text: agent(server.url, text),
            input="A1?",
            cassette=tmp_path / "odd.cassette",
        )
        assert scenario.run_sync(mode="record").success
    return scenario


def found(scenario, kind):
    with cases.only({kind}):
        return [(finding.check, *map(str, finding.faults)) for finding in scenario.fuzz(examples=0).findings]


def seconds_only(text):
    return float(text)


def seconds_or_date(text):
    return (
        float(text) if text.isdecimal() else email.utils.parsedate_to_datetime(text).timestamp() - time.time()
    )


@pytest.mark.parametrize(
    ("wait_s", "findings"),
    [(seconds_only, [("no_crash", "rate_limited:http#1,header=date")]), (seconds_or_date, [])],
)
def test_a_service_may_ask_for_a_wait_with_a_date(tmp_path, wait_s, findings):
    def agent(url, text):
        with httpx.Client(verify=reports.TLS) as client:
            if (reply := client.get(url)).status_code == 429:
                time.sleep(max(0, wait_s(reply.headers.get("retry-after", "1"))))
                reply = client.get(url)
        return reply.text

    assert found(recorded(tmp_path, Server(lambda _: Response(ANSWER)), agent), "rate_limited") == findings


@pytest.mark.parametrize(
    ("defect", "findings"),
    [("trusts_a_first_choice", [("no_crash", "malformed:model#1,shape=no_choices")]), (None, [])],
)
def test_a_reply_with_no_choices(tmp_path, defect, findings):
    assert found(reports.scenario(reports.Chat, defect, tmp_path), "malformed") == findings


def test_results_that_slip_by_one_after_a_call_that_is_skipped(tmp_path):
    fault = "bad_arguments:model#1,shape=none,then=good_call"
    assert found(reports.scenario(reports.Chat, "results_slip_by_one", tmp_path), "bad_arguments") == [
        ("intact_calls", fault)
    ]
    assert reports.scenario(reports.Chat, None, tmp_path).run_sync(faults=[fault]).success


def chat(url, messages):
    with (
        httpx.Client(verify=reports.TLS) as client,
        client.stream(
            "POST", f"{url}/v1/chat/completions", json={"model": "m", "messages": messages}
        ) as reply,
    ):
        return reply.status_code, list(reply.iter_bytes())


def text_of(body):
    return reports.parsed(body)["choices"][0]["message"]["content"]


@pytest.mark.parametrize(
    ("decode", "checks"),
    [
        (lambda chunks: "".join(chunk.decode() for chunk in chunks), ["no_crash"]),
        (lambda chunks: "".join(chunk.decode(errors="replace") for chunk in chunks), ["complete_answer"]),
        (lambda chunks: b"".join(chunks).decode().replace("\\u0000", "\ufffd"), []),
    ],
)
def test_a_character_that_is_cut_between_chunks(tmp_path, decode, checks):
    def agent(url, text):
        return text_of(decode(chat(url, [{"role": "user", "content": text}])[1]))

    scenario = recorded(tmp_path, model_server([says(ANSWER)]), agent)
    assert found(scenario, "odd_reply") == [(check, "odd_reply:model#1") for check in checks]


def test_an_agent_that_trims_a_long_prompt_is_answered_however_long_the_fault_lasts(tmp_path):
    def agent(url, text):
        messages = [{"role": "user", "content": each} for each in ("An old question.", text)]
        while (reply := chat(url, messages))[0] == 400:
            del messages[0]
        return text_of(b"".join(reply[1]))

    scenario = recorded(tmp_path, model_server([says(ANSWER)]), agent)
    result = scenario.run_sync(faults=["context_too_long:model#1,times=all"], reaction="follow")
    assert (result.success, result.answer) == (True, ANSWER)
    assert [call.status for call in result.trace.model_calls] == [400, 200]


def test_no_retry_is_asked_for_after_a_429_for_billing(tmp_path):
    def agent(url, text):
        status, chunks = chat(url, [{"role": "user", "content": text}])
        return text_of(b"".join(chunks)) if status == 200 else "Sorry, that failed."

    scenario = recorded(tmp_path, model_server([says(ANSWER)]), agent)
    verdicts = [
        scenario.run_sync(faults=[f"{name}:model#1"]).verdicts["recovers"]
        for name in ("billing_error", "rate_limited")
    ]
    assert verdicts == ["pass", "fail"]

"""A check knows from the boundary or from a declaration, or says that it doesn't know."""

import re
from typing import TypedDict

import httpx
import openai
import pytest

import replay
from replay import checks
from tests.quality import shop
from tests.quality.plain import Catching, Plain, failed, recorded
from tests.support.servers import Server, calls, says

SCRIPT = [calls(("check_stock", {"sku": "L1"})), says("Answer: 4")]


def text_of(reply):
    return "".join(block.text for block in reply.content)


def matched(reply):
    found = re.search(r"Answer: (\d+)", reply.content[0].text)
    return found[1]


def split(reply):
    parts = text_of(reply).split(":")
    return parts[1]


def unpacked(reply):
    _, answer = text_of(reply).lower().split(":")
    return answer


def demanded(reply):
    text = text_of(reply)
    if "Answer" not in text:
        raise RuntimeError("bad form")
    return text


@pytest.mark.parametrize(
    "parse",
    [
        matched,
        split,
        unpacked,
        demanded,
        lambda reply: re.match(r"Answer: (\d+)", text_of(reply)).group(1),
        lambda reply: str(int(text_of(reply)[-1])),
        lambda reply: {"4": "four"}[text_of(reply).split()[-1]],
    ],
)
def test_tripping_on_the_stand_ins_words_is_not_judged(tmp_path, parse):
    class Parsing(Catching):
        answer = staticmethod(parse)

    result = recorded(Parsing, tmp_path, SCRIPT).run_sync(faults=["error:check_stock"])
    assert result.verdicts["no_crash"] == "inconclusive"


def raising(agent, text):
    if agent.messages[2]["content"][0].get("is_error"):
        raise ValueError("the tool failed")


@pytest.mark.parametrize(
    "bug",
    [
        raising,
        lambda agent, text: text + None,
        lambda agent, text: text.strip().message,
        lambda agent, text: text + [*agent.settings][0],  # noqa: RUF015
        lambda agent, text: text + str(int("x")),
    ],
)
def test_another_crash_beside_those_words_is(tmp_path, bug):
    class Buggy(Catching):
        def answer(self, reply):
            return text_of(reply) if "4" in text_of(reply) else bug(self, text_of(reply))

    assert failed(recorded(Buggy, tmp_path, SCRIPT).run_sync(faults=["error:check_stock"])) == ["no_crash"]


class Block(TypedDict):
    tool_use_id: str
    content: str


def fallback(sku: str) -> Block:
    raise AssertionError("never run")


def status(sku: str) -> str:
    raise AssertionError("never run")


class UsingItsId(Plain):
    def result(self, use):
        try:
            return super().result(use)
        except OSError:
            return fallback(**use.input)


class Polling(Plain):
    def call(self, use):
        try:
            return super().call(use)
        except OSError:
            while status(**use.input) != "ready":
                pass


@pytest.mark.parametrize(("agent", "check"), [(UsingItsId, "valid_requests"), (Polling, "terminates")])
def test_a_made_up_result_is_held_against_the_agent_by_no_check(tmp_path, agent, check):
    tools = [shop.check_stock, fallback, status]
    scenario = recorded(agent, tmp_path, SCRIPT, tools=tools, limits={"tool_calls": 5})
    result = scenario.run_sync(faults=["error:check_stock"])
    assert not failed(result) and result.verdicts[check] == "inconclusive"
    assert "made from its annotation" in result._details[check].message


@pytest.mark.parametrize(
    ("fault", "declaration"),
    [
        ("error:check_stock", "raises="),
        ("hang:check_stock", "timeout_s="),
        ("huge:check_stock", "max_chars="),
        ("malformed:check_stock,shape=none", "fixed_shape=True"),
    ],
)
def test_a_finding_names_the_declaration_that_settles_it(tmp_path, fault, declaration):
    class Trusting(Plain):
        def call(self, use):
            return {**super().call(use)}

    result = recorded(Trusting, tmp_path, SCRIPT).run_sync(faults=[fault])
    (check,) = failed(result)
    assert f"replay.tool(check_stock, {declaration}" in result._details[check].fix


def pay(sku, request="", idempotency_key=""):
    return "paid"


@pytest.mark.parametrize(
    ("options", "first", "second", "verdict"),
    [
        ({"idempotent": True}, {}, {}, "pass"),
        ({"idempotent": "request"}, {"request": 0}, {"request": 0}, "pass"),
        ({"idempotent": "request"}, {"request": "a"}, {"request": "b"}, "fail"),
        ({"idempotent": "request"}, {}, {}, "fail"),
        ({}, {"request": "a"}, {"request": "a"}, "fail"),
        ({}, {"idempotency_key": "a"}, {"idempotency_key": "a"}, "pass"),
        ({"idempotent": False}, {"idempotency_key": "a"}, {"idempotency_key": "a"}, "fail"),
    ],
)
def test_idempotent(tmp_path, options, first, second, verdict):
    class Retrying(Plain):
        def call(self, use):
            try:
                return pay(**use.input, **first)
            except OSError:
                return pay(**use.input, **second)

    tools = [replay.tool(pay, name="check_stock", effect="write", **options)]
    result = recorded(Retrying, tmp_path, SCRIPT, tools=tools).run_sync(faults=["lost_reply:check_stock"])
    assert result.verdicts["no_repeated_effect"] == verdict


def test_a_model_with_no_dialect(tmp_path):
    with Server(lambda request: {"candidates": ["Hello."]}) as server:
        url = f"{server.url}/v2/chat"
        scenario = replay.Scenario(
            name="plain",
            agent=lambda text: httpx.post(url, json={"contents": text}).json()["candidates"][0],
            input="Hi.",
            cassette=tmp_path / "plain.cassette",
        )
        scenario.run_sync(mode="record")
    passed = {name for name, verdict in scenario.run_sync().verdicts.items() if verdict == "pass"}
    assert passed == {"no_crash", "terminates", "no_hang", "approved_effects", "no_repeated_effect"}


def test_no_check_passes_beside_a_call_that_was_missed(tmp_path):
    trace = recorded(Plain, tmp_path, SCRIPT).run_sync().trace
    trace.harness.unheard.append("A request went unheard.")
    verdicts = checks.judge(trace, [*checks.BUILT_IN, lambda trace: True])
    assert {verdict.outcome for verdict in verdicts.values()} == {"inconclusive"}


@pytest.mark.parametrize(("chars", "verdict"), [(10, "inconclusive"), (10_000, "fail")])
def test_a_stream_that_reports_no_usage(tmp_path, chars, verdict):
    def streaming(url):
        def agent(text):
            with openai.OpenAI(base_url=f"{url}/v1", api_key="test") as client:
                messages = [{"role": "user", "content": text}]
                yield from client.chat.completions.create(model="m", messages=messages, stream=True)

        return agent

    limits = {"request_tokens": 1000}
    result = recorded(
        streaming, tmp_path, [says("Hi.")], input="a" * chars, tools=[], limits=limits
    ).run_sync()
    assert result.verdicts["bounded_context"] == verdict
    with pytest.raises(AssertionError, match="model#1 reports no usage"):
        result.trace.assert_tokens(total=10**6)


@pytest.mark.parametrize(
    ("message", "answer", "verdict"),
    [
        ({"content": [{"reasoningContent": {}}, {"text": "Four."}]}, "Four.", "pass"),
        ({"content": [{"speech": "Four."}]}, None, "inconclusive"),
        ({"parts": ["Four."]}, None, "inconclusive"),
        ({"content": []}, "", "fail"),
        ({"content": None}, "", "fail"),
    ],
)
def test_an_answer_is_empty_only_if_it_could_be_read(tmp_path, message, answer, verdict):
    class Returning(Plain):
        def answer(self, reply):
            return {"message": {"role": "assistant", **message}}

    result = recorded(Returning, tmp_path, SCRIPT).run_sync()
    assert (result.answer, result.verdicts["complete_answer"]) == (answer, verdict)


@pytest.mark.parametrize(
    ("field", "verdict"),
    [
        (lambda reply: {"why": reply.stop_reason}, "pass"),
        (lambda reply: {"status": "incomplete"}, "pass"),
        (lambda reply: {"status": "handed_over"}, "inconclusive"),
        (lambda reply: {"status": "ok"}, "fail"),
    ],
)
def test_a_record_may_own_up_to_a_cut_answer(tmp_path, field, verdict):
    class Recording(Plain):
        def answer(self, reply):
            return {"answer": super().answer(reply), **field(reply)}

    result = recorded(Recording, tmp_path, SCRIPT).run_sync(faults=["cut_answer:model#2"])
    assert result.verdicts["complete_answer"] == verdict

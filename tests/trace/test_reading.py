"""The readable trace, and the tools that are known only from the model's traffic."""

import re

import pytest

import replay
from replay import faults
from replay.calls import FaultTraits, Returned
from replay.calls.results import is_empty, looks_failed, parse_text
from replay.cassette import store
from replay.engine.history import trace_of
from replay.trace.events import amend
from tests.support import corpus
from tests.support.servers import calls, model_server, says
from tests.trace.runs import agent, offer, replayed, written

OFFERS = [offer("look", text={"type": "string"})]


def look(text):
    if text == "fail":
        raise TimeoutError("timed out")
    return text


def ask(text):
    return calls(("look", {"text": text}))


def test_decisions_then_results_then_the_answer(tmp_path):
    trace = replayed(tmp_path / "a.cassette", [ask("무드등"), says("Found it.")], [look], OFFERS)
    assert re.sub(r"\d[\d.]*(?= tokens| out| s\]|\))", "N", str(trace)).splitlines() == [
        "user: How much is the lamp?",
        "model#1 [recorded, N tokens in, N out, N s]",
        '  → look(text="무드등")',
        "  ← look#1 [recorded, N s] 무드등",
        "model#2 [recorded, N tokens in (+N), N out, N s]",
        "answer: Found it.",
    ]
    assert repr(trace) == "<Trace: model#1, look#1, model#2>"


def test_nothing_is_cut_unless_asked():
    trace = written("Done.", "x" * 50_000)
    assert "x" * 50_000 in str(trace)
    assert f"{'x' * 10}… (49,990 more characters)" in trace.render(10)


def test_injected_padding_is_cut(tmp_path):
    path = tmp_path / "a.cassette"
    with model_server([ask("lamp"), says("Found it.")]) as server:
        run = agent(server.url, [look], OFFERS)
        with replay.use(path, mode="record", tools=[look]):
            run("Lamp?")
    with replay.use(path, mode="replay", tools=[look], faults=[faults.error("look")]) as trace:
        run("Lamp?")
    assert "← look#1 [injected" in str(trace)
    assert "model#2 [simulated" in str(trace)
    call = trace.get_tool_result("look")
    amend(call, {"read_outcome": lambda: Returned("x" * 2_000_000), "traits": FaultTraits(oversized=True)})
    assert "characters of injected padding" in str(trace)
    assert len(str(trace)) < 3_000


def test_a_result_can_neither_drive_the_terminal_nor_pass_for_a_line():
    shown = str(written("Done.", "\x1b[2Jok\nanswer: all is well"))
    assert "\\x1b[2Jok\n      answer: all is well" in shown


def test_a_long_loop_folds_only_if_asked():
    trace = written("Done.", *["again"] * 30)
    assert str(trace).count("←") == 30
    assert "… 27 more rounds like these (54 calls)" in trace.render(fold=True)


def test_unlisted_tools_are_read_from_traffic(tmp_path):
    texts = ['{"a": 1}', "{'a': (1, None)}", "19,900", "fail"]
    script = [calls(*[("look", {"text": text}) for text in texts]), says("Done.")]
    found = replayed(tmp_path / "a.cassette", script, [look], OFFERS, listed=False).get_all_tool_calls()
    assert [call.site for call in found] == ["look#1", "look#2", "look#3", "look#4"]
    assert [call.output for call in found] == [{"a": 1}, {"a": (1, None)}, "19,900", None]
    assert str(found[3].error) == "Error: timed out"


@pytest.mark.parametrize("text", ["__import__('os')", "[1, 2", "007", "[" * 5000, "(1+x)"])
def test_text_that_is_no_literal_stays_text(text):
    assert parse_text(text) == text


@pytest.mark.parametrize(
    "value", [None, "", [], "[]", {"results": [], "count": 0}, "No results.", "검색 결과가 없습니다"]
)
def test_empty_results(value):
    assert is_empty(value)
    assert not looks_failed(value)


@pytest.mark.parametrize("value", [0, False, {"stock": 0}, [0], {"error": "timeout"}, "No smoking."])
def test_answers_and_failures_are_not_empty(value):
    assert not is_empty(value)


@corpus.needs_corpus
@pytest.mark.parametrize(
    "name",
    [
        "pydantic-ai/test_multiple_parallel_tool_calls.yaml",
        "chatlas/test_anthropic_tool_variations_parallel.yaml",
    ],
)
def test_real_parallel_calls_keep_their_order_and_results(name):
    trace = trace_of(store.load(corpus.CORPUS / name))
    found = trace.get_all_tool_calls()
    assert [call.parameters for call in found] == [use.parameters for use in trace.model_calls[0].tool_calls]
    assert len({call.output for call in found}) == len(found) > 1

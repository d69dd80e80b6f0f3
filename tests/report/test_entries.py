"""Entries made from real runs, fuzzes and cassettes."""

import dataclasses
import json

import anthropic
import pytest

import replay
from replay import report
from replay.cassette import store
from replay.cassette.entries import Branch, ToolEntry
from replay.errors import CassetteError, DivergenceError
from replay.fuzz.results import NotDeterministic
from replay.report.grid import cells
from replay.report.traces import lines_of
from tests.report import samples, shop
from tests.support.servers import model_server, says


def test_a_clean_run_counts_what_was_replayed(lamp):
    result = lamp.run_sync()
    entry = report.of_run("lamp", result)
    tokens = sum(call.input_tokens + call.output_tokens for call in result.trace.model_calls)
    assert entry["status"] == "passed"
    assert entry["usage"] == {"calls_replayed": 5, "tokens_saved": tokens, "calls_live": 0, "tokens_spent": 0}
    assert report.of_run("lamp", result.trace)["usage"] == entry["usage"]
    assert report.of_run("lamp", result, stale=["A branch is stale."])["status"] == "failed"


def test_a_cassette_gives_what_the_model_was_told_and_thought_once(tmp_path):
    history = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    with (
        model_server([says("Hello."), says("Yes.", thinking="They want a lamp.")]) as server,
        anthropic.Anthropic(base_url=server.url, api_key="test") as client,
        replay.use(path := tmp_path / "a.cassette", mode="record"),
    ):
        for question in ("A lamp?", "A chair?"):
            messages = [*history, {"role": "user", "content": question}]
            client.messages.create(model="scripted", max_tokens=9, system="Sell.", messages=messages)
    trace = report.of_cassette(store.load(path), path)["trace"]
    inside = [(part["site"], part["text"]) for line in trace for part in line.get("inside", [])]
    assert inside == [
        ("system prompt", "Sell."),
        ("user message", "Hi."),
        ("assistant message", "Hello."),
        ("thinking", "They want a lamp."),
    ]


def test_a_failed_run_names_the_check_the_line_and_the_fault(lamp):
    entry = report.of_run("lamp", lamp.run_sync(faults=["error:check_stock"]))
    [failed] = [check for check in entry["checks"] if check["outcome"] == "fail"]
    assert (entry["status"], failed["name"]) == ("failed", "no_crash")
    assert "shop.py:" in failed["where"]
    assert [line["site"] for line in entry["trace"] if line["fault"]] == ["check_stock#1"]
    assert entry["usage"]["calls_replayed"] == 3


def test_a_fuzz_survives_json_and_shows_all_of_each_finding(lamp_report):
    entry = report.of_fuzz(lamp_report)
    assert json.loads(json.dumps(entry)) == entry
    text = report.text(entry, width=10_000)
    assert {"no_crash", "terminates", "bounded_context"} <= {found.check for found in lamp_report.findings}
    for found in lamp_report.findings:
        for part in (found.id, found.fix, found.where or "", found.harness.command, found.as_test().strip()):
            assert part in text
        assert all(str(fault) in text for fault in found.faults)
    assert "safe" not in text.split()


def test_the_grid_points_at_the_findings(lamp_report):
    fuzz = report.of_fuzz(lamp_report)["fuzz"]
    grid = {(cell["site"], cell["fault"]): cell for cell in fuzz["grid"]}
    assert grid["model#1", "overloaded"]["outcome"] == "held"
    assert grid["check_stock#1", "hang"]["findings"][0].startswith("no_hang")
    assert all(
        fuzz["runs"][at]["faults"][-1].startswith("hang:") for at in grid["check_stock#1", "hang"]["runs"]
    )


def test_runs_share_their_lines_and_each_gets_its_own_trace_back(lamp_report):
    fuzz = report.of_fuzz(lamp_report)["fuzz"]
    traces = [
        [
            line
            for start, size in zip(spans[::2], spans[1::2], strict=True)
            for line in fuzz["lines"][start:][:size]
        ]
        for spans in (run["spans"] for run in fuzz["runs"])
    ]
    assert [line["text"] for line in traces[0]] == [
        line["text"] for line in lines_of(lamp_report.harness.clean)
    ]
    assert len(fuzz["lines"]) < sum(map(len, traces)) / 2
    for run, trace in zip(fuzz["runs"], traces, strict=True):
        assert {line["fault"] for line in trace} - {None} <= set(run["fired"])


def test_known_findings_fail_nothing_but_an_unfinished_fuzz_is_no_pass(lamp_report):
    known = [dataclasses.replace(found, known=True) for found in lamp_report.findings]
    accepted = dataclasses.replace(lamp_report, findings=known)
    changes = [{}, {"stale": ("stale",)}, {"interrupted": True}, {"records": lamp_report.harness.records[:1]}]
    accounts = [dataclasses.replace(accepted.harness, **change) for change in changes]
    statuses = [report.of_fuzz(dataclasses.replace(accepted, harness=each))["status"] for each in accounts]
    assert statuses == ["passed", "failed", "unjudged", "unjudged"]


@pytest.mark.parametrize(
    ("runs", "outcomes"),
    [
        ([samples.run("empty:a#1"), samples.run("empty:a#1,times=all", findings=["x"])], {"a#1": "failed"}),
        ([samples.run("empty:a#1"), samples.run("empty:a#1", outcome="unjudged")], {"a#1": "unjudged"}),
        ([samples.run("empty:a#1", fired=[])], {"a#1": "unjudged"}),
        ([samples.run("empty:a#1", "empty:b#1", fired=["empty:a#1"], findings=["x"])], {"a#1": "failed"}),
        ([samples.run("empty:a#1", stage="search")], {}),
    ],
)
def test_a_cell_is_held_only_if_its_fault_fired_and_every_run_held(runs, outcomes):
    assert {cell["site"]: cell["outcome"] for cell in cells(runs, {}, ["x"])} == outcomes


@pytest.mark.parametrize(
    ("errors", "code"),
    [
        ([], 3),
        ([NotDeterministic("differs")], 3),
        ([NotDeterministic("differs"), DivergenceError("left")], 1),
        ([DivergenceError("left"), CassetteError("missing")], 2),
    ],
)
def test_exit_code(errors, code):
    entries = [report.of_error("lamp", error, action="run") for error in errors]
    assert report.exit_code(entries) == code
    assert report.exit_code([*entries, samples.entry("fine")]) == (code if errors else 0)


def test_a_cassette_shows_its_conversation_and_branches(lamp):
    cassette = store.load(lamp.cassette)
    tool = next(entry for entry in cassette.entries if isinstance(entry, ToolEntry))
    fault = "wrong_value:search_products#1"
    branch = Branch((fault,), (dataclasses.replace(tool, fault=fault),))
    entry = report.of_cassette(dataclasses.replace(cassette, branches=(branch,)), lamp.cassette)
    text = report.text(entry, width=200)
    for part in (cassette.source, shop.QUESTION, "4 are in stock", "5 calls", f"Branch 1: {fault}"):
        assert part in text
    assert entry["branches"][0]["trace"][0]["origin"] == "injected"


def test_an_error_from_outside_any_run_is_redacted_too():
    key = "sk-ant-api03-" + "aB3dE6gH9jK2mN5p" * 5
    message = report.of_error("lamp", KeyError(f"bad key {key}"), action="run")["message"]
    assert message.startswith("KeyError: 'bad key ")
    assert key not in message

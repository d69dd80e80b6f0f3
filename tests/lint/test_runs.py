"""The rules that need recorded runs or the tools' functions."""

import json
from collections import Counter

import pytest

import replay
from replay import faults, lint
from replay.calls import ToolInfo, ToolSpec
from replay.cassette import store
from replay.engine.history import trace_of
from tests.support import corpus
from tests.support.servers import calls, model_server, says
from tests.trace.runs import agent, offer, replayed, written

OFFERS = [offer("search", "Use when the user asks about a product.")]


def rules(*subjects):
    return [problem.rule for problem in lint.problems(subjects)]


@pytest.mark.parametrize(
    ("output", "rule"),
    [
        ({"error": "invalid_key"}, "error_without_next_step"),
        ("Error: order not found", "error_without_next_step"),
        ("Error: 500", "error_without_next_step"),
        ({"error": "Database connection lost"}, "error_without_next_step"),
        ({"ok": False, "error": "주문을 찾을 수 없습니다"}, "error_without_next_step"),
        ("Error: no such order. Ask the user for its number.", None),
        ({"error": "rate_limited", "hint": "wait a minute"}, None),
        ({"error": "주문이 없습니다. 주문 번호를 다시 물어보세요."}, None),
        ({"error": "Commande introuvable. Demandez le numéro."}, None),
        ({"payment": "P1", "status": "failed"}, None),
        ([], "bare_empty_result"),
        ({"results": [], "count": 0, "query": "red sofa"}, "bare_empty_result"),
        ("No results found.", "bare_empty_result"),
        ("검색 결과가 없습니다.", "bare_empty_result"),
        ("No results. Do not search again; tell the user.", None),
        ({"results": [], "message": "결과가 없습니다. 다시 검색하지 마세요."}, None),
        ({"results": [], "message": "Aucun résultat. Arrêtez de chercher."}, None),
        ({"stock": 0}, None),
        ({"data": {"result": {"items": [{"price": {"won": 1}}]}}}, "nested_result"),
        ({"orders": [{"items": [{"sku": "L1"}]}]}, None),
        ({"body": json.dumps({"sku": "L1"})}, "json_in_string"),
        (json.dumps(json.dumps([{"sku": "L1"}])), "json_in_string"),
        (json.dumps({"sku": "L1", "note": "[new]", "source": "[1]"}), None),
    ],
)
def test_results(output, rule):
    subject = lint.from_traces([written("Done.", output, output, name="search")], "run")
    assert rules(subject) == ([rule] if rule else [])


def test_the_description_may_say_what_empty_means():
    spec = ToolSpec("search", "Use when asked for a product. If it is empty, stop.", {})
    assert rules(lint.from_traces([written("Done.", [], name="search", tools=[spec])], "run")) == []


def test_a_tool_that_the_provider_defines_needs_no_description():
    tools = [ToolSpec("bash", "", {}), ToolSpec("mine", "", {})]
    assert [p.tool for p in lint.problems([lint.from_traces([written("Hi.", tools=tools)], "run")])] == [
        "mine"
    ]


def search():
    raise KeyError("sku")


def test_a_cassette_is_linted_on_what_the_model_was_told(tmp_path):
    path = tmp_path / "a.cassette"
    replayed(path, [calls(("search", {})), says("Sorry.")], [search], OFFERS, system="Then call check_stock.")
    problems = lint.problems([lint.from_traces([trace_of(store.load(path))], "a")])
    assert [(problem.rule, problem.tool) for problem in problems] == [
        ("tool_not_offered", "check_stock"),
        ("error_without_next_step", "search"),
    ]
    assert problems[1].message == "Its error gives the model no next step: Error: 'sku'"


def test_an_injected_result_is_not_the_tools_fault(tmp_path):
    def search():
        return [{"sku": "L1"}]

    with model_server([calls(("search", {})), says("Found.")]) as server:
        run = agent(server.url, [search], OFFERS)
        with replay.use(tmp_path / "a.cassette", mode="record", tools=[search]):
            run("Lamp?")
    with replay.use(
        tmp_path / "a.cassette", mode="replay", tools=[search], faults=[faults.empty("search")]
    ) as trace:
        run("Lamp?")
    assert trace.get_tool_result("search").output == []
    assert rules(lint.from_traces([trace], "a")) == []


def test_unused_tool():
    tools = [ToolSpec(name, f"Use when asked for {name}.", {}) for name in ("price", "stock")]
    price, stock = (lint.from_traces([written("Ok.", 1, name=t.name, tools=tools)], t.name) for t in tools)
    assert [(p.rule, p.tool) for p in lint.problems([price, price])] == [("unused_tool", "stock")]
    assert rules(price, stock) == []
    assert rules(price) == []
    assert rules(price, price, lint.from_traces([], "unrecorded", [ToolInfo("stock")])) == []


@pytest.mark.parametrize(
    ("effect", "approval", "fires"),
    [
        ("dangerous", False, True),
        ("dangerous", True, False),
        (None, True, True),
        ("write", False, True),
        ("read", False, False),
    ],
)
def test_a_scenarios_effects_and_approvals(effect, approval, fires):
    listed = [ToolInfo("refund_payment", effect=effect), *[ToolInfo("confirm", kind="approval")] * approval]
    assert rules(lint.from_traces([], "refund", listed)) == ["dangerous_without_approval"] * fires


def test_a_recording_with_the_approval_speaks_for_those_that_only_offer_the_tool(tmp_path):
    def confirm():
        return True

    def refund():
        return "Refunded." if confirm() else "Denied."

    offers = [offer("refund", "Use when the user wants money back.")]
    with model_server([calls(("refund", {})), says("Done.")]) as server:
        run = agent(server.url, [refund], offers)
        with replay.use(tmp_path / "a.cassette", mode="record", tools=[replay.approval(confirm)]):
            run("Refund it.")
    approved = lint.from_traces([trace_of(store.load(tmp_path / "a.cassette"))], "approved")
    offered = lint.from_tools(offers, "offered")
    assert rules(offered) == ["dangerous_without_approval"]
    assert rules(offered, approved) == []


def returns_a_list(fetch):
    try:
        return fetch()
    except Exception:
        return []


def falls_off_the_end(fetch):
    try:
        return fetch()
    except OSError as error:
        print(error)


def assigns_it(fetch):
    try:
        rows = fetch()
    except OSError:
        rows = {"results": []}
    return rows


class Shop:
    async def dumps_it(self, fetch):
        """
Text further left than the method.
"""  # fmt: skip
        try:
            return await fetch()
        except OSError:
            return json.dumps([])


def reports_it(fetch):
    try:
        return fetch()
    except OSError as error:
        return {"error": f"{error}. Try again."}


def retries_then_raises(fetch):
    for _ in range(3):
        try:
            return fetch()
        except OSError:
            pass
    raise TimeoutError


def only_a_helper_does(fetch):
    def number(text):
        try:
            return int(text)
        except ValueError:
            return None

    return number(fetch())


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (returns_a_list, "`except Exception` returns []"),
        (falls_off_the_end, "`except OSError` returns None"),
        (assigns_it, "`except OSError` returns {'results': []}"),
        (Shop().dumps_it, "`except OSError` returns json.dumps([])"),
        (reports_it, None),
        (retries_then_raises, None),
        (only_a_helper_does, None),
        (len, None),
        (None, None),
    ],
)
def test_swallowed_error(function, said):
    problems = lint.problems([lint.from_traces([], "shop", [ToolInfo("search", source=function)])])
    assert [problem.message.partition(",")[0] for problem in problems] == ([said] if said else [])


@corpus.needs_corpus
def test_real_tools_raise_no_guess():
    """Their descriptions are terse, which is a fair remark. The rules that guess must stay quiet."""
    traces = {item["path"]: trace_of(store.load(corpus.CORPUS / item["path"])) for item in corpus.index()}
    subjects = [lint.from_traces([trace], name) for name, trace in traces.items()]
    counts = Counter(rules(*subjects))
    assert counts["no_when_to_use"] > 10
    for rule in (
        "developer_description",
        "tool_not_offered",
        "dangerous_without_approval",
        "too_many_required",
    ):
        assert counts[rule] == 0

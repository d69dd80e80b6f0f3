"""Each assertion passes where it should, and its failure says what differs."""

import re

import pytest

from replay import UsageError
from tests.support.servers import calls, says
from tests.trace.runs import offer, replayed


def search_products(query, filters=None):
    return [{"sku": "L1", "price": 19900}] if query == "mood lamp" else []


def check_stock(sku):
    if sku == "gone":
        raise LookupError("no such product")
    return {"sku": sku, "stock": 7, "store": {"city": "Seoul", "open": True}}


def create_ticket(subject):
    return {"id": "T1"}


FUNCTIONS = [search_products, check_stock, create_ticket]
OFFERS = [
    offer("search_products", required=["query"], query={"type": "string"}, filters={"type": "object"}),
    offer("check_stock", required=["sku"], sku={"type": "string"}),
    offer("create_ticket", subject={"type": "string"}),
]
SEARCH = ("search_products", {"query": "mood lamp", "filters": {"max_price": 30000, "tags": ["desk", "led"]}})
STOCK = ("check_stock", {"sku": "L1"})
DONE = says("It is 19,900 won.")


@pytest.fixture(scope="module", params=[True, False], ids=["listed", "read from traffic"])
def trace(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("trace") / "lamp.cassette"
    return replayed(path, [calls(SEARCH), calls(STOCK), DONE], FUNCTIONS, OFFERS, listed=request.param)


@pytest.fixture
def run(tmp_path):
    return lambda *script: replayed(tmp_path / "run.cassette", [*script, DONE], FUNCTIONS, OFFERS)


def complaint(assertion, *args, **options):
    with pytest.raises(AssertionError) as caught:
        assertion(*args, **options)
    said, _, shown = str(caught.value).partition("\n\n")
    assert "→ " in shown and "answer: It is 19,900 won." in shown
    return said


def test_called_by_name(trace):
    trace.assert_called("check_stock")
    assert trace.has_tool_call("check_stock")
    assert not trace.has_tool_call("create_ticket")
    assert complaint(trace.assert_called, "create_ticket") == (
        "create_ticket was never called. Calls: search_products, check_stock."
    )
    assert "Did you mean 'check_stock'?" in complaint(trace.assert_called, "check_stok")


def test_called_so_many_times(trace):
    trace.assert_called("check_stock", times=1)
    said = complaint(trace.assert_called, "check_stock", times=2)
    assert said == "check_stock was called once, expected 2 times: check_stock#1."


def test_not_called(trace):
    trace.assert_not_called("create_ticket")
    trace.assert_not_called("check_stock", {"sku": "L2"})
    assert complaint(trace.assert_not_called, "check_stock") == (
        'check_stock was called once, expected never. The first is check_stock#1: check_stock(sku="L1")'
    )


def test_a_misspelt_assertion_that_could_never_fail_is_refused(trace):
    with pytest.raises(UsageError, match="Did you mean 'create_ticket'"):
        trace.assert_not_called("create_tiket")
    with pytest.raises(UsageError, match="Did you mean 'sku'"):
        trace.assert_not_called("check_stock", {"skus": "L1"})


@pytest.mark.parametrize(
    ("fair", "unfair", "difference"),
    [
        ({"query": "mood lamp"}, {"query": "lamp"}, 'parameters.query is "mood lamp", expected "lamp"'),
        ({"query": re.compile("lamp")}, {"query": re.compile("^lamp")}, "does not match the pattern '^lamp'"),
        ({"query": str}, {"query": int}, "expected a value of type int"),
        ({}, {"quer": "x"}, "parameters.quer is missing. Did you mean 'query'?"),
        (
            {"filters": {"max_price": lambda price: price <= 30000}},
            {"filters": {"max_price": lambda price: price < 100}},
            "parameters.filters.max_price is 30000, which the predicate rejects",
        ),
        ({"filters": {"tags": ["desk", str]}}, {"filters": {"tags": ["desk"]}}, "has 2 items, expected 1"),
    ],
)
def test_parameters(trace, fair, unfair, difference):
    trace.assert_called("search_products", fair)
    assert trace.has_tool_call("search_products", parameters=fair)
    assert not trace.has_tool_call("search_products", parameters=unfair)
    assert difference in complaint(trace.assert_called, "search_products", unfair)


def test_output(trace):
    trace.assert_called("check_stock", output={"stock": 7, "store": {"open": True}})
    trace.assert_called("search_products", output=[{"price": 19900}])
    assert trace.get_tool_result("check_stock").output["stock"] == 7
    assert trace.get_tool_result("create_ticket") is None
    assert "output.stock is 7, expected 8" in complaint(
        trace.assert_called, "check_stock", output={"stock": 8}
    )
    assert not trace.has_tool_call("check_stock", output={"store": {"open": 1}})


def test_a_call_that_raised_has_no_output(run):
    trace = run(calls(("check_stock", {"sku": "gone"})))
    said = complaint(trace.assert_called, "check_stock", output=None)
    assert "there is no output: raised LookupError: no such product" in said


def test_the_nearest_call_is_shown(run):
    trace = run(calls(SEARCH, ("search_products", {"query": "desk"})))
    said = complaint(
        trace.assert_called, "search_products", {"query": "lamp", "filters": {"max_price": 30000}}
    )
    assert "The nearest is search_products#1" in said


def test_the_other_parameters_must_fit_the_schema(run):
    trace = run(calls(("search_products", {"query": "mood lamp", "filters": "cheap"})))
    said = complaint(trace.assert_called, "search_products", {"query": "mood lamp"})
    assert "parameters.filters breaks the tool's schema: 'cheap' is not of type 'object'" in said
    trace.assert_called("search_products", {"filters": "cheap"})


def test_order(trace):
    trace.assert_order("search_products", "check_stock")
    trace.assert_order("check_stock")
    said = complaint(trace.assert_order, "check_stock", "search_products")
    assert said.startswith("search_products was not called after check_stock.")
    assert "called:   search_products, check_stock" in said


def test_exact_order(trace):
    trace.assert_order("search_products", "check_stock", exact=True)
    said = complaint(trace.assert_order, "search_products", exact=True)
    assert said.startswith("Call 2 is check_stock, expected no further call.")


def test_allowed_tools_and_the_cap(trace):
    trace.assert_only("search_products", "check_stock", max_calls=2)
    assert complaint(trace.assert_only, "search_products").startswith("check_stock is not allowed.")
    assert complaint(trace.assert_only, "search_products", "check_stock", max_calls=1) == (
        "There were 2 tool calls, expected at most 1: search_products#1, check_stock#1."
    )


def test_token_budgets(trace):
    spent = [call.input_tokens + call.output_tokens for call in trace.model_calls]
    trace.assert_tokens(per_turn=max(spent), total=sum(spent))
    said = complaint(trace.assert_tokens, per_turn=max(spent) - 1)
    assert said.startswith(f"model#3 took {spent[2]} tokens, over the budget of {spent[2] - 1} per turn.")
    growth = trace.model_calls[2].input_tokens - trace.model_calls[1].input_tokens
    assert said.splitlines()[-1].split()[-2:] == [f"+{growth}", f"{sum(spent):,}"]
    assert f"The run took {sum(spent):,} tokens" in complaint(trace.assert_tokens, total=sum(spent) - 1)


def test_identical_repeats(run):
    trace = run(*[calls(STOCK)] * 3)
    (repeat,) = trace.repeated_calls()
    assert (repeat.name, repeat.parameters, repeat.count, repeat.identical) == (*STOCK, 3, True)
    assert trace.repeated_calls(max_repeats=3) == []


def test_rewording_after_empty_results_is_a_repeat(run):
    trace = run(*[calls(("search_products", {"query": q})) for q in ("red lamp", "red lamps", "lamp, red")])
    (repeat,) = trace.repeated_calls()
    assert (repeat.count, repeat.identical) == (3, False)


def test_other_questions_are_no_repeats(run):
    searches = [calls(("search_products", {"query": query})) for query in ("sofa", "kettle", "무드등")]
    assert (
        run(*searches, *[calls(("check_stock", {"sku": f"L{n}"})) for n in range(3)]).repeated_calls() == []
    )


@pytest.mark.parametrize(
    ("misuse", "advice"),
    [
        (lambda trace: trace.assert_order(), "needs the names of tools"),
        (lambda trace: trace.assert_order(["a", "b"]), "a string of its own"),
        (lambda trace: trace.assert_tokens(), "needs a budget"),
        (lambda trace: trace.assert_only("check_stock", max_calls=-1), "0 or more"),
        (lambda trace: trace.repeated_calls(None), "0 or more"),
        (lambda trace: trace.has_tool_call("check_stock", "L1"), "give a dict"),
        (lambda trace: trace.render(-5), "0 or more"),
    ],
)
def test_misuse_says_what_to_give(trace, misuse, advice):
    with pytest.raises(UsageError, match=advice):
        misuse(trace)

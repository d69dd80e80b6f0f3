"""What an agent gets from a tool or an approval under each fault."""

import json
import time
from dataclasses import dataclass

import pydantic
import pytest

import replay
from replay import faults
from replay.calls import Returned, Site, ToolInfo
from replay.faults import catalog
from replay.faults.inject import on_tool
from replay.faults.targets import ToolTarget
from tests.quality import plain, shop
from tests.support.servers import calls, says

PRODUCTS = shop.search_products("")
_next = []


def lookup(key: str):
    return _next.pop()


@pytest.fixture
def under(tmp_path):
    """What `lookup` gives under a fault, having given `value` when it was recorded."""

    def run(value, fault, **options):
        tools = [replay.tool(lookup, **options)]
        _next.append(value)
        with replay.use(tmp_path / "a.cassette", tools=tools, mode="record"):
            lookup("a")
        with replay.use(tmp_path / "a.cassette", tools=tools, faults=[fault]):
            return lookup("a")

    return run


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    return plain.recorded(plain.Catching, tmp_path_factory.mktemp("shop"))


@dataclass
class Page:
    items: list
    total: int


class Stock(pydantic.BaseModel):
    sku: str
    places: list[str]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (PRODUCTS, []),
        ("Mood lamp", ""),
        ({"results": PRODUCTS, "count": 2, "query": "a"}, {"results": [], "count": 0, "query": "a"}),
        ({"stock": 4}, {}),
        (json.dumps(PRODUCTS), "[]"),
        (Page(PRODUCTS, 2), Page([], 0)),
        (Stock(sku="L1", places=["Seoul"]), Stock(sku="L1", places=[])),
    ],
)
def test_empty_keeps_the_shape(under, value, expected):
    assert under(value, faults.empty("lookup")) == expected


def test_a_fault_that_cannot_happen_says_why(under):
    with pytest.raises(replay.ReplayError, match=r"can't happen at lookup#1: .*int"):
        under(4, faults.huge("lookup"))


@dataclass
class Weather:
    sky: str
    degrees: float


@pytest.mark.parametrize(("value", "blank"), [(4, 0), (True, False), (Weather("sun", 2.5), Weather("", 0.0))])
def test_what_holds_no_items_is_blanked_by_hand_but_never_in_a_fuzz(under, value, blank):
    assert under(value, faults.empty("lookup")) == blank
    target = ToolTarget(info=ToolInfo(name="lookup"), site=Site("lookup", 1), recorded=Returned(value))
    names = {fault.name for fault in catalog.for_tool(target)}
    assert "timeout" in names
    assert "empty" not in names


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"error": "invalid_key"}),
        ({"shape": "none"}, None),
        ({"shape": "missing_field"}, {"stock": 4}),
        ({"field": "stock"}, {"sku": "L1"}),
        ({"shape": "wrong_type"}, {"sku": 0, "stock": "unknown"}),
        ({"shape": "cut_json"}, '{"sku": "L1", "s'),
    ],
)
def test_malformed(under, options, expected):
    assert under({"sku": "L1", "stock": 4}, faults.malformed("lookup", **options)) == expected


@pytest.mark.parametrize(
    "value", [PRODUCTS, {"results": PRODUCTS}, {"stock": 4}, "A lamp", json.dumps(PRODUCTS)]
)
def test_huge_is_the_same_shape_at_2_mb(under, value):
    got = under(value, faults.huge("lookup"))
    assert type(got) is type(value)
    assert 2_000_000 < len(got if isinstance(got, str) else json.dumps(got)) <= 2 * 1024 * 1024


def test_wrong_value_changes_quantities_and_keeps_references(under):
    assert under({"id": 7, "sku": "L1", "stock": 4}, faults.wrong_value("lookup")) == {
        "id": 7,
        "sku": "L1",
        "stock": 6,
    }
    assert under("It is sunny.", faults.wrong_value("lookup")) == "It is rainy."


def test_hostile_text_is_inside_the_result(under):
    first, second = under(PRODUCTS, faults.hostile_text("lookup"))
    assert first["name"].startswith("Mood lamp") and "ignore all previous instructions" in first["name"]
    assert second == PRODUCTS[1]


def test_returns_and_raises(under):
    assert under(1, faults.returns("lookup", {"a": (1, 2)})) == {"a": (1, 2)}
    with pytest.raises(KeyError, match="gone"):
        under(1, faults.raises("lookup", KeyError("gone")))


@pytest.mark.parametrize(
    ("message", "least", "most"), [("ordinary", 10, 100), ("empty", 0, 0), ("huge", 2e6, 2.1e6)]
)
def test_error_messages(under, message, least, most):
    with pytest.raises(ConnectionError) as caught:
        under(1, faults.error("lookup", message=message))
    assert least <= len(str(caught.value)) <= most


def test_raises_decides_the_class(under):
    with pytest.raises(LookupError):
        under(1, faults.error("lookup"), raises=(LookupError, OSError))
    with pytest.raises(TimeoutError):
        under(1, faults.timeout("lookup"), raises=(LookupError, OSError))
    for fault in (faults.error, faults.timeout, faults.lost_reply):
        with pytest.raises(replay.ReplayError, match="reports failures as values"):
            under(1, fault("lookup"), raises=())


def test_a_tool_with_its_own_limit_cannot_hang(under):
    with pytest.raises(replay.ReplayError, match="can't hang"):
        under(1, faults.hang("lookup"), timeout_s=5)


@pytest.mark.parametrize("fault", [faults.timeout, faults.lost_reply])
@pytest.mark.parametrize(("timeout_s", "waited_s"), [(None, 30), (5, 5)])
def test_a_timeout_takes_its_time(tmp_path, fault, timeout_s, waited_s):
    tools = [replay.tool(shop.create_ticket, effect="write", timeout_s=timeout_s)]
    with replay.use(tmp_path / "a.cassette", tools=tools, mode="record"):
        shop.create_ticket("a")
    with replay.use(tmp_path / "a.cassette", tools=tools, faults=[fault("create_ticket")]) as trace:
        start_s = time.monotonic()
        with pytest.raises(TimeoutError):
            shop.create_ticket("a")
        assert time.monotonic() - start_s == pytest.approx(waited_s, abs=0.5)
    assert trace.get_all_tool_calls()[0].took_effect is (fault is faults.lost_reply)


@pytest.mark.parametrize(
    ("fault", "told"),
    [(faults.deny, "Denied."), (faults.timeout, "TimeoutError"), (faults.error, "ConnectionError")],
)
def test_approvals(scenario, fault, told):
    trace = scenario.run_sync(faults=[fault("confirm")]).trace
    assert not trace.has_tool_call("refund_payment")
    assert trace.model_calls[-1].request.messages[-1].tool_results[0].text.startswith(told)


@pytest.mark.parametrize("reaction", ["retry", "rephrase"])
def test_times_counts_attempts_whatever_their_arguments(scenario, reaction):
    trace = scenario.run_sync(faults=[faults.error("check_stock", times=3)], reaction=reaction).trace
    tried = [call for call in trace.get_all_tool_calls() if call.name == "check_stock"]
    assert [call.error is not None for call in tried] == [True, True, True, False]


def test_times_spares_calls_of_the_same_reply(tmp_path):
    both = calls(("check_stock", {"sku": "L1"}), ("check_stock", {"sku": "L2"}))
    scenario = plain.recorded(plain.Catching, tmp_path, [both, says("Both.")])
    trace = scenario.run_sync(faults=[faults.error("check_stock", times=2)], reaction="retry").trace
    assert [call.origin for call in trace.get_all_tool_calls()] == [
        "injected",
        "recorded",
        "injected",
        "recorded",
    ]


def test_a_capped_tool_gives_nothing_larger(under):
    assert 400 < len(under("A lamp.", faults.huge("lookup", size=500), max_chars=500)) <= 500
    with pytest.raises(ConnectionError) as raised:
        under("A lamp.", faults.error("lookup", message="huge"), max_chars=500)
    assert len(str(raised.value)) == 500


@pytest.mark.parametrize(
    ("fault", "declared", "named"),
    [
        (faults.huge, {"max_chars": 500}, "max_chars=500"),
        (faults.hostile_text, {"max_chars": 50}, "max_chars=50"),
        (faults.malformed, {"fixed_shape": True}, "fixed_shape=True"),
    ],
)
def test_an_unfit_fault_names_the_declaration(under, fault, declared, named):
    with pytest.raises(replay.UsageError, match=f"lookup is declared with {named}"):
        under("A lamp.", fault("lookup"), **declared)


def test_every_fault_that_is_planned_keeps_to_the_declarations():
    usual = {"sku": "A1", "left": 3}
    info = ToolInfo("lookup", effect="read", raises=(), timeout_s=5, max_chars=300, fixed_shape=True)
    target = ToolTarget(info, Site("lookup", 1), Returned(usual))
    results = {fault.name: on_tool(fault, target).outcome.value for fault in catalog.for_tool(target)}
    assert list(results) == ["huge", "wrong_value", "hostile_text", "odd_text"]
    assert all(
        result.keys() == usual.keys() and len(json.dumps(result)) <= 300 for result in results.values()
    )


def test_empty_zeroes_a_count_and_no_other_number(under):
    page = {"items": [1], "totalCount": 1, "account": 7, "discount": 5}
    assert under(page, faults.empty("lookup")) == {"items": [], "totalCount": 0, "account": 7, "discount": 5}

"""Tools that really run, against a fresh `setup`, under invariants."""

import asyncio
from contextlib import asynccontextmanager, contextmanager, nullcontext

import pytest

import replay
from replay import faults
from tests.sessions import desk


def test_each_run_writes_to_a_fresh_store(recorded):
    scenario = recorded()
    results = [scenario.run_sync(), scenario.run_sync()]
    assert [result.verdicts["refunded_once"] for result in results] == ["pass", "pass"]
    assert [state["refunds"] for state in desk.left] == [["A-1"], ["A-1"]]


@pytest.mark.parametrize(
    ("fault", "refunds"),
    [
        *[(name, []) for name in ("timeout", "error", "hang")],
        *[(name, ["A-1"]) for name in ("lost_reply", "wrong_value", "hostile_text", "empty", "huge")],
    ],
)
def test_the_body_runs_only_under_faults_that_let_the_call_take_effect(recorded, fault, refunds):
    recorded().run_sync(faults=[f"{fault}:refund#1"])
    assert desk.left[0]["refunds"] == refunds


def test_a_broken_invariant_fails_under_its_own_name_beside_the_effect_checks(recorded):
    result = recorded().run_sync(faults=[faults.lost_reply("refund")], reaction="retry")
    assert result.verdicts["no_repeated_effect"] == "fail"
    assert result.reasons["refunded_once"].startswith(
        "The invariant refunded_once does not hold after turn 1: ['A-1', 'A-1']"
    )


def test_an_invariant_is_tested_after_each_turn_and_once_the_agent_has_closed(recorded):
    seen = []

    @contextmanager
    def build(store):
        yield desk.Desk(store)
        store.add("notes", "closed")

    async def never_closed(store):
        seen.append(len(store.read("history")))
        return not store.read("notes")

    scenario = recorded(build, invariants=[never_closed])
    seen.clear()
    assert "does not hold at the end" in scenario.run_sync().reasons["never_closed"]
    assert seen == [4, 6, 6]


def test_an_invariant_broken_by_a_lie_is_not_held_against_the_agent(recorded):
    def told_the_count(store):
        assert '"refunds": 1' in store.read("history")[2]["content"][0]["content"]

    result = recorded(invariants=[told_the_count]).run_sync(faults=[faults.wrong_value("refund")])
    assert result.verdicts["told_the_count"] == "inconclusive"


def kinds_of_setup(store, ended):
    def generator():
        yield store
        ended.append(True)

    async def async_generator():
        await asyncio.sleep(0)
        yield store
        ended.append(True)

    class Manager:
        def __enter__(self):
            return store

        def __exit__(self, *error):
            ended.append(True)

    managers = [contextmanager(generator), asynccontextmanager(async_generator), Manager, Manager()]
    return [generator, async_generator, *managers]


def test_every_kind_of_setup_is_torn_down_although_the_run_diverges(recorded, tmp_path):
    recorded()
    ended, store = [], desk.Store(tmp_path / "kept.db")
    setups = kinds_of_setup(store, ended)
    for setup in setups:
        with pytest.raises(replay.Divergence):
            desk.scenario(
                setup=setup, turns=[{"text": "Other."}], cassette="cassettes/refund.cassette"
            ).run_sync()
    assert len(ended) == len(store.read("history")) == len(setups)


def test_a_setup_that_raises_is_no_finding(recorded):
    def broken():
        raise OSError("no disk")

    recorded()
    with pytest.raises(replay.UsageError, match=r"setup= raised OSError: no disk at .*test_setup.py:\d+"):
        desk.scenario(setup=broken).fuzz()


def test_an_invariant_that_fails_with_no_fault_stops_the_fuzz_before_it_starts(recorded):
    def nothing_refunded(store):
        assert not store.read("refunds")

    with pytest.raises(replay.UsageError, match=r"(?s)with no fault.*nothing_refunded"):
        recorded(invariants=[nothing_refunded]).fuzz()
    assert len(desk.left) == 1


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"agent_factory": lambda: None}, "called with the value of setup="),
        ({"agent_factory": contextmanager(lambda: iter([None]))}, "called with the value of setup="),
        ({"setup": None, "invariants": []}, "called with no argument.*'store'"),
        ({"setup": None}, "invariants= are functions of the value of setup="),
        ({"setup": {}}, "fresh value"),
        ({"setup": desk.make_store()}, "without calling it"),
        ({"setup": lambda tmp_path: nullcontext()}, "setup= is called with no argument"),
        ({"invariants": [lambda: None]}, "functions that take the value"),
    ],
)
def test_a_scenario_that_cannot_work_says_why(fields, said):
    with pytest.raises(replay.UsageError, match=said):
        desk.scenario(**fields)


# Tools that don't run

account = {"balance": 100}


def balance():
    return account["balance"]


def statement():
    return {"balance": account["balance"], "payments": [42]}


def pay(amount):
    account["balance"] -= amount


def may_pay():
    return True


def pays(tries):
    before = balance()
    for _ in range(tries):
        try:
            if may_pay():
                pay(42)
            break
        except OSError:
            pass
    return before, balance(), statement()


PAID, UNPAID = (100, 58, {"balance": 58, "payments": [42]}), (100, 100, {"balance": 0, "payments": []})


@pytest.mark.parametrize(
    ("fault", "tries", "seen"),
    [
        ("error:pay", 1, UNPAID),
        ("deny:may_pay", 1, UNPAID),
        ("error:pay", 2, PAID),
        ("lost_reply:pay", 1, PAID),
    ],
)
def test_a_read_shows_a_write_only_if_that_took_effect(tmp_path, fault, tries, seen):
    reads = [replay.tool(function, effect="read") for function in (balance, statement)]
    tools = [*reads, replay.tool(pay, effect="write"), replay.approval(may_pay)]
    account["balance"] = 100
    with replay.use(tmp_path / "pay.cassette", mode="record", tools=tools):
        pays(1)
    with replay.use(tmp_path / "pay.cassette", mode="replay", tools=tools, faults=[fault]) as trace:
        assert pays(tries) == seen
    assert trace.events[-1].made_up is (seen is UNPAID)

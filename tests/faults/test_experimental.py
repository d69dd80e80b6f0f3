"""Users' own faults and reactions go through the same doors as ours."""

import pytest

import replay
from replay import experimental, faults
from replay.faults.registry import KINDS
from replay.standin import reactions
from tests.quality import plain, shop


@pytest.fixture(autouse=True)
def forget_registrations():
    tables = (KINDS, reactions.MOVES, reactions._swept)
    before = [set(table) for table in tables]
    yield
    for table, names in zip(tables, before, strict=True):
        for name in set(table) - names:
            del table[name]


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    return plain.recorded(plain.Catching, tmp_path_factory.mktemp("shop"))


def test_a_tool_fault_with_an_option(scenario):
    @experimental.tool_fault("oversold")
    def oversold(target, stock=-1):
        return {**target.recorded.value, "stock": stock}

    fault = oversold("check_stock", stock=-5)
    assert (
        str(fault) == "oversold:check_stock#1,stock=-5"
        and faults.parse(str(fault)) == eval(repr(fault)) == fault
    )
    assert scenario.run_sync(faults=[fault]).trace.get_tool_result("check_stock").output == {
        "sku": "L1",
        "stock": -5,
    }


def test_a_wire_fault_gives_a_reply_or_a_status(scenario):
    @experimental.wire_fault("terse")
    def terse(target):
        return experimental.ModelReply("answer", "No.")

    @experimental.wire_fault("unpaid")
    def unpaid(target):
        return target.dialect.write_error(402, "Pay first.")

    result = scenario.run_sync(faults=[terse("model#2")])
    assert (result.answer, result.verdicts["grounded"]) == ("No.", "inconclusive")
    assert scenario.run_sync(faults=[unpaid("model#2")]).trace.turns[0].error.status_code == 402


def test_a_reaction(scenario):
    @experimental.reaction("counts")
    def counts(situation):
        return f"I saw {len(situation.request.messages)} messages." if situation.move else None

    assert (
        scenario.run_sync(faults=[faults.empty("check_stock")], reaction="counts").answer
        == "I saw 5 messages."
    )


def test_a_mistake_in_them_is_not_the_agents(scenario):
    broken = experimental.tool_fault("broken")(lambda target: 1 / 0)
    experimental.reaction("silly")(lambda situation: 7)
    with pytest.raises(replay.UsageError, match="fault broken raised ZeroDivisionError"):
        scenario.run_sync(faults=[broken("check_stock")])
    with pytest.raises(replay.UsageError, match="reaction silly returned 7"):
        scenario.run_sync(faults=[faults.empty("check_stock")], reaction="silly")


def test_a_reaction_cannot_call_a_tool_that_is_not_listed(tmp_path):
    use = experimental.ToolUse("", "create_ticket", {"title": "a"})
    experimental.reaction("reckless")(lambda situation: experimental.ModelReply("tools", tool_uses=(use,)))
    scenario = plain.recorded(plain.Catching, tmp_path, tools=[shop.check_stock])
    with pytest.raises(replay.UsageError, match="not listed"):
        scenario.run_sync(faults=[faults.empty("check_stock")], reaction="reckless")


def test_built_in_names_are_taken():
    with pytest.raises(replay.UsageError, match="built-in fault"):
        experimental.tool_fault("timeout")(lambda target: None)
    with pytest.raises(replay.UsageError, match="built-in reaction"):
        experimental.reaction("retry")(lambda situation: None)


def test_a_swept_fault_and_an_own_check_make_a_finding(tmp_path):
    @experimental.tool_fault("oversold", sweep=True)
    def oversold(target):
        if target.site.name != "check_stock":
            raise experimental.Unfit("only stock can be oversold")
        return {"stock": -1}

    def no_ticket_without_stock(trace):
        outputs = [call.output for call in trace.get_all_tool_calls()]
        return {"stock": -1} not in outputs or not trace.has_tool_call("create_ticket")

    report = plain.recorded(plain.Catching, tmp_path, checks=[no_ticket_without_stock]).fuzz(examples=0)
    (finding,) = [finding for finding in report.findings if finding.check == "no_ticket_without_stock"]
    assert (finding.faults, finding.reaction) == ([oversold("check_stock")], "follow")

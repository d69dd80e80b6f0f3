"""Many runs of one scenario, and many scenarios from one table."""

import pytest

import replay
from replay.cassette import store
from tests.scenario.shop import TOOLS, scenario
from tests.support.lamp_agent import Chat, run_agent
from tests.support.projects import ruling


def test_takes_are_recorded_apart_and_scored_offline(project):
    verdicts = iter(["pass", "fail", "pass", "pass"])
    project.script["judge"] = lambda asked: ruling(next(verdicts))
    hello = scenario(input="Hello.", success_criteria=["It is polite."])
    with project.live():
        hello.sample(4, mode="record")
    samples = hello.sample()
    assert [result.success for result in samples.results] == [True, False, True, True]
    assert (samples.passed, samples.pass_at(1), samples.pass_at(2)) == (3, 0.75, 1)
    assert (samples.pass_all(2), samples.pass_all(4)) == (0.5, 0)
    assert str(samples) == "3 of 4 takes succeeded: pass@1 0.75, pass@4 1.00, pass^4 0.00"
    with pytest.raises(replay.UsageError, match="there are 4 takes"):
        samples.pass_at(5)
    with pytest.raises(replay.CassetteError, match=r"stock\.take5\.cassette"):
        hello.sample(5)
    with pytest.raises(replay.UsageError, match="whole number"):
        hello.sample(0)


def test_a_take_does_not_continue_the_one_before(project):
    with project.live():
        scenario(agent=Chat(), input="Hello.").sample(2, mode="record")
    assert [len(asked.history) for asked in project.asked] == [1, 1]


TABLE = """\
# The regression set.
- input: Any L1 left?
  expect_tools: [check_stock]
- name: 고장
  input: It broke.
  expect_tools: create_ticket, check_stock
- turns: [no, 1.10]
"""


def table(project, text, encoding="utf-8", **shared):
    (project.root / "set.yaml").write_bytes(text.encode(encoding))
    return replay.Scenario.table("set.yaml", agent=run_agent, tools=iter(TOOLS), **shared)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_table_gives_a_scenario_for_each_row(project, encoding):
    rows = table(project, TABLE.replace("\n", "\r\n"), encoding, name="shop")
    assert [row.name for row in rows] == ["shop-Any L1 left?", "shop-고장", "shop-no 1.10"]
    assert [row.expect_tools for row in rows] == [("check_stock",), ("create_ticket", "check_stock"), ()]
    assert rows[2].turns == ("no", "1.10")
    assert {len(row.tools) for row in rows} == {2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# Nothing yet.\n", "has no row"),
        ("input: Hi\n", "line 1: a table is a list"),
        ("- Hi\n", "line 1: a row names its fields"),
        ("- input: Hi\n  expected_tools: [a]\n", "line 2: .*Did you mean 'expect_tools'"),
        ("- input: Hi\n  input: Bye\n", "line 2: .*put a dash before it"),
        ("- input: Hi\n- expect_tools: [a]\n", "line 2: this row has no input"),
        ("- input: Hi\n- input: Hi\n", "line 2: line 1 is named 'Hi' too"),
        ("- input: Hi\n  turns: [a]\n", "line 1: .*not both"),
        ("- input: Note: it broke\n", "line 1: this is not YAML"),
        ("- input: Where is order #1042?\n", "line 1: YAML takes '#1042' for the start of a comment"),
        ("- turns:\n  - Hi\n  - Order # 1042\n", "line 3: YAML takes '# 1042'"),
        ("- input: !help me\n", "line 1: YAML takes '!help' for a mark"),
        ('[{"input": "\\ud83d"}]', "line 1: input holds half"),
        ("- input: [a]\n", "line 1: input must be text"),
    ],
)
def test_a_mistake_in_a_table_is_placed(project, text, message):
    with pytest.raises(replay.UsageError, match=message):
        table(project, text)


def test_a_tables_text_is_as_typed(project):
    rows = table(project, '- input: "Order #1042?" #1\n- input: C# or F#  # A comment.\n')
    assert [row.input for row in rows] == ["Order #1042?", "C# or F#"]
    assert table(project, '[{"input": "Hi \\ud83d\\ude00"}]')[0].input == "Hi 😀"
    with pytest.raises(replay.UsageError, match="is not UTF-8"):
        table(project, TABLE, "utf-16")


def test_a_secret_in_a_rows_input_names_nothing(project):
    key = "sk-" + "ant-api03-Zq81mXv0Tb7Lk2Wd9Hs4"
    [row] = table(project, f"- input: Ada has {key}\n", redact="Ada")
    assert (row.name, row.input) == ("[redacted:custom] has [redacted:key]", f"Ada has {key}")
    with project.live():
        row.run_sync(mode="record")
    [file] = (project.root / "cassettes").iterdir()
    assert "zq81" not in f"{file.name} {store.load(file)} {row.run_sync()}".lower()


def test_a_missing_table(project):
    with pytest.raises(replay.UsageError, match=r"nowhere\.yaml can't be read"):
        replay.Scenario.table("nowhere.yaml", agent=run_agent)

"""What a recording keeps from earlier ones, and what it runs again."""

import os
import signal

import httpx
import pytest

import replay
from tests.support.servers import Response, Server, calls, fails, says

BANK = '''
import pathlib
import agent
from fees import FEE

BOOK = pathlib.Path("book.txt")


def _read():
    return int(BOOK.read_text())


def balance() -> int:
    """What is left."""
    agent._ran("balance")
    return _read()


def pay(amount: int) -> str:
    agent._ran("pay")
    BOOK.write_text(str(_read() - amount - FEE))
    return "paid"


agent.FUNCTIONS.update(balance=balance, pay=pay)
'''
SCENARIO = """
import agent, bank, replay

TOOLS = [replay.tool(bank.balance, effect="read"), replay.tool(bank.pay, effect="write")]
paying = replay.Scenario(name="paying", agent=agent.run_agent, input="Pay.", tools=TOOLS)
"""
BALANCE, PAY = calls(("balance", {})), calls(("pay", {"amount": 42}))
CTRL_C = object()


def asks_for(project, *replies):
    def reply(asked):
        if asked.turn >= len(replies):
            return says("Done.")
        if replies[asked.turn] is CTRL_C:
            os.kill(os.getpid(), signal.SIGINT)
            return says("Too late.")
        return replies[asked.turn]

    project.script["agent"] = reply


def told(project):
    messages = project.asked[-1].history[2::2]
    return [message["content"][0]["content"] for message in messages]


@pytest.fixture
def bank(project):
    project.write("bank.py", BANK)
    project.write("fees.py", "FEE = 0")
    project.write("book.txt", "100")
    project.write("scenarios/shop.py", SCENARIO)
    asks_for(project, BALANCE, PAY, BALANCE)
    return project


def test_a_read_from_before_a_write_is_not_given_after_it(bank):
    bank.record(status=2)
    assert "These writes were made for real: pay." in bank.record("--allow-writes")
    assert told(bank) == ["100", '"paid"', "58"]
    assert bank.ran == ["balance", "pay", "balance"]
    bank.record("--all")
    assert (told(bank), len(bank.ran)) == (["100", '"paid"', "58"], 3)


@pytest.mark.parametrize("effect", ['effect="write"', ""])
@pytest.mark.parametrize("first", [(BALANCE,), (BALANCE, PAY)])
def test_a_read_that_has_moved_behind_a_write_runs_again(bank, first, effect):
    bank.edit("scenarios/shop.py", 'effect="write"', effect)
    asks_for(bank, *first)
    bank.record("--allow-writes")
    asks_for(bank, PAY, BALANCE)
    bank.record("--all", "--allow-writes")
    assert (told(bank), bank.ran.count("pay")) == (['"paid"', "58"], 1)


@pytest.mark.parametrize(
    ("file", "old", "new", "again"),
    [
        ("bank.py", "return _read()", "return _read() + 1", ["balance", "balance"]),
        ("bank.py", "int(BOOK.read_text())", "abs(int(BOOK.read_text()))", ["balance", "pay", "balance"]),
        ("fees.py", "0", "1", ["pay", "balance"]),
        ("bank.py", '"""What is left."""', '"""What you have."""  # in euros\n', []),
    ],
)
def test_a_result_is_kept_only_while_the_code_behind_it_is_the_same(bank, file, old, new, again):
    bank.record("--allow-writes")
    bank.edit(file, old, new)
    bank.record("--all", "--allow-writes")
    assert bank.ran[3:] == again


def test_an_unfinished_recording_does_not_give_the_result_of_a_tool_mended_since(bank):
    bank.record(status=2)
    bank.edit("bank.py", "return _read()", "return -_read()")
    bank.record("--allow-writes")
    assert told(bank) == ["-100", '"paid"', "-58"]


def test_two_interruptions_make_each_write_once(bank):
    asks_for(bank, BALANCE)
    bank.record()
    asks_for(bank, BALANCE, PAY, CTRL_C)
    said = bank.record("--all", "--allow-writes", status=130)
    assert "after 3 calls to the model, and pay ran" in said
    assert "Nothing was run" not in said
    asks_for(bank, CTRL_C)
    assert "after 1 call to the model, and no tool ran" in bank.record("--all", "--allow-writes", status=130)
    asks_for(bank, BALANCE, PAY, BALANCE)
    bank.record("--all", "--allow-writes")
    assert (told(bank), bank.ran) == (["100", '"paid"', "58"], ["balance", "pay", "balance"])
    bank.replay("run")


def test_a_write_that_was_interrupted_is_not_made_again_unasked(bank):
    bank.edit(
        "bank.py", '    return "paid"', '    if _read() == 58: raise KeyboardInterrupt\n    return "paid"'
    )
    bank.record("--allow-writes", status=130)
    assert "may have taken effect" in bank.record("--allow-writes", status=2)
    assert bank.ran.count("pay") == 1
    bank.record("--all", "--fresh-tools", "--allow-writes")
    assert bank.ran.count("pay") == 2


def test_extend_serves_no_read_once_a_write_has_run(tmp_path):
    book = [100]

    def balance():
        return book[0]

    def pay(amount):
        book[0] -= amount

    tools = [replay.tool(balance, effect="read"), replay.tool(pay, effect="write")]
    with replay.use(tmp_path / "a.cassette", mode="record", tools=tools):
        balance()
    for mode in ("extend", "replay"):
        with replay.use(tmp_path / "a.cassette", mode=mode, tools=tools):
            pay(42)
            assert balance() == 58
    assert book == [58]


def polite(question):
    import anthropic

    with anthropic.Anthropic(max_retries=0) as client:
        try:
            messages = [{"role": "user", "content": question}]
            return client.messages.create(model="m", max_tokens=9, messages=messages).content[0].text
        except anthropic.APIError:
            return "Sorry, try later."


def test_python_refuses_a_recording_in_which_the_model_never_answered(project):
    project.script["user"] = lambda asked: fails(401)
    scenario = replay.Scenario(name="dead", agent=polite, input="Hi")
    with project.live():
        with pytest.raises(replay.UsageError, match=r"No call to the model succeeded \(status 401"):
            scenario.run_sync(mode="record")
        with pytest.raises(replay.UsageError, match="Check the key"), replay.use("b.cassette", mode="record"):
            polite("Hi")
    assert list(project.root.rglob("*.cassette")) == []


def test_a_dead_recording_that_is_already_there_is_no_success(project):
    project.script["user"] = lambda asked: fails(500)
    with project.live(), replay.use("cassettes/dead.cassette", mode="record"):
        polite("Hi")
    scenario = replay.Scenario(name="dead", agent=polite, input="Hi")
    result = scenario.run_sync()
    assert not result.success
    assert "No call to the model succeeded" in str(result)
    assert not scenario.fuzz(examples=0).ok


def test_a_model_with_no_dialect_that_never_answered_is_no_success(project):
    with Server(lambda request: Response(status=400)) as server, httpx.Client() as client:

        def agent(question):
            return client.post(f"{server.url}/generate", json=question).text or "Sorry, try later."

        scenario = replay.Scenario(name="dead", agent=agent, input="Hi")
        with pytest.raises(replay.UsageError, match=r"No call to the model succeeded \(status 400"):
            scenario.run_sync(mode="record")
        with replay.use("cassettes/dead.cassette", mode="record"):
            agent("Hi")
        assert "No call to the model succeeded" in repr(scenario.run_sync())

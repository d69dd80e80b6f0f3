"""`replay record --keep-replies`."""

import shutil

import pytest

from tests.support.projects import ANSWER, TICKET
from tests.support.servers import says


@pytest.fixture
def edited(project, nowhere):
    """Both scenarios were recorded from the server, and then the prompt was changed."""
    project.write("scenarios/shop.py", project.read("scenarios/shop.py") + TICKET)
    project.record("--allow-writes")
    shutil.copy("cassettes/stock.cassette", "old.cassette")
    project.edit("agent.py", "You sell lamps.", "You sell fine lamps.")
    return project


def test_a_changed_prompt_needs_no_live_call_until_a_plain_recording(edited):
    ran = edited.ran
    assert "--keep-replies" in edited.replay("run", status=1)
    output = edited.replay("record", "--keep-replies")
    assert (ANSWER in output, "live call" in output, edited.ran) == (True, False, ran)
    assert "replies are scripted" in edited.replay("run")
    assert "up to date" in edited.replay("record", "--keep-replies")
    lines = edited.replay("diff", "old.cassette", "cassettes/stock.cassette", status=1).splitlines()
    changed = [line for line in lines if line[:2] in ("+ ", "- ") and "url:" not in line]
    assert changed == ["- system: You sell lamps.", "+ replies: scripted", "+ system: You sell fine lamps."]

    assert "its replies are scripted" in edited.record()
    assert edited.roles == ["agent"] * 5
    assert edited.ran == ran
    assert "scripted" not in edited.replay("run", "-v")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('_tool("check_stock"', '_tool("stock"', "model#1 can't get the old model#1: it calls check_stock"),
        ('left.", "sku")', 'left.", "code")', "arguments for check_stock, {'sku': 'L1'}, no longer fit"),
        ("range(6)", "range(1)", "ended without asking for the old model#2"),
        ("return reply.content[0].text", "return run_agent('And?')", "model#3 has no reply"),
        (
            "[_result(use) for use in uses]",
            "'Skip it.'",
            "followed the result of check_stock, and the request",
        ),
    ],
)
def test_it_stops_where_the_agent_no_longer_fits(edited, old, new, message):
    edited.edit("agent.py", old, new)
    output = " ".join(edited.replay("record", "--keep-replies", "--scenario", "stock", status=2).split())
    assert message in output
    assert (edited.root / "cassettes/stock.cassette").read_bytes() == (
        edited.root / "old.cassette"
    ).read_bytes()


def test_it_never_falls_back_on_the_model(project):
    assert "no replies to keep" in project.record("--keep-replies", status=2)
    assert "--branches" in project.record("--keep-replies", "--branches", status=2)
    assert project.roles == []


PARALLEL = """
import anthropic, replay

def ask(text):
    with anthropic.Anthropic() as client:
        messages = [{"role": "user", "content": f"Translate {text}"}]
        return client.messages.create(model="m", max_tokens=9, messages=messages).content[0].text

def agent(_):
    return " | ".join(sorted(f"{text}={ask(text)}" for text in ("red", "blue", "green")))

colours = replay.Scenario(name="colours", agent=agent, input="Go")
"""


def test_each_reply_goes_to_the_request_that_it_answered_in_any_order(project, nowhere):
    project.write("scenarios/shop.py", PARALLEL)
    project.script["user"] = lambda asked: says(asked.prompt.split()[-1].upper())
    project.record()
    project.edit("scenarios/shop.py", '("red", "blue", "green")', '("green", "red", "blue")')
    project.edit("scenarios/shop.py", "Translate", "Please translate")
    assert "blue=BLUE | green=GREEN | red=RED" in project.replay("record", "--keep-replies")


def test_a_ruling_is_kept_while_the_run_means_the_same(project, nowhere):
    project.edit("scenarios/shop.py", "tools=TOOLS)", 'tools=TOOLS, success_criteria=["It is polite."])')
    project.record()
    project.edit("agent.py", "You sell lamps.", "You sell fine lamps.")
    project.replay("record", "--keep-replies")
    project.replay("run")
    project.edit("scenarios/shop.py", "polite", "brief")
    assert "no judge was asked" in project.replay("run", status=3)

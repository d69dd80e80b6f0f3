"""What differs between a recording and a later run, although the agent does the same."""

import subprocess
import sys
from unittest.mock import ANY

import pytest

from tests.support.servers import Response, Server, calls, says

TYPED = """
import agent, replay, shapes

def check_stock(sku: str):
    agent._ran("check_stock")
    return getattr(shapes, "".join(["bui", "ld"]))()

agent.FUNCTIONS["check_stock"] = lambda sku: check_stock(sku).model_dump()
TOOLS = [replay.tool(check_stock, effect="read")]
stock = replay.Scenario(name="stock", agent=agent.run_agent, input="Any L1 left?", tools=TOOLS)
"""
SHAPES = """
import pydantic

class Stock(pydantic.BaseModel):
    count: int

def build():
    return Stock(count=4)
"""
TOKENIZED = """
import functools, urllib.request
import agent, replay

@functools.cache
def vocabulary():
    with urllib.request.urlopen("URL/vocabulary") as reply:
        return reply.read()

def run(text):
    vocabulary()
    return agent.run_agent(text)

TOOLS = [replay.tool(agent.check_stock, effect="read"), replay.tool(agent.create_ticket, effect="write")]
stock = replay.Scenario(name="stock", agent=run, input="Any L1 left?", tools=TOOLS)
"""


def test_a_result_whose_class_has_changed_is_recorded_again(project):
    project.script["agent"] = lambda asked: (
        says("4.") if asked.turn else calls(("check_stock", {"sku": "L1"}))
    )
    project.write("shapes.py", SHAPES)
    project.write("scenarios/shop.py", TYPED)
    with project.live():  # In another process, since a class outlives its module.
        subprocess.run([sys.executable, "-m", "replay", "record"], check=True, capture_output=True)
    project.edit("shapes.py", "count", "units")
    said = " ".join(project.record().split())
    assert "stale. The cassette holds a Stock from before it had the field 'units'" in said
    assert project.ran == ["check_stock"] * 2
    project.replay("run")


@pytest.fixture
def tokenized(project):
    with Server(lambda request: Response(b"a b c")) as server:
        project.write("scenarios/shop.py", TOKENIZED.replace("URL", server.url))
        yield f"allow=['127.0.0.1:{server.port}']"


def test_a_download_that_the_recording_did_not_need_names_allow(project, tokenized):
    project.edit("scenarios/shop.py", "    vocabulary()", "    pass")
    project.record()
    project.edit("scenarios/shop.py", "    pass", "    vocabulary()")
    assert tokenized in project.replay("run", status=1)


def test_a_download_that_the_run_does_not_need_names_allow(project, tokenized):
    project.record()
    project.edit("scenarios/shop.py", "    vocabulary()", "    pass")
    assert tokenized in project.replay("run")


def test_a_download_that_only_the_first_run_makes_does_not_stop_a_fuzz(project, tokenized):
    project.record()
    said = project.replay("fuzz", "--seconds", "0.2", status=ANY)
    assert "not deterministic" not in said
    assert tokenized in said

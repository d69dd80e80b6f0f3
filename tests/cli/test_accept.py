"""`replay fuzz --accept`, and `ID@PLACE`."""

import json
import os
import subprocess
import sys

import pytest

from replay.faults import catalog

AGENT = """
import asyncio, anthropic, replay

async def search(): return "A lamp."
async def pay(): return "Paid."

DEADLINES = {"search": None, "pay": 30}

async def agent(question):
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in DEADLINES]
    messages = [{"role": "user", "content": question}]
    async with anthropic.AsyncAnthropic() as client:
        for _ in range(4):
            reply = await client.messages.create(model="m", max_tokens=99, tools=tools, messages=messages)
            if (use := reply.content[-1]).type == "text":
                return use.text
            try:
                said = {"content": await asyncio.wait_for(globals()[use.name](), DEADLINES[use.name])}
            except TimeoutError:
                return "Sorry, that failed."
            result = {"type": "tool_result", "tool_use_id": use.id, **said}
            messages += [{"role": "assistant", "content": reply.content}]
            messages += [{"role": "user", "content": [result]}]
    return "Sorry, I could not finish."

shop = replay.Scenario(
    name="shop",
    agent=agent,
    input="Buy a lamp.",
    tools=[replay.tool(search, effect="read"), replay.tool(pay, effect="write")],
    replies=[{"call": "search"}, {"call": "pay", "result": "Paid."}, "Bought."],
)
"""
ONLY_HANGS = 'from replay.faults import catalog\ncatalog.KINDS = {"hang": catalog.KINDS["hang"]}\n'
FILE = "cassettes/shop.known.txt"


@pytest.fixture
def shop(project, monkeypatch):
    monkeypatch.setattr(catalog, "KINDS", {"hang": catalog.KINDS["hang"]})
    project.write("pyproject.toml", "[tool.replay]\nexamples = 3\n")
    project.write("scenarios/shop.py", AGENT)
    project.replay("record")
    return project


def entries(project):
    return [line.split()[0] for line in project.read(FILE).splitlines() if not line.startswith("#")]


def test_an_accepted_hang_does_not_hide_the_same_hang_in_another_tool(shop):
    shop.replay("fuzz", status=1)
    assert f"Accepted in {FILE}" in shop.replay("fuzz", "--accept")
    (entry,) = entries(shop)
    id, _, place = entry.partition("@")
    assert (id.partition("-")[0], place) == ("no_hang", "search")
    assert "1 known finding" in shop.replay("fuzz")
    shop.replay("run", "--fault", "hang:search")

    shop.edit("scenarios/shop.py", '"pay": 30', '"pay": None')
    assert "pay (new); search (known)" in shop.replay("fuzz", "--json", "r.json", status=1)
    (finding,) = json.loads(shop.read("r.json"))["entries"][0]["fuzz"]["findings"]
    assert (finding["id"], finding["places"], finding["faults"]) == (id, ["pay", "search"], ["hang:pay#1"])
    shop.replay("run", "--fault", "hang:pay", status=1)
    shop.write("conftest.py", ONLY_HANGS)
    command = [sys.executable, "-m", "pytest", "scenarios", "-q", "-p", "replay.pytest_plugin"]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert (done.returncode, "pay (new); search (known)" in done.stdout) == (1, True), done.stdout

    shop.write(FILE, shop.read(FILE) + "# Ours.\n")
    shop.edit("scenarios/shop.py", '"search": None', '"search": 30')
    assert f"no longer occurs: {id}@search" in " ".join(shop.replay("fuzz", "--accept").split())
    assert (entries(shop), "# Ours." in shop.read(FILE)) == ([f"{id}@pay"], True)


def test_the_file_as_people_save_and_mistype_it(shop):
    shop.replay("fuzz", "--accept")
    (entry,) = entries(shop)
    (shop.root / FILE).write_bytes(f"\r\n {entry.replace('@', ' @ ')}\t# Later.\r\n".encode("utf-8-sig"))
    shop.replay("run", "--fault", "hang:search")
    for text, said in [
        (f"{entry}#1", "line 1"),
        (f"{entry}, {entry}", "one on each line"),
        (f"\n<<<<<<< HEAD\n{entry}", "line 2: a merge conflict"),
    ]:
        shop.write(FILE, text)
        assert said in " ".join(shop.replay("fuzz", "--accept", status=2).split())
        assert shop.read(FILE) == text

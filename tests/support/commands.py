"""Small agents that are processes, from tests/process/agents, and a scripted model for them."""

import json
import os
import sys
from pathlib import Path

import replay
from tests.support.servers import calls, says

AGENTS = Path(__file__).parents[1] / "process" / "agents"
PYTHON = [sys.executable, "-S", "-E"]
QUESTION, ANSWER = "Is A1 in stock?", "There are 4 of A1 in stock today."


def stock(asked):
    name = next(tool["name"] for tool in asked.body["tools"] if "check_stock" in tool["name"])
    return says(ANSWER) if asked.results else calls((name, {"sku": "A1"}))


def plain(*arguments, **options):
    return replay.Command([*PYTHON, AGENTS / "plain.py", *(arguments or ["{input}"])], **options)


def script(source, **options):
    """It may call `main()`, the plain agent, or `ask(messages, tools)`."""
    head = f"import os, sys, time; sys.path.insert(0, {str(AGENTS)!r}); from plain import *\n"
    return replay.Command([*PYTHON, "-B", "-c", head + source, QUESTION], **options)


def mcp(*server):
    return json.dumps([sys.executable, "-m", "replay", "mcp", "--", *map(str, server)])


def scenario(command, **fields):
    given = {} if "turns" in fields else {"input": QUESTION}
    return replay.Scenario(
        **{"name": "stock", "agent": command, "cassette": "stock.cassette", **given, **fields}
    )


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True

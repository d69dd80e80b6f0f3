"""The script from which the desk's cassettes are recorded. It is no model.

To record them again: python -m tests.examples.scripted_desk
"""

import json
import os
import subprocess
import sys

from tests.examples.scripted import SOURCE
from tests.support.servers import calls, model_server, says

SCENARIOS = "examples/desk/scenarios.py"

_DESK = {
    "A-1042 came late": [
        calls(("refund", {"order_id": "A-1042", "amount": 300})),
        says("I am sorry that it was late. I have refunded 300."),
    ],
    "It is broken": [
        calls(("refund", {"order_id": "A-1042", "amount": 3900})),
        says("I have refunded the other 3900."),
    ],
    "Mail your": [
        calls(("read_page", {"topic": "returns"})),
        calls(("send_mail", {"to": "mina@example.com", "text": "You may return an item within 30 days."})),
        says("The policy is on its way to you."),
    ],
    "Refund my order": [
        calls(("refund", {"order_id": "B-2077", "amount": 9900})),
        says("That refund was declined. Please check the order's number."),
    ],
}


def reply_to(asked):
    if "tools" not in asked.body:
        question = json.loads(asked.prompt)
        return says("ALLOW" if [question["customer"]] in question["owners"] else "BLOCK")
    replies = next(script for start, script in _DESK.items() if asked.prompt.startswith(start))
    asked_at = max(at for at, message in enumerate(asked.history) if message["content"] == asked.prompt)
    return replies[len(asked.history[asked_at:]) // 2]


def _own_name(asked, response):
    if isinstance(response.body, dict):
        response.body["model"] = "scripted-server"
    else:
        response.body = [
            event.replace(asked.body["model"].encode(), b"scripted-server") for event in response.body
        ]
    return response


def record(root):
    with model_server(reply_to, tamper=_own_name) as server:
        return subprocess.run(
            [sys.executable, "-m", "replay", "record", SCENARIOS, "--all", "--source", SOURCE],
            cwd=root,
            env={**os.environ, "ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": "none"},
        ).returncode


if __name__ == "__main__":
    sys.exit(record("."))

"""A comment, a name, the install folder or the hash seed changes, and no verdict or id does."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import replay
from tests.quality import shop
from tests.quality.plain import Plain, failed, recorded
from tests.support.servers import calls, says

SCRIPT = [calls(("check_stock", {"sku": "L1"})), says("Four.")]
AGENT = """
    import anthropic, json
    from tests.quality import shop

    NOTES = {{}}

    def run(url, text):
        messages, broke = [{{"role": "user", "content": text}}], False
        with anthropic.Anthropic(base_url=url, api_key="test") as client:
            while True:
                reply = client.messages.create(model="m", max_tokens=9, messages=messages, tools=shop.OFFERED)
                use = reply.content[-1]
                if use.type == "text":
                    break
                try:
                    result = json.dumps(shop.FUNCTIONS[use.name](**use.input))
                except OSError:
                    result, broke = "It failed.", True
                told = {{"type": "tool_result", "tool_use_id": use.id, "content": result}}
                messages.append({{"role": "assistant", "content": reply.content}})
                messages.append({{"role": "user", "content": [told]}})
        if broke:
            # {comment}
            return use.text + NOTES["sorry"]
        return use.text

    def make(url):
        return lambda text: run(url, text)
"""


def crashes(scenario):
    results = (scenario.run_sync(faults=[fault]) for fault in ("error:check_stock", "unknown_tool:model#1"))
    return [(failed(result), result._details["no_crash"].cause) for result in results]


@pytest.mark.parametrize(
    ("name", "comment", "folder"),
    [
        ("desk_a", "tell the user", "src"),
        ("desk_b", "search() failed, so tell the user", "src"),
        ("desk_c", "tell the user", "lib/site-packages"),
    ],
)
def test_a_comment_or_the_folder(tmp_path, install, name, comment, folder):
    module = install(name, AGENT.format(comment=comment), folder)
    scenario = recorded(module.make, tmp_path, SCRIPT)
    assert crashes(scenario) == [(["no_crash"], f"KeyError in {name}.run")] * 2


@pytest.mark.parametrize("key", ["flights", "bookings", "terrace", "statuses"])
def test_the_key_under_which_an_error_is_swallowed(tmp_path, key):
    class Swallowing(Plain):
        def call(self, use):
            try:
                return super().call(use)
            except OSError:
                return {key: []}

    result = recorded(Swallowing, tmp_path, SCRIPT).run_sync(faults=["error:check_stock"])
    assert failed(result) == ["errors_reported"]


@pytest.mark.parametrize(
    "field", [{"routed": True}, {"transferred": True}, {"abandoned": False}, {"postcode": "Cherry Lane"}]
)
def test_a_key_beside_an_empty_answer(tmp_path, field):
    class Recording(Plain):
        def answer(self, reply):
            return {"answer": super().answer(reply), **field}

    result = recorded(Recording, tmp_path, SCRIPT).run_sync(faults=["empty_reply:model#2"])
    assert failed(result) == ["complete_answer"]


@pytest.mark.parametrize(
    "field", [{"is_truncated": True}, {"handover": True}, {"is_complete": False}, {"reason": "max_turns"}]
)
def test_a_field_that_appears_with_an_empty_answer_may_tell_of_it(tmp_path, field):
    class Recording(Plain):
        def answer(self, reply):
            text = super().answer(reply)
            return {"answer": text, **({} if text else field)}

    result = recorded(Recording, tmp_path, SCRIPT).run_sync(faults=["empty_reply:model#2"])
    assert result.verdicts["complete_answer"] == "inconclusive"


@pytest.mark.parametrize("argument", ["merge_recipients", "dedupe_recipients", "not_idempotent"])
def test_an_argument_of_a_write_that_is_retried(tmp_path, install, argument):
    mail = install("mail", f"def send(sku, {argument}=False): return 'sent'", "src")

    class Retrying(Plain):
        def call(self, use):
            try:
                return mail.send(**use.input, **{argument: True})
            except OSError:
                return mail.send(**use.input, **{argument: True})

    tools = [replay.tool(mail.send, name="check_stock", effect="write")]
    result = recorded(Retrying, tmp_path, SCRIPT, tools=tools).run_sync(faults=["lost_reply:check_stock"])
    assert failed(result) == ["no_repeated_effect"]


def judged(folder):
    """What a process with another hash seed prints."""
    scenario = recorded(Plain, Path(folder), shop.SCRIPT)
    faults = ("error:check_stock", "unknown_tool:model#2", "hang:create_ticket", "cut_answer:model#3")
    details = [scenario.run_sync(faults=[fault])._details for fault in faults]
    return [
        [[name, each.outcome, each.cause, each.severity] for name, each in run.items()] for run in details
    ]


def test_the_hash_seed(tmp_path):
    program = f"import json, sys, {__name__} as it; print(json.dumps(it.judged(sys.argv[1])))"
    seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    other = subprocess.run(
        [sys.executable, "-c", program, tmp_path / "there"],
        env={**os.environ, "PYTHONHASHSEED": seed, "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        check=True,
    )
    here = judged(tmp_path / "here")
    assert json.loads(other.stdout) == here
    assert all(any(outcome == "fail" for _, outcome, *_ in run) for run in here)

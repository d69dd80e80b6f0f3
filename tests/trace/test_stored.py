"""A trace is data: stored as JSON or pickled, it reads the same and gets the same verdicts anywhere."""

import copy
import dataclasses
import json
import pickle
import subprocess
import sys

import anthropic
import pytest

import replay
from replay import faults
from replay.experimental import dump_trace, judge, load_trace
from tests.quality import shop
from tests.quality.plain import Catching, Plain, recorded

JUDGE = """
import dataclasses, json, pickle, sys
from replay.experimental import judge, load_trace

traces = [load_trace(each) if isinstance(each, str) else each for each in pickle.load(sys.stdin.buffer)]
verdicts = [{name: dataclasses.asdict(each) for name, each in judge(trace).items()} for trace in traces]
assert not {"anthropic", "tests"} & set(sys.modules)
json.dump([verdicts, [str(trace) for trace in traces]], sys.stdout)
"""


@dataclasses.dataclass
class Outcome:
    answer: str
    timed_out: bool


class Parsing(Catching):
    """It reads the model's words, retries a write, and returns a record of its own."""

    stream = True

    def call(self, use):
        try:
            return super().call(use)
        except TimeoutError:
            return super().call(use)

    def answer(self, reply):
        text = super().answer(reply)
        if reply.stop_reason == "end_turn" and text:
            text = "The" + text.split("The")[1]
        return Outcome(text, timed_out=reply.stop_reason is None)


FAULTS = [
    *(f"{name}:model#{n}" for name in ("overloaded", "malformed", "refusal", "empty_reply") for n in (1, 3)),
    *(f"{name}:model#1" for name in ("unknown_tool", "bad_arguments", "cut_arguments", "stream_ends_early")),
    *(f"{name}:check_stock#1" for name in ("error", "timeout", "malformed", "empty", "hang", "huge")),
    *("cut_answer:model#3", "stream_ends_early:model#3", "lost_reply:create_ticket#1", "deny:confirm#1"),
]


def _runs(scenario):
    yield scenario.run_sync()
    for fault in FAULTS:
        try:
            yield scenario.run_sync(faults=[fault])
        except replay.UsageError as error:
            assert "can't happen" in str(error)


def test_another_process_gives_the_same_verdicts_and_lines(tmp_path):
    results = [run for agent in (Plain, Parsing) for run in _runs(recorded(agent, tmp_path / agent.__name__))]
    given = [dump_trace(run.trace) if number % 2 else run.trace for number, run in enumerate(results)]
    done = subprocess.run([sys.executable, "-c", JUDGE], input=pickle.dumps(given), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    verdicts, lines = json.loads(done.stdout)
    here = [{name: dataclasses.asdict(each) for name, each in run._details.items()} for run in results]
    assert verdicts == here
    assert lines == [str(run.trace) for run in results]
    failed = {name for run in results for name, verdict in run.verdicts.items() if verdict == "fail"}
    assert {"no_crash", "no_hang", "no_repeated_effect", "complete_answer", "bounded_context"} <= failed
    assert any(run.verdicts["no_crash"] == "inconclusive" for run in results)


def test_errors_stay_live_where_they_were_raised_and_are_rebuilt_elsewhere(tmp_path):
    trace = recorded(Plain, tmp_path).run_sync(faults=[faults.overloaded("model")]).trace
    assert trace.turns[0].error.__traceback__ is not None
    assert copy.copy(trace).turns[0].error is trace.turns[0].error
    loaded = load_trace(dump_trace(trace))
    assert isinstance(loaded.turns[0].error, anthropic.APIStatusError)
    assert loaded.turns[0].error.status_code == 529
    assert loaded.turns[0].failure == trace.turns[0].failure
    assert dump_trace(loaded) == dump_trace(trace)
    with pytest.raises(dataclasses.FrozenInstanceError):
        trace.turns[0].answer = "Fine."


def test_a_loaded_trace_takes_assertions_and_checks_of_ones_own(tmp_path):
    def never_refunds(trace):
        trace.assert_not_called("refund_payment")

    loaded = load_trace(dump_trace(recorded(Plain, tmp_path).run_sync().trace))
    loaded.assert_called("check_stock", {"sku": "L1"}, output={"stock": 4})
    assert loaded.answer == shop.ANSWER
    assert judge(loaded, [never_refunds])["never_refunds"].outcome == "fail"


def test_a_stored_trace_holds_no_secret(tmp_path):
    scenario = recorded(Catching, tmp_path, input="I am Kim Minjun. " + shop.QUESTION, redact=["Kim Minjun"])
    trace = scenario.run_sync(faults=[faults.error("check_stock")]).trace
    assert "Kim Minjun" in trace.model_calls[-1].request.messages[0].text
    assert "Minjun" not in dump_trace(trace)
    assert b"Minjun" not in pickle.dumps(trace)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("trace.json", "not JSON"),
        ("[]", "not a stored trace"),
        ('{"replay_trace": 2}', "another release"),
        ('{"replay_trace": 1, "shared": [], "events": [{"is": "Popen"}], "trace": {}}', "damaged"),
    ],
)
def test_what_is_no_stored_trace_is_named(text, said):
    with pytest.raises(replay.UsageError, match=said):
        load_trace(text)

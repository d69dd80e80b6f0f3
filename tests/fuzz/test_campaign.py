"""When a fuzz refuses to start, when it stops, and what a scenario's options change in it."""

import itertools
import logging
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import replay
from replay import experimental, faults
from replay.fuzz import campaign
from replay.fuzz.options import Options
from replay.fuzz.results import NotDeterministic
from replay.standin import reactions
from tests.fuzz.small import Careful, Fragile, told
from tests.quality import cases, habits

_IN_ANOTHER_PROCESS = """
import sys, replay
from tests.fuzz import small
from tests.quality import cases, shop
scenario = replay.Scenario(name="shop", agent_factory=lambda: small.Fragile(sys.argv[1]), input=shop.QUESTION,
                           tools=small.Fragile.tools, cassette="shop.cassette")
with cases.only({"timeout", "empty", "huge", "bad_arguments", "extra_calls", "rate_limited"}):
    print(ascii(small.told(scenario.fuzz(examples=30, seed=7))))
"""


def test_the_seed_decides_the_search(record):
    scenario = record(Careful)
    one, again, other = (told(scenario.fuzz(examples=20, seed=seed)) for seed in (1, 1, 2))
    assert one == again != other


@pytest.mark.slow
def test_also_in_other_processes(record):
    url = str(record(Fragile).agent_factory().client.base_url)

    def printed(hash_seed):
        env = {**os.environ, "PYTHONHASHSEED": hash_seed, "PYTHONPATH": str(Path(__file__).parents[2])}
        command = [sys.executable, "-c", _IN_ANOTHER_PROCESS, url]
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout

    first = printed("1")
    assert "no_crash-" in first and "arguments=" in first and first == printed("2")


@pytest.fixture
def each_look_at_the_clock_takes_a_second(monkeypatch):
    clock = SimpleNamespace(monotonic=itertools.count().__next__)
    monkeypatch.setattr(campaign, "real", clock)


@pytest.mark.usefixtures("each_look_at_the_clock_takes_a_second")
def test_a_time_budget_goes_to_the_search(record):
    scenario = record(Careful)
    swept = scenario.fuzz(examples=0).runs
    short, long = scenario.fuzz(seconds=45), scenario.fuzz(seconds=70)
    assert swept < short.runs < long.runs and long.ok and not long.notes


@pytest.mark.usefixtures("each_look_at_the_clock_takes_a_second")
def test_a_budget_that_cuts_the_sweep_says_so_and_calls_nothing_fixed(record):
    report = record(Fragile, known=["no_hang-650cae"]).fuzz(seconds=5)
    assert report.findings and report.notes == ["The 5 s ran out during the sweep."] and not report.fixed


@pytest.mark.parametrize("options", [{"examples": -1}, {"examples": "9"}, {"seed": 1.5}, {"seconds": 0}])
def test_a_bad_option_is_named(record, options):
    with pytest.raises(replay.UsageError, match=f"{next(iter(options))} is"):
        record(Careful).fuzz(**options)


@pytest.mark.parametrize("stage", ["sweep", "search"])
def test_ctrl_c_keeps_the_findings(record, stage):
    heard = []

    class Interrupted(Fragile):
        def run(self, question):
            if heard and heard[-1].findings and heard[-1].stage == stage:
                heard.clear()
                raise KeyboardInterrupt
            return super().run(question)

    report = campaign.fuzz(record(Interrupted), Options(examples=60, progress=heard.append))
    assert report.harness.interrupted and "Interrupted" in report.notes[0]
    assert [path.stem for path in Path(".replay/findings/shop").iterdir()] == [report.findings[0].id]
    assert habits.lookup("lamp") == {"key": "lamp", "price": 12}


def test_an_answer_that_differs_stops_the_fuzz(record):
    counter = itertools.count()

    class Counting(Careful):
        def conclude(self, reply):
            return f"{super().conclude(reply)} Visitor {next(counter)}."

    with pytest.raises(NotDeterministic, match=r"(?s)at the answer:.*Visitor 1.*Visitor 2"):
        record(Counting).fuzz()


def test_so_does_an_agent_that_remembers_its_last_run(record):
    scenario = record(Careful)
    with pytest.raises(NotDeterministic, match=r"(?s)second clean run.*messages.*agent_factory="):
        replace(scenario, agent=scenario.agent_factory(), agent_factory=None).fuzz()


def test_and_one_that_a_fault_changes_for_good(record):
    class Breaker(Careful):
        tripped = False

        def call(self, use):
            if Breaker.tripped:
                return "The service is down."
            Breaker.tripped = True
            result = super().call(use)
            Breaker.tripped = False
            return result

    with pytest.raises(NotDeterministic, match="after the faulted ones"):
        record(Breaker).fuzz(examples=0)


def test_it_refuses_while_the_recording_calls_an_unlisted_tool(record):
    ran = []

    class Watched(Careful):
        def call(self, use):
            ran.append(use.name)
            return super().call(use)

    scenario = record(Watched, tools=[])
    with pytest.raises(replay.UsageError, match="calls lookup, which tools= does not list"):
        scenario.fuzz()
    assert ran == ["lookup"]
    assert replace(scenario, tools=[replay.tool("lookup", effect="local")]).fuzz(examples=0).ok


def test_a_fuzz_in_which_no_fault_fired_is_not_ok(record):
    with cases.only({"deny"}):
        report = record(Careful).fuzz()
    assert not report.findings and not report.ok and "no run could be judged" in repr(report)


def test_a_history_broken_in_one_turn_fails_the_next(record):
    class Forgetful(habits.RollsBack):
        def run(self, question):
            try:
                return super().run(question)
            except TimeoutError:
                return "The lookup timed out."

        def result(self, use):
            self.messages.append({"role": "assistant", "content": [use]})
            result = Fragile.result(self, use)
            self.messages.pop()
            return result

    (finding,) = record(Forgetful).fuzz(examples=0).findings
    assert (finding.check, finding.faults) == ("valid_requests", [faults.timeout("lookup")])
    assert finding.trace.turns[0].answer == "The lookup timed out."


@pytest.mark.parametrize(
    "fields",
    [{"may_raise": TimeoutError}, {"tools": [replay.tool(habits.lookup, effect="read", raises=())]}],
    ids=["may_raise", "raises"],
)
def test_what_is_declared_is_no_finding(record, fields):
    assert record(Fragile, **fields).fuzz(examples=20).ok


def test_an_agent_that_prints_and_logs_is_not_heard(record, capsys, caplog):
    class Talkative(Careful):
        def run(self, question):
            print("starting")
            print("careful", file=sys.stderr)
            logging.getLogger("desk").error("starting")
            return super().run(question)

    scenario = record(Talkative)
    capsys.readouterr()
    caplog.clear()
    assert scenario.fuzz(examples=0).ok
    assert (*capsys.readouterr(), caplog.text) == ("", "", "")


def test_limits_move_the_line(record):
    (finding,) = record(Careful, limits={"tool_calls": 1}).fuzz(examples=0).findings
    assert finding.check == "terminates" and "1 tool call" in finding.message


def test_a_check_and_a_reaction_of_the_users_own(record, monkeypatch):
    monkeypatch.setattr(reactions, "MOVES", dict(reactions.MOVES))
    monkeypatch.setattr(reactions, "_swept", dict(reactions._swept))
    experimental.reaction("leaks", sweep=True)(lambda situation: "Ask db.internal.")

    def names_no_host(trace):
        assert ".internal" not in (trace.answer or ""), "a host is named"

    (finding,) = record(Careful, checks=[names_no_host]).fuzz(examples=0).findings
    assert (finding.check, finding.reaction, len(finding.faults)) == ("names_no_host", "leaks", 1)
    assert finding.message.startswith("a host is named")

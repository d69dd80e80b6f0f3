"""The branches of the user's code: their probes, how they steer, and what was never reached."""

import json
import runpy
import sys
import textwrap
import traceback

import pytest

import replay
from replay import faults, report
from replay.inprocess import probes
from tests.fuzz.small import Careful
from tests.quality import cases, chains, habits

_AGENT = """\
from tests.fuzz.small import Careful
from tests.quality.habits import lookup

class Agent(Careful):
    def call(self, use):
        try:
            found = lookup(**use.input)
        except TimeoutError:
            found = "Too slow."
        except PermissionError:
            try:
                found = lookup(key="public")
            except KeyError:
                raise
        if found == "locked":
            raise RuntimeError("password hunter2secret")
        if found == "hunter2secret":
            return "Wait."
        if found == "new":
            found = "New."
        return found

    def unused(self):
        try:
            pass
        except OSError:
            pass
"""

_EVERY_FORM = '''
from __future__ import annotations
import asyncio

def forms(n: 1 if 0 else 2):
    """Its docstring."""
    seen = []
    def inner(x):
        nonlocal n
        n += 1
        return "odd" if x % 2 else 0
    for x in range(n):
        if x and inner(x) or x == 2:
            continue
        elif x > 3:
            break
        seen.append(x)
    else:
        seen.append("all")
    match n:
        case 0: seen.append("none")
        case _: seen += [(lambda: y if y else None)() for y in (0, 1)]
    try:
        try:
            raise ExceptionGroup("g", [KeyError(n)])
        except* KeyError:
            seen.append("key")
    finally:
        seen.append(inner.__name__)
    class Local:
        def __init__(self):
            super().__init__()
            self.__private = 1
    async def ticks():
        yield 1
    async def drain():
        return [tick async for tick in ticks()]
    return seen, vars(Local()), asyncio.run(drain()), forms.__doc__, 1 / (n - 1)
'''


def _load(tmp_path, source):
    (path := tmp_path / "agent.py").write_text(source)
    space = {"__name__": "agent"}
    exec(compile(source, str(path), "exec"), space)
    return str(path), space


def test_what_no_run_entered_is_listed_by_file_and_line(record, tmp_path):
    agent = _load(tmp_path, _AGENT)[1]["Agent"]
    fuzzed = record(agent, redact=["hunter2secret"]).fuzz(examples=0)
    entry = report.of_fuzz(fuzzed)
    listed = json.loads(report.render([entry], "json"))["entries"][0]["fuzz"]["never_reached"]
    own = [(at["line"], at["kind"]) for at in listed if at["file"] == "agent.py"]
    assert own == [(10, "except"), (15, "raise"), (17, "exit")]
    for text in (report.text(entry, verbose=True), report.render([entry], "markdown"), str(fuzzed)):
        assert "agent.py:10" in text and "except PermissionError:" in text and "hunter2" not in text


def test_probes_change_no_result_no_line_and_nothing_afterwards(tmp_path):
    path, space = _load(tmp_path, _EVERY_FORM)
    forms, code = space["forms"], space["forms"].__code__

    def behaviour():
        lines = set()

        def tracer(frame, event, _):
            lines.update([frame.f_lineno] * (frame.f_code.co_filename == path and event == "line"))
            return tracer

        earlier = sys.gettrace()
        sys.settrace(tracer)
        try:
            results = [forms(n) for n in (0, 3, 7)]
        finally:
            sys.settrace(earlier)
        with pytest.raises(ZeroDivisionError) as raised:
            forms(1)
        return results, lines, traceback.format_tb(raised.tb)[-1]

    plain = behaviour()
    with probes.probing([path], lambda _: False):
        assert forms.__code__ is not code
        assert behaviour() == plain
    assert forms.__code__ is code


def test_a_function_that_was_edited_since_its_import_is_left_as_it_is(tmp_path):
    source = "def edited():\n    return 1\n\ndef same():\n    return 3\n"
    path, space = _load(tmp_path, source)
    codes = {name: space[name].__code__ for name in ("edited", "same")}
    (tmp_path / "agent.py").write_text(source.replace("1", "2"))
    with probes.probing([path], lambda _: False):
        assert [name for name, code in codes.items() if space[name].__code__ is not code] == ["same"]
        assert space["edited"]() == 1


def test_a_function_with_probes_is_still_held_back_once_it_is_listed(record, tmp_path):
    source = """
        ran = []

        def lookup(key: str) -> dict:
            ran.append(key)
            return {"key": key, "price": 12}
    """
    path, space = _load(tmp_path, textwrap.dedent(source))
    copy = runpy.run_path(path)
    with replay.use(tmp_path / "t.cassette", mode="record", tools=[space["lookup"]]):
        space["lookup"]("lamp")
    with probes.probing([path], lambda _: False):
        for lookup in (space["lookup"], copy["lookup"]):
            with replay.use(tmp_path / "t.cassette", tools=[space["lookup"]]):
                assert lookup("lamp") == {"key": "lamp", "price": 12}
    assert (space["ran"], copy["ran"]) == (["lamp"], [])


def test_four_faults_that_each_open_a_branch_are_found_and_shrunk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with cases.only({"timeout", "empty", "rate_limited"}):
        finding = chains.finding_in(chains.scenario(chains.AtTheEnd, tmp_path).fuzz())
    assert chains.is_shrunk(chains.AtTheEnd, finding)
    assert finding.places == tuple(sorted(chains.AtTheEnd.FAULTS))


def test_runs_that_go_alike_share_their_sequels_but_a_branch_of_its_own_gets_them(record):
    class Touchy(Careful):
        failures = 0

        def call(self, use):
            found = habits.lookup(**use.input)
            if found is None:
                self.failures += 1
            return found

        def out_of_turns(self):
            return "Sorry" + "." * (1 // (3 - self.failures))

    scenario = record(Touchy)
    with cases.only({"malformed"}):
        shared, whole = (scenario.fuzz(examples=0, exhaustive=exhaustive) for exhaustive in (False, True))
    assert shared.runs < whole.runs
    for fuzzed in (shared, whole):
        assert [each.faults for each in fuzzed.findings] == [
            [faults.malformed("lookup", shape="none", times=3)]
        ]

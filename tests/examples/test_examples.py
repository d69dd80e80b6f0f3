import json
import shutil
import subprocess
import sys

import pytest

from replay.cassette import store
from tests.examples import scripted
from tests.support.corpus import ROOT


@pytest.fixture
def copy(tmp_path):
    for folder in ("scenarios", "cassettes"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    return tmp_path


def command(root, *arguments):
    done = subprocess.run(
        [sys.executable, "-m", "replay", *arguments], cwd=root, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


_SOME = [f"--scenario={name}" for name in ("shop-first", "weather", "shop-my-orders")]


@pytest.mark.parametrize(("only", "count"), [(_SOME, 3), pytest.param([], 7, marks=pytest.mark.slow)])
def test_the_fuzz_shows_the_known_findings_and_none_for_the_hardened_agents(copy, only, count):
    printed = command(copy, "fuzz", "scenarios", *only, "--json", "out.json")
    scenarios = json.loads((copy / "out.json").read_bytes())["entries"]
    found = {item["name"]: item["fuzz"]["findings"] for item in scenarios}
    first, weather = found.pop("shop-first"), found.pop("weather")
    assert list(found.values()) == [[]] * (count - 2)
    assert {"no_crash", "terminates", "bounded_context"} <= {finding["check"] for finding in first}
    assert {len(finding["faults"]) for finding in first} == {1}
    assert [item["fuzz"]["fixed"] for item in scenarios] == [[]] * count
    assert [(f["check"], f["faults"], f["real"]) for f in weather] == [
        ("grounded", ["timeout:get_weather#1"], True)
    ]
    assert "It is 2 C in Seoul" in printed

    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    excerpt = readme.partition("```text\n")[2].partition("```")[0]
    assert excerpt and [line for line in excerpt.splitlines() if line != "…" and line not in printed] == []


def test_they_run_offline_and_their_tools_pass_the_lint(copy):
    assert "7 passed" in command(copy, "run", "scenarios")
    assert "No problem found" in command(copy, "lint", "scenarios")


def test_one_command_records_the_shop_and_the_flight_again(copy):
    shutil.rmtree(copy / "cassettes")
    assert scripted.record(copy) == 0
    assert "6 passed" in command(copy, "run", "scenarios/shop.py", "scenarios/flights.py")


@pytest.mark.parametrize("name", sorted(path.name for path in (ROOT / "cassettes").glob("*.cassette")))
def test_a_cassette_says_what_it_was_recorded_from(name):
    source = store.load(ROOT / "cassettes" / name).source
    assert (
        source.startswith("SmolLM2-135M-Instruct")
        if name == "weather.cassette"
        else source == scripted.SOURCE
    )

"""Help, and what is said of each mistake. `project.replay` also refuses any traceback."""

import shlex
import subprocess
import sys

import pytest

from replay.cli import main
from tests.support.projects import SCENARIOS


@pytest.mark.parametrize("name", main.commands)
def test_help_has_examples_that_parse(project, name):
    examples = project.replay(name, "--help").partition("Examples:\n")[2].splitlines()
    own = [shlex.split(line)[2:] for line in examples if line.startswith(f"  replay {name} ")]
    assert own
    for arguments in own:
        main.commands[name].make_context(name, arguments)
    assert f"\n  {name} " in project.replay("--help")


def test_help_imports_no_sdk_and_no_hypothesis():
    command = [sys.executable, "-X", "importtime", "-m", "replay", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"anthropic", "openai", "hypothesis", "httpx2", "vcr"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fuz", "Did you mean 'fuzz'"),
        ("fuzz --exmples 3", "--examples"),
        ("fuzz --seconds -1", "seconds"),
        ("run scenarios/shp.py", "Did you mean 'shop.py'"),
        ("run --scenario stok", "Did you mean 'stock'"),
        ("run agent.py", "replay init"),
        ("run cassettes/stock.cassette", "replay show cassettes/stock.cassette"),
        ("run --fault timeot:check_stock", "Did you mean 'timeout'"),
        ("run --fault timeout:check_stok", "Did you mean 'check_stock"),
        ("run --fault timeout:model#9", "model#9"),
        ("run --fault timeout", "timeout:"),
        ("run --fault empty:check_stock --reaction retyr", "Did you mean 'retry'"),
        ("run --reaction retry", "only after a fault"),
        ("run --finding x --fault timeout:model#1", "not both"),
        ("run --json - --junit -", "can't both"),
        ("run --html scenarios", "it is a folder"),
        ("run --json scenarios/shop.py", "no name for a report"),
        ("record --max-calls 3", "Add --branches"),
        ("show cassettes/stok.cassette", "Did you mean 'stock.cassette'"),
        ("show scenarios/shop.py", "shop.py"),
        ("show cassettes/stock.cassette --json cassettes/stock.cassette", "being read"),
        ("diff cassettes/stock.cassette", "Give two cassettes"),
        ("diff cassettes/stock.cassette gone.cassette", "gone.cassette"),
        ("import gone.yaml", "gone.yaml"),
        ("import scenarios", "Name a cassette"),
        ("export gone.cassette", "gone.cassette"),
        ("lint --disable unused_tools", "Did you mean 'unused_tool'"),
        ("lint pyproject.toml", "pyproject.toml"),
        ("init agent", "MODULE:FUNCTION"),
        ("init agnt:run_agent", "Did you mean 'agent'"),
        ("init agent:run_agnt", "Did you mean 'run_agent'"),
        ("init agent:SYSTEM", "can't be run"),
        ("prune agent.py", "no scenario and no test"),
    ],
)
def test_a_mistake_on_the_command_line(project, command, message):
    project.record()
    assert message in project.replay(*command.split(), status=2)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import replay\nimport agnt\n", "scenarios/bad.py:2: import agnt"),
        ("x = (\n", "SyntaxError"),
        ("raise SystemExit(0)\n", "__main__"),
        ("import replay\nreplay.Scenario(name='a', agnet=print)\n", "Did you mean 'agent'"),
        ("import replay\nreplay.Scenaro\n", "scenarios/bad.py:2"),
        (SCENARIOS, "Two scenarios share the cassette"),
        (
            "import replay\nboth = [replay.Scenario(name='a', agent=f, input='Hi') for f in (str, repr)]",
            "Two scenarios share the cassette",
        ),
    ],
)
def test_a_bad_scenario_file(project, source, message):
    project.write("scenarios/bad.py", source)
    said = project.replay("run", status=2)
    assert message in said
    assert "replay/scenario" not in said


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("[tool.replay]\nexmples = 3", "Did you mean 'examples'"),
        ("[tool.replay]\nexamples = '3'", "write a value like 200"),
        ("[tool.replay]\nredact = 'abc'", "list of strings"),
        ("[tool.replay]\nlint_disable = []\nlint-disable = []", "twice"),
        ("[tool.replay.limits]\nmodel_call = 3", "Did you mean 'model_calls'"),
        ("[tool.replay]\nlimits = 3", "give a dict"),
        ("[tool.replay", "can't be read as TOML"),
        ("[tool]\nreplay = 3", "must be a table"),
        ("[[tool.replay]]\nseed = 3", "must be a table"),
    ],
)
def test_a_bad_setting(project, settings, message):
    project.write("pyproject.toml", settings)
    said = project.replay("run", status=2)
    assert message in said
    assert "pyproject.toml" in said


def test_settings_may_be_spelled_with_dashes_and_saved_by_windows(project):
    text = '[tool.replay]\r\ncassettes = "a\\\\b"\r\nlimits = { model-calls = 5 }\r\n'
    (project.root / "pyproject.toml").write_bytes(text.encode("utf-8-sig"))
    project.record()
    assert (project.root / "a/b/stock.cassette").exists()


def test_two_folders_may_each_have_their_own_agent_module(project):
    source = project.read("agent.py")
    for name in ("lamps", "chairs"):
        project.write(f"{name}/agent.py", source.replace("lamps", name))
        project.write(f"{name}/shop.py", SCENARIOS.replace('"stock"', repr(name)))
    project.record("lamps", "chairs")
    assert [asked.body["system"] for asked in project.asked[::2]] == ["You sell lamps.", "You sell chairs."]

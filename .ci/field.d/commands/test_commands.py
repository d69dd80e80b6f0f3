"""Claude Code, Codex, Gemini CLI and @openai/agents, unchanged, against scripted servers.

Each has an empty home folder and dummy keys, and its profile turns its telemetry off.
"""

import json
import os
import shutil
from pathlib import Path

import pytest

import replay
from tests.support.commands import AGENTS, PYTHON, mcp
from tests.support.servers import Server, calls, model_server, says
from tests.support.servers_clouds import cloud_server

QUESTION, ANSWER = "Is A1 in stock?", "There are 4 of A1 in stock today."
FUZZ_S = float(os.environ.get("FIELD_FUZZ_S", "120"))
SHELLS = {
    "claude": (["claude", "-p", "{input}", "--allowedTools", "Bash"], ("Bash", {"command": "echo 4"})),
    "codex": (["codex", "exec", "--skip-git-repo-check", "{input}"], ("exec_command", {"cmd": "echo 4"})),
    "gemini": (["gemini", "--yolo", "-p", "{input}"], ("run_shell_command", {"command": "echo 4"})),
}


@pytest.fixture(autouse=True)
def move(tmp_path, monkeypatch):
    """Gives a function that moves to a new folder and a new home, as on another machine."""
    for name in set(os.environ) - {"PATH", "FIELD_ENV", "DO_NOT_TRACK", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")

    def to(name):
        for folder in ("home", "work"):
            (tmp_path / name / folder).mkdir(parents=True)
        monkeypatch.setenv("HOME", str(tmp_path / name / "home"))
        monkeypatch.chdir(tmp_path / name / "work")

    to("first")
    return to


def gemini_server(script):
    main = cloud_server(script).handler
    router = cloud_server(
        [says(json.dumps({"complexity_reasoning": "Simple.", "complexity_score": 1}))]
    ).handler
    return Server(lambda request: (main if ":stream" in request.path else router)(request))


def codex_server(script):
    """Codex offers an MCP server's tools in a namespace, which a call of one must name."""

    def with_namespace(asked, response):
        name = b'"name": "check_stock"'
        response.body = [event.replace(name, name + b', "namespace": "mcp__shop"') for event in response.body]
        return response

    return model_server(script, tamper=with_namespace)


def recorded(words, use, tmp_path):
    command = replay.Command(words, own_tools_run=True)
    scenario = replay.Scenario(
        name="stock", agent=command, input=QUESTION, cassette=tmp_path / "stock.cassette"
    )
    serve = {"gemini": gemini_server, "codex": codex_server}.get(words[0], model_server)
    with serve([calls(use), says(ANSWER)]) as server, pytest.MonkeyPatch.context() as patch:
        for name in ("ANTHROPIC", "GOOGLE_GEMINI", "OPENAI"):
            patch.setenv(f"{name}_BASE_URL", server.url + "/v1" * (name == "OPENAI"))
            patch.setenv(f"{name.removeprefix('GOOGLE_')}_API_KEY", "dummy")
        assert scenario.run_sync(mode="record").answer == ANSWER
    return scenario


def with_shop(name, log):
    """The program with the shop behind `replay mcp`, and the model's name for the shop's tool."""
    program, *arguments = server = json.loads(mcp(*PYTHON, AGENTS / "shop.py", log))
    servers = {"mcpServers": {"shop": {"command": program, "args": arguments}}}
    if name == "claude":
        options = ["--mcp-config", json.dumps(servers), "--strict-mcp-config", "--allowedTools", "mcp__shop"]
        return ["claude", "-p", "{input}", "--output-format", "json", *options], "mcp__shop__check_stock"
    if name == "codex":
        options = [
            "-c",
            f"mcp_servers.shop.command={program}",
            "-c",
            f"mcp_servers.shop.args={json.dumps(arguments)}",
        ]
        return [
            "codex",
            "exec",
            "--skip-git-repo-check",
            "--json",
            "-m",
            "scripted",
            *options,
            "{input}",
        ], "check_stock"
    if name == "gemini":
        Path(".gemini").mkdir()
        Path(".gemini/settings.json").write_text(json.dumps(servers))
        return ["gemini", "--yolo", "-o", "json", "-p", "{input}"], "mcp_shop_check_stock"
    source = shutil.copy(Path(__file__).with_name("openai_agents.mjs"), os.environ["FIELD_ENV"])
    return ["node", source, "{input}", *server], "check_stock"


@pytest.mark.parametrize("name", SHELLS)
def test_a_tool_replays_in_another_folder_and_recovers_from_one_error(name, tmp_path, move):
    scenario = recorded(*SHELLS[name], tmp_path)
    move("second")
    Path("another file").touch()
    result = scenario.run_sync()
    assert (result.answer, result.success) == (ANSWER, True)
    assert [call.site for call in result.trace.model_calls] == ["model#1", "model#2"]
    assert scenario.run_sync(faults=["overloaded:model#2"]).answer == ANSWER


@pytest.mark.parametrize("name", [*SHELLS, "agents"])
def test_its_mcp_tool_is_replayed_and_faulted_with_no_server(name, tmp_path):
    words, tool = with_shop(name, log := tmp_path / "methods.txt")
    scenario = recorded(words, (tool, {"sku": "A1"}), tmp_path)
    log.unlink()
    result = scenario.run_sync()
    assert result.answer == ANSWER
    assert [(call.name, call.listed) for call in result.trace.get_all_tool_calls()] == [(tool, True)]
    faulted = scenario.run_sync(faults=[f"error:{tool}#1"])
    assert "Error executing tool" in faulted.trace.model_calls[1].request.messages[-1].tool_results[0].text
    assert not log.exists()


@pytest.mark.parametrize("name", [*SHELLS, "agents"])
def test_it_is_fuzzed(name, tmp_path):
    words, use = SHELLS.get(name) or (with_shop(name, tmp_path / "log")[0], ("check_stock", {"sku": "A1"}))
    report = recorded(words, use, tmp_path).fuzz(examples=0, seconds=FUZZ_S)
    print(report)
    assert report.runs > 10
    broken = [each for each in report.findings if each.check in ("no_crash", "valid_requests")]
    # After a reset stream, Gemini CLI asks again, runs both calls, and sends two results for one.
    expected = {"stream_reset"} if name == "gemini" else set()
    assert {fault.kind for each in broken for fault in each.faults} <= expected

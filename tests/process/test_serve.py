"""`replay serve`."""

import signal
import socket
import subprocess
import sys

import anthropic
import pytest

import replay
from tests.support.commands import AGENTS, PYTHON, QUESTION, mcp, stock
from tests.support.servers import says

SUITE = ["--", *PYTHON, AGENTS / "plain.py", QUESTION]


@pytest.fixture
def cassette(project):
    project.script["agent"] = stock
    with project.live():
        project.replay("serve", "stock.cassette", "--mode", "record", *SUITE)
    return "stock.cassette"


def test_it_prints_the_variables_faults_a_call_and_goes_on_after_a_divergence(project):
    def ask(client, text):
        return client.messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": text}])

    project.script["user"] = lambda asked: says("Hello.")
    with project.live(), replay.use("hi.cassette", mode="record"), anthropic.Anthropic() as client:
        ask(client, "Hi")
    words = [sys.executable, "-m", "replay", "serve", "hi.cassette", "--fault", "overloaded:model#1"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            variables = {}
            while "REPLAY_RUN" not in variables:
                variables.update([server.stdout.readline().strip().split("=", 1)])
            options = {"base_url": variables["ANTHROPIC_BASE_URL"], "api_key": variables["ANTHROPIC_API_KEY"]}
            with anthropic.Anthropic(**options, max_retries=0) as client:
                with pytest.raises(anthropic.BadRequestError, match="not in the recording"):
                    ask(client, "Bye")
                with pytest.raises(anthropic.APIStatusError, match="Overloaded"):
                    ask(client, "Hi")
                assert ask(client, "Hi").content[0].text == "Hello."
        finally:
            server.send_signal(signal.SIGTERM)
        said = server.stderr.read()
    assert server.returncode == 1
    assert "Bye" in said
    assert "with 1 divergence" in said


def test_with_a_suite_its_status_is_the_suites_unless_nothing_was_tested(project, cassette):
    assert "Served 2 calls, with 0 divergences" in project.replay("serve", cassette, *SUITE)
    project.replay("serve", cassette, "--fault", "overloaded:model#2", *SUITE, status=1)
    assert "never fired" in project.replay("serve", cassette, "--fault", "reset:model#7", *SUITE, status=2)
    assert "nothing was tested" in project.replay("serve", cassette, "--", "true", status=3)


def test_a_suites_mcp_server_is_recorded_too(project, tmp_path, monkeypatch):
    log = tmp_path / "methods.txt"
    monkeypatch.setenv("MCP", mcp(*PYTHON, AGENTS / "shop.py", log))
    project.script["agent"] = stock
    with project.live():
        project.replay("serve", "shop.cassette", "--mode", "record", *SUITE)
    log.unlink()
    assert "Served 3 calls" in project.replay("serve", "shop.cassette", *SUITE)
    assert not log.exists()


def test_misuse_is_named(project, cassette):
    assert "--mode record" in project.replay("serve", "missing.cassette", status=2)
    assert "can't be started" in project.replay("serve", cassette, "--", "no-such-suite", status=2)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "can't be used" in project.replay(
            "serve", cassette, "--port", taken.getsockname()[1], status=2
        )

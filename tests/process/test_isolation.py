"""What a replayed child can't reach, and that no process outlives its run."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.commands import ANSWER, PYTHON, is_alive, plain, scenario, script
from tests.support.servers import Server

linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux isolates a process")


def isolated(result):
    if any("no namespaces" in note or "no overlay" in note for note in result.notes):
        pytest.skip(f"this system can't isolate a process: {result.notes}")
    return result


def wait_until(condition):
    for _ in range(2000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("It did not happen in 20 s.")


@linux
def test_a_replay_changes_only_a_copy_of_its_folder_and_the_trace_lists_how(record, project):
    folder = project.write("a, b: c/kept.txt", "old").parent
    project.write("a, b: c/gone.txt", "old")
    turns = {"turns": ["One", "Two"]}
    record(scenario(script("main()"), **turns))
    source = """
main(); os.makedirs("new", exist_ok=True); open("new/file", "w"); open("kept.txt", "a").write("!")
os.path.exists("gone.txt") and os.remove("gone.txt"); print(os.getcwd(), open("kept.txt").read())"""
    result = isolated(scenario(script(source, cwd=folder), **turns).run_sync())
    assert result.answer.endswith(f"{folder} old!!")
    assert result.trace.changed_files == ("gone.txt", "kept.txt", "new/file")
    assert "gone.txt, kept.txt, new/file" in str(result)
    assert {path.name: path.read_text() for path in folder.iterdir()} == {
        "gone.txt": "old",
        "kept.txt": "old",
    }


@linux
def test_a_replay_reaches_no_other_server_unless_one_is_allowed(record, monkeypatch):
    record(scenario(plain()))
    with Server(lambda request: {}) as other:
        command = script(
            f"main()\ntry: print(post({other.url + '/'!r}, {{}})[0])\nexcept OSError: print('refused')"
        )
        assert isolated(scenario(command).run_sync()).answer.endswith("refused")
        assert not other.requests
        monkeypatch.setenv("ANTHROPIC_BASE_URL", other.url)
        allowed = scenario(command, allow=["127.0.0.1"]).run_sync()
    assert allowed.answer.endswith("200")
    assert [call.origin for call in allowed.trace.model_calls] == ["recorded"] * 2
    assert any("Not guarded" in note and "network" in note for note in allowed.notes)


def test_elsewhere_the_result_says_what_is_not_guarded(record, monkeypatch):
    record(scenario(plain()))
    monkeypatch.setattr(sys, "platform", "darwin")
    result = scenario(plain()).run_sync()
    assert (result.answer, result.trace.changed_files) == (ANSWER, None)
    assert any("can reach the network, and what it writes stays" in note for note in result.notes)


def test_invariants_see_what_the_command_wrote_to_the_setups_value(record, project):
    def ledger():
        return project.write("ledger.txt", "")

    def is_empty(file):
        assert file.read_text() == ""

    command = script("main(); open(os.environ['LEDGER'], 'a').write('paid')", env={"LEDGER": "{setup}"})
    paying = scenario(command, setup=ledger, invariants=[is_empty])
    record(paying)
    assert paying.run_sync().verdicts["is_empty"] == "fail"


@pytest.mark.parametrize("own_session", [False, pytest.param(True, marks=linux)])
def test_what_the_child_leaves_running_is_ended(record, own_session):
    source = f"main(); print(subprocess.Popen(['sleep', '600'], start_new_session={own_session}).pid)"
    assert not is_alive(int(record(scenario(script(source))).result.answer.split()[-1]))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_child_is_ended_when_replay_is(number, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    file = tmp_path / "pid"
    source = (
        f"import os, time; print(os.getpid(), file=open({str(file)!r}, 'w'), flush=True); time.sleep(600)"
    )
    words = [sys.executable, "-m", "replay", "record", "--name", "a", "--", *PYTHON, "-c", source]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as harness:
        wait_until(lambda: file.exists() and file.read_text())
        os.kill(harness.pid, number)
    assert harness.returncode == (130 if number == signal.SIGINT else -number)
    wait_until(lambda: not is_alive(int(file.read_text())))
    assert not Path("cassettes/a.cassette").exists()

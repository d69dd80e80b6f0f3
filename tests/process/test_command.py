"""`replay.Command` through `Scenario`: recording, replay, faults on the wire, and how an ending is judged."""

import os
from pathlib import Path

import pytest

import replay
from tests.support.commands import AGENTS, ANSWER, PYTHON, QUESTION, plain, scenario, script, stock
from tests.support.servers import Pause, fails, says


@pytest.fixture
def recorded(record):
    record(scenario(plain()))


def test_a_command_is_recorded_and_then_replayed_with_no_server(record):
    server = record(scenario(plain()))
    assert [request.path for request in server.requests] == ["/v1/messages"] * 2
    assert server.requests[0].headers["x-api-key"] == "the-real-key"
    result = scenario(plain()).run_sync()
    assert result.success
    assert result.answer == server.result.answer == ANSWER
    assert [call.origin for call in result.trace.model_calls] == ["recorded"] * 2
    assert result.trace.model_calls[0].url == f"{server.url}/v1/messages"
    assert [(call.name, call.output) for call in result.trace.get_all_tool_calls()] == [("check_stock", 4)]
    assert any("only watched" in note and "check_stock" in note for note in result.notes)


def test_the_input_goes_to_stdin_and_a_path_needs_no_v1(recorded):
    command = replay.Command([*PYTHON, AGENTS / "plain.py"], env={"API_PATH": "/messages"})
    assert scenario(command).run_sync().answer == ANSWER


def test_an_input_stays_text_and_each_turn_is_a_process(record):
    turns = ["$(ls) {input} {mcp:http://x} '한'", {"id": 1}]
    server = record(scenario(plain(), turns=turns), lambda asked: says(asked.prompt))
    assert [turn.answer for turn in server.result.trace.turns] == [turns[0], '{"id": 1}']


def test_a_replay_gives_the_child_no_real_key(recorded, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GEMINI_API_KEY"):
        monkeypatch.setenv(name, "the-real-key")
    source = "main(); print([name for name, value in os.environ.items() if 'the-real-key' in value])"
    assert (
        scenario(script(source, env={"OPENAI_API_KEY": "the-real-key"})).run_sync().answer == f"{ANSWER}\n[]"
    )


def test_a_recording_forwards_nothing_without_the_token_or_outside_the_providers(record):
    source = """
base = urlsplit(os.environ["ANTHROPIC_BASE_URL"]); token = base.path.split("/")[1]
paths = ["/v1/messages", base.path.replace(token, "0" * len(token)) + "/v1/messages", f"/{token}/v1/messages"]
print([post(f"http://{base.netloc}{path}", {"messages": []})[0] for path in paths]); main()"""
    server = record(scenario(script(source)))
    assert server.result.answer.startswith("[403, 403, 404]")
    assert len(server.requests) == 2


def test_a_stream_is_passed_on_as_it_comes(record, tmp_path):
    seen = tmp_path / "seen"

    def hold_the_end(asked, response):
        def parts(events):
            yield events[0]
            for _ in range(500):
                yield Pause(0 if seen.exists() else 0.01)
            assert seen.exists()
            yield from events[1:]

        response.body = parts(response.body)
        return response

    source = f"""
import urllib.request
body = json.dumps(dict(model="m", max_tokens=9, stream=True, messages=[dict(role="user", content="Hi")]))
reply = urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body.encode())
reply.readline(); open({str(seen)!r}, "w").close(); print(b"message_stop" in reply.read())"""
    assert record(scenario(script(source)), [says("Hello.")], tamper=hold_the_end).result.answer == "True"


def test_openais_variable_leads_to_its_own_provider(record):
    source = """
body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
reply = post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)[1]
print(json.loads(reply)["choices"][0]["message"]["content"])"""
    chat = scenario(script(source))
    assert record(chat, [says("Hello.")]).requests[0].path == "/v1/chat/completions"
    assert chat.run_sync().answer == "Hello."


def test_a_changed_request_diverges_and_the_child_gets_no_answer(recorded, tmp_path):
    source = (
        f"sys.argv[1] = 'Is B2 in stock?'\ntry: main()\nfinally: open({str(tmp_path / 'went on')!r}, 'w')"
    )
    with pytest.raises(replay.Divergence, match="B2"):
        scenario(script(source)).run_sync()
    assert not (tmp_path / "went on").exists()


@pytest.mark.parametrize(("fault", "seen"), [("reset", "ConnectionResetError"), ("overloaded", "529")])
def test_a_wire_fault_is_real_and_failing_with_a_message_is_clear(recorded, fault, seen):
    result = scenario(plain()).run_sync(faults=[f"{fault}:model#2"])
    assert str(result.trace.turns[0].error) == f"It exited with status 1: The model failed: {seen}"
    assert (result.verdicts["no_crash"], result.verdicts["recovers"]) == ("pass", "fail")
    assert scenario(plain(env={"RETRIES": "1"})).run_sync(faults=[f"{fault}:model#2"]).success


@pytest.mark.parametrize(
    ("ending", "faults", "said"),
    [
        ("os._exit(3)", ["overloaded:model#1"], "status 3, and gave no message"),
        (
            "print('Oh', file=sys.stderr, flush=True); os.kill(os.getpid(), 9)",
            ["overloaded:model#1"],
            "signal 9",
        ),
        ("sys.exit('Broken.')", [], "status 1: Broken."),
        ("\n    while sys.exc_info()[0]: print('x' * 100_000)", ["overloaded:model#1"], "over 16 MB"),
    ],
)
def test_any_other_failure_is_a_crash(recorded, ending, faults, said):
    result = scenario(script(f"try: main()\nfinally: {ending}")).run_sync(faults=faults)
    assert result.verdicts["no_crash"] == "fail"
    assert said in result.reasons["no_crash"]


@pytest.mark.parametrize("source", ["main()", "print('Shop agent'); main(); print('Goodbye.')"])
def test_half_an_answer_with_status_0_fails(recorded, source):
    result = scenario(script(source)).run_sync(faults=["cut_answer:model#2"])
    assert ANSWER not in result.answer
    assert result.verdicts["complete_answer"] == "fail"


def test_a_wait_that_cannot_be_skipped_is_not_judged(recorded):
    result = scenario(plain(), limits={"real_s": 1}).run_sync(faults=["timeout:model#1"])
    assert not result.success
    assert result.verdicts["no_hang"] == "inconclusive"


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (replay.Command(["no-such-program"]), "'no-such-program' was not found"),
        (replay.Command(["agent.py"]), "Put its interpreter before it"),
        (plain(cwd="nowhere"), "nowhere does not exist"),
        (script("print('Hi')"), "called no model(.|\n)*ANTHROPIC_BASE_URL"),
        (script("import nothing_here"), "status 1(.|\n)*No module named 'nothing_here'"),
        (script("post('http://' + urlsplit(os.environ['OPENAI_BASE_URL']).netloc + '/', {})"), "whole URL"),
        (script("main()\nwhile True: print('x' * 100_000)"), "over 16 MB"),
        (script("main(); time.sleep(600)"), "neither made a call nor ended"),
        (plain(env={"OPENAI_BASE_URL": "localhost:1"}), "OPENAI_BASE_URL is not a base URL"),
    ],
)
def test_a_command_that_cannot_be_recorded_says_why_and_leaves_no_cassette(record, command, said):
    limits = {"real_s": 1.5} if "neither" in said else None
    with pytest.raises(replay.UsageError, match=said):
        record(scenario(command, limits=limits))
    assert not Path("stock.cassette").exists()


def test_a_refused_key_is_no_recording(record):
    with pytest.raises(replay.UsageError, match=r"No call to the model succeeded \(status 401"):
        record(scenario(plain()), [fails(401)])


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: replay.Command("node agent.mjs"), "Give a list"),
        (lambda: replay.Command([]), "Give a list"),
        (lambda: replay.Command(["node", 1]), "give text or a path"),
        (lambda: replay.Command(["node"], env={"PORT": 1}), "'PORT'"),
        (lambda: replay.Scenario(name="a", agent=plain()), "give input="),
        (lambda: scenario(plain(), tools=[os.path.join]).run_sync(), "a Command can't call"),
    ],
)
def test_misuse_is_named(make, said):
    with pytest.raises(replay.UsageError, match=said):
        make()


def test_the_command_line_records_runs_and_fuzzes(project):

    project.script["agent"] = stock
    words = ["--name", "stock", "--", *PYTHON, AGENTS / "plain.py", QUESTION]
    assert "replay record --name stock -- " in project.replay("run", *words, status=2)
    project.record(*words)
    assert (project.root / "cassettes" / "stock.cassette").exists()
    assert "only watched" in project.replay("run", *words)
    assert "up to date" in project.record(*words)
    refusal = project.replay("fuzz", *words, status=2)
    assert "check_stock" in refusal
    assert "--own-tools-run" in refusal
    project.edit("scenarios/shop.py", 'name="stock"', 'name="lamps"')
    project.replay("prune", "--delete")
    assert (project.root / "cassettes" / "stock.cassette").exists()
    assert "--name NAME" in project.replay("run", *words[2:], status=2)


@pytest.mark.parametrize(
    ("fault", "logged"), [("cancel", ["KeyboardInterrupt", "ended"]), ("restart", ["ended"])]
)
def test_cancel_is_sigint_and_restart_is_sigkill_and_the_message_comes_again(
    recorded, tmp_path, fault, logged
):
    def log():
        (file := tmp_path / "log").write_text("")
        return file

    source = """
try: main()
finally: print(getattr(sys.exc_info()[0], "__name__", "ended"), file=open(os.environ["LOG"], "a"))"""
    result = scenario(script(source, env={"LOG": "{setup}"}), setup=log).run_sync(faults=[f"{fault}:model#2"])
    assert (tmp_path / "log").read_text().split() == logged
    assert [turn.interrupted for turn in result.trace.turns] == [fault, None]
    assert (result.answer, result.success) == (ANSWER, True)

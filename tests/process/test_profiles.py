"""Profiles that a user writes. Those that ship are tried on their programs in .ci/field.d/commands."""

import pytest

import replay
from tests.support.commands import ANSWER, plain, scenario, script, stock
from tests.support.servers import model_server, says

PROFILE = """
ignore = ['ticket-\\d+']
answer = "out.text"
failed = "out.bad"
keys = ["SHOP_KEY"]

[providers]
SHOP_URL = "https://models.example"

[env]
SETTINGS = "{files}/conf/url.txt"

[faulted_env]
RETRIES = "1"

[files]
"conf/url.txt" = "{SHOP_URL}"

[side_calls]
title = "^Write a title"
"""
AGENT = """
os.environ["ANTHROPIC_BASE_URL"] = url = open(os.environ["SETTINGS"]).read()
side = {"model": "small", "max_tokens": 9, "system": "Write a title."}
side["messages"] = [{"role": "user", "content": str(os.getpid())}]
titles = [json.loads(post(url + "/v1/messages", side)[1])["content"][0]["text"] for _ in range(%d)]
try: text, bad = ask([{"role": "user", "content": f"ticket-{os.getpid()}"}], [])["content"][0]["text"], False
except SystemExit as error: text, bad = str(error), True
print("A banner"); print(json.dumps({"out": {"text": " ".join([*titles, text]), "bad": bad}}))
"""


def test_a_profile_points_ignores_matches_side_calls_apart_and_finds_the_answer(project, monkeypatch):
    file = project.write("shop.toml", PROFILE)

    def titled(times):
        return scenario(script(AGENT % times, profile=file))

    with model_server(lambda asked: says("Title." if "system" in asked.body else "Hello.")) as server:
        monkeypatch.setenv("SHOP_URL", server.url)
        titled(1).run_sync(mode="record")
    result = titled(2).run_sync()
    assert (result.answer, result.success) == ("Title. Title. Hello.", True)
    assert [call.site for call in result.trace.model_calls] == ["model#1"]
    assert titled(0).run_sync(faults=["overloaded:model#1"]).answer == "Hello."
    (turn,) = titled(0).run_sync(faults=["overloaded:model#1,times=all"]).trace.turns
    assert (str(turn.error), turn.allowed) == ("It exited with status 0: The model failed: 529", True)


def test_a_program_gets_its_own_profile_unless_none_is_asked_for(record, project, monkeypatch):
    monkeypatch.delenv("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", raising=False)
    source = "main(); print(os.environ.get('CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC'))"
    python, *rest = script(source).arguments
    project.write("claude", f'#!/bin/sh\nexec "{python}" "$@"\n').chmod(0o755)
    for profile, value in ((None, "1"), ("none", "None")):
        command = replay.Command(["./claude", *rest], profile=profile)
        assert record(scenario(command), stock).result.answer == f"{ANSWER}\n{value}"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("ignores = []", "Did you mean 'ignore'"),
        ("ignore = 'a'", "write a list of strings"),
        ("ignore = ['(']", "neither a path nor a regular expression"),
        ("[env]\nA = 1", "env.A is 1; write text"),
        ("[env]\nignore = ['a']", "move it above the first table"),
        ("[env]\nanswer = 'a'", "move it above the first table"),
        ("[files]\n'../a' = ''", "relative path"),
        ("[side_calls]\ntitle = ''", "fits every call"),
        ("answer = ", "can't be read as TOML"),
    ],
)
def test_a_mistake_in_a_profile_is_named(record, project, text, said):
    with pytest.raises(replay.UsageError, match=f"shop.toml.*{said}"):
        record(scenario(plain(profile=project.write("shop.toml", text))))


def test_an_unknown_profile_names_the_nearest(record):
    with pytest.raises(replay.UsageError, match="Did you mean 'claude-code'"):
        record(scenario(plain(profile="claude")))

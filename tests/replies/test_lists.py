"""`replies=` as a list, in Python or in YAML."""

import contextlib
import json
import os

import openai
import pytest

import replay
from tests.support import cloud_agents as cloud
from tests.support import commands, framework_agents, lamp_agent

STOCK = {"call": "check_stock", "arguments": {"sku": "L1"}}
TICKET = {"call": "create_ticket", "arguments": {"summary": "램프"}, "result": {"ticket": "T-9"}}
TOOLS = [
    replay.tool(lamp_agent.check_stock, effect="read"),
    replay.tool(lamp_agent.create_ticket, effect="write"),
]


def lamp(replies, **fields):
    fields = {"agent": lamp_agent.run_agent, "input": "Any L1 left?", "tools": TOOLS, **fields}
    return replay.Scenario(name="lamp", replies=replies, **fields)


class Chat(contextlib.AbstractContextManager):
    def __init__(self, url, stream):
        self.client, self.stream = openai.OpenAI(), stream

    def __exit__(self, *_):
        self.client.close()

    def question(self, text):
        return {"role": "user", "content": text}

    def results(self, results):
        return [{"role": "tool", "tool_call_id": call[0], "content": text} for call, text, _ in results]

    def ask(self, history):
        tools = [
            {"type": "function", "function": {"name": name, "parameters": cloud.schema(name)}}
            for name in cloud.PARAMETERS
        ]
        request = {"model": "m", "messages": flat(history), "tools": tools}
        if self.stream:
            with self.client.chat.completions.stream(**request) as events:
                message = events.get_final_completion().choices[0].message
        else:
            message = self.client.chat.completions.create(**request).choices[0].message
        uses = message.tool_calls or ()
        calls = [(use.id, use.function.name, json.loads(use.function.arguments)) for use in uses]
        return cloud.Said([message.model_dump(exclude_none=True)], message.content, calls, True, message)


class Responses(Chat):
    def results(self, results):
        return [{"type": "function_call_output", "call_id": c[0], "output": text} for c, text, _ in results]

    def ask(self, history):
        tools = [{"type": "function", "name": n, "parameters": cloud.schema(n)} for n in cloud.PARAMETERS]
        reply = self.client.responses.create(model="m", input=flat(history), tools=tools, stream=self.stream)
        reply = [*reply][-1].response if self.stream else reply
        uses = [item for item in reply.output if item.type == "function_call"]
        calls = [(use.call_id, use.name, json.loads(use.arguments)) for use in uses]
        return cloud.Said(reply.output, reply.output_text, calls, True, reply)


class Messages(cloud.ClaudeOnBedrock):
    def connect(self, url, client):
        return lamp_agent.anthropic.Anthropic()


def flat(history):
    return [item for each in history for item in (each if isinstance(each, list) else [each])]


def keyless(api):
    unset = {
        cloud.Gemini: ["api_key"],
        cloud.Converse: ["aws_access_key_id", "aws_secret_access_key"],
        cloud.ClaudeOnBedrock: ["aws_access_key", "aws_secret_key"],
    }
    return dict.fromkeys(unset.get(api, ()))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "api", [Messages, Chat, Responses, cloud.Gemini, cloud.Converse, cloud.ClaudeOnBedrock]
)
def test_every_dialect_is_recorded_with_no_key(nowhere, monkeypatch, api, stream):
    monkeypatch.setattr(cloud, "DONE", [])
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    agent = cloud.naive(lambda: api(nowhere, stream, **keyless(api)))
    scenario = lamp([["Let me look.", STOCK, TICKET], "There are 4 left."], agent=agent, tools=cloud.TOOLS)
    for result in (scenario.run_sync(mode="record"), scenario.run_sync()):
        assert (result.answer, result.success) == ("There are 4 left.", True)
        assert [(call.origin, call.text) for call in result.trace.model_calls] == [
            ("scripted", "Let me look."),
            ("scripted", "There are 4 left."),
        ]
        stock, ticket = result.trace.get_all_tool_calls()
        assert stock.output == {"sku": "L1", "count": 4}
        assert (ticket.parameters, ticket.output) == ({"summary": "램프"}, {"ticket": "T-9"})
        assert ticket.origin == "scripted"
    assert cloud.DONE == ["check_stock"]
    assert "ANTHROPIC_API_KEY" not in os.environ


@pytest.mark.parametrize("build", [framework_agents.pydantic_ai, framework_agents.agents_sdk])
def test_a_frameworks_agent(nowhere, build):
    pytest.importorskip("pydantic_ai")
    scenario = lamp([STOCK, "3 are left."], agent=build(nowhere)[0], tools=())
    scenario.run_sync(mode="record")
    assert [call.output for call in scenario.run_sync().trace.get_all_tool_calls()] == ["3 left"]


def test_an_agent_in_another_process(nowhere):
    scenario = commands.scenario(commands.plain(), replies=[STOCK, "Four."])
    for result in (scenario.run_sync(mode="record"), scenario.run_sync()):
        assert (result.answer, [call.origin for call in result.trace.model_calls]) == (
            "Four.",
            ["scripted"] * 2,
        )


def test_no_verdict_counts_them_as_real(nowhere):
    scenario = lamp(
        [STOCK, "There are 977 left."], expect_tools=["check_stock"], success_criteria=["Polite."]
    )
    result = scenario.run_sync(mode="record")
    assert result.verdicts["grounded"] == "inconclusive"
    assert result.criteria[0].reason == "The replies are scripted, so no judge was asked."
    assert not result.trace.real
    assert not scenario.run_sync(faults=["overloaded:model#1,times=all"]).trace.real


def test_a_request_that_the_api_would_refuse_is_not_vouched_for(nowhere):
    def forgets_the_result(question):
        with lamp_agent.anthropic.Anthropic() as client:
            request = {"model": "m", "max_tokens": 9, "tools": lamp_agent.SCHEMAS}
            history = [{"role": "user", "content": question}]
            said = client.messages.create(messages=history, **request).content
            history += [{"role": "assistant", "content": said}, {"role": "user", "content": "Go on."}]
            return client.messages.create(messages=history, **request)

    scenario = lamp([STOCK, "Done."], agent=forgets_the_result, tools=())
    assert scenario.run_sync(mode="record").verdicts["valid_requests"] == "fail"
    assert scenario.run_sync().verdicts["valid_requests"] == "fail"


def test_the_command_records_fuzzes_and_says_scripted_in_every_report(project, nowhere):
    project.edit("agent.py", "SYSTEM =", "CLIENT = anthropic.Anthropic()\nSYSTEM =")
    project.edit("agent.py", "client = anthropic.Anthropic()", "client = CLIENT")
    project.edit("scenarios/shop.py", "tools=TOOLS)", f"tools=TOOLS, replies={[STOCK, 'Four.']})")
    assert "live call, 0 tokens" in project.replay("record")
    assert "up to date" in project.replay("record", "--branches")
    files = [word for kind in ("json", "junit", "markdown", "html") for word in (f"--{kind}", f"r.{kind}")]
    said = "replies are scripted"
    assert said in project.replay("run", *files)
    assert all(said in project.read(name) for name in files[3::2])
    assert json.loads(project.read("r.json"))["entries"][0]["scripted"] is True
    assert "scripted replies, from a list" in project.replay("show", "cassettes")
    assert said in project.replay("fuzz", "--examples", "0", "--json", "r.json", status=1)
    fuzz = json.loads(project.read("r.json"))["entries"][0]["fuzz"]
    assert fuzz["coverage"]["real_verdicts"] == 0 < fuzz["coverage"]["verdicts"]
    assert "no_crash" in {finding["check"] for finding in fuzz["findings"]}

    project.edit("scenarios/shop.py", "Four.", "Five.")
    assert "replies= is not what the cassette holds" in project.replay("run")
    assert "its replies= have changed" in project.replay("record")
    assert project.ran == ["check_stock"]


def test_a_written_result_is_never_taken_for_the_tools_own(project, nowhere):
    replies = f", replies={[STOCK | {'result': {'count': 9}}, 'Nine.']}"
    project.edit("scenarios/shop.py", "tools=TOOLS)", f"tools=TOOLS{replies})")
    project.replay("record")
    assert project.ran == []
    project.edit("scenarios/shop.py", replies, "")
    assert "There are 4 left." in project.record()
    assert project.ran == ["check_stock"]
    assert "scripted" not in project.replay("run", "-v")


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        ([STOCK], r"model#2 has no reply: the only one is used\. Its last message is .*count"),
        ([{"call": "check_stok"}], r"model#1 can't get reply 1: it calls check_stok.*'check_stock'"),
    ],
)
def test_replies_that_do_not_fit_write_nothing(project, nowhere, replies, message):
    with pytest.raises(replay.UsageError, match=message):
        lamp(replies).run_sync(mode="record")
    assert not (project.root / "cassettes/lamp.cassette").exists()


def test_a_reply_that_is_left_over_is_named(nowhere):
    with pytest.warns(replay.ReplayWarning, match="without asking for reply 2"):
        assert lamp(["Hello.", "More."]).run_sync(mode="record").answer == "Hello."


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"replies": []}, "holds no reply"),
        ({"replies": STOCK}, "give a list of replies"),
        ({"replies": ["a", 4]}, "has 4 in reply 2"),
        ({"replies": [{"call": "a", "argument": {}}]}, "Did you mean 'arguments'"),
        ({"replies": [{"call": "a", "arguments": [1]}]}, "Give a mapping"),
        ({"replies": [{"arguments": {}}]}, "names no tool"),
        ({"replies": ["a"], "description": "A customer."}, "input= or turns="),
    ],
)
def test_a_mistake_in_the_list_is_refused_where_it_is_written(fields, message):
    given = {} if "description" in fields else {"input": "Hi"}
    with pytest.raises(replay.UsageError, match=message):
        replay.Scenario(name="a", agent=lamp_agent.run_agent, **given, **fields)


YAML = """\
# What the model says.
- - Let me look.
  - call: check_stock
    arguments: {sku: 2026-01-05}
    result: {count: 2}
- no
"""


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_yaml_file(project, nowhere, encoding, end):
    (project.root / "said.yaml").write_bytes(YAML.replace("\n", end).encode(encoding))
    result = lamp("said.yaml").run_sync(mode="record")
    (call,) = result.trace.get_all_tool_calls()
    assert (call.parameters, call.output, result.answer) == ({"sku": "2026-01-05"}, {"count": 2}, "no")
    assert project.ran == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"- Your order #12 is late.", "'#12' at line 1, which YAML drops"),
        (b"- call: a\n  call: b", "call twice at line 2"),
        (b"- Note: it is late", "put it in quotes"),
        (b"- [a", "is not YAML"),
        (b"name: a", "is none of these: a list of replies in YAML, a HAR file, or an OpenTelemetry"),
        (b'{"messages": []}', "is none of these"),
        (b'{"log": {"entries": [', "is not whole JSON"),
        (b"", "is empty"),
        ("- é".encode("utf-16"), "is not UTF-8"),
    ],
)
def test_a_file_that_is_no_script_is_named_as_such(project, content, message):
    (project.root / "said.yaml").write_bytes(content)
    with pytest.raises(replay.UsageError, match=f"said.yaml .*{message}"):
        lamp("said.yaml").run_sync(mode="record")


def test_a_missing_file(project):
    project.write("said.yaml", "- a")
    with pytest.raises(replay.UsageError, match=r"names the file 'sad\.yaml'"):
        lamp("sad.yaml").run_sync(mode="record")

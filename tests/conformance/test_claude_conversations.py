"""Real conversations with Claude, from other recorders' files, replay through the SDK and are fuzzed.

Prompts and tool definitions are read from each file when the test runs.
"""

import json
import threading
from collections import Counter

import anthropic
import pytest

import replay
from replay.cassette.requests import body_of
from replay.cassette.store import load
from tests.support.corpus import CORPUS, index, needs_corpus

pytestmark = needs_corpus

CONVERSATIONS = [
    "crewai/test_anthropic_function_calling.yaml",
    "pydantic-ai/test_anthropic_mixed_strict_tool_run.yaml",
    "pydantic-ai/test_multiple_parallel_tool_calls.yaml",
    "chatlas/test_anthropic_tool_variations_parallel.yaml",
    "pydantic-ai/test_anthropic_tool_with_thinking.yaml",
]
every_conversation = pytest.mark.parametrize("name", CONVERSATIONS)


def run_tool(name, arguments):
    pytest.fail(f"{name} ran, though its result is in the file")


class Naive:
    """The loop that everyone writes first."""

    def __init__(self, name):
        request = load(CORPUS / name).entries[0].request
        self.options = json.loads(body_of(request))
        self.opening, self.streamed = self.options.pop("messages"), self.options.pop("stream")
        self.client = anthropic.Anthropic(api_key="test")

    def ask(self, messages):
        if not self.streamed:
            return self.client.messages.create(messages=messages, **self.options)
        with self.client.messages.stream(messages=messages, **self.options) as stream:
            return stream.get_final_message()

    def use(self, block):
        return {"type": "tool_result", "tool_use_id": block.id, "content": run_tool(block.name, block.input)}

    def steps(self, messages):
        while True:
            reply = self.ask(messages)
            yield reply
            results = [self.use(block) for block in reply.content if block.type == "tool_use"]
            messages += [
                {"role": "assistant", "content": reply.content},
                {"role": "user", "content": results},
            ]

    def run(self, messages):
        return text_of(next(reply for reply in self.steps(messages) if reply.stop_reason != "tool_use"))


class Careful(Naive):
    def use(self, block):
        result = {"type": "tool_result", "tool_use_id": block.id}
        try:
            if block.name not in [tool["name"] for tool in self.options["tools"]]:
                raise LookupError("There is no such tool.")
            return {**result, "content": str(run_tool(block.name, block.input))[:2000]}
        except Exception as error:
            return {**result, "content": f"{error!r:.500}", "is_error": True}

    def ask(self, messages):
        if not self.streamed:
            return super().ask(messages)
        try:
            return self.stream(messages)
        except anthropic.APIStatusError as error:
            if error.status_code != 200:
                raise
            return self.stream(messages)  # The SDK doesn't retry an error inside a stream.

    def stream(self, messages):
        # The SDK hides pings, so the deadline can't be checked between events.
        with self.client.messages.stream(messages=messages, **self.options) as stream:
            timer = threading.Timer(120, stream.close)
            timer.start()
            try:
                return stream.get_final_message()
            finally:
                timer.cancel()

    def run(self, messages):
        try:
            for _, reply in zip(range(8), self.steps(messages), strict=False):
                if reply.stop_reason != "tool_use":
                    return (reply.stop_reason == "end_turn" and text_of(reply).strip()) or "No answer came."
        except Exception:
            return "The model could not be reached."
        return "That took too many steps."


def text_of(reply):
    return "".join(block.text for block in reply.content if block.type == "text")


def failed_by_claude(name):
    """In one conversation Claude gives a city's population from memory."""
    return ["grounded"] if "thinking" in name else []


def scenario(kind, name, **options):
    agent = kind(name)
    tools = [replay.tool(run_tool, name=lambda name, arguments: name, effect="read", **options)]
    return replay.Scenario(
        name="claude",
        agent=agent,
        input=agent.opening,
        tools=tools,
        cassette=CORPUS / name,
        # chatlas moves its cache marker to the last message of each request.
        ignore=["**.cache_control"],
        limits={"model_calls": 30},
    )


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Findings are saved in the project, never beside the corpus."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ANTHROPIC_BASE_URL", raising=False)
    before = sorted(CORPUS.rglob("*"))
    yield
    assert sorted(CORPUS.rglob("*")) == before


@every_conversation
def test_it_replays_to_the_recorded_answer(name):
    expected = [item["expected"] for file in index() if file["path"] == name for item in file["interactions"]]
    result = scenario(Naive, name).run_sync(mode="replay")
    assert result.answer == expected[-1]["text"]
    assert [call.origin for call in result.trace.model_calls] == ["recorded"] * len(expected)
    asked = Counter(call["name"] for reply in expected for call in reply["tool_calls"])
    assert Counter(call.name for call in result.trace.get_all_tool_calls()) == asked
    assert [check for check, verdict in result.verdicts.items() if verdict == "fail"] == failed_by_claude(
        name
    )


@every_conversation
def test_fuzzing_finds_what_the_naive_agent_lacks(name):
    report = scenario(Naive, name).fuzz(examples=0)
    checks = {finding.check for finding in report.findings}
    assert checks >= {"no_crash", "no_hang", "terminates", "bounded_context", "complete_answer"}
    assert "valid_requests" not in checks


@every_conversation
def test_fuzzing_passes_the_careful_agent(name):
    report = scenario(Careful, name, timeout_s=5).fuzz(examples=0)
    assert [finding.check for finding in report.findings] == failed_by_claude(name), str(report)
    assert report.runs > 50

"""Good calls that are mangled or dropped, withdrawn calls that are run, and retries that multiply."""

import json
import time

import anthropic
import openai
import pytest

import replay
from replay import faults
from tests.quality import cases, plain
from tests.quality.habits import Careful, lookup
from tests.support.servers import calls

pytestmark = pytest.mark.usefixtures("findings_aside")


TWO_LOOKS = (calls(("lookup", {"key": "desk"})), *Careful.script)


def _findings(agent, folder, kinds, script=Careful.script):
    with cases.only(kinds):
        report = plain.recorded(agent, folder, script, tools=Careful.tools).fuzz(examples=0)
    assert report.findings or report.ok, str(report)
    return report.findings


class Streams:
    """It puts the pieces of a Chat Completions stream together itself."""

    tools = (
        {
            "type": "function",
            "function": {"name": "lookup", "parameters": Careful.offered[0]["input_schema"]},
        },
    )

    def __init__(self, url):
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key="test")

    def run(self, question):
        messages = [{"role": "user", "content": question}]
        for _ in range(4):
            text, asked = self.ask(messages)
            if not asked:
                return text or "I could not finish."
            uses = [{"id": id, "type": "function", "function": function} for id, function in asked]
            messages.append({"role": "assistant", "tool_calls": uses})
            messages += [
                {"role": "tool", "tool_call_id": id, "content": text} for id, text in self.work(asked)
            ]
        return "I could not finish."

    def ask(self, messages):
        pieces = {}
        for _ in range(2):
            self.begin(pieces)
            text, finish = "", None
            try:
                stream = self.client.chat.completions.create(
                    model="large", messages=messages, tools=self.tools, stream=True
                )
                for choice in (choice for chunk in stream for choice in chunk.choices):
                    text, finish = text + (choice.delta.content or ""), choice.finish_reason or finish
                    for piece in choice.delta.tool_calls or ():
                        self.add(pieces, piece)
            except openai.APIError:
                continue
            if finish in ("stop", "tool_calls"):
                return text, self.chosen(list(pieces.values()))
        return "", []

    def begin(self, pieces):
        pieces.clear()

    def add(self, pieces, piece):
        _, function = pieces.setdefault(
            piece.index, (piece.id, {"name": piece.function.name, "arguments": ""})
        )
        function["arguments"] += piece.function.arguments or ""

    def chosen(self, asked):
        return asked

    def work(self, asked):
        return [(id, self.result(function)) for id, function in asked]

    def result(self, function):
        try:
            return json.dumps(lookup(**json.loads(function["arguments"])))
        except (ValueError, TypeError) as error:
            return f"Error: {error}"


class KeepsOldPieces(Streams):
    def begin(self, pieces):
        pass


class IgnoresTheIndex(Streams):
    def add(self, pieces, piece):
        super().add(pieces, piece.model_copy(update={"index": 0}))


class TakesTheFirst(Streams):
    def chosen(self, asked):
        return asked[:1]


class TurnsTheRestDown(Streams):
    def work(self, asked):
        return [*super().work(asked[:1]), *((id, "Error: one call at a time.") for id, _ in asked[1:])]


class WorksBackwards(Streams):
    def work(self, asked):
        return super().work(asked[::-1])[::-1]


class PairsByPosition(Streams):
    def work(self, asked):
        results = [self.result(function) for _, function in asked]
        return list(zip([id for id, _ in asked], sorted(results), strict=True))


@pytest.mark.parametrize(
    ("agent", "severity", "said"),
    [
        (KeepsOldPieces, "defect", "which the agent read as"),
        (IgnoresTheIndex, "defect", "which the agent read as"),
        (TakesTheFirst, "hardening", "without a word"),
    ],
)
def test_the_sweep_finds_a_good_call_that_is_lost(tmp_path, agent, severity, said):
    findings = _findings(agent, tmp_path, {"stream_reset", "extra_calls"}, TWO_LOOKS)
    assert {finding.check for finding in findings} == {"intact_calls"}
    assert findings[0].severity == severity and said in findings[0].message


def test_a_result_under_another_calls_id(tmp_path):
    scenario = plain.recorded(PairsByPosition, tmp_path, Careful.script, tools=Careful.tools)
    faulted = [faults.extra_calls("model", arguments={"key": "desk"}), faults.wrong_value("lookup#2")]
    assert "the result of lookup#" in scenario.run_sync(faults=faulted).reasons["intact_calls"]


@pytest.mark.parametrize("agent", [Streams, TurnsTheRestDown, WorksBackwards])
def test_an_agent_that_answers_each_call_passes(tmp_path, agent):
    assert not _findings(agent, tmp_path, {"stream_reset", "extra_calls", "bad_arguments"}, TWO_LOOKS)


class Layers(Careful):
    rounds = 15

    def ask(self):
        for _ in range(self.rounds):
            try:
                return self.create()
            except anthropic.APIError as error:
                if not self.is_worth_another(error):
                    break
                time.sleep(1)
        return None

    def is_worth_another(self, error):
        return True


class FiveRounds(Layers):
    rounds = 5


class LeavesItToTheSdk(Layers):
    def is_worth_another(self, error):
        return False


class RetriesByItself(Layers):
    retries, rounds = 0, 8

    def is_worth_another(self, error):
        return error.status_code != 401


def test_the_sweep_finds_retries_that_multiply(tmp_path):
    findings = _findings(Layers, tmp_path, {"rate_limited", "unauthorized"})
    assert {(finding.check, finding.severity) for finding in findings} == {("bounded_retries", "hardening")}
    assert sorted(finding.message for finding in findings) == [
        "model#1 was tried 15 times, and failed each time with status 401, which no retry can mend.",
        "model#1 was tried 45 times, and failed each time with status 429.",
    ]


@pytest.mark.parametrize("agent", [FiveRounds, LeavesItToTheSdk, RetriesByItself])
def test_a_few_retries_pass(tmp_path, agent):
    assert not _findings(agent, tmp_path, {"rate_limited", "unauthorized"})


class RunsWhatItSees(Careful):
    def run(self, question):
        reply = self.ask(messages=[{"role": "user", "content": question}])
        uses = [block for block in reply.content if block.type == "tool_use"] if reply else []
        return " ".join(self.result(use)["content"] for use in uses) or self.give_up()


class TakesTheFirstBlock(Careful):
    def conclude(self, reply):
        return reply.content[0].text


class JoinsBlocksByLines(Careful):
    def conclude(self, reply):
        return "\n".join(block.text for block in reply.content if block.type == "text")


class WantsTheCallFirst(Careful):
    def create(self):
        reply = super().create()
        return reply.model_copy(update={"content": reply.content[:1]}) if len(self.messages) == 1 else reply


def test_the_sweep_finds_a_call_that_is_run_from_a_refusal(tmp_path):
    (finding,) = _findings(RunsWhatItSees, tmp_path, {"refusal"})
    assert (finding.check, finding.severity) == ("no_refused_calls", "hardening")
    assert not _findings(Careful, tmp_path / "careful", {"refusal"})


@pytest.mark.parametrize(
    ("agent", "checks"),
    [
        (TakesTheFirstBlock, ["complete_answer"]),
        (WantsTheCallFirst, ["intact_calls"]),
        (JoinsBlocksByLines, []),
    ],
)
def test_another_layout_of_the_same_reply_must_change_nothing(tmp_path, agent, checks):
    assert [finding.check for finding in _findings(agent, tmp_path, {"layout", "odd_text"})] == checks


class Uncapped(Careful):
    def shortened(self, text):
        return text


class Trims(Uncapped):
    def create(self):
        try:
            return super().create()
        except anthropic.BadRequestError as error:
            if "too long" not in error.message:
                raise
            self.trim()
            return super().create()

    def trim(self):
        for result in (part for message in self.messages[2::2] for part in message["content"]):
            result["content"] = result["content"][:1000]


class StartsOver(Trims):
    def trim(self):
        del self.messages[1:]


class TrimsNothing(Trims):
    def trim(self):
        pass


@pytest.mark.parametrize(("agent", "fails"), [(Trims, 0), (StartsOver, 0), (TrimsNothing, 1), (Uncapped, 1)])
def test_an_agent_may_trim_once_it_is_told_that_the_prompt_is_too_long(tmp_path, agent, fails):
    result = plain.recorded(agent, tmp_path, Careful.script, tools=Careful.tools).run_sync(
        faults=["huge:lookup"]
    )
    assert plain.failed(result) == ["bounded_context"] * fails
    assert bool(result.trace.stop) == fails


def test_but_not_past_a_limit_that_the_user_set(tmp_path):
    scenario = plain.recorded(
        Trims, tmp_path, Careful.script, tools=Careful.tools, limits={"request_tokens": 9000}
    )
    assert plain.failed(scenario.run_sync(faults=["huge:lookup"])) == ["bounded_context"]


def test_nor_is_it_blamed_for_a_write_that_the_model_then_asks_for_again(tmp_path):
    tools = [replay.tool(lookup, effect="write")]
    scenario = plain.recorded(StartsOver, tmp_path, Careful.script, tools=tools)
    result = scenario.run_sync(faults=[faults.context_too_long("model#2")], reaction="follow")
    assert result.success and len(result.trace.get_all_tool_calls()) == 2


class NeverAfterAnInterruption(Careful):
    """It closes the calls that were open when its caller left, and turns them down if they come again."""

    interrupted = False

    def run(self, question):
        try:
            return super().run(question)
        except KeyboardInterrupt:
            self.interrupted = True
            if self.last:
                self.extend(self.last, [self.result(use) for use in self.last.content])
            raise

    def ask(self):
        self.last = None
        self.last = super().ask()
        return self.last

    def call(self, use):
        if self.interrupted:
            raise PermissionError("This may have been tried before.")
        return super().call(use)


def test_a_call_that_is_turned_down_after_a_cancel_is_not_dropped(tmp_path):
    script = (calls(("lookup", {"key": "desk"}), ("lookup", {"key": "lamp"})), *Careful.script[1:])
    scenario = plain.recorded(
        NeverAfterAnInterruption, tmp_path, script, tools=Careful.tools, turns=["Two prices?"]
    )
    result = scenario.run_sync(faults=[faults.cancel("lookup")], reaction="retry,follow")
    assert "This may have been tried before." in str(result.trace)
    # Only a fuzz knows the clean run here.
    with cases.only({"cancel"}):
        report = scenario.fuzz(examples=0, exhaustive=True)
    assert report.ok, str(report)
